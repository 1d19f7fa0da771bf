//! The kinds of object that clients use: which operations they choose, and the commands for each.

use clap::ValueEnum;
use fastrand::Rng;
use slotraft_tests::Value;

use crate::model::{ACCOUNTS, Op, paid};
use crate::router::{Link, Miss};

/// No jump of a clock comes near a lock's deadline, however often its key is moved.
const LOCK_MILLIS: u64 = 365 * 24 * 3600 * 1000;
const LEASE_MILLIS: u64 = 150;

const PAY: &str = "
    local balances = {}
    for account, key in ipairs(KEYS) do
        balances[account] = redis.call('INCRBY', key, ARGV[account])
    end
    return balances";

/// Gives the stream in the form that the model has it.
const READ_STREAM: &str = "
    if redis.call('EXISTS', KEYS[1]) == 0 then return {} end
    local last_delivered, state = redis.call('XINFO', 'GROUPS', KEYS[1])[1][8], {}
    local stage = last_delivered == '0-0' and 0 or 2
    for _, entry in ipairs(redis.call('XRANGE', KEYS[1], '-', '+')) do
        local id = entry[1]
        table.insert(state, entry[2][2])
        table.insert(state, stage - #redis.call('XPENDING', KEYS[1], 'group', id, id, 1))
        if id == last_delivered then stage = 0 end
    end
    return state";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    Register,
    Counter,
    List,
    Lock,
    /// A lock that expires all the time.
    Lease,
    Bank,
    Queue,
    Stream,
}

/// What one client remembers of the object that it works on.
#[derive(Default)]
pub struct Memory {
    /// A register's value, a lock's holder, or a stream's entry that awaits acknowledgement.
    value: Option<i64>,
    entry_id: String,
}

impl Workload {
    /// `fresh` is a number that the object has never held.
    pub fn choose(self, rng: &mut Rng, fresh: i64, memory: &mut Memory) -> Op {
        let (from, amount) = (rng.usize(..ACCOUNTS), rng.i64(1..100));
        match (self, rng.u8(..6), memory.value.take()) {
            (Workload::Register, 0..3, Some(old)) => Op::Replace { old, new: fresh },
            (Workload::Lock | Workload::Lease, 0..4, Some(holder)) => Op::Unlock(holder),
            (Workload::Stream, 0..4, Some(entry)) => Op::Acknowledge(entry),
            (_, 0, _) => Op::Read,
            (Workload::Register, 1, _) => Op::Delete,
            (Workload::Register, 2 | 3, _) => Op::Swap(fresh),
            (Workload::Register, ..) => Op::Set(fresh),
            (Workload::Counter, ..) => Op::Increment(amount),
            (Workload::Lock | Workload::Lease, ..) => Op::Lock(fresh),
            (Workload::Bank, 1 | 2, _) => Op::Pay { from, amount },
            (Workload::Bank, ..) => Op::PayIfStill { seen: vec![], from, amount },
            (Workload::List, 1, _) => Op::ReadLagging,
            (Workload::Queue, 1..4, _) => Op::Pop,
            (Workload::List | Workload::Queue, ..) => Op::Push(fresh),
            (Workload::Stream, 1..4, _) => Op::Deliver,
            (Workload::Stream, ..) => Op::Append(fresh),
        }
    }

