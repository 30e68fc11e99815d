//! What another agent may do: its permission mode, whether it may start, and the answers to its questions.

use lev_protocol::{CallResult, Scope};

use crate::harness::*;

const PLAN_MODE: &str = "[denied] plan mode is on, so nothing may be changed; describe what you would do";
const NO_WRITING: &str = "[denied] write_file is not permitted in this run";
const ASKS_TO_MAKE: &str = "asks, offering exactly `make`";

/// Checks a table whose rows are a run, a call that its agent asks for, and the verdict.
#[track_caller]
fn check_questions(cases: impl IntoIterator<Item = (Setup, Value, &'static str)>) {
    let asked = |(setup, call, verdict): (Setup, Value, _)| (setup.then(agent_ready()), agent_asks(call), verdict);
    check_verdicts(cases.into_iter().map(asked));
}

fn other() -> Setup {
    external_agent()
}

fn allowing(tool: &str) -> Setup {
    other().policy(tool, "allow")
}

fn denying(tool: &str) -> Setup {
    other().policy(tool, "deny")
}

fn always_asking(tool: &str) -> Setup {
    other().launch(json!({"always_ask": [tool]}))
}

/// The user has declined every `rm` for good, in this run or in one above it.
fn declining_rm() -> Setup {
    other().launch(json!({"refusals": [{"program": "rm"}]}))
}

fn make() -> Value {
    agent_command("make")
}

/// An edit of the file `a`. Without `old_text` it makes the file.
fn edit_of(old_text: Option<&str>) -> Value {
    let change = json!({"path": "/project/a", "old_text": old_text, "new_text": "new", "first_line": 1});
    let preview = json!({"kind": "edit", "title": "Edit a", "paths": ["/project/a"], "change": change});
    with(agent_call("Edit", "edit"), json!({"preview": preview}))
}

fn outside(call: Value) -> Value {
    with(call, json!({"outside": "/etc/hosts"}))
}

fn with_caution(call: Value) -> Value {
    with(call, json!({"caution": "it changes a git hook"}))
}

#[test]
fn the_agent_has_full_access_only_in_a_yolo_run_that_restricts_nothing() {
    let cases = [
        (other(), "Ask"),
        (other().mode(Auto), "Ask"),
        (other().mode(Plan), "Plan"),
        (other().yolo(), "Full"),
        (denying("shell").yolo(), "Ask"),
        (denying("write_file").yolo(), "Ask"),
        (denying("edit_file").yolo(), "Ask"),
        (denying("web_fetch").yolo(), "Ask"),
        (denying("web_search").yolo(), "Ask"),
        (always_asking("shell").yolo(), "Ask"),
        (other().yolo().launch(json!({"refusals": [{"tool": "write_file"}]})), "Ask"),
        (declining_rm().yolo(), "Ask"),
    ];
    for (row, (setup, access)) in cases.into_iter().enumerate() {
        assert_eq!(setup.start().agent_access(), access, "in row {row}");
    }
}

#[test]
fn an_agent_that_holds_back_starts_unasked() {
    let cases = [
        (other(), agent_ready(), "hosted started asks"),
        (other(), silent_agent_ready(), "hosted started"),
        (other().yolo(), agent_ready(), "hosted started"),
        (denying("shell").yolo(), agent_ready(), "hosted started asks"),
        (denying("web_fetch"), agent_ready(), "hosted started asks"),
        (other().mode(Auto), agent_ready(), "hosted started asks confined"),
        (other().yolo(), unguarded_agent_ready(), "hosted started"),
        (other().mode(Auto), unguarded_agent_ready(), "hosted started confined"),
    ];
    for (setup, ready, started) in cases {
        setup.start().check(ready, &[started]);
    }
}

#[test]
fn an_agent_that_would_ignore_a_denial_is_not_started() {
    denying("shell").yolo().start().check(
        unguarded_agent_ready(),
        &["turn_ended reason=failed: shell is not permitted in this run, and other never asks; use an agent that \
             does"],
    );
    denying("grep").start().check(
        agent_ready(),
        &["turn_ended reason=failed: grep is not permitted in this run, and other does that without asking; use \
             one of lev's own agents, or lift the rule under [agent_tool_permissions.other]"],
    );
    denying("web_search").start().check(
        silent_agent_ready(),
        &["turn_ended reason=failed: web_search is not permitted in this run, and other does that without \
             asking; use one of lev's own agents, or lift the rule under [agent_tool_permissions.other]"],
    );
}

#[test]
fn a_command_that_the_user_has_declined_for_good_is_refused_to_the_agent() {
    const DECLINED: &str = "[denied] the user has declined `rm …` for the rest of this run";
    let removal = || with(agent_command("rm a"), json!({"kinds": [{"program": "rm"}]}));
    check_questions([
        (declining_rm(), removal(), DECLINED),
        (declining_rm().yolo(), removal(), DECLINED),
        (declining_rm().policy("shell", "allow"), removal(), DECLINED),
        (declining_rm().yolo(), make(), "runs"),
    ]);
    declining_rm().yolo().start().check(
        unguarded_agent_ready(),
        &["turn_ended reason=failed: the user has declined `rm …` for the rest of this run, and other never asks; use \
           an agent that does"],
    );
}

#[test]
fn an_unguarded_agent_starts_only_after_an_approval() {
    let mut run = other().start();
    run.check(
        unguarded_agent_ready(),
        &[
            "reply_started",
            "hosted asked call=1 caution='other runs every tool without asking'",
            "request_opened call=1 kind=tool_approval grants=[{exact='other runs every tool without asking'}] \
             caution='other runs every tool without asking': Allow start_agent (other runs every tool without \
             asking): other --print",
        ],
    );
    run.check(
        approve(),
        &[
            "request_settled call=1 how=answered",
            "hosted answered",
            "call_finished call=1: it may start",
            "needs the agent",
        ],
    );
    run.check(unguarded_agent_ready(), &["hosted started"]);
}

#[test]
fn a_start_that_is_declined_fails_the_turn() {
    other().then(unguarded_agent_ready()).start().check(
        deny_with("Not here."),
        &[
            "request_settled call=1 how=answered",
            "call_finished call=1: [denied] the user declined this call: Not here.",
            "turn_ended reason=failed: the agent was not started: the user declined this call: Not here.",
        ],
    );
}

#[test]
fn an_approved_start_holds_for_one_turn_unless_it_was_for_the_run() {
    const ASKS: &str = "asks, offering exactly `other runs every tool without asking`";
    let next_turn = |setup: Setup, scope| {
        let approved = setup.then(unguarded_agent_ready()).then(approve_for(scope));
        approved.then(unguarded_agent_ready()).then(agent_exits()).then(message("More."))
    };
    check_verdicts([
        (next_turn(other(), Scope::Once), unguarded_agent_ready(), ASKS),
        (next_turn(other(), Scope::Run), unguarded_agent_ready(), "it may start"),
        (next_turn(always_asking("shell").yolo(), Scope::Run), unguarded_agent_ready(), ASKS),
        (other().mode(Plan), unguarded_agent_ready(), ASKS),
    ]);
}

#[test]
fn a_projects_hooks_need_a_person_and_other_hooks_a_new_approval() {
    other().yolo().start().check(
        agent_with_hooks_ready("a.json"),
        &["turn_ended reason=failed: the project can make other run commands, through a.json. That needs a \
             person's approval, and this run is unattended; leave out --yolo, or set `project_hooks = []` under \
             [other_agents.other] to trust every project"],
    );

    let approved = other().mode(Auto).then(agent_with_hooks_ready("a.json")).then(approve());
    approved.start().check(agent_with_hooks_ready("a.json"), &["hosted started asks confined"]);
    approved.start().check(
        agent_with_hooks_ready("b.json"),
        &[
            "reply_started",
            "hosted asked call=2 caution='the project can make other run commands, through b.json'",
            "request_opened call=2 kind=tool_approval grants=[{exact='the project can make other run commands, \
             through b.json'}] caution='the project can make other run commands, through b.json': Allow start_agent \
             (the project can make other run commands, through b.json): other --print",
        ],
    );
}

#[test]
fn by_default_every_question_goes_to_a_person() {
    check_questions([
        (other(), make(), ASKS_TO_MAKE),
        (other(), agent_command("ls"), "asks, offering exactly `ls`"),
        (other().settings(json!({"safe_commands": ["make"]})), make(), ASKS_TO_MAKE),
        (other(), edit_of(Some("old")), "asks"),
        (other(), agent_call("Read", "read"), "asks"),
        (other(), agent_call("Grep", "search"), "asks"),
        (other(), agent_call("Task", "other"), "asks"),
        // Its title is not its command, so it could not be recognised again.
        (other(), agent_call("Bash", "execute"), "asks"),
    ]);
}

#[test]
fn an_allowed_tool_answers_for_the_agents_counterpart() {
    check_questions([
        (allowing("shell"), make(), "runs"),
        (other().launch(json!({"allow": ["shell"]})), make(), "runs"),
        (allowing("shell"), agent_command("make > a"), "asks, offering exactly `make > a`"),
        (allowing("shell").policy("write_file", "allow"), agent_command("make > a"), "runs"),
        (allowing("shell"), outside(make()), ASKS_TO_MAKE),
        (allowing("write_file"), edit_of(None), "runs"),
        (allowing("write_file"), edit_of(Some("old")), "runs"),
        (allowing("edit_file"), edit_of(Some("old")), "runs"),
        (allowing("edit_file"), edit_of(None), "asks"),
        (allowing("write_file"), outside(edit_of(None)), "asks"),
        // It names no path, so it could be anywhere.
        (allowing("write_file"), agent_call("Edit", "edit"), "asks"),
        (allowing("web_fetch"), agent_call("WebFetch", "other"), "asks"),
    ]);
}

#[test]
fn a_denied_tool_denies_the_agents_counterpart() {
    const NO_FETCHING: &str = "[denied] web_fetch is not permitted in this run";
    check_questions([
        (denying("shell").yolo(), make(), "[denied] shell is not permitted in this run"),
        (denying("write_file").yolo(), agent_command("make > a"), NO_WRITING),
        (denying("write_file").yolo(), make(), "runs"),
        (denying("write_file"), edit_of(Some("old")), NO_WRITING),
        (denying("edit_file"), edit_of(None), "[denied] edit_file is not permitted in this run"),
        (denying("web_fetch"), agent_call("WebFetch", "other"), NO_FETCHING),
        (denying("web_fetch"), agent_call("fetch", "other"), NO_FETCHING),
        (denying("web_search"), agent_call("web_search", "other"), "[denied] web_search is not permitted in this run"),
        (other().launch(json!({"ceiling": {"write_file": "deny"}})), edit_of(None), NO_WRITING),
        (other().launch(json!({"refusals": [{"tool": "write_file"}]})), edit_of(None), NO_WRITING),
    ]);
}

#[test]
fn each_mode_answers_in_its_own_way() {
    const UNATTENDED: &str = "[denied] /etc/hosts is outside the working folder. That needs a person's approval, and \
                              this run is unattended";
    check_questions([
        (allowing("shell").mode(Plan), agent_command("ls"), PLAN_MODE),
        (other().mode(Plan), edit_of(None), PLAN_MODE),
        (other().mode(Plan), agent_call("WebFetch", "other"), PLAN_MODE),
        (other().mode(Plan), agent_call("Read", "read"), "asks"),
        (other().mode(Auto), make(), "runs"),
        (other().mode(Auto), outside(edit_of(None)), "runs"),
        (other().mode(Auto), agent_call("Read", "read"), "runs"),
        (other().mode(Auto), agent_call("Task", "other"), "asks"),
        (other().yolo(), agent_call("Task", "other"), "runs"),
        (other().yolo(), outside(make()), "runs"),
        (denying("web_fetch").yolo(), outside(make()), UNATTENDED),
    ]);
}

#[test]
fn auto_mode_answers_nothing_for_a_process_that_started_outside_the_sandbox() {
    check_verdicts([(other().then(agent_ready()).mode(Auto), agent_asks(make()), ASKS_TO_MAKE)]);
}

#[test]
fn a_caution_and_always_ask_need_a_person() {
    const UNATTENDED: &str =
        "[denied] it changes a git hook. That needs a person's approval, and this run is unattended";
    check_questions([
        (allowing("shell"), with_caution(make()), "asks"),
        (other().mode(Auto), with_caution(make()), "asks"),
        (other().yolo(), with_caution(make()), UNATTENDED),
        (always_asking("shell").yolo(), make(), ASKS_TO_MAKE),
        (always_asking("shell").yolo(), with_caution(make()), "asks"),
        (always_asking("write_file").yolo(), agent_command("make > a"), "asks, offering exactly `make > a`"),
        (always_asking("Task").yolo(), agent_call("Task", "other"), "asks"),
        (always_asking("shell").yolo(), edit_of(None), "runs"),
    ]);
}

#[test]
fn an_answer_beyond_once_covers_exactly_that_command() {
    const DECLINED: &str = "[denied] the user has declined exactly `make` for the rest of this run";
    let after = |call, answer| {
        let answered = other().then(agent_ready()).then(agent_asks(call)).then(answer);
        answered.then(agent_call_ends(CallResult::completed("ok")))
    };
    let install = agent_asks(agent_command("make install"));
    check_verdicts([
        (after(make(), approve()), agent_asks(make()), ASKS_TO_MAKE),
        (after(make(), approve_for(Scope::Stage)), agent_asks(make()), "runs"),
        (after(make(), approve_for(Scope::Run)), agent_asks(make()), "runs"),
        (after(make(), approve_for(Scope::Run)), agent_asks(outside(make())), "runs"),
        (after(make(), approve_for(Scope::Run)), install, "asks, offering exactly `make install`"),
        (after(make(), approve_for(Scope::Run)), agent_asks(with_caution(make())), "asks"),
        (after(edit_of(None), approve_for(Scope::Run)), agent_asks(edit_of(None)), "asks"),
        (after(make(), deny()), agent_asks(make()), ASKS_TO_MAKE),
        (after(make(), deny_for(Scope::Run)).mode(Yolo), agent_asks(make()), DECLINED),
    ]);
}

#[test]
fn the_agent_is_told_how_its_question_was_settled() {
    let mut run = other().then(agent_ready()).start();
    run.check_in_full(
        agent_asks(with_caution(make())),
        &[
            "reply_started message=2 attempt=1 estimate_tokens=0 tool_bytes=0",
            "reply_received message=2 attempt=1 reply={parts=[{call={id=1 wire_id=t1 tool=Bash \
             arguments={\"command\":\"make\"}}}] stop=finished}",
            "call_proposed call=1 tool=Bash preview={kind=execute title=make}",
            "hosted asked ask=q call=1 about={id=t1 tool=Bash arguments={command=make} preview={kind=execute \
             title=make} caution='it changes a git hook'}",
            "request_opened id=0000000000000000 run_id=run call=1 kind=tool_approval stage=work tool=Bash \
             arguments={command=make} preview={kind=execute title=make} caution='it changes a git hook': Allow Bash \
             (it changes a git hook): make",
            "status_changed status=waiting_input waiting_on={reason=tool_approval}",
        ],
    );

    let asking = other().then(agent_ready()).then(agent_asks(make()));
    asking.start().check(
        approve(),
        &["request_settled call=1 how=answered", "call_started call=1 tool=Bash", "hosted answered ask=q"],
    );
    asking.start().check(
        deny_with("Use cargo."),
        &[
            "request_settled call=1 how=answered",
            "call_finished call=1: [denied] the user declined this call: Use cargo.",
            "hosted answered ask=q: the user declined this call: Use cargo.",
        ],
    );
    asking.clone().mode(Plan).start().check(
        approve(),
        &[
            "request_settled call=1 how=answered",
            "call_finished call=1: [denied] plan mode is on, so nothing may be changed; describe what you would do",
            "hosted answered ask=q: plan mode is on, so nothing may be changed; describe what you would do",
        ],
    );
    asking.settings(json!({"interaction_timeout_secs": 1})).start().check(
        wait_ms(1000),
        &[
            "request_settled call=1 how=expired",
            "call_finished call=1: [error] unanswered: no one replied in time, so nothing was done",
            "hosted answered ask=q: no one approved this call",
        ],
    );
}

#[test]
fn questions_are_put_to_a_person_one_at_a_time() {
    let mut run = other().then(agent_ready()).then(agent_asks(make())).start();
    run.check(
        agent_asks(with(agent_command("rm a"), json!({"id": "t2"}))),
        &["reply_started", "hosted asked ask=q call=2"],
    );
    run.check(
        approve(),
        &[
            "request_settled call=1 how=answered",
            "call_started call=1 tool=Bash",
            "hosted answered ask=q",
            "request_opened call=2 kind=tool_approval grants=[{exact='rm a'}]: Allow Bash: rm a",
        ],
    );
}

#[test]
fn a_question_about_a_call_that_has_ended_is_closed() {
    let mut run = other().then(agent_ready()).then(agent_asks(make())).start();
    run.check(
        agent_call_ends(CallResult::failed("gave up")),
        &[
            "request_settled call=1 how=cancelled",
            "call_finished call=1: [error] gave up",
            "hosted answered ask=q: no one approved this call",
        ],
    );
}
