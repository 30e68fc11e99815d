//! Each firing starts once, whatever the clock and the daemon do.

use jiff::Timestamp;

use super::{add, fire, nightly, runs};
use crate::harness::*;

/// Each night at three, Paris time, which in winter is 02:00 UTC.
const AT_THREE: &str = "0 3 * * *";

fn ms(time: &str) -> i64 {
    time.parse::<Timestamp>().unwrap().as_millisecond()
}

/// A daemon in another zone than its user's, whose schedules take it to be this time.
fn daemon_with(w: &World, time: &str, env: &[(&str, &str)]) -> Process {
    let offset_ms = (ms(time) - Timestamp::now().as_millisecond()).to_string();
    w.daemon(&[&[("LEV_SCHEDULE_CLOCK_OFFSET_MS", offset_ms.as_str()), ("TZ", "Asia/Tokyo")], env].concat())
}

fn daemon_at(w: &World, time: &str) -> Process {
    daemon_with(w, time, &[])
}

/// Adds the schedule at noon on 1 March 2026, and ends that daemon.
fn add_on_first_of_march(w: &World, cron: &str, flags: &[&str]) {
    let _daemon = daemon_at(w, "2026-03-01T12:00Z");
    add(w, cron, flags);
}

/// The schedule, once it is due next at this time.
#[track_caller]
fn due_next(w: &World, time: &str) -> Value {
    until(time, || Some(nightly(w)).filter(|schedule| schedule["next_at_ms"] == ms(time)))
}

/// Runs a daemon from `now` until the schedule is due at `next` and its runs have ended. Returns how many there are.
#[track_caller]
fn runs_after(w: &World, now: &str, next: &str) -> usize {
    let _daemon = daemon_at(w, now);
    due_next(w, next);
    let runs = runs(w);
    for run in &runs {
        w.completes(run);
    }
    runs.len()
}

fn outcomes(schedule: &Value) -> Vec<&str> {
    schedule["firings"].as_array().unwrap().iter().rev().map(|firing| firing["outcome"].as_str().unwrap()).collect()
}

#[test]
fn a_schedule_fires_again_and_again_by_the_real_clock_until_it_is_paused() {
    let w = World::with_replies([done()]);
    add(&w, "* * * * * *", &[]);
    w.model.wait_for(2);
    let paused = w.json(&["schedule", "pause", "nightly"]);
    assert_eq!((&paused["status"], &paused["next_at_ms"]), (&json!("paused"), &Value::Null));
    for firing in paused["firings"].as_array().unwrap() {
        assert!(firing["at_ms"].as_i64() >= firing["due_at_ms"].as_i64(), "{firing}");
    }

    // The runs of a second schedule show that time has passed.
    w.ok(&["schedule", "add", "witness", "--cron", "* * * * * *", "--", "-t", "Look.", "--max-time", "1m"]);
    until("two more firings", || (outcomes(&w.json(&["schedule", "list", "witness"])).len() >= 2).then_some(()));
    assert_eq!(nightly(&w), paused);
}

#[test]
fn missed_firings_run_once_and_those_of_a_pause_never() {
    let w = World::with_replies([done()]);
    add_on_first_of_march(&w, AT_THREE, &[]);
    assert_eq!(runs_after(&w, "2026-03-06T09:00Z", "2026-03-07T02:00Z"), 1);

    let daemon = daemon_at(&w, "2026-03-06T10:00Z");
    assert_has(&w.ok(&["schedule", "list", "nightly"]), "(due Fri 2026-03-06 03:00 CET)");
    assert_eq!(w.ok(&["schedule", "pause", "nightly"]), "paused nightly\n");
    drop(daemon);
    let daemon = daemon_at(&w, "2026-03-10T10:00Z");
    assert_has(&w.ok(&["schedule", "resume", "nightly"]), "it fires next on Wed 2026-03-11 03:00 CET");
    drop(daemon);
    assert_eq!(runs_after(&w, "2026-03-11T02:00Z", "2026-03-12T02:00Z"), 2);
}

#[test]
fn a_time_that_daylight_saving_skips_or_repeats_fires_once() {
    let w = World::with_replies([done()]);
    add_on_first_of_march(&w, "30 2 * * *", &[]);
    assert_eq!(runs_after(&w, "2026-03-28T12:00Z", "2026-03-29T03:00+02:00"), 1);
    assert_eq!(runs_after(&w, "2026-03-29T03:00+02:00", "2026-03-30T02:30+02:00"), 2);
    assert_eq!(runs_after(&w, "2026-10-25T02:30+02:00", "2026-10-26T02:30+01:00"), 3);
}

