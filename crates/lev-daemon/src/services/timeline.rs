//! Places a run's turns and calls in the journal's one sequence, by which its restore points are ordered too.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroU32;

use lev_blueprint::tools::{self, ToolClass};
use lev_core::Event;
use lev_protocol::text::counted;
use lev_protocol::{CallId, Error, ErrorCode, RunId};
use lev_restore::Period;
use lev_store::{EventFilter, EventReader, Journal, Store, StoredEvent};

/// A point was taken after an event if its `seq` is at least that event's.
pub(crate) struct Timeline {
    run: RunId,
    turn_ends: Vec<TurnEnd>,
    turn_starts: Vec<u64>,
    /// Whether a turn has begun after the last that ended.
    has_open_turn: bool,
    has_command_in_turn: bool,
    call_ends: HashMap<CallId, u64>,
    /// The start of the first call that writes, or that runs a command which may.
    pub first_change: Option<u64>,
}

#[derive(Clone, Copy)]
pub(crate) struct TurnEnd {
    pub seq: u64,
    pub at_ms: i64,
    /// The turn has run a command, for which all of the folder was scanned.
    pub has_run_command: bool,
}

impl Timeline {
    pub async fn read(store: &Store, run: &RunId) -> Result<Self, Error> {
        let run = run.clone();
        store.read(move |journal| Self::from_journal(journal, run)).await
    }

    fn from_journal(journal: &Journal, run: RunId) -> Result<Self, Error> {
        let mut reader = EventReader::from_start(EventFilter::Run(run.clone()));
        let mut timeline = Self {
            run,
            turn_ends: Vec::new(),
            turn_starts: Vec::new(),
            has_open_turn: false,
            has_command_in_turn: false,
            call_ends: HashMap::new(),
            first_change: None,
        };
        let mut reading_calls = HashSet::new();
        loop {
            let page = reader.next_page(journal)?;
            if page.is_empty() {
                return Ok(timeline);
            }
            for stored in page {
                timeline.add(stored, &mut reading_calls);
            }
        }
    }

    fn add(&mut self, StoredEvent { seq, at_ms, event, .. }: StoredEvent, reading_calls: &mut HashSet<CallId>) {
        if let Event::TurnStarted(_) = event {
            self.has_open_turn = true;
            self.has_command_in_turn = false;
            self.turn_starts.push(seq);
        } else if let Event::TurnEnded { standing, .. } = event {
            self.has_open_turn = false;
            // A turn that only summarised is not one that a user would count.
            if standing.is_none() {
                self.turn_ends.push(TurnEnd { seq, at_ms, has_run_command: self.has_command_in_turn });
            }
        } else if let Event::CallFinished { call, .. } = event {
            self.call_ends.insert(call, seq);
        } else if let Event::CallProposed { call, read_only, only_inspects, .. } = event {
            if read_only || only_inspects {
                reading_calls.insert(call);
            }
        } else if let Event::CallStarted { call, tool } = event
            && matches!(tools::class_of(&tool), Some(ToolClass::Writes | ToolClass::Command))
            && !reading_calls.contains(&call)
        {
            self.first_change.get_or_insert(seq);
            self.has_command_in_turn |= tools::class_of(&tool) == Some(ToolClass::Command);
        }
    }

    /// Turn 0 ends before the run begins.
    pub fn end_of_turn(&self, turn: u32) -> Result<TurnEnd, Error> {
        let Some(position) = turn.checked_sub(1) else {
            return Ok(TurnEnd { seq: 0, at_ms: 0, has_run_command: false });
        };
        self.turn_ends.get(position as usize).copied().ok_or_else(|| {
            let ended = counted(self.turn_ends.len(), "turn");
            Error::new(
                ErrorCode::BadArgument,
                format!("run {} has ended {ended}, so there is no turn {turn}", self.run),
            )
        })
    }

    pub fn end_of_call(&self, call: CallId) -> Result<u64, Error> {
        self.call_ends.get(&call).copied().ok_or_else(|| {
            Error::new(ErrorCode::BadArgument, format!("run {} has finished no call {call}", self.run))
                .with_hint(format!("`lev logs {}` shows each call's number", self.run))
        })
    }

    /// The number and the start of the turn that a point belongs to.
    pub fn turn_of(&self, seq: u64) -> (u32, u64) {
        // A point is taken before the commit that ends its turn.
        let start = self.turn_starts.iter().rfind(|start| **start <= seq).copied().unwrap_or(0);
        (self.turn_ends.partition_point(|end| end.seq < start) as u32 + 1, start)
    }

    /// How many turns have begun.
    pub fn turns(&self) -> u32 {
        self.turn_ends.len() as u32 + u32::from(self.has_open_turn)
    }

    /// The run's own work in a turn, which may be under way.
    pub fn period_of_turn(&self, turn: NonZeroU32) -> Result<Period, Error> {
        let is_open = self.has_open_turn && turn.get() as usize == self.turn_ends.len() + 1;
        let end = if is_open { u64::MAX } else { self.end_of_turn(turn.get())?.seq };
        let start = self.end_of_turn(turn.get() - 1)?.seq;
        Ok(Period { seqs: start..end, has_undos: false })
    }
}
