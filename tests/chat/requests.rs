//! Approvals and questions, and the keys that must not answer them.

use super::*;

/// A chat that has been given a task, and whose first request takes keys.
fn asked(w: &World, flags: &[&str], first_choice: &str) -> Terminal {
    let mut terminal = chat(w, flags);
    terminal.press("Go.\r");
    terminal.expect(first_choice);
    terminal
}

fn open_requests(w: &World) -> usize {
    w.control().ok(json!({"op": "requests"}))["items"].as_array().unwrap().len()
}

#[test]
fn one_key_approves_once_or_for_the_run_or_denies_with_or_without_a_reason() {
    let steps = ["touch a", "touch b", "touch c", "mkdir d", "mkdir e"].map(|line| vec![shell(line)]);
    let w = World::new(move |request| steps.get(request.replies()).cloned().unwrap_or(done()));
    let mut terminal = asked(&w, &[], UNLOCKED);
    terminal.expect("a  Yes, always in this project");
    for (keys, next) in [("y", "│ touch b"), ("r", "│ mkdir d"), ("n", "│ mkdir e")] {
        terminal.press(keys);
        terminal.wait_until(next, |text| text.contains(next) && text.contains(UNLOCKED));
    }
    terminal.press("dnot yet\r");
    let text = terminal.expect_turns(1);
    assert_has(&text, "approved for the run by lev chat");
    assert_has(&text, "denied by lev chat: not yet");
    assert_eq!(w.sh("ls"), "a\nb\nc\n");
    assert_has(&w.model.last().results()[4], "not yet");
}

#[test]
fn a_diff_that_is_taller_than_the_screen_is_shown_whole_and_once() {
    let content: String = (1..=100).map(|number| format!("row {number}.\n")).collect();
    let w = World::with_replies([vec![call("write_file", json!({"path": "a", "content": content}))], done()]);
    let mut terminal = asked(&w, &[], UNLOCKED);
    terminal.press("\r");
    let text = terminal.expect_turns(1);
    assert_once(&text, &content.lines().map(|line| format!("  │ +{line}\n")).collect::<String>());
    assert_once(&text, "+row 1.");
}

#[test]
fn keys_that_were_meant_for_a_message_or_pasted_answer_nothing() {
    let gate = Gate::default();
    let w = World::with_replies([vec![gate.hold(), write("a")], done()]);
    let mut terminal = chat(&w, &[]);
    terminal.press("Go.\rok, ");
    terminal.expect("› ok,");
    gate.open();
    terminal.expect("Tab goes to the question");
    terminal.press("yarn");
    terminal.expect("› ok, yarn");
    // The editor is empty for a moment, but the typing goes on.
    terminal.press("\x15y");
    terminal.expect("› y\n");
    terminal.press("\x7f");
    assert_has(&terminal.expect("Type to steer"), "Tab goes to the question");
    terminal.press("\t");
    terminal.expect(UNLOCKED);
    terminal.paste("y\n");
    terminal.expect("› y\n");
    assert_eq!((open_requests(&w), w.read("a")), (1, None));

    terminal.press("\t");
    terminal.expect(UNLOCKED);
    terminal.press("y");
    assert_has(&terminal.expect_turns(1), "› y\n");
    assert_eq!(w.read("a").unwrap(), "héllo\n");
}

#[test]
fn a_key_that_is_pressed_twice_does_not_answer_the_next_request() {
    let w = World::with_replies([vec![shell("touch a"), shell("mkdir b")], done()]);
    let mut terminal = asked(&w, &[], UNLOCKED);
    terminal.press("y");
    assert_lacks(&terminal.expect("│ mkdir b"), UNLOCKED);
    terminal.press("\ry");
    terminal.expect("› y\n");
    assert_eq!((open_requests(&w), w.sh("ls").contains('b')), (1, false));
    terminal.press("\x7f");
    terminal.expect(UNLOCKED);
}

#[test]
fn a_request_that_is_settled_elsewhere_goes_and_says_by_whom() {
    let w = World::with_replies([vec![write("a")], done()]);
    let mut terminal = asked(&w, &[], UNLOCKED);
    w.ok(&["respond", &w.request(&newest_run(&w), 0), "--deny"]);
    assert_lacks(&terminal.expect("denied by lev respond"), "y  Yes");
}

