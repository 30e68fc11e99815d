//! lev among the shell's other tools: help, completions, colour and pipes.

use std::io::Write;
use std::process::Stdio;

use crate::harness::*;

/// Those that `lev --help` lists.
fn commands(w: &World) -> Vec<String> {
    let help = w.ok(&["--help"]);
    let groups = help.split_once("\nStart work:\n").unwrap().1.split_once("\nOptions of the chat:").unwrap().0;
    let rows = groups.lines().filter_map(|line| line.strip_prefix("  "));
    rows.map(|row| row.split_whitespace().next().unwrap().into()).collect()
}

#[test]
fn help_names_the_chat_before_the_commands() {
    let w = World::in_order([]);
    let help = w.ok(&["--help"]);
    assert_has(help.split_once("\nStart work:\n").unwrap().0, "\n  lev -c  ");
    assert_eq!(w.ok(&["help"]), help);
}

#[test]
fn every_help_ends_with_examples_of_its_command() {
    let w = World::in_order([]);
    for command in &commands(&w) {
        assert_has(w.ok(&[command, "--help"]).split_once("\nExamples:\n").unwrap().1, &format!("lev {command}"));
    }
    assert!(w.ok(&["help", "mcp", "remove"]).ends_with("Examples:\n  # Remove one\n  lev mcp remove wiki\n"));
}

#[test]
fn completions_offer_what_help_shows_and_nothing_hidden() {
    let w = World::in_order([]);
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = w.ok(&["completions", shell]);
        assert_has(&script, "agent-client");
        for hidden in ["__launch", "__supervise", "detached"] {
            assert!(!script.contains(hidden), "{shell} offers {hidden}");
        }
    }
    let complete = r#"source <(lev completions bash); COMP_WORDS=(lev "$@"); COMP_CWORD=$#
                      _lev lev "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
    let offered = |words: &[&str]| finish(w.program("bash", &[&["-c", complete, "bash"], words].concat())).out;
    let first_words = offered(&[""]);
    let mut names: Vec<_> = first_words.split_whitespace().filter(|it| !it.starts_with('-') && *it != "help").collect();
    let mut listed = commands(&w);
    names.sort_unstable();
    listed.sort_unstable();
    assert_eq!(names, listed);
    assert_eq!(offered(&["run", "--mode", ""]), "ask auto plan yolo\n");
    assert_eq!(offered(&["export", "7f3a", "--format", ""]), "markdown json\n");
    assert_eq!(offered(&["agent-client", "--sandbox-"]), "--sandbox-network\n");
}

#[test]
fn no_color_takes_every_colour_away() {
    let w = World::with_replies([vec![write("a")], done()]);
    let run = w.run(&["--yolo"]);
    w.completes(&run);
    w.request(&w.run(&[]), 0);
    let attach = format!("attach {run}");
    for line in ["--help", "run --help", "nonsense", "doctor", "respond --list", "setup --non-interactive", &attach] {
        let is_coloured = ["", "1"].map(|value| {
            let script = format!("TERM=xterm NO_COLOR={value} lev {line}; echo over");
            let mut screen = Screen::terminal(w.program("sh", &["-c", &script]));
            screen.expect("over\n");
            screen.text.split("\x1b[").skip(1).any(|it| it.trim_start_matches(char::is_numeric).starts_with(['m', ';']))
        });
        assert_eq!(is_coloured, [true, false], "{line}");
    }
}

/// A line for each command that makes it write, in an order in which each can.
const LINES: &str = "help; --help; --version; completions bash; setup; ps; ps --json; respond; respond --json; \
    open WAITING 80; pause WAITING; resume WAITING; cancel WAITING; attach DONE; result DONE; result DONE --raw; \
    diff DONE; undo DONE -n; usage; logs DONE; logs DONE -f; export DONE; export DONE --json; stages DONE; context DONE; \
    report DONE; land WORKTREE; \
    events --since 0; fork DONE -t x; compact DONE; msg DONE Again.; run -t x; run -t x --wait; create mine; \
    validate mine; add mine; list; remove mine; mcp add x -- true; mcp list; mcp logout x; mcp remove x; models; \
    doctor; demo --recorded; serve --port 0; web --port 0; web devices; agent-client; backup lev.db; trust --list; rm WAITING; \
    mode DONE; model DONE; run -t x --events --yolo; rules; rules test ls; prune --older-than 1d; daemon status; \
    search done; schedule; daemon stop; daemon start; daemon restart";
/// These hand the terminal over, and write nothing to a pipe.
const TERMINAL_ONLY: [&str; 2] = ["dash", "takeover"];
const NEED_A_DATABASE: [&str; 3] = ["fleet", "join", "retry"];

fn into_closed_pipe(w: &World, line: &str, errors_too: bool) -> Ran {
    let mut command = w.command(&Vec::from_iter(line.split(' ')));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    // Another test's fork holds a copy of the reader for a moment.
    until("the pipe to close", || (&writer).write(b"x").err());
    command.stderr(if errors_too { writer.try_clone().unwrap().into() } else { Stdio::piped() });
    let mut process = Process(command.stdin(Stdio::piped()).stdout(writer).spawn().unwrap());
    let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}});
    let _ = writeln!(process.0.stdin.take().unwrap(), "{hello}");
    let code = until(&format!("`lev {line}` to end"), || process.0.try_wait().unwrap()).code();
    let err = process.0.stderr.take().map(|errors| std::io::read_to_string(errors).unwrap());
    Ran { code, out: String::new(), err: err.unwrap_or_default() }
}

#[test]
fn every_command_ends_quietly_when_its_reader_has_gone() {
    let is_first = |request: &Request| request.results().is_empty() && !request.is_summary();
    let w = World::new(move |request| if is_first(request) { vec![write("a")] } else { done() });
    w.write("first", "");
    crate::worktrees::commit_all(&w);
    let to_land = w.run(&["--yolo", "--worktree"]);
    w.completes(&to_land);
    // It lands where no other line's run has written.
    w.sh("git switch -qc other");
    let finished = w.run(&["--yolo"]);
    let waiting = w.run(&[]);
    w.completes(&finished);
    w.request(&waiting, 0);
    let lines = LINES.replace("WORKTREE", &to_land).replace("DONE", &finished).replace("WAITING", &waiting);
    let is_tried = |command: &str| lines.split("; ").any(|line| line.split(' ').next() == Some(command));
    let is_excused = |command: &str| TERMINAL_ONLY.contains(&command) || NEED_A_DATABASE.contains(&command);
    let untried = commands(&w).into_iter().filter(|it| !is_tried(it) && !is_excused(it));
    let mut faults: Vec<_> = untried.map(|command| format!("{command} is not in LINES")).collect();
    for line in lines.split("; ") {
        let Ran { code, err, .. } = into_closed_pipe(&w, line, false);
        if !matches!(code, Some(0 | 141)) || ["error", "panic", "pipe"].iter().any(|noise| err.contains(noise)) {
            faults.push(format!("{line}: exit {code:?}: {}", err.lines().next().unwrap_or_default()));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn an_error_that_no_one_reads_keeps_its_exit_code() {
    let w = World::in_order([]);
    let codes = ["ps", "nonsense", "dash", "takeover x", "daemon"].map(|line| into_closed_pipe(&w, line, true).code);
    assert_eq!(codes, [3, 2, 2, 1, 1].map(Some));
}