#[test]
fn a_clock_that_is_set_back_repeats_nothing_and_does_not_silence_the_schedule() {
    let w = World::with_replies([done()]);
    add_on_first_of_march(&w, AT_THREE, &[]);
    assert_eq!(runs_after(&w, "2026-03-03T02:00Z", "2026-03-04T02:00Z"), 1);
    assert_eq!(runs_after(&w, "2031-01-01T12:00Z", "2031-01-02T02:00Z"), 2);
    // That was wrong, and is put right. The night of 3 March has had its run, even if that is removed.
    assert_eq!(runs_after(&w, "2026-03-02T01:00Z", "2026-03-02T02:00Z"), 2);
    let daemon = daemon_at(&w, "2026-03-02T01:00Z");
    w.ok(&["rm", &runs(&w)[0]]);
    drop(daemon);
    assert_eq!(runs_after(&w, "2026-03-02T02:00Z", "2026-03-04T02:00Z"), 2);
}

#[test]
fn a_firing_that_would_overlap_is_skipped_and_noted() {
    let w = World::with_replies([vec![write("a")], done()]);
    add_on_first_of_march(&w, AT_THREE, &[]);
    let daemon = daemon_at(&w, "2026-03-01T13:00Z");
    let parked = fire(&w);
    let request = w.request(&parked, 0);
    w.lev(&["schedule", "run", "nightly"]).failed_with(1, &format!("`lev cancel {parked}` ends it"));
    drop(daemon);

    let daemon = daemon_at(&w, "2026-03-02T02:00Z");
    assert_eq!(outcomes(&due_next(&w, "2026-03-03T02:00Z")), ["started", "skipped", "skipped"]);
    assert_has(&w.lev(&["schedule"]).err, &format!("nightly: run {parked} had not ended"));
    assert_has(&w.lev(&["ps"]).err, &format!("the schedule nightly is skipped until run {parked} has ended"));
    w.ok(&["respond", &request, "--approve"]);
    w.completes(&parked);
    assert_eq!((w.lev(&["ps"]).err, runs(&w).len()), (String::new(), 1));
    drop(daemon);

    let _daemon = daemon_at(&w, "2026-03-03T02:00Z");
    assert_eq!(outcomes(&due_next(&w, "2026-03-04T02:00Z"))[3], "started");
}

#[test]
fn a_child_that_outlasts_its_run_holds_up_the_next_firing_too() {
    let w = World::new(|request| match (request.task(), request.results().len()) {
        ("Do it.", 0) => vec![call("spawn_agent", json!({"blueprint": "helper", "task": "Help.", "wait": false}))],
        ("Help.", 0) => vec![write("a")],
        _ => done(),
    });
    w.unnudged("[stages.lead]\navailable_tools = [\"@subagent\"]");
    w.install("helper", crate::children::HELPER);
    add(&w, super::NEVER, &[]);
    let run = fire(&w);
    w.completes(&run);
    w.lev(&["schedule", "run", "nightly"]).failed_with(1, &format!("its run {run} has not ended"));
}

#[test]
fn a_firing_that_cannot_start_is_noted_and_told_once() {
    let w = World::with_replies([done()]);
    w.configure("[notify]\ncommand = 'echo \"$LEV_EVENT[$LEV_RUN_ID]\" >> names; cat >> told'");
    w.sh("mkdir app");
    add_on_first_of_march(&w, AT_THREE, &["--workdir", "app"]);
    w.sh("rmdir app");
    let told = || w.read(w.home.join("told")).unwrap_or_default();
    let daemon = daemon_at(&w, "2026-03-02T02:00Z");
    due_next(&w, "2026-03-03T02:00Z");
    assert_has(&w.lev(&["ps"]).err, "the schedule nightly could not start its last run: cannot work in");
    assert_has(&w.lev(&["schedule"]).err, "nightly: cannot work in");
    let first: Value = until("the notification", || told().parse().ok());
    assert_eq!((&first["event"], &first["schedule"]), (&json!("not_started"), &json!("nightly")));
    assert!(w.read(w.home.join("names")).unwrap().starts_with("not_started[]\n"));
    drop(daemon);

    let _daemon = daemon_at(&w, "2026-03-03T02:00Z");
    assert_eq!(outcomes(&due_next(&w, "2026-03-04T02:00Z")), ["failed", "failed"]);
    w.sh("mkdir app");
    fire(&w);
    until("the run's own notification", || told().contains("\"ended\"").then_some(()));
    // The first may have been delivered again, since its daemon was killed.
    let id = first["delivery_id"].as_str().unwrap();
    assert_eq!(told().matches("not_started").count(), told().matches(id).count());
    assert_eq!(w.lev(&["ps"]).err, "");
}

