//! `lev rm` and `lev prune`.

use std::time::Duration;

use lev_protocol::text::counted;
use lev_protocol::{Erase, Erased, Error, Home, Prune};
use serde_json::json;

use crate::terminal;

#[derive(clap::Args)]
pub struct RemoveArguments {
    /// The runs. Each goes with all its children
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Also drop their worktrees and branches, with all changes and commits. It takes a worktree that was kept, too
    #[arg(short, long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct PruneArguments {
    /// How long ago a run and all its children must have ended, such as 30d or 12h
    #[arg(long, value_name = "DURATION", value_parser = age)]
    older_than: Duration,
    /// List the runs that would go, and remove nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Parses `--older-than`. A bare number is refused: taken as seconds where days were meant, it would remove nearly
/// everything.
fn age(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|error| format!("{error}; write it like 30d or 12h"))
}

/// Removes each run. One that cannot be removed does not keep the others from going.
pub async fn remove(home: Home, arguments: RemoveArguments) -> Result<(), Error> {
    let mut client = super::starting_client(home, "rm");
    let mut last_failure = None;
    for typed in arguments.ids {
        match client.call(Erase { run: typed.clone(), force: arguments.force }).await {
            Ok(erased) if erased.run_ids.is_empty() => terminal::line(&format!("removed the worktree of {typed}")),
            Ok(erased) => {
                for run in &erased.run_ids {
                    terminal::line(&format!("removed {run}"));
                }
                tell_of_worktrees(&erased, arguments.force);
            }
            // The last failure is returned, and so reported by `main`.
            Err(error) => {
                if let Some(earlier) = last_failure.replace(error) {
                    terminal::report(&earlier);
                }
            }
        }
    }
    match last_failure {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

pub async fn prune(home: Home, arguments: PruneArguments) -> Result<(), Error> {
    let request = Prune { older_than_secs: arguments.older_than.as_secs(), dry_run: arguments.dry_run };
    terminal::progress::wait_for(Some("removing old runs"));
    let erased = super::starting_client(home, "prune").call(request).await?;
    let runs = counted(erased.run_ids.len(), "run");
    if arguments.json {
        terminal::json(&json!(erased));
    } else if arguments.dry_run {
        for run in &erased.run_ids {
            terminal::line(run.as_str());
        }
        terminal::aside(&format!("would remove {runs}"));
    } else {
        terminal::line(&format!("removed {runs}"));
        tell_of_worktrees(&erased, false);
    }
    Ok(())
}

fn tell_of_worktrees(erased: &Erased, was_forced: bool) {
    for path in &erased.kept_worktrees {
        let run = path.file_name().unwrap_or_default().display();
        terminal::aside(&if was_forced {
            format!("kept a worktree in which another run works; once that is removed, `lev rm --force {run}` drops it")
        } else {
            format!(
                "kept a worktree with changes or another run in it; `lev land {run}` merges it, and \
                 `lev rm --force {run}` drops it"
            )
        });
    }
}
