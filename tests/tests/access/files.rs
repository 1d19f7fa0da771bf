//! Users and renamed commands in files, and the settings that name files.

use std::fs;

use slotraft_tests::{Server, Value, tools};

use crate::{assert_closed, call, logged_in, order, refused};

/// A server that has yet to start, with these files in its folder.
fn with_files(files: &[(&str, &str)], flags: &[&str]) -> Server {
    let server = Server::prepare(tools::slotraft(), flags);
    files.iter().for_each(|(name, text)| fs::write(server.dir().join(name), text).unwrap());
    server
}

#[test]
fn an_acl_file_is_read_as_editors_save_it_and_written_as_redis_reads_it() {
    let text = "\u{feff}# Staff.\r\n\r\n  user\tada  on >it's\"x ~a:* +get (+set\t~b:*) \r\n\
                user bob on nopass %R~* %W~* ~b -@all -psync";
    let mut server = with_files(&[("users.acl", text)], &["--aclfile", "users.acl"]);
    server.restart();
    order(&mut logged_in(&server, "ada it's\"x"), "SET b:1 v");
    order(&mut server.client(), "ACL SETUSER eve on >pw &news +@pubsub");
    order(&mut server.client(), "ACL SAVE");
    let users = call(&mut server.client(), "ACL LIST");
    server.restart();
    assert_eq!(call(&mut server.client(), "ACL LIST"), users);

    let Some(redis) = tools::redis_server() else { return };
    let path = server.dir().join("users.acl");
    let redis = Server::start_program(redis, &["--aclfile", path.to_str().unwrap()]);
    for line in ["ACL GETUSER ada", "ACL GETUSER bob", "ACL GETUSER eve"] {
        assert_eq!(call(&mut redis.client(), line), call(&mut server.client(), line));
    }
}

#[test]
fn a_bad_acl_file_changes_nothing_and_shows_no_password() {
    let mut server =
        with_files(&[("users.acl", "user ada on >pw +ping")], &["--aclfile", "users.acl"]);
    server.restart();
    let (path, mut admin) = (server.dir().join("users.acl"), server.client());
    let (users, mut ada) = (call(&mut admin, "ACL LIST"), logged_in(&server, "ada pw"));
    for (line, cause) in [
        ("user bob +gett", "user 'bob': '+gett': Unknown command"),
        ("user bob hunter2", "user 'bob': Syntax error"),
        ("user bob #hunter2", "user 'bob': The password hash"),
        ("user bob (+get >hunter2", "user 'bob': Unmatched parenthesis"),
        ("user bob on # staff", "user 'bob': a comment needs a line of its own"),
        ("user eve", "user 'eve': defined twice"),
        ("user", "'user' needs a name"),
        (">hunter2", "a line must start with 'user'"),
        ("u\0s\0e\0r\0", "save the file as UTF-8"),
    ] {
        fs::write(&path, format!("user eve on\n{line}\n")).unwrap();
        refused(&mut admin, "ACL LOAD", &format!("users.acl, line 2: {cause}"));
        assert!(!call(&mut admin, "ACL LOAD").to_string().contains("hunter2"));
        assert_eq!(call(&mut admin, "ACL LIST"), users);
    }
    fs::write(&path, "user eve on").unwrap();
    order(&mut admin, "ACL LOAD");
    assert_closed(&mut ada);

    fs::write(&path, "user bob hunter2").unwrap();
    let complaint = server.fail_to_start();
    assert!(
        complaint.contains("users.acl, line 1") && !complaint.contains("hunter2"),
        "{complaint}"
    );
    fs::remove_file(&path).unwrap();
    assert!(server.fail_to_start().contains("cannot read"));
}

#[test]
fn an_acl_file_without_the_default_user_leaves_requirepass_in_force() {
    let flags = ["--aclfile", "users.acl", "--requirepass", "sesame"];
    let mut server = with_files(&[("users.acl", "user ada on")], &flags);
    server.restart();
    order(&mut logged_in(&server, "sesame"), "ACL LOAD");
    refused(&mut server.client(), "PING", "NOAUTH");
}

