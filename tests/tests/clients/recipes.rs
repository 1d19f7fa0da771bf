//! Each job of docs/recipes.md has the right outcome when its primary is killed midway. The code is
//! in `tests/clients/recipes/`, and what is asked of it in `tests/clients/checks/`.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use slotraft_tests::{Cluster, tools};

use crate::script;

#[track_caller]
fn check(recipe: &str, flags: &[&str]) {
    let Some(python) = tools::python() else { return };
    let module = format!("checks.{recipe}");
    script::run(Command::new(python).args(["-m", &module]), Cluster::of_six(flags));
}

#[test]
fn the_page_shows_exactly_the_code_that_is_tested() {
    let page = fs::read_to_string(script::folder().join("../../docs/recipes.md")).unwrap();
    let blocks = page.split("```python\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let mut shown = BTreeSet::from_iter(blocks);
    for file in fs::read_dir(script::folder().join("recipes")).unwrap() {
        let file = file.unwrap();
        if !file.file_name().to_string_lossy().starts_with("__") {
            let code = fs::read_to_string(file.path()).unwrap();
            assert!(shown.remove(&*code), "docs/recipes.md differs from {:?}", file.path());
        }
    }
    assert!(shown.is_empty(), "docs/recipes.md shows code that no test runs: {shown:?}");
}

#[test]
fn presence_follows_events_and_sweeps_up_those_it_missed() {
    check("presence", &["--notify-keyspace-events", "Ex", "--cluster-keyspace-events", "yes"]);
}

#[test]
fn a_sharded_leaderboard_has_the_right_top_and_ranks() {
    check("leaderboard", &[]);
}

#[test]
fn an_election_has_one_leader_and_fences_a_paused_one() {
    check("election", &[]);
}

#[test]
fn a_script_sells_each_seat_once() {
    check("tickets", &[]);
}

#[test]
fn likes_are_counted_exactly() {
    check("likes", &[]);
}

#[test]
fn views_give_the_estimate_of_an_undisturbed_count() {
    check("views", &[]);
}

#[test]
fn a_work_queue_loses_no_job() {
    check("jobs", &[]);
}

#[test]
fn places_nearby_come_nearest_first() {
    check("places", &[]);
}

#[test]
fn mutual_friends_are_found_across_slots() {
    check("friends", &[]);
}

#[test]
fn a_scan_finds_every_matching_key() {
    check("scan", &[]);
}
