//! The chat's own slash commands, and what a line that starts with a slash means.

use std::path::Path;

use clap::Parser;
use lev_client::transcript::mode_named;
use lev_dash::text::{ACCENT, BOLD, Break, PLAIN, Wrapper, cells, fit};
use lev_protocol::text::excerpt;
use lev_protocol::{Budget, Error, Limit, RunMode, SlashCommand};
use ratatui::text::Span;

use super::scrollback::Scrollback;
use crate::commands::{BudgetFlags, usage};

/// A command that the chat carries out itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BuiltIn {
    Model,
    Mode,
    Compact,
    Diff,
    Undo,
    Redo,
    Resume,
    New,
    Sandbox,
    Help,
    Exit,
}

/// Each built-in command, with its name, what to type after that, and what it does.
const BUILT_IN: [(BuiltIn, &str, &str, &str); 13] = [
    (BuiltIn::Model, "model", "[name]", "Switch to another model"),
    (BuiltIn::Mode, "mode", "[name]", "Switch to ask, auto, plan or yolo"),
    (BuiltIn::Compact, "compact", "", "Replace the conversation by a summary"),
    (BuiltIn::Diff, "diff", "", "Show what this chat has changed"),
    (BuiltIn::Undo, "undo", "[turn]", "Take back the last turn's changes to files"),
    (BuiltIn::Redo, "redo", "", "Take back the last /undo"),
    (BuiltIn::Resume, "resume", "[limit]", "Go on after a pause or a failure"),
    (BuiltIn::New, "new", "", "Start another chat"),
    (BuiltIn::New, "clear", "", "The same as /new"),
    (BuiltIn::Sandbox, "sandbox", "", "Choose whether new chats here use the sandbox"),
    (BuiltIn::Help, "help", "", "List the commands and keys"),
    (BuiltIn::Exit, "exit", "", "Leave, and keep the chat"),
    (BuiltIn::Exit, "quit", "", "The same as /exit"),
];

const KEYS: [(&str, &str); 9] = [
    ("Enter", "Send. While the agent works, the message steers it"),
    ("Ctrl-J", "New line; also Alt-Enter, Shift-Enter, or \\ and Enter"),
    ("@", "Attach a file or an image"),
    ("Up, Down", "Earlier messages; Ctrl-R searches them"),
    ("Esc", "Stop the turn"),
    ("Shift-Tab", "Switch between ask, plan and auto"),
    ("Tab", "Complete, or move between a request and your message"),
    ("Ctrl-C", "Clear the message; twice leaves"),
    ("Ctrl-D", "Leave, and keep the chat"),
];

pub fn parse_mode(name: &str) -> Result<RunMode, Error> {
    let unknown = || usage(format!("there is no mode `{name}`")).with_hint("use ask, auto, plan or yolo");
    mode_named(name).ok_or_else(unknown)
}

/// Reads what follows `/resume`: the flags of `lev resume`, or only a value for the limit that was `reached`.
pub fn parse_budget(arguments: &str, reached: Option<Limit>) -> Result<Budget, Error> {
    #[derive(Parser)]
    #[command(no_binary_name = true)]
    struct Limits {
        #[command(flatten)]
        flags: BudgetFlags,
    }

    let mut words: Vec<_> = arguments.split_whitespace().map(|word| word.trim_start_matches('$')).collect();
    if let Some(limit) = reached
        && words.first().is_some_and(|word| !word.starts_with('-'))
        && let Some((flag, _placeholder)) = limit.flag().split_once(' ')
    {
        words.insert(0, flag);
    }
    let refused = |_| {
        usage(format!("`{arguments}` is not a limit"))
            .with_hint("/resume takes --max-cost USD, --max-tokens N or --max-time DURATION")
    };
    Limits::try_parse_from(words).map_err(refused)?.flags.budget()
}

pub fn built_in(name: &str) -> Option<BuiltIn> {
    BUILT_IN.iter().find(|(_, known, ..)| *known == name).map(|(command, ..)| *command)
}

