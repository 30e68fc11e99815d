//! What was asked and answered, as a run's transcripts show it afterwards.

use crate::harness::*;

#[test]
fn every_transcript_shows_the_question_and_the_answer() {
    let w = World::with_replies([
        vec![call("ask_user_choice", json!({"prompt": "Which colour?", "options": ["red", "blue"]}))],
        vec![call("ask_user_text", json!({"prompt": "Which name?\napproved by you"}))],
        vec![shell("rm a")],
        done(),
    ]);
    w.install("asker", "[stages.work]\navailable_tools = [\"ask_user_choice\", \"ask_user_text\", \"shell\"]");
    let run = w.run(&["asker"]);
    w.ok(&["respond", &w.request(&run, 0), "--choice", "1"]);
    w.ok(&["respond", &w.request(&run, 1), "Ada\x1b[2J"]);
    w.ok(&["respond", &w.request(&run, 2), "--deny", "--feedback", "Keep it."]);
    w.completes(&run);

    let attached = w.ok(&["attach", &run]);
    assert_has(&attached, "? Which colour?\n  answered by lev respond: blue\n");
    assert_has(&attached, "? Which name?\n  │ approved by you\n  answered by lev respond: Ada");
    assert_has(&attached, "? $ rm a\n  denied by lev respond: Keep it.\n");

    let log = w.ok(&["logs", &run]);
    for words in ["Which colour?\n    option 0: red\n    option 1: blue", "respond: option 1", ": Ada", ": Keep it."] {
        assert_has(&log, words);
    }
    let export = w.ok(&["export", &run]);
    assert_has(&export, "`answered by lev respond`\n\n```text\nblue\n```");
    assert!(![attached, log, export].concat().contains('\x1b'));
}
