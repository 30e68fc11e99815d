//! The spinner on long waits.

use crate::harness::*;

fn terminal(w: &World, term: &str, arguments: &[&str]) -> Screen {
    let mut command = w.command(arguments);
    command.env("TERM", term);
    Screen::terminal(command)
}

#[test]
fn a_run_says_what_it_waits_for_and_leaves_the_prompt_and_typed_text_alone() {
    let gate = Gate::default();
    let w = World::with_replies([vec![say("Half a "), gate.hold(), say("line."), shell("cat fifo; true >x")], done()]);
    assert_eq!(finish(w.program("mkfifo", &["fifo"])).code, Some(0));
    let mut screen = terminal(&w, "xterm", &["run", "-t", "Do it."]);
    screen.expect("Half a ");
    screen.expect("waiting for the model");
    screen.press("half typed");
    screen.expect("half typed");
    screen.expect("waiting for the model\x1b8");
    assert_has(&screen.picture(), "\nHalf a half typed\n");
    screen.press("\x15");
    gate.open();
    screen.expect("[n]o and why: ");
    assert!(screen.picture().ends_with("[n]o and why: "), "{}", screen.picture());
    screen.enter("y");
    screen.expect("running cat fifo");
    w.write("fifo", "through\n");
    screen.expect("complete");
    let picture = screen.picture();
    assert_has(&picture, "\nHalf a line.\n");
    assert!(!picture.contains("waiting for") && !picture.contains("running"), "{picture}");
}

#[test]
fn only_a_terminal_that_can_redraw_gets_it() {
    let gate = Gate::default();
    let w = World::with_replies([vec![gate.hold(), say("OK")]]);
    let mut dumb = terminal(&w, "dumb", &["setup", "--non-interactive"]);
    let mut command = w.program("sh", &["-c", "lev setup | cat"]);
    command.env("TERM", "xterm");
    let mut piped = Screen::terminal(command);
    w.model.wait_for(2);
    // The other two have waited longer than this one.
    let mut screen = terminal(&w, "xterm", &["setup", "--non-interactive"]);
    screen.expect("1s calling the model");
    gate.open();
    for screen in [&mut dumb, &mut piped, &mut screen] {
        screen.expect("can be set\n");
    }
    assert_eq!([&dumb.text, &piped.text], [&screen.picture(); 2]);
}

#[test]
fn compact_and_the_commands_that_ask_providers_show_it() {
    let gate = Gate::default();
    let w = World::in_order([done(), done(), vec![gate.hold(), say("In short.")]]);
    let run = w.run(&[]);
    w.completes(&run);
    w.ok(&["run", "--continue", &run, "-t", "More.", "--wait"]);
    let mut compact = terminal(&w, "xterm", &["compact", &run]);
    compact.expect("waiting for the summary");
    gate.open();
    compact.expect("In short.\n");
    assert_eq!(compact.picture(), "In short.\n");

    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    w.configure(&format!("[model_providers.silent]\nbase_url = \"http://{}\"", silent.local_addr().unwrap()));
    for mut screen in ["doctor", "models"].map(|command| terminal(&w, "xterm", &[command])) {
        screen.expect("asking the providers");
    }
}

#[test]
fn a_daemon_that_is_slow_to_answer_shows_it() {
    let w = World::with_replies([vec![Gate::default().hold()]]);
    let daemon = w.daemon(&[]);
    let run = w.run(&[]);
    daemon.signal(rustix::process::Signal::STOP);
    let commands: [(&[&str], _); 3] = [
        (&["daemon", "start"], "waiting for the daemon"),
        (&["run", "-d", "-t", "Do it."], "starting the run"),
        (&["cancel", &run], "commands to end"),
    ];
    let mut screens = commands.map(|(command, words)| (terminal(&w, "xterm", command), words));
    for (screen, words) in &mut screens {
        screen.expect(words);
    }
    daemon.signal(rustix::process::Signal::CONT);
    assert_eq!(screens.map(|(mut screen, _)| screen.process.exit_code()), [Some(0); 3]);
}