    /// Returns the answer in the model's form. It fills in what a transaction has seen.
    pub fn perform(
        self,
        op: &mut Op,
        key: &str,
        link: &mut Link,
        memory: &mut Memory,
    ) -> Result<Vec<i64>, Miss> {
        let accounts = Vec::from_iter((0..ACCOUNTS).map(|account| format!("{key}:{account}")));
        let succeeded = |reply: Value| Value::Integer((!reply.is_null()).into());
        let reply = match op {
            Op::Read => match self {
                Workload::List | Workload::Queue => link.call(&format!("LRANGE {key} 0 -1"))?,
                Workload::Bank => link.call(&format!("MGET {}", accounts.join(" ")))?,
                Workload::Stream => link.eval(READ_STREAM, &format!("1 {key}"))?,
                _ => {
                    let reply = link.call(&format!("GET {key}"))?;
                    memory.value = numbers(&reply).pop();
                    reply
                }
            },
            Op::ReadLagging => {
                link.pipeline(&["READONLY", &format!("LRANGE {key} 0 -1"), "READWRITE"])?.remove(1)
            }
            Op::Set(value) => {
                memory.value = Some(*value);
                link.call(&format!("SET {key} {value}")).map(|_| Value::Null)?
            }
            Op::Swap(value) => link.call(&format!("SET {key} {value} GET"))?,
            Op::Replace { old, new } => {
                succeeded(link.call(&format!("SET {key} {new} IFEQ {old}"))?)
            }
            Op::Delete => link.call(&format!("DEL {key}"))?,
            Op::Increment(amount) => link.call(&format!("INCRBY {key} {amount}"))?,
            Op::Push(item) => link.call(&format!("RPUSH {key} {item}"))?,
            Op::Pop => match link.call(&format!("BLPOP {key} 0.25"))? {
                Value::Array(mut pair) => pair.remove(1),
                nothing => nothing,
            },
            Op::Lock(holder) => {
                let millis = if self == Workload::Lock { LOCK_MILLIS } else { LEASE_MILLIS };
                let reply = link.call(&format!("SET {key} {holder} NX PX {millis}"))?;
                memory.value = reply.is_ok().then_some(*holder);
                succeeded(reply)
            }
            Op::Unlock(holder) => link.call(&format!("DELEX {key} IFEQ {holder}"))?,
            Op::Pay { from, amount } => {
                let changes = Vec::from_iter(paid(&[], *from, *amount).iter().map(i64::to_string));
                link.eval(PAY, &format!("{ACCOUNTS} {} {}", accounts.join(" "), changes.join(" ")))?
            }
            Op::PayIfStill { seen, from, amount } => {
                let keys = accounts.join(" ");
                let mut prepare = |command: &str| link.call(command).map_err(Miss::harmless);
                prepare("UNWATCH")?;
                prepare(&format!("WATCH {keys}"))?;
                *seen = numbers(&prepare(&format!("MGET {keys}"))?);
                let balances = accounts.iter().zip(paid(seen, *from, *amount));
                let sets = Vec::from_iter(balances.map(|(key, it)| format!("SET {key} {it}")));
                match link.transact(&Vec::from_iter(sets.iter().map(String::as_str)))? {
                    // That needs no reason: a slot's move or a failover is enough.
                    Value::NullArray => return Err(Miss::Refused("a watched key changed".into())),
                    Value::Array(replies) => {
                        Value::Integer(replies.iter().all(Value::is_ok).into())
                    }
                    other => other,
                }
            }
            Op::Append(entry) => {
                let create = format!("XGROUP CREATE {key} group 0 MKSTREAM");
                link.transact(&[&create, &format!("XADD {key} * n {entry}")])
                    .map(|_| Value::Null)?
            }
            Op::Deliver => deliver(key, link, memory)?,
            Op::Acknowledge(_) => link.call(&format!("XACK {key} group {}", memory.entry_id))?,
        };
        Ok(numbers(&reply))
    }
}

fn deliver(key: &str, link: &mut Link, memory: &mut Memory) -> Result<Value, Miss> {
    let command = format!("XREADGROUP GROUP group anyone COUNT 1 BLOCK 250 STREAMS {key} >");
    let reply = match link.call(&command) {
        Err(Miss::Unknown(error)) if error.starts_with("NOGROUP") => Value::Null,
        outcome => outcome?,
    };
    let at = |path: &[usize]| path.iter().try_fold(&reply, |value, &at| value.items()?.get(at));
    let (Some(id), Some(entry)) = (at(&[0, 1, 0, 0]), at(&[0, 1, 0, 1, 1])) else {
        return Ok(reply);
    };
    *memory = Memory { value: numbers(entry).pop(), entry_id: id.text().unwrap_or("?").into() };
    Ok(entry.clone())
}

/// Anything that is not a number becomes one that fits no state.
fn numbers(reply: &Value) -> Vec<i64> {
    match reply {
        Value::Null | Value::NullArray => vec![],
        Value::Integer(number) => vec![*number],
        Value::Array(items) => items.iter().flat_map(numbers).collect(),
        other => vec![other.text().and_then(|text| text.parse().ok()).unwrap_or(i64::MIN)],
    }
}
