//! Connections from the sandbox to hosts that no list allows.

use lev_protocol::Scope;

use crate::harness::*;

const A: &str = "a.example";
const B: &str = "b.example";
const ASKS_ABOUT_A: &str = "request_opened call=0 kind=tool_approval grants=[{host=a.example:443}]: Allow the sandbox \
                            to connect to a.example:443";
const ANSWERED: &str = "request_settled call=0 how=answered";
const GIVEN_UP: &str = "request_settled call=0 how=cancelled";
const DECLINED_FOR_GOOD: &str = "the user has declined it for the rest of this run";

/// Call 1 is a confined command, and is running.
fn installing(setup: Setup) -> Setup {
    setup.sandboxed().launch(json!({"allow": ["shell"]})).then(shell("npm ci").confined())
}

fn asking() -> Setup {
    installing(agent()).then(connects_to(A))
}

#[test]
fn the_user_is_asked_about_one_host_at_a_time() {
    let mut run = installing(agent()).start();
    run.check(connects_to(A), &[ASKS_ABOUT_A]).check(connects_to(A), &[]).check(connects_to(B), &[]);
    assert_eq!(run.status(), "waiting_input: tool_approval");
    run.check(approve(), &[ANSWERED]).check(connects_to(A), &[]);
    assert_eq!([run.host_verdict(A), run.host_verdict(B)], ["allowed", "undecided"]);
    run.check(
        connects_to("localhost"),
        &["request_opened call=0 kind=tool_approval grants=[{host=localhost:443}] caution='it is a service on this \
           machine': Allow the sandbox to connect to localhost:443"],
    );
}

#[test]
fn an_answer_lasts_for_its_scope_and_children_and_forks_inherit_only_what_is_theirs() {
    // The verdicts are for this command, for the next, for a child and for a fork.
    let cases = [
        (approve(), ["allowed", "undecided", "undecided", "undecided"]),
        (approve_for(Scope::Stage), ["allowed", "allowed", "undecided", "undecided"]),
        (approve_for(Scope::Run), ["allowed", "allowed", "allowed", "undecided"]),
        (approve_for(Scope::Always), ["allowed", "allowed", "allowed", "undecided"]),
        (deny_with("use the mirror"), ["the user declined it: use the mirror", "undecided", "undecided", "undecided"]),
        (deny_for(Scope::Run), [DECLINED_FOR_GOOD; 4]),
    ];
    for (answer, expected) in cases {
        let mut run = asking().then(answer).start();
        let at_once = run.host_verdict(A);
        run.feed(returns(1, "ok"));
        let child = run.child(agent()).start();
        let mut fork = run.fork().unwrap();
        fork.feed(message("Again."));
        assert_eq!([at_once, run.host_verdict(A), child.host_verdict(A), fork.host_verdict(A)], expected);
    }
}

#[test]
fn a_child_has_its_parents_list_of_hosts_and_a_fork_has_none_of_the_flags() {
    let flags = json!({"allow_hosts": ["*.example"], "keep_jobs": true});
    let parent = agent().launch(flags).with_setup_command().then(setup_declined()).start();
    let inherited = |run: TestRun| json!(["allow_hosts", "keep_jobs", "setup"].map(|name| &run.launch()[name]));

    let wider = agent().launch(json!({"allow_hosts": ["other.test"], "granted_hosts": ["a.example:443"]}));
    let child = parent.child_of_command(wider).start();
    assert_eq!(child.host_verdict(A), "undecided");
    assert_eq!(inherited(child), json!([["*.example"], null, null]));
    assert_eq!(inherited(parent.fork().unwrap()), json!([null, null, null]));
}

#[test]
fn the_approval_of_a_host_can_be_saved_and_its_denial_cannot() {
    asking().start().check_effects(approve_for(Scope::Always), &["save a.example:443"]);
    asking().start().check_effects(approve_for(Scope::Run), &[]);
    let refusal = asking().start().verdict(deny_for(Scope::Always));
    assert!(refusal.contains("only an approval can be saved; `lev rules add --deny` keeps a denial"), "{refusal}");
}

