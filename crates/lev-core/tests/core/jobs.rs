//! Commands that go on in the background, and the tools for them.

use crate::harness::*;

const ENDED: &str = "job_ended job=1 command=serve ending=exited";
const LOST: &str = "job_ended job=1 command=serve ending='it ended while lev was stopped, and its result is lost'";

/// `serve` runs as job 1, and the model is being called.
fn with_job(setup: Setup) -> Setup {
    setup.then(shell("serve")).then(approve()).then(goes_to_background(1))
}

fn serving() -> Setup {
    with_job(agent())
}

fn keeping_jobs() -> Setup {
    with_job(agent().launch(json!({"keep_jobs": true})))
}

#[test]
fn the_calls_after_a_command_run_only_if_the_model_has_asked_for_the_background() {
    let running = agent().yolo().then(calls([shell("serve").confined(), read("a")]));
    running.start().check(
        goes_to_background(1),
        &[
            "job_started job=1 command=serve has_input confined",
            "job_read job=1 read_bytes=5",
            "call_finished call=1: it runs on",
            "call_started call=2 tool=read_file",
        ],
    );
    running.start().check(
        outlasts_its_wait(1),
        &[
            "job_started job=1 command=serve confined",
            "job_read job=1 read_bytes=5",
            "call_finished call=1: it runs on",
            "call_finished call=2: [cancelled] it did not run, because the command before it is still running as job 1",
            "reply_started",
        ],
    );
}

#[test]
fn a_long_command_makes_way_only_for_a_message_that_the_model_would_read() {
    let stage = |more: &str| blueprint(&format!("[stages.work]\navailable_tools = [\"shell\"]\n{more}"));
    let interrupted = |setup: Setup| setup.yolo().then(shell("make")).then(message("Stop that."));
    let cases = [
        (agent().yolo().then(shell("make")), false),
        (interrupted(agent()), true),
        (interrupted(agent()).then(pause()), false),
        (interrupted(stage("accepts_messages = false")), false),
        (interrupted(stage("max_iterations = 1")), false),
    ];
    for (row, (setup, makes_way)) in cases.into_iter().enumerate() {
        assert_eq!(setup.start().has_message_for_model(), makes_way, "in row {row}");
    }

    interrupted(agent()).then(outlasts_its_wait(1)).start().check_messages(&[
        "User: The task.",
        "Agent: \nCall: shell {\"command\":\"make\"}\nResult: it runs on",
        "User: Stop that.",
    ]);
}

#[test]
fn a_stage_with_a_shell_is_offered_the_tools_for_jobs_once_there_has_been_one() {
    let setup = blueprint("[stages.work]\navailable_tools = [\"stop_job\", \"shell\"]");
    assert_eq!(setup.start().offered_tools(), ["stop_job", "shell"]);
    assert_eq!(with_job(setup).start().offered_tools(), ["stop_job", "shell", "read_job", "write_job"]);
}

#[test]
fn a_call_goes_on_from_the_output_that_the_model_has_seen_and_waits_as_long_as_suits_it() {
    let read_twice = serving().mode(Yolo).then(calls([read_job(1), read_job(1)]));
    let setup = read_twice.then(has_read(3, 1, 40)).then(has_read(2, 1, 30));
    let cases = [
        (read_job(1), "None, from byte 40, for 0ns or until None"),
        (call("read_job", json!({"job": "1", "until": "up"})), "None, from byte 40, for 120s or until Some(\"up\")"),
        (call("read_job", json!({"job": 1, "until": ""})), "None, from byte 40, for 0ns or until None"),
        (call("read_job", json!({"job": 1, "wait_secs": 1e300})), "None, from byte 40, for 86400s or until None"),
        (write_job(1, "q"), "Write { input: \"q\", close: false }, from byte 40, for 1s or until None"),
        (stop_job(1), "Stop, from byte 40, for 86400s or until None"),
    ];
    for (call, request) in cases {
        assert_eq!(setup.clone().then(call).start().job_request(4), format!("job 1: {request}"));
    }
}

