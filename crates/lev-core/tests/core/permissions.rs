//! Whether a call runs, asks or is denied: policies, modes, grants, shell lines, cautions and what a child inherits.

use lev_protocol::Scope;

use crate::harness::*;

const PLAN_MODE: &str = "[denied] plan mode is on, so nothing may be changed; describe what you would do";
const NO_WRITING: &str = "[denied] write_file is not permitted in this run";
const NO_REDIRECT: &str = "[denied] this command redirects into a file, and writing files is not permitted";
const ASKS_TO_WRITE: &str = "asks, offering edit_file and write_file";
const ASKS_TO_MAKE: &str = "asks, offering `make …`";
const ASKS_TO_LIST: &str = "asks, offering `ls …`";
const ASKS_TO_REDIRECT: &str = "asks, offering redirects into the workdir";

/// A blueprint that gives a tool a policy.
fn wishing(tool: &str, policy: &str) -> Setup {
    blueprint(&format!("tool_permissions.{tool} = \"{policy}\"\n[stages.work]\navailable_tools = [\"@all\"]"))
}

/// A run whose first call has been approved with this scope, and has ended.
fn after_approving(call: Call, scope: Scope) -> Setup {
    agent().then(call).then(approve_for(scope)).then(returns(1, "ok"))
}

fn allowing(tool: &str) -> Setup {
    agent().launch(json!({"allow": [tool]}))
}

fn always_asking(tool: &str) -> Setup {
    agent().launch(json!({"always_ask": [tool]}))
}

#[test]
fn by_default_only_reading_runs_unasked() {
    check_verdicts([
        (agent(), read("a"), "runs"),
        (agent(), tool("grep"), "runs"),
        (agent(), tool("current_time"), "runs"),
        (agent(), write("a"), ASKS_TO_WRITE),
        (agent(), edit("a"), ASKS_TO_WRITE),
        (agent(), shell("make"), ASKS_TO_MAKE),
        (agent(), tool("web_fetch"), "asks, offering web_fetch"),
        (agent().mcp_tool("db", "query"), tool("db__query"), "asks, offering db__query"),
        (agent().script("/project", "count"), tool("count"), "asks, offering count"),
    ]);
}

#[test]
fn the_strictest_policy_wins_and_only_ask_is_lifted() {
    let under_parent = |policy: &str| {
        wishing("write_file", "allow").policy("write_file", "allow").launch(json!({"ceiling": {"write_file": policy}}))
    };
    check_verdicts([
        (wishing("write_file", "allow"), write("a"), ASKS_TO_WRITE),
        (wishing("write_file", "allow").policy("write_file", "allow"), write("a"), "runs"),
        (wishing("write_file", "ask").policy("write_file", "allow"), write("a"), ASKS_TO_WRITE),
        (wishing("write_file", "ask").policy("write_file", "ask").yolo(), write("a"), "runs"),
        (wishing("write_file", "deny").policy("write_file", "allow").yolo(), write("a"), NO_WRITING),
        (wishing("write_file", "allow").policy("write_file", "deny").yolo(), write("a"), NO_WRITING),
        (under_parent("allow"), write("a"), "runs"),
        (under_parent("ask"), write("a"), ASKS_TO_WRITE),
        (under_parent("deny").yolo(), write("a"), NO_WRITING),
        (allowing("write_file"), write("a"), "runs"),
        (allowing("write_file").policy("write_file", "deny"), write("a"), NO_WRITING),
        (allowing("write_file"), shell("make"), ASKS_TO_MAKE),
        (agent().policy("write_file", "deny").mode(Auto), write("a"), NO_WRITING),
    ]);
}

#[test]
fn a_blueprint_loosens_only_the_web_unless_the_user_lets_it() {
    let let_loose = || wishing("shell", "allow").settings(json!({"allow_blueprint_permissions": true}));
    check_verdicts([
        (wishing("shell", "allow"), shell("make"), ASKS_TO_MAKE),
        (let_loose(), shell("make"), "runs"),
        (let_loose().policy("shell", "ask"), shell("make"), ASKS_TO_MAKE),
        (wishing("web_fetch", "allow"), tool("web_fetch"), "runs"),
        (wishing("web_search", "allow"), tool("web_search"), "runs"),
        (wishing("web_fetch", "allow").policy("web_fetch", "ask"), tool("web_fetch"), "asks, offering web_fetch"),
    ]);
}