#[test]
fn the_model_waits_for_an_answer_that_its_command_did_not_and_the_answer_holds_for_the_next() {
    let mut run = asking().start();
    run.check(returns(1, "timed out"), &["call_finished call=1: timed out"]).check(restart(), &[]);
    run.check(approve(), &[ANSWERED, "hosts_noted", "reply_started"]);
    assert_eq!(
        run.prompt().messages.pop().unwrap(),
        "[System] The user has allowed a.example:443. If a command gave up waiting for that, run it again."
    );
    run.feed(shell("npm ci").confined());
    assert_eq!(run.host_verdict(A), "allowed");
}

#[test]
fn a_run_that_cannot_ask_refuses_and_says_so_once() {
    let closed = agent().launch(json!({"network": false, "granted_hosts": ["a.example:443"]}));
    let cases = [
        (agent().yolo(), "it is not an allowed host, and this run is unattended"),
        (closed, "the agent's blueprint allows no network"),
    ];
    for (setup, why) in cases {
        let mut run = installing(setup).start();
        run.check(connects_to(A), &[&format!("host_refused host=a.example:443 why='{why}'")]);
        run.check(connects_to(A), &[]).feed(returns(1, "ok"));
        let note = format!("[System] The sandbox refused a connection to a.example:443: {why}.");
        assert_eq!(run.prompt().messages.pop().unwrap(), note);
    }
}

#[test]
fn a_command_that_tries_many_hosts_cannot_fill_the_journal() {
    let mut run = installing(agent().yolo()).start();
    for number in 0..100 {
        run.feed(connects_to(&format!("h{number}.example")));
    }
    assert_eq!(run.events().filter(|event| event.get("host_refused").is_some()).count(), 64);
}

#[test]
fn a_paused_run_takes_the_answer_or_gives_the_request_up_in_time() {
    let paused = asking().then(returns(1, "ok")).then(pause());
    let mut run = paused.start();
    run.check(approve(), &[ANSWERED]).check(resume(), &["resumed", "hosts_noted", "reply_started"]);

    let mut run = paused.settings(json!({"interaction_timeout_secs": 1})).start();
    run.check(wait_ms(1000), &["request_settled call=0 how=expired"]);
    assert_eq!([run.status(), run.host_verdict(A)], ["paused", "no one approved it"]);
}

#[test]
fn no_request_outlasts_its_turn_and_none_opens_after_it() {
    let mut run = asking().start();
    run.check(cancel(), &["cancel_requested", GIVEN_UP]);
    assert_eq!(run.host_verdict(B), "the turn is over");

    let kept = installing(agent().launch(json!({"keep_jobs": true}))).then(goes_to_background(1));
    let kept = kept.then(connects_to(A));
    kept.start().check(break_down(), &[GIVEN_UP, "reply_abandoned", "turn_ended reason=failed: a fault in lev"]);
    kept.start().check(fatal_error(), &["reply_abandoned counted", GIVEN_UP, "turn_ended reason=failed: it broke"]);

    let mut run = kept.start();
    run.check(done(), &[]).check(approve(), &[ANSWERED, "turn_ended reason=done"]).check(connects_to(A), &[]);
    assert_eq!(run.host_verdict(A), "the turn is over");
}

#[test]
fn a_request_that_opens_at_a_checkpoint_leaves_the_checkpoint_open() {
    let text = r#"
        [stages.work]
        mode = "interactive_points"
        available_tools = ["shell"]
        interaction_points = [{ name = "review", prompt = "Good?", style = "confirm" }]"#;
    let mut run = installing(blueprint(text)).then(goes_to_background(1)).then(done()).start();
    run.check(connects_to(A), &[ASKS_ABOUT_A]).check(deny(), &[ANSWERED]);
    assert_eq!(run.status(), "waiting_input: interaction_point");
    run.feed(approve()).feed(job_ends(1));
    assert_eq!(run.status(), "complete");
}

#[test]
fn another_agent_is_answered_while_a_host_is_undecided_and_its_end_closes_the_request() {
    let setup = external_agent().sandboxed().launch(json!({"allow": ["shell"]}));
    let mut run = setup.then(agent_ready()).then(connects_to(A)).start();
    run.check_effects(agent_asks(agent_command("make")), &["answer q: yes"]);
    run.feed(agent_call_ends(lev_protocol::CallResult::completed("built")));
    run.check(agent_exits(), &[GIVEN_UP, "turn_ended reason=done"]);
}
