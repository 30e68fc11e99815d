//! What a run's files must hold, gathered from its events.
//!
//! Invariant: it takes each event once and in order, so a reader can do the long part and the writer only the rest.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use lev_core::{Event, Outputs};
use lev_protocol::RunId;

use crate::activity::StageLogs;
use crate::{Journal, StoreError};

#[derive(Default)]
pub(crate) struct Projection {
    pub stages: BTreeMap<usize, StageLogs>,
    pub outputs: Outputs,
    pub task: Option<String>,
    stage: usize,
    /// The last event that it has taken in.
    seq: i64,
}

impl Projection {
    /// Takes in the run's events that it has not seen yet.
    pub fn caught_up(mut self, journal: &Journal, run: &RunId) -> Result<Self, StoreError> {
        journal.replay_after(run, self.seq, |seq, at_ms, event| {
            self.seq = seq;
            self.outputs.apply(&event, at_ms);
            if let Event::StageEntered { index, .. } = event {
                self.stage = index;
                self.stages.entry(index).or_default();
            } else if let Event::MessageQueued { prompt, .. } = &event {
                self.task.get_or_insert_with(|| prompt.text.clone());
            }
            if let Some(logs) = self.stages.get_mut(&self.stage) {
                logs.add(at_ms, &event);
            }
            ControlFlow::Continue(())
        })?;
        Ok(self)
    }
}