#[test]
fn a_tool_with_no_policy_of_its_own_is_as_strict_as_its_sibling() {
    let denying = || agent().yolo().policy("read_file", "deny").policy("write_file", "deny");
    check_verdicts([
        (denying(), tool("read_files"), "[denied] read_files is not permitted in this run"),
        (denying(), tool("grep"), "[denied] grep is not permitted in this run"),
        (denying(), edit("a"), "[denied] edit_file is not permitted in this run"),
        (denying(), tool("context_attach"), "[denied] context_attach is not permitted in this run"),
        (denying(), tool("context_export"), "[denied] context_export is not permitted in this run"),
        (denying().policy("grep", "allow"), tool("grep"), "runs"),
        (wishing("write_file", "deny"), edit("a"), "[denied] edit_file is not permitted in this run"),
        (agent().policy("write_file", "allow"), edit("a"), "asks, offering edit_file"),
    ]);
}

#[test]
fn a_patch_is_judged_as_the_tools_whose_work_it_does() {
    const NO_EDITING: &str = "[denied] edit_file is not permitted in this run";
    let editing = || patch(&["edit_file"]);
    let creating = || patch(&["edit_file", "write_file"]);
    check_verdicts([
        (agent(), editing(), ASKS_TO_WRITE),
        (allowing("edit_file"), editing(), "runs"),
        (allowing("edit_file"), creating(), "asks, offering write_file"),
        (allowing("apply_patch"), creating(), "runs"),
        (agent().policy("edit_file", "allow"), editing(), "runs"),
        (agent().policy("edit_file", "allow").policy("write_file", "allow"), creating(), "runs"),
        (agent().policy("edit_file", "allow").policy("apply_patch", "ask"), editing(), "asks, offering apply_patch"),
        (after_approving(edit("a"), Scope::Run), editing(), "runs"),
        (after_approving(creating(), Scope::Run), write("b"), "runs"),
        (agent().yolo().policy("edit_file", "deny"), editing(), "[denied] apply_patch is not permitted in this run"),
        (agent().yolo().policy("edit_file", "allow").policy("write_file", "deny"), creating(), NO_WRITING),
        (allowing("apply_patch").then(write("a")).then(deny_for(Scope::Run)), creating(), NO_EDITING),
        (always_asking("write_file").yolo(), editing(), "asks"),
        (allowing("apply_patch").mode(Plan), editing(), PLAN_MODE),
    ]);
}

#[test]
fn plan_mode_refuses_whatever_could_change_something() {
    let planning = || agent().policy("write_file", "allow").mcp_tool("db", "query").mode(Plan);
    check_verdicts([
        (planning(), read("a"), "runs"),
        (planning(), shell("ls; cat a"), "runs"),
        (planning(), tool("web_fetch"), "asks, offering web_fetch"),
        (planning(), put("context_write", "tool_results", "A."), "written to `tool_results`"),
        (planning(), call("spawn_agent", json!({"blueprint": "helper", "task": "Look."})), "runs"),
        (planning(), write("a"), PLAN_MODE),
        (planning(), shell("ls; make"), PLAN_MODE),
        (planning(), shell("ls > a"), PLAN_MODE),
        (planning(), tool("db__query"), PLAN_MODE),
        (after_approving(shell("make"), Scope::Run).mode(Plan), shell("make"), PLAN_MODE),
    ]);
}

#[test]
fn auto_mode_runs_only_what_the_sandbox_can_hold() {
    let auto = || agent().mcp_tool("db", "query").script("/project", "count").mode(Auto);
    check_verdicts([
        (auto(), write("a"), "runs"),
        (auto(), shell("make > a"), "runs"),
        (auto(), tool("web_fetch"), "asks, offering web_fetch"),
        (auto(), tool("db__query"), "asks, offering db__query"),
        (auto(), tool("count"), "asks, offering count"),
        (auto(), write("a").outside(), "asks"),
    ]);
}

