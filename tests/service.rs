//! The daemon as a user service. A stand-in plays the manager, and runs what the service's file says.

mod files;
mod log;
pub mod manager;
pub mod versions;

use rustix::process::Signal;

use crate::harness::*;
use manager::{Host, Notices};

const SYSTEMD: [&str; 4] = ["daemon", "install", "--manager", "systemd"];
const LAUNCHD: [&str; 4] = ["daemon", "install", "--manager", "launchd"];

fn daemon_pid(w: &World) -> Option<u32> {
    w.json(&["daemon", "status"])["health"]["pid"].as_u64().map(|pid| pid as u32)
}

/// Every file and link that either manager would read.
fn service_files(w: &World) -> String {
    finish(w.program("sh", &["-c", "cd ..; find .config Library ! -type d | sort"])).out
}

#[test]
fn installing_takes_over_from_a_running_daemon_and_uninstalling_leaves_only_the_runs() {
    for (install, files) in [
        (SYSTEMD, ".config/systemd/user/default.target.wants/lev.service\n.config/systemd/user/lev.service\n"),
        (LAUNCHD, "Library/LaunchAgents/local.lev.plist\n"),
    ] {
        let w = World::with_replies([vec![write("a")], done()]);
        let host = Host::new(&w);
        let run = w.run(&[]);
        let request = w.request(&run, 0);
        let first = daemon_pid(&w);
        let said = host.ok(&install);
        assert_has(&said, "the service took over");
        assert_eq!(said.contains("loginctl enable-linger"), install == SYSTEMD);
        assert_eq!(service_files(&w), files);
        let second = daemon_pid(&w);
        assert!(second != first && second == host.pid() && second.is_some());
        assert_has(&host.ok(&["daemon", "status"]), " runs it");

        host.ok(&install);
        assert_eq!(daemon_pid(&w), second, "installing the same again stopped the daemon");
        assert_has(&host.ok(&["daemon", "uninstall"]), "the daemon has stopped");
        assert_eq!((service_files(&w), daemon_pid(&w)), (String::new(), None));
        assert_has(&host.ok(&["daemon", "uninstall"]), "no service is installed");

        host.set(|manager| manager.calls.clear());
        host.ok(&["daemon", "start"]);
        w.ok(&["respond", &request, "--approve"]);
        w.completes(&run);
        assert_eq!(host.set(|manager| manager.calls.clone()), [""; 0]);
    }
}

#[test]
fn every_way_of_starting_goes_through_the_service() {
    for install in [SYSTEMD, LAUNCHD] {
        let w = World::with_replies([done()]);
        let host = Host::new(&w);
        host.ok(&install);
        for start in [&["run", "-t", "Do it.", "--wait"][..], &["daemon", "start"], &["daemon", "restart"]] {
            assert_has(&host.ok(&["daemon", "stop"]), "the daemon has stopped");
            assert_eq!((host.pid(), daemon_pid(&w)), (None, None));
            host.ok(start);
            let status: Value = serde_json::from_str(&host.ok(&["daemon", "status", "--json"])).unwrap();
            let pid = json!(host.pid().unwrap());
            assert_eq!((&status["health"]["pid"], &status["service"]["pid"]), (&pid, &pid));
        }
    }
}

#[test]
fn a_service_that_has_failed_is_named() {
    let w = World::with_replies([done()]);
    let host = Host::new(&w);
    host.ok(&SYSTEMD);
    host.ok(&["daemon", "stop"]);
    assert_has(&host.ok(&["daemon", "status"]), "service: lev.service is installed");
    host.set(|manager| manager.has_failed = true);
    assert_has(&host.ok(&["daemon", "status"]), "service: lev.service has failed (start-limit-hit)");
    let status: Value = serde_json::from_str(&host.ok(&["daemon", "status", "--json"])).unwrap();
    assert_eq!(status["service"]["failure"], "start-limit-hit");
}

#[test]
fn with_no_manager_nothing_is_installed_and_the_daemon_is_left_alone() {
    let w = World::with_replies([done()]);
    let host = Host::new(&w);
    w.ok(&["daemon", "start"]);
    let pid = daemon_pid(&w);
    host.set(|manager| manager.is_away = true);
    let refused = host.lev(&SYSTEMD);
    refused.failed_with(1, "cannot reach a systemd user manager (systemctl: Failed to connect to bus");
    refused.failed_with(1, "loginctl enable-linger");
    host.lev(&LAUNCHD).failed_with(1, "cannot reach your launchd session");
    // As in a chroot.
    std::os::unix::fs::symlink("/bin/true", w.work.join("systemctl")).unwrap();
    w.lev_with(&[("PATH", w.work.to_str().unwrap())], &SYSTEMD).failed_with(1, "systemctl ignores commands here");
    w.lev_with(&[("PATH", "/nowhere")], &SYSTEMD).failed_with(1, "lev also works without the service");
    assert_eq!((service_files(&w), daemon_pid(&w)), (String::new(), pid));
}

#[test]
fn an_installation_that_fails_midway_is_undone() {
    let w = World::with_replies([done()]);
    let host = Host::new(&w);
    let socket = w.root.join("own.sock");
    w.ok(&["daemon", "start", "--socket", socket.to_str().unwrap()]);
    for verb in ["enable", "start"] {
        host.set(|manager| manager.refuses = verb);
        host.lev(&SYSTEMD).failed_with(1, "cannot install lev.service: systemctl: Refused");
        assert_eq!((service_files(&w), daemon_pid(&w).is_some()), (String::new(), true));
        assert_eq!(w.json(&["daemon", "status"])["health"]["socket"], json!(socket));
    }
    host.set(|manager| manager.refuses = "");
    host.ok(&SYSTEMD);
    let unit = w.read("../.config/systemd/user/lev.service");
    host.lev(&[&SYSTEMD[..], &["--socket", "no/such/folder/socket"]].concat()).failed_with(1, "daemon.log");
    assert_eq!((w.read("../.config/systemd/user/lev.service"), daemon_pid(&w)), (unit, Some(host.pid().unwrap())));
    assert_has(&w.read(w.home.join("daemon.log")).unwrap(), "error: cannot listen on");
}

