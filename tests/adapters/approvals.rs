//! What an agent may do, and who is asked.

use super::*;

const ACP: &str =
    "p() { play claude-acp-allow $1; }; hear; p 1; hear; p 2,3; hear; p 4,5; hear; p 6,10; hear; p '11,$'";

#[test]
fn a_question_becomes_a_request_whose_answer_reaches_the_agent() {
    let cases = [
        ("claude", ASKS, "--approve", r#""behavior":"allow","updatedInput":{"command":"echo hi"#),
        ("claude", ASKS, "--deny", r#""behavior":"deny""#),
        ("claude-acp", ACP, "--approve", r#""optionId":"allow-once""#),
        ("claude-acp", ACP, "--deny", r#""optionId":"reject""#),
    ];
    for (agent, script, answer, sent) in cases {
        let w = hosting(agent, script);
        let run = w.run(&["--via", agent]);
        let request = w.request(&run, 0);
        assert_has(&w.ok(&["respond"]), "echo hi > out.txt");
        w.ok(&["respond", &request, answer]);
        w.completes(&run);
        assert_has(lines(&w, "heard").last().unwrap(), sent);
        let status = if answer == "--deny" { "denied" } else { "completed" };
        assert_eq!(w.event(&run, "tool_call_finished")["status"], status);
    }
}

#[test]
fn a_denial_in_the_config_and_silence_are_never_consent() {
    for (config, flags) in
        [("[tool_permissions]\nshell = \"deny\"", &["--yolo"][..]), ("[limits]\ninteraction_timeout_secs = 1", &[])]
    {
        let w = World::in_order([]);
        stand_in(&w, "claude", config, ASKS);
        w.completes(&w.run(&[&["--via", "claude"], flags].concat()));
        assert_has(&lines(&w, "args")[0], "--permission-mode manual");
        assert_has(&lines(&w, "heard")[1], r#""behavior":"deny""#);
    }
}

#[test]
fn an_approval_for_the_run_covers_the_same_command_later_and_a_cancel_closes_a_request() {
    let w = hosting("claude", ASKS);
    let run = w.run(&["--via", "claude"]);
    let first = w.request(&run, 0);
    w.ok(&["cancel", &run]);
    w.lev(&["respond", &first, "--approve"]).failed_with(1, "withdrawn");
    w.ok(&["msg", &run, "Again."]);
    w.control()
        .ok(json!({"op": "respond", "request": w.request(&run, 1), "answer": {"type": "approve", "scope": "run"}}));
    w.nth_event(&run, "completed", 1);
    assert_eq!(next_turn(&w, &run, 2)["status"], "complete");
    assert_has(lines(&w, "heard").last().unwrap(), r#""behavior":"allow""#);
}

#[test]
fn an_agent_that_never_asks_starts_only_with_an_approval_that_outlasts_a_restart() {
    let w = hosting("pi", "play pi-tool");
    let run = w.run(&["--via", "pi"]);
    let asked = w.event(&run, "interaction_opened")["request"].clone();
    assert_has(asked["prompt"].as_str().unwrap(), "-p --mode json --no-approve\npermission mode: none");
    w.wait_until_idle();
    w.ok(&["daemon", "restart"]);
    assert_eq!(w.read("args"), None);
    w.ok(&["respond", &w.request(&run, 0), "--approve"]);
    w.completes(&run);
    w.ok(&["msg", &run, "Again."]);
    w.ok(&["respond", &w.request(&run, 1), "--deny"]);
    assert_has(w.nth_event(&run, "completed", 1)["error"].as_str().unwrap(), "was not started");
    assert_eq!(lines(&w, "args").len(), 1);
}

#[test]
#[cfg(target_os = "linux")]
fn in_the_sandbox_it_starts_unasked_and_writes_only_its_folder_and_its_own_state() {
    let w = hosting("pi", "cat > heard; touch ~/.pi/kept ../beside; play pi-text");
    w.write("../.pi/settings", "");
    w.completes(&w.run(&["--via", "pi", "--sandbox"]));
    assert_has(&w.read("heard").unwrap(), "Do it.\n\n[lev] Each command runs in a sandbox.");
    assert_eq!(["../.pi/kept", "../beside"].map(|it| w.read(it)), [Some("".into()), None]);
}

#[test]
fn a_projects_hooks_need_a_person_also_in_a_folder_above() {
    let cases = [
        ("gemini", ".gemini/settings.json"),
        ("gemini", ".env"),
        ("codex", ".codex/config.toml"),
        ("claude-acp", ".mcp.json"),
    ];
    for (agent, file) in cases {
        let w = hosting(agent, "");
        w.write(file, "");
        w.write("sub/keep", "");
        assert_has(&w.error_of(&w.run(&["--via", agent, "--yolo"])), "unattended");
        let run = w.run(&["--via", agent, "--workdir", "sub"]);
        assert_has(w.event(&run, "interaction_opened")["request"]["caution"].as_str().unwrap(), file);
        assert_eq!((w.read("args"), w.read("sub/args")), (None, None));
    }
}

#[test]
fn an_approval_to_start_does_not_cover_hooks_that_came_after_it_was_asked_for() {
    let w = hosting("gemini", "");
    w.write(".env", "");
    let run = w.run(&["--via", "gemini"]);
    let request = w.request(&run, 0);
    w.write(".gemini/settings.json", "{}");
    w.ok(&["respond", &request, "--approve"]);
    assert_has(w.nth_event(&run, "interaction_opened", 1)["request"]["caution"].as_str().unwrap(), "settings.json");
    assert_eq!(w.read("args"), None);
}

#[test]
fn the_users_own_settings_are_not_a_projects_hooks() {
    let w = hosting("gemini", "play gemini-text");
    w.write("../.gemini/settings.json", "{}");
    for folder in [".", ".."] {
        w.completes(&w.run(&["--via", "gemini", "--yolo", "--workdir", folder]));
    }
}

#[test]
fn a_question_is_held_to_the_rules_of_levs_own_tools() {
    let bash = |command: &str| ("Bash", json!({ "command": command }));
    let write = |path: &str| ("Write", json!({"file_path": format!("WORK/{path}"), "content": "x"}));
    let fetch = ("WebFetch", json!({"url": "http://example.invalid/"}));
    let no_writes = "write_file = \"deny\"";
    let cases: [(_, &[&str], _, _); 12] = [
        (bash("make"), &["--allow", "shell"], "", "allow"),
        (bash("echo x > f"), &["--allow", "shell"], "", "ask"),
        (bash("echo x > f"), &["--allow", "shell,write_file"], "", "allow"),
        (bash("echo x > f"), &["--yolo"], no_writes, "deny"),
        (bash("make"), &["--yolo"], no_writes, "allow"),
        (write("f"), &["--allow", "write_file"], "", "allow"),
        (write("link/f"), &["--allow", "write_file"], "", "ask"),
        (write("../f"), &["--yolo"], "shell = \"deny\"", "deny"),
        (write(".git/hooks/pre-commit"), &["--allow", "write_file"], "", "ask"),
        (bash("git config core.pager x"), &["--allow", "shell"], "", "ask"),
        (fetch.clone(), &[], "web_fetch = \"deny\"", "deny"),
        (fetch, &["--yolo"], "web_fetch = \"deny\"", "deny"),
    ];
    for ((tool, input), flags, policy, expected) in cases {
        let w = World::in_order([]);
        let request = json!({"subtype": "can_use_tool", "tool_name": tool, "input": input});
        let ask = print(&[json!({"type": "control_request", "request_id": "r", "request": request})]);
        let ask = ask.replace("WORK", w.work.to_str().unwrap());
        let script = format!("hear; play claude-text 1; {ask} hear; play claude-text '2,$'");
        stand_in(&w, "claude", &format!("[tool_permissions]\n{policy}"), &script);
        std::os::unix::fs::symlink(&w.root, w.work.join("link")).unwrap();
        let run = w.run(&[&["--via", "claude"], flags].concat());
        if expected == "ask" {
            w.request(&run, 0);
        } else {
            w.completes(&run);
            assert_has(&lines(&w, "heard")[1], &format!(r#""behavior":"{expected}""#));
        }
    }
}

#[test]
fn an_agent_that_waits_for_an_answer_holds_no_slot() {
    let w = World::in_order([]);
    stand_in(&w, "claude", "[limits]\nmax_concurrent_tools = 1", ASKS);
    let runs = [(); 2].map(|()| w.run(&["--via", "claude"]));
    for request in runs.each_ref().map(|run| w.request(run, 0)) {
        w.ok(&["respond", &request, "--approve"]);
    }
    for run in &runs {
        w.completes(run);
    }
}

#[test]
fn a_denial_that_the_agent_would_not_keep_fails_the_turn() {
    for (agent, tool) in [("claude", "read_file"), ("codex", "web_search")] {
        let w = World::in_order([]);
        stand_in(&w, agent, &format!("[tool_permissions]\n{tool} = \"deny\""), "");
        assert_has(&w.error_of(&w.run(&["--via", agent, "--yolo"])), "does that without asking");
        assert_eq!(w.read("args"), None);
    }
}
