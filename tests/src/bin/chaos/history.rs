//! What clients asked of one object and were told, and whether some order of it all explains that.
//!
//! An operation without an answer may take effect at any time after it began, or never. Objects are
//! independent, so each is checked alone, by porcupine.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use porcupine_rs::{CheckResult, Model, Operation};

use crate::journal::Time;
use crate::model::Op;

/// A history of this size takes milliseconds.
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Entry {
    pub client: u32,
    pub node: usize,
    pub began: Time,
    pub ended: Time,
    pub op: Op,
    /// Or why the outcome is unknown.
    pub answer: Result<Vec<i64>, String>,
}

/// With `EXPIRES`, the object may vanish at any moment, since its deadline follows clocks that jump.
/// Once it has been seen to, it must stay away.
#[derive(Clone)]
struct Object<const EXPIRES: bool>;

impl<const EXPIRES: bool> Model for Object<EXPIRES> {
    type State = Vec<i64>;
    type Op = Entry;
    type Metadata = ();

    fn init() -> Vec<i64> {
        vec![]
    }

    fn step(state: &Vec<i64>, entry: &Entry) -> (bool, Vec<i64>) {
        let from = |mut state: Vec<i64>| {
            let right = entry.op.apply(&mut state);
            let fits = entry.answer.as_ref().ok().is_none_or(|answer| match entry.op {
                Op::ReadLagging => right.starts_with(answer),
                _ => right == *answer,
            });
            (fits, state)
        };
        match from(state.clone()) {
            // An operation with an unknown outcome that changes nothing fits last of all.
            (fits, _) if EXPIRES && (!fits || entry.answer.is_err()) => from(vec![]),
            outcome => outcome,
        }
    }

    fn describe_operation(entry: &Entry) -> String {
        match &entry.answer {
            Ok(answer) => format!("{:?} = {answer:?}", entry.op),
            Err(why) => format!("{:?} = unknown ({why})", entry.op),
        }
    }
}

/// If the check fails, it writes the history to `path` as text, and beside it as porcupine's page.
pub fn check(entries: &[Entry], expires: bool, path: &Path) -> Result<()> {
    if expires { check_as::<true>(entries, path) } else { check_as::<false>(entries, path) }
}

fn check_as<const EXPIRES: bool>(entries: &[Entry], path: &Path) -> Result<()> {
    // Only this call tells a timeout from a failure: the one that also explains says `Illegal` to both.
    let verdict_at = |time| {
        porcupine_rs::check_operations_timeout(&known_at::<EXPIRES>(entries, time), CHECK_TIMEOUT)
    };
    let verdict = verdict_at(Time::MAX);
    if verdict == CheckResult::Ok {
        return Ok(());
    }
    let line = |entry: &Entry| {
        let Entry { client, node, began, ended, .. } = entry;
        let what = Object::<EXPIRES>::describe_operation(entry);
        format!("{began} to {ended}  client {client:2} at node {node}  {what}\n")
    };
    let mut entries = Vec::from(entries);
    entries.sort_by_key(|entry| entry.ended);
    fs::write(path, String::from_iter(entries.iter().map(line)))?;
    if verdict == CheckResult::Unknown {
        bail!("the checker ran out of time on {}", path.display());
    }
    let first = &entries[entries.partition_point(|it| verdict_at(it.ended) == CheckResult::Ok)];
    let so_far = known_at::<EXPIRES>(&entries, first.ended);
    let (_, explanation) = porcupine_rs::check_operations_info_timeout(&so_far, CHECK_TIMEOUT);
    porcupine_rs::visualize_path(&explanation, &path.with_extension("html"))?;
    bail!("{} is not linearizable, from this answer on: {}", path.display(), line(first).trim())
}

/// The history as it stood at that time.
fn known_at<const EXPIRES: bool>(entries: &[Entry], time: Time) -> Vec<Operation<Object<EXPIRES>>> {
    let operation = |entry: &Entry| {
        let mut entry = entry.clone();
        if entry.ended > time {
            entry.answer = Err("still running".into());
        }
        let ended = if entry.answer.is_ok() { entry.ended } else { Time::MAX };
        let (client_id, call_time, return_time) = (Some(entry.client), entry.began.0, ended.0);
        Operation { client_id, call_time, return_time, op: entry, metadata: None }
    };
    entries.iter().filter(|entry| entry.began <= time).map(operation).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Op::*;

    type Step = (Op, Option<&'static [i64]>);

    /// One after the other. Returns the number of the first that nothing explains.
    fn first_wrong(expires: bool, steps: &[Step]) -> Option<usize> {
        let entry = |(number, (op, answer)): (usize, &Step)| Entry {
            client: 0,
            node: number,
            began: Time(2 * number as i64),
            ended: Time(2 * number as i64 + 1),
            op: op.clone(),
            answer: answer.map(Vec::from).ok_or("timeout".into()),
        };
        let (entries, folder) = (steps.iter().enumerate().map(entry), tempfile::tempdir().unwrap());
        let error = check(&Vec::from_iter(entries), expires, &folder.path().join("it")).err()?;
        let named = |number: &usize| error.to_string().contains(&format!("at node {number} "));
        Some((0..steps.len()).find(named).expect("the error names no operation"))
    }

    #[test]
    fn each_kind_of_wrong_answer_is_found() {
        let pay = || PayIfStill { seen: vec![], from: 0, amount: 1 };
        let histories: [&[Step]; 10] = [
            &[(Set(1), Some(&[])), (Swap(2), Some(&[1])), (Read, Some(&[1]))],
            &[(Set(1), Some(&[])), (Delete, Some(&[1])), (Replace { old: 1, new: 2 }, Some(&[1]))],
            &[(Increment(1), None), (Read, Some(&[1])), (Increment(1), Some(&[3]))],
            &[(Push(1), Some(&[1])), (Push(2), Some(&[2])), (Read, Some(&[2]))],
            &[(Push(1), Some(&[1])), (ReadLagging, Some(&[])), (ReadLagging, Some(&[1, 2]))],
            &[(Push(1), Some(&[1])), (Pop, Some(&[1])), (Pop, Some(&[1]))],
            &[(Lock(1), Some(&[1])), (Unlock(2), Some(&[0])), (Lock(2), Some(&[1]))],
            &[(pay(), Some(&[1])), (Read, Some(&[-2, 1, 1])), (pay(), Some(&[1]))],
            &[(Append(7), Some(&[])), (Deliver, Some(&[7])), (Deliver, Some(&[7]))],
            &[(Append(7), Some(&[])), (Read, Some(&[7, 0])), (Acknowledge(7), Some(&[1]))],
        ];
        for history in histories {
            assert_eq!(first_wrong(false, history), Some(2), "{history:?}");
        }
    }

    #[test]
    fn an_unknown_write_happens_late_or_never_but_is_not_taken_back() {
        let steps: [Step; 4] =
            [(Set(1), None), (Read, Some(&[])), (Read, Some(&[1])), (Read, Some(&[]))];
        assert_eq!(first_wrong(false, &steps[..2]), None);
        assert_eq!(first_wrong(false, &steps), Some(3));
    }

    #[test]
    fn a_lease_may_expire_at_any_time_but_never_returns() {
        let steps: [Step; 5] = [
            (Lock(1), Some(&[1])),
            (Lock(2), None),
            (Read, Some(&[2])),
            (Read, Some(&[])),
            (Read, Some(&[2])),
        ];
        assert_eq!(first_wrong(true, &steps), Some(4));
    }
}
