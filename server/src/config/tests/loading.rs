use std::collections::BTreeSet;
use std::time::Duration;

use slotraft_proto::aof::Fsync;

use super::{Folder, from_flags, get};
use crate::config::directive::{Directive, Values};
use crate::config::{BindAddress, Config, LogLevel, SaveRule};

#[test]
fn no_name_is_declared_twice() {
    let mut seen = BTreeSet::new();
    for name in Directive::all().flat_map(Directive::names) {
        assert!(seen.insert(name), "{name} is declared twice");
    }
}

#[test]
fn every_directive_accepts_the_value_that_it_shows() {
    let mut values = Values::default();
    for directive in Directive::all() {
        if let Some(text) = values.read(directive) {
            assert_eq!(values.write(directive, text.as_bytes()), Ok(()), "{}", directive.name());
        }
    }
    assert_eq!(*values.config, Config::default());
}

#[test]
fn defaults_keep_the_promises() {
    let folder = Folder::new();
    let config = folder.load(&[]).current();
    assert_eq!((config.appendonly, config.appendfsync), (true, Fsync::Always));
    assert_eq!(config.cluster_node_timeout, Duration::from_millis(500));
    assert_eq!((config.port, config.bus_port()), (6379, 16379));
    assert_eq!(config.dir, folder.path);
    assert_eq!(config.save[1], SaveRule { after: Duration::from_secs(300), changes: 100 });
    let address = |host: &str, optional| BindAddress { host: host.into(), optional };
    assert_eq!(config.bind, [address("0.0.0.0", false), address("::", true)]);
}

#[test]
fn flags_override_standard_input_which_overrides_the_file() {
    let folder = Folder::with_conf("port 1\ntimeout 1\nmaxclients 1\n");
    for args in [["redis.conf", "-", "--port", "3"], ["redis.conf", "--port", "3", "-"]] {
        let settings = folder.try_load(&args, "port 2\ntimeout 2").unwrap();
        let config = settings.current();
        assert_eq!((config.port, config.timeout.as_secs(), config.maxclients), (3, 2, 1));
        assert_eq!(settings.file(), Some(&*folder.path.join("redis.conf")));
    }
}

#[test]
fn flags_come_in_the_shapes_that_redis_takes() {
    let settings =
        from_flags(&["--port 7000", "--save", "--bind", "127.0.0.1", "-::1", "--logfile", "--a b"]);
    assert_eq!(get(&settings, "port"), "7000");
    assert_eq!(get(&settings, "save"), "");
    assert_eq!(get(&settings, "bind"), "127.0.0.1 -::1");
    assert_eq!(get(&settings, "logfile"), "--a b");
}

#[test]
fn untidy_files_load_as_tidy_ones_do() {
    let folder = Folder::with_conf("port 7000\nloglevel warning\nlogfile \"a b\"\n");
    folder.write(
        "untidy.conf",
        b"\xef\xbb\xbfPORT\t7000 \r\n\r\n  # Andr\xe9's\r\n\tLogLevel   WARNING\r\nlogfile 'a b'",
    );
    let config = folder.load(&["untidy.conf"]).current();
    assert_eq!(config, folder.load(&["redis.conf"]).current());
    assert_eq!((config.loglevel, config.logfile.as_str()), (LogLevel::Warning, "a b"));
}

#[test]
fn sizes_take_decimal_and_binary_units() {
    for (text, bytes) in [("7", 7), ("7b", 7), ("2k", 2000), ("2KB", 2048), ("3Gb", 3 << 30)] {
        assert_eq!(from_flags(&["--repl-backlog-size", text]).current().repl_backlog_size, bytes);
    }
}

