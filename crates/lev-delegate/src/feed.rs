//! Passes a turn's reports on to its run, less those that the journal has from an earlier daemon.
//!
//! A new daemon reads the agent's output again from its start, which rebuilds what the dialect knows. The same lines
//! give the same reports, so their places tell which ones are stored.
//!
//! Invariant: the run gets each stored report once, whichever daemon reads its line.

use std::collections::VecDeque;

use lev_core::{AgentProgress, AgentReport, StreamPosition};
use tokio::sync::mpsc;

/// The line to which the reports of a turn's end are counted.
const END_OF_STREAM: u64 = u64::MAX;

/// A report, with its place if it has one that the journal should keep.
pub struct PlacedReport {
    pub report: AgentReport,
    pub position: Option<StreamPosition>,
}

/// A question from before the restart, with the answer that is stored for it.
pub(crate) struct StoredAnswer {
    pub ask: String,
    pub refusal: Option<String>,
}

pub(crate) struct ReportFeed {
    run: mpsc::Sender<PlacedReport>,
    position: StreamPosition,
    stored: StreamPosition,
    stored_answers: VecDeque<Option<String>>,
    /// The pieces so far of a reply that was not whole at the restart. Subscribers get them again.
    unfinished_reply: Vec<AgentReport>,
}

impl ReportFeed {
    pub fn new(run: mpsc::Sender<PlacedReport>, progress: AgentProgress) -> Self {
        Self {
            run,
            position: StreamPosition::default(),
            stored: progress.read,
            stored_answers: progress.answers.into(),
            unfinished_reply: Vec::new(),
        }
    }

    pub fn line(&self) -> u64 {
        self.position.line
    }

    /// Whether the lines that are read are still those that the journal has.
    pub fn is_catching_up(&self) -> bool {
        self.position.line < self.stored.line
    }

    /// Whether the journal has a report of the turn's end already.
    pub fn has_stored_end(&self) -> bool {
        self.stored.line == END_OF_STREAM
    }

    pub fn begin_line(&mut self) {
        self.position = StreamPosition { line: self.position.line + 1, report: 0 };
    }

    pub fn begin_end(&mut self) {
        self.position = StreamPosition { line: END_OF_STREAM, report: 0 };
    }

    /// Passes on the reports of the present line. Returns the answers that the agent may not have been sent yet. A run
    /// that is slow to store them holds the reading back.
    pub async fn send(&mut self, reports: Vec<AgentReport>) -> Vec<StoredAnswer> {
        let mut answers = Vec::new();
        for report in reports {
            self.position.report += 1;
            match report {
                AgentReport::Ended(_) | AgentReport::OutOfMoney(_) | AgentReport::AtUsageLimit(_) => {
                    self.pass_on(report, None).await
                }
                AgentReport::Text(_) | AgentReport::Thinking(_) if self.position > self.stored => {
                    self.pass_on(report, None).await;
                }
                _ if self.position > self.stored => self.pass_on(report, Some(self.position)).await,
                AgentReport::Text(_) | AgentReport::Thinking(_) => self.unfinished_reply.push(report),
                AgentReport::Said { .. } => self.unfinished_reply.clear(),
                AgentReport::Asked { ask, .. } => {
                    answers.extend(self.stored_answers.pop_front().map(|refusal| StoredAnswer { ask, refusal }));
                }
                _ => {}
            }
        }
        answers
    }

    /// Passes on reports that no line has caused.
    pub async fn send_unplaced(&mut self, reports: Vec<AgentReport>) {
        for report in reports {
            self.pass_on(report, None).await;
        }
    }

    async fn pass_on(&mut self, report: AgentReport, position: Option<StreamPosition>) {
        for piece in std::mem::take(&mut self.unfinished_reply) {
            let _ = self.run.send(PlacedReport { report: piece, position: None }).await;
        }
        let _ = self.run.send(PlacedReport { report, position }).await;
    }
}
