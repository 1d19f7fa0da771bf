//! Holds every declaration to real Redis's. Cluster clients route by `COMMAND`, so a wrong key position
//! sends their requests to the wrong node.

use std::collections::BTreeMap;

use slotraft_tests::{Client, Server, Value, tools};

const PARTS: [&str; 9] =
    ["name", "arity", "flags", "first key", "last key", "step", "categories", "tips", "key specs"];

/// No peer has these.
const OUR_OWN: [&str; 3] = ["cluster|recover", "cluster|shared", "cluster|view"];

fn resp3_client(server: &Server) -> Client {
    let mut client = server.client();
    assert_eq!(client.call(&["HELLO", "3"]).unwrap().error(), None);
    client
}

/// The entries of all commands and subcommands by name, less their lists of subcommands.
fn entries(server: &Server) -> BTreeMap<String, Vec<Value>> {
    let table = resp3_client(server).call(&["COMMAND"]).unwrap();
    let (mut pending, mut entries) = (table.items().unwrap().to_vec(), BTreeMap::new());
    while let Some(entry) = pending.pop() {
        let (subcommands, parts) = entry.items().unwrap().split_last().unwrap();
        assert_eq!(parts.len(), PARTS.len(), "{entry}");
        pending.extend_from_slice(subcommands.items().unwrap());
        let name = parts[0].text().unwrap().to_owned();
        let earlier = entries.insert(name, parts.iter().map(without_notes).collect());
        assert_eq!(earlier, None, "declared twice");
    }
    entries
}

/// A key spec's notes are prose.
fn without_notes(value: &Value) -> Value {
    match value {
        Value::Set(items) => Value::Set(items.iter().map(without_notes).collect()),
        Value::Map(pairs) => Value::Map(
            pairs.iter().filter(|(name, _)| name.text() != Some("notes")).cloned().collect(),
        ),
        other => other.clone(),
    }
}

/// Redis, and then Valkey for the commands that only it has.
fn peers() -> Option<[Server; 2]> {
    Some([tools::redis_server()?, tools::valkey_server()?].map(|it| Server::start_program(it, &[])))
}

#[test]
fn every_command_is_declared_as_redis_declares_it() {
    let Some(peers) = peers() else { return };
    let (ours, mut theirs) = (entries(&Server::start(&[])), BTreeMap::new());
    peers.iter().rev().for_each(|peer| theirs.extend(entries(peer)));
    assert!(ours.contains_key("get") && ours.contains_key("config|get"));
    let mut report = String::new();
    for (name, entry) in ours.iter().filter(|(name, _)| !OUR_OWN.contains(&name.as_str())) {
        let Some(expected) = theirs.get(name) else {
            report += &format!("{name}: Redis has no such command\n");
            continue;
        };
        for ((part, found), expected) in PARTS.iter().zip(entry).zip(expected) {
            if found != expected {
                report += &format!("{name}, {part}: {found}, but Redis has {expected}\n");
            }
        }
    }
    assert!(report.is_empty(), "\n{report}");
}

#[test]
fn every_command_names_the_version_that_introduced_it() {
    let (Some([redis, valkey]), ours) = (peers(), Server::start(&[])) else { return };
    let names = Vec::from_iter(entries(&ours).into_keys());
    let mut clients = [&ours, &redis, &valkey].map(resp3_client);
    let differences = Vec::from_iter(names.iter().filter_map(|name| {
        let [found, in_redis, in_valkey] = clients.each_mut().map(|client| {
            client.call(&["COMMAND", "DOCS", name]).unwrap().get(name)?.get("since").cloned()
        });
        let expected = in_redis.or(in_valkey);
        (found != expected && !OUR_OWN.contains(&name.as_str()))
            .then(|| format!("{name}: {found:?}, but Redis has {expected:?}"))
    }));
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn the_list_the_count_and_each_help_agree_with_the_table() {
    let server = Server::start(&[]);
    let (names, mut client) = (Vec::from_iter(entries(&server).into_keys()), server.client());

    let mut listed = client.call(&["COMMAND", "LIST"]).unwrap().items().unwrap().to_vec();
    listed.sort();
    assert_eq!(listed, Vec::from_iter(names.iter().map(Value::bulk)));

    let top_level = names.iter().filter(|name| !name.contains('|')).count();
    assert_eq!(client.call(&["COMMAND", "COUNT"]).unwrap(), Value::Integer(top_level as i64));

    // A lone server refuses CLUSTER HELP.
    let node = Server::start(&["--cluster-enabled", "yes"]);
    let mut client = node.client();
    for (container, subcommand) in names.iter().filter_map(|name| name.split_once('|')) {
        let help = client.call(&[container, "HELP"]).unwrap();
        let mut words =
            help.items().unwrap().iter().filter_map(|line| line.text()?.split(' ').next());
        assert!(words.any(|word| word.eq_ignore_ascii_case(subcommand)), "{subcommand} in {help}");
    }
}

/// redis-cli builds its hints from `COMMAND DOCS`, and aborts on a shape that it does not expect.
#[test]
fn redis_cli_reads_our_docs() {
    let Some(cli) = tools::redis_cli() else { return };
    let server = Server::start(&[]);
    let mut command = std::process::Command::new(cli);
    let output =
        command.args(["-p", &server.port().to_string(), "help", "waitaof"]).output().unwrap();
    let docs = server.client().call(&["COMMAND", "DOCS", "waitaof"]).unwrap();
    let summary = docs.get("waitaof").and_then(|it| it.get("summary")?.text()).unwrap();
    let shown = String::from_utf8_lossy(&output.stdout);
    assert!(
        shown.contains("numlocal numreplicas timeout") && shown.contains(summary),
        "{output:?}"
    );
}
