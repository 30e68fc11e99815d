//! Carries out the user's requests about an idle run's files: an undo and a landing.
//!
//! Invariant: an undo is in the journal before it writes, and one that a crash has cut short is finished before the run
//! works again. No turn starts in a worktree that is being landed or is gone.

use std::path::Path;
use std::sync::Arc;

use lev_core::{BegunUndo, FilesEvent, Input};
use lev_protocol::{
    EndReason, Error, ErrorCode, Land, LandOutcome, Landed, RunStatus, RunSummary, Undo, UndoOutcome, Undone,
};
use lev_tools::git::landing::Source;

use super::Driver;
use crate::runtime::message::Command;
use crate::runtime::undo::{self, PreparedUndo};
use crate::services::worktree_locks::TurnStart;
use crate::spawn::worktrees::landing::{self, PreparedLanding};

/// Says so if the run's last turn did not end with its work done.
fn warning_of_ending(run: &RunSummary) -> Option<String> {
    if matches!(run.status, RunStatus::Error | RunStatus::Cancelled) {
        return Some(format!("the run ended as {}, so the work may be unfinished", run.status));
    }
    run.flags.stopped_at_step_limit.then(|| format!("the run {}", EndReason::AT_STEP_LIMIT))
}

impl Driver {
    /// Fails if the command would start a turn in a worktree that is being landed or is gone.
    pub(super) fn admit_turn(&self, command: &Command) -> Result<TurnStart, Error> {
        let run = &self.transaction.run;
        let brings_work = match command {
            Command::Message(message, _) => run.queued_under(message.key.as_deref(), &message.prompt)?.is_none(),
            other => matches!(other, Command::Compact { .. }),
        };
        if brings_work && run.is_between_turns() {
            return self.world.services.worktree_locks.admit(run);
        }
        Ok(TurnStart::default())
    }

    pub(super) async fn undo(&mut self, request: Undo) -> Result<Undone, Error> {
        let services = &self.world.services;
        let run = &self.transaction.run;
        undo::check_idle(services, &self.world.takeovers, run).await?;
        let _not_landed_meanwhile = services.worktree_locks.admit(run)?;
        let PreparedUndo { mut reply, begun } = undo::prepare(services, run, request).await?;
        if let Some(begun) = begun {
            if run.files().unfinished_undo() != Some(&begun) {
                self.commit_files_event(FilesEvent::UndoBegun(begun.clone())).await?;
            }
            reply.outcome = self.finish_undo(begun).await?;
        }
        Ok(reply)
    }

    /// Finishes an undo that a crash has cut short, if there is one.
    pub(super) async fn settle_undo(&mut self) -> Result<(), Error> {
        if let Some(begun) = self.transaction.run.files().unfinished_undo().cloned() {
            Box::pin(self.finish_undo(begun)).await?;
        }
        Ok(())
    }

    async fn finish_undo(&mut self, begun: BegunUndo) -> Result<UndoOutcome, Error> {
        let outcome = undo::finish(&self.world.services, &self.transaction.run, begun).await?;
        let total = undo::changed_paths(&self.world.services, &self.transaction.run).await?;
        self.transaction.report(Input::Files(FilesEvent::Totalled(total)));
        self.commit_files_event(FilesEvent::Undone(outcome.clone())).await?;
        Ok(outcome)
    }

    pub(super) async fn land(&mut self, request: Land) -> Result<Landed, Error> {
        let world = Arc::clone(&self.world);
        let run = self.transaction.run.summary();
        let warning = warning_of_ending(&run);
        let Some(worktree) = run.worktree else { return Err(self.has_no_worktree()) };
        if let Some(earlier) = run.landed.as_deref()
            && !worktree.path.exists()
        {
            return landing::repeated(run.run_id, earlier, &request);
        }

        if self.transaction.run.files().unfinished_undo().is_some() {
            let message = format!("cannot land run {}: an undo of it was cut short", run.run_id);
            let hint = format!("`lev undo {}` finishes that", run.run_id);
            return Err(Error::new(ErrorCode::WrongState, message).with_hint(hint));
        }

        let source = Source::new(&world.services.home, run.run_id, run.title, *worktree);
        let mut prepared = PreparedLanding::new(&world.services, &world.takeovers, source, request).await?;
        // The journal comes before the removal, because only the worktree could tell a repeat what was merged.
        if let Some(landing) = prepared.merge().await?
            && run.landed.as_deref() != Some(&landing)
        {
            if let Some(total) = prepared.merged_paths() {
                self.transaction.report(Input::Files(FilesEvent::Totalled(total)));
            }
            self.commit_files_event(FilesEvent::Landed(landing)).await?;
        }
        let mut landed = prepared.finish().await?;
        if landed.outcome == LandOutcome::Merged {
            landed.warnings.extend(warning);
        }
        Ok(landed)
    }

    fn has_no_worktree(&self) -> Error {
        let run = &self.transaction.run;
        let message = format!("cannot land run {}: it has no worktree of its own", run.id());
        let hint = match self.world.services.home.worktree_of(&run.launch().workdir).and_then(Path::file_name) {
            Some(owner) => format!("it works in that of another run, which `lev land {}` lands", owner.display()),
            None => {
                format!("its changes are in {} already; --worktree gives a run one", run.launch().workdir.display())
            }
        };
        Error::new(ErrorCode::WrongState, message).with_hint(hint)
    }
}
