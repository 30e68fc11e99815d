//! Opening a chat, leaving it, and coming back.

use rustix::process::Signal;

use super::*;
use crate::dash::window;

#[test]
fn off_a_terminal_lev_alone_prints_its_help_and_a_flag_of_the_chat_is_refused() {
    let w = World::in_order([]);
    let ran = w.lev(&[]);
    ran.failed_with(2, "Usage: lev");
    assert_eq!(ran.out, "");
    w.lev(&["-c"]).failed_with(2, "the chat needs a terminal");
}

#[test]
fn a_chat_in_which_nothing_is_said_leaves_no_run_and_no_worktree_however_it_ends() {
    let w = World::in_order([]);
    w.sh("git init -q && git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m first");
    for keys in ["\x04", "/exit\r", "half a thought\x03\x03"] {
        let mut terminal = chat(&w, &["--worktree"]);
        terminal.press(keys);
        assert_lacks(&terminal.ends(0), "lev attach");
    }
    for signal in [Signal::TERM, Signal::HUP, Signal::INT] {
        let terminal = chat(&w, &[]);
        terminal.process.signal(signal);
        terminal.ends(0);
    }
    assert_eq!(runs(&w), Vec::<Value>::new());
    assert_eq!(w.sh("git worktree list").lines().count(), 1);
    assert_has(&lev(&w, &["-c"]).ends(1), "there is no chat to continue");
}

#[test]
fn the_unused_run_of_a_chat_that_was_killed_goes_with_the_next_chat_and_that_of_an_open_one_stays() {
    let w = World::in_order([]);
    let _open = chat(&w, &[]);
    let kept = newest_run(&w);
    drop(chat(&w, &[]));
    assert_eq!(runs(&w).len(), 2);
    let mut next = chat(&w, &[]);
    next.press("\x04");
    next.ends(0);
    assert_eq!((runs(&w).len(), newest_run(&w)), (1, kept));
}

#[test]
fn a_chat_ends_when_its_terminal_closes() {
    let w = World::in_order([]);
    let _daemon = w.daemon(&[]);
    let (master, slave) = window::open(80, 24);
    let mut process = window::start(w.program("setsid", &[env!("CARGO_BIN_EXE_lev"), "--no-sandbox"]), slave);
    until("the chat's run", || runs(&w).pop());
    drop(master);
    assert_eq!(process.exit_code(), Some(0));
    assert_eq!(runs(&w), Vec::<Value>::new());
}

#[test]
fn what_keeps_a_chat_from_opening_is_named_and_leaves_no_run() {
    let w = World::in_order([]);
    assert_has(&lev(&w, &["--agent", "nobody"]).ends(1), "nobody");
    assert_has(&lev(&w, &["-c", "--yolo"]).ends(2), "/mode");
    w.write_config("");
    let text = lev(&w, &[]).ends(1);
    assert_has(&text, "error: no model provider is set up\nhint: `lev setup`");
    assert_eq!(runs(&w), Vec::<Value>::new());
}

#[test]
fn leaving_keeps_the_run_and_both_ways_back_show_its_history_and_its_open_request() {
    let w = World::with_replies([vec![say("I will **write** it."), write("a")], done(), vec![say("Still here.")]]);
    let mut first = chat(&w, &[]);
    first.press("Make a.\r");
    first.expect("+héllo");
    first.press("\x04");
    let run = newest_run(&w);
    let tail = run.rsplit('-').next().unwrap();
    assert_has(&first.ends(0), &format!("waits for your answer.\nTo return: `lev -c` or `lev attach {tail}`"));

    let mut second = lev(&w, &["attach", tail]);
    assert_has(&second.expect(UNLOCKED), "> Make a.\n\n  I will write it.\n\n? Create a?");
    second.press("y");
    second.expect_turns(1);
    second.press("\x03\x03");
    second.ends(0);

    // Neither a later run that is no chat nor a later chat in another folder is the one to continue.
    w.run(&[]);
    w.write("inner/file", "");
    let mut command = w.program("setsid", &[env!("CARGO_BIN_EXE_lev"), "--no-sandbox"]);
    command.current_dir(w.work.join("inner"));
    let mut elsewhere = Terminal::new(command);
    elsewhere.expect(READY);
    elsewhere.press("Elsewhere.\r");
    elsewhere.expect("+héllo");

    let mut third = lev(&w, &["-c"]);
    let replayed = third.expect_turns(1);
    assert_has(&replayed, "> Make a.");
    assert_lacks(&replayed, "y  Yes");
    third.press("And?\r");
    third.expect("Still here.");
    assert_has(&w.ok(&["attach", &run]), "complete (");
}

#[test]
fn attach_on_a_terminal_still_ends_with_a_run_that_is_no_chat() {
    let w = World::with_replies([done()]);
    let run = w.run(&[]);
    w.completes(&run);
    assert_has(&lev(&w, &["attach", &run]).ends(0), "All done.\ncomplete");
}

