//! The files in `deploy/`, `--help` and docs/monitoring.md say only what is so.

use std::collections::BTreeSet;
use std::fs;

use slotraft_tests::{Server, tools};

use super::cluster::watched;
use super::{Monitor, outcome, slotraft};

const CONFIGURATION: &str = include_str!("../../../deploy/slotraft.conf");
const ALERTS: &str = include_str!("../../../deploy/alerts.yml");
const DOCS: &str = include_str!("../../../docs/monitoring.md");

fn settings(server: &Server, names: &[&str]) -> Vec<String> {
    let mut client = server.client();
    let value = |name: &&str| {
        let reply = client.call(&["CONFIG", "GET", name]).unwrap();
        reply.get(name).unwrap_or_else(|| panic!("{name} is no setting")).to_string()
    };
    names.iter().map(value).collect()
}

/// Starts a server from a file's text, with the folder and the ports of a test.
fn start_from(text: &str, monitor: &Monitor) -> Server {
    let mut server = Server::prepare(tools::slotraft(), &[]);
    let path = server.dir().join("slotraft.conf");
    fs::write(&path, text.replace("\ndir /var/lib/slotraft\n", "\n")).unwrap();
    server.set_flags(&[path.to_str().unwrap(), "--metrics-port", &monitor.port()]);
    server.restart();
    server
}

#[test]
fn the_sample_configuration_loads_and_shows_the_true_defaults() {
    let monitor = Monitor::new();
    // A default is a comment that closes its paragraph, or is followed only by other defaults.
    let defaults = CONFIGURATION.split("\n\n").skip(1).flat_map(|paragraph| {
        let comments = paragraph.lines().rev().map_while(|line| line.strip_prefix("# "));
        comments.take_while(|line| !line.ends_with('.'))
    });
    let defaults = Vec::from_iter(defaults);
    let names = Vec::from_iter(defaults.iter().map(|line| line.split(' ').next().unwrap()));
    assert!(names.contains(&"appendonly") && names.contains(&"repl-backlog-size"), "{names:?}");
    let names = Vec::from_iter(names.into_iter().filter(|&name| name != "port"));

    let server = start_from(CONFIGURATION, &monitor);
    assert!(!server.log().contains("no meaning here"), "{}", server.log());
    assert_eq!(monitor.get("/readyz").status, 200);
    let as_shipped = settings(&server, &names);
    drop(server);
    assert_eq!(settings(&start_from(&defaults.join("\n"), &monitor), &names), as_shipped);
}

#[test]
fn help_names_only_real_settings() {
    let (status, help) = outcome(&mut slotraft(&["--help"]));
    let listed = help.lines().filter_map(|line| line.strip_prefix("  --")?.split(' ').next());
    let listed = Vec::from_iter(listed);
    assert!(status == 0 && listed.contains(&"metrics-port"), "{help}");
    settings(&Server::start(&[]), &listed);
}

#[test]
fn the_alerts_and_the_docs_name_the_metrics_that_are_exported() {
    let (cluster, monitors) = watched::<2>(1, 1);
    let scrape =
        monitors[cluster.copies("key")[0]].wait_for_text("/metrics", "\nslotraft_replica_lag").body;
    let words = |text: &'static str| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let series = scrape.lines().filter_map(|line| line.split(['{', ' ']).next());
    let series = BTreeSet::from_iter(series);
    let named = BTreeSet::from_iter(words(ALERTS).filter(|word| word.starts_with("slotraft_")));
    assert!(named.len() > 10);
    assert_eq!(Vec::from_iter(named.difference(&series)), [""; 0].each_ref());

    let table = DOCS.split("\n\n").find(|block| block.starts_with("| About |")).unwrap();
    let documented = table.split('`').skip(1).step_by(2).filter_map(|name| name.split('{').next());
    let families =
        scrape.lines().filter_map(|it| it.strip_prefix("# HELP slotraft_")?.split(' ').next());
    assert_eq!(BTreeSet::from_iter(documented), BTreeSet::from_iter(families));
}
