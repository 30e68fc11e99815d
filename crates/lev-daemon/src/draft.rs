//! A run together with the events that it has taken on but that are not yet committed.
//!
//! Invariant: nothing outside may follow from these events until their commit has succeeded.

use std::sync::Arc;

use lev_core::{Event, Input, Need, Run, Step, Tick};
use lev_protocol::{Error, Usage};
use lev_store::{Append, Birth, Surroundings};

use crate::world::now_ms;

pub(crate) struct Draft {
    pub run: Run,
    events: Vec<(i64, Event)>,
    /// The stage that the run was in before them.
    first_stage: usize,
    /// The children that they record.
    pub births: Vec<Append>,
}

pub(crate) fn random() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    // The fixed bits of a UUID lie at different places in its two halves.
    high ^ low
}

fn tick() -> Tick {
    Tick { now_ms: now_ms(), random: random() }
}

impl Draft {
    pub fn new(run: Run) -> Self {
        Self { first_stage: run.stage_index(), run, events: Vec::new(), births: Vec::new() }
    }

    pub fn is_committed(&self) -> bool {
        self.events.is_empty()
    }

    /// The tokens of each model call, and its cost.
    pub fn uncommitted_usage(&self) -> impl Iterator<Item = (Usage, Option<f64>)> {
        self.events.iter().filter_map(|(_, event)| {
            if let Event::TokensUsed { call, cost_usd, .. } = event { Some((*call, *cost_usd)) } else { None }
        })
    }

    pub fn record(&mut self, events: Vec<Event>, at_ms: i64) {
        for event in events {
            self.run.apply(&event, at_ms);
            self.events.push((at_ms, event));
        }
    }

    /// Returns whether the input changed anything.
    pub fn feed(&mut self, input: Input) -> Result<bool, Error> {
        let tick = tick();
        let events = self.run.handle(input, tick)?;
        let changed = !events.is_empty();
        self.record(events, tick.now_ms);
        Ok(changed)
    }

    /// For the report of an effect, which a run never refuses.
    pub fn report(&mut self, input: Input) {
        if let Err(error) = self.feed(input) {
            tracing::error!("run {} refused a report: {error}", self.run.id());
        }
    }

    /// Lets the run go as far as it can by itself, and returns what it then needs.
    pub fn proceed(&mut self) -> Option<Need> {
        loop {
            let tick = tick();
            match self.run.advance(tick) {
                Step::Emit(events) => self.record(events, tick.now_ms),
                Step::Need(need) => return Some(need),
                Step::Wait => return None,
            }
        }
    }

    /// What must be stored in one commit: the run's events, and then its new children.
    pub fn take_commit(&mut self, env: Option<Arc<Surroundings>>) -> Arc<[Append]> {
        [self.take_append(env, None)].into_iter().chain(std::mem::take(&mut self.births)).collect()
    }

    pub fn take_append(&mut self, env: Option<Arc<Surroundings>>, birth: Option<Birth>) -> Append {
        Append {
            events: std::mem::take(&mut self.events),
            first_stage: std::mem::replace(&mut self.first_stage, self.run.stage_index()),
            summary: self.run.summary(),
            ancestors: self.run.launch().ancestors.clone(),
            task: self.run.task(),
            output: self.run.outputs().text(),
            wake_at_ms: self.run.wake_at_ms(tick()),
            deleted: self.run.is_deleted(),
            env,
            birth,
        }
    }
}
