//! A turn of another agent that is in flight.
//!
//! Invariant: it yields exactly one [`Heard::Ended`], and dropping it stops the agent.

use std::sync::Arc;

use lev_core::{Access, Heard, Run};
use lev_delegate::{Order, Turn};
use lev_protocol::Budget;
use tokio::sync::mpsc;

use crate::gates::Slot;
use crate::purses::{Busy, Purse};
use crate::world::World;

/// Reports that may wait to be stored. Beyond this the agent's output is not read.
const MAX_REPORTS: usize = 16;

pub(crate) struct Visit {
    /// Holds at most an answer for each open question, and a halt.
    orders: mpsc::UnboundedSender<Order>,
    reports: mpsc::Receiver<Heard>,
    access: Access,
    is_confined: bool,
    is_halted: bool,
    busy: Option<Busy>,
    _slot: Option<Slot>,
}

impl Visit {
    pub fn begin(world: &Arc<World>, mut turn: Turn, slot: Option<Slot>, purse: Option<&Arc<Purse>>) -> Self {
        let ((orders, inbox), (outbox, reports)) = (mpsc::unbounded_channel(), mpsc::channel(MAX_REPORTS));
        let (access, is_confined) = (turn.wishes.access, turn.agent.confinement.is_some());
        turn.timeout = turn.timeout.into_iter().chain(purse.and_then(|purse| purse.time_left())).min();
        let supervisors = Arc::clone(&world.supervisors);
        tokio::spawn(async move { turn.take(&supervisors, inbox, outbox).await });
        Self {
            orders,
            reports,
            access,
            is_confined,
            is_halted: false,
            busy: purse.map(Purse::start_clock),
            _slot: slot,
        }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Heard {
        let broke = || Heard::Ended(Err("lev broke down during this turn; daemon.log has the details".into()));
        self.reports.recv().await.unwrap_or_else(broke)
    }

    pub fn answer(&self, ask: String, refusal: Option<String>) {
        let _ = self.orders.send(Order::Answer { ask, refusal });
    }

    pub fn halt(&mut self, why: String) {
        if !std::mem::replace(&mut self.is_halted, true) {
            let _ = self.orders.send(Order::Halt(why));
        }
    }

    /// After each commit. The agent cannot be told of a narrower mode, and waiting for a person costs no time.
    pub fn keep_up(&mut self, run: &Run, purse: Option<&Arc<Purse>>) {
        let is_narrower = run.access() != self.access && (self.access == Access::Full || run.access() == Access::Plan);
        if is_narrower || (run.is_confined() && !self.is_confined) {
            self.halt("it was stopped because the run's mode changed; another message continues it".into());
        }
        let is_working = run.status().0 != lev_protocol::RunStatus::WaitingInput;
        self.busy = self.busy.take().or_else(|| purse.map(Purse::start_clock)).filter(|_| is_working);
    }

    /// An agent cannot be paused, so one that starts more work past a limit is stopped.
    pub fn charge(&mut self, heard: &Heard, purse: &Purse) {
        if let Heard::Used { usage, cost_usd, .. } = heard {
            purse.pay(*usage, *cost_usd);
        } else if let (Heard::Called(_), Some((limit, why))) = (heard, purse.reached(Budget::default())) {
            self.halt(format!("{why}, so it was stopped; raise that with `lev resume ID {}`", limit.flag()));
        }
    }
}
