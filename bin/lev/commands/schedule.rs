//! `lev schedule`.

mod listing;

use std::path::Path;
use std::process::ExitCode;

use jiff::tz::TimeZone;
use lev_client::Client;
use lev_client::service::Service;
use lev_protocol::{AddSchedule, Error, Home, PauseSchedule, RemoveSchedule, RunSchedule, Schedule, Schedules};
use serde_json::json;

use super::{run, usage};
use crate::terminal::{self, progress};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start a run at each time that a cron expression names
    Add(AddArguments),
    /// List the schedules, or show one with its latest firings. This is the default
    #[command(alias = "ls")]
    List { name: Option<String> },
    /// Stop a schedule from firing. A run that it has started goes on
    Pause { name: String },
    /// Let a paused schedule fire again, from its next time on
    Resume { name: String },
    /// Fire a schedule now, as the clock would
    Run { name: String },
    /// Remove a schedule. Its runs stay
    #[command(alias = "remove")]
    Rm { name: String },
}

#[derive(clap::Args)]
#[command(after_help = "\
The run needs a budget: --max-cost, --max-tokens or --max-time. Its keys come from config.toml.
Of this shell's variables it gets PATH, HOME and a few more that hold no secret.")]
struct AddArguments {
    /// A name of your choice, such as nightly
    name: String,
    /// When to fire: 'MINUTE HOUR DAY MONTH WEEKDAY', or @hourly, @daily or @weekly
    #[arg(long, value_name = "EXPR")]
    cron: String,
    /// The zone in which the times are meant, such as Europe/Paris [default: yours]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// Give the runs this variable too, with the value that it has now (repeats)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    keep_env: Vec<String>,
    /// The agent, task and flags, as for `lev run`
    #[arg(last = true, required = true, value_name = "RUN_FLAGS")]
    run_flags: Vec<String>,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<ExitCode, Error> {
    let client = &mut super::starting_client(home, "schedule");
    let as_json = arguments.json;
    match arguments.action.unwrap_or(Action::List { name: None }) {
        Action::Add(arguments) => add(client, arguments, as_json).await?,
        Action::List { name } => listing::print(client.call(Schedules {}).await?, name.as_deref(), as_json)?,
        Action::Pause { name } => {
            let schedule = client.call(PauseSchedule { name, paused: true }).await?;
            announce("paused", &schedule, as_json);
        }
        Action::Resume { name } => {
            let schedule = client.call(PauseSchedule { name, paused: false }).await?;
            announce("resumed", &schedule, as_json);
        }
        Action::Run { name } => fire(client, name, as_json).await?,
        Action::Rm { name } => {
            let schedule = client.call(RemoveSchedule { name }).await?;
            announce("removed", &Schedule { next_at_ms: None, ..schedule }, as_json);
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn add(client: &mut Client, arguments: AddArguments, as_json: bool) -> Result<(), Error> {
    let AddArguments { name, cron, time_zone, keep_env, run_flags } = arguments;
    let home = client.link().home.clone();
    let time_zone = match time_zone {
        Some(zone) => zone,
        None => own_time_zone()?,
    };
    let spawn = Box::new(run::unattended_spawn(&home, &run_flags)?);
    let input_keys: Vec<_> = spawn.inputs.keys().cloned().collect();

    progress::wait_for(Some("checking that the run can start"));
    let request = AddSchedule { key: None, name, cron, time_zone, spawn, keep_env, flags: run_flags };
    let added = client.call(request).await.map_err(|error| run::suggest_flag(error, &input_keys))?;
    announce("added", &added.schedule, as_json);
    terminal::warn(&added.warnings);
    if Service::installed(&home).is_none() {
        let warning = "it fires only while the daemon runs, and nothing starts that after a reboot or a crash; \
                       `lev daemon install` makes it a service";
        terminal::warn(&[warning.into()]);
    }
    Ok(())
}

/// The name of this shell's time zone. The daemon may have been started in another.
fn own_time_zone() -> Result<String, Error> {
    if let Some(name) = TimeZone::try_system().ok().as_ref().and_then(TimeZone::iana_name) {
        return Ok(name.to_owned());
    }
    match std::env::var("TZ") {
        Ok(rule) if !rule.is_empty() => Ok(rule),
        // The C library takes both for UTC.
        Ok(_) => Ok("UTC".into()),
        Err(_) if !Path::new("/etc/localtime").exists() => Ok("UTC".into()),
        Err(_) => {
            Err(usage("cannot find the name of your time zone").with_hint("give it, as in --time-zone Europe/Paris"))
        }
    }
}

async fn fire(client: &mut Client, name: String, as_json: bool) -> Result<(), Error> {
    progress::wait_for(Some("starting the run"));
    let spawned = client.call(RunSchedule { key: None, name }).await?;
    terminal::warn(&spawned.warnings);
    if as_json {
        terminal::json(&json!({ "run_ids": spawned.run_ids }));
        return Ok(());
    }
    for run in &spawned.run_ids {
        terminal::line(&format!("spawned {run}"));
    }
    Ok(())
}

/// Says what has been done to a schedule, and when it fires next.
fn announce(verb: &str, schedule: &Schedule, as_json: bool) {
    if as_json {
        return terminal::json(&json!(schedule));
    }
    let name = &schedule.name;
    match schedule.next_at_ms {
        Some(at_ms) => {
            let next = listing::time_text(schedule, at_ms);
            terminal::line(&format!("{verb} {name}; it fires next on {next} ({})", schedule.terms.time_zone));
        }
        None => terminal::line(&format!("{verb} {name}")),
    }
}
