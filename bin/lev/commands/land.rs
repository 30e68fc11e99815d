//! `lev land`.

use std::process::ExitCode;

use lev_client::Client;
use lev_protocol::text::counted;
use lev_protocol::{Env, Error, Get, Home, Land, LandOutcome, Landed};
use serde_json::json;

use super::one_line;
use crate::terminal::{self, progress, question};

#[derive(clap::Args)]
#[command(after_help = "\
Your own uncommitted changes stay as they are, and a landing that would overwrite one is refused.
On a conflict nothing changes, and the exit status is 1.")]
pub struct Arguments {
    /// The run, or a worktree that `lev ps` lists
    id: String,
    /// The branch to merge into [default: the one that the run started from]
    #[arg(long, value_name = "BRANCH")]
    into: Option<String>,
    /// Make one commit of all the run's work
    #[arg(long)]
    squash: bool,
    /// The message for the squashed commit, or for what the run left uncommitted [default: the run's title]
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    message: Option<String>,
    /// On a conflict, have the run resolve it, without asking first
    #[arg(long, conflicts_with = "dry_run")]
    send_back: bool,
    /// Say what would happen, and change nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<ExitCode, Error> {
    let Arguments { id, into, squash, message, send_back, dry_run, json } = arguments;
    let is_remote = home.fleet().is_some();
    let checkout = if is_remote { std::env::current_dir().ok() } else { None };
    let request =
        Land { run: id, into, squash, message, send_back, dry_run, stamp: None, checkout, env: Env::capture() };
    let mut client = super::starting_client(home, "land");
    progress::wait_for(Some("landing the run"));
    let mut landed = client.call(request.clone()).await?;
    progress::wait_for(None);

    if json {
        terminal::json(&json!(landed));
    } else {
        print(&landed, dry_run);
        if landed.outcome == LandOutcome::Conflict {
            if is_remote {
                terminal::aside(&format!("hint: {}", fleet_conflict_hint(&mut client, &landed).await));
            } else if !dry_run && wants_it_sent_back().await {
                landed = client.call(Land { send_back: true, stamp: Some(landed.stamp), ..request }).await?;
                landed.conflicts.clear();
                print(&landed, false);
            } else {
                let into = request.into.map(|branch| format!(" --into {}", super::shell_word(&branch)));
                let command = format!("lev land {}{} --send-back", landed.run_id, into.unwrap_or_default());
                terminal::aside(&format!("hint: `{command}` has the run resolve it"));
            }
        }
    }
    Ok(match landed.outcome {
        LandOutcome::Merged | LandOutcome::AlreadyMerged | LandOutcome::NoChanges => ExitCode::SUCCESS,
        LandOutcome::Conflict | LandOutcome::SentBack => ExitCode::FAILURE,
    })
}

/// The run's machine does not have the user's branch, so the conflict cannot be sent back to it.
async fn fleet_conflict_hint(client: &mut Client, landed: &Landed) -> String {
    let run = client.call(Get { run: landed.run_id.to_string() }).await;
    match run.ok().and_then(|run| run.summary.pushed) {
        Some(pushed) => {
            format!("to resolve it here, run `git merge {:.10}`, which is {}", pushed.commit, pushed.branch)
        }
        None => "merge its branch with git, and resolve it there".into(),
    }
}

async fn wants_it_sent_back() -> bool {
    if !terminal::is_interactive() {
        return false;
    }
    question::confirm("Send the conflict back to the run?").await
}

fn print(landed: &Landed, is_dry_run: bool) {
    let Landed { run_id, branch, changes, .. } = landed;
    for file in &changes.files {
        terminal::line(&format!("{} {}", file.change.letter(), one_line(&file.path)));
    }
    if changes.unlisted > 0 {
        terminal::line(&format!("… and {} more", changes.unlisted));
    }
    for conflict in &landed.conflicts {
        terminal::line(conflict);
    }
    terminal::warn(&landed.warnings);

    if is_dry_run && landed.outcome == LandOutcome::Merged {
        terminal::line(&format!("would land {run_id} on {branch}: {}", counted(changes.count(), "file")));
    } else {
        terminal::advice(&landed.describe());
    }
    if landed.outcome == LandOutcome::SentBack {
        terminal::aside(&format!("hint: `lev attach {run_id}` follows it; land it again when it has finished"));
    }
    if let Some(why) = &landed.kept_because {
        terminal::warn(&[format!("the worktree stays, because {why}; `lev rm --force {run_id}` drops it")]);
    }
}
