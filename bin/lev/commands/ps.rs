//! `lev ps`.

mod projects;
mod worktrees;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use lev_client::files;
use lev_protocol::text::excerpt;
use lev_protocol::{
    Error, ErrorCode, Health, Home, JobSummary, KeptWorktree, List, Pushed, RunId, RunStatus, RunSummary, Status,
    WaitReason, Waiting,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::terminal;
use projects::ProjectFilter;

/// How long a finished run stays in the list.
const RECENT_SECS: u32 = 300;

#[derive(clap::Args)]
pub struct Arguments {
    /// Add runs that ended over five minutes ago. Works without the daemon
    #[arg(short, long)]
    all: bool,
    /// Only one project: its name, or a path in it [default without a value: this folder]
    #[arg(short, long, value_name = "NAME|DIR", num_args = 0..=1, default_missing_value = ".")]
    project: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let mut client = super::client(home.clone(), "ps");
    let (health, mut runs) = match client.call(Status {}).await {
        Ok(health) => {
            let ended_within_secs = if arguments.all { None } else { Some(RECENT_SECS) };
            let filter = List { ended_within_secs, ..List::default() };
            (Some(health), client.runs(filter).await?)
        }
        Err(error) if error.code == ErrorCode::NoDaemon && arguments.all && home.fleet().is_none() => {
            (None, from_disk(&home))
        }
        Err(error) => return Err(error),
    };
    let mut worktrees = match &health {
        Some(_) => worktrees::from_daemon(&mut client).await?,
        None => worktrees::from_disk(&home, &runs),
    };
    let is_filtered = arguments.project.is_some();
    let projects = ProjectFilter::new(&home, arguments.project);
    runs.retain(|run| projects.shows(Some(run.project_root())));
    worktrees.retain(|worktree| projects.shows(worktree.project.as_deref()));
    runs.reverse();
    let now = chrono::Utc::now().timestamp();
    if arguments.json {
        return print_json(&runs, worktrees, health, arguments.all, now);
    }

    match &health {
        Some(health) => {
            terminal::warn(&health.warnings);
            super::add_ancestors(&mut client, &mut runs).await?;
            runs.sort_by_key(|run| run.started_at);
        }
        None => terminal::aside("the daemon is not running; unfinished runs go on after `lev daemon start`"),
    }
    if runs.is_empty() && is_filtered {
        terminal::advice("no runs in that project; `lev ps --all` shows every project, and older runs");
    } else {
        print_table(&runs, home.fleet().is_some(), now);
    }
    worktrees::print_table(&worktrees, now);
    Ok(())
}

fn print_json(
    runs: &[RunSummary],
    worktrees: Vec<KeptWorktree>,
    health: Option<Health>,
    all: bool,
    now: i64,
) -> Result<(), Error> {
    let has_daemon = health.is_some();
    let mut listing = Listing {
        runs: Vec::new(),
        finished: Vec::new(),
        worktrees,
        health,
        daemon_reachable: None,
        not_running: None,
    };
    let mut not_running = Vec::new();
    for run in runs {
        let is_finished = run.status.is_finished();
        let is_old = is_finished && run.jobs.is_empty() && now - run.updated_at > i64::from(RECENT_SECS);
        if all && (is_old || !has_daemon) {
            not_running.push(brief_row(run));
        } else if is_finished {
            listing.finished.push(row(run, now));
        } else {
            listing.runs.push(row(run, now));
        }
    }
    if all {
        listing.daemon_reachable = Some(has_daemon);
        listing.not_running = Some(not_running);
    }

    let json = serde_json::to_string(&listing).map_err(|error| Error::new(ErrorCode::Internal, error.to_string()))?;
    terminal::json(&json);
    Ok(())
}

fn brief_row(run: &RunSummary) -> Value {
    json!({
        "run_id": run.run_id,
        "status": run.status,
        "abandoned": !run.status.is_finished(),
        "title": run.title,
        "parent_run_id": run.parent_run_id,
        "depth": run.depth,
        "project": run.project_root(),
    })
}

/// The output of `lev ps --json`. The last two fields come with `--all`.
#[derive(Serialize)]
struct Listing<'a> {
    runs: Vec<Row<'a>>,
    finished: Vec<Row<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    worktrees: Vec<KeptWorktree>,
    health: Option<Health>,
    #[serde(skip_serializing_if = "Option::is_none")]
    daemon_reachable: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    not_running: Option<Vec<Value>>,
}

