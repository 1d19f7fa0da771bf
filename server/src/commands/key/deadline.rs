//! From the times that commands state to deadlines, and from deadlines to the log.
//!
//! The log never holds a relative time, nor a deadline that had passed when it was given: it holds an
//! absolute deadline or a `DEL`. So an entry has the same effect whenever it is replayed.

use slotraft_proto::time::UnixMillis;

use crate::command::{Args, CommandError};
use crate::keyspace::{Db, Event};

/// The four ways to state a deadline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeForm {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

impl TimeForm {
    /// Takes the next argument if it is one of the keywords that come before a time.
    pub fn take(args: &mut Args<'_>) -> Option<TimeForm> {
        const FORMS: [(&str, TimeForm); 4] = [
            ("EX", TimeForm::Seconds),
            ("PX", TimeForm::Millis),
            ("EXAT", TimeForm::UnixSeconds),
            ("PXAT", TimeForm::UnixMillis),
        ];
        FORMS.iter().find(|(keyword, _)| args.keyword(keyword)).map(|&(_, form)| form)
    }

    /// `None` if the deadline does not fit in 64 bits.
    pub fn deadline(self, time: i64, now: UnixMillis) -> Option<UnixMillis> {
        let (unit, origin) = self.unit_and_origin(now);
        time.checked_mul(unit)?.checked_add(origin).map(UnixMillis)
    }

    /// The inverse of [`Self::deadline`], to the nearest unit, for a deadline that has not passed.
    pub fn time(self, deadline: UnixMillis, now: UnixMillis) -> i64 {
        let (unit, origin) = self.unit_and_origin(now);
        let millis = deadline.0 - origin;
        // Adding half a unit first would overflow for the latest deadlines.
        millis / unit + i64::from(millis % unit * 2 >= unit)
    }

    /// As [`Self::time`], rounded the way that Redis does for hash fields.
    pub fn time_rounded_up(self, deadline: UnixMillis, now: UnixMillis) -> i64 {
        let (unit, origin) = self.unit_and_origin(now);
        let millis = deadline.0 - origin;
        millis / unit + i64::from(millis % unit > 0)
    }

    fn unit_and_origin(self, now: UnixMillis) -> (i64, i64) {
        match self {
            TimeForm::Seconds => (1000, now.0),
            TimeForm::Millis => (1, now.0),
            TimeForm::UnixSeconds => (1000, 0),
            TimeForm::UnixMillis => (1, 0),
        }
    }
}

pub fn invalid_time(command: &str) -> CommandError {
    CommandError::general(format_args!("invalid expire time in '{command}' command"))
}

/// Gives an existing key a deadline, or deletes it if that is due.
pub fn expire_at(db: &mut Db<'_>, key: &[u8], deadline: UnixMillis) {
    if db.is_due(deadline) {
        delete(db, key);
    } else {
        db.set_deadline(key, Some(deadline));
        db.log_as(&[b"PEXPIREAT", key, itoa::Buffer::new().format(deadline.0).as_bytes()]);
    }
}

/// Drops a key's deadline, and returns whether it had one.
pub fn clear(db: &mut Db<'_>, key: &[u8]) -> bool {
    let had_deadline = db.peek(key).is_some_and(|entry| entry.deadline().is_some());
    if had_deadline {
        db.set_deadline(key, None);
        db.log_as(&[b"PERSIST", key]);
    }
    had_deadline
}

/// Deletes a key on behalf of a command that is not `DEL`, and logs it as one.
pub fn delete(db: &mut Db<'_>, key: &[u8]) {
    if db.remove(key, Event::Del) {
        db.log_as(&[b"DEL", key]);
    }
}