#[test]
fn leaving_yolo_mode_takes_its_rights_back() {
    check_verdicts([(agent().mode(Yolo), write("a"), "runs"), (agent().yolo().mode(Ask), write("a"), ASKS_TO_WRITE)]);
}

#[test]
fn a_change_to_plan_mode_stops_calls_that_have_not_started() {
    agent().then(write("a")).start().check(
        set_mode(Plan),
        &[
            "mode_changed mode=plan",
            "request_settled call=1 how=cancelled",
            "call_finished call=1: [denied] plan mode is on, so nothing may be changed; describe what you would do",
            "plan_mode_noted on",
            "reply_started",
        ],
    );
    agent().yolo().then(occupy_slots()).then(write("a")).start().check(
        set_mode(Plan),
        &[
            "mode_changed mode=plan",
            "call_finished call=1: [denied] plan mode is on, so nothing may be changed; describe what you would do",
            "needs a slot for the model",
        ],
    );
    agent().yolo().then(write("a")).start().check(set_mode(Plan), &["mode_changed mode=plan"]);
    agent().then(tool("web_fetch")).start().check(set_mode(Plan), &["mode_changed mode=plan"]);
    agent().start().check(set_mode(Ask), &[]);
}

#[test]
fn a_command_stays_in_or_out_of_the_sandbox_as_it_was_judged() {
    assert!(agent().mode(Auto).then(shell("make").confined()).mode(Ask).start().runs_confined(1));
    assert!(!agent().then(shell("make")).mode(Auto).start().runs_confined(1));
    assert!(agent().script("/project", "count").then(tool("count")).mode(Auto).start().runs_confined(1));
}

#[test]
fn a_shell_line_asks_for_each_command_that_is_not_safe() {
    let listing = || agent().settings(json!({"safe_commands": ["cargo check", " "]}));
    check_verdicts([
        (agent(), shell("ls; cat a"), "runs"),
        (agent(), shell("rm a; ls; make; rm b"), "asks, offering `make …` and `rm …`"),
        (listing(), shell("cargo check --all"), "runs"),
        (listing(), shell("cargo publish"), "asks, offering `cargo …`"),
        (listing(), shell("cargo"), "asks, offering `cargo …`"),
        (listing().policy("shell", "deny"), shell("cargo check"), "[denied] shell is not permitted in this run"),
    ]);
}

#[test]
fn a_command_that_only_reads_asks_when_reading_or_the_shell_is_restricted() {
    check_verdicts([
        (agent().policy("shell", "ask"), shell("ls"), ASKS_TO_LIST),
        (agent().policy("read_file", "ask"), shell("ls"), ASKS_TO_LIST),
        (agent().policy("list_dir", "deny"), shell("ls"), ASKS_TO_LIST),
        (wishing("shell", "ask"), shell("ls"), "runs"),
    ]);
}

#[test]
fn a_redirect_counts_as_a_write() {
    check_verdicts([
        (agent(), shell("ls > a"), ASKS_TO_REDIRECT),
        (agent(), shell("make > a"), "asks, offering `make …` and redirects into the workdir"),
        (allowing("shell"), shell("make > a"), ASKS_TO_REDIRECT),
        (allowing("write_file"), shell("ls > a"), "runs"),
        (after_approving(write("a"), Scope::Run), shell("ls > a"), "runs"),
        (after_approving(shell("ls > a"), Scope::Run), shell("ls > b"), "runs"),
        (after_approving(shell("ls > a"), Scope::Run), write("a"), ASKS_TO_WRITE),
        (agent().yolo().policy("write_file", "deny"), shell("ls > a"), NO_REDIRECT),
    ]);
}

#[test]
fn a_grant_covers_only_what_was_offered() {
    check_verdicts([
        (after_approving(write("a"), Scope::Once), write("b"), ASKS_TO_WRITE),
        (after_approving(write("a"), Scope::Stage), write("b"), "runs"),
        (after_approving(write("a"), Scope::Run), write("b"), "runs"),
        (after_approving(write("a"), Scope::Run).then(restart()), write("b"), "runs"),
        (after_approving(write("a"), Scope::Run).then(done()).then(message("More.")), write("b"), "runs"),
        (after_approving(write("a"), Scope::Run), edit("a"), "runs"),
        (after_approving(shell("make"), Scope::Run), shell("make install"), "runs"),
        (after_approving(shell("make"), Scope::Run), shell("make; rm a"), "asks, offering `rm …`"),
    ]);
}

