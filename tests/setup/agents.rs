//! Markdown sub-agents.

use super::*;

const TESTER: &str = "name: tester\ndescription: Runs tests.\nmodel: opus";

/// A world whose root run hands a task to `tester`, which makes this call.
fn delegating(childs_call: Step) -> World {
    World::new(move |request| match (request.task().starts_with("Do it."), request.replies()) {
        (true, 0) => vec![call("spawn_agent", json!({"blueprint": "tester", "task": "Test.", "wait": true}))],
        (false, 0) => vec![childs_call.clone()],
        (false, _) => vec![say(&format!("Got: {}", request.results()[0]))],
        (true, _) => done(),
    })
}

#[test]
fn one_is_listed_and_runs_with_its_own_prompt_and_tools_on_its_parents_model() {
    let w = delegating(read("a.txt"));
    w.write("a.txt", "alpha");
    w.write("AGENTS.md", "Use tabs.");
    w.write(".claude/agents/tester.md", markdown(&format!("{TESTER}\ntools: Read, Grep"), "You \"test\" things."));
    assert_has(&w.results_of(&[])[0], "alpha");

    let requests = w.model.requests();
    assert_has(requests[0].system(), "- tester: Runs tests.");
    assert!(requests[1].system().starts_with("You \"test\" things."));
    assert_has(requests[1].system(), "Use tabs.");
    assert_eq!(requests[1].tools(), ["grep", "list_dir", "read_file", "read_files"]);
    assert_eq!(requests[1].body["model"], "scripted");
}

#[test]
fn its_file_can_take_rights_away_but_gives_none() {
    let w = delegating(shell("touch made"));
    w.write(".claude/agents/tester.md", markdown(&format!("{TESTER}\npermissionMode: bypassPermissions"), "Test."));
    assert_eq!(w.lev(&["run", "--wait", "--exit-on-park", "-t", "Do it."]).code, Some(4));

    w.write(".claude/agents/tester.md", markdown(&format!("{TESTER}\npermissionMode: plan"), "Test."));
    assert_has(&w.results_of(&["--yolo"])[0], "plan mode");
    assert_eq!(w.read("made"), None);
}

#[test]
fn the_projects_rules_hold_for_it() {
    let w = delegating(shell("touch made"));
    w.write(".claude/agents/tester.md", markdown(TESTER, "Test."));
    w.write(SETTINGS, json!({"permissions": {"deny": ["Bash(touch *)"]}}).to_string());
    assert_has(&w.results_of(&["--yolo"])[0], "the rule `Bash(touch *)`");

    w.write(SETTINGS, json!({"permissions": {"deny": ["Agent(tester)"]}}).to_string());
    assert_has(&w.results_of(&["--yolo"])[0], "the rule `Agent(tester)`");
}

#[test]
fn the_user_can_run_one_by_its_name() {
    let w = calling([]);
    w.write("../.claude/agents/tester.md", markdown(TESTER, "You test things."));
    w.completes(&w.run(&["tester"]));
    assert!(w.model.last().system().starts_with("You test things."));
}

#[test]
fn its_tools_may_be_in_any_case_and_those_that_lev_lacks_are_named() {
    let w = calling([]);
    w.write(
        ".claude/agents/tester.md",
        markdown(&format!("{TESTER}\ntools: write, codebase"), "Key: sk-made-up-0123456789"),
    );
    let ran = w.lev_with(&[("SOME_KEY", "sk-made-up-0123456789")], &["run", "tester", "--wait", "-t", "Go."]);
    assert_has(&ran.err, "tester.md: lev has no tool `codebase`");
    assert_eq!(w.model.last().tools(), ["write_file"]);
    assert_has(w.model.last().system(), "Key: [masked: SOME_KEY]");
}

#[test]
fn a_rule_that_comes_while_its_start_waits_beats_the_approval() {
    let w = delegating(read("a"));
    w.write(".claude/agents/tester.md", markdown(TESTER, "Test."));
    w.ok(&["rules", "add", "--ask", "Agent(tester)"]);
    let run = w.run(&[]);
    let request = w.request(&run, 0);
    w.ok(&["rules", "add", "--deny", "Agent(tester)"]);
    w.ok(&["respond", &request, "--approve"]);
    w.completes(&run);
    assert_has(&w.model.last().results()[0], "denies this call");
}
