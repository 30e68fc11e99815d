//! The protocol's own rules. Framing, encoding and the schema are checked on every line of every test.

use crate::harness::*;

#[test]
fn any_version_gets_version_1_and_any_id_comes_back() {
    let w = World::with_replies([done()]);
    let mut editor = Editor::start(&w, &[]);
    for (id, version) in [(json!(0), 1), (json!("é"), 65535)] {
        let params = json!({"protocolVersion": version, "info": {}, "clientCapabilities": {}});
        editor.send(json!({"id": id, "method": "initialize", "params": params}));
        let result = editor.reply(&id)["result"].clone();
        assert_eq!(
            (&result["protocolVersion"], &result["agentInfo"]["name"], &result["authMethods"]),
            (&json!(1), &json!("lev"), &json!([]))
        );
    }
    assert_ne!(editor.new_session(&w), editor.new_session(&w));
}

#[test]
fn notifications_get_no_reply_and_unknown_requests_get_one() {
    let w = World::with_replies([done()]);
    let (mut editor, session) = Editor::open(&w, &[]);
    editor.cancel(&session);
    for method in ["_custom", "$/cancel_request", "mcp/message", "session/cancel", "initialized"] {
        editor.send(json!({"method": method, "params": {"requestId": 99}}));
    }
    for method in ["_custom", "authenticate", "session/fork", "session/archive"] {
        assert_eq!(editor.call(method, json!({}))["error"]["code"], -32601);
    }
    let prompt = json!({"prompt": [{"type": "text", "text": "Hi."}], "_meta": {"x": 1}});
    assert_eq!(editor.about(&session, "session/prompt", prompt)["result"]["stopReason"], "end_turn");
    assert_eq!(editor.frames.iter().filter(|frame| frame["method"].is_null()).count(), 7);
}

#[test]
fn a_plain_client_gets_nothing_that_it_did_not_advertise() {
    let plan = call("update_plan", json!({"steps": [{"content": "Look", "status": "in_progress"}]}));
    let think = Step::Delta(json!({"reasoning": "Hm."}));
    let w = World::with_replies([
        vec![think, plan, write("a"), call("read_file", json!({"path": "a"})), shell("true")],
        done(),
    ]);
    let (mut editor, session) = Editor::open(&w, &["--yolo"]);
    editor.turn(&session, "Go on.\nAnd more.");
    assert_eq!(
        editor.story(),
        "result available_commands_update session_info_update agent_thought_chunk usage_update plan \
         tool_call tool_call_update tool_call tool_call_update tool_call tool_call_update agent_message_chunk usage_update result"
    );
    assert_eq!(
        editor.updates("plan")[0]["entries"],
        json!([{"content": "Look", "priority": "medium", "status": "in_progress"}])
    );
    assert_eq!(editor.updates("session_info_update")[0]["title"], "Go on.…");
    let calls: Vec<_> = editor
        .updates("tool_call")
        .iter()
        .map(|it| json!([it["kind"], it["title"], it["locations"][0]["path"]]))
        .collect();
    let path = w.work.join("a");
    assert_eq!(
        calls,
        [json!(["edit", "Create a", path]), json!(["read", "Read a", path]), json!(["execute", "true", null])]
    );
    let text = json!(editor.frames).to_string();
    assert!(
        !text.contains("terminal")
            && editor.frames.iter().all(|it| it["params"].is_null() || it["params"]["sessionId"] == session)
    );
}

#[test]
fn cancel_request_ends_only_the_prompt_that_it_names_and_nothing_follows_the_result() {
    let w = World::with_replies([vec![say("Half"), Gate::default().hold()], done()]);
    let (mut editor, session) = Editor::open(&w, &[]);
    let prompts = ["One.", "Two.", "Three."].map(|text| editor.prompt(&session, text));
    editor.expect_text("Half");
    for id in [&prompts[1], &prompts[0]] {
        editor.send(json!({"method": "$/cancel_request", "params": {"requestId": id}}));
    }
    assert_eq!(prompts.map(|id| editor.stop_reason(&id)), ["cancelled", "cancelled", "end_turn"]);
    editor.catch_up();
    assert!(
        editor.story().ends_with("agent_message_chunk result agent_message_chunk usage_update result"),
        "{}",
        editor.story()
    );
    assert!(!w.model.last().raw.contains("Two."));
}

#[test]
fn each_ending_has_its_own_stop_reason() {
    let w = World::new(|request| match request.with_role("user")[0]["content"].as_str().unwrap() {
        "length" => vec![say("x"), Step::Finish("length")],
        "filter" => vec![Step::Finish("content_filter")],
        _ => vec![call("list_dir", json!({}))],
    });
    w.blueprint("[stages.work]\navailable_tools = [\"list_dir\"]\nmax_iterations = 5");
    let mut editor = Editor::able_to(&w, &[], json!({}));
    let reasons = ["length", "filter", "loop"].map(|text| {
        let session = editor.new_session(&w);
        editor.turn(&session, text)
    });
    assert_eq!(reasons, ["max_tokens", "refusal", "max_turn_requests"]);
}

#[test]
fn unknown_sessions_and_values_have_their_own_codes() {
    let w = World::with_replies([done()]);
    let (mut editor, session) = Editor::open(&w, &[]);
    let params = json!({"cwd": w.work, "prompt": [], "modeId": "ask", "configId": "mode", "value": "ask"});
    for method in ["prompt", "set_mode", "set_config_option", "load", "resume"] {
        // A prefix would do on the command line, but here it names nothing.
        let error = editor.about(&session[..10], &format!("session/{method}"), params.clone())["error"].clone();
        assert_eq!((&error["code"], &error["data"]["sessionId"]), (&json!(-32002), &json!(session[..10])), "{method}");
    }
    let refused = [
        ("session/set_mode", json!({"modeId": "wild"})),
        ("session/set_config_option", json!({"configId": "colour", "value": "ask"})),
        ("session/set_config_option", json!({"configId": "model", "value": "local/other"})),
        ("session/list", json!({"cursor": "made-up"})),
        ("session/load", json!({"cwd": w.root})),
        ("session/prompt", json!({"prompt": [{"type": "audio", "mimeType": "audio/wav", "data": ""}]})),
    ];
    for (method, params) in refused {
        assert_eq!(editor.about(&session, method, params)["error"]["code"], -32602, "{method}");
    }
}
