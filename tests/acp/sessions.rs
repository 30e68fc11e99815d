//! Loading, listing and closing sessions, and what can be set in them.

use super::PERMISSION;
use crate::harness::*;

fn listed(editor: &mut Editor, params: Value) -> Vec<Value> {
    editor.call("session/list", params)["result"]["sessions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["sessionId"].clone())
        .collect()
}

#[test]
fn load_replays_both_sides_before_its_result_and_resume_replays_nothing() {
    let w = World::with_replies([vec![say("Looking."), call("list_dir", json!({}))], done()]);
    let run = w.run(&[]);
    w.completes(&run);
    let past = "user_message_chunk session_info_update agent_message_chunk usage_update tool_call tool_call_update \
                agent_message_chunk usage_update";
    for (method, story) in [("session/load", format!("result {past} result")), ("session/resume", "result".into())] {
        let mut editor = Editor::able_to(&w, &[], json!({}));
        editor.about(&run, method, json!({"cwd": w.work}));
        assert_eq!(editor.story(), story);
        assert_eq!(editor.turn(&run, method), "end_turn");
    }
    assert_eq!(w.model.last().with_role("user").len(), 3);
}

#[test]
fn a_run_from_the_terminal_is_picked_up_with_its_open_request_and_followed_live() {
    let gate = Gate::default();
    let w = World::with_replies([vec![write("a"), write("b")], vec![say("Nearly "), gate.hold(), say("done.")]]);
    let run = w.run(&[]);
    w.ok(&["respond", &w.request(&run, 0), "--approve"]);
    w.request(&run, 1);
    let mut first = Editor::able_to(&w, &[], json!({}));
    first.about(&run, "session/load", json!({"cwd": w.work}));
    let request = first.asked(PERMISSION, 1);
    assert_eq!(request["params"]["toolCall"]["title"], "Create b");
    first.choose(&request, "allow_once");
    first.expect_text("Nearly ");

    let mut second = Editor::able_to(&w, &[], json!({}));
    second.about(&run, "session/load", json!({"cwd": w.work}));
    gate.open();
    first.expect_text("done.");
    assert_eq!(first.text(), "Nearly done.");
    second.expect_text("The run has finished.");
    let text = second.text();
    let paragraphs: Vec<_> = text.lines().filter(|line| !line.is_empty()).collect();
    assert_has(paragraphs[0], "This run is still at work.");
    assert_eq!(paragraphs[1..], ["Nearly done.", "The run has finished."]);
}

#[test]
fn the_list_is_paged_and_filtered_and_a_deleted_session_is_gone() {
    let w = World::with_replies([done()]);
    w.ok(&["run", "-t", &"A long title. ".repeat(9), "--count", "300", "--wait"]);
    let (mut editor, session) = Editor::open(&w, &[]);
    let next = editor.call("session/list", json!({"cwd": w.work}))["result"]["nextCursor"].clone();
    let all = [listed(&mut editor, json!({})), listed(&mut editor, json!({"cursor": next}))].concat();
    assert_eq!(
        (all.iter().collect::<std::collections::HashSet<_>>().len(), all.len(), next.is_string()),
        (301, 301, true)
    );
    assert_eq!(listed(&mut editor, json!({"cwd": "/unused"})), [""; 0]);

    editor.turn(&session, "Hi.");
    for id in [&session, &session, "unknown", "coder"] {
        assert_eq!(editor.about(id, "session/delete", json!({}))["result"], json!({}));
    }
    w.ok(&["daemon", "restart"]);
    assert!(!listed(&mut editor, json!({})).contains(&json!(session)) && !w.run_file(&session, "").exists());
    assert_eq!(editor.about(&session, "session/load", json!({"cwd": w.work}))["error"]["code"], -32002);
    assert_eq!(w.json(&["ps", "--all"])["finished"].as_array().unwrap().len(), 300);
}

#[test]
fn close_cancels_the_turn_unless_the_session_was_detached() {
    let gate = Gate::default();
    let w = World::with_replies([vec![gate.hold(), say("All done.")]]);
    let (mut editor, closed) = Editor::open(&w, &[]);
    let detached = editor.new_session(&w);
    let turns = [editor.prompt(&closed, "Go."), editor.prompt(&detached, "Go.")];
    w.model.wait_for(2);
    assert_eq!(editor.turn(&detached, "/detach"), "end_turn");
    for session in [&closed, &detached, &closed, "unknown"] {
        assert_eq!(editor.about(session, "session/close", json!({}))["result"], json!({}));
    }
    assert_eq!(
        (turns.map(|id| editor.stop_reason(&id)), w.meta(&closed)["status"].clone()),
        (["cancelled"; 2].map(String::from), json!("cancelled"))
    );
    let late = editor.prompt(&closed, "More.");
    assert_eq!(editor.reply(&late)["error"]["code"], -32002);
    gate.open();
    w.completes(&detached);
}

#[test]
fn plan_mode_changes_nothing_and_keeps_the_prompts_prefix() {
    let w = World::new(
        |request| if request.number % 2 == 0 { vec![write("a"), shell("touch b"), shell("ls")] } else { done() },
    );
    let (mut editor, session) = Editor::open(&w, &["--allow", "shell"]);
    assert_eq!(editor.about(&session, "session/set_mode", json!({"modeId": "plan"}))["result"], json!({}));
    editor.turn(&session, "Plan it.");
    let planned = w.model.last();
    assert_eq!(
        planned.results().iter().map(|it| it.contains("plan mode is on")).collect::<Vec<_>>(),
        [true, true, false]
    );
    assert_eq!(
        (w.read("a"), w.read("b"), editor.updates("current_mode_update")[0]["currentModeId"].clone()),
        (None, None, json!("plan"))
    );

    let set = editor.about(&session, "session/set_config_option", json!({"configId": "mode", "value": "yolo"}));
    assert_eq!(set["result"]["configOptions"][0]["currentValue"], "yolo");
    editor.turn(&session, "Do it.");
    let before = planned.body["messages"].as_array().unwrap();
    let after = w.model.last().body;
    assert!(after["messages"].as_array().unwrap().starts_with(before) && after["tools"] == planned.body["tools"]);
    assert!(w.read("a").is_some() && w.read("b").is_some());
}

#[test]
fn switching_to_plan_mode_refuses_the_call_that_is_waiting() {
    let w = World::with_replies([vec![write("a")], done()]);
    let (mut editor, session) = Editor::open(&w, &[]);
    let turn = editor.prompt(&session, "Go.");
    let request = editor.asked(PERMISSION, 1);
    editor.about(&session, "session/set_mode", json!({"modeId": "plan"}));
    editor.choose(&request, "allow_once");
    assert_eq!((editor.stop_reason(&turn), w.read("a")), ("end_turn".into(), None));
}

#[test]
fn the_mode_and_the_model_are_kept_by_the_daemon() {
    let w = World::with_replies([done()]);
    w.write_config(&format!(
        "[model_providers.local]\nbase_url = \"{}\"\nmodels = [\"small\", \"large\"]",
        w.model.url
    ));
    let (mut editor, session) = Editor::open(&w, &[]);
    editor.turn(&session, "One.");
    editor.about(&session, "session/set_config_option", json!({"configId": "model", "value": "local/large"}));
    editor.about(&session, "session/set_mode", json!({"modeId": "plan"}));
    w.ok(&["daemon", "restart"]);
    let mut later = Editor::able_to(&w, &[], json!({}));
    let result = later.about(&session, "session/resume", json!({"cwd": w.work}))["result"].clone();
    assert_eq!(
        [&result["modes"]["currentModeId"], &result["configOptions"][1]["currentValue"]],
        ["plan", "local/large"]
    );
    later.turn(&session, "Two.");
    assert_eq!(w.model.requests().iter().map(|it| it.body["model"].clone()).collect::<Vec<_>>(), ["small", "large"]);
}

#[test]
fn reject_always_denies_later_calls_of_the_kind_unasked() {
    let w = World::with_replies([vec![write("a"), write("b")], done()]);
    let (mut editor, session) = Editor::open(&w, &[]);
    let turn = editor.prompt(&session, "Go.");
    let request = editor.asked(PERMISSION, 1);
    let kinds: Vec<_> = request["params"]["options"].as_array().unwrap().iter().map(|it| it["kind"].clone()).collect();
    assert_eq!(kinds, ["allow_once", "allow_always", "allow_always", "reject_once", "reject_always"]);
    editor.choose(&request, "reject_always");
    assert_eq!((editor.stop_reason(&turn), w.read("b")), ("end_turn".into(), None));
    assert_has(&w.model.last().results()[1], "for the rest of this run");
}

#[test]
fn compact_puts_a_summary_in_place_of_all_but_the_users_words() {
    let w =
        World::new(|request| vec![say(["Long answer.", "Second answer.", "The gist.", "All done."][request.number])]);
    let (mut editor, session) = Editor::open(&w, &[]);
    let early = editor.prompt(&session, "/compact");
    assert_has(editor.reply(&early)["error"]["message"].as_str().unwrap(), "nothing to compact");
    for text in ["The task.", "Second question.", "/compact", "Go on."] {
        assert_eq!(editor.turn(&session, text), "end_turn");
    }
    let summary = "[System] The conversation since the first message, in summary:\nThe gist.";
    assert_eq!(
        w.model.last().body["messages"].as_array().unwrap()[1..],
        [
            json!({"role": "user", "content": format!("The task.\n\n{summary}\n\n[System] The user said earlier:\nSecond question.\n\nGo on.")})
        ]
    );
}

#[test]
fn region_markers_fill_the_blueprints_inputs() {
    let w = World::with_replies([done()]);
    w.blueprint("[context.regions]\nnotes = { kind = \"pinned\", seed = \"spec\", required = true }\n[stages.work]");
    let (mut editor, session) = Editor::open(&w, &[]);
    let lacking = editor.prompt(&session, "Build it.");
    assert_has(editor.reply(&lacking)["error"]["message"].as_str().unwrap(), "---region:spec---");
    editor.turn(
        &session,
        "Build it.\r\n ---region:spec--- \r\nBlue.\r\n---region:unknown---\nIgnored.\n---end-regions---\nDropped.",
    );
    let last = w.model.last();
    assert!(last.with_role("system")[0]["content"].as_str().unwrap().ends_with("## notes\nBlue."));
    assert_eq!(last.with_role("user")[0]["content"], "Build it.");
}

#[test]
fn a_prompt_that_was_sent_before_a_question_does_not_answer_it() {
    let gate = Gate::default();
    let w = World::with_replies([vec![gate.hold(), call("ask_user_confirm", json!({"prompt": "Drop it?"}))], done()]);
    let (mut editor, session) = Editor::open(&w, &[]);
    let turns = [editor.prompt(&session, "Go."), editor.prompt(&session, "yes")];
    editor.catch_up();
    gate.open();
    assert_eq!(turns.map(|id| editor.stop_reason(&id)), ["end_turn"; 2]);
    editor.turn(&session, "no");
    assert_eq!(
        (w.model.last().results(), w.model.last().with_role("user")[1]["content"].clone()),
        (vec!["no".into()], json!("yes"))
    );
    let mut later = Editor::able_to(&w, &[], json!({}));
    later.about(&session, "session/load", json!({"cwd": w.work}));
    assert_eq!(
        (later.text().contains("Drop it?"), later.updates("user_message_chunk")[2]["content"]["text"].clone()),
        (true, json!("no"))
    );
}

#[test]
fn a_cancelled_compaction_and_a_refused_prompt_leave_no_trace_in_the_conversation() {
    let w = World::new(|request| match request.number {
        1 => vec![say("In summ"), Gate::default().hold()],
        2 => vec![Step::Finish("content_filter")],
        _ => done(),
    });
    let (mut editor, session) = Editor::open(&w, &[]);
    editor.turn(&session, "One.");
    let compaction = editor.prompt(&session, "/compact");
    w.model.wait_for(2);
    editor.cancel(&session);
    assert_eq!(
        [editor.stop_reason(&compaction), editor.turn(&session, "Bad."), editor.turn(&session, "Two.")],
        ["cancelled", "refusal", "end_turn"]
    );
    let messages = w.model.last().body["messages"].as_array().unwrap().clone();
    assert_eq!(messages[1..].iter().map(|it| it["content"].clone()).collect::<Vec<_>>(), ["One.", "All done.", "Two."]);
}

#[test]
fn a_resumed_run_shows_its_open_call_to_its_end_and_says_when_it_fails() {
    let w = World::with_replies([vec![write("a")], refuse(400, "no more")]);
    let run = w.run(&[]);
    w.request(&run, 0);
    let mut editor = Editor::able_to(&w, &[], json!({}));
    editor.about(&run, "session/resume", json!({"cwd": w.work}));
    let request = editor.asked(PERMISSION, 1);
    editor.choose(&request, "allow_once");
    editor.expect_text("no more");
    assert_eq!(
        (editor.updates("tool_call").len(), editor.updates("tool_call_update")[1]["status"].clone()),
        (1, json!("completed"))
    );
}

#[test]
fn a_waiting_prompt_reaches_the_run_when_the_editor_goes() {
    let gate = Gate::default();
    let w = World::with_replies([vec![gate.hold(), say("All done.")]]);
    let (mut editor, session) = Editor::open(&w, &[]);
    editor.prompt(&session, "One.");
    w.model.wait_for(1);
    editor.prompt(&session, "Two.");
    editor.process.0.stdin.take();
    editor.process.exit_code();
    gate.open();
    w.completes(&session);
    assert_has(&w.model.last().raw, "Two.");
}