#[test]
fn save_rules_add_up_until_cleared() {
    let folder = Folder::with_conf("save 900 1\nsave 300 10 60 0\n");
    let rules = |args: &[&str]| get(&folder.load(args), "save");
    assert_eq!(rules(&["redis.conf"]), "900 1 300 10 60 0");
    assert_eq!(rules(&["redis.conf", "--save", "5 5"]), "900 1 300 10 60 0 5 5");
    assert_eq!(rules(&["redis.conf", "--save", ""]), "");
    assert_eq!(rules(&["redis.conf", "--save", "", "--save", "5", "5"]), "5 5");
}

#[test]
fn includes_apply_in_place_and_start_from_dir() {
    let folder =
        Folder::with_conf("port 1\ndir data\ninclude */*.conf\ninclude none/*\nmaxclients 4\n");
    folder.write("data/conf.d/a.conf", "port 2\ntimeout 2\nmaxclients 2");
    folder.write("data/conf.d/b.conf", "port 3");
    folder.write("data/conf.d/.b.conf", "nonsense");
    let config = folder.load(&["redis.conf"]).current();
    assert_eq!((config.port, config.timeout.as_secs(), config.maxclients), (3, 2, 4));
    assert_eq!(config.dir, folder.path.join("data"));
}

#[test]
fn errors_give_the_file_line_and_cause() {
    let cases = [
        ("prot 1", "unknown directive 'prot'"),
        ("port 70000", "'port': argument must be between 0 and 65535 inclusive"),
        ("port", "'port': takes one argument, not 0"),
        ("port 1 # low", "'port': a comment needs a line of its own"),
        ("logfile \"a", "unbalanced quotes"),
        ("dbfilename ../a", "'dbfilename': argument must be a plain name, not a path"),
        ("dir redis.conf", "'dir': ~/redis.conf is not a folder"),
        ("include gone", "cannot read ~/gone: No such file or directory (os error 2)"),
        ("include redis.conf", "'include': nested too deeply; does a file include itself?"),
        ("requirepass-env NO_SUCH_NAME", "'requirepass-env': NO_SUCH_NAME is not set"),
        ("# a\rport 1", "save the file as UTF-8, with LF or CRLF line ends"),
        (
            "hash-seed secret",
            "'hash-seed': a fixed scan order is not supported, so hash-seed must be \"\"",
        ),
    ];
    for (line, cause) in cases {
        let folder = Folder::with_conf(format!("# First.\n{line}\n"));
        assert_eq!(folder.error(&["redis.conf"]), format!("~/redis.conf, line 2: {cause}"));
    }
    let error = Folder::new().error(&["-p", "1"]);
    assert_eq!(error, "command line: expected a --directive, found '-p'");
}

#[test]
fn unsupported_directives_pass_only_when_they_ask_for_nothing() {
    let loads = |line| Folder::new().try_load(&["-"], line).is_ok();
    assert!(loads("tls-port 0\nrequirepass \"\"\nslaveof NO ONE\ntls-cluster No"));
    for line in ["replica-ignore-maxmemory no", "rdma-port 6380", "replica-read-only no"] {
        assert!(!loads(line), "{line}");
    }
}

#[test]
fn ignored_directives_are_reported_once_by_their_main_name() {
    let settings = from_flags(&["--slave-priority", "5", "--hz", "50", "--HZ", "20"]);
    assert_eq!(settings.ignored(), ["hz", "replica-priority"]);
    assert_eq!(get(&settings, "hz"), "20");
}

#[test]
fn a_cluster_node_needs_a_bus_port_and_has_one_database() {
    let folder = Folder::with_conf("cluster-enabled yes\nport 55536\n");
    assert!(folder.error(&["redis.conf"]).contains("set 'cluster-port'"));
    assert!(folder.error(&["redis.conf", "--cluster-port", "55536"]).contains("must differ"));
    assert_eq!(folder.load(&["redis.conf", "--port", "55535"]).current().bus_port(), 65535);
    let config = folder.load(&["redis.conf", "--cluster-port", "7"]).current();
    assert_eq!((config.bus_port(), config.databases), (7, 1));
    assert_eq!(from_flags(&["--port", "55536"]).current().databases, 16);
}
