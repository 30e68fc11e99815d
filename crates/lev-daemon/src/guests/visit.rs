//! A turn of another agent that is in flight.
//!
//! Invariant: it yields exactly one end, and dropping it stops the agent.

use std::sync::Arc;
use std::time::Duration;

use lev_core::{Access, Heard, Run};
use lev_delegate::{AgentTurn, TurnCommand};
use lev_protocol::RunStatus;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::gates::Slot;
use crate::purses::{Busy, Purse};
use crate::world::World;

/// Reports that may wait to be stored. Beyond this the agent's output is not read.
const MAX_REPORTS: usize = 16;

pub(crate) struct Visit {
    /// Holds at most an answer for each open question, a freeze or a thaw for each commit, and a halt.
    orders: mpsc::UnboundedSender<TurnCommand>,
    reports: mpsc::Receiver<Heard>,
    access: Access,
    is_confined: bool,
    is_halted: bool,
    is_frozen: bool,
    purse: Option<Arc<Purse>>,
    /// Set while the agent works, and not while it waits for a person.
    busy: Option<Busy>,
    slot: Option<Slot>,
}

impl Visit {
    pub fn begin(world: &Arc<World>, turn: AgentTurn, slot: Option<Slot>, purse: Option<Arc<Purse>>) -> Self {
        let ((orders, inbox), (outbox, reports)) = (mpsc::unbounded_channel(), mpsc::channel(MAX_REPORTS));
        let (access, is_confined) = (turn.options.access, turn.command.confinement.is_some());
        let supervisors = Arc::clone(&world.supervisors);
        tokio::spawn(async move { turn.run(&supervisors, inbox, outbox).await });
        Self { orders, reports, access, is_confined, is_halted: false, is_frozen: false, purse, busy: None, slot }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Heard {
        let broke = || Heard::Ended(Err("lev broke down during this turn; daemon.log has the details".into()));
        let is_timed = self.busy.is_some() && !self.is_halted;
        match self.purse.as_ref().filter(|_| is_timed).and_then(|purse| purse.time_left()) {
            Some(Duration::ZERO) => Heard::Overtime,
            Some(left) => {
                timeout(left, self.reports.recv()).await.map_or(Heard::Overtime, |it| it.unwrap_or_else(broke))
            }
            None => self.reports.recv().await.unwrap_or_else(broke),
        }
    }

    pub fn answer(&self, ask: String, refusal: Option<String>) {
        let _ = self.orders.send(TurnCommand::Answer { ask, refusal });
    }

    pub fn halt(&mut self, why: String) {
        if !std::mem::replace(&mut self.is_halted, true) {
            let _ = self.orders.send(TurnCommand::Halt(why));
        }
    }

    /// After each commit. The agent cannot be told of a narrower mode, nor of a pause.
    pub fn keep_up(&mut self, run: &Run) {
        let is_narrower = run.access() != self.access && (self.access == Access::Full || run.access() == Access::Plan);
        if is_narrower || (run.is_confined() && !self.is_confined) {
            self.halt("it was stopped because the run's mode changed; another message continues it".into());
        }
        let status = run.status().0;
        let is_paused = status == RunStatus::Paused;
        if std::mem::replace(&mut self.is_frozen, is_paused) != is_paused {
            let _ = self.orders.send(TurnCommand::Freeze(is_paused));
        }
        if is_paused || status == RunStatus::WaitingInput {
            // A person may take hours, for which neither the budget nor other runs should pay.
            (self.busy, self.slot) = (None, None);
        } else if self.busy.is_none() {
            self.busy = self.purse.as_ref().map(Purse::start_clock);
        }
    }
}
