//! A module for each command, and the options that several share.

pub mod agent_client;
pub mod backup;
mod catalog;
pub mod chat;
pub mod compact;
pub mod completions;
pub mod configure;
pub mod create;
pub mod daemon;
pub mod dash;
pub mod demo;
pub mod diff;
pub mod doctor;
pub mod erase;
pub mod events;
pub mod export;
pub mod fleet;
pub mod fork;
pub mod inspect;
pub mod install;
pub mod join;
pub mod land;
pub mod list;
mod listen_flags;
pub mod logs;
pub mod mcp;
pub mod models;
pub mod open;
pub mod ps;
pub mod report;
pub mod respond;
pub mod result;
pub mod rules;
pub mod run;
mod run_flags;
pub mod schedule;
pub mod search;
pub mod serve;
pub mod setup;
pub mod steer;
pub mod takeover;
pub mod trust;
pub mod undo;
pub mod usage;
pub mod validate;
pub mod web;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use lev_client::{Client, Link, files};
use lev_protocol::{Error, ErrorCode, Get, Home, RunMeta, RunSummary};

use listen_flags::ListenFlags;
use run_flags::{BudgetFlags, FleetFlags, RunFlags};

/// A client for a command that needs a daemon and does not start one.
fn client(home: Home, command: &str) -> Client {
    Client::new(Link { home, name: format!("lev {command}"), may_start: false })
}

/// A client that starts the daemon if none is running.
fn starting_client(home: Home, command: &str) -> Client {
    Client::new(Link { home, name: format!("lev {command}"), may_start: true })
}

/// The error for a command line that is wrong. It exits with status 2.
fn usage(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::BadArgument, message)
}

/// Makes a path absolute, because the daemon does not share this process's folder.
fn absolute(path: &Path) -> Result<PathBuf, Error> {
    std::path::absolute(path).map_err(|error| usage(format!("cannot resolve {}: {error}", path.display())))
}

/// The folder that a server's `--workdir` names, with no links in its path.
fn real_workdir(path: &Path) -> Result<PathBuf, Error> {
    let no_folder = || usage(format!("{} is not a folder", path.display())).with_hint("--workdir must exist");
    path.canonicalize().ok().filter(|path| path.is_dir()).ok_or_else(no_folder)
}

/// Whether an agent is given by its path. A bare name never is: a project could pass a folder off as `reviewer`.
fn is_path(agent: &str) -> bool {
    agent.contains('/') || agent.starts_with('.') || agent.ends_with(".leviath")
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
async fn read_run<T>(
    home: &Home,
    typed: &str,
    read: impl AsyncFn(&mut Client, RunSummary) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut client = client(home.clone(), "files");
    let from_files = match files::find_meta(&mut client, typed).await {
        Ok(meta) => read(&mut client, meta.summary).await,
        Err(error) => Err(error),
    };
    let error = match from_files {
        Err(error) if matches!(error.code, ErrorCode::Storage | ErrorCode::NotFound) => error,
        outcome => return outcome,
    };
    match client.call(Get { run: typed.to_owned() }).await {
        Ok(meta) => read(&mut client, meta.summary).await,
        Err(_) => Err(error),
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
