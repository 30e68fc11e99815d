//! What the chat shows of a turn, and how a turn is steered, stopped and resumed.

use vt100::Color;

use super::*;

#[test]
fn a_reply_is_rendered_as_it_streams_and_a_long_one_reaches_the_scrollback_once() {
    let gate = Gate::default();
    let code: String = (1..=60).map(|number| format!("line {number};\n")).collect();
    let w = World::in_order([vec![
        say("# Title\n\nSome **bold** wo"),
        gate.hold(),
        say(&format!("rds.\n\n```\n{code}```")),
    ]]);
    let mut terminal = chat(&w, &[]);
    terminal.press("Write.\r");
    terminal.expect("  Title\n\n  Some bold wo\n");
    assert!(terminal.cell_of("bold").bold() && !terminal.cell_of("Some").bold());
    gate.open();
    let text = terminal.expect_turns(1);
    let indented: String = code.lines().map(|line| format!("    {line}\n")).collect();
    assert_once(&text, &format!("> Write.\n\n  Title\n\n  Some bold words.\n\n{indented}\n■ done"));
    assert_once(&text, "Title");
    assert_has(&text, "local/scripted · ask · ");
    assert_has(&text, "% context · ");
    assert_lacks(&String::from_utf8_lossy(&terminal.written), "\x1b[?1049h");
}

#[test]
fn calls_are_shown_with_their_results_and_so_are_the_plan_and_children() {
    let plan =
        json!({"steps": [{"content": "Look", "status": "completed"}, {"content": "Mend", "status": "in_progress"}]});
    let w = World::new(move |request| match request.replies() {
        _ if request.task() == "Look around." => vec![say("Nothing there.")],
        0 => vec![call("spawn_agent", json!({"agent": "explorer", "task": "Look around.", "wait": true}))],
        1 => vec![call("update_plan", plan.clone()), call("read_file", json!({"path": "a"}))],
        2 => vec![shell("seq 20; exit 3")],
        3 => vec![write("a")],
        _ => done(),
    });
    w.write("a", "old\n");
    let mut terminal = chat(&w, &["--yolo"]);
    terminal.press("Go.\r");
    let text = terminal.expect_turns(1);
    assert_has(&text, "(Look around.) is complete");
    assert_has(&text, "◆ Plan\n  [x] Look\n  [>] Mend\n");
    assert_has(&text, "● Read a\n    1 line\n");
    assert_has(
        &text,
        "$ seq 20; exit 3\n    … 15 lines before\n    16\n    17\n    18\n    19\n    20\n    exit status 3",
    );
    assert_eq!(terminal.cell_of("-old").fgcolor(), Color::Idx(1));
    assert_eq!(terminal.cell_of("+héllo").fgcolor(), Color::Idx(2));
}

#[test]
fn no_escape_sequence_from_a_model_a_command_or_a_file_name_reaches_the_terminal() {
    let title = "\x1b]0;taken\x07";
    let calls = vec![say(title), shell(r"printf '\033]0;taken\007'"), write(&format!("a{title}"))];
    let w = World::with_replies([calls, done()]);
    let mut terminal = chat(&w, &["--yolo"]);
    terminal.paste(title);
    terminal.press("\r");
    terminal.expect_turns(1);
    w.write(&format!("named{title}"), "");
    terminal.press("@named");
    let text = terminal.expect("❯ named\\u{1b}]0;taken");
    assert!(text.matches("\\u{1b}]0;taken").count() >= 4, "{text}");
    assert_lacks(&String::from_utf8_lossy(&terminal.written), "\x1b]");
}

#[test]
fn a_message_to_a_working_run_is_queued_until_the_model_reads_it() {
    let gate = Gate::default();
    let w = World::in_order([vec![say("Looking."), gate.hold(), call("list_dir", json!({"path": "."}))], done()]);
    let mut terminal = chat(&w, &[]);
    terminal.press("Go.\r");
    terminal.expect("Looking.");
    terminal.press("Use tabs.\r");
    assert_lacks(&terminal.expect("queued: Use tabs."), "> Use tabs.");
    gate.open();
    let text = terminal.expect_turns(1);
    assert_has(&text, "> Use tabs.\n\n  All done.");
    assert_lacks(&text, "queued");
    assert_has(w.model.last().last_text(), "Use tabs.");
}