#[test]
fn a_call_that_cannot_be_carried_out_says_why() {
    let read_with = |fields| call("read_job", with(json!({"job": 1}), fields));
    check_verdicts([
        (
            serving(),
            read_job(7),
            "[error] there is no such job; a job is gone once you have read its end, or when its turn is over. Yours \
             are: 1",
        ),
        (serving(), read_with(json!({"wait_secs": -1})), "[error] `wait_secs` cannot be negative"),
        (serving(), read_with(json!({"until": "x".repeat(1025)})), "[error] `until` is over the limit of 1 KiB"),
        (
            serving().window(1_000_000),
            write_job(1, &"x".repeat((120 << 10) + 1)),
            "[error] the input is over the limit of 120 KiB; put it in a file",
        ),
        (
            serving().mode(Yolo).then(call("write_job", json!({"job": 1, "close": true}))).then(has_read(2, 1, 9)),
            write_job(1, "y"),
            "[error] job 1 takes no input; only a command started with `background` does, until `close`",
        ),
        (
            agent().yolo().then(shell("make")).then(outlasts_its_wait(1)),
            write_job(1, "y"),
            "[error] job 1 takes no input; only a command started with `background` does, until `close`",
        ),
    ]);
}

#[test]
fn input_for_a_job_is_judged_as_a_command_and_reading_or_stopping_it_is_free() {
    let unasked = |setup: Setup| setup.then(shell("serve").confined()).then(goes_to_background(1));
    let input = || write_job(1, "rm a");
    check_verdicts([
        (serving(), input(), "asks, offering write_job"),
        (unasked(agent().launch(json!({"allow": ["shell"]}))), input(), "runs"),
        (unasked(agent().policy("shell", "allow")), input(), "runs"),
        (unasked(agent().mode(Auto)), input(), "runs"),
        (with_job(agent().yolo().launch(json!({"always_ask": ["shell"]}))), input(), "asks"),
        // This job is outside the sandbox, which the run has entered since.
        (serving().mode(Auto), input(), "asks"),
        (
            serving().mode(Plan),
            input(),
            "[denied] plan mode is on, so nothing may be changed; describe what you would do",
        ),
        (serving().mode(Plan), read_job(1), "runs"),
        (serving().mode(Plan), stop_job(1), "runs"),
    ]);
}

#[test]
fn the_model_is_told_once_of_a_jobs_end_and_its_output_is_kept_until_read() {
    let mut run = serving().then(read("a")).start();
    run.check(job_ends(1), &[ENDED]).check(job_ends(1), &[]);
    run.check(returns(2, "ok"), &["call_finished call=2: ok", "job_noted job=1", "reply_started"]);
    assert_eq!(
        run.prompt().messages.pop().unwrap(),
        "[System] Job 1 (`serve`) has ended: exited. read_job gives its last output."
    );
    run.feed(read_job(1));
    assert!(run.holds_job("1"));
    run.check(has_read_end(3, 1), &["job_closed job=1", "call_finished call=3: the end", "reply_started"]);
    assert!(!run.holds_job("1"));
}

#[test]
fn a_job_that_ends_while_it_is_read_ends_once_whichever_report_comes_first() {
    let reading = serving().then(read_job(1));
    let mut run = reading.start();
    run.check(has_read_end(2, 1), &[ENDED, "job_closed job=1", "call_finished call=2: the end", "reply_started"]);
    run.check(job_ends(1), &[]);

    let ended = reading.then(job_ends(1));
    ended.start().check(has_read_end(2, 1), &["job_closed job=1", "call_finished call=2: the end", "reply_started"]);
    ended.start().check(
        has_read(2, 1, 9),
        &["job_read job=1 read_bytes=9", "call_finished call=2: more", "job_noted job=1", "reply_started"],
    );
}

#[test]
fn the_number_of_jobs_is_bounded_whether_they_run_or_have_ended() {
    let mut run = agent().yolo().start();
    let start = |run: &mut TestRun, job: u32| {
        assert!(run.has_room_for_job());
        run.feed(shell(&format!("serve {job}"))).feed(goes_to_background(job));
    };
    for job in 1..=16 {
        start(&mut run, job);
    }
    assert!(!run.has_room_for_job());
    for job in 2..=18 {
        run.feed(job_ends(job));
        start(&mut run, job + 15);
    }
    assert_eq!(["1", "2", "3"].map(|job| run.holds_job(job)), [true, false, true]);
}