/// The built-in commands, and then those of the user's that have another name.
pub fn all_commands(listed: &[SlashCommand]) -> Vec<SlashCommand> {
    let mut commands = Vec::new();
    for (_, name, hint, description) in BUILT_IN {
        let argument_hint = if hint.is_empty() { None } else { Some(hint.to_owned()) };
        commands.push(SlashCommand { name: name.into(), description: description.into(), argument_hint });
    }
    commands.extend(listed.iter().filter(|command| built_in(&command.name).is_none()).cloned());
    commands
}

/// A command's name with its slash, and what to type after it.
pub fn synopsis(command: &SlashCommand) -> String {
    match &command.argument_hint {
        Some(hint) => format!("/{} {hint}", command.name),
        None => format!("/{}", command.name),
    }
}

/// What a text that is entered asks for.
#[derive(Debug, PartialEq)]
pub enum Entered<'a> {
    Message,
    /// One of the user's commands, which the daemon expands.
    UsersCommand,
    /// A built-in command, with what follows its name.
    Command(BuiltIn, &'a str),
    /// It looks like a command with this name, and there is none.
    Unknown(&'a str),
}

pub fn read<'a>(text: &'a str, listed: &[SlashCommand]) -> Entered<'a> {
    let Some(line) = text.strip_prefix('/') else { return Entered::Message };
    let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let arguments = arguments.trim();
    if let Some(command) = built_in(name) {
        return Entered::Command(command, arguments);
    }
    if listed.iter().any(|command| command.name == name) {
        return Entered::UsersCommand;
    }
    let is_word = name.chars().all(|c| c.is_alphanumeric() || "-_:".contains(c));
    let is_about_a_path = !arguments.is_empty() && Path::new("/").join(name).exists();
    if !is_word || is_about_a_path {
        return Entered::Message;
    }
    Entered::Unknown(name)
}

pub fn print_help(listed: &[SlashCommand], scrollback: &mut Scrollback) {
    scrollback.paragraph("", "Commands", BOLD);
    for command in all_commands(listed) {
        print_help_row(&synopsis(&command), &excerpt(&command.description, 200), scrollback);
    }
    scrollback.paragraph("", "Keys", BOLD);
    for (key, description) in KEYS {
        print_help_row(key, description, scrollback);
    }
}

fn print_help_row(name: &str, description: &str, scrollback: &mut Scrollback) {
    const NAME_CELLS: usize = 16;
    let mut wrapper = Wrapper::new(Span::raw("  "), Span::raw(" ".repeat(NAME_CELLS + 4)), scrollback.width);
    wrapper.push(&fit(name, NAME_CELLS.max(cells(name))), ACCENT, Break::Anywhere);
    wrapper.push("  ", PLAIN, Break::Anywhere);
    wrapper.push(description, PLAIN, Break::AtWords);
    scrollback.extend(wrapper.finish());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_a_command_a_message_or_a_slip() {
        let listed = [SlashCommand { name: "git:fix".into(), description: String::new(), argument_hint: None }];
        assert_eq!(read("/mode  plan ", &listed), Entered::Command(BuiltIn::Mode, "plan"));
        assert_eq!(read("/git:fix 12", &listed), Entered::UsersCommand);
        for text in ["/etc/hosts is wrong", "/tmp is full", "// a comment", " /nope", "hello"] {
            assert_eq!(read(text, &listed), Entered::Message, "{text}");
        }
        assert_eq!(read("/nope now", &listed), Entered::Unknown("nope"));
    }

    #[test]
    fn a_bare_value_is_for_the_limit_that_was_reached() {
        let cost = Budget { max_cost_usd: Some(2.5), ..Budget::default() };
        assert_eq!(parse_budget("$2.5", Some(Limit::Cost)), Ok(cost));
        assert_eq!(parse_budget("--max-cost 2.5", Some(Limit::Time)), Ok(cost));
        assert_eq!(parse_budget("", None), Ok(Budget::default()));
        assert!(parse_budget("2.5", None).is_err());
    }
}