#[test]
fn the_first_chat_in_a_project_asks_about_the_sandbox_and_later_ones_remember() {
    let w = World::with_replies([vec![shell("echo hi > out")], done()]);
    w.sh("git init -q && mkdir inner");
    let mut first = lev(&w, &[]);
    first.expect("❯ s  In the sandbox");
    first.press("s");
    assert_has(&first.expect("· auto ·"), "/sandbox changes that");
    first.press("Go.\r");
    first.expect_turns(1);
    assert_eq!(w.read("out").unwrap(), "hi\n");
    assert_eq!(runs(&w).iter().map(|run| &run["sandbox"]).collect::<Vec<_>>(), [true]);

    let mut command = w.program("setsid", &[env!("CARGO_BIN_EXE_lev")]);
    command.current_dir(w.work.join("inner"));
    let mut second = Terminal::new(command);
    assert_has(&second.expect(READY), "· auto ·");
    second.press("/sandbox\r");
    second.expect("❯ s  In the sandbox");
    second.press("a");
    second.expect("· ask ·");
    assert_has(&lev(&w, &[]).expect(READY), "· ask ·");
}

#[test]
fn a_flag_or_the_config_settles_the_sandbox_without_a_question() {
    let w = World::in_order([]);
    let cases: [(&str, &[&str], &str); 4] = [
        ("", &["--sandbox"], "· auto ·"),
        ("", &["--yolo"], "· yolo ·"),
        ("[sandbox]\nenabled = true", &[], "· auto ·"),
        ("[sandbox]\nenabled = false", &[], "· ask ·"),
    ];
    for (config, flags, mode) in cases {
        w.configure(config);
        assert_lacks(&lev(&w, flags).expect(mode), "How should");
    }
}

#[test]
fn nothing_is_asked_where_there_can_be_no_sandbox() {
    let w = World::in_order([]);
    let mut command = w.program("setsid", &[env!("CARGO_BIN_EXE_lev")]);
    command.current_dir(&w.home);
    let mut terminal = Terminal::new(command);
    assert_lacks(&terminal.expect("· ask ·"), "How should");
    terminal.press("/sandbox\r");
    terminal.expect("there can be no sandbox here");
}

#[test]
fn a_message_that_is_typed_ahead_neither_answers_the_first_question_nor_gets_past_it() {
    let w = echoing();
    let mut terminal = lev(&w, &[]);
    terminal.expect("How should");
    terminal.press("Say hi\r");
    assert_has(&terminal.expect("answer the question first"), "› Say hi");
    terminal.press("\t");
    terminal.expect("❯ s");
    terminal.press("a\r");
    terminal.expect("Heard \"Say hi\".");
}

#[test]
fn a_crash_of_the_daemon_repeats_nothing_and_keeps_what_was_typed() {
    let start = "First part.\n\nSecond part.\n\nThird";
    let first_try = vec![say(start), Gate::default().hold()];
    let w = World::in_order([first_try, vec![say(start), say(" part.")], vec![say("Got it.")]]);
    let daemon = w.daemon(&[]);
    let mut terminal = chat(&w, &[]);
    terminal.press("Write.\rhalf a");
    terminal.expect("Third");
    drop(daemon);
    terminal.expect("reconnected to the daemon");
    let text = terminal.expect_turns(1);
    for words in ["> Write.", "First part.", "Second part.", "Third part.", "› half a"] {
        assert_once(&text, words);
    }
    terminal.press(" thought\r");
    terminal.expect("Got it.");
    assert_eq!(w.model.last().last_text(), "half a thought");
}

#[test]
fn a_stopped_daemon_is_waited_for_even_if_events_were_removed_meanwhile() {
    let w = echoing();
    let mut terminal = chat(&w, &[]);
    terminal.press("One\r");
    terminal.expect_turns(1);
    let other = w.run(&[]);
    w.completes(&other);
    w.ok(&["rm", &other]);
    w.ok(&["daemon", "stop"]);
    terminal.expect("waiting for the daemon");
    w.ok(&["daemon", "start"]);
    terminal.expect("reconnected");
    terminal.press("Two\r");
    assert_once(&terminal.expect("Heard \"Two\""), "Heard \"One\"");
}

#[test]
fn a_message_to_a_run_that_was_removed_comes_back_and_a_new_chat_takes_it() {
    let w = echoing();
    let mut terminal = chat(&w, &[]);
    terminal.press("One\r");
    terminal.expect_turns(1);
    w.ok(&["rm", &newest_run(&w)]);
    terminal.expect("this chat is gone");
    terminal.press("Two\r");
    terminal.wait_until("the message to come back", |text| text.contains("no run") && text.contains("› Two"));
    terminal.press("\x15/new\r\x19\r");
    terminal.expect("Heard \"Two\"");
}
