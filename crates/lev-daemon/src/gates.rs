//! Limits on how much is in flight, shared by all runs.
//!
//! Invariant: runs are let through in the order in which they came. One that waits is only an id in a queue.
//! A gate that is empty always lets one through, so a shortage of descriptors slows runs and stops none.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Mutex, Weak};
use std::time::{Duration, Instant};

use lev_blueprint::tools::ToolClass;
use lev_core::{ModelChoice, Run};
use lev_protocol::{CallId, RunId};

use crate::driver::Mail;
use crate::world::{World, locked};
use lev_config::ConcurrencyLimits;

/// For this long a run may use its slot again without getting in line. Each trip through the line costs a load from
/// the journal, and lets the provider's cache of the prompt grow cold.
const TIME_SLICE: Duration = Duration::from_secs(5);
/// Runs that use the web at once.
const MAX_WEB_CALLS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Gate {
    /// Calls to one model.
    Model(String),
    /// Those of the runs at this depth. A command may wait for a child's, so the two cannot share a gate.
    Commands(usize),
    Web,
}

impl Gate {
    pub fn of_model(run: &Run) -> Self {
        Self::Model(run.called_model().map(ModelChoice::name).unwrap_or_default())
    }

    pub fn of_commands(run: &Run) -> Self {
        Self::Commands(run.launch().ancestors.len())
    }

    pub fn of_call(run: &Run, call: CallId) -> Option<Self> {
        let tool = run.clearance(call)?.call.tool;
        // A script can run commands.
        if run.blueprint().script(&tool).is_some() {
            return Some(Self::of_commands(run));
        }
        match run.class_of(&tool)? {
            ToolClass::Command => Some(Self::of_commands(run)),
            class => (class == ToolClass::Web).then_some(Self::Web),
        }
    }

    /// What one slot is likely to hold open.
    fn descriptors(&self) -> usize {
        match self {
            Self::Model(_) => 1,
            Self::Commands(_) | Self::Web => 8,
        }
    }

    fn limit(&self, limits: &ConcurrencyLimits) -> usize {
        match self {
            Self::Model(_) => limits.inferences.get(),
            Self::Commands(_) => limits.tools.get(),
            Self::Web => MAX_WEB_CALLS,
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

impl Line {
    /// Takes a slot and its descriptors, if there are both.
    fn take(&mut self, gate: &Gate, limits: &ConcurrencyLimits, spare_descriptors: &mut isize) -> bool {
        let needed = gate.descriptors() as isize;
        let has_room = self.in_use == 0 || (self.in_use < gate.limit(limits) && *spare_descriptors >= needed);
        if has_room {
            self.in_use += 1;
            *spare_descriptors -= needed;
        }
        has_room
    }
}

struct Lines {
    by_gate: HashMap<Gate, Line>,
    spare_descriptors: isize,
}

pub(crate) struct Gates {
    world: Weak<World>,
    lines: Mutex<Lines>,
}

/// A place inside a gate. Dropping it lets the next run in.
pub(crate) struct Slot {
    world: Weak<World>,
    gate: Gate,
    since: Instant,
}

impl Slot {
    pub fn has_time_left(&self) -> bool {
        self.since.elapsed() < TIME_SLICE
    }

    pub fn gate(&self) -> &Gate {
        &self.gate
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(world) = self.world.upgrade() {
            let mut lines = locked(&world.gates.lines);
            lines.by_gate.entry(self.gate.clone()).or_default().in_use -= 1;
            lines.spare_descriptors += self.gate.descriptors() as isize;
            drop(lines);
            world.gates.admit();
        }
    }
}

impl Gates {
    pub fn new(world: Weak<World>, descriptors: usize) -> Self {
        Self { world, lines: Mutex::new(Lines { by_gate: HashMap::new(), spare_descriptors: descriptors as isize }) }
    }

    fn slot(&self, gate: Gate) -> Slot {
        Slot { world: self.world.clone(), gate, since: Instant::now() }
    }

    /// A slot, or `None` after the run has been put in line. Its slot then comes by mail.
    pub fn enter(&self, gate: Gate, run: &RunId) -> Option<Slot> {
        let limits = self.world.upgrade()?.config.limits();
        let Lines { by_gate, spare_descriptors } = &mut *locked(&self.lines);
        let line = by_gate.entry(gate.clone()).or_default();
        if line.waiting.is_empty() && line.take(&gate, &limits, spare_descriptors) {
            return Some(self.slot(gate));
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
        let mut lines = locked(&self.lines);
        let Lines { by_gate, spare_descriptors } = &mut *lines;
        by_gate.retain(|gate, line| {
            while !line.waiting.is_empty() && line.take(gate, &limits, spare_descriptors) {
                let run = line.waiting.pop_front().expect("the line is not empty");
                line.members.remove(&run);
                admitted.push((run, gate.clone()));
            }
            line.in_use > 0
        });
        drop(lines);
        for (run, gate) in admitted {
            world.post(&run, Mail::Slot(self.slot(gate)));
        }
    }
}
