//! Waits for runs without printing their transcripts.

use std::collections::{HashMap, HashSet};
use std::process::ExitCode;

use lev_client::{AwaitedTurn, Client, Follower, Update, paused};
use lev_protocol::text::counted;
use lev_protocol::{Cancel, EndReason, Error, EventKind, MessageId, RunId, RunStatus, WorldEvent};
use tokio::signal::unix::Signal;

use crate::terminal::{self, progress};

/// Waits until each run has ended the turn that answers `message`. It speaks only on standard error, when a run or a
/// descendant is held up, and when a run does not complete.
pub async fn wait_for_all(
    mut client: Client,
    mut events: Follower,
    runs: &[RunId],
    message: MessageId,
    mut interrupts: Signal,
) -> Result<ExitCode, Error> {
    let mut turns: HashMap<&RunId, AwaitedTurn> = runs.iter().map(|run| (run, AwaitedTurn::of(message))).collect();
    let mut watched: HashSet<RunId> = runs.iter().cloned().collect();
    let mut code = ExitCode::SUCCESS;
    while !turns.is_empty() {
        progress::wait_for(Some(&format!("waiting for {}", counted(turns.len(), "run"))));
        let update = tokio::select! {
            update = events.next() => update?,
            _ = interrupts.recv() => {
                for run in turns.keys() {
                    client.call(Cancel { run: run.to_string() }).await?;
                }
                return Ok(ExitCode::FAILURE);
            }
        };
        let Update::Event(event, _) = update else { continue };

        let run = &event.run_id;
        if matches!(&event.kind, EventKind::Spawned { parent: Some(parent), .. } if watched.contains(parent)) {
            watched.insert(run.clone());
        }
        if !watched.contains(run) {
            continue;
        }
        report_hold_up(&event);

        if turns.get_mut(run).is_some_and(|turn| turn.ends_with(&event.kind)) {
            turns.remove(run);
            if let Some(failure) = failure(&event.kind) {
                terminal::aside(&format!("{run}: {failure}"));
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}

fn report_hold_up(event: &WorldEvent) {
    let run = &event.run_id;
    if let EventKind::InteractionOpened { request } = &event.kind {
        terminal::aside(&format!("{run} is waiting: {}\n  {}", request.prompt, request.respond_line()));
    } else if let EventKind::StatusChanged { status: RunStatus::Paused, waiting_on } = &event.kind {
        terminal::aside(&paused(run, waiting_on.as_ref()));
    } else if let EventKind::Notice { text } = &event.kind {
        terminal::aside(&format!("{run}: {text}"));
    }
}

/// Why the turn that `event` ends is no success.
fn failure(event: &EventKind) -> Option<&str> {
    let EventKind::Completed { status, reason, error } = event else { return None };
    if *reason == EndReason::MaxIterations {
        Some(EndReason::AT_STEP_LIMIT)
    } else if *status == RunStatus::Complete {
        None
    } else {
        Some(error.as_deref().unwrap_or(status.as_str()))
    }
}
