//! `lev run`.

mod task;

use std::path::PathBuf;
use std::process::ExitCode;

use lev_client::{Client, Follower, Turn};
use lev_protocol::{Env, Error, Get, Home, Message, MessageId, RunId, Spawn, Subscribe};
use serde_json::{Value, json};

use super::Rights;
use crate::terminal;
use crate::watch::{self, Watch};

#[derive(clap::Args)]
#[command(after_help = "\
On a terminal the run is shown live and asks in place. Ctrl-C cancels it; closing the terminal does not.
Elsewhere, or with --json or --detach, its id is printed and it goes on in the daemon.

Exit status: 0 complete, 1 failed or cancelled, 2 bad usage, 3 no daemon.")]
pub struct Arguments {
    /// An agent's name, folder or file [default: ./agent.leviath, else the bundled coder]
    agent: Option<String>,
    /// The task, a file that holds it, or - for standard input [default: opens an editor]
    #[arg(short, long, value_name = "TEXT|FILE", allow_hyphen_values = true)]
    task: Option<String>,
    /// A text file to send along with the task (repeats)
    #[arg(long, alias = "attach", value_name = "PATH")]
    file: Vec<PathBuf>,
    /// The folder to work in [default: this one]
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    #[command(flatten)]
    rights: Rights,
    /// Start this many runs of the task
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(lev_protocol::MAX_SPAWN_COUNT)))]
    count: Option<u32>,
    /// Send the task to this run, which keeps its agent, model and rights
    #[arg(long = "continue", value_name = "ID", conflicts_with_all = ["agent", "workdir", "count"])]
    continued: Option<String>,
    /// Follow the run to its end, even off a terminal
    #[arg(long, conflicts_with = "detach")]
    wait: bool,
    /// Print the id and return, even on a terminal
    #[arg(short, long)]
    detach: bool,
    /// Print the run as JSON, and nothing else on standard output
    #[arg(long)]
    json: bool,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<ExitCode, Error> {
    if arguments.continued.is_some() && arguments.rights != Rights::default() {
        return Err(
            super::usage("--continue cannot change a run's model or rights").with_hint("start a new run for that")
        );
    }
    let text = task::read(arguments.task, &arguments.file)?;
    let count = arguments.count.unwrap_or(1);
    let streams =
        !arguments.json && count == 1 && (arguments.wait || (!arguments.detach && terminal::is_interactive()));
    // From here on Ctrl-C must cancel the run, even if it comes before the run's id.
    let interrupts = (streams || arguments.wait).then(watch::interrupts).transpose()?;
    let mut client = super::starting_client(home, "run");
    let all_events = if arguments.wait && !streams {
        Some(Follower::start(client.link(), Subscribe::default()).await?)
    } else {
        None
    };

    let (runs, message) = if let Some(run) = arguments.continued {
        continue_run(&mut client, run, text, arguments.json).await?
    } else {
        let workdir = super::absolute(&arguments.workdir.unwrap_or_else(|| ".".into()))?;
        let is_local = arguments.agent.is_none() && std::path::Path::new("agent.leviath").exists();
        if is_local {
            terminal::aside("using the agent in ./agent.leviath");
        }
        let agent = arguments.agent.or(is_local.then(|| ".".into()));
        let spawn = arguments.rights.into_spawn(agent)?;
        let spawn = Spawn { task: Some(text), workdir, count: arguments.count, env: Env::capture(), ..spawn };
        (start(&mut client, spawn, arguments.json).await?, MessageId(1))
    };
    match (interrupts, all_events) {
        (Some(interrupts), Some(events)) => watch::wait_for_all(client, events, &runs, message, interrupts).await,
        (Some(interrupts), None) => Watch::turn(client, runs[0].clone(), Turn::of(message)).run(interrupts).await,
        (None, _) => Ok(ExitCode::SUCCESS),
    }
}

async fn start(client: &mut Client, spawn: Spawn, as_json: bool) -> Result<Vec<RunId>, Error> {
    let yolo = spawn.yolo;
    let spawned = client.call(spawn).await?;
    terminal::warn(&spawned.warnings);
    let row = |run| json!({ "run_id": run, "blueprint_path": spawned.blueprint_path, "workdir": spawned.workdir, "yolo": yolo });
    match &spawned.run_ids[..] {
        [run] if as_json => terminal::json(&row(run)),
        runs if as_json => terminal::json(&runs.iter().map(row).collect::<Value>()),
        runs => runs.iter().for_each(|run| terminal::line(&format!("spawned {run}"))),
    }
    Ok(spawned.run_ids)
}

async fn continue_run(
    client: &mut Client,
    run: String,
    text: String,
    as_json: bool,
) -> Result<(Vec<RunId>, MessageId), Error> {
    let queued = client.call(Message { run, text, env: Env::capture(), ..Message::default() }).await?;
    terminal::warn(&queued.warnings);
    super::steer::say_if_held(&queued);
    if as_json {
        let run = client.call(Get { run: queued.run_id.to_string() }).await?.summary;
        terminal::json(
            &json!({ "run_id": run.run_id, "blueprint_path": run.agent_path, "workdir": run.workdir, "yolo": run.yolo }),
        );
    } else {
        terminal::line(&format!("continued {}", queued.run_id));
    }
    Ok((vec![queued.run_id], queued.message))
}
