//! A module for each command, and the options that several share.

pub mod agent_client;
pub mod daemon;
pub mod demo;
pub mod events;
pub mod logs;
pub mod mcp;
pub mod ps;
pub mod respond;
pub mod result;
pub mod run;
pub mod steer;

use std::path::{Path, PathBuf};

use lev_client::{Client, Link, files};
use lev_protocol::{Error, ErrorCode, Get, Home, RunMeta, Spawn};

/// For a command that needs a daemon and does not start one.
fn client(home: Home, command: &str) -> Client {
    Client::new(Link { home, name: format!("lev {command}"), may_start: false })
}

fn starting_client(home: Home, command: &str) -> Client {
    Client::new(Link { home, name: format!("lev {command}"), may_start: true })
}

fn usage(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::BadArgument, message)
}

/// The daemon does not share this process's folder.
fn absolute(path: &Path) -> Result<PathBuf, Error> {
    std::path::absolute(path).map_err(|error| usage(format!("cannot resolve {}: {error}", path.display())))
}

/// Reads a run's files. If they are damaged and a daemon is running, it has them rebuilt first.
async fn read_run<T>(home: &Home, typed: &str, read: impl Fn(RunMeta) -> Result<T, Error>) -> Result<T, Error> {
    match files::find_run(home, typed).and_then(|run| files::meta(home, &run)).and_then(&read) {
        Err(error) if matches!(error.code, ErrorCode::Storage | ErrorCode::NotFound) => {
            client(home.clone(), "files").call(Get { run: typed.to_owned() }).await.map_or(Err(error), read)
        }
        outcome => outcome,
    }
}

/// What a new run may do, and with which model.
#[derive(clap::Args, Default, PartialEq)]
pub struct Rights {
    /// The model, as [provider/]id. `replay/<run or file>` plays recorded replies
    #[arg(short, long)]
    model: Option<String>,
    /// Approve every call that would ask. What is denied stays denied, and paths outside the workdir are refused
    #[arg(long)]
    yolo: bool,
    /// Approve every call of this tool (repeats)
    #[arg(long, value_name = "TOOL", value_delimiter = ',')]
    allow: Vec<String>,
    /// How many levels of runs may be started below this one
    #[arg(long, value_name = "N")]
    max_depth: Option<usize>,
    /// Run no command to fill the agent's context
    #[arg(long)]
    no_seed_commands: bool,
}

impl Rights {
    /// A spawn with no task, workdir or environment yet.
    fn into_spawn(self, agent: Option<String>) -> Result<Spawn, Error> {
        let in_full = |path: &str| Ok::<_, Error>(absolute(Path::new(path))?.display().to_string());
        // A folder here that merely shares an agent's name does not hide that agent.
        let is_path = |agent: &str| {
            let path = Path::new(agent);
            agent.contains('/')
                || agent.starts_with('.')
                || path.join("agent.leviath").exists()
                || agent.ends_with(".leviath")
        };
        let agent = agent.map(|agent| if is_path(&agent) { in_full(&agent) } else { Ok(agent) }).transpose()?;
        let model = match self.model.as_deref().and_then(|model| model.strip_prefix("replay/")) {
            Some(file) if file.contains(['/', '.']) || Path::new(file).is_file() => {
                Some(format!("replay/{}", in_full(file)?))
            }
            _ => self.model,
        };
        let Self { yolo, allow, max_depth, no_seed_commands, .. } = self;
        Ok(Spawn { agent, model, yolo, allow, max_depth, no_seed_commands, ..Spawn::default() })
    }
}
