//! Puts back the files that a run has changed.
//!
//! Invariant: an undo is in the journal before it writes. One that a crash has cut short is finished before the run does
//! anything else, and asking again finishes it and starts no other.

use lev_core::{BegunUndo, FilesEvent, Run};
use lev_protocol::{ChangedPaths, Error, ErrorCode, RunStatus, Undo, UndoOutcome, UndoTarget, Undone};
use lev_restore::{History, UndoPlan};
use lev_store::Journal;

use super::Driver;
use crate::services::changes::RecordedChanges;
use crate::services::restore_points::{owners_of, root_of};
use crate::services::timeline::Timeline;

const FINISHES_EARLIER: &str = "an earlier undo was cut short, and this one finishes it";

/// Where an undo goes back to.
struct Moment {
    /// The points from this `seq` on are taken back.
    since: u64,
    name: String,
}

impl Driver {
    pub(super) async fn undo(&mut self, request: Undo) -> Result<Undone, Error> {
        let run = &self.transaction.run;
        let run_id = run.id().clone();
        if let Some(outcome) = run.files().undone_under(request.key.as_deref()).cloned() {
            return Ok(Undone { run_id, outcome, stamp: request.stamp.unwrap_or_default(), remarks: Vec::new() });
        }
        if let Some(begun) = run.files().unfinished_undo().cloned() {
            return self.resume_undo(begun, request).await;
        }
        self.check_idle().await?;
        let _not_landed_meanwhile = self.world.services.worktree_locks.admit(run)?;

        let services = &self.world.services;
        let RecordedChanges { history, timeline, remarks } =
            RecordedChanges::of(&services.store, &services.restore_points, run).await?;
        let Moment { since, name } = moment_of(run, request.to, &history, &timeline)?;
        let mut plan = UndoPlan::default();
        if !history.points.is_empty() {
            plan = self.working_folder().with(move |folder, seq| folder.plan_undo(&history, since, seq)).await?;
        }
        let stamp = plan.stamp();
        if request.stamp.is_some_and(|shown| shown != stamp) {
            return Err(Error::new(ErrorCode::WrongState, "the files have changed since they were listed")
                .with_hint("nothing was undone; ask again to see the new list"));
        }

        let mut outcome = UndoOutcome { moment: name, restored: plan.restored(), kept: plan.kept.clone() };
        outcome.kept.truncate(ChangedPaths::MAX_LISTED);
        if !request.dry_run && !plan.is_empty() {
            let owners = owners_of(&self.transaction.run);
            let folder = self.working_folder();
            let point = folder.with(move |folder, seq| folder.begin_undo(&owners, &plan, since, seq)).await?;
            let planned = UndoOutcome { restored: ChangedPaths::default(), ..outcome };
            let begun = BegunUndo { key: request.key, point, planned };
            self.commit_files_event(FilesEvent::UndoBegun(begun.clone())).await?;
            outcome = self.finish_undo(begun).await?;
        }
        Ok(Undone { run_id, outcome, stamp, remarks })
    }

    /// Finishes an undo that a crash has cut short, if there is one.
    pub(super) async fn settle_undo(&mut self) -> Result<(), Error> {
        if let Some(begun) = self.transaction.run.files().unfinished_undo().cloned() {
            Box::pin(self.finish_undo(begun)).await?;
        }
        Ok(())
    }

    async fn resume_undo(&mut self, mut begun: BegunUndo, request: Undo) -> Result<Undone, Error> {
        let point = begun.point;
        let plan = self.working_folder().with(move |folder, _| folder.begun_undo(point)).await.unwrap_or_default();
        let is_resent = begun.key.is_some() && begun.key == request.key;
        let remarks = if is_resent { Vec::new() } else { vec![FINISHES_EARLIER.to_owned()] };
        let run_id = self.transaction.run.id().clone();
        if request.dry_run {
            let outcome = UndoOutcome { restored: plan.restored(), ..begun.planned };
            return Ok(Undone { run_id, outcome, stamp: plan.stamp(), remarks });
        }
        if !is_resent {
            // This request may be sent again too, and must then be known as done.
            begun.key = request.key;
            self.commit_files_event(FilesEvent::UndoBegun(begun.clone())).await?;
        }
        let outcome = self.finish_undo(begun).await?;
        Ok(Undone { run_id, outcome, stamp: plan.stamp(), remarks })
    }

