//! A turn from its start to its end, however it ends.

use super::*;

fn codex(mode: &str) -> String {
    let context = json!({"type": "turn_context", "payload": {"sandbox_policy": {"type": mode}}});
    format!(
        "cat >> heard; day=~/.codex/sessions/2026/12/25; mkdir -p \"$day\"
         echo '{context}' >> \"$day\"/rollout-1-01a2ae27-e2ac-7362-9f32-c3d53aebd14e.jsonl
         if [[ $* = *resume* ]]; then play codex-resume; else play codex-text; fi"
    )
}

#[test]
fn a_turn_gives_the_events_of_any_run_and_the_agent_gets_only_its_own_key() {
    let w = hosting("claude", "hear; env > env; echo noise; echo '{\"type\":\"new\"}'; play claude-tool; exit 9");
    let keys = [("ANTHROPIC_API_KEY", "made-up"), ("OPENAI_API_KEY", "not-its-own")];
    let run = w.run_with(&keys, &["--via", "claude", "--yolo", "-m", "opus", "--effort", "high"]);
    let mut control = w.control();
    control.ok(json!({"op": "subscribe", "run": run, "since": "0"}));
    let events = control.events_through("completed");
    let kinds = events.iter().map(|it| it["type"].as_str().unwrap());
    assert_eq!(
        kinds.filter(|kind| !["status_changed", "text_delta"].contains(kind)).collect::<Vec<_>>().join(" "),
        "spawned stage_entered message_queued model_chosen message_delivered reply_started reply_completed \
         tool_call_proposed tool_call_started tool_call_finished reply_started reply_completed tokens_used \
         files_changed completed"
    );
    assert_eq!((w.ok(&["result", &run]).trim(), &w.meta(&run)["status"]), ("Hello from the mock.", &json!("complete")));
    assert_has(&lines(&w, "args")[0], "--permission-mode bypassPermissions --model opus --effort high");
    assert_has(&lines(&w, "heard")[0], r#""content":"Do it.""#);
    let env = w.read("env").unwrap();
    assert!(env.contains("ANTHROPIC_API_KEY=made-up") && !env.contains("OPENAI"), "{env}");
}

#[test]
fn a_later_turn_resumes_after_a_restart_and_pays_only_for_itself() {
    for (agent, script, resume) in
        [("claude", CLAUDE.into(), "--resume "), ("codex", codex("read-only"), "resume 01a2")]
    {
        let w = hosting(agent, &script);
        let run = w.run(&["--via", agent]);
        w.completes(&run);
        w.ok(&["daemon", "restart"]);
        assert_eq!(next_turn(&w, &run, 1)["status"], "complete");
        assert_has(&lines(&w, "args")[1], resume);
        let used = w.nth_event(&run, "tokens_used", 1);
        assert_eq!([&used["call"]["prompt_tokens"], &used["total"]["prompt_tokens"]], [100, 200]);
        assert_eq!(used["cost_usd"].as_f64().map(|cost| (cost * 1e4).round()), (agent == "claude").then_some(3.0));
    }
}

#[test]
fn text_reaches_an_editor_as_it_is_written_and_a_cancel_keeps_it_and_leaves_no_process() {
    let w = hosting("claude", &format!("hear; play claude-partial 1,5; {LINGER}"));
    let (mut editor, session) = Editor::open(&w, &["--via", "claude"]);
    let prompt = editor.prompt(&session, "Hi.");
    editor.expect_text("Hello ");
    let pid = w.pid();
    editor.cancel(&session);
    assert_eq!((editor.stop_reason(&prompt).as_str(), is_alive(pid)), ("cancelled", false));
    let reply = w.event(&session, "reply_completed");
    assert_eq!(json!([reply["text"], reply["cut"]]), json!(["Hello ", true]));
}

#[test]
fn a_mode_other_than_the_one_asked_for_stops_the_agent() {
    let w = hosting("claude", &format!("play claude-tool 1; {LINGER}"));
    assert_has(&w.error_of(&w.run(&["--via", "claude"])), "`default` and it is in `bypassPermissions`");
    // The first turn's line is still in the file, and must not vouch for the second.
    let w = hosting("codex", &codex("read-only"));
    let run = w.run(&["--via", "codex"]);
    w.completes(&run);
    stand_in(&w, "codex", "", &codex("danger-full-access"));
    assert_has(next_turn(&w, &run, 1)["error"].as_str().unwrap(), "it is in `danger-full-access`");
    stand_in(&w, "codex", "", "play codex-resume");
    assert_has(next_turn(&w, &run, 2)["error"].as_str().unwrap(), "reported none");
}

#[test]
fn leaving_yolo_mode_stops_an_agent_that_has_full_permissions() {
    let w = hosting("claude", &format!("play claude-tool 1; {LINGER}"));
    let run = w.run(&["--via", "claude", "--yolo"]);
    let pid = w.pid();
    w.control().ok(json!({"op": "configure", "run": run, "mode": "ask"}));
    assert_has(&w.error_of(&run), "mode changed");
    assert!(!is_alive(pid));
}

#[test]
fn the_stream_decides_the_outcome_and_standard_error_is_never_the_reply() {
    for (agent, fix) in [("claude", "/login"), ("codex", "codex login"), ("gemini", "GEMINI_API_KEY"), ("pi", "/login")]
    {
        let w = hosting(agent, &format!("play {agent}-401"));
        let run = w.run(&[&["--via", agent][..], if agent == "pi" { &["--yolo"] } else { &[] }].concat());
        assert_has(w.error_of(&run).split_once("to sign in").unwrap().1, fix);
    }
    let w = hosting("gemini", "echo 'you must specify the GEMINI_API_KEY environment variable' >&2; exit 41");
    assert_has(&w.error_of(&w.run(&["--via", "gemini"])), "to sign in");
    let w = hosting("claude", "head -c 40000000 /dev/zero; echo; yes | head -c 9000000 >&2; printf 'no\\e[2J' >&2");
    let ran = w.lev(&["run", "--via", "claude", "-t", "Hi.", "--wait"]);
    let said = ran.out + ran.err.as_str();
    for words in ["over 32 MiB", "exited with status 0 before it finished", r"no\u{1b}[2J"] {
        assert_has(&said, words);
    }
    assert!(ran.code == Some(1) && said.len() < 10_000, "{said}");
}

#[test]
fn a_conversation_that_the_agent_has_lost_starts_anew() {
    let w = hosting("claude", "if [[ $* = *--resume* ]]; then play claude-resume-unknown; else play claude-text; fi");
    let run = w.run(&["--via", "claude"]);
    w.completes(&run);
    assert_has(next_turn(&w, &run, 1)["error"].as_str().unwrap(), "starts a new conversation");
    assert_eq!(next_turn(&w, &run, 2)["status"], "complete");
}

#[test]
fn what_cannot_start_is_refused_before_anything_is_stored() {
    let w = hosting("gemini", "");
    let cases: [(&[&str], _, _); 7] = [
        (&["gemini", "--model=--yolo"], 2, "must start with a letter"),
        (&["codex", "--effort", "x\" y"], 2, "must start with a letter"),
        (&["gemini", "--effort", "high"], 2, "no way to be given the effort"),
        (&["gemini", "--max-cost", "1"], 2, "reports no cost"),
        (&["gemini", "coder"], 2, "cannot go with a blueprint"),
        (&["clod"], 2, "choose one of amp, claude"),
        (&["amp"], 1, "amp is not installed"),
    ];
    for (flags, code, words) in cases {
        w.lev(&[&["run", "-t", "Hi.", "--via"], flags].concat()).failed_with(code, words);
    }
    w.lev_with(&[("LEV_AGENT_DEPTH", "3")], &["run", "-t", "Hi.", "--via", "gemini"]).failed_with(2, "the limit");
    stand_in(&w, "mine", "like = \"pi\"\nmodle = []", "");
    w.lev(&["run", "-t", "Hi.", "--via", "mine"]).failed_with(1, "unknown field `modle`");
    assert_eq!((w.control().ok(json!({"op": "list"}))["items"].clone(), w.read("args")), (json!([]), None));
}

#[test]
fn an_agent_that_calls_lev_is_held_to_its_runs_depth_and_cannot_answer() {
    let script = "lev run --via gemini -t Hi. 2> said; lev respond 1 --approve 2>> said; play gemini-text";
    let w = hosting("gemini", script);
    w.completes(&w.run(&["--via", "gemini", "--max-depth", "0"]));
    for words in ["a depth of more than 0", "cannot answer requests"] {
        assert_has(&w.read("said").unwrap(), words);
    }
}

#[test]
fn an_agent_that_cannot_ask_or_report_its_mode_is_labelled_so() {
    let w = hosting("gemini", "play gemini-text");
    let run = w.run(&["--via", "gemini"]);
    w.completes(&run);
    assert_has(w.event(&run, "notice")["text"].as_str().unwrap(), "cannot ask for approvals");
    assert_eq!(w.meta(&run)["flags"]["unverified"], true);
}

#[test]
fn a_long_prompt_arrives_whole_and_a_ragged_stream_is_read() {
    let reply = r#"printf '%s\r\n' '{"type":"message","role":"assistant","content":"cut \ud83d"}'"#;
    let end = r#"printf '{"type":"result","status":"success"}'"#;
    let w = hosting("gemini", &format!("yes noise | head -n 50000; cat > heard; {reply}; {end}"));
    let prompt = format!("--yolo {}end", "é ".repeat(300_000));
    w.write("task", &prompt);
    assert_has(&w.ok(&["run", "--via", "gemini", "-t", "task", "--wait"]), "cut \u{FFFD}");
    assert!(w.read("heard") == Some(prompt));
}

#[test]
fn a_takeover_holds_back_turns_until_it_exits_even_across_a_restart() {
    let w = hosting("claude", &format!("[[ $1 = --resume ]] && {{ echo \"open on $2\"; hear; exit 7; }}\n{CLAUDE}"));
    let run = w.run(&["--via", "claude"]);
    w.completes(&run);
    let mut terminal = Screen::terminal(w.command(&["takeover", &run]));
    terminal.expect("open on ");
    w.lev(&["takeover", &run]).failed_with(1, "already taken over");
    w.ok(&["daemon", "restart"]);
    w.ok(&["msg", &run, "Again."]);
    assert_has(w.event(&run, "notice")["text"].as_str().unwrap(), "taken over");
    w.wait_until_idle();
    assert_eq!(lines(&w, "args").len(), 2);
    terminal.enter("bye");
    assert_eq!(w.nth_event(&run, "completed", 1)["status"], "complete");
    assert_eq!(lines(&w, "heard")[1], "bye");

    stand_in(&w, "claude", "", LINGER);
    w.ok(&["msg", &run, "More."]);
    w.pid();
    w.lev(&["takeover", &run]).failed_with(1, "in the middle of a turn");
}

#[test]
fn what_the_agent_has_changed_is_shown_and_undone_and_it_is_told() {
    let w = hosting("claude", &format!("echo more >> a; {CLAUDE}"));
    w.write("a", "one\n");
    let run = w.run(&["--via", "claude"]);
    w.completes(&run);
    assert_has(&w.ok(&["diff", &run]), " one\n+more\n");
    w.lev(&["undo", &run, "--to-call", "1", "-y"]).failed_with(2, "--to TURN");
    assert_has(&w.ok(&["undo", &run, "--yes"]), "restore     a\n");
    assert_eq!(w.read("a").unwrap(), "one\n");

    next_turn(&w, &run, 1);
    next_turn(&w, &run, 2);
    let is_told: Vec<_> = lines(&w, "heard").iter().map(|line| line.contains("has put files back")).collect();
    assert_eq!(is_told, [true, false]);
}

#[test]
fn what_the_agent_has_changed_is_not_put_down_to_the_goals_check() {
    let w = hosting("claude", "hear; play claude-tool");
    let run = w.run(&["--via", "claude", "--yolo", "--until", "true"]);
    w.completes(&run);
    assert_has(&w.ok(&["report", &run]), "- `true`: exit 0, as the check of the goal\n");
}
