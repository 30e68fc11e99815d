//! `lev run`.

pub(super) mod following;
mod inputs;
mod outcome;
pub(super) mod started;
mod stray_words;
pub(super) mod task;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use lev_client::Client;
use lev_protocol::{Env, Error, Home, MAX_SPAWN_COUNT, Prompt, Spawn};

use super::RunFlags;
use super::configure::ModeFlag;
use crate::terminal;
use following::Following;
pub use inputs::spell_out as spell_out_inputs;
use started::Started;

#[derive(clap::Args)]
#[command(after_help = "\
--<key> TEXT or --<key> @FILE fills the blueprint's input of that name. With inputs, the task may be left out.

On a terminal the run is shown live and asks in place. Ctrl-C cancels it; closing the terminal does not.
Elsewhere, or with --json or --detach, its id is printed and it goes on in the daemon.

Exit status: 0 complete, 1 failed or cancelled, 2 bad usage, 3 no daemon, 4 parked (with --exit-on-park).")]
pub struct Arguments {
    /// An agent's name, folder or file [default: ./agent.leviath, else the bundled coder]
    agent: Option<String>,
    /// Words that are taken only so that the error can say where they belong
    #[arg(hide = true)]
    more_words: Vec<String>,
    /// The task, a file that holds it, or - for standard input [default: opens an editor]
    #[arg(short, long, value_name = "TEXT|FILE", allow_hyphen_values = true)]
    task: Option<String>,
    /// A text file or an image to send along with the task (repeats)
    #[arg(long, alias = "attach", value_name = "PATH")]
    file: Vec<PathBuf>,
    /// The long form of --<key>, for an input that is called like a flag (repeats)
    #[arg(long = inputs::FLAG, value_name = "KEY=TEXT|@FILE")]
    inputs: Vec<String>,
    /// The folder to work in [default: this one]
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Work in a new git worktree, on a branch of the run's own. `lev diff` shows the changes
    #[arg(long)]
    worktree: bool,
    #[command(flatten)]
    mode_flag: ModeFlag,
    #[command(flatten)]
    run_flags: RunFlags,
    /// Start this many runs of the task
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_SPAWN_COUNT)))]
    count: Option<u32>,
    /// Send the task to this run, which keeps its agent, model and rights
    #[arg(long = "continue", value_name = "ID", conflicts_with_all = ["workdir", "worktree", "count"])]
    continued: Option<String>,
    #[command(flatten)]
    following: Following,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<ExitCode, Error> {
    stray_words::check(&home, &arguments)?;
    let inputs = inputs::read(&arguments.inputs)?;
    let keys: Vec<_> = inputs.keys().cloned().collect();
    if let Some(run) = &arguments.continued {
        if arguments.mode_flag.mode.is_some() {
            let hint = format!("`lev mode {run} MODE` changes it");
            return Err(super::usage("--continue keeps the run's mode").with_hint(hint));
        }
        check_continuation(&arguments.run_flags, &keys)?;
    }

    let is_local =
        arguments.agent.is_none() && arguments.run_flags.via.is_none() && Path::new("agent.leviath").exists();
    let agent = if is_local { Some(".".into()) } else { arguments.agent };
    let spawn = arguments.run_flags.into_spawn(agent)?;
    let (task, images) = task::read_with_images(arguments.task, &arguments.file, !inputs.is_empty())?;

    let begin = async |client: &mut Client| {
        if let Some(run) = arguments.continued {
            return Started::continue_run(client, run, Prompt { text: task.unwrap_or_default(), images }).await;
        }
        let workdir = super::absolute(&arguments.workdir.unwrap_or_else(|| ".".into()))?;
        if is_local {
            terminal::aside("using the agent in ./agent.leviath");
        }
        let spawn = Spawn {
            agent_found: is_local,
            task,
            images,
            inputs,
            workdir,
            mode: arguments.mode_flag.mode,
            count: arguments.count,
            worktree: arguments.worktree,
            env: Env::capture(),
            ..spawn
        };
        Started::spawn(client, spawn).await.map_err(|error| inputs::suggest_flag(error, &keys))
    };
    arguments.following.follow(super::starting_client(home, "run"), arguments.count.unwrap_or(1), begin).await
}

/// A run that is continued keeps its flags and takes no inputs.
fn check_continuation(run_flags: &RunFlags, input_keys: &[String]) -> Result<(), Error> {
    let hint = "start a new run for that";
    if *run_flags != RunFlags::default() {
        return Err(super::usage("--continue cannot change a run's model, rights, budget or output").with_hint(hint));
    }
    if let Some(key) = input_keys.first() {
        let error = super::usage(format!("--{key} is not a flag, and --continue takes no inputs"));
        return Err(inputs::suggest_flag(error.with_hint(hint), input_keys));
    }
    Ok(())
}
