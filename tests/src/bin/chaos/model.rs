//! What each operation does if nothing else happens at the same time.
//!
//! The state of every kind of object is a list of numbers, and so is every answer:
//!
//! | Object | State |
//! |---|---|
//! | Register, counter, lock, lease | Nothing, or its value or holder |
//! | List, queue | Its items |
//! | Bank | Nothing, or each account's balance |
//! | Stream | Each entry, followed by [`NEW`], [`PENDING`] or [`DONE`] |

pub const ACCOUNTS: usize = 3;
const NEW: i64 = 0;
const PENDING: i64 = 1;
const DONE: i64 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    Read,
    /// Of a list, at a replica.
    ReadLagging,
    Set(i64),
    Swap(i64),
    Replace {
        old: i64,
        new: i64,
    },
    Delete,
    Increment(i64),
    Push(i64),
    Pop,
    Lock(i64),
    Unlock(i64),
    /// One account pays this amount to each of the others, in a script.
    Pay {
        from: usize,
        amount: i64,
    },
    /// The same in a transaction, after watching and reading the balances.
    PayIfStill {
        seen: Vec<i64>,
        from: usize,
        amount: i64,
    },
    Append(i64),
    Deliver,
    Acknowledge(i64),
}

impl Op {
    pub fn is_read(&self) -> bool {
        matches!(self, Op::Read | Op::ReadLagging)
    }

    /// Changes the state, and returns the answer.
    pub fn apply(&self, state: &mut Vec<i64>) -> Vec<i64> {
        let mut set_if = |expected: &[i64], new: &[i64]| {
            let holds = state == expected;
            if holds {
                *state = new.into();
            }
            vec![holds.into()]
        };
        match *self {
            Op::Replace { old, new } => set_if(&[old], &[new]),
            Op::Lock(holder) => set_if(&[], &[holder]),
            Op::Unlock(holder) => set_if(&[holder], &[]),
            Op::PayIfStill { ref seen, from, amount } => set_if(seen, &paid(seen, from, amount)),
            Op::Read | Op::ReadLagging => state.clone(),
            Op::Set(value) => {
                *state = vec![value];
                vec![]
            }
            Op::Swap(value) => std::mem::replace(state, vec![value]),
            Op::Delete => vec![std::mem::take(state).len() as i64],
            Op::Increment(amount) => {
                *state = vec![state.first().unwrap_or(&0) + amount];
                state.clone()
            }
            Op::Push(item) => {
                state.push(item);
                vec![state.len() as i64]
            }
            Op::Pop => state.drain(..state.len().min(1)).collect(),
            Op::Pay { from, amount } => {
                *state = paid(state, from, amount);
                state.clone()
            }
            Op::Append(entry) => {
                state.extend([entry, NEW]);
                vec![]
            }
            Op::Deliver => advance(state, |entry| entry[1] == NEW).into_iter().collect(),
            Op::Acknowledge(entry) => {
                vec![advance(state, |it| it == [entry, PENDING]).is_some().into()]
            }
        }
    }
}

pub fn paid(balances: &[i64], from: usize, amount: i64) -> Vec<i64> {
    let change = |account| if account == from { amount * (1 - ACCOUNTS as i64) } else { amount };
    (0..ACCOUNTS).map(|account| balances.get(account).unwrap_or(&0) + change(account)).collect()
}

/// Takes the first such entry of a stream to its next stage, and returns it.
fn advance(stream: &mut [i64], is_due: impl Fn(&[i64]) -> bool) -> Option<i64> {
    let entry = stream.chunks_mut(2).find(|entry| is_due(entry))?;
    entry[1] = if entry[1] == NEW { PENDING } else { DONE };
    Some(entry[0])
}
