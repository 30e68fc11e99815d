//! `lev fork`.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;

use lev_protocol::{Env, Error, Fork, Get, Home, Spawn};

use super::configure::ModeFlag;
use super::run::following::Following;
use super::run::started::Started;
use super::{RunFlags, run};
use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// The run whose agent, conversation and regions the new one starts with
    id: String,
    /// What to tell the new run, a file that holds it, or - for standard input [default: it waits for `lev msg`]
    #[arg(short, long, value_name = "TEXT|FILE", allow_hyphen_values = true)]
    task: Option<String>,
    /// Take the history only up to the end of this turn, counted from 1
    #[arg(long, value_name = "N")]
    turn: Option<NonZeroU32>,
    /// The folder to work in [default: that of the other run]
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Work in a new git worktree, on a branch of the run's own. With --turn, it gets the files as they were then
    #[arg(long)]
    worktree: bool,
    #[command(flatten)]
    mode_flag: ModeFlag,
    #[command(flatten)]
    run_flags: RunFlags,
    #[command(flatten)]
    following: Following,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<ExitCode, Error> {
    if arguments.task.is_none() && arguments.following.needs_a_turn() {
        let error = super::usage("a fork with no task starts no turn, so there is nothing to follow");
        return Err(error.with_hint("give it one with -t, or leave out --events and --exit-on-park"));
    }
    let task = if arguments.task.is_some() { run::task::read(arguments.task, &[], false)? } else { None };
    let spawn = Spawn {
        task,
        mode: arguments.mode_flag.mode,
        worktree: arguments.worktree,
        env: Env::capture(),
        ..arguments.run_flags.into_spawn(None)?
    };
    let mut client = super::starting_client(home, "fork");
    let source = client.call(Get { run: arguments.id }).await?.summary;
    let fork = Some(Box::new(Fork { run: source.run_id.to_string(), turn: arguments.turn }));
    let spawn = Spawn { fork, workdir: super::absolute(&arguments.workdir.unwrap_or(source.workdir))?, ..spawn };
    if spawn.task.is_some() {
        return arguments.following.follow(client, 1, async |client| Started::spawn(client, spawn).await).await;
    }
    let started = Started::spawn(&mut client, spawn).await?;
    arguments.following.announce(&started);
    terminal::aside(&format!("it waits for a message: lev run --continue {} -t TEXT", started.run_ids()[0]));
    Ok(ExitCode::SUCCESS)
}
