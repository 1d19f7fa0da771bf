//! Changing a shard's primary. The goal names who is to lead or who is not, so a second run does not
//! change it back.

use anyhow::{Context, ensure};
use slotraft_cluster::crowding;

use super::{Plan, Step};
use crate::admin::cluster::view::{Name, Shard, View};

pub fn promote(view: &View, name: &Name, takeover: bool) -> anyhow::Result<Plan> {
    let (shard, node) = view.locate(name)?;
    if shard.is_led_by(name) {
        return Ok(Plan::nothing(format!("{name} is the primary.")));
    }
    view.require_majority()?;
    let (old, mut warnings) = (&shard.primary().name, vec![]);
    ensure!(!node.is_down(), "{name} is down: start it, or choose another replica");
    if !node.in_sync {
        if let Some(sound) = shard.sound().next() {
            let sound = &sound.name;
            anyhow::bail!("{name} is not in sync, and {sound} is: wait until it has caught up");
        }
        ensure!(
            takeover,
            "{name} lacks acknowledged writes: start {old}, or give them up with --takeover"
        );
        warnings.push(format!("Every write since {name} was last in sync is lost."));
    }
    let steps = vec![Step::Promote { node: name.clone(), takeover: !node.in_sync }];
    let outcome = format!("{name} is the primary, in place of {old}.");
    Ok(Plan { preview: None, steps, warnings, outcome })
}

pub fn demote(view: &View, name: &Name) -> anyhow::Result<Plan> {
    let (shard, _) = view.locate(name)?;
    if !shard.is_led_by(name) {
        return Ok(Plan::nothing(format!("{name} is a replica of {}.", shard.primary().name)));
    }
    let heir = heir(view, shard).with_context(|| {
        format!("{name} has no replica that is up and in sync: add one, or wait for it")
    })?;
    promote(view, heir, false)
}

/// The sound replica that has the fewest primaries near it.
pub fn heir<'a>(view: &View, shard: &'a Shard) -> Option<&'a Name> {
    let primaries = Vec::from_iter(view.shards.iter().map(|it| it.primary().site()));
    let sound = shard.replicas().iter().filter(|it| it.is_sound());
    sound.min_by_key(|it| crowding(it.site(), &primaries)).map(|it| &it.name)
}

#[cfg(test)]
mod tests {
    use super::super::testing::*;
    use super::*;

    #[test]
    fn the_heir_is_sound_and_away_from_other_primaries() {
        let view = cluster("1 a b? c! x:2 d | 1 x:1");
        assert_eq!(lines(demote(&view, &name("a"))), ["Make d:1 the primary"]);
        assert!(lines(demote(&view, &name("d"))).is_empty());
        assert!(lines(promote(&view, &name("a"), false)).is_empty());
        assert_refused(demote(&view, &name("x:1")), "no replica");
    }

    #[test]
    fn writes_are_given_up_only_on_request_and_only_if_no_copy_has_them() {
        let plan = |shards, takeover| promote(&cluster(shards), &name("b"), takeover);
        assert_eq!(lines(plan("1 a! b", true)), ["Make b:1 the primary"]);
        assert_refused(plan("1 a! b?", false), "--takeover");
        assert_refused(plan("1 a b?", true), "a:1 is");
        assert_refused(plan("1 a! b? c", true), "c:1 is");
        assert!(lines(plan("1 a! b?", true))[1].ends_with("is lost."));
    }
}
