//! A module for each command, and the options that several share.

pub mod agent_client;
pub mod compact;
pub mod create;
pub mod daemon;
pub mod demo;
pub mod events;
pub mod inspect;
pub mod install;
pub mod list;
pub mod logs;
pub mod mcp;
pub mod ps;
pub mod respond;
pub mod result;
pub mod run;
mod shelves;
pub mod steer;
pub mod validate;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use lev_client::{Client, Link, files};
use lev_protocol::{Error, ErrorCode, Get, Home, OutputSpec, RunMeta, RunSummary, Spawn};

use crate::text_input;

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

/// Whether an agent is given by its path. A folder here that merely shares an agent's name does not hide that agent.
fn is_path(agent: &str) -> bool {
    agent.contains('/')
        || agent.starts_with('.')
        || Path::new(agent).join(lev_blueprint::BLUEPRINT_FILE).exists()
        || agent.ends_with(".leviath")
}

/// `word` as it must be typed in a shell, for a command in a hint.
fn shell_word(word: &str) -> String {
    if word.chars().all(|c| c.is_alphanumeric() || "_-./".contains(c)) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Keeps text from a blueprint from passing for further lines of lev's own.
fn one_line(text: &str) -> String {
    text.replace('\n', "\\n")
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

/// Adds every ancestor that is missing and has not been deleted.
async fn add_ancestors(client: &mut Client, runs: &mut Vec<RunSummary>) -> Result<(), Error> {
    let mut known: HashSet<_> = runs.iter().map(|run| run.run_id.clone()).collect();
    let mut wanted: Vec<_> = runs.iter().filter_map(|run| run.parent_run_id.clone()).collect();
    while let Some(parent) = wanted.pop() {
        if known.insert(parent.clone()) {
            match client.call(Get { run: parent.to_string() }).await {
                Ok(RunMeta { summary, .. }) => {
                    wanted.extend(summary.parent_run_id.clone());
                    runs.push(summary);
                }
                Err(error) if error.code == ErrorCode::NotFound => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

/// What a new run may do, with which model, and what it must hand in.
#[derive(clap::Args, Default, PartialEq)]
pub struct Rights {
    /// The model, as [provider/]id. `replay/<run or file>` plays recorded replies
    #[arg(short, long)]
    model: Option<String>,
    /// Approve every call that would ask. What is denied stays denied, and paths outside the workdir are refused
    #[arg(long, require_equals = true, value_name = "PROFILE")]
    yolo: Option<Option<String>>,
    /// Approve every call of this tool (repeats)
    #[arg(long, value_name = "TOOL", value_delimiter = ',')]
    allow: Vec<String>,
    /// How many levels of runs may be started below this one
    #[arg(long, value_name = "N")]
    max_depth: Option<usize>,
    /// Run no command to fill the agent's context
    #[arg(long)]
    no_seed_commands: bool,
    /// The format of the result, such as markdown or json
    #[arg(long, value_name = "FORMAT")]
    output_format: Option<String>,
    /// What to tell the agent about its result
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    output_instructions: Option<String>,
    /// A JSON Schema that the result must fit
    #[arg(long, value_name = "JSON|@FILE")]
    output_schema: Option<String>,
}

impl Rights {
    /// A spawn with no task, workdir or environment yet.
    fn into_spawn(self, agent: Option<String>) -> Result<Spawn, Error> {
        if let Some(Some(profile)) = &self.yolo {
            let error = usage(format!("--yolo={profile} names a permission profile, and lev has none"));
            return Err(error.with_hint("use --allow TOOL or [tool_permissions] for some tools, or --yolo for all"));
        }
        let output = Box::new(OutputSpec {
            format: self.output_format,
            instructions: self.output_instructions,
            schema: self.output_schema.as_deref().map(read_schema).transpose()?,
            ..OutputSpec::default()
        });
        let in_full = |path: &str| Ok::<_, Error>(absolute(Path::new(path))?.display().to_string());
        let agent = agent.map(|agent| if is_path(&agent) { in_full(&agent) } else { Ok(agent) }).transpose()?;
        let model = match self.model.as_deref().and_then(|model| model.strip_prefix("replay/")) {
            Some(file) if file.contains(['/', '.']) || Path::new(file).is_file() => {
                Some(format!("replay/{}", in_full(file)?))
            }
            _ => self.model,
        };
        let Self { yolo, allow, max_depth, no_seed_commands, .. } = self;
        Ok(Spawn { agent, model, output, yolo: yolo.is_some(), allow, max_depth, no_seed_commands, ..Spawn::default() })
    }
}

fn read_schema(value: &str) -> Result<serde_json::Value, Error> {
    let refused = |why: &dyn std::fmt::Display| {
        usage(format!("--output-schema is not a JSON Schema: {why}")).with_hint("give a JSON object, or @FILE")
    };
    match serde_json::from_str(&text_input::value_or_file(value)?).map_err(|error| refused(&error))? {
        schema @ (serde_json::Value::Object(_) | serde_json::Value::Bool(_)) => Ok(schema),
        _ => Err(refused(&"it is not an object")),
    }
}