#[test]
fn policies_and_grants_for_a_stage_end_with_it() {
    let stages = r#"
        [stages.one]
        available_tools = ["write_file"]
        [stages.two]
        available_tools = ["write_file"]
        tool_permissions = { write_file = "deny" }
        [stages.three]
        available_tools = ["write_file"]"#;
    let granted = |scope| blueprint(stages).then(write("a")).then(approve_for(scope)).then(returns(1, "ok"));
    check_verdicts([
        (granted(Scope::Stage), write("b"), "runs"),
        (granted(Scope::Stage).then(done()), write("b"), NO_WRITING),
        (granted(Scope::Run).then(done()), write("b"), NO_WRITING),
        (granted(Scope::Stage).then(done()).then(done()), write("b"), ASKS_TO_WRITE),
        (granted(Scope::Run).then(done()).then(done()), write("b"), "runs"),
    ]);
}

#[test]
fn a_denial_beyond_once_holds_for_the_run_in_every_mode() {
    const DECLINED: &str = "[denied] the user has declined `rm …` for the rest of this run";
    let declined = |scope| agent().then(shell("rm a")).then(deny_for(scope));
    check_verdicts([
        (declined(Scope::Once), shell("rm b"), "asks, offering `rm …`"),
        (declined(Scope::Stage), shell("rm b"), DECLINED),
        (declined(Scope::Run), shell("ls; rm b"), DECLINED),
        (declined(Scope::Run).mode(Yolo), shell("rm b"), DECLINED),
        (declined(Scope::Run), shell("make"), ASKS_TO_MAKE),
    ]);
}

#[test]
fn a_path_outside_the_workdir_needs_a_person_each_time() {
    const UNATTENDED: &str = "[denied] /etc/hosts is outside the working folder. That needs a person's approval, and \
                              this run is unattended";
    check_verdicts([
        (agent(), read("a").outside(), "asks"),
        (agent(), write("a").outside(), ASKS_TO_WRITE),
        (allowing("write_file"), write("a").outside(), "asks"),
        (after_approving(write("a").outside(), Scope::Run), write("a").outside(), "asks"),
        (agent().yolo(), read("a").outside(), UNATTENDED),
    ]);
}

#[test]
fn a_call_with_a_caution_needs_a_person_and_grants_nothing() {
    const UNATTENDED: &str =
        "[denied] it changes a git hook. That needs a person's approval, and this run is unattended";
    check_verdicts([
        (allowing("write_file"), write("a").with_caution(), "asks"),
        (agent().mode(Auto), write("a").with_caution(), "asks"),
        (after_approving(write("a"), Scope::Run), write("a").with_caution(), "asks"),
        (after_approving(write("a").with_caution(), Scope::Run), write("a"), ASKS_TO_WRITE),
        (agent().yolo(), write("a").with_caution(), UNATTENDED),
    ]);
}

#[test]
fn always_ask_holds_in_every_mode_and_covers_siblings_and_redirects() {
    check_verdicts([
        (always_asking("shell").yolo(), shell("ls"), "asks"),
        (always_asking("write_file").mode(Auto), write("a"), "asks"),
        (always_asking("write_file").yolo(), edit("a"), "asks"),
        (always_asking("write_file").yolo(), shell("ls > a"), "asks"),
        (always_asking("write_file").yolo(), shell("make"), "runs"),
        (always_asking("write_file").policy("write_file", "deny"), write("a"), NO_WRITING),
    ]);
}

