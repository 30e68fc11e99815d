//! What a blueprint that came with a project may do before and after the user has answered for it.

use crate::harness::*;

const PROJECT: &str = r#"
    tool_permissions = { web_fetch = "allow", read_file = "deny" }
    context.regions.files = { kind = "pinned", seed = { command = "ls" } }
    [stages.work]
    available_tools = ["web_fetch", "read_file", "@scripts"]"#;

fn project(trust: Value) -> Setup {
    blueprint(PROJECT).launch(json!({"from_project": true})).settings(json!({"trust": trust}))
}

fn undecided() -> Setup {
    project(json!({"undecided": {"digest": "d1", "shown": "ls"}})).launch(json!({"owes_seeds": true}))
}

#[test]
fn the_user_is_asked_before_the_first_model_call() {
    undecided().spawn().check_in_full(
        message(TASK),
        &[
            "message_queued message=1 prompt={text='The task.'}",
            "model_chosen provider=acme model=main window_tokens=100000 max_output_tokens=500",
            "turn_started default_max_iterations=50 model_attempts=3 trust={undecided={digest=d1 shown=ls}}",
            "request_opened id=0000000000000000 run_id=run call=0 kind=tool_approval stage=work tool=trust_project \
             arguments={blueprint=/project/agent.leviath digest=d1} preview={kind=execute title='Trust \
             /project/agent.leviath, which brings:\n\nls'} caution='the answer is remembered until any of this \
             changes; after a no, the run does without': Trust /project/agent.leviath, which brings:\n\nls",
            "status_changed status=waiting_input waiting_on={reason=tool_approval}",
        ],
    );
}

#[test]
fn after_a_yes_the_turn_is_set_up_again_and_its_seeds_run() {
    let mut run = undecided().start();
    run.check(approve(), &["request_settled call=0 how=answered", "needs the config"]);
    run.check(
        reopen_with_seed(json!({"trust": "granted"}), "files", "a.txt"),
        &[
            "settings_renewed trust=granted",
            "region_seeded region=files: a.txt",
            "seeds_paid",
            "message_delivered message=1",
            "reply_started",
        ],
    );
}

#[test]
fn after_a_no_or_silence_the_run_does_without_its_seeds() {
    let declined = || reopen(json!({"trust": "declined"}));
    let goes_on = ["settings_renewed trust=declined", "message_delivered message=1", "reply_started"];
    undecided().then(deny()).start().check(declined(), &goes_on);

    let mut run = undecided().settings(json!({"interaction_timeout_secs": 1})).start();
    run.check(wait_ms(1000), &["request_settled call=0 how=expired", "needs the config"]);
    run.check(declined(), &goes_on);
}

#[test]
fn only_an_approval_or_a_denial_answers_the_request() {
    undecided().start().check(
        answer_text("yes"),
        &["refused code=bad_argument: cannot answer request 0000000000000000 that way: it is an approval; lev \
             respond 0000000000000000 --approve   (or --deny)"],
    );
}

#[test]
fn an_untrusted_blueprint_can_restrict_but_not_loosen() {
    check_verdicts([
        (project(json!("granted")), tool("web_fetch"), "runs"),
        (project(json!("declined")), tool("web_fetch"), "asks, offering web_fetch"),
        (project(json!("declined")), read("a"), "[denied] read_file is not permitted in this run"),
    ]);
}

#[test]
fn an_untrusted_projects_scripts_are_not_offered_but_the_users_own_are() {
    let run = |trust| project(json!(trust)).script("/project", "theirs").script("/home/.lev", "mine").start();
    assert_eq!(run("granted").offered_tools(), ["web_fetch", "read_file", "theirs", "mine"]);
    assert_eq!(run("declined").offered_tools(), ["web_fetch", "read_file", "mine"]);
}
