//! `daemonize`, `supervised`, `pidfile` and `logfile`.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use rustix::process::{Pid, Signal, getsid, kill_process};
use slotraft_tests::server::PATIENCE;
use slotraft_tests::{Server, tools, wait_until};

use super::{outcome, slotraft};

/// A command to run a server on the port and in the folder that `place` has reserved.
fn in_place(place: &Server, flags: &[&str]) -> Command {
    let mut command = slotraft(&["--bind", "127.0.0.1", "--port", &place.port().to_string()]);
    command.args(flags).current_dir(place.dir());
    command
}

/// Kills a server that a failing test has left running.
struct Running(Pid);

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = kill_process(self.0, Signal::KILL);
        }
    }
}

#[test]
fn a_daemon_serves_once_its_command_returns() {
    let place = Server::prepare(tools::slotraft(), &[]);
    let flags = ["--daemonize", "yes", "--pidfile", "pid", "--logfile", "log"];
    assert_eq!(outcome(&mut in_place(&place, &flags)), (0, String::new()));
    let read = |name| fs::read_to_string(place.dir().join(name));
    let pid = read("pid").unwrap();
    let daemon = Running(Pid::from_raw(pid.trim().parse().unwrap()).unwrap());
    assert_eq!(place.client().call(&["INFO"]).unwrap().field("process_id"), Some(pid.trim()));
    assert_eq!(getsid(Some(daemon.0)), Ok(daemon.0), "it has left the terminal's session");

    let (status, complaint) = outcome(&mut in_place(&place, &flags));
    assert!(status == 1 && complaint.contains("another server is using"), "{complaint}");
    assert_eq!(read("pid").unwrap(), pid);

    kill_process(daemon.0, Signal::TERM).unwrap();
    wait_until("the daemon stops", || read("log").unwrap().contains("Stopped"));
    assert!(read("pid").is_err());
}

#[test]
fn a_daemon_that_cannot_start_says_why() {
    let place = Server::prepare(tools::slotraft(), &[]);
    for (flags, reason) in
        [(&["--logfile", "no/log"][..], "cannot open"), (&["-"], "standard input")]
    {
        let (status, complaint) = outcome(in_place(&place, &["--daemonize", "yes"]).args(flags));
        assert!(status == 1 && complaint.contains(reason), "{complaint}");
    }
}

#[test]
fn systemd_hears_of_readiness_and_of_the_stop() {
    let place = Server::prepare(tools::slotraft(), &[]);
    let path = place.dir().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let next_message = || {
        let mut message = [0; 1024];
        let size = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..size]).into_owned()
    };
    for mode in ["systemd", "auto"] {
        let flags = ["--supervised", mode, "--daemonize", "yes", "--logfile", "log"];
        let mut process = in_place(&place, &flags).env("NOTIFY_SOCKET", &path).spawn().unwrap();
        let server = Running(Pid::from_child(&process));
        assert!(next_message().ends_with("\nREADY=1\n"));
        let info = place.client().call(&["INFO"]).unwrap();
        assert_eq!(info.field("process_id"), Some(&*process.id().to_string()), "it is no daemon");
        kill_process(server.0, Signal::TERM).unwrap();
        assert_eq!(next_message(), "STOPPING=1\n");
        assert!(process.wait().unwrap().success());
    }
    let mut failing = in_place(&place, &["--supervised", "auto", "--logfile", "no/log"]);
    assert_eq!(outcome(failing.env("NOTIFY_SOCKET", &path)).0, 1);
    assert!(next_message().starts_with("STATUS=cannot open"));
}

#[test]
fn the_log_goes_on_after_rotation() {
    let server = Server::start(&["--logfile", "log", "--enable-debug-command", "yes"]);
    let (path, mut client) = (|name| server.dir().join(name), server.client());
    let mut log = |text| assert!(client.call(&["DEBUG", "LOG", text]).unwrap().is_ok());
    let has = |name, text| fs::read_to_string(path(name)).unwrap().contains(text);
    log("first!");
    fs::rename(path("log"), path("log.1")).unwrap();
    log("second!");
    assert!(has("log.1", "first!") && !has("log.1", "second!") && has("log", "second!"));

    // No line is lost while the new file cannot be opened.
    fs::rename(path("log"), path("log.2")).unwrap();
    fs::create_dir(path("log")).unwrap();
    log("third!");
    assert!(has("log.2", "third!"));
    assert_eq!(server.log(), "");
}
