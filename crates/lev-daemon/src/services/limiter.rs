//! Limits on how many calls are in flight, shared by all runs.
//!
//! Invariant: runs get their permits in the order in which they asked. One that waits is only an id in a queue. A
//! resource that is not in use always has a permit, so a shortage of descriptors slows runs and stops none.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lev_blueprint::tools::ToolClass;
use lev_config::{ConcurrencyLimits, LiveConfig};
use lev_core::{ModelChoice, Run, ToolKind};
use lev_protocol::{CallId, RunId};
use tokio::sync::watch;

use super::threads::locked;

/// For this long a run may use its permit again without queueing. Each trip through the queue costs a load from the
/// journal, and lets the provider's cache of the prompt grow cold.
const TIME_SLICE: Duration = Duration::from_secs(5);
/// Runs that use the web at once.
const MAX_WEB_CALLS: usize = 64;

/// A kind of call of which only so many may be in flight.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Resource {
    /// Calls to one model.
    Model(String),
    /// Commands of the runs at this depth. A command may wait for a child's, so the two cannot share a limit.
    Commands(usize),
    Web,
}

impl Resource {
    pub fn of_model(run: &Run) -> Self {
        Self::Model(run.called_model().map(ModelChoice::name).unwrap_or_default())
    }

    pub fn of_commands(run: &Run) -> Self {
        Self::Commands(run.launch().ancestors.len())
    }

    /// What a tool call needs a permit for, if anything.
    pub fn of_call(run: &Run, call: CallId) -> Option<Self> {
        match run.resolve_call(call) {
            // A script can run commands.
            ToolKind::Local(ToolClass::Command) | ToolKind::Script(_) => Some(Self::of_commands(run)),
            ToolKind::Web => Some(Self::Web),
            ToolKind::Local(_)
            | ToolKind::RegionFile(_)
            | ToolKind::SubmitOutput
            | ToolKind::Skill
            | ToolKind::Context(_)
            | ToolKind::Child(_)
            | ToolKind::Job(_)
            | ToolKind::Delegate
            | ToolKind::Mcp(_)
            | ToolKind::Client(_)
            | ToolKind::Unknown => None,
        }
    }

    /// How many descriptors one call is likely to hold open.
    fn descriptors(&self) -> isize {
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

/// The users of one resource.
#[derive(Default)]
struct Queue {
    in_use: usize,
    waiting: VecDeque<RunId>,
    /// The same runs as in `waiting`, so that none is queued twice.
    members: HashSet<RunId>,
}

impl Queue {
    /// Counts a permit and its descriptors as taken, if there is room for both.
    fn reserve(&mut self, resource: &Resource, limits: &ConcurrencyLimits, spare_descriptors: &mut isize) -> bool {
        let needed = resource.descriptors();
        let has_room = self.in_use == 0 || (self.in_use < resource.limit(limits) && *spare_descriptors >= needed);
        if has_room {
            self.in_use += 1;
            *spare_descriptors -= needed;
        }
        has_room
    }
}

struct Queues {
    by_resource: HashMap<Resource, Queue>,
    spare_descriptors: isize,
}

/// Hands a permit to a run that has waited for it.
type DeliverPermit = Box<dyn Fn(&RunId, Permit) + Send + Sync>;

/// Gives out permits for calls, and queues the runs for which there is none yet.
pub(crate) struct Limiter {
    config: LiveConfig,
    /// No queued run gets a permit once the daemon is stopping.
    stopping: watch::Receiver<bool>,
    deliver: DeliverPermit,
    queues: Mutex<Queues>,
}

/// The right to have one call in flight. Dropping it passes the right to the next run.
pub(crate) struct Permit {
    limiter: Arc<Limiter>,
    resource: Resource,
    since: Instant,
}

impl Permit {
    /// Whether its holder may use it for another call.
    pub fn has_time_left(&self) -> bool {
        self.since.elapsed() < TIME_SLICE
    }

    pub fn is_for(&self, resource: &Resource) -> bool {
        self.resource == *resource
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut queues = locked(&self.limiter.queues);
        queues.by_resource.entry(self.resource.clone()).or_default().in_use -= 1;
        queues.spare_descriptors += self.resource.descriptors();
        drop(queues);
        self.limiter.admit_waiting();
    }
}

impl Limiter {
    /// `descriptors` is how many all calls together may hold open.
    pub fn new(
        config: LiveConfig,
        descriptors: usize,
        stopping: watch::Receiver<bool>,
        deliver: DeliverPermit,
    ) -> Self {
        let queues = Queues { by_resource: HashMap::new(), spare_descriptors: descriptors as isize };
        Self { config, stopping, deliver, queues: Mutex::new(queues) }
    }

    /// Returns a permit, or `None` after the run has been queued. Its permit is then delivered later.
    pub fn acquire(self: &Arc<Self>, resource: Resource, run: &RunId) -> Option<Permit> {
        let limits = self.config.limits();
        let Queues { by_resource, spare_descriptors } = &mut *locked(&self.queues);
        let queue = by_resource.entry(resource.clone()).or_default();
        if queue.waiting.is_empty() && queue.reserve(&resource, &limits, spare_descriptors) {
            return Some(self.permit(resource));
        }
        if queue.members.insert(run.clone()) {
            queue.waiting.push_back(run.clone());
        }
        None
    }

    /// A permit for work that is already under way, which counts even if it is over the limit.
    pub fn acquire_at_once(self: &Arc<Self>, resource: Resource) -> Permit {
        let mut queues = locked(&self.queues);
        queues.by_resource.entry(resource.clone()).or_default().in_use += 1;
        queues.spare_descriptors -= resource.descriptors();
        self.permit(resource)
    }

    /// Delivers a permit to each queued run for which there is now room.
    pub fn admit_waiting(self: &Arc<Self>) {
        if *self.stopping.borrow() {
            return;
        }
        let limits = self.config.limits();
        let mut admitted = Vec::new();

        let mut queues = locked(&self.queues);
        let Queues { by_resource, spare_descriptors } = &mut *queues;
        by_resource.retain(|resource, queue| {
            while !queue.waiting.is_empty() && queue.reserve(resource, &limits, spare_descriptors) {
                let run = queue.waiting.pop_front().expect("the queue is not empty");
                queue.members.remove(&run);
                admitted.push((run, resource.clone()));
            }
            queue.in_use > 0
        });
        drop(queues);

        for (run, resource) in admitted {
            (self.deliver)(&run, self.permit(resource));
        }
    }

    fn permit(self: &Arc<Self>, resource: Resource) -> Permit {
        Permit { limiter: Arc::clone(self), resource, since: Instant::now() }
    }
}