#[test]
fn esc_stops_a_command_and_keeps_the_conversation_and_the_draft() {
    let w = World::in_order([vec![shell("echo $$ > pid; echo begun | rev; exec tail -f /dev/null")], done()]);
    let mut terminal = chat(&w, &["--yolo"]);
    terminal.press("Go.\rTry again.");
    terminal.expect("    nugeb");
    terminal.press(ESC);
    terminal.expect("■ stopped");
    assert!(!is_alive(w.pid()));
    terminal.press("\r");
    terminal.expect_turns(1);
    assert_eq!((w.model.last().task(), w.model.last().last_text()), ("Go.", "Try again."));
}

#[test]
fn a_failure_is_told_as_one_and_can_be_tried_again() {
    let w = World::in_order([refuse(400, "the moon is wrong"), done()]);
    let mut terminal = chat(&w, &[]);
    terminal.press("Go.\r");
    let text = terminal.expect("/resume tries again");
    assert_has(&text, "■ failed: ");
    assert_has(&text, "moon");
    terminal.press("/resume\r");
    terminal.expect("All done.");
}

#[test]
fn the_step_limit_is_not_called_done() {
    let w = World::with_replies([vec![call("list_dir", json!({"path": "."}))]]);
    w.install("brief", "[stages.work]\navailable_tools = [\"list_dir\"]\nmax_iterations = 1");
    let mut terminal = chat(&w, &["--agent", "brief"]);
    terminal.press("Go.\r");
    assert_lacks(&terminal.expect("■ stopped at its step limit"), "■ done");
}

#[test]
fn a_run_at_its_budget_says_so_and_goes_on_with_a_new_limit() {
    let w = World::with_replies([vec![call("list_dir", json!({"path": "."}))], done()]);
    let mut terminal = chat(&w, &["--max-tokens", "10"]);
    terminal.press("Go.\r");
    assert_has(&terminal.expect("/resume --max-tokens N"), "its limit is 10");
    terminal.press("/resume lots\r");
    terminal.expect("`lots` is not a limit");
    terminal.press("\x171000000\r");
    assert_lacks(&terminal.expect_turns(1), "Paused");
}

#[test]
fn a_run_that_needs_set_up_says_so_and_goes_on_afterwards() {
    let w = World::in_order([refuse(402, "no credit is left"), done()]);
    let mut terminal = chat(&w, &[]);
    terminal.press("Go.\r");
    assert_has(&terminal.expect("Paused · /resume lets it go on"), "credit");
    terminal.press("/resume\r");
    terminal.expect_turns(1);
}

#[test]
fn another_agent_takes_the_turns_and_asks_through_the_chat() {
    let w = World::in_order([]);
    let recording = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/lev-delegate/recordings/claude-approval.jsonl");
    let script = format!("read -r _; sed -n 1,3p '{recording}'; head -n 1 > heard; sed -n '4,$p' '{recording}'");
    w.write("../script", format!("#!/bin/bash\n{script}\n"));
    // A file that this process had open for writing could not be run while another test forks.
    w.sh("install ../script ../agent");
    w.write_config(&format!("[other_agents.claude]\ncommand = {}", json!(w.root.join("agent"))));
    let mut terminal = chat(&w, &["--via", "claude"]);
    terminal.press("Go.\r");
    assert_has(&terminal.expect(UNLOCKED), "│ echo hi > out.txt && cat out.txt");
    terminal.press("y");
    let text = terminal.expect_turns(1);
    assert_has(&text, "> Go.");
    assert_has(&text, "● $ echo hi > out.txt && cat out.txt\n    hi\n");
    assert_has(&w.read("heard").unwrap(), r#""behavior":"allow""#);

    // A new chat after a return is with the same agent, for which no provider is needed.
    let mut again = lev(&w, &["-c"]);
    again.expect_turns(1);
    again.press("/new\r");
    again.expect("a new chat");
    assert_eq!(runs(&w).iter().map(|run| &run["agent_name"]).collect::<Vec<_>>(), ["claude", "claude"]);
}
