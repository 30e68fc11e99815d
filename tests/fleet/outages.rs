//! The database or a machine is away, for a while or for good.

use rustix::process::{Signal, kill_process};

use super::{Team, UNCONFINED, one_command};
use crate::harness::*;

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn with_the_database_down_runs_go_on_and_a_subscriber_then_gets_every_event() {
    let gate = Gate::default();
    let held = gate.clone();
    let t = Team::new(move |request| [vec![held.hold()], one_command(request)].concat());
    let m = t.machine("box1");
    let run = t.run("Go.", &[]);
    let mut events = t.follow(&run);
    let mut seen = events.events_through("reply_started");

    t.db.crash();
    t.lev(&["ps"]).failed_with(3, "cannot reach the database");
    t.lev(&["run", "-t", "Never."]).failed_with(3, "cannot reach the database");
    gate.open();
    m.world.ok(&["respond", &m.world.request(&run, 0), "--approve"]);
    m.world.completes(&run);
    t.db.recover();

    seen.extend(events.events_through("completed"));
    let mut own = m.world.control();
    own.ok(json!({"op": "subscribe", "run": run, "since": "0"}));
    let kinds = |events: Vec<Value>| {
        events.into_iter().filter(|it| it["seq"].is_u64()).map(|it| it["type"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(kinds(seen)[1..], kinds(own.events_through("completed")));
    assert_eq!(t.pushed(&run, "made.txt"), "Go.\n");
    assert_eq!(t.effects(), ["Go."]);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_machine_that_is_frozen_past_its_lease_does_not_start_what_it_had_claimed() {
    let t = Team::with_lease("2s", one_command);
    let mut slow = t.prepare("slow", "", UNCONFINED);
    let git = "#!/bin/sh\nif [ $1 = fetch ]; then touch \"$HOME/fetching\"; until [ -e \"$HOME/go\" ]; do sleep 0.05; done; fi\nexec /usr/bin/git \"$@\"\n";
    slow.world.write("git.txt", git);
    slow.world.sh("install -D git.txt ../bin/git");
    slow.start_with(&[("PATH", &format!("{}/bin:/usr/bin:/bin", slow.world.root.display()))]);
    let run = t.run("Once.", &["--yolo"]);
    until("the claim", || slow.world.read("../fetching"));
    slow.signal(Signal::STOP);

    let _other = t.machine("other");
    t.completes(&run);
    assert_eq!(t.meta(&run)["machine"], "other");
    t.ok(&["fleet", "drain", "other"]);
    slow.world.write("../go", "");
    slow.signal(Signal::CONT);
    // It needs the clone, and so starts only when the first has been given up.
    t.completes(&t.run("Later.", &["--yolo"]));
    assert_eq!(slow.own_runs().len(), 1);
    assert_eq!(t.effects(), ["Once.", "Later."]);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_started_run_stays_with_its_silent_machine_and_an_order_that_was_refused_never_arrives() {
    let t = Team::with_lease("2s", one_command);
    let m = t.machine("box1");
    let run = t.run("Go.", &[]);
    let request = t.request(&run, 0);
    let other = t.machine("box2");
    t.lev(&["retry", &run]).failed_with(1, "which is not gone");

    m.signal(Signal::STOP);
    t.lev(&["respond", &request, "--approve"]).failed_with(3, "box1 does not answer, so nothing was done");
    let listed = t.lev(&["ps"]);
    assert_has(&listed.out, "unreachable");
    assert_has(&listed.err, "box1 is out of reach, with 1 unfinished run");
    assert_has(&t.lev(&["respond"]).err, "box1 is out of reach");
    assert_has(&t.ok(&["export", &run]), "made.txt");

    m.signal(Signal::CONT);
    t.await_reachable("box1", true);
    t.ok(&["respond", &request, "--deny"]);
    t.completes(&run);
    assert_eq!((t.effects().len(), other.own_runs().len()), (0, 0));
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn of_the_orders_that_a_killed_machine_had_taken_only_those_with_a_key_are_carried_out_again() {
    let t = Team::new(one_command);
    let mut m = t.machine("box1");
    let run = t.run("Go.", &[]);
    let request = t.request(&run, 0);
    let daemon = m.daemon_pid().unwrap();

    kill_process(daemon, Signal::STOP).unwrap();
    let (paused, answered) = std::thread::scope(|scope| {
        let pause = scope.spawn(|| t.lev(&["pause", &run]));
        let answer = scope.spawn(|| t.lev(&["respond", &request, "--approve"]));
        until("both orders to be taken", || {
            (t.db.sql("SELECT count(*) FROM lev.orders WHERE is_taken") == "2").then_some(())
        });
        m.join = None;
        kill_process(daemon, Signal::KILL).unwrap();
        m.start();
        (pause.join().unwrap(), answer.join().unwrap())
    });

    paused.failed_with(3, "box1 was interrupted");
    assert_has(&answered.out, "answered request");
    t.completes(&run);
    assert_eq!(t.effects(), ["Go."]);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_machine_that_is_heard_and_hears_nothing_repeats_nothing() {
    let t = Team::with_lease("2s", one_command);
    let m = t.machine("box1");
    let run = t.run("First.", &[]);
    let request = t.request(&run, 0);
    m.wire.drop_replies();
    m.world.ok(&["respond", &request, "--approve"]);
    let second = t.run("Second.", &["--yolo"]);
    t.await_reachable("box1", false);
    m.wire.mend();
    t.completes(&second);
    let events = t.follow(&run).events_through("completed");
    assert_eq!(events.iter().filter(|event| event["type"] == "tool_call_finished").count(), 1);
    assert_eq!(t.effects(), ["First.", "Second."]);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn retry_starts_from_the_last_push_and_a_machine_that_returns_cancels_the_old_run() {
    let t =
        Team::with_lease("2s", |request| match (request.task().contains("An earlier attempt"), request.replies()) {
            (false, 0) => vec![write("first")],
            (false, 2) => vec![shell("echo old >> \"$EFFECTS\"")],
            (true, 0) => vec![shell("cp first second")],
            _ => done(),
        });
    let m = t.machine("gone");
    let old = t.run("Begin.", &[]);
    t.ok(&["respond", &t.request(&old, 0), "--approve"]);
    t.pushed(&old, "first");
    t.ok(&["msg", &old, "Then copy it."]);
    t.request(&old, 1);
    let other = t.machine("other");
    m.wire.go_down();
    t.await_reachable("gone", false);
    t.lev(&["cancel", &old]).failed_with(3, "add --force");

    let new = t.laptop.json(&["retry", &old])["run_id"].as_str().unwrap().to_owned();
    assert_eq!(t.json(&["retry", &old])["run_id"], new);
    assert_eq!(t.meta(&old)["error"], format!("it was retried as {new}"));
    let request = t.request(&new, 0);
    assert_eq!(t.json(&["respond"]).as_array().unwrap().len(), 1);
    t.ok(&["respond", &request, "--approve"]);
    t.completes(&new);
    assert_has(other.world.model.last().task(), "Begin.\n\nThe user then added:\nThen copy it.");
    assert_has(&t.ok(&["diff", &new]), "+++ b/first");
    assert_eq!(t.json(&["land", &new])["files"].as_array().unwrap().len(), 2);

    m.wire.mend();
    assert_eq!(m.world.nth_event(&old, "completed", 1)["status"], "cancelled");
    assert_eq!(t.effects(), [""; 0]);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn with_its_machine_gone_a_finished_run_can_be_read_and_landed_and_another_given_up() {
    let t = Team::with_lease("2s", one_command);
    let mut m = t.machine("gone");
    let finished = t.run("Done.", &["--yolo"]);
    t.pushed(&finished, "made.txt");
    let waiting = t.run("Waiting.", &[]);
    t.request(&waiting, 0);
    m.join = None;
    t.await_reachable("gone", false);

    assert_eq!(t.ok(&["result", &finished]), "All done.\n");
    t.lev(&["diff", &finished]).failed_with(3, &format!("on the branch lev/{finished}-1"));
    t.lev(&["logs", &finished]).failed_with(3, "needs no machine");
    assert_has(&t.ok(&["land", &finished]), "A made.txt");
    assert_has(&t.ok(&["cancel", &waiting, "--force"]), "gave up");
    assert_eq!(t.json(&["respond"]), json!([]));
    t.ok(&["fleet", "remove", "gone"]);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_push_that_fails_is_told_and_tried_again() {
    let t = Team::with_lease("2s", one_command);
    let _m = t.machine("box1");
    t.laptop.write("hook.txt", "#!/bin/sh\necho 'not today' >&2; exit 1\n");
    t.laptop.sh("install -D hook.txt ../app.git/hooks/pre-receive; rm hook.txt");
    let run = t.run("Go.", &["--yolo"]);
    assert_has(t.nth_event(&run, "notice", 0)["text"].as_str().unwrap(), "not today");
    assert_eq!(t.machine_status("box1")["unpushed"], 1);
    assert_eq!(t.json(&["prune", "--older-than", "0s"])["run_ids"], json!([]));
    t.lev(&["land", &run]).failed_with(1, "not today");
    t.laptop.sh("rm ../app.git/hooks/pre-receive");
    t.pushed(&run, "made.txt");
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn after_a_restore_the_queue_is_held_until_the_machines_have_reported() {
    let t = Team::with_lease("2s", one_command);
    let mut m = t.machine("box1");
    m.join = None;
    let run = t.run("Once.", &["--yolo"]);
    let other = t.prepare("box2", "", UNCONFINED);
    t.db.ok("pg_dump", &["-Fc", "-f", "backup", "team"]);
    m.start();
    t.pushed(&run, "made.txt");
    let cursor = t.nth_event(&run, "completed", 0)["cursor"].clone();
    m.wire.go_down();

    t.db.sql_in("postgres", "DROP DATABASE team WITH (FORCE)");
    t.db.ok("pg_restore", &["--create", "-d", "postgres", "backup"]);
    let other = other.joined();
    assert_has(&t.lev(&["ps"]).err, "held until box1 has reported");
    assert_eq!(t.hub().error_code(json!({"op": "subscribe", "since": cursor})), "bad_cursor");
    t.completes(&t.run("New.", &["--yolo"]));

    m.wire.mend();
    t.completes(&run);
    assert_eq!(t.meta(&run)["machine"], "box1");
    assert_eq!(t.pushed(&run, "made.txt"), "Once.\n");
    assert_eq!((t.effects(), other.own_runs().len()), (vec!["Once.".into(), "New.".into()], 1));
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_daemon_that_is_stopped_on_purpose_stays_stopped_and_one_that_crashes_comes_back() {
    let t = Team::with_lease("2s", one_command);
    let m = t.machine("box1");
    let run = t.run("Go.", &[]);
    let request = t.request(&run, 0);
    m.kill_daemon();
    t.ok(&["respond", &request, "--approve"]);
    t.completes(&run);

    m.world.ok(&["daemon", "stop"]);
    let queued = t.run("Later.", &["--yolo"]);
    t.await_reachable("box1", false);
    assert_eq!(m.world.json(&["daemon", "status"])["running"], false);
    m.world.ok(&["daemon", "start"]);
    t.completes(&queued);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_machine_whose_daemon_was_stopped_says_so_each_time() {
    let t = Team::new(one_command);
    let m = t.machine("box1");
    let run = t.run("Go.", &["--yolo"]);
    t.pushed(&run, "made.txt");
    m.world.ok(&["daemon", "stop"]);
    for _ in 0..3 {
        t.lev(&["diff", &run]).failed_with(3, "on box1, the daemon is not running");
    }
    m.world.ok(&["daemon", "start"]);
    assert_has(&t.ok(&["diff", &run]), "+++ b/made.txt");
}
