//! Hooks as real scripts: what they are told, what they can say, and that each runs once.

use super::*;

fn group(matcher: &str, command: &str) -> Value {
    json!([{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}])
}

/// Gives the user one hook of their own.
fn hook(w: &World, event: &str, matcher: &str, command: &str) {
    w.write(OWN_SETTINGS, json!({"hooks": {event: group(matcher, command)}}).to_string());
}

fn printing(output: Value) -> String {
    format!("echo '{output}'")
}

/// What hooks have appended to the file `seen`.
fn seen(w: &World) -> Vec<Value> {
    w.read("seen").unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn each_event_tells_its_script_what_that_expects() {
    let w = World::new(|request| match (request.task().starts_with("Do it."), request.replies()) {
        (true, 0) => vec![shell("touch a")],
        (true, 1) => vec![call("spawn_agent", json!({"blueprint": "explorer", "task": "Look.", "wait": true}))],
        (true, _) => vec![say("All done.")],
        (false, _) => vec![say("Seen.")],
    });
    let mut hooks = json!({});
    for event in ["SessionStart", "UserPromptSubmit", "Stop", "SubagentStop"] {
        hooks[event] = group("", "cat >> seen");
    }
    for event in ["PreToolUse", "PermissionRequest", "PostToolUse"] {
        hooks[event] = group("Bash", "cat >> seen");
    }
    w.write(OWN_SETTINGS, json!({ "hooks": hooks }).to_string());
    let run = w.run(&[]);
    w.ok(&["respond", &w.request(&run, 0), "--approve"]);
    w.completes(&run);

    let bash = json!({"tool_name": "Bash", "tool_input": {"command": "touch a"}});
    let expected = [
        ("SessionStart", json!({"source": "startup"})),
        ("UserPromptSubmit", json!({"prompt": "Do it."})),
        ("PreToolUse", bash.clone()),
        ("PermissionRequest", bash.clone()),
        ("PostToolUse", bash),
        (
            "SubagentStop",
            json!({"stop_hook_active": false, "last_assistant_message": "Seen.", "agent_type": "explorer"}),
        ),
        ("Stop", json!({"stop_hook_active": false, "last_assistant_message": "All done."})),
    ];
    let seen = seen(&w);
    assert_eq!(seen.len(), expected.len(), "{seen:?}");
    for (input, (event, fields)) in seen.iter().zip(expected) {
        assert_eq!(input["hook_event_name"], event);
        assert_eq!([&input["session_id"], &input["cwd"]], [&json!(run), &json!(w.work)]);
        assert_eq!(input["permission_mode"], "default");
        for (name, value) in fields.as_object().unwrap() {
            assert_eq!(&input[name], value, "{name} in {input}");
        }
    }
    assert_eq!(seen[4]["tool_response"]["exit_code"], 0);
}

#[test]
fn the_file_tools_and_each_file_of_a_patch_have_claudes_names_and_absolute_paths() {
    let patch = "*** Begin Patch\n*** Add File: b\n+new\n*** Update File: a\n-two\n+three\n*** End Patch";
    let w = calling([
        call("write_file", json!({"path": "a", "content": "one\n"})),
        read("a"),
        call("edit_file", json!({"path": "a", "old_str": "one", "new_str": "two"})),
        call("apply_patch", json!({ "input": patch })),
    ]);
    hook(&w, "PreToolUse", "Read|Write|Edit", "cat >> seen");
    w.completes(&w.run(&["--yolo"]));

    let (a, b) = (w.work.join("a"), w.work.join("b"));
    let calls: Vec<Value> = seen(&w).iter().map(|input| json!([input["tool_name"], input["tool_input"]])).collect();
    assert_eq!(calls[0], json!(["Write", {"file_path": a, "content": "one\n"}]));
    assert_eq!(calls[1], json!(["Read", {"file_path": a}]));
    assert_eq!(calls[2], json!(["Edit", {"file_path": a, "old_string": "one", "new_string": "two"}]));
    assert!(calls[3..].contains(&json!(["Write", {"file_path": b, "content": "new\n"}])), "{calls:?}");
    assert!(calls[3..].iter().any(|call| call[0] == "Edit" && call[1]["file_path"] == json!(a)), "{calls:?}");
}

#[test]
fn exit_2_blocks_with_the_reason_and_any_other_failure_only_warns() {
    let w = calling([shell("touch made")]);
    hook(&w, "PreToolUse", "Ba.*", "echo Not here. >&2; exit 2");
    assert_eq!(w.results_of(&["--yolo"]), ["[denied] a hook blocked this call: Not here."]);
    assert_eq!(w.read("made"), None);

    hook(&w, "PreToolUse", "Bash", "no-such-program");
    assert_has(&warnings_of(&w, "Go.", &["--yolo"]), "a hook at PreToolUse has failed, and the run goes on");
    assert!(w.read("made").is_some());
}

#[test]
fn a_hook_that_outlasts_its_timeout_is_stopped() {
    let w = calling([]);
    let slow = json!({"type": "command", "command": "echo $$ > pid; exec sleep 600", "timeout": 0.5});
    w.write(OWN_SETTINGS, json!({"hooks": {"SessionStart": [{"hooks": [slow]}]}}).to_string());
    assert_has(&warnings_of(&w, "Go.", &[]), "timed out");
    assert!(!is_alive(w.pid()));
}

#[test]
fn a_rewritten_call_is_judged_and_run_as_rewritten() {
    let w = calling([shell("touch a")]);
    let rewriting = |command| {
        let fields = json!({"permissionDecision": "allow", "updatedInput": {"command": command}});
        printing(json!({ "hookSpecificOutput": fields }))
    };
    hook(&w, "PreToolUse", "Bash", &rewriting("touch b"));
    w.completes(&w.run(&[]));
    assert_eq!(w.sh("ls"), "b\n");

    w.ok(&["rules", "add", "--deny", "Bash(rm *)"]);
    hook(&w, "PreToolUse", "Bash", &rewriting("rm b"));
    assert_has(&w.results_of(&[])[0], "the rule `Bash(rm *)`");
}

#[test]
fn a_hook_answers_a_request_in_the_users_place() {
    let w = calling([shell("touch a")]);
    let answer = |decision| printing(json!({"hookSpecificOutput": {"decision": decision}}));
    hook(&w, "PermissionRequest", "", &answer(json!({"behavior": "deny", "message": "Never."})));
    assert_eq!(w.results_of(&[]), ["[denied] a hook blocked this call: Never."]);
    hook(&w, "PermissionRequest", "", &answer(json!({"behavior": "allow"})));
    w.completes(&w.run(&[]));
    assert!(w.read("a").is_some());
}

#[test]
fn what_a_prompts_hook_prints_reaches_the_model_and_a_rejected_prompt_does_not() {
    let w = calling([]);
    hook(&w, "UserPromptSubmit", "", "if grep -q secret; then echo It has a secret. >&2; exit 2; fi; echo On main.");
    w.lev(&["run", "--wait", "-t", "My secret."]).failed_with(1, "a hook rejected the message: It has a secret.");
    assert_eq!(w.model.count(), 0);
    w.completes(&w.run(&[]));
    assert_has(&last_prompt(&w), "On main.");
}

#[test]
fn a_stop_hook_sends_the_model_back_and_is_told_that_it_has() {
    let w = calling([]);
    hook(&w, "Stop", "", "grep -q '\"stop_hook_active\":true' || { echo Run the tests. >&2; exit 2; }");
    w.completes(&w.run(&[]));
    assert_eq!(w.model.count(), 2);
    assert_has(w.model.last().last_text(), "Run the tests.");
}

#[test]
fn a_hook_with_a_condition_runs_only_for_its_calls_and_one_that_two_files_list_runs_once() {
    let w = calling([shell("true"), shell("true && git status")]);
    let entry = json!({"type": "command", "command": "cat >> seen", "if": "Bash(git *)"});
    let settings = json!({"hooks": {"PreToolUse": [{"hooks": [entry]}]}}).to_string();
    w.write(OWN_SETTINGS, &settings);
    w.write("../.codex/hooks.json", &settings);
    w.completes(&w.run(&["--yolo"]));
    let commands: Vec<Value> = seen(&w).iter().map(|input| input["tool_input"]["command"].clone()).collect();
    assert_eq!(commands, ["true && git status"]);
}

#[test]
fn a_projects_hook_waits_for_trust_and_again_when_its_script_changes() {
    let w = calling([]);
    w.write(".claude/hooks/start.sh", "echo run >> log");
    let command = "sh \"$CLAUDE_PROJECT_DIR\"/.claude/hooks/start.sh";
    w.write(SETTINGS, json!({"hooks": {"SessionStart": group("startup", command)}}).to_string());
    assert_has(&warnings_of(&w, "Go.", &["--yolo"]), "settings.json is not trusted");
    assert_eq!(w.read("log"), None);

    w.ok(&["trust"]);
    w.completes(&w.run(&[]));
    w.write(".claude/hooks/start.sh", "echo changed >> log");
    assert_has(&warnings_of(&w, "Go.", &[]), "settings.json is not trusted");
    assert_eq!(w.read("log").unwrap(), "run\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_projects_hook_is_confined_as_its_run_is_and_the_users_own_is_not() {
    let w = calling([]);
    hook(&w, "SessionStart", "", "touch ../of-user");
    w.write(
        SETTINGS,
        json!({"hooks": {"SessionStart": group("", "set -e; echo > /dev/stderr; touch inside ../of-project")}})
            .to_string(),
    );
    w.ok(&["trust"]);
    w.completes(&w.run(&["--sandbox"]));
    let made = ["inside", "../of-user", "../of-project"].map(|name| w.read(name).is_some());
    assert_eq!(made, [true, true, false]);
}

#[test]
fn a_hook_outlasts_a_crash_of_the_daemon_and_its_answer_counts() {
    let w = calling([shell("touch made")]);
    let waiting = "echo run >> log; echo $$ > pid; until [ -e go ]; do sleep 0.02; done; echo Late. >&2; exit 2";
    hook(&w, "PreToolUse", "Bash", waiting);
    let daemon = w.daemon(&[]);
    let run = w.run(&["--yolo"]);
    w.pid();
    drop(daemon);

    let _daemon = w.daemon(&[]);
    w.write("go", "");
    w.completes(&run);
    assert_eq!(w.model.last().results(), ["[denied] a hook blocked this call: Late."]);
    assert_eq!(w.read("log").unwrap(), "run\n");
    until("the job's folder to go", || w.job_folders().is_empty().then_some(()));
}

#[test]
fn a_cancel_ends_a_hook_and_its_call_does_not_run() {
    let w = calling([shell("touch made")]);
    hook(&w, "PreToolUse", "", "echo $$ > pid; exec sleep 600");
    let run = w.run(&["--yolo"]);
    let pid = w.pid();
    w.ok(&["cancel", &run]);
    assert_eq!(w.event(&run, "completed")["status"], "cancelled");
    assert!(!is_alive(pid));
    assert_eq!(w.read("made"), None);
}

#[test]
fn a_hook_gets_no_key() {
    let w = calling([]);
    hook(&w, "SessionStart", "", "env > seen");
    w.completes(&w.run_with(&[("OPENAI_API_KEY", "sk-made-up-0123456789")], &["-m", "local/scripted"]));
    assert_lacks(&w.read("seen").unwrap(), "sk-made-up");
}

#[test]
fn a_guard_that_loses_trust_in_mid_run_is_replaced_by_a_person_and_other_changes_leave_it_be() {
    let gates = [Gate::default(), Gate::default()];
    let replies = [vec![gates[0].hold(), shell("touch a")], vec![gates[1].hold(), shell("touch b")], done()];
    let w = World::with_replies(replies);
    w.write("guard.sh", "set -e; echo No. > /dev/stderr; exit 2");
    w.write("check.sh", "true");
    let hooks = json!({"PreToolUse": group("Bash", "sh guard.sh"), "Stop": group("", "sh check.sh")});
    w.write(SETTINGS, json!({ "hooks": hooks }).to_string());
    w.ok(&["trust"]);
    let run = w.run(&["--yolo"]);

    w.model.wait_for(1);
    w.write("check.sh", "false");
    w.write(SETTINGS, json!({"hooks": hooks, "permissions": {"allow": ["Bash(ls *)"]}}).to_string());
    gates[0].open();
    w.model.wait_for(2);
    assert_eq!(w.model.last().results(), ["[denied] a hook blocked this call: No."]);

    w.write("guard.sh", "true");
    gates[1].open();
    assert_has(w.event(&run, "interaction_opened")["request"]["caution"].as_str().unwrap(), "its changed hooks");
    assert_eq!(w.read("b"), None);
}

#[test]
fn a_projects_script_is_found_from_a_subfolder_and_from_a_worktree_that_lacks_it() {
    let w = calling([shell("touch made")]);
    w.write("sub/a", "");
    w.sh("git init -q && git add . && git -c user.name=a -c user.email=a@a.example commit -q -m first");
    w.write(".claude/hooks/guard.sh", "echo No. >&2; exit 2");
    for script in [".claude/hooks/guard.sh", "\"$CLAUDE_PROJECT_DIR\"/.claude/hooks/guard.sh"] {
        w.write(SETTINGS, json!({"hooks": {"PreToolUse": group("", &format!("sh {script}"))}}).to_string());
        w.ok(&["trust"]);
        for place in ["--workdir=sub", "--worktree"] {
            assert_eq!(
                w.results_of(&["--yolo", place]),
                ["[denied] a hook blocked this call: No."],
                "{script} {place}"
            );
        }
    }
}

#[test]
fn a_guard_that_cannot_be_found_in_a_worktree_is_replaced_by_a_person() {
    let w = calling([shell("touch made")]);
    w.sh("git init -q && git -c user.name=a -c user.email=a@a.example commit -q --allow-empty -m first");
    w.write("untracked.sh", "exit 2");
    w.write(SETTINGS, json!({"hooks": {"PreToolUse": group("Bash|write", "bash untracked.sh")}}).to_string());
    w.ok(&["trust"]);
    let run = w.run(&["--yolo", "--worktree"]);
    assert_has(w.event(&run, "interaction_opened")["request"]["caution"].as_str().unwrap(), "it could not run here");
    assert_has(&w.lev(&["doctor"]).out, "`write` in its matcher takes no tool; write `Write`");
}
