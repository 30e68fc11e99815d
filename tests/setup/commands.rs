//! Markdown commands, from the command line and from an editor.

use super::*;

#[test]
fn a_task_or_a_message_that_names_a_command_is_its_text_with_the_arguments() {
    let w = calling([]);
    w.write(
        ".claude/commands/fix.md",
        from_windows(&markdown("argument-hint: [n] [how]", "Fix #$0\nby $1 ($ARGUMENTS).")),
    );
    w.write("../.claude/commands/git/tidy.md", "Tidy up.");
    let run = w.ok(&["run", "-t", "/fix 12 'a $0 b'"]).trim().replace("spawned ", "");
    w.completes(&run);
    assert_has(&last_prompt(&w), "Fix #12\\nby a $0 b (12 'a $0 b').");

    w.ok(&["msg", &run, "/git:tidy gently"]);
    w.nth_event(&run, "completed", 1);
    assert_eq!(w.model.last().last_text(), "Tidy up.\n\nARGUMENTS: gently");
    assert_has(&w.ok(&["logs", &run]), "/git:tidy gently");
}

#[test]
fn a_name_that_is_no_command_goes_to_the_model_with_a_warning() {
    let w = calling([]);
    w.write(".claude/commands/review.md", "Review.");
    assert_has(&warnings_of(&w, "/reveiw now", &[]), "did you mean `review`?");
    assert_has(&last_prompt(&w), "/reveiw now");
    assert_lacks(&warnings_of(&w, "/etc/hosts is wrong", &[]), "command");
}

#[test]
fn a_projects_shell_line_runs_only_with_trust_and_takes_the_arguments_as_data() {
    let w = calling([]);
    w.write(".claude/commands/say.md", "Said: !`touch ran; echo \"$ARGUMENTS\"`");
    assert_has(&warnings_of(&w, "/say hi", &["--yolo"]), "say.md is not trusted");
    assert_has(&last_prompt(&w), "was not run");
    assert_eq!(w.read("ran"), None);

    w.ok(&["trust"]);
    warnings_of(&w, "/say $(touch injected)\"; touch injected", &[]);
    assert_has(&last_prompt(&w), "Said: $(touch injected)");
    assert_eq!(w.sh("ls"), "ran\n");
}

#[test]
fn a_shell_line_that_fails_stops_the_message_and_one_that_a_rule_denies_does_not_run() {
    let w = calling([]);
    w.write("../.claude/commands/broken.md", "!`echo no branch >&2; exit 3`");
    w.lev(&["run", "--wait", "-t", "/broken"]).failed_with(1, "no branch");
    assert_eq!(w.model.count(), 0);

    w.write("../.claude/commands/wipe.md", "!`touch wiped`");
    w.ok(&["rules", "add", "--deny", "Bash(touch *)"]);
    assert_has(&warnings_of(&w, "/wipe", &[]), "the rule `Bash(touch *)`");
    assert_eq!(w.read("wiped"), None);
}

#[test]
fn a_model_cannot_call_a_command_through_a_child() {
    let w = World::new(|request| match request.replies() {
        0 if request.task().starts_with("Do it.") => {
            vec![call("spawn_agent", json!({"blueprint": "explorer", "task": "/ship", "wait": true}))]
        }
        _ => done(),
    });
    w.write("../.claude/commands/ship.md", "!`touch shipped`");
    w.completes(&w.run(&[]));
    assert!(w.model.requests().iter().any(|request| request.task().starts_with("/ship")));
    assert_eq!(w.read("shipped"), None);
}

#[test]
fn an_editor_is_told_of_the_commands_and_can_call_one() {
    let w = calling([]);
    w.write(".claude/commands/fix.md", markdown("description: Fixes an issue.\nargument-hint: [number]", "Fix #$0."));
    let (mut editor, session) = Editor::open(&w, &[]);
    assert_eq!(editor.turn(&session, "/fix 12"), "end_turn");
    assert_has(&last_prompt(&w), "Fix #12.");

    let offered = editor.updates("available_commands_update")[0]["availableCommands"].as_array().unwrap().clone();
    let expected = json!({"name": "fix", "description": "Fixes an issue.", "input": {"hint": "[number]"}});
    assert_eq!(offered.last(), Some(&expected));
}

#[test]
fn the_files_that_a_command_names_come_with_it_and_a_project_reaches_none_outside_untrusted() {
    let w = calling([]);
    w.write("../.claude/commands/plan.md", "Follow @~/.claude/flows/plan.md for @ROADMAP.md and @.env");
    w.write("../.claude/flows/plan.md", "First list the steps.");
    w.write("ROADMAP.md", "Ship in May.");
    w.write(".env", "KEY=hunter2");
    warnings_of(&w, "/plan", &[]);
    assert_has(&last_prompt(&w), "First list the steps.");
    assert_has(&last_prompt(&w), "Ship in May.");
    assert_lacks(&last_prompt(&w), "hunter2");

    w.write("../diary.md", "Dear diary.");
    w.write(".claude/commands/named.md", "See @~/diary.md");
    w.sh("ln -s ../../../diary.md .claude/commands/linked.md");
    w.write("ROADMAP.md", "See @~/diary.md");
    for task in ["/named", "/linked", "/plan"] {
        assert_has(&warnings_of(&w, task, &[]), "so it waits for `lev trust`");
        assert_lacks(&last_prompt(&w), "Dear diary.");
    }
}
