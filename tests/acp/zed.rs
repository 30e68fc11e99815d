//! What an editor's own capabilities add: its buffers, forms and terminals.

use crate::harness::*;

const READ: &str = "fs/read_text_file";
const WRITE: &str = "fs/write_text_file";

fn zed(w: &World, flags: &[&str]) -> (Editor, String) {
    let files = json!({"readTextFile": true, "writeTextFile": true});
    let mut editor = Editor::able_to(
        w,
        flags,
        json!({"fs": files, "elicitation": {"form": {}}, "_meta": {"terminal_output": true}}),
    );
    let session = editor.new_session(w);
    (editor, session)
}

/// Waits for the bridge's `nth` request, replies to it, and returns its parameters.
#[track_caller]
fn serve(editor: &mut Editor, method: &str, nth: u64, result: Value) -> Value {
    let request = editor.asked(method, nth);
    editor.send(json!({"id": request["id"], "result": result}));
    request["params"].clone()
}

#[test]
fn reads_and_edits_go_through_the_editors_buffer() {
    let edit = call("edit_file", json!({"path": "a", "old_str": "unsaved", "new_str": "edited"}));
    let w = World::with_replies([vec![call("read_file", json!({"path": "a", "start_line": 2})), edit], done()]);
    w.write("a", "on disk");
    let (mut editor, session) = zed(&w, &["--yolo"]);
    let turn = editor.prompt(&session, "Go.");
    for nth in 1..=3 {
        assert_eq!(
            serve(&mut editor, READ, nth, json!({"content": "one\nunsaved\n"}))["path"],
            json!(w.work.join("a"))
        );
    }
    assert_eq!(serve(&mut editor, WRITE, 4, Value::Null)["content"], "one\nedited\n");
    editor.stop_reason(&turn);
    assert_eq!(
        (w.model.last().results(), w.read("a").unwrap()),
        (vec!["unsaved\n".into(), "made 1 replacement in a".into()], "on disk".into())
    );
}

#[test]
fn a_write_that_the_editor_refuses_fails_and_one_that_it_leaves_behind_goes_to_the_disk() {
    let w = World::with_replies([vec![write("refused"), write("left")], done()]);
    let mut editor = Editor::able_to(&w, &["--yolo"], json!({"fs": {"writeTextFile": true}}));
    let session = editor.new_session(&w);
    editor.prompt(&session, "Go.");
    editor.asked(WRITE, 1);
    editor.send(json!({"id": 1, "error": {"code": -32603, "message": "read-only project"}}));
    editor.asked(WRITE, 2);
    drop(editor);
    w.completes(&session);
    assert_has(&w.model.last().results()[0], "the editor refused: read-only project");
    assert_eq!((w.read("refused"), w.read("left")), (None, Some("héllo\n".into())));
}

#[test]
fn a_client_side_call_that_outlasts_its_lease_goes_on_without_the_client() {
    let w = World::with_replies([vec![call("read_file", json!({"path": "a"}))], done()]);
    w.write("a", "on disk");
    let _daemon = w.daemon(&[]);
    let (mut control, mut provider) = (w.control(), w.control());
    let run = control.ok(json!({"op": "spawn", "workdir": w.work}))["run_ids"][0].as_str().unwrap().to_owned();
    provider.ok(json!({"op": "provide", "run": run, "tools": ["read_text_file"]}));
    control.ok(json!({"op": "message", "run": run, "text": "Go."}));
    let lease = provider.frame().unwrap()["client_call"]["lease"].clone();
    w.completes(&run);
    assert_eq!(
        control.error_code(json!({"op": "fulfil", "lease": lease, "outcome": {"result": {"content": "late"}}})),
        "lease_expired"
    );
    assert_eq!(w.model.last().results(), ["on disk"]);
}

#[test]
fn cancel_does_not_wait_for_an_editor_that_owes_a_file() {
    let w = World::with_replies([vec![call("read_file", json!({"path": "a"}))], done()]);
    let (mut editor, session) = zed(&w, &[]);
    let turn = editor.prompt(&session, "Go.");
    editor.asked(READ, 1);
    editor.cancel(&session);
    assert_eq!(editor.stop_reason(&turn), "cancelled");
    assert_has(&editor.story(), "$/cancel_request");
}

