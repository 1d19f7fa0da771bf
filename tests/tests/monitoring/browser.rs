//! The status page in Chromium, which enforces its security policy.

use std::process::Command;

use slotraft_tests::tools;

use super::cluster::watched;

#[test]
fn a_browser_shows_the_page_and_blocks_none_of_it() {
    let Some(chromium) = tools::chromium() else { return };
    let (cluster, [monitor]) = watched(1, 1);
    // A zone is free text, and this one comes from another node.
    cluster.order(1, &["CONFIG", "SET", "availability-zone", "<img/src=x>"]);
    monitor.wait_for_text("/", "img/src=x");
    let profile = tempfile::tempdir().unwrap();
    let output = Command::new(chromium)
        .args(["--headless", "--dump-dom", "--enable-logging=stderr", "--disable-gpu"])
        // Its sandbox refuses to run as root, which CI may be. It can reach only this machine.
        .args(["--no-sandbox", "--no-proxy-server", "--disable-background-networking"])
        .arg("--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1")
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .arg(format!("http://127.0.0.1:{}/?paused", monitor.port()))
        .output()
        .unwrap();
    let [document, log] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    for node in &cluster.nodes {
        assert!(
            document.contains(&format!(">127.0.0.1:{}</span>", node.port())),
            "{document}{log}"
        );
    }
    assert!(document.contains(">&lt;img/src=x&gt;<") && !document.contains("<img"), "{document}");
    // Whatever the policy blocks, and any malformed drawing, is reported on the console.
    assert!(!log.contains(":CONSOLE"), "{log}");
}
