//! Waits for runs without printing their transcripts.

use std::collections::HashMap;

use lev_client::transcript::Ending;
use lev_client::{AwaitedTurn, Client, Update, paused};
use lev_protocol::text::counted;
use lev_protocol::{Cancel, EndReason, Error, EventKind, MessageId, RunId, RunStatus, Usage, WorldEvent};
use serde_json::value::RawValue;
use tokio::signal::unix::Signal;

use super::parking::{PARKED, Parked, Parking};
use super::subscription::Subscription;
use crate::terminal::{self, INTERRUPTED, progress};

/// A run that is waited for, and what is known of it and its descendants.
pub struct AwaitedTree {
    pub root: RunId,
    /// How the awaited turn has ended, if it has.
    pub ending: Option<Ending>,
    /// The root's status.
    pub status: RunStatus,
    /// The whole tree's tokens, over all its turns.
    pub usage: Usage,
    /// What those have cost, or `None` once a call had no known price.
    pub cost_usd: Option<f64>,
    turn: AwaitedTurn,
    parking: Parking,
}

impl AwaitedTree {
    fn new(root: RunId, message: MessageId) -> Self {
        Self {
            root,
            ending: None,
            status: RunStatus::Starting,
            usage: Usage::default(),
            cost_usd: Some(0.0),
            turn: AwaitedTurn::of(message),
            parking: Parking::default(),
        }
    }

    fn apply(&mut self, event: &WorldEvent) {
        self.parking.apply(event);
        if let EventKind::TokensUsed { call, cost_usd, .. } = &event.kind {
            self.usage = self.usage + *call;
            self.cost_usd = match (self.cost_usd, cost_usd) {
                (Some(before), Some(more)) => Some(before + more),
                _ => None,
            };
        }
        if event.run_id != self.root {
            return;
        }
        if let EventKind::StatusChanged { status, .. } = event.kind {
            self.status = status;
        }
        let is_over = self.turn.ends_with(&event.kind);
        if is_over && let EventKind::Completed { status, reason, error } = &event.kind {
            self.ending = Some(Ending { status: *status, reason: *reason, error: error.clone() });
        }
    }

    /// What a person must do before the turn can end.
    pub fn parked(&self) -> Vec<Parked> {
        if self.ending.is_some() { Vec::new() } else { self.parking.reasons(&self.root) }
    }

    /// Why the turn's ending is no success.
    fn failure(&self) -> Option<&str> {
        let ending = self.ending.as_ref()?;
        if ending.is_at_step_limit() {
            Some(EndReason::AT_STEP_LIMIT)
        } else if ending.status == RunStatus::Complete {
            None
        } else {
            Some(ending.error.as_deref().unwrap_or(ending.status.as_str()))
        }
    }
}

/// Waits until each run has ended the turn that answers one message.
///
/// It speaks on standard error when a run or a descendant is held up, and when a run does not complete.
pub struct QuietWait {
    pub trees: Vec<AwaitedTree>,
    /// For each of the runs and their descendants, its place in `trees`.
    places: HashMap<RunId, usize>,
    /// The runs have had earlier turns, whose events are neither printed nor reported.
    skips_the_past: bool,
    exits_on_park: bool,
    prints_events: bool,
}

impl QuietWait {
    pub fn new(runs: &[RunId], message: MessageId) -> Self {
        Self {
            trees: runs.iter().map(|run| AwaitedTree::new(run.clone(), message)).collect(),
            places: runs.iter().cloned().zip(0..).collect(),
            skips_the_past: message != MessageId(1),
            exits_on_park: false,
            prints_events: false,
        }
    }

    /// Whether to stop waiting once every run that has not ended needs a person.
    pub fn exiting_on_park(self, exits_on_park: bool) -> Self {
        Self { exits_on_park, ..self }
    }

    /// Whether to print each event of the trees as a line of JSON.
    pub fn printing_events(self, prints_events: bool) -> Self {
        Self { prints_events, ..self }
    }

    /// Waits, and returns the exit status. Ctrl-C cancels the runs, and a second one leaves at once.
    pub async fn run(
        &mut self,
        client: &mut Client,
        mut events: Subscription,
        mut interrupts: Signal,
    ) -> Result<u8, Error> {
        let mut is_cancelled = false;
        while self.unfinished().next().is_some() {
            let seems_parked = self.exits_on_park && self.unfinished().all(|tree| tree.parking.is_parked());
            if seems_parked && !is_cancelled && events.confirm_current().await? {
                for parked in self.trees.iter().flat_map(AwaitedTree::parked) {
                    parked.report();
                }
                break;
            }

            progress::wait_for(Some(&format!("waiting for {}", counted(self.unfinished().count(), "run"))));
            tokio::select! {
                update = events.next() => {
                    if let Update::Event(event, json) = update? {
                        self.take_event(&event, &json);
                    }
                }
                _ = interrupts.recv() => {
                    if is_cancelled {
                        return Ok(INTERRUPTED);
                    }
                    is_cancelled = true;
                    tokio::select! {
                        cancelled = self.cancel_all(client) => cancelled?,
                        _ = interrupts.recv() => return Ok(INTERRUPTED),
                    }
                }
            }
        }
        Ok(self.exit_status())
    }

    fn unfinished(&self) -> impl Iterator<Item = &AwaitedTree> {
        self.trees.iter().filter(|tree| tree.ending.is_none())
    }

    async fn cancel_all(&self, client: &mut Client) -> Result<(), Error> {
        for tree in self.unfinished() {
            client.call(Cancel { run: tree.root.to_string() }).await?;
        }
        Ok(())
    }

    /// A failure counts for more than a parked run, since no answer mends it.
    fn exit_status(&self) -> u8 {
        if self.trees.iter().any(|tree| tree.failure().is_some()) {
            1
        } else if self.unfinished().next().is_some() {
            PARKED
        } else {
            0
        }
    }

    fn take_event(&mut self, event: &WorldEvent, json: &RawValue) {
        if let EventKind::Spawned { parent: Some(parent), .. } = &event.kind
            && let Some(&place) = self.places.get(parent)
        {
            self.places.entry(event.run_id.clone()).or_insert(place);
        }
        let Some(&place) = self.places.get(&event.run_id) else { return };
        let tree = &mut self.trees[place];
        if tree.ending.is_some() {
            return;
        }
        tree.apply(event);
        if self.skips_the_past && !tree.turn.has_begun() {
            return;
        }

        if self.prints_events {
            terminal::json(&json);
        }
        if let EventKind::Notice { text } = &event.kind {
            terminal::aside(&format!("{}: {text}", event.run_id));
        }
        if !self.exits_on_park {
            report_hold_up(event);
        }
        if let Some(failure) = tree.failure() {
            terminal::aside(&format!("{}: {failure}", tree.root));
        }
    }
}

fn report_hold_up(event: &WorldEvent) {
    let run = &event.run_id;
    if let EventKind::InteractionOpened { request } = &event.kind {
        let command = terminal::command(&request.respond_line());
        terminal::aside_as_it_is(&format!("{run} is waiting: {}\n  {command}", request.prompt));
    } else if let EventKind::StatusChanged { status: RunStatus::Paused, waiting_on } = &event.kind {
        terminal::aside(&paused(run, waiting_on.as_ref()));
    }
}
