//! What allow, ask and deny rules, and approvals that are saved for the project, do to a call.

use lev_protocol::Scope;

use crate::harness::*;

fn command(policy: &str, pattern: &str) -> Value {
    rule(policy, "command", pattern)
}

#[test]
fn deny_beats_ask_and_ask_beats_allow_however_specific() {
    const DENIED: &str = "[denied] the rule `git *` in /rules denies this call";
    let exact = command("allow", "git push");
    check_verdicts([
        (agent().rules([exact.clone()]), shell("git push"), "runs"),
        (agent().rules([exact.clone(), command("ask", "git *")]), shell("git push"), "asks"),
        (
            agent().rules([exact.clone(), command("ask", "git push"), command("deny", "git *")]),
            shell("git push"),
            DENIED,
        ),
        (agent().yolo().rules([command("deny", "git *")]), shell("git push"), DENIED),
        (agent().yolo().rules([command("ask", "git *")]), shell("git push"), "asks"),
        (agent().sandboxed().rules([command("ask", "git *")]), shell("git push").confined(), "asks"),
        (agent().rules([command("deny", "git *")]), shell("git log").inspecting(), DENIED),
        (
            agent().policy("shell", "deny").rules([exact]),
            shell("git push"),
            "[denied] shell is not permitted in this run",
        ),
    ]);
}

#[test]
fn each_command_of_a_line_is_judged_alone() {
    let ruled = || agent().rules([command("allow", "make *"), command("allow", "npm test"), command("deny", "rm *")]);
    check_verdicts([
        (ruled(), shell("make all; npm test"), "runs"),
        (ruled(), shell("make; curl a"), "asks, offering `curl …`"),
        (ruled(), shell("npm test -u"), "asks, offering `npm …`"),
        (ruled(), shell("make; rm a"), "[denied] the rule `rm *` in /rules denies this call"),
    ]);
}

#[test]
fn a_redirect_counts_as_an_edit_of_its_target() {
    let ruled = |policy| agent().rules([command("allow", "make *"), rule(policy, "edit", "/project/out")]);
    assert_eq!(ruled("allow").start().verdict(shell("make > out/log")), "runs");
    assert!(ruled("allow").start().verdict(shell("make > src/a")).starts_with("asks"));
    assert!(ruled("deny").start().verdict(shell("make > out/log")).starts_with("[denied] the rule `/project/out`"));
}

#[test]
fn only_a_rule_without_a_star_lets_a_command_name_a_credential() {
    assert!(agent().rules([command("allow", "less *")]).start().verdict(shell("less .env")).starts_with("asks"));
    assert_eq!(agent().rules([command("allow", "less .env")]).start().verdict(shell("less .env")), "runs");
}

#[test]
fn a_path_that_may_not_be_read_may_not_be_changed_either() {
    const DENIED: &str = "[denied] the rule `/project/secrets` in /rules denies this call";
    let ruled = |target| agent().yolo().rules([rule("deny", target, "/project/secrets")]);
    check_verdicts([
        (ruled("read"), read("secrets/a"), DENIED),
        (ruled("read"), write("secrets/a"), DENIED),
        (ruled("read"), read("src/a"), "runs"),
        (ruled("edit"), read("secrets/a"), "runs"),
        (ruled("edit"), edit("secrets/a"), DENIED),
    ]);
}

#[test]
fn a_rule_opens_a_path_outside_the_workdir_but_not_levs_home_and_lifts_no_caution() {
    let ruled = |target| agent().rules([rule("allow", target, "/**")]);
    check_verdicts([
        (ruled("read"), read("/data/a").leaving_workdir(false), "runs"),
        (ruled("read"), read("/home/.lev/a").leaving_workdir(true), "asks"),
        (ruled("edit"), write("/data/a").leaving_workdir(false), "runs"),
        (ruled("edit"), write(".git/hooks/a").with_caution(), "asks"),
    ]);
    assert!(ruled("read").start().verdict(write("/data/a").leaving_workdir(false)).starts_with("asks"));
}

#[test]
fn no_rule_lifts_plan_mode() {
    let mut run = agent().rules([command("allow", "make *"), rule("allow", "edit", "/**")]).mode(Plan).start();
    assert!(run.verdict(shell("make")).starts_with("[denied]"));
    assert!(run.verdict(write("a")).starts_with("[denied]"));
}