#[test]
fn config_rewrite_keeps_the_users() {
    let main = "user ada on >pw +@all\nuser gone on\ninclude more.conf\n";
    let mut server =
        with_files(&[("redis.conf", main), ("more.conf", "user bob on")], &["redis.conf"]);
    server.restart();
    let mut admin = server.client();
    for line in [
        "ACL DELUSER gone",
        "ACL SETUSER ada -get",
        "ACL SETUSER bob +get",
        "ACL SETUSER o'neil on ~é\"* (+get ~it's)",
        "CONFIG SET requirepass sesame",
        "CONFIG REWRITE",
        "CONFIG REWRITE",
    ] {
        assert_eq!(call(&mut admin, line).error(), None, "{line}");
    }
    let users = call(&mut admin, "ACL LIST");
    server.restart();
    let mut admin = logged_in(&server, "sesame");
    assert_eq!(call(&mut admin, "ACL LIST"), users);

    call(&mut admin, "ACL DELUSER bob");
    refused(&mut admin, "CONFIG REWRITE", "more.conf, line 1: this user has been deleted");
    server.set_flags(&["redis.conf", "--aclfile", "users.acl"]);
    assert!(server.fail_to_start().contains("but not in both"));
}

#[test]
fn a_renamed_command_is_logged_under_its_own_name() {
    let text = "rename-command SET put\nrename-command FLUSHALL \"\"\nrename-command MODULE \"\"\n\
                rename-command GET tmp\nrename-command STRLEN get\nrename-command tmp strlen\n\
                rename-command CONFIG settings\n";
    let mut server = with_files(&[("redis.conf", text)], &["redis.conf"]);
    server.restart();
    let mut client = server.client();
    refused(&mut client, "SET k v", "unknown command 'SET'");
    refused(&mut client, "flushall", "unknown command 'flushall'");
    refused(&mut client, "tmp k", "unknown command 'tmp'");
    assert!(call(&mut client, "SETTINGS HELP").items().is_some());
    client
        .send_raw(
            b"PUT k value\r\nMULTI\r\n*3\r\n$3\r\nput\r\n$1\r\nj\r\n$1\r\nw\r\nEXEC\r\nGET k\r\n",
        )
        .unwrap();
    let replies = [(); 5].map(|()| client.receive().unwrap().to_string());
    assert_eq!(replies, ["OK", "OK", "QUEUED", "[OK]", "(integer) 5"]);
    refused(&mut client, "EVAL return(redis.call('set','k','v')) 0", "Unknown Redis command");
    order(&mut client, "EVAL return(redis.call('put','j','x')) 0");
    order(&mut client, "ACL SETUSER default -set");
    refused(&mut client, "PUT k v", "NOPERM");

    server.set_flags(&[]);
    server.restart();
    assert_eq!(call(&mut server.client(), "MGET k j").to_string(), r#"["value", "x"]"#);
    for (old, new, cause) in [("nosuch", "x", "no such command"), ("get", "set", "is taken")] {
        server.set_flags(&["--rename-command", old, new]);
        assert!(server.fail_to_start().contains(cause));
    }
}

#[test]
fn protected_settings_move_the_snapshot_but_never_the_log() {
    let server = Server::start(&["--enable-protected-configs", "local"]);
    let mut client = server.client();
    fs::create_dir(server.dir().join("backup")).unwrap();
    refused(&mut client, "CONFIG SET dir backup", "cannot move");
    refused(&mut client, "CONFIG SET appendonly no dir missing", "cannot read");
    order(&mut client, "CONFIG SET appendonly no dir backup dbfilename copy.rdb");
    assert_eq!(call(&mut client, "SAVE"), Value::ok());
    assert!(
        server.dir().join("backup/copy.rdb").exists() && !server.dir().join("dump.rdb").exists()
    );
    refused(&mut client, "CONFIG SET appendonly yes", "cannot move");
}