#[test]
fn a_request_shows_the_call_with_its_caution_and_its_paths() {
    agent().start().check_in_full(
        write("a").with_diff("d1").outside().with_caution(),
        &[
            "reply_received message=2 attempt=1 reply={parts=[{call={id=1 wire_id=lv0000001 tool=write_file \
             arguments={\"path\":\"a\"}}}] stop=finished}",
            "tokens_used call={prompt_tokens=0 completion_tokens=0 cached_tokens=0 cache_write_tokens=0} \
             total={prompt_tokens=0 completion_tokens=0 cached_tokens=0 cache_write_tokens=0} model=acme/main",
            "context_measured used_tokens=146 window_tokens=100000",
            "call_proposed call=1 tool=write_file preview={kind=other title='Write a' paths=[/project/a]} stamp=d1",
            "request_opened id=0000000000000000 run_id=run call=1 kind=tool_approval stage=work tool=write_file \
             arguments={path=a} preview={kind=other title='Write a' paths=[/project/a]} outside=[/etc/hosts] \
             caution='it changes a git hook': Allow write_file (it changes a git hook): Write a",
            "status_changed status=waiting_input waiting_on={reason=tool_approval}",
        ],
    );
}

#[test]
fn a_call_that_has_changed_since_its_approval_asks_again_whatever_was_granted() {
    let approved = agent().then(occupy_slots()).then(write("a").with_diff("first")).then(approve_for(Scope::Run));
    approved.start().check(
        reviewed_again(1, write("a").with_diff("second")),
        &["request_opened call=1 kind=tool_approval: Allow write_file: Write a"],
    );

    let unasked = agent().yolo().then(occupy_slots()).then(write("a").with_diff("first"));
    unasked.start().check(reviewed_again(1, write("a").with_diff("second")), &["needs a slot for call 1"]);
}

#[test]
fn a_child_has_its_parents_rights_and_no_more() {
    const DECLINED: &str = "[denied] the user has declined `make …` for the rest of this run";
    let child_of = |parent: Setup| parent.start().child(agent());
    check_verdicts([
        (child_of(agent()).policy("write_file", "allow"), write("a"), ASKS_TO_WRITE),
        (child_of(agent().policy("write_file", "allow")).policy("write_file", "allow"), write("a"), "runs"),
        (child_of(wishing("write_file", "deny").yolo()), write("a"), NO_WRITING),
        (child_of(agent().yolo()), write("a"), "runs"),
        (child_of(agent().yolo()).mode(Ask).policy("write_file", "allow"), write("a"), ASKS_TO_WRITE),
        (child_of(agent().yolo().mode(Ask)), write("a"), ASKS_TO_WRITE),
        (child_of(allowing("write_file")), write("a"), "runs"),
        (child_of(after_approving(write("a"), Scope::Run)), write("a"), ASKS_TO_WRITE),
        (child_of(agent().then(shell("make")).then(deny_for(Scope::Run))).yolo(), shell("make"), DECLINED),
        (child_of(always_asking("shell").yolo()), shell("ls"), "asks"),
        (child_of(agent().policy("shell", "ask")), shell("ls"), ASKS_TO_LIST),
        (child_of(child_of(agent().policy("shell", "ask"))), shell("ls"), ASKS_TO_LIST),
        (child_of(child_of(agent().policy("write_file", "deny"))).yolo(), write("a"), NO_WRITING),
    ]);
}

#[test]
fn a_parents_ceiling_covers_its_scripts_and_its_servers_tools() {
    let with_tools = || agent().mcp_tool("db", "query").script("/project", "count");
    let child = || with_tools().start().child(with_tools()).policy("db__query", "allow").policy("count", "allow");
    check_verdicts([
        (child(), tool("db__query"), "asks, offering db__query"),
        (child(), tool("count"), "asks, offering count"),
    ]);
}

#[test]
fn a_run_that_a_command_starts_has_the_restrictions_but_not_the_flags() {
    let child_of = |parent: Setup| parent.start().child_of_command(agent());
    check_verdicts([
        (child_of(agent().yolo()), write("a"), ASKS_TO_WRITE),
        (child_of(allowing("write_file")), write("a"), ASKS_TO_WRITE),
        (child_of(agent().policy("write_file", "deny")), write("a"), NO_WRITING),
    ]);
}

