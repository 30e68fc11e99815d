//! All output goes through here.
//!
//! Invariant: text is made inert on its way out, so that only lev's own colours can act on the terminal.

pub mod progress;
pub mod question;

use std::fmt::Write as _;
use std::io::{IsTerminal, Write};
use std::sync::{LazyLock, OnceLock};

use anstyle::{AnsiColor, Style};
use lev_protocol::Error;
use lev_protocol::text::{acts_on_terminal, inert};

pub const PLAIN: Style = Style::new();
pub const DIM: Style = Style::new().dimmed();
pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const NOTABLE: Style = AnsiColor::Yellow.on_default().bold();

/// What a shell reports for a process that Ctrl-C ended.
pub const INTERRUPTED: u8 = 130;

static HAS_COLOUR: LazyLock<bool> = LazyLock::new(|| {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    std::io::stdout().is_terminal() && !is_set("NO_COLOR") && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
});

/// The fleet that this command is about, if any.
pub static FLEET: OnceLock<String> = OnceLock::new();

/// How a command for the same runs as this one begins.
pub fn lev() -> String {
    FLEET.get().map_or("lev".into(), |fleet| format!("lev --fleet {fleet}"))
}

/// A command line of lev's own, with `--fleet` where that needs it.
pub fn command(line: &str) -> String {
    match line.strip_prefix("lev respond ") {
        Some(rest) => format!("{} respond {rest}", lev()),
        None => line.to_owned(),
    }
}

/// The text with `--fleet` in each command that it suggests, where that needs it.
pub fn for_fleet(text: &str) -> String {
    const ABOUT_RUNS: &str =
        "attach cancel diff export fleet land logs mode msg ps respond result resume retry rm run undo web";
    let mut text = text.to_owned();
    if FLEET.get().is_some() {
        for command in ABOUT_RUNS.split(' ') {
            text = text.replace(&format!("`lev {command}"), &format!("`{} {command}", lev()));
        }
    }
    text
}

/// Prints a line of lev's own that suggests a command.
pub fn advice(text: &str) {
    line(&for_fleet(text));
}

/// Whether a person can answer here. A background job that read the terminal would be stopped.
pub fn is_interactive() -> bool {
    std::io::stdin().is_terminal() && std::io::stdout().is_terminal() && !is_in_background(std::io::stdin())
}

fn is_in_background(terminal: impl std::os::fd::AsFd) -> bool {
    let foreground = rustix::termios::tcgetpgrp(terminal).map(|group| group.as_raw_pid().cast_unsigned());
    foreground.is_ok_and(|group| lev_process::tree::own_group().is_ok_and(|own| own != group))
}

/// Notes that the terminal has echoed a newline.
pub fn line_was_typed() {
    progress::make_way(b"\n");
}

/// Writes bytes as they are. When the reader has gone, so does this process; runs are not affected.
pub fn write_raw(bytes: &[u8]) {
    progress::make_way(bytes);
    send(bytes);
}

fn send(bytes: &[u8]) {
    let mut stdout = std::io::stdout().lock();
    if let Err(error) = stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        if error.kind() == std::io::ErrorKind::BrokenPipe {
            // What a shell reports for a process that SIGPIPE ended.
            std::process::exit(141);
        }
        aside(&format!("error: cannot write the output: {error}"));
        std::process::exit(1);
    }
}

pub fn write(style: Style, text: &str) {
    let text = inert(text);
    progress::make_way(text.as_bytes());
    if *HAS_COLOUR && style != PLAIN {
        send(format!("{style}{text}{style:#}").as_bytes());
    } else {
        send(text.as_bytes());
    }
}

pub fn line(text: &str) {
    write(PLAIN, &format!("{text}\n"));
}

/// Prints text of any number of lines, however they end.
pub fn document(text: &str) {
    line(text.replace("\r\n", "\n").trim_end_matches('\n'));
}

/// Prints a table with columns as wide as their cells. A cell stays on its line.
pub fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) {
    let rows = rows.map(|row| row.map(|cell| inert(&cell).replace(['\n', '\t'], " ")));
    let table: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let padded =
        |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    line(&table.iter().map(|row| padded(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n"));
}

/// Prints a line of lev's own on standard error.
pub fn aside(text: &str) {
    aside_as_it_is(&for_fleet(text));
}

/// The same for a line that quotes what a person is to approve.
pub fn aside_as_it_is(text: &str) {
    progress::make_way(b"\n");
    let _ = writeln!(std::io::stderr(), "{}", inert(text));
}

pub fn warn(warnings: &[String]) {
    for warning in warnings {
        aside(&format!("warning: {warning}"));
    }
}

pub fn report(error: &Error) {
    aside(&format!("error: {error}"));
    if let Some(hint) = &error.hint {
        aside(&format!("hint: {}", command(hint)));
    }
}

/// Prints one line of JSON.
pub fn json(value: &impl std::fmt::Display) {
    write_raw(inert_json(&value.to_string()).as_bytes());
}

/// Escapes the control characters that JSON itself lets through, which changes no value, and adds a newline.
pub fn inert_json(json: &str) -> String {
    let mut line = String::with_capacity(json.len() + 1);
    let mut rest = json;
    while let Some((at, c)) = rest.char_indices().find(|(_, c)| !matches!(c, ' '..='~') && acts_on_terminal(*c)) {
        let _ = write!(line, "{}\\u{:04x}", &rest[..at], u32::from(c));
        rest = &rest[at + c.len_utf8()..];
    }
    line.push_str(rest);
    line.push('\n');
    line
}
