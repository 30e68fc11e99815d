//! Lays out `lev --help`: the chat first, then the commands in groups, and then the chat's flags.

use std::fmt::Write;

use clap::{Arg, Command};

/// Each heading with its commands.
const GROUPS: &[(&str, &[&str])] = &[
    ("Start work", &["run", "fork", "schedule", "demo"]),
    ("Watch and answer", &["ps", "search", "dash", "web", "respond", "attach", "open", "events"]),
    ("Steer a run", &["msg", "mode", "model", "pause", "resume", "cancel", "compact", "takeover"]),
    ("Look at what it did", &["result", "diff", "report", "logs", "export", "stages", "context", "usage"]),
    ("Keep or take back its work", &["land", "undo"]),
    ("Write and install agents", &["list", "create", "validate", "add", "remove"]),
    ("Set up", &["setup", "doctor", "models", "trust", "rules", "mcp", "completions"]),
    ("Use several machines", &["fleet", "join", "retry"]),
    ("Serve and maintain", &["daemon", "agent-client", "serve", "backup", "rm", "prune"]),
];

/// The ways to chat, which take no command.
const CHAT: [(&str, &str); 2] =
    [("lev", "Chat with an agent in this folder"), ("lev -c", "Continue the last chat here")];

const NAME_COLUMNS: usize = 12;

/// Gives the top-level command its help. The result is for showing help, since it hides some of the chat's flags.
pub fn grouped(lev: Command) -> Command {
    let styles = lev.get_styles();
    let heading = *styles.get_header();
    let literal = *styles.get_literal();
    let row = |name: &str, about: &str| format!("\n  {literal}{name:NAME_COLUMNS$}{literal:#}  {about}");

    let mut commands = format!("{heading}Chat:{heading:#}");
    for (line, about) in CHAT {
        commands += &row(line, about);
    }
    for (title, names) in GROUPS {
        let _ = write!(commands, "\n\n{heading}{title}:{heading:#}");
        for name in *names {
            commands += &row(name, &about(&lev, name));
        }
    }

    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n\n{before-help}");
    let _ = writeln!(template, "{heading}Options of the chat:{heading:#}");
    if lev.get_positionals().next().is_some() {
        template += "{positionals}\n";
    }
    template += "{options}{after-help}";

    // The flags that `lev run` has too are only named, so that they do not outweigh the commands.
    let shared = flags_shared_with_run(&lev);
    let mut after = lev.get_after_help().map(ToString::to_string).unwrap_or_default();
    if !shared.is_empty() {
        let flags: Vec<_> = shared.iter().map(|long| format!("--{long}")).collect();
        after = format!("The chat also takes these, which `lev run --help` explains: {}\n\n{after}", flags.join(", "));
    }
    let hide_if_shared = |flag: Arg| {
        let is_shared = shared.iter().any(|long| flag.get_long() == Some(long));
        if is_shared { flag.hide(true) } else { flag }
    };
    lev.mut_args(hide_if_shared).before_help(commands).after_help(after).help_template(template)
}

fn about(lev: &Command, name: &str) -> String {
    let about = lev.find_subcommand(name).and_then(Command::get_about);
    about.map(ToString::to_string).unwrap_or_default()
}

/// The long names of the chat's flags that mean the same for `lev run`.
fn flags_shared_with_run(lev: &Command) -> Vec<String> {
    let Some(run) = lev.find_subcommand("run") else { return Vec::new() };
    let mut shared = Vec::new();
    for flag in lev.get_arguments().filter(|flag| !flag.is_hide_set()) {
        let is_alike = |other: &Arg| other.get_long() == flag.get_long() && other.get_help() == flag.get_help();
        if let Some(long) = flag.get_long()
            && run.get_arguments().any(is_alike)
        {
            shared.push(long.to_owned());
        }
    }
    shared
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_is_in_exactly_one_group_and_fits_a_terminal() {
        let lev = crate::Arguments::command();
        let shown = lev.get_subcommands().filter(|command| !command.is_hide_set());
        let mut commands: Vec<_> = shown.map(Command::get_name).collect();
        let mut listed: Vec<_> = GROUPS.iter().flat_map(|(_, names)| names.iter().copied()).collect();
        commands.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, commands);

        listed.retain(|name| NAME_COLUMNS + 4 + about(&lev, name).len() > 80);
        assert_eq!(listed, [""; 0], "these have too long a first line");
    }

    #[test]
    fn the_chats_flags_follow_the_commands_and_those_of_run_are_only_named() {
        let own = Arg::new("own").long("own").help("Only the chat has this");
        let shared = Arg::new("shared").long("shared").help("Both have this");
        let run = Command::new("run").arg(shared.clone());
        let help = grouped(Command::new("lev").args([own, shared]).subcommand(run)).render_help().to_string();

        let (_, options) = help.split_once("Serve and maintain:").unwrap();
        assert!(options.contains("Only the chat has this") && options.contains("--shared"), "{help}");
        assert!(!help.contains("Both have this"), "{help}");
    }
}
