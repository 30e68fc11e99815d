//! `lev run`.

pub(super) mod following;
mod inputs;
mod outcome;
pub(super) mod started;
mod stray_words;
pub(super) mod task;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{Args, FromArgMatches};
use lev_client::Client;
use lev_protocol::{Env, Error, Home, MAX_SPAWN_COUNT, Prompt, Spawn};

use super::configure::ModeFlag;
use super::{FleetFlags, RunFlags};
use crate::terminal;
use following::Following;
pub use inputs::spell_out as spell_out_inputs;
pub(super) use inputs::suggest_flag;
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
    #[command(flatten)]
    fleet_flags: FleetFlags,
    /// Start this many runs of the task
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_SPAWN_COUNT)))]
    count: Option<u32>,
    /// Send the task to this run, which keeps its agent, model and rights
    #[arg(long = "continue", value_name = "ID", conflicts_with_all = ["workdir", "worktree", "count", "pool", "profile", "no_repo"])]
    continued: Option<String>,
    #[command(flatten)]
    following: Following,
}

/// The flag of [`Following`] that does not ask to stay with the run.
const DETACH: &str = "detach";

pub async fn main(home: Home, arguments: Arguments) -> Result<ExitCode, Error> {
    let (spawn, continued, following) = arguments.read(&home)?;
    let count = spawn.count.unwrap_or(1);
    let begin = async |client: &mut Client| {
        if let Some(run) = continued {
            let prompt = Prompt { text: spawn.task.unwrap_or_default(), images: spawn.images };
            return Started::continue_run(client, run, prompt).await;
        }
        let keys: Vec<_> = spawn.inputs.keys().cloned().collect();
        Started::spawn(client, spawn).await.map_err(|error| suggest_flag(error, &keys))
    };
    following.follow(super::starting_client(home, "run"), count, begin).await
}

/// The new run that `lev run` would start with these words after it, for a schedule. No one is there to follow it.
pub(super) fn unattended_spawn(home: &Home, words: &[String]) -> Result<Spawn, Error> {
    let line = ["lev", "run"].into_iter().chain(words.iter().map(String::as_str));
    let spelled = spell_out_inputs(line.map(Into::into), false);
    let command = Arguments::augment_args(clap::Command::new("run").bin_name("lev run"));
    let matches = command.get_matches_from(&spelled[1..]);
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());

    if arguments.continued.is_some() {
        return Err(super::usage("a schedule starts new runs, so it cannot take --continue").with_hint("leave it out"));
    }
    for flag in Following::augment_args(clap::Command::new("run")).get_arguments() {
        let is_given = matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
        if is_given && flag.get_id() != DETACH {
            let name = flag.get_long().unwrap_or_default();
            return Err(super::usage(format!("no one follows a schedule's runs, so they cannot take --{name}"))
                .with_hint("leave it out; the flags of `lev schedule add` itself go before the `--`"));
        }
    }
    let (spawn, _, _) = arguments.read(home)?;
    Ok(spawn)
}

impl Arguments {
    /// Checks the arguments and reads the files that they name. Gives the run that they describe, the run that is to
    /// get its task instead, and how to follow it.
    fn read(self, home: &Home) -> Result<(Spawn, Option<String>, Following), Error> {
        stray_words::check(home, &self)?;
        let inputs = inputs::read(&self.inputs)?;
        if let Some(run) = &self.continued {
            if self.mode_flag.mode.is_some() {
                let hint = format!("`lev mode {run} MODE` changes it");
                return Err(super::usage("--continue keeps the run's mode").with_hint(hint));
            }
            check_continuation(&self.run_flags, &Vec::from_iter(inputs.keys().cloned()))?;
        }

        let is_local = self.agent.is_none() && self.run_flags.via.is_none() && Path::new("agent.leviath").exists();
        let agent = if is_local { Some(".".into()) } else { self.agent };
        let spawn = self.fleet_flags.apply(self.run_flags.into_spawn(agent)?);
        let (task, images) = task::read_with_images(self.task, &self.file, !inputs.is_empty())?;
        if self.continued.is_some() {
            return Ok((Spawn { task, images, ..spawn }, self.continued, self.following));
        }

        if is_local {
            terminal::aside("using the agent in ./agent.leviath");
        }
        let spawn = Spawn {
            agent_found: is_local,
            task,
            images,
            inputs,
            workdir: super::absolute(&self.workdir.unwrap_or_else(|| ".".into()))?,
            mode: self.mode_flag.mode,
            count: self.count,
            worktree: self.worktree,
            env: Env::capture(),
            ..spawn
        };
        Ok((spawn, None, self.following))
    }
}

/// A run that is continued keeps its flags and takes no inputs.
fn check_continuation(run_flags: &RunFlags, input_keys: &[String]) -> Result<(), Error> {
    let hint = "start a new run for that";
    if *run_flags != RunFlags::default() {
        return Err(
            super::usage("--continue cannot change a run's model, rights, budget, goal or output").with_hint(hint)
        );
    }
    if let Some(key) = input_keys.first() {
        let error = super::usage(format!("--{key} is not a flag, and --continue takes no inputs"));
        return Err(suggest_flag(error.with_hint(hint), input_keys));
    }
    Ok(())
}