#[test]
fn a_question_takes_text_a_choice_or_a_yes() {
    let w = World::with_replies([
        vec![call("ask_user_text", json!({"prompt": "Which name?"}))],
        vec![call("ask_user_choice", json!({"prompt": "Which colour?", "options": ["red", "green", "blue"]}))],
        vec![call("ask_user_confirm", json!({"prompt": "Sure?"}))],
        done(),
    ]);
    let mut terminal = asked(&w, &[], "Enter answers");
    terminal.press("nora\r");
    terminal.expect("❯ 1  red");
    terminal.press(&format!("{DOWN}\r"));
    terminal.expect(UNLOCKED);
    terminal.press("y");
    let text = terminal.expect_turns(1);
    assert_has(&text, "│ Which name?\n  answered by lev chat: nora");
    let results = w.model.last().results();
    for (result, answer) in results.iter().zip(["nora", "green", "yes"]) {
        assert_has(&result.to_lowercase(), answer);
    }
}

#[test]
fn a_checkpoints_document_is_edited_in_place() {
    let w = World::new(|request| vec![say(&format!("Draft {}.", request.number))]);
    let stages = r#"
        [context.regions]
        plan = { kind = "pinned" }
        [stages.plan]
        mode = "interactive_points"
        [[stages.plan.interaction_points]]
        name = "approval"
        prompt = "Good?"
        style = "multiple_choice"
        options = ["Go", "Edit"]
        edit_options = ["Edit"]
        document_region = "plan"
        [stages.build]"#;
    w.install("planner", stages);
    let mut terminal = asked(&w, &["--agent", "planner"], "❯ 1  Go");
    terminal.press("2");
    terminal.expect("❯ e  Edit it");
    terminal.press("e Amended.\r");
    terminal.expect("❯ 1  Go");
    terminal.press("1");
    terminal.expect_turns(1);
    assert_has(&w.model.last().raw, "Draft 0. Amended.");
}

#[test]
fn a_project_is_trusted_from_the_chat() {
    let w = World::with_replies([done()]);
    w.unnudged("[context.regions]\nstamp = { kind = \"pinned\", seed = { command = \"echo seeded\" } }\n[stages.work]");
    let mut terminal = asked(&w, &[], "❯ y  Yes, trust it");
    assert_has(&terminal.expect("Let this project act?"), "echo seeded");
    terminal.press("y");
    terminal.expect_turns(1);
    assert_has(w.model.last().system(), "seeded");
}

#[test]
fn the_call_of_another_clients_tool_is_left_to_that_client() {
    let w = World::in_order([vec![call("look", json!({}))], done()]);
    let mut terminal = chat(&w, &[]);
    let run = newest_run(&w);
    w.control().ok(json!({"op": "message", "run": run, "text": "Look.", "client_tools": [{"name": "look"}]}));
    assert_has(&terminal.expect("Waiting for another client's tool"), "Type to steer");
    w.ok(&["respond", &w.request(&run, 0), "a cat"]);
    terminal.expect_turns(1);
}

#[test]
fn one_key_approves_for_always_in_the_project() {
    let w = World::with_replies([vec![shell("mkdir -p a")], done()]);
    let mut terminal = asked(&w, &[], UNLOCKED);
    terminal.press("a");
    terminal.expect_turns(1);
    w.completes(&w.run(&[]));
}

#[test]
fn a_projects_set_up_is_asked_about_once_and_its_commands_work() {
    let w = echoing();
    w.write(".claude/commands/greet.md", "Hello, !`echo world`.");
    let mut terminal = chat(&w, &[]);
    terminal.press("/greet \r");
    assert_has(&terminal.expect(UNLOCKED), "echo world");
    terminal.press("y");
    assert_lacks(&terminal.expect_turns(1), "not trusted");
    terminal.press("/greet \r");
    assert_eq!(terminal.expect_turns(2).matches("Hello, world.").count(), 2);
}

#[test]
fn a_request_is_printed_again_on_a_cleared_screen_and_a_tall_one_says_that_it_is() {
    let w = World::with_replies([vec![shell(&format!("rm -f victim{}ls", "\n".repeat(80)))], done()]);
    let mut terminal = asked(&w, &[], UNLOCKED);
    terminal.expect("scroll up for its start: ");
    terminal.press("\x0c");
    terminal.wait_until("the request again", |text| text.matches("│ ls").count() > 0 && text.contains(UNLOCKED));
    assert_eq!(open_requests(&w), 1);
}