    async fn finish_undo(&mut self, BegunUndo { point, planned, .. }: BegunUndo) -> Result<UndoOutcome, Error> {
        let mut outcome = planned;
        // A folder that has gone must not keep the run from ever working again.
        if root_of(&self.transaction.run).is_dir() {
            let after_step = lev_store::faults::crash_after_step_if_asked;
            let done =
                self.working_folder().with(move |folder, seq| folder.finish_undo(point, seq, after_step)).await?;
            outcome.restored = done.restored();
            outcome.kept.extend(done.kept.into_iter().take(ChangedPaths::MAX_LISTED));
        }
        self.commit_files_event(FilesEvent::Undone(outcome.clone())).await?;
        Ok(outcome)
    }

    /// Fails unless the run and all below it are between turns, and its folder is there.
    async fn check_idle(&self) -> Result<(), Error> {
        let run = &self.transaction.run;
        let id = run.id();
        let refused = |why: String| Error::new(ErrorCode::WrongState, format!("cannot undo run {id}: {why}"));
        if let Some(landing) = run.files().landing() {
            return Err(refused(format!("it has {landing}")).with_hint("`git revert` takes a commit back"));
        }
        let root = root_of(run);
        if !root.is_dir() {
            return Err(refused(format!("its folder {} is gone", root.display())));
        }
        if self.world.takeovers.is_taken(id) {
            return Err(refused("it is taken over".into()).with_hint("leave `lev takeover` first"));
        }

        let own_id = id.clone();
        let tree = self.world.services.store.read(move |journal: &Journal| Ok(journal.tree(&own_id)?)).await?;
        let mut runs = tree.iter().filter(|member| !member.is_deleted).map(|member| &member.summary);
        let is_idle = |status: RunStatus| status.is_finished() || status == RunStatus::Starting;
        if let Some(working) = runs.find(|summary| !is_idle(summary.status)) {
            let who = if working.run_id == *id { "its turn".into() } else { format!("that of {}", working.run_id) };
            let hint = format!("wait for its end, or end it with `lev cancel {id}`");
            return Err(refused(format!("{who} is not over")).with_hint(hint));
        }
        Ok(())
    }
}

fn moment_of(run: &Run, target: Option<UndoTarget>, history: &History, timeline: &Timeline) -> Result<Moment, Error> {
    let last_undo = history.points.last().filter(|point| point.undoes_since.is_some());
    let end_of_turn = |turn: u32| {
        let name = if turn == 0 { "the start of the run".into() } else { format!("the end of turn {turn}") };
        Ok(Moment { since: timeline.end_of_turn(turn)?.seq, name })
    };
    match (target, last_undo) {
        (None | Some(UndoTarget::LastUndo), Some(undo)) => {
            Ok(Moment { since: undo.seq, name: "the moment before the last undo".into() })
        }
        (Some(UndoTarget::LastUndo), None) => {
            let message = format!("the last change to the files of run {} was no undo", run.id());
            Err(Error::new(ErrorCode::WrongState, message))
        }
        (None, None) => end_of_turn(0),
        (Some(UndoTarget::Turn(turn)), _) => end_of_turn(turn),
        (Some(UndoTarget::LastTurn), _) => match history.latest_in_effect() {
            Some(point) => end_of_turn(timeline.turns_before(point.seq)),
            None => Ok(Moment { since: u64::MAX, name: "the start of the run".into() }),
        },
        (Some(UndoTarget::Call(_)), _) if let Some(via) = run.via() => {
            let message = format!("{} does not wait for restore points, so there is none at each call", via.agent);
            Err(Error::new(ErrorCode::BadArgument, message).with_hint("--to TURN goes back to the end of a turn"))
        }
        (Some(UndoTarget::Call(call)), _) => {
            Ok(Moment { since: timeline.end_of_call(call)?, name: format!("the end of call {call}") })
        }
    }
}
