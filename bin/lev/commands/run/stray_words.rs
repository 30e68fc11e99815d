//! Refuses a task that was written without `-t`, and gives the command line that was meant.

use std::path::Path;

use lev_protocol::text::excerpt;
use lev_protocol::{Error, Home};

use super::Arguments;
use crate::commands::catalog::AgentCatalog;
use crate::commands::{is_path, shell_word, usage};

/// Fails if the words that belong to no flag are more than the name of an agent.
pub fn check(home: &Home, arguments: &Arguments) -> Result<(), Error> {
    let stray = stray_words(home, arguments);
    if stray.is_empty() {
        return Ok(());
    }
    let shown = excerpt(&stray.join(" "), 60);
    if arguments.task.is_some() {
        let hint = if arguments.continued.is_some() {
            "a continued run keeps its agent, and a task of several words needs quotes: -t \"what to do\""
        } else {
            "`lev list` shows the agents, and a task of several words needs quotes: -t \"what to do\""
        };
        return Err(usage(format!("`{shown}` is neither an agent to start nor part of the task")).with_hint(hint));
    }
    let typed: Vec<_> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let error = usage(format!("`{shown}` looks like a task, and a task goes after -t"));
    Err(error.with_hint(corrected(&typed, &stray)))
}

/// The words that belong to no flag, without the first if that names the agent.
fn stray_words(home: &Home, arguments: &Arguments) -> Vec<String> {
    let Some(first) = &arguments.agent else { return Vec::new() };
    let mut words = arguments.more_words.clone();
    // One plain word is left to the daemon, which knows what a misspelt name may have meant.
    let is_one_word = words.is_empty() && !first.contains(char::is_whitespace);
    let is_agent = if arguments.continued.is_some() {
        false
    } else if arguments.run_flags.via.is_some() {
        is_one_word && arguments.task.is_some()
    } else {
        is_one_word || agent_exists(home, first)
    };
    if !is_agent {
        words.insert(0, first.clone());
    }
    words
}

fn agent_exists(home: &Home, agent: &str) -> bool {
    if is_path(agent) { Path::new(agent).exists() } else { AgentCatalog::read(home).named(agent).is_ok() }
}

/// The command line that was typed, with the stray words as its task.
fn corrected(typed: &[String], stray: &[String]) -> String {
    let mut kept = typed.to_vec();
    match typed.windows(stray.len()).rposition(|window| window == stray) {
        Some(start) => {
            kept.drain(start..start + stray.len());
        }
        // Flags stand between the words.
        None => kept.retain(|word| !stray.contains(word)),
    }
    // Under another command, as in `lev schedule add`, a `--` marks where the run's flags begin.
    if typed.first().is_some_and(|command| command == "run") {
        kept.retain(|word| word != "--");
    }
    let kept: Vec<_> = kept.iter().map(|word| shell_word(word)).collect();
    format!("lev {} -t {}", kept.join(" "), shell_word(&stray.join(" ")))
}
