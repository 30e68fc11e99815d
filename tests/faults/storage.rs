//! A full disk, a failed write and a damaged journal.

use std::os::unix::fs::FileExt;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::harness::*;

/// `set_room(false)` makes the daemon's writes fail.
fn nothing_runs_without_room(w: &World, gate: &Gate, set_room: impl Fn(bool)) {
    let parked = w.json(&["run", "-t", "Ask."])["run_id"].as_str().unwrap().to_owned();
    let request = w.request(&parked, 0);
    let working = w.run(&["--yolo"]);
    w.model.wait_for(2);
    set_room(false);
    gate.open();
    w.lev(&["respond", &request, "--approve"]).failed_with(1, "check the free space");
    w.lev(&["run", "-t", "More."]).failed_with(1, "check the free space");
    w.lev(&["msg", &parked, "Lost?"]).failed_with(1, "check the free space");
    assert_has(&w.ok(&["daemon", "status"]), "no run can go on: cannot use the journal");
    assert_eq!((w.read("count"), w.model.count()), (None, 2));
    set_room(true);
    w.completes(&working);
    w.ok(&["respond", &request, "--approve"]);
    w.completes(&parked);
    assert_eq!((w.read("count").unwrap(), w.model.count()), ("Do it.\nAsk.\n".into(), 4));
    assert!(!w.model.last().raw.contains("Lost?") && !w.ok(&["daemon", "status"]).contains("warning"));
    assert_eq!(w.control().ok(json!({"op": "list"}))["items"].as_array().unwrap().len(), 2);
}

fn counting(gate: &Gate) -> World {
    let held = gate.hold();
    World::new(move |request| match (request.task(), request.results().len()) {
        ("Ask.", 0) => vec![shell("echo Ask. >> count")],
        (_, 0) => vec![held.clone(), shell("echo Do it. >> count")],
        _ => done(),
    })
}

#[test]
fn writes_that_fail_stop_effects_until_they_work_again() {
    let gate = Gate::default();
    let w = counting(&gate);
    let daemon = w.daemon(&[]);
    nothing_runs_without_room(&w, &gate, |has_room| {
        let limit = Rlimit { current: (!has_room).then_some(0), maximum: None };
        prlimit(Some(Pid::from_child(&daemon.0)), Resource::Fsize, limit).unwrap();
    });
}

#[test]
#[ignore = "it mounts a file system, so it needs the mount namespace that `just soak` gives it"]
fn a_full_disk_stops_effects_until_there_is_room() {
    let gate = Gate::default();
    let w = counting(&gate);
    let home = w.home.to_str().unwrap();
    assert_eq!(finish(w.program("mount", &["-t", "tmpfs", "-o", "size=8m", "none", home])).err, "");
    w.configure("");
    let daemon = w.daemon(&[]);
    let filler = w.home.join("filler");
    nothing_runs_without_room(&w, &gate, |has_room| match has_room {
        true => std::fs::remove_file(&filler).unwrap(),
        false => drop(std::fs::write(&filler, vec![1; 8 << 20]).unwrap_err()),
    });
    drop(daemon);
    assert_eq!(finish(w.program("umount", &["--lazy", home])).err, "");
}

/// A stopped daemon's home, with one finished run that has a reply of this size.
fn stored(reply_bytes: usize) -> (World, String) {
    let w = World::with_replies([vec![say(&"x".repeat(reply_bytes))]]);
    let run = w.run(&[]);
    w.completes(&run);
    w.ok(&["daemon", "stop"]);
    (w, run)
}

fn overwrite_root_of(table: &str, w: &World) {
    let path = w.home.join("world.db");
    let sql = "SELECT rootpage FROM sqlite_schema WHERE name = ?1";
    let page: u32 = rusqlite::Connection::open(&path).unwrap().query_row(sql, [table], |row| row.get(0)).unwrap();
    let file = std::fs::OpenOptions::new().write(true).open(path).unwrap();
    file.write_all_at(&[0xAB; 4096], u64::from(page - 1) * 4096).unwrap();
}

#[test]
fn a_journal_that_is_cut_emptied_or_overwritten_is_reported_and_left_as_it_is() {
    let (w, _) = stored(10);
    let path = w.home.join("world.db");
    let whole = std::fs::read(&path).unwrap();
    for length in [whole.len(), whole.len() / 2, 50, 0] {
        std::fs::write(&path, &whole[..length]).unwrap();
        if length == whole.len() {
            overwrite_root_of("events", &w);
        }
        let damaged = std::fs::read(&path).unwrap();
        w.lev(&["daemon"]).failed_with(1, "lev has not changed it");
        assert_has(&w.lev(&["doctor"]).out, "world.db");
        assert!(std::fs::read(&path).unwrap() == damaged, "at {length} bytes");
    }
}

#[test]
fn damage_that_shows_only_later_ends_all_writing() {
    let (w, run) = stored(9 << 20);
    overwrite_root_of("events_by_run", &w);
    let damaged = std::fs::read(w.home.join("world.db")).unwrap();
    assert_has(&w.lev(&["doctor"]).out, "it is damaged");
    w.ok(&["daemon", "start"]);
    w.lev(&["stages", &run]).failed_with(1, "it is damaged");
    w.lev(&["run", "-t", "More."]).failed_with(1, "lev writes no more to world.db");
    assert_has(&w.ok(&["daemon", "status"]), "it is damaged");
    w.ok(&["daemon", "stop"]);
    assert!(std::fs::read(w.home.join("world.db")).unwrap() == damaged);
}

#[test]
fn a_deleted_or_cut_meta_json_is_rebuilt() {
    let (w, run) = stored(10);
    let path = w.run_file(&run, "meta.json");
    let whole = w.meta(&run);
    w.ok(&["daemon", "start"]);
    std::fs::remove_file(&path).unwrap();
    w.ok(&["result", &run]);
    assert_eq!(w.meta(&run), whole);
    std::fs::write(&path, "{\"run_id\":").unwrap();
    w.ok(&["logs", &run]);
    assert_eq!(w.meta(&run), whole);
}

#[test]
fn a_draft_that_a_dead_daemon_left_is_removed_although_its_file_is_right() {
    let (w, run) = stored(10);
    let files = [("final_output", "final_output.new"), ("meta.json", "meta.new")];
    let files = files.map(|(file, draft)| (w.run_file(&run, file), w.run_file(&run, draft)));
    for (file, draft) in &files {
        assert!(std::fs::copy(file, draft).unwrap() > 0);
    }
    w.ok(&["daemon", "start"]);
    until("the drafts to go", || files.iter().all(|(file, draft)| file.exists() && !draft.exists()).then_some(()));
}

#[test]
fn a_rebuild_takes_in_what_a_working_run_commits_meanwhile() {
    let w = World::new(|request| if request.number < 80 { vec![call("list_dir", json!({}))] } else { done() });
    w.unnudged("[repetition_detection]\nenabled = false\n[stages.work]\navailable_tools = [\"list_dir\"]\nmax_iterations = 100");
    let run = w.run(&[]);
    let mut control = w.control();
    let mut status = json!("running");
    while status == "running" {
        let mut meta = control.ok(json!({"op": "get", "run": run}));
        let log = std::fs::read_to_string(w.run_file(&run, "stages/0/logs.log")).unwrap();
        assert!(log.matches(" call: ").count() as u64 >= meta["tool_calls"].as_u64().unwrap(), "{meta}\n{log}");
        status = meta["status"].take();
    }
    assert_eq!(status, "complete");
}
