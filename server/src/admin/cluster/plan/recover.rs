//! Rebuilding a Raft group that has lost its majority. A survivor works out what that may lose.

use serde::{Deserialize, Serialize};

use super::{Plan, Step};
use crate::admin::cluster::view::{Name, Slots, View, flag};
use crate::admin::console::{list, table};

/// The reply to `CLUSTER RECOVER DRYRUN`.
#[derive(Deserialize)]
pub struct Forecast {
    #[serde(deserialize_with = "flag")]
    needed: bool,
    unreachable: Vec<Name>,
    shards: Vec<Fate>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Fate {
    slots: Slots,
    /// The id of the node that leads afterwards.
    primary: Option<String>,
    risk: String,
    may_lose: String,
}

pub fn recover(view: &View, forecast: Forecast) -> Plan {
    let Forecast { needed, unreachable: dead, mut shards } = forecast;
    if !needed {
        return Plan::nothing("Most voters are up, so there is nothing to recover from.".into());
    }
    shards.sort_by_key(|fate| fate.slots.0.iter().next());
    let row = |fate: &Fate| {
        let name = |id: &String| view.node(id).map_or(id.clone(), |it| it.name.to_string());
        let primary = fate.primary.as_ref().map_or("none".into(), name);
        [fate.slots.to_string(), primary, fate.may_lose.clone()]
    };
    let rows = shards.iter().filter(|it| !it.slots.0.is_empty()).map(row).collect();
    let warning = format!(
        "Go on only if these are stopped for good: {}. One that still runs out of reach would \
         keep taking writes, and those would be lost.",
        list(&dead)
    );
    let mut outcome = "The cluster has a majority again. Add nodes to replace the lost.".to_owned();
    if shards.iter().any(|fate| fate.primary.is_none() && !fate.slots.0.is_empty()) {
        outcome += " Some slots have no owner: `slotraft cluster rebalance` shares them out.";
    }
    Plan {
        preview: Some(table(["SLOTS", "PRIMARY AFTER", "MAY LOSE"], rows)),
        steps: vec![Step::Recover { dead, shards }],
        warnings: vec![warning],
        outcome,
    }
}