#[test]
fn only_a_missed_firing_waits_for_its_provider() {
    let w = World::with_replies([done()]);
    add_on_first_of_march(&w, AT_THREE, &["-m", "local/scripted"]);
    w.write_config("");
    let daemon = daemon_at(&w, "2026-03-02T02:00Z");
    let failed = due_next(&w, "2026-03-03T02:00Z");
    assert_has(failed["firings"][0]["error"].as_str().unwrap(), "takes its keys only from config.toml");
    drop(daemon);

    let _daemon = daemon_at(&w, "2026-03-03T08:00Z");
    until("the first try", || w.read(w.home.join("daemon.log")).filter(|log| log.contains("waits for a provider")));
    w.configure("");
    assert_eq!(outcomes(&due_next(&w, "2026-03-04T02:00Z")), ["failed", "started"]);
}

#[test]
fn a_restored_journal_fires_nothing_until_its_schedule_is_resumed() {
    let w = World::with_replies([done()]);
    add_on_first_of_march(&w, AT_THREE, &[]);
    w.ok(&["backup", "../kept"]);
    assert_eq!(runs_after(&w, "2026-03-02T02:00Z", "2026-03-03T02:00Z"), 1);
    w.sh("cd ..; rm .lev/world.db*; cp kept .lev/world.db");

    let _daemon = daemon_at(&w, "2026-03-02T12:00Z");
    assert_eq!(nightly(&w)["status"], "restored");
    assert_has(&w.lev(&["ps"]).err, "`lev schedule resume nightly` lets it fire");
    assert_eq!(w.json(&["schedule", "resume", "nightly"])["next_at_ms"], ms("2026-03-03T02:00Z"));
    assert_eq!((runs(&w).len(), w.model.count()), (0, 1));
}

/// Kills the daemon after each commit in turn of a firing that makes up for missed ones, and starts `count` runs.
fn crash_at_every_commit(flags: &[&str], count: usize) {
    for commits in 1.. {
        let w = World::with_replies([done()]);
        w.sh("git init -q && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m first");
        add_on_first_of_march(&w, AT_THREE, flags);
        let now = "2026-03-06T09:00Z";
        let mut daemon = daemon_with(&w, now, &[("LEV_CRASH_AFTER_COMMITS", &commits.to_string())]);
        let is_over = || {
            let mut control = Control::connect(&w.home)?;
            control.ask(&json!({"op": "hello", "protocol": 1}))?;
            let is_noted = control.ask(&json!({"op": "schedules"}))?["ok"][0]["firings"] != json!([]);
            let listed = control.ask(&json!({"op": "list"}))?;
            let have_ended = listed["ok"]["items"].as_array()?.iter().all(|run| run["status"] == "complete");
            (is_noted && have_ended).then_some(())
        };
        let has_crashed = until("the firing or the crash", || match daemon.0.try_wait().unwrap() {
            Some(_) => Some(true),
            None => is_over().map(|()| false),
        });
        drop(daemon);

        assert_eq!(runs_after(&w, now, "2026-03-07T02:00Z"), count, "after commit {commits}");
        let _daemon = daemon_at(&w, now);
        let firings = nightly(&w)["firings"].clone();
        assert_eq!((firings.as_array().unwrap().len(), &firings[0]["run_ids"]), (1, &json!(runs(&w))), "{commits}");
        if !has_crashed {
            assert!(commits > 4, "only {commits} commits were tried");
            return;
        }
    }
}

#[test]
fn a_crash_after_any_commit_of_a_firing_starts_it_once() {
    crash_at_every_commit(&[], 1);
}

#[test]
fn a_crash_between_the_worktrees_of_a_firing_starts_each_run_once() {
    crash_at_every_commit(&["--worktree", "--count", "2"], 2);
}

#[test]
fn a_firing_that_a_crash_left_unnoted_does_not_swallow_the_next_night() {
    let w = World::with_replies([done()]);
    add_on_first_of_march(&w, AT_THREE, &[]);
    assert_eq!(daemon_with(&w, "2026-03-02T02:00Z", &[("LEV_CRASH_AFTER_COMMITS", "1")]).exit_code(), Some(137));
    let _daemon = daemon_at(&w, "2026-03-05T12:00Z");
    let schedule = due_next(&w, "2026-03-06T02:00Z");
    let times: Vec<_> = schedule["firings"].as_array().unwrap().iter().map(|it| it["due_at_ms"].clone()).collect();
    assert_eq!(times, [ms("2026-03-05T02:00Z"), ms("2026-03-02T02:00Z")]);
    assert_eq!(schedule["firings"][1]["run_ids"], json!([runs(&w)[0]]));
}