#[test]
fn questions_are_forms_within_the_turn() {
    let questions = vec![
        call("ask_user_choice", json!({"prompt": "Which?", "options": ["2", "1"]})),
        call("ask_user_confirm", json!({"prompt": "Sure?"})),
        call("ask_user_text", json!({"prompt": "Name?"})),
    ];
    let w = World::with_replies([questions, done()]);
    let (mut editor, session) = zed(&w, &[]);
    let turn = editor.prompt(&session, "Go.");
    let form = serve(&mut editor, "elicitation/create", 1, json!({"action": "accept", "content": {"answer": "1"}}));
    assert_eq!(
        (&form["message"], &form["requestedSchema"]["properties"]["answer"]["enum"]),
        (&json!("Which?"), &json!(["2", "1"]))
    );
    serve(&mut editor, "elicitation/create", 2, json!({"action": "accept", "content": {"answer": false}}));
    serve(&mut editor, "elicitation/create", 3, json!({"action": "decline"}));
    assert_eq!(editor.stop_reason(&turn), "end_turn");
    assert_eq!(w.model.last().results(), ["1", "no", "[denied] the user declined to answer"]);
}

#[test]
fn a_commands_output_is_live_with_a_terminal_and_without() {
    let w = World::with_replies([vec![shell("echo early; cat gate; exit 3")], done()]);
    assert_eq!(finish(w.program("mkfifo", &["gate"])).code, Some(0));
    for (mut editor, session) in [zed(&w, &["--yolo"]), Editor::open(&w, &["--yolo"])] {
        let turn = editor.prompt(&session, "Go.");
        let live =
            editor.expect(|frame| frame["params"]["update"].to_string().contains("early\\n"))["params"]["update"]
                .clone();
        w.write("gate", "");
        editor.stop_reason(&turn);
        let (announced, last) = (editor.updates("tool_call")[0], *editor.updates("tool_call_update").last().unwrap());
        assert_eq!((&live["status"], &last["status"]), (&Value::Null, &json!("failed")));
        if announced["content"][0]["type"] == "terminal" {
            assert_eq!(
                live["_meta"]["terminal_output"],
                json!({"terminal_id": announced["content"][0]["terminalId"], "data": "early\n"})
            );
            assert_eq!(last["_meta"]["terminal_exit"]["exit_code"], 3);
        } else {
            assert_eq!(live["content"][0]["content"]["text"], "```\nearly\n```");
        }
    }
}

#[test]
fn a_cancelled_edit_does_not_write_the_disks_text_over_the_buffer() {
    let w =
        World::with_replies([vec![call("edit_file", json!({"path": "a", "old_str": "a", "new_str": "b"}))], done()]);
    w.write("a", "a on disk");
    let (mut editor, session) = zed(&w, &["--yolo"]);
    let turn = editor.prompt(&session, "Go.");
    serve(&mut editor, READ, 1, json!({"content": "a"}));
    editor.asked(READ, 2);
    editor.cancel(&session);
    assert_eq!(
        (editor.stop_reason(&turn), editor.story().contains(WRITE), w.read("a").unwrap()),
        ("cancelled".into(), false, "a on disk".into())
    );
}

#[test]
fn what_was_typed_during_an_approval_is_not_overwritten() {
    let w = World::with_replies([vec![write("a")], done()]);
    let (mut editor, session) = zed(&w, &[]);
    let turn = editor.prompt(&session, "Go.");
    serve(&mut editor, READ, 1, json!({"content": "old"}));
    let request = editor.asked(super::PERMISSION, 2);
    editor.choose(&request, "allow_once");
    serve(&mut editor, READ, 3, json!({"content": "old, and more"}));
    let again = editor.asked(super::PERMISSION, 4);
    assert_has(&again.to_string(), "old, and more");
    editor.choose(&again, "reject_once");
    editor.stop_reason(&turn);
    assert_has(&w.model.last().results()[0], "declined");
}
