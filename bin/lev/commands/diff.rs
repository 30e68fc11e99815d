//! `lev diff`.

use std::collections::HashMap;
use std::io::IsTerminal;

use lev_blueprint::tools::{self, ToolClass};
use lev_client::{Follower, Update};
use lev_protocol::{CallStatus, Cursor, Env, Error, ErrorCode, EventKind, Home, RunSummary, Subscribe, Worktree};
use lev_tools::git::worktree::WorktreeDiff;

use super::{one_line, usage};
use crate::terminal::{self, BAD, BOLD, DIM, GOOD, PLAIN};

#[derive(clap::Args)]
#[command(after_help = "\
For a run with a worktree this is a patch against the commit that it started from, which `git apply` takes.
For any other it is each change that the file tools made, in order; what commands changed is not known.")]
pub struct Arguments {
    /// The run
    id: String,
    /// Only the files, and how many lines changed in each (needs a worktree)
    #[arg(long)]
    stat: bool,
}

/// What a run has changed, for a person to read.
#[derive(Default)]
pub(super) struct Changes {
    pub diffs: Vec<Diff>,
    /// What the diffs leave out.
    pub remarks: Vec<String>,
}

/// A worktree's patch, or one change of a file under a heading.
pub(super) struct Diff {
    pub heading: Option<String>,
    pub text: String,
}

impl Changes {
    /// The patch of the run's worktree, or else each change that the file tools made.
    pub async fn of(home: Home, run: &RunSummary) -> Result<Self, Error> {
        let Some(worktree) = run.worktree.clone() else { return edits(home, run).await };
        let compared = tokio::task::spawn_blocking(move || compare(&worktree, "--patch")).await;
        let compared = compared.map_err(|error| Error::new(ErrorCode::Internal, error.to_string()))??;
        let mut changes = Self { diffs: Vec::new(), remarks: describe_left_out(&compared) };
        if !compared.patch.is_empty() {
            changes.diffs.push(Diff { heading: None, text: String::from_utf8_lossy(&compared.patch).into_owned() });
        }
        Ok(changes)
    }
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let run = super::read_run(&home, &arguments.id, |meta| Ok(meta.summary)).await?;
    let has_changes = match &run.worktree {
        Some(worktree) => show_worktree(worktree, arguments.stat)?,
        None if arguments.stat => {
            return Err(usage(format!("--stat needs a worktree, and run {} has none", run.run_id)));
        }
        None => show_edits(home, &run).await?,
    };
    if !has_changes {
        terminal::aside("no changes");
    }
    Ok(())
}

fn print(diff: &str) {
    for line in diff.split_terminator('\n') {
        let style = match line.chars().next() {
            Some('+') => GOOD,
            Some('-') => BAD,
            Some('@') => DIM,
            _ => PLAIN,
        };
        terminal::write(style, &format!("{}\n", line.strip_suffix('\r').unwrap_or(line)));
    }
}

/// Has git compare the worktree with the commit that it started from. `option` chooses the format.
fn compare(worktree: &Worktree, option: &str) -> Result<WorktreeDiff, Error> {
    let failed =
        |why: String| Error::new(ErrorCode::Storage, format!("cannot compare {}: {why}", worktree.path.display()));
    if !worktree.path.exists() || !worktree.git_dir.exists() {
        let hint = format!("what was committed may still be on the branch {}", worktree.branch);
        return Err(failed("the worktree has been removed".into()).with_hint(hint));
    }
    let scratch = tempfile::tempdir().map_err(|error| failed(error.to_string()))?;
    lev_tools::git::worktree::diff(worktree, &[option], scratch.path(), &Env::capture()).map_err(failed)
}

fn describe_left_out(diff: &WorktreeDiff) -> Vec<String> {
    let describe = |folder: &String| {
        format!("{} is a git repository of its own, so the changes in it are left out", one_line(folder))
    };
    diff.left_out.iter().map(describe).collect()
}

/// Prints the worktree's patch, and returns whether anything has changed.
fn show_worktree(worktree: &Worktree, stat: bool) -> Result<bool, Error> {
    let is_terminal = std::io::stdout().is_terminal();
    let option = if stat {
        "--stat"
    } else if is_terminal {
        "--patch"
    } else {
        "--binary"
    };
    let diff = compare(worktree, option)?;
    if is_terminal {
        print(&String::from_utf8_lossy(&diff.patch));
    } else {
        terminal::write_raw(&diff.patch);
    }
    terminal::warn(&describe_left_out(&diff));
    Ok(!diff.patch.is_empty() || !diff.left_out.is_empty())
}

/// Prints each change that the file tools made, and returns whether anything may have changed.
async fn show_edits(home: Home, run: &RunSummary) -> Result<bool, Error> {
    let Changes { diffs, remarks } = edits(home, run).await?;
    for diff in &diffs {
        if let Some(heading) = &diff.heading {
            terminal::write(BOLD, &format!("=== {heading}\n"));
        }
        print(&diff.text);
    }
    for remark in &remarks {
        terminal::aside(remark);
    }
    Ok(!diffs.is_empty() || !remarks.is_empty())
}

/// Each change that the file tools made, in order.
async fn edits(home: Home, run: &RunSummary) -> Result<Changes, Error> {
    let request = Subscribe { since: Some(Cursor::default()), run: Some(run.run_id.to_string()), tree: true };
    let mut events = Follower::start(super::starting_client(home, "diff").link(), request).await?;
    let mut proposed = HashMap::new();
    let mut diffs = Vec::new();
    let mut has_commands = false;
    while let Update::Event(event, _) = events.next().await? {
        if let EventKind::ToolCallProposed { call, preview, .. } = &event.kind {
            proposed.insert((event.run_id.clone(), *call), preview.all_changes().cloned().collect::<Vec<_>>());
        } else if let EventKind::ToolCallStarted { tool, .. } = &event.kind {
            // A tool that is not built in, such as a script, may run commands too.
            has_commands |= matches!(tools::class_of(tool), Some(ToolClass::Command) | None);
        } else if let EventKind::ToolCallFinished { call, result, .. } = event.kind
            && let Some(changes) = proposed.remove(&(event.run_id, call))
            && result.status == CallStatus::Completed
        {
            for change in changes {
                let path = change.path.strip_prefix(&run.workdir).unwrap_or(&change.path).display().to_string();
                let heading = if change.moves_or_removes() { change.heading(&run.workdir) } else { path };
                diffs.push(Diff { heading: Some(one_line(&heading)), text: crate::watch::request::diff(&change) });
            }
        }
    }
    let mut remarks = Vec::new();
    if has_commands {
        remarks.push("the run also ran commands, whose changes are not shown; with --worktree they would be".into());
    }
    Ok(Changes { diffs, remarks })
}
