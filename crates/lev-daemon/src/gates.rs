//! Limits on how much is in flight, shared by all runs.
//!
//! Invariant: runs are let through in the order in which they came. One that waits is only an id in a queue.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Mutex, Weak};

use lev_core::{ModelChoice, Run};
use lev_protocol::RunId;

use crate::config::Limits;
use crate::driver::Mail;
use crate::world::{World, locked};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Gate {
    /// Calls to one model.
    Model(String),
    Commands,
}

impl Gate {
    pub fn of_model(run: &Run) -> Self {
        Self::Model(run.called_model().map(ModelChoice::name).unwrap_or_default())
    }

    fn limit(&self, limits: &Limits) -> usize {
        match self {
            Self::Model(_) => limits.max_concurrent_inferences.get(),
            Self::Commands => limits.max_concurrent_tools.get(),
        }
    }
}

#[derive(Default)]
struct Line {
    in_use: usize,
    /// Each run stands in it at most once.
    waiting: VecDeque<RunId>,
    members: HashSet<RunId>,
}

pub(crate) struct Gates {
    world: Weak<World>,
    lines: Mutex<HashMap<Gate, Line>>,
}

/// A place inside a gate. Dropping it lets the next run in.
pub(crate) struct Slot {
    world: Weak<World>,
    gate: Gate,
}

impl Slot {
    pub fn gate(&self) -> &Gate {
        &self.gate
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(world) = self.world.upgrade() {
            locked(&world.gates.lines).entry(self.gate.clone()).or_default().in_use -= 1;
            world.gates.admit();
        }
    }
}

impl Gates {
    pub fn new(world: Weak<World>) -> Self {
        Self { world, lines: Mutex::default() }
    }

    /// A slot, or `None` after the run has been put in line. Its slot then comes by mail.
    pub fn enter(&self, gate: Gate, run: &RunId) -> Option<Slot> {
        let limit = gate.limit(&self.world.upgrade()?.config.limits());
        let mut lines = locked(&self.lines);
        let line = lines.entry(gate.clone()).or_default();
        if line.in_use < limit && line.waiting.is_empty() {
            line.in_use += 1;
            return Some(Slot { world: self.world.clone(), gate });
        }
        if line.members.insert(run.clone()) {
            line.waiting.push_back(run.clone());
        }
        None
    }

    /// Hands out every slot that is free.
    pub fn admit(&self) {
        let Some(world) = self.world.upgrade().filter(|world| !*world.stopping.borrow()) else { return };
        let (limits, mut admitted) = (world.config.limits(), Vec::new());
        locked(&self.lines).retain(|gate, line| {
            while line.in_use < gate.limit(&limits)
                && let Some(run) = line.waiting.pop_front()
            {
                line.members.remove(&run);
                line.in_use += 1;
                admitted.push((run, gate.clone()));
            }
            line.in_use > 0
        });
        for (run, gate) in admitted {
            world.post(&run, Mail::Slot(Slot { world: self.world.clone(), gate }));
        }
    }
}