#[test]
fn a_child_keeps_the_narrower_of_its_own_and_its_parents_limits() {
    // The parent's launch, the child's own, and the field that the child then has.
    let cases = [
        (json!({"sandbox": true}), json!({}), "sandbox", json!(true)),
        (json!({}), json!({"sandbox": true}), "sandbox", json!(true)),
        (json!({"network": false}), json!({"network": true}), "network", json!(false)),
        (json!({"network": true}), json!({"network": false}), "network", json!(false)),
        (json!({}), json!({"network": true}), "network", json!(null)),
        (json!({"no_seed_commands": true}), json!({}), "no_seed_commands", json!(true)),
        (json!({"max_depth": 1}), json!({"max_depth": 9}), "max_depth", json!(1)),
        (json!({"ancestors": ["root"]}), json!({}), "ancestors", json!(["root", "run"])),
        (json!({"budget": {"max_tokens": 9}}), json!({}), "budget", json!({"max_tokens": 9})),
        (json!({"model": "acme/big"}), json!({}), "model", json!("acme/big")),
        (json!({"model": "acme/big"}), json!({"via": {"agent": "other"}}), "model", json!(null)),
    ];
    for (parent, own, field, expected) in cases {
        let child = agent().launch(parent).start().child(agent().launch(own)).spawn();
        assert_eq!(child.launch()[field], expected, "{field}");
    }
    assert!(agent().mode(Auto).start().child(agent()).spawn().summary().sandbox);
}

#[test]
fn a_script_may_do_only_what_would_run_unasked() {
    let cases = [
        (agent(), read("a"), Ok(())),
        (agent().yolo(), shell("make"), Ok(())),
        (after_approving(write("a"), Scope::Stage), write("b"), Ok(())),
        (after_approving(write("a"), Scope::Run), write("b"), Ok(())),
        (agent(), write("a"), Err("write_file needs approval, which cannot be asked for here; see --allow")),
        (wishing("read_file", "deny"), read("a"), Err("read_file is not permitted in this run")),
        (
            agent().then(write("a")).then(deny_for(Scope::Run)),
            write("a"),
            Err("write_file is not permitted in this run"),
        ),
        (
            agent().yolo().mode(Plan),
            write("a"),
            Err("plan mode is on, so nothing may be changed; describe what you would do"),
        ),
        (
            always_asking("shell").yolo(),
            shell("ls"),
            Err("every use of shell in this run needs approval, which cannot be asked for here"),
        ),
    ];
    for (setup, call, expected) in cases {
        assert_eq!(setup.start().script_may(&call), expected.map_err(str::to_owned));
    }
}

#[test]
fn a_seed_runs_only_safe_commands_even_under_yolo() {
    const UNSAFE: Result<(), &str> =
        Err("it is not a safe command; list it under [safe_commands] shell in config.toml");
    let listing = || agent().settings(json!({"safe_commands": ["make"]}));
    let cases = [
        (agent(), shell("ls; git ls-files src; date"), Ok(())),
        (listing(), shell("make list"), Ok(())),
        (listing().mode(Plan), shell("make list"), UNSAFE),
        (agent().yolo(), shell("make"), UNSAFE),
        (agent().yolo(), shell("date -s now"), UNSAFE),
        (agent().yolo(), shell("ls > a"), UNSAFE),
        (agent().yolo(), shell("ls").outside(), UNSAFE),
        (agent().policy("shell", "deny"), shell("ls"), Err("shell is not permitted in this run")),
    ];
    for (setup, call, expected) in cases {
        assert_eq!(setup.start().seed_may_run(&call), expected.map_err(str::to_owned));
    }
}

#[test]
fn a_seed_reads_files_unless_the_user_denies_it_or_a_parent_would_ask() {
    let child_of = |parent: Setup| parent.start().child(agent());
    let cases = [
        (wishing("read_file", "deny"), Ok(())),
        (agent().policy("read_file", "ask"), Ok(())),
        (agent().policy("read_file", "deny"), Err("read_file is not permitted in this run")),
        (child_of(agent().policy("read_file", "ask")), Err("read_file needs approval, which a seed cannot ask for")),
        (child_of(agent().policy("read_file", "ask").yolo()), Ok(())),
    ];
    for (setup, expected) in cases {
        assert_eq!(setup.start().seed_may_read(), expected.map_err(str::to_owned));
    }
}
