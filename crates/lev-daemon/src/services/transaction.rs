//! Collects a run's new events for one commit.
//!
//! Invariant: nothing outside may follow from these events until their commit has succeeded.

use std::sync::Arc;

use lev_core::{Event, Input, Need, Run, Step};
use lev_protocol::Error;
use lev_store::{Append, CallerContext, NewRun};

use super::budgets::BudgetTracker;
use super::clock::tick;

/// A run together with the events that have been applied to it and are not yet committed.
pub(crate) struct RunTransaction {
    pub run: Run,
    /// Each event with its time.
    events: Vec<(i64, Event)>,
    /// The stage that the run was in before these events.
    first_stage: usize,
    /// The first events of the children that these events record.
    pub new_children: Vec<Append>,
}

impl RunTransaction {
    pub fn new(run: Run) -> Self {
        Self { first_stage: run.stage_index(), run, events: Vec::new(), new_children: Vec::new() }
    }

    pub fn is_committed(&self) -> bool {
        self.events.is_empty()
    }

    /// Adds the model calls among the uncommitted events to what the tree has spent.
    pub fn count_uncommitted_usage(&self, tracker: &BudgetTracker) {
        for (_, event) in &self.events {
            if let Some((usage, cost_usd)) = event.spent() {
                tracker.add_usage(usage, cost_usd);
            }
        }
    }

    /// Applies events to the run, and keeps them for the commit.
    pub fn record(&mut self, events: Vec<Event>, at_ms: i64) {
        for event in events {
            self.run.apply(&event, at_ms);
            self.events.push((at_ms, event));
        }
    }

    /// Gives the run an input, which it may refuse. Returns whether the input changed anything.
    pub fn handle(&mut self, input: Input) -> Result<bool, Error> {
        let tick = tick();
        let events = self.run.handle(input, tick)?;
        let changed = !events.is_empty();
        self.record(events, tick.now_ms);
        Ok(changed)
    }

    /// Gives the run an input that it never refuses, such as the result of a call.
    pub fn report(&mut self, input: Input) {
        if let Err(error) = self.handle(input) {
            tracing::error!("run {} refused a report: {error}", self.run.id());
        }
    }

    /// As [`Self::report`], for what has happened before the uncommitted events and has no bearing on them.
    pub fn report_as_earliest(&mut self, input: Input) {
        let later = self.events.len();
        self.report(input);
        self.events.rotate_left(later);
    }

    /// Lets the run go as far as it can by itself, and returns what it then needs.
    pub fn advance(&mut self) -> Option<Need> {
        loop {
            let tick = tick();
            match self.run.advance(tick) {
                Step::Emit(events) => self.record(events, tick.now_ms),
                Step::Need(need) => return Some(need),
                Step::Wait => return None,
            }
        }
    }

    /// Takes what must be stored in one commit: the run's events, and then its new children.
    pub fn take_commit(&mut self, env: Option<Arc<CallerContext>>) -> Arc<[Append]> {
        let own = self.take_append(env, None);
        let children = std::mem::take(&mut self.new_children);
        [own].into_iter().chain(children).collect()
    }

    /// Takes the run's own events. `env` replaces its saved environment, and `new_run` is given for a new run.
    pub fn take_append(&mut self, env: Option<Arc<CallerContext>>, new_run: Option<NewRun>) -> Append {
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
            new_run,
        }
    }
}
