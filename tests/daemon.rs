//! Starting and stopping the daemon.

use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

#[test]
fn only_run_starts_the_daemon_and_the_others_say_how() {
    let w = World::with_replies([vec![write("a")]]);
    for command in ["ps", "respond", "events"] {
        w.lev(&[command]).failed_with(3, "lev daemon start");
    }
    assert_has(&w.ok(&["daemon", "status"]), "not running");
    w.request(&w.run(&[]), 0);
    w.wait_until_idle();
    w.lev(&["daemon"]).failed_with(1, "already running");
    let pid = w.json(&["daemon", "status"])["health"]["pid"].as_u64().unwrap() as u32;
    w.ok(&["daemon", "stop"]);
    until("the daemon to exit", || (!is_alive(pid)).then_some(()));
    assert_eq!(w.json(&["ps", "--all"])["not_running"][0]["status"], "waiting_input");
}

#[test]
fn eight_first_commands_share_one_daemon() {
    let w = World::with_replies([done()]);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| w.ok(&["run", "-t", "Do it.", "--wait"]));
        }
    });
    assert_eq!((w.model.count(), w.read(w.home.join("daemon.log")).unwrap().matches("is serving").count()), (8, 1));
}

#[test]
fn a_started_daemon_keeps_nothing_of_its_caller() {
    let w = World::with_replies([done()]);
    let mut shell = w.program("sh", &["-c", "exec lev daemon start 7> held"]);
    shell.env("GC_SESSION_ID", "mark");
    assert_eq!(finish(shell).code, Some(0));
    let pid = w.json(&["daemon", "status"])["health"]["pid"].as_i64().unwrap();
    assert!(!w.read(format!("/proc/{pid}/environ")).unwrap().contains("mark"));
    let mut open =
        std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().filter_map(|fd| fd.unwrap().path().read_link().ok());
    assert!(!open.any(|path| path.starts_with(&w.work)));
    // In a container our session can be 0, which `getsid` cannot return.
    let session = |pid: i64| -> i64 {
        let stat = w.read(format!("/proc/{pid}/stat")).unwrap();
        stat.rsplit(')').next().unwrap().split_whitespace().nth(3).unwrap().parse().unwrap()
    };
    assert_ne!(session(pid), session(std::process::id().into()), "it shares our session");
    assert_ne!(session(pid), pid, "it leads its session, so it could gain a terminal");
    assert_eq!(w.home.metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_home_too_deep_for_a_socket_works() {
    let mut w = World::with_replies([done()]);
    w.home = w.root.join("a-long-folder-name/".repeat(7));
    std::fs::create_dir_all(&w.home).unwrap();
    w.configure("");
    w.completes(&w.run(&[]));
}

#[test]
fn a_socket_elsewhere_is_found_through_the_home() {
    let w = World::with_replies([done()]);
    w.lev(&["daemon", "--socket", &"s".repeat(120)]).failed_with(2, "the limit is");
    w.ok(&["daemon", "start", "--socket", "mine.sock"]);
    assert_eq!(w.json(&["ps"])["health"]["socket"], json!(w.work.join("mine.sock")));
}

#[test]
fn sigterm_stops_it_at_once_and_leaves_its_commands_to_the_next() {
    let w = World::with_replies([vec![shell("echo $$ > pid; sleep 60")], done()]);
    let mut daemon = w.daemon(&[]);
    let run = w.run(&["--yolo"]);
    let pid = w.pid();
    daemon.signal(rustix::process::Signal::TERM);
    assert_eq!(daemon.exit_code(), Some(0));
    w.ok(&["daemon", "start"]);
    assert!(is_alive(pid));
    w.ok(&["cancel", &run]);
    assert!(!is_alive(pid));
}

#[test]
fn a_database_that_is_damaged_newer_or_foreign_is_refused_and_left_alone() {
    let w = World::with_replies([done()]);
    let path = w.home.join("world.db");
    let refused = |cause: &str| {
        let before = std::fs::read(&path).unwrap();
        w.lev(&["run", "-t", "Do it."]).failed_with(3, cause);
        assert_eq!(std::fs::read(&path).unwrap(), before);
        std::fs::remove_file(&path).unwrap();
    };
    std::fs::write(&path, "not a database ".repeat(100)).unwrap();
    refused("file is not a database");
    rusqlite::Connection::open(&path).unwrap().execute_batch("CREATE TABLE theirs (x)").unwrap();
    refused("not written by lev");
    w.ok(&["daemon", "start"]);
    w.ok(&["daemon", "stop"]);
    rusqlite::Connection::open(&path).unwrap().execute_batch("PRAGMA user_version = 99").unwrap();
    refused("from a newer lev");
}
