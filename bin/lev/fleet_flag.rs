//! `lev --fleet NAME`: reads the flag, and says which commands it can go with.

use std::ffi::OsString;

use lev_fleet::{known_fleets, not_in_fleet, unknown_fleet};
use lev_protocol::{Error, Home};

use crate::{Command, terminal};

pub const HELP: &str = "`lev --fleet NAME COMMAND` is about the runs of a fleet of machines, in place of this one's.";

/// Takes the flag out of a command line. It is read only before the command, so that it can be no input of a run.
pub fn take(words: &mut Vec<OsString>) -> Option<String> {
    let first = words.get(1)?.to_str()?;
    let (name, end) = match first.strip_prefix("--fleet=") {
        Some(name) => (name.to_owned(), 1),
        None if first == "--fleet" => (words.get(2)?.to_string_lossy().into_owned(), 2),
        None => return None,
    };
    words.drain(1..=end);
    Some(name)
}

/// The home in which the command is to work.
pub fn home_for(fleet: Option<&str>, command: &Command) -> Result<Home, Error> {
    let home = Home::from_env()?;
    let Some(name) = fleet else { return Ok(home) };
    let of_fleet = home.of_fleet(name)?;
    check(command)?;
    let may_be_new = matches!(command, Command::Fleet(_) | Command::Join(_));
    if !may_be_new && !known_fleets(&home).iter().any(|known| known == name) {
        return Err(unknown_fleet(&of_fleet));
    }
    let _ = terminal::FLEET.set(name.to_owned());
    Ok(of_fleet)
}

/// The hub refuses what it cannot do. These commands would do something on this machine before they ask it.
fn check(command: &Command) -> Result<(), Error> {
    let (what, why) = match command {
        Command::Chat(_) => ("the chat", "it works in this folder; `lev run` and `lev attach` do work there"),
        Command::AgentClient(_) => ("`lev agent-client`", "an editor's files are on this machine"),
        Command::Serve(_) => ("`lev serve`", "its threads start before they have a task, and so cannot be queued"),
        Command::Takeover(_) => ("a takeover", "it needs a terminal on the run's machine"),
        Command::Backup(_) => ("`lev backup`", "`pg_dump` copies the database, and each machine has its own journal"),
        Command::Add(_)
        | Command::Create(_)
        | Command::Demo(_)
        | Command::Doctor(_)
        | Command::List(_)
        | Command::Mcp(_)
        | Command::Models(_)
        | Command::Remove(_)
        | Command::Setup(_)
        | Command::Validate(_) => ("this command", "each machine has its own config and agents, so run it there"),
        Command::Attach(_)
        | Command::Cancel(_)
        | Command::Compact(_)
        | Command::Completions(_)
        | Command::Context(_)
        | Command::Daemon(_)
        | Command::Dash(_)
        | Command::Diff(_)
        | Command::Events(_)
        | Command::Export(_)
        | Command::Fleet(_)
        | Command::Fork(_)
        | Command::Join(_)
        | Command::Land(_)
        | Command::Launch { .. }
        | Command::Logs(_)
        | Command::Mode(_)
        | Command::Model(_)
        | Command::Msg(_)
        | Command::Open(_)
        | Command::Pause(_)
        | Command::Prune(_)
        | Command::Ps(_)
        | Command::Report(_)
        | Command::Respond(_)
        | Command::Result(_)
        | Command::Resume(_)
        | Command::Retry(_)
        | Command::Rm(_)
        | Command::Rules(_)
        | Command::Run(_)
        | Command::Schedule(_)
        | Command::Search(_)
        | Command::Stages(_)
        | Command::Trust(_)
        | Command::Undo(_)
        | Command::Usage(_)
        | Command::Web(_) => return Ok(()),
    };
    Err(not_in_fleet(what, why))
}
