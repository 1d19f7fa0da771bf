//! A pass over some slots of both ends, in small steps, that finds the keys in which they differ.

use slotraft_proto::slot::SlotSet;

use super::content::{Content, Difference, Judge, Key};
use super::read::{self, Pace, Walk};
use super::site::Site;
use crate::keyspace::now;

pub struct Sweep {
    source: Option<Walk>,
    /// For keys that the source lacks.
    target: Option<Walk>,
    pace: Pace,
    /// How many of the source's keys it has seen.
    pub seen: u64,
}

pub struct Finding {
    pub key: Key,
    pub difference: Difference,
    /// What the source has.
    pub original: Option<Content<'static>>,
}

impl Sweep {
    pub fn new(slots: SlotSet, keeps_others: bool) -> Sweep {
        let target = (!keeps_others).then(|| Walk::new(slots.clone()));
        Sweep { source: Some(Walk::new(slots)), target, pace: Pace::default(), seen: 0 }
    }

    /// `None` at the end.
    pub fn step(
        &mut self,
        source: &mut Site,
        target: &mut Site,
    ) -> anyhow::Result<Option<Vec<Finding>>> {
        if let Some(walk) = &mut self.source {
            if let Some(keys) = walk.step(source, &self.pace)? {
                self.seen += keys.len() as u64;
                return examine(source, target, keys, &mut self.pace).map(Some);
            }
            (self.source, self.pace) = (None, Pace::widest());
        }
        let Some(walk) = &mut self.target else { return Ok(None) };
        let Some(keys) = walk.step(target, &self.pace)? else { return Ok(None) };
        let exist = read::exist(source, &keys)?;
        let extra = keys.into_iter().zip(exist).filter(|(_, exists)| !exists);
        let finding = |(key, _)| Finding { key, difference: Difference::Extra, original: None };
        Ok(Some(extra.map(finding).collect()))
    }
}

/// Reads keys at both ends.
pub fn examine(
    source: &mut Site,
    target: &mut Site,
    keys: Vec<Key>,
    pace: &mut Pace,
) -> anyhow::Result<Vec<Finding>> {
    let originals = read::read(source, &keys, |_| false)?;
    let copies = read::read(target, &keys, |_| false)?;
    pace.learn(&originals);
    let judge = Judge::at(now(), source.tells_deadlines && target.tells_deadlines);
    let pairs = keys.into_iter().zip(originals.into_iter().zip(copies));
    let findings = pairs.filter_map(|(key, (original, copy))| {
        let difference = judge.compare(original.content.as_ref(), copy.content.as_ref())?;
        Some(Finding { key, difference, original: original.content })
    });
    Ok(findings.collect())
}