/// One run in the JSON. It borrows from the run, since there may be many thousands.
#[derive(Serialize)]
struct Row<'a> {
    run_id: &'a RunId,
    status: Value,
    stage: &'a str,
    stage_index: usize,
    num_stages: usize,
    iteration: u32,
    tool_calls: u32,
    title: Option<&'a str>,
    project: &'a Path,
    started_at: i64,
    last_progress_at: i64,
    age_secs: i64,
    unattended: bool,
    empty_output: bool,
    has_final_output: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    stopped_at_step_limit: bool,
    parent_run_id: Option<&'a RunId>,
    depth: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    wait_reason: Option<&'a Waiting>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    jobs: &'a [JobSummary],
    #[serde(skip_serializing_if = "Option::is_none")]
    machine: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pushed: Option<&'a Pushed>,
}

/// Reads the runs from their files, newest first, as the daemon lists them.
fn from_disk(home: &Home) -> Vec<RunSummary> {
    let read = |run| files::meta(home, &run).inspect_err(|error| terminal::warn(&[error.to_string()])).ok();
    let mut runs: Vec<_> = files::run_ids(home).into_iter().filter_map(read).map(|meta| meta.summary).collect();
    runs.sort_by_key(|run| std::cmp::Reverse(run.started_at));
    // Only a daemon knows which jobs still run.
    for run in &mut runs {
        run.jobs.clear();
    }
    runs
}

fn row(run: &RunSummary, now: i64) -> Row<'_> {
    let status = match run.status {
        RunStatus::Starting => json!("Idle"),
        RunStatus::Running => json!("Active"),
        RunStatus::WaitingInput => json!("Waiting"),
        RunStatus::Paused => json!("Paused"),
        RunStatus::Complete => json!("Complete"),
        RunStatus::Cancelled => json!("Cancelled"),
        RunStatus::Error => json!({ "Error": { "message": run.error } }),
    };
    Row {
        run_id: &run.run_id,
        status,
        stage: &run.current_stage,
        stage_index: run.stage_index,
        num_stages: run.num_stages,
        iteration: run.iteration,
        tool_calls: run.tool_calls,
        title: run.title.as_deref(),
        project: run.project_root(),
        started_at: run.started_at,
        last_progress_at: run.last_progress_at,
        age_secs: (now - run.started_at).max(0),
        unattended: run.yolo,
        empty_output: run.flags.empty_output,
        stopped_at_step_limit: run.flags.stopped_at_step_limit,
        has_final_output: run.final_output.is_some(),
        parent_run_id: run.parent_run_id.as_ref(),
        depth: run.depth,
        wait_reason: run.waiting_on.as_ref(),
        jobs: &run.jobs,
        machine: run.machine.as_deref(),
        pushed: run.pushed.as_deref(),
    }
}

/// Each run with its level, followed by its descendants. Siblings keep their order.
fn as_tree(runs: &[RunSummary]) -> Vec<(usize, &RunSummary)> {
    let listed: HashSet<_> = runs.iter().map(|run| &run.run_id).collect();
    let mut children = HashMap::<_, Vec<_>>::new();
    for run in runs.iter().rev() {
        // A run whose parent is not listed stands at the top.
        let parent = run.parent_run_id.as_ref().filter(|parent| listed.contains(parent));
        children.entry(parent).or_default().push(run);
    }

    let mut ordered = Vec::new();
    let mut stack: Vec<_> = children.remove(&None).unwrap_or_default().into_iter().map(|run| (0, run)).collect();
    while let Some((level, run)) = stack.pop() {
        ordered.push((level, run));
        for child in children.remove(&Some(&run.run_id)).unwrap_or_default() {
            stack.push((level + 1, child));
        }
    }
    ordered
}

