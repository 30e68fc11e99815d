//! Writes a report as CommonMark.
//!
//! Invariant: every text that lev did not write stands in a code span or a code block that it cannot close. There are
//! no tables, in which a `|` would end a span.

use std::time::Duration;

use lev_protocol::text::{counted, excerpt};
use lev_protocol::{EndReason, PathChange, RunId, RunMeta, RunStatus, dollars};

use super::facts::{Check, Ending, Facts, File, Request};
use crate::commands::export::markdown::{fenced, span, time};

/// These keep a report within the 65,536 characters that GitHub takes, unless its names are very long.
const MAX_FILES: usize = 200;
const MAX_CHECKS: usize = 50;
const MAX_REQUESTS: usize = 50;
const MAX_TASK_BYTES: usize = 2000;

pub fn render(run: &RunMeta, facts: &Facts) -> String {
    let id = &run.summary.run_id;
    let mut blocks = vec![format!("## Run {}", span(id))];
    if !run.task.trim().is_empty() {
        let start = &run.task[..run.task.floor_char_boundary(MAX_TASK_BYTES)];
        let rest = if start.len() < run.task.len() { "…" } else { "" };
        blocks.push(fenced("text", &format!("{start}{rest}")));
    }
    blocks.push(overview(run, facts));
    blocks.extend(files(facts));
    blocks.extend(checks(id, facts));
    blocks.extend(approvals(id, facts));
    blocks.join("\n\n") + "\n"
}

fn overview(RunMeta { summary: run, .. }: &RunMeta, facts: &Facts) -> String {
    let mut status = run.status.as_str().replace('_', " ");
    if run.status == RunStatus::Complete && facts.end_reason == Some(EndReason::MaxIterations) {
        status = EndReason::AT_STEP_LIMIT.into();
    }
    if let Some(error) = &run.error {
        status += &format!(": {}", span(excerpt(error, 200)));
    }
    let mut agent = span(&run.agent_name);
    if let Some(model) = &run.model {
        agent += &format!(" on {}", span(model));
    }
    match facts.children() {
        0 => {}
        1 => agent += ", with 1 child run",
        children => agent += &format!(", with {children} child runs"),
    }

    let mut lines = vec![format!("- Status: {status}"), format!("- Agent: {agent}")];
    if let Some(landing) = &run.landed {
        lines.push(format!("- Landed: on {} as {}", span(&landing.branch), span(format!("{:.10}", landing.commit))));
    } else if let Some(worktree) = &run.worktree {
        let branch = run.pushed.as_ref().map_or(&worktree.branch, |pushed| &pushed.branch);
        lines.push(format!("- Branch: {}, from {}", span(branch), span(format!("{:.10}", worktree.base))));
    }
    lines.push(format!("- Started: {}", time(run.started_at.saturating_mul(1000))));
    let mut spent = format!("- Time: {} at work in {}", duration(facts.working_ms), counted(facts.turns, "ended turn"));
    if facts.waiting_ms > 0 {
        spent += &format!(", and {} paused or waiting for an answer", duration(facts.waiting_ms));
    }
    lines.push(spent);
    lines.push(format!("- Cost: {}", cost(facts)));
    lines.join("\n")
}

fn duration(ms: i64) -> String {
    match ms {
        ..1000 => "under 1s".into(),
        _ => humantime::format_duration(Duration::from_secs((ms / 1000).unsigned_abs())).to_string(),
    }
}

fn cost(facts: &Facts) -> String {
    let price = match (facts.priced_calls, facts.unpriced_calls) {
        (_, 0) => dollars(facts.cost_usd),
        (0, _) => "no known price".into(),
        (_, unpriced) => format!("{} and {} with no known price", dollars(facts.cost_usd), counted(unpriced, "call")),
    };
    format!("{price}, for {} tokens in and {} out", facts.usage.prompt_tokens, facts.usage.completion_tokens)
}

/// A list of the first `limit` items, and how many more there are.
fn list(items: impl ExactSizeIterator<Item = String>, limit: usize) -> String {
    let more = items.len().saturating_sub(limit);
    let mut lines: Vec<_> = items.take(limit).map(|item| format!("- {item}")).collect();
    if more > 0 {
        lines.push(format!("- … and {more} more"));
    }
    lines.join("\n")
}

/// Words that name a child, and none for the run itself.
fn in_child(root: &RunId, run: &RunId) -> String {
    if run == root { String::new() } else { format!(", in the child {}", span(run)) }
}

fn files(facts: &Facts) -> Vec<String> {
    let item = |(file, change): (&File, &PathChange)| {
        let verb = match change {
            PathChange::Added => "added",
            PathChange::Modified => "modified",
            PathChange::Deleted => "deleted",
        };
        let mut item = format!("{} {verb}", span(&file.path));
        if let Some(child) = &file.elsewhere {
            item += &format!(", in the folder of the child {}", span(child));
        }
        item
    };
    let mut blocks = vec![format!("### Files changed ({})", facts.files.len())];
    blocks.push(if facts.files.is_empty() {
        "None recorded.".into()
    } else {
        list(facts.files.iter().map(item), MAX_FILES)
    });
    if facts.has_landed_otherwise {
        blocks.push(
            "These are the files that landed. The run had changed others, so its checks may not cover them.".into(),
        );
    }
    if facts.has_unlisted_files {
        blocks.push("More files changed than the journal lists.".into());
    }
    if facts.may_lack_changes {
        blocks.push(
            "For some turn only the file tools' changes are recorded, so those of its commands may be missing.".into(),
        );
    }
    blocks
}

fn checks(root: &RunId, facts: &Facts) -> Vec<String> {
    let item = |check: &&Check| {
        let ending = match &check.ending {
            Ending::Exited(0) => "exit 0".into(),
            Ending::Exited(code) => format!("**exit {code}**"),
            Ending::Other(words) => span(words),
        };
        let mut item = format!("{}: {ending}", span(&check.command));
        if check.is_goal {
            item += ", as the check of the goal";
        }
        if check.has_changed_files {
            item += ", and it changed files itself";
        }
        item + in_child(root, &check.run).as_str()
    };
    let checks = facts.checks_after_last_edit();
    let mut blocks = vec!["### Checks after the last edit".to_owned()];
    // The latest say most about the files as they are.
    let earlier = checks.len().saturating_sub(MAX_CHECKS);
    if earlier > 0 {
        let failed = checks[..earlier].iter().filter(|check| !matches!(check.ending, Ending::Exited(0))).count();
        blocks.push(format!("After {}, of which {failed} did not exit 0:", counted(earlier, "earlier command")));
    }
    blocks.push(if checks.is_empty() {
        "No command ran after the last edit.".into()
    } else {
        list(checks[earlier..].iter().map(item), MAX_CHECKS)
    });
    if facts.is_order_uncertain() {
        blocks.push("Some changes were made outside any tool call, and may be later than these.".into());
    }
    blocks
}

fn approvals(root: &RunId, facts: &Facts) -> Vec<String> {
    let item = |request: &Request| {
        let state = request.settlement.as_ref().map_or_else(|| "still open".into(), span);
        format!("{}: {state}{}", span(&request.subject), in_child(root, &request.run))
    };
    let mut blocks = vec!["### Approvals".to_owned()];
    blocks.push(if facts.requests.is_empty() {
        "No one was asked.".into()
    } else {
        list(facts.requests.iter().map(item), MAX_REQUESTS)
    });
    if facts.unasked_calls > 0 {
        blocks.push(format!(
            "Edits and commands that ran unasked, by a mode, a rule or a grant: {}.",
            facts.unasked_calls
        ));
    }
    blocks
}