#[test]
fn a_unit_that_is_not_this_homes_is_left_alone() {
    let w = World::with_replies([done()]);
    let host = Host::new(&w);
    w.write("../.config/systemd/user/lev.service", "[Service]\n");
    host.lev(&SYSTEMD).failed_with(1, "lev.service is not from lev");
    assert_has(&host.ok(&["daemon", "uninstall"]), "no service is installed");
    assert_eq!(w.read("../.config/systemd/user/lev.service").unwrap(), "[Service]\n");

    let other_user = w.work.to_str().unwrap();
    host.lev_with(&[("HOME", other_user), ("LEV_HOME", "")], &SYSTEMD).failed_with(1, "already has a lev.service");
    assert!(!w.work.join(".config").exists());
}

#[test]
fn with_the_manager_out_of_reach_a_daemon_still_starts_and_is_handed_over_later() {
    let w = World::with_replies([done()]);
    let host = Host::new(&w);
    host.ok(&SYSTEMD);
    host.set(|manager| manager.is_away = true);
    host.ok(&["daemon", "stop"]);
    let ran = host.lev(&["run", "-t", "Do it.", "--json"]);
    assert_has(&ran.err, "warning: the daemon was started outside lev.service: cannot reach a systemd user manager");
    w.completes(serde_json::from_str::<Value>(&ran.out).unwrap()["run_id"].as_str().unwrap());
    assert_has(&host.ok(&["daemon", "status"]), "service: lev.service is installed, but: cannot reach");

    // As at the next login. A failure would have the manager try again and again.
    host.set(|manager| manager.is_away = false);
    assert_eq!(host.set(|manager| manager.start_and_wait()), Some(0));
    assert_has(&host.ok(&["daemon", "status"]), "the daemon runs outside it; `lev daemon restart` hands it over");
    host.ok(&["daemon", "restart"]);
    assert_eq!(daemon_pid(&w), Some(host.pid().unwrap()));

    host.set(|manager| manager.is_away = true);
    assert_has(&host.lev(&["daemon", "uninstall"]).err, "`lev daemon stop` stops it");
    assert_eq!(service_files(&w), "");
}

#[test]
fn a_daemon_that_cannot_start_under_the_service_says_why() {
    let w = World::with_replies([done()]);
    let host = Host::new(&w);
    host.ok(&SYSTEMD);
    host.ok(&["daemon", "stop"]);
    std::fs::write(w.home.join("world.db"), "not a database ".repeat(100)).unwrap();
    host.lev(&["run", "-t", "Do it."]).failed_with(3, "file is not a database");
}

#[test]
fn an_agents_command_cannot_stop_the_daemon_through_the_service() {
    let w = World::with_replies([vec![shell("lev daemon stop; lev daemon restart; lev daemon uninstall")], done()]);
    let host = Host::new(&w);
    host.ok(&SYSTEMD);
    let pid = host.pid();
    host.ok(&["run", "-t", "Do it.", "--yolo", "--wait"]);
    assert_eq!(w.model.last().results()[0].matches("cannot stop the daemon").count(), 3);
    assert_eq!((host.pid(), service_files(&w).is_empty()), (pid, false));
}

#[test]
fn a_command_that_the_managers_stop_leaves_alone_cleans_up_and_is_not_recorded_as_failed() {
    let w =
        World::with_replies([vec![shell("trap 'echo > tidied; exit 1' TERM; echo $$ > pid; sleep 60 & wait")], done()]);
    w.configure("[limits]\nlinger = 0");
    let host = Host::new(&w);
    host.ok(&SYSTEMD);
    // The stand-in signals as this mode does.
    assert_has(&w.read("../.config/systemd/user/lev.service").unwrap(), "\nKillMode=process\n");
    let run = w.run(&["--yolo"]);
    let command = w.pid();
    assert_eq!(host.set(|manager| manager.stop()), Some(0));
    until("the command to end", || (!is_alive(command)).then_some(()));
    assert!(w.read("tidied").is_some());
    host.ok(&["daemon", "start"]);
    w.completes(&run);
    assert_eq!(w.event(&run, "tool_call_finished")["status"], "outcome_unknown");
}

#[test]
fn readiness_is_reported_once_the_socket_answers_and_a_failure_in_its_place() {
    let w = World::with_replies([done()]);
    let notices = Notices::at(&w.root.join("notify"));
    let start = || Process(w.command(&["daemon", "--service"]).env("NOTIFY_SOCKET", &notices.path).spawn().unwrap());
    let mut daemon = start();
    assert_eq!(until("a notice", || notices.next()), "READY=1\nSTATUS=serving\n");
    assert_eq!(w.control().ok(json!({"op": "status"}))["pid"], daemon.0.id());
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.exit_code(), Some(0));

    std::fs::write(w.home.join("world.db"), "not a database ".repeat(100)).unwrap();
    assert_eq!(start().exit_code(), Some(1));
    let notice = notices.next().unwrap();
    assert!(notice.starts_with("STATUS=") && notice.contains("not a database") && notices.next().is_none(), "{notice}");
}