#[test]
fn a_rule_on_a_host_holds_for_the_web_tool_and_for_the_sandbox() {
    let ruled = || agent().rules([rule("allow", "host", "*.example"), rule("deny", "host", "b.example")]);
    assert_eq!(ruled().start().verdict(fetch("a.example")), "runs");
    assert!(ruled().start().verdict(fetch("b.example")).starts_with("[denied] the rule `b.example`"));

    let run = ruled().sandboxed().then(shell("npm ci").confined()).start();
    assert_eq!(run.host_verdict("a.example"), "allowed");
    assert_eq!(run.host_verdict("a.other"), "undecided");
    assert_eq!(run.host_verdict("b.example"), "the rule `b.example` in /rules denies it");
}

#[test]
fn a_rule_on_a_tool_covers_the_tools_of_a_server() {
    let ruled = |policy| agent().mcp_tool("my.db", "query").rules([rule(policy, "tool", "my_db__*")]);
    assert_eq!(ruled("allow").start().verdict(tool("my.db__query")), "runs");
    assert!(ruled("deny").start().verdict(tool("my.db__query")).starts_with("[denied] the rule `my_db__*`"));
}

#[test]
fn a_changed_rule_holds_from_the_next_call_and_equal_rules_are_not_stored_again() {
    let denying = json!({"rules": [command("deny", "make *")]});
    let mut run = agent().rules([command("allow", "make *")]).then(shell("make")).then(returns(1, "ok")).start();
    run.check(rules_read(denying.clone()), &["rules_changed"]).check(rules_read(denying), &[]);
    assert!(run.verdict(shell("make")).starts_with("[denied]"));
}

#[test]
fn a_deny_rule_beats_an_earlier_grant() {
    let mut run = agent().then(shell("make")).then(approve_for(Scope::Run)).then(returns(1, "ok")).start();
    run.feed(rules_read(json!({"rules": [command("deny", "make install")]})));
    assert!(run.verdict(shell("make install")).starts_with("[denied]"));
    assert_eq!(run.verdict(shell("make all")), "runs");
}

#[test]
fn an_approval_for_always_is_saved_and_holds_until_it_is_revoked() {
    let mut run = agent().then(shell("make")).start();
    run.check_effects(approve_for(Scope::Always), &["save `make …`", "run call 1"]).feed(returns(1, "ok"));
    assert_eq!(run.verdict(shell("make all")), "runs");
    run.feed(returns(2, "ok")).feed(rules_read(json!({})));
    assert_eq!(run.verdict(shell("make")), "asks, offering `make …`");
}

#[test]
fn an_approval_that_covers_nothing_else_cannot_be_saved() {
    let refusal = agent().then(write("a").with_caution()).start().verdict(approve_for(Scope::Always));
    assert!(refusal.contains("so there is nothing to save"), "{refusal}");
}

#[test]
fn scripts_and_seeds_are_held_to_the_rules() {
    let run = agent().yolo().rules([command("deny", "rm *"), command("ask", "git *")]).start();
    assert!(run.script_may(&shell("rm a")).is_err());
    assert!(run.script_may(&shell("git push")).is_err());
    assert!(run.seed_may_run(&shell("rm a")).is_err());
    assert_eq!(run.script_may(&shell("make")), Ok(()));
}

#[test]
fn another_agent_is_made_to_ask_so_that_a_deny_rule_holds() {
    let free = external_agent().yolo();
    let ruled = free.clone().rules([command("deny", "rm *")]);
    assert_ne!(ruled.start().agent_access(), free.start().agent_access());

    let asking = |line| with(agent_command(line), json!({"reach": {"spellings": [line]}}));
    let mut run = ruled.then(agent_ready()).start();
    run.check_effects(agent_asks(asking("make")), &["answer q: yes"]);
    let removal = with(asking("rm a"), json!({"id": "t2"}));
    run.check_effects(agent_asks(removal), &["answer q: the rule `rm *` in /rules denies this call"]);
}

#[test]
fn an_explanation_names_what_decides() {
    let run = agent().rules([command("allow", "make *"), command("deny", "rm *")]).start();
    assert_eq!(run.explain(&shell("make; rm a")), "deny: the rule `rm *` in /rules denies it");
    assert_eq!(run.explain(&shell("make a")), "allow: the rule `make *` in /rules allows `make a`");
    assert_eq!(run.explain(&shell("make; go")), "ask: the rule `make *` in /rules allows `make`; no rule covers `go`");
}