#[test]
fn a_turn_ends_only_after_its_jobs() {
    let mut run = serving().start();
    run.check(done(), &["needs its jobs to end"]).check(job_ends(1), &[ENDED, "turn_ended reason=done"]);
    assert!(!run.holds_job("1"));
    run.feed(message("More."));
    assert!(run.prompt().messages.contains(&"[System] Job 1 (`serve`) has ended: exited.".into()));

    // The command goes to the background just as the cancel is on its way to it.
    let mut run = agent().yolo().then(shell("serve")).then(cancel()).then(outlasts_its_wait(1)).start();
    run.check(job_ends(1), &[ENDED, "turn_ended reason=cancelled"]);
}

#[test]
fn a_model_that_stops_is_reminded_once_of_a_command_that_it_meant_to_wait_for() {
    let building = |setup: Setup| setup.yolo().then(shell("make")).then(outlasts_its_wait(1)).start();
    let mut run = building(agent());
    run.feed(done());
    assert!(run.prompt().messages.pop().unwrap().starts_with("[System] Still running: job 1 (`make`)."));
    run.check(done(), &["needs its jobs to end"]);
    building(agent().launch(json!({"keep_jobs": true}))).check(done(), &["turn_ended reason=done"]);
}

#[test]
fn a_turn_that_fails_at_once_tells_of_the_end_of_its_jobs() {
    const STOPPED: &str = "job_ended job=1 command=serve ending='it was stopped, because the turn ended'";
    serving().start().check(break_down(), &["reply_abandoned", STOPPED, "turn_ended reason=failed: a fault in lev"]);
    serving().start().check(fatal_error(), &["reply_abandoned counted", STOPPED, "turn_ended reason=failed: it broke"]);
}

#[test]
fn a_kept_job_outlasts_its_turn_and_the_next_turn_hears_of_its_end() {
    keeping_jobs().start().check(break_down(), &["reply_abandoned", "turn_ended reason=failed: a fault in lev"]);

    let mut run = keeping_jobs().start();
    run.check(done(), &["turn_ended reason=done"]);
    assert_eq!(json!(run.summary().jobs), json!([{"job": 1, "command": "serve", "started_at": 0}]));
    assert_eq!(run.wake_at_ms(), Some(0));
    run.check(job_ends(1), &[ENDED]);
    assert_eq!(run.wake_at_ms(), None);
    run.check(message("More."), &["turn_started", "job_noted job=1", "message_delivered message=4", "reply_started"]);
}

#[test]
fn a_cancel_or_a_deletion_ends_even_a_kept_job() {
    const STOPPED: &str = "job_ended job=1 command=serve ending='the user stopped it'";
    keeping_jobs().start().check(cancel(), &["cancel_requested", "reply_abandoned", "needs its jobs to end"]);

    let finished = keeping_jobs().then(done());
    finished.start().check(cancel(), &[STOPPED, "jobs_dropped"]).check(cancel(), &[]);
    finished.start().check(delete(), &[STOPPED, "jobs_dropped", "deleted"]);
    finished.then(job_ends(1)).start().check(cancel(), &["jobs_dropped"]);
}

#[test]
fn a_restart_leaves_a_job_that_it_finds_and_ends_one_that_is_lost() {
    let mut run = serving().then(write("a")).start();
    run.check(restart_finding(&["1"]), &[]).check(restart(), &[LOST]).check(restart(), &[]);
}

#[test]
fn a_restart_takes_up_a_call_about_a_job_only_if_the_job_is_there() {
    let in_flight = |call| serving().mode(Yolo).then(call).start();
    for call in [read_job(1), write_job(1, "q"), stop_job(1)] {
        in_flight(call).check(restart_finding(&["1"]), &["call_resumed call=2"]);
    }

    in_flight(stop_job(1)).check(restart(), &["call_interrupted call=2", LOST, "call_started call=2 tool=stop_job"]);
    assert!(in_flight(write_job(1, "q")).verdict(restart()).starts_with("[error] outcome unknown"));

    // A cancel with no daemon carries nothing out, so it must not wait for a call.
    let mut run = in_flight(read_job(1));
    run.feed(occupy_slots()).feed(restart()).feed(cancel());
    assert_eq!(run.status(), "cancelled");
}
