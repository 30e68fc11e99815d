//! The command line, on a terminal.

use rustix::process::Signal;

use crate::harness::*;

fn run(w: &World, flags: &[&str]) -> Screen {
    Screen::terminal(w.command(&[&["run", "-t", "Do it."], flags].concat()))
}

#[test]
fn text_streams_and_approvals_are_asked_in_place_with_the_diff_or_the_command() {
    let gate = Gate::default();
    let w =
        World::with_replies([vec![say("Thinking aloud"), gate.hold(), write("a"), shell("echo one\nrm a")], done()]);
    w.write("a", "old\n");
    let mut screen = run(&w, &[]);
    screen.expect("Thinking aloud");
    gate.open();
    screen.expect("  │ -old\n  │ +héllo\n");
    screen.expect("[n]o and why: ");
    screen.enter("");
    screen.expect("[n]o and why: ");
    assert_eq!(w.read("a").unwrap(), "old\n");
    screen.enter("y");
    screen.expect("  │ echo one\n  │ rm a\n");
    screen.expect("[n]o and why: ");
    screen.enter("n keep it");
    screen.expect("All done.");
    assert_eq!((screen.process.exit_code(), w.read("a").unwrap()), (Some(0), "héllo\n".into()));
    assert_has(&w.model.last().results()[1], "keep it");
}

#[test]
fn a_yes_typed_ahead_approves_nothing_and_an_answer_from_elsewhere_moves_on() {
    let gate = Gate::default();
    let w = World::with_replies([vec![gate.hold(), write("a")], done()]);
    let mut screen = run(&w, &[]);
    let id = screen.run_id();
    w.model.wait_for(1);
    screen.enter("y");
    w.nth_event(&id, "message_queued", 1);
    gate.open();
    screen.expect("[n]o and why: ");
    w.ok(&["respond", &w.request(&id, 0), "--deny"]);
    screen.expect("denied by lev respond");
    assert_eq!((screen.process.exit_code(), w.read("a")), (Some(0), None));
}

#[test]
fn ctrl_c_cancels_the_run() {
    let w = World::with_replies([vec![shell("echo $$ > pid; sleep 60")]]);
    let mut screen = run(&w, &["--yolo"]);
    let id = screen.run_id();
    let pid = w.pid();
    screen.process.signal(Signal::INT);
    assert_eq!(
        (screen.process.exit_code(), w.meta(&id)["status"].clone(), is_alive(pid)),
        (Some(1), json!("cancelled"), false)
    );
}

#[test]
fn a_run_outlives_its_terminal_and_attach_picks_it_up() {
    let w = World::with_replies([vec![say("Earlier words."), write("a")], done()]);
    let mut first = run(&w, &[]);
    let id = first.run_id();
    first.expect("[n]o and why: ");
    first.process.signal(Signal::HUP);
    assert_eq!(first.process.exit_code(), None);

    let mut second = Screen::terminal(w.command(&["attach", &id]));
    second.expect("[n]o and why: ");
    second.process.signal(Signal::INT);
    assert_eq!(second.process.exit_code(), Some(130));

    let mut third = Screen::terminal(w.command(&["attach", &id]));
    third.expect("Earlier words.");
    third.expect("[n]o and why: ");
    third.enter("yes");
    assert_eq!((third.process.exit_code(), w.read("a").is_some()), (Some(0), true));
}

#[test]
fn detach_returns_at_once_and_an_omitted_task_opens_the_editor() {
    let w = World::with_replies([vec![Gate::default().hold()]]);
    let mut command = w.command(&["run", "--detach"]);
    command.env("EDITOR", "echo From the editor. >");
    let mut screen = Screen::terminal(command);
    assert_eq!(
        (w.meta(&screen.run_id())["task"].clone(), screen.process.exit_code()),
        (json!("From the editor.\n"), Some(0))
    );
}

#[test]
fn a_sentence_that_a_request_interrupts_stays_a_message_whatever_its_last_letter() {
    let gate = Gate::default();
    let w = World::with_replies([vec![gate.hold(), shell("rm -r data")], done()]);
    let mut screen = run(&w, &[]);
    w.model.wait_for(1);
    screen.press("keep the director");
    screen.expect("director");
    gate.open();
    screen.expect("[n]o and why: ");
    screen.enter("y");
    screen.expect("> keep the directory");
    assert_eq!(w.json(&["respond"]).as_array().unwrap().len(), 1);
}
