//! `lev ps`.

use lev_client::files;
use lev_protocol::text::{excerpt, inert};
use lev_protocol::{Error, ErrorCode, Home, List, RunStatus, RunSummary, Status, WaitReason};
use serde_json::{Value, json};

use crate::terminal;

/// How long a finished run stays in the list.
const RECENT_SECS: u32 = 300;

#[derive(clap::Args)]
pub struct Arguments {
    /// Add runs that ended over five minutes ago. Works without the daemon
    #[arg(short, long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let mut client = super::client(home.clone(), "ps");
    let (health, mut runs) = match client.call(Status {}).await {
        Ok(health) => {
            let filter = List { ended_within_secs: (!arguments.all).then_some(RECENT_SECS), ..List::default() };
            (Some(health), client.runs(filter).await?)
        }
        Err(error) if error.code == ErrorCode::NoDaemon && arguments.all => (None, from_disk(&home)),
        Err(error) => return Err(error),
    };
    runs.reverse();
    let now = chrono::Utc::now().timestamp();
    if !arguments.json {
        match &health {
            Some(health) => terminal::warn(&health.warnings),
            None => terminal::aside("the daemon is not running; unfinished runs go on after `lev daemon start`"),
        }
        print_table(&runs, now);
        return Ok(());
    }
    let is_old = |run: &&RunSummary| run.status.is_finished() && now - run.updated_at > i64::from(RECENT_SECS);
    let (stored, listed): (Vec<_>, Vec<_>) =
        runs.iter().partition(|run| arguments.all && (health.is_none() || is_old(run)));
    let rows = |finished| {
        listed.iter().filter(|run| run.status.is_finished() == finished).map(|run| row(run, now)).collect::<Value>()
    };
    let mut listing = json!({ "runs": rows(false), "finished": rows(true), "health": health });
    if arguments.all {
        let row = |run: &&RunSummary| json!({ "run_id": run.run_id, "status": run.status, "abandoned": !run.status.is_finished(), "title": run.title });
        listing["daemon_reachable"] = health.is_some().into();
        listing["not_running"] = stored.iter().map(row).collect();
    }
    terminal::json(&listing);
    Ok(())
}

/// Newest first, as from the daemon.
fn from_disk(home: &Home) -> Vec<RunSummary> {
    let read = |run| files::meta(home, &run).inspect_err(|error| terminal::warn(&[error.to_string()])).ok();
    let mut runs: Vec<_> = files::run_ids(home).into_iter().filter_map(read).map(|meta| meta.summary).collect();
    runs.sort_by_key(|run| std::cmp::Reverse(run.started_at));
    runs
}

fn row(run: &RunSummary, now: i64) -> Value {
    let status = match run.status {
        RunStatus::Starting => json!("Idle"),
        RunStatus::Running => json!("Active"),
        RunStatus::WaitingInput => json!("Waiting"),
        RunStatus::Paused => json!("Paused"),
        RunStatus::Complete => json!("Complete"),
        RunStatus::Cancelled => json!("Cancelled"),
        RunStatus::Error => json!({ "Error": { "message": run.error } }),
    };
    let mut row = json!({
        "run_id": run.run_id,
        "status": status,
        "stage": run.current_stage,
        "stage_index": run.stage_index,
        "num_stages": run.num_stages,
        "iteration": run.iteration,
        "tool_calls": run.tool_calls,
        "title": run.title,
        "started_at": run.started_at,
        "last_progress_at": run.last_progress_at,
        "age_secs": (now - run.started_at).max(0),
        "unattended": run.yolo,
        "empty_output": run.flags.empty_output,
        "has_final_output": run.final_output.is_some(),
    });
    if let Some(waiting) = &run.waiting_on {
        row["wait_reason"] = json!(waiting);
    }
    row
}

fn print_table(runs: &[RunSummary], now: i64) {
    if runs.is_empty() {
        return terminal::line("no runs; `lev run -t TASK` starts one, and `lev ps --all` shows older ones");
    }
    let cells = |run: &RunSummary| {
        let status = match run.waiting_on.as_ref().map(|waiting| waiting.reason) {
            Some(WaitReason::ToolApproval) => "needs approval",
            Some(WaitReason::UserPrompt | WaitReason::InteractionPoint) => "needs an answer",
            Some(WaitReason::FanOutWorkers | WaitReason::Children) => "waits for children",
            Some(WaitReason::NeedsSetup) => "needs setup",
            None => run.status.as_str(),
        };
        let (stage, title) = (excerpt(&run.current_stage, 20), excerpt(run.title.as_deref().unwrap_or_default(), 48));
        [
            run.run_id.to_string(),
            status.into(),
            inert(&stage).into(),
            run.iteration.to_string(),
            age(now - run.started_at),
            title,
        ]
    };
    let heading = ["RUN", "STATUS", "STAGE", "STEPS", "AGE", "TASK"].map(String::from);
    let table: Vec<_> = [heading].into_iter().chain(runs.iter().map(cells)).collect();
    let widths: [usize; 6] =
        std::array::from_fn(|column| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line =
        |row: &[String; 6]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    terminal::line(&table.iter().map(|row| line(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n"));
    if runs.iter().any(|run| run.status == RunStatus::WaitingInput) {
        terminal::line("\n`lev respond` shows what is waiting for you");
    }
}

fn age(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m", seconds / 60),
        3600..86_400 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}