fn print_table(runs: &[RunSummary], has_machines: bool, now: i64) {
    if runs.is_empty() {
        return terminal::advice("no runs; `lev run -t TASK` starts one, and `lev ps --all` shows older ones");
    }
    let rows = as_tree(runs).into_iter().flat_map(|(level, run)| {
        let jobs = run.jobs.iter().map(move |job| job_cells(job, level + 1, now));
        [cells(run, level, now)].into_iter().chain(jobs)
    });
    let heading = ["RUN", "STATUS", "MACHINE", "STAGE", "STEPS", "AGE", "PROJECT", "TASK"];
    if has_machines {
        terminal::table(heading, rows);
    } else {
        terminal::table(without_machine(heading), rows.map(without_machine));
    }

    if runs.iter().filter_map(|run| run.waiting_on.as_ref()).any(|waiting| needs_a_person(waiting.reason)) {
        terminal::advice("\n`lev respond` shows what is waiting for you");
    }
    for run in runs {
        if let Some(why) = run.waiting_on.as_ref().and_then(|waiting| waiting.detail.as_ref()) {
            terminal::aside(&format!("{}: {}", run.run_id, excerpt(why, 200)));
        }
    }
}

fn without_machine<T>([run, status, _, stage, steps, age, project, task]: [T; 8]) -> [T; 7] {
    [run, status, stage, steps, age, project, task]
}

fn branch(level: usize) -> String {
    if level == 0 { String::new() } else { "  ".repeat(level - 1) + "└ " }
}

fn job_cells(job: &JobSummary, level: usize, now: i64) -> [String; 8] {
    let name = format!("{}job {}", branch(level), job.job);
    let age = age(now - job.started_at);
    [name, "running".into(), String::new(), String::new(), String::new(), age, String::new(), excerpt(&job.command, 48)]
}

fn cells(run: &RunSummary, level: usize, now: i64) -> [String; 8] {
    let mut stage = excerpt(&run.current_stage, 20);
    if run.num_stages > 1 {
        stage.push_str(&format!(" {}/{}", run.stage_index + 1, run.num_stages));
    }
    [
        format!("{}{}", branch(level), run.run_id),
        status_text(run).into(),
        run.machine.clone().unwrap_or_default(),
        stage,
        run.iteration.to_string(),
        age(now - run.started_at),
        projects::name(run.project_root()),
        excerpt(run.title.as_deref().unwrap_or_default(), 48),
    ]
}

fn status_text(run: &RunSummary) -> &'static str {
    match run.waiting_on.as_ref().map(|waiting| waiting.reason) {
        Some(WaitReason::ToolApproval) => "needs approval",
        Some(WaitReason::UserPrompt) => "needs an answer",
        Some(WaitReason::InteractionPoint) => "at a checkpoint",
        Some(WaitReason::FanOutWorkers) => "waits for workers",
        Some(WaitReason::Children) => "waits for children",
        Some(WaitReason::NeedsSetup) => "needs setup",
        Some(WaitReason::Provider) => "provider down",
        Some(WaitReason::Repetition) => "repeating",
        Some(WaitReason::Restored) => "restored",
        Some(WaitReason::UsageLimit) => "at usage limit",
        Some(WaitReason::Budget) => "at its budget",
        Some(WaitReason::ClientTool) => "waits for its client",
        Some(WaitReason::Machine) if run.machine.is_some() => "unreachable",
        Some(WaitReason::Machine) if run.num_stages > 0 => "moving",
        Some(WaitReason::Machine) => "queued",
        None if run.flags.stopped_at_step_limit => "at its step limit",
        None if run.landed.is_some() && run.status.is_finished() => "landed",
        None => run.status.as_str(),
    }
}

fn needs_a_person(reason: WaitReason) -> bool {
    match reason {
        WaitReason::ToolApproval | WaitReason::UserPrompt | WaitReason::InteractionPoint => true,
        WaitReason::FanOutWorkers
        | WaitReason::Children
        | WaitReason::NeedsSetup
        | WaitReason::Provider
        | WaitReason::Repetition
        | WaitReason::Restored
        | WaitReason::UsageLimit
        | WaitReason::Budget
        | WaitReason::Machine
        | WaitReason::ClientTool => false,
    }
}

pub(super) fn age(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m", seconds / 60),
        3600..86_400 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}
