//! Plans an undo of a run's changes to its files, and carries it out.
//!
//! Invariant: asking again for an undo that is done or was cut short starts no other.

use lev_core::{BegunUndo, Run};
use lev_protocol::{ChangedPaths, Error, ErrorCode, RunStatus, Undo, UndoOutcome, UndoTarget, Undone};
use lev_restore::{History, UndoPlan};
use lev_store::Journal;

use crate::services::Services;
use crate::services::changes::RecordedChanges;
use crate::services::clock::system_time;
use crate::services::restore_points::owners_of;
use crate::services::takeovers::Takeovers;
use crate::services::timeline::Timeline;

const FINISHES_EARLIER: &str = "an earlier undo was cut short, and this one finishes it";

/// What a request for an undo comes to.
pub(super) struct PreparedUndo {
    /// The reply, with the outcome that is expected.
    pub reply: Undone,
    /// It is set if there is anything to write, and must be in the journal before [`finish`] is called.
    pub begun: Option<BegunUndo>,
}

/// Where an undo goes back to.
struct Moment {
    /// The points from this `seq` on are taken back.
    since: u64,
    name: String,
}

/// Works out what is to be done, and changes none of the run's files.
pub(super) async fn prepare(services: &Services, run: &Run, request: Undo) -> Result<PreparedUndo, Error> {
    if let Some(outcome) = run.files().undone_under(request.key.as_deref()).cloned() {
        let stamp = request.stamp.unwrap_or_default();
        let reply = Undone { run_id: run.id().clone(), outcome, stamp, remarks: Vec::new() };
        return Ok(PreparedUndo { reply, begun: None });
    }
    match run.files().unfinished_undo() {
        Some(begun) => Ok(prepare_rest(services, run, begun.clone(), request).await),
        None => prepare_new(services, run, request).await,
    }
}

async fn prepare_new(services: &Services, run: &Run, request: Undo) -> Result<PreparedUndo, Error> {
    let points = &services.restore_points;
    let RecordedChanges { history, timeline, remarks } = RecordedChanges::of(&services.store, points, run).await?;
    let Moment { since, mut name } = moment_of(run, request.to, &history, &timeline)?;
    if history.has_lost_points && history.points.first().is_some_and(|oldest| since < oldest.seq) {
        name = "its oldest restore point that is left".into();
    }
    let folder = points.folder_of(run);
    let mut plan = UndoPlan::default();
    if !history.points.is_empty() {
        let began = system_time(run.started_at_ms());
        plan = folder.with(move |folder, seq| folder.plan_undo(&history, since, began, seq)).await?;
    }
    let stamp = plan.stamp();
    if request.stamp.is_some_and(|shown| shown != stamp) {
        return Err(Error::new(ErrorCode::WrongState, "the files have changed since they were listed")
            .with_hint("nothing was undone; ask again to see the new list"));
    }

    let mut planned = UndoOutcome { moment: name, ..UndoOutcome::default() };
    planned.keep(&plan.kept);
    let outcome = UndoOutcome { restored: plan.restored(), ..planned.clone() };
    let mut begun = None;
    if !request.dry_run && !plan.is_empty() {
        let owners = owners_of(run);
        let point = folder.with(move |folder, seq| folder.begin_undo(&owners, &plan, since, seq)).await?;
        begun = Some(BegunUndo { key: request.key, point, planned });
    }
    Ok(PreparedUndo { reply: Undone { run_id: run.id().clone(), outcome, stamp, remarks }, begun })
}

/// Has the request finish an undo that a crash has cut short, whatever it asks for.
async fn prepare_rest(services: &Services, run: &Run, begun: BegunUndo, request: Undo) -> PreparedUndo {
    let point = begun.point;
    let folder = services.restore_points.folder_of(run);
    let plan = folder.with(move |folder, _| folder.begun_undo(point)).await.unwrap_or_default();
    let is_resent = begun.key.is_some() && begun.key == request.key;
    let remarks = if is_resent { Vec::new() } else { vec![FINISHES_EARLIER.to_owned()] };
    let outcome = UndoOutcome { restored: plan.restored(), ..begun.planned.clone() };
    let reply = Undone { run_id: run.id().clone(), outcome, stamp: plan.stamp(), remarks };
    // This request may be sent again too, and must then be known as done.
    let begun = if request.dry_run { None } else { Some(BegunUndo { key: request.key, ..begun }) };
    PreparedUndo { reply, begun }
}

/// Writes the files of an undo that has begun, or the rest of them.
pub(super) async fn finish(services: &Services, run: &Run, begun: BegunUndo) -> Result<UndoOutcome, Error> {
    let BegunUndo { point, planned: mut outcome, .. } = begun;
    // A folder that has gone must not keep the run from ever working again.
    if run.covered_folder().is_dir() {
        let after_step = lev_protocol::faults::crash_after_step_if_asked;
        let folder = services.restore_points.folder_of(run);
        let done = folder.with(move |folder, seq| folder.finish_undo(point, seq, after_step)).await?;
        outcome.restored = done.restored();
        outcome.keep(&done.kept);
    }
    Ok(outcome)
}

/// The files that the run has changed, all in all.
pub(super) async fn changed_paths(services: &Services, run: &Run) -> Result<ChangedPaths, Error> {
    let root = run.covered_folder().to_owned();
    let id = run.id().clone();
    services.restore_points.with_store(move |store| store.changed_paths(&store.history(&root, &id)?)).await
}

/// Fails unless the run and all below it are between turns, and its folder is there.
pub(super) async fn check_idle(services: &Services, takeovers: &Takeovers, run: &Run) -> Result<(), Error> {
    let id = run.id();
    let refused = |why: String| Error::new(ErrorCode::WrongState, format!("cannot undo run {id}: {why}"));
    if let Some(landing) = run.files().landing() {
        return Err(refused(format!("it has {landing}")).with_hint("`git revert` takes a commit back"));
    }
    let root = run.covered_folder();
    if !root.is_dir() {
        return Err(refused(format!("its folder {} is gone", root.display())));
    }
    if takeovers.is_taken(id) {
        return Err(refused("it is taken over".into()).with_hint("leave `lev takeover` first"));
    }

    let own_id = id.clone();
    let tree = services.store.read(move |journal: &Journal| Ok(journal.tree(&own_id)?)).await?;
    let mut runs = tree.iter().filter(|member| !member.is_deleted).map(|member| &member.summary);
    if let Some(working) = runs.find(|run| !run.status.is_finished() && run.status != RunStatus::Starting) {
        let who = if working.run_id == *id { "its turn".into() } else { format!("the turn of {}", working.run_id) };
        let hint = format!("wait for its end, or end it with `lev cancel {id}`");
        return Err(refused(format!("{who} is not over")).with_hint(hint));
    }
    Ok(())
}

fn moment_of(run: &Run, target: Option<UndoTarget>, history: &History, timeline: &Timeline) -> Result<Moment, Error> {
    let last_undo = match target {
        Some(UndoTarget::LastUndo) => history.undo_in_effect(),
        _ => history.points.last().copied().filter(|point| point.undoes_since.is_some()),
    };
    let end_of_turn = |turn: u32| {
        let name = if turn == 0 { "the start of the run".into() } else { format!("the end of turn {turn}") };
        Ok(Moment { since: timeline.end_of_turn(turn)?.seq, name })
    };
    match (target, last_undo) {
        (None | Some(UndoTarget::LastUndo), Some(undo)) => {
            Ok(Moment { since: undo.seq, name: "the moment before the last undo".into() })
        }
        (Some(UndoTarget::LastUndo), None) => {
            let message = format!("run {} has no undo left to take back", run.id());
            Err(Error::new(ErrorCode::WrongState, message))
        }
        (None, None) => end_of_turn(0),
        (Some(UndoTarget::Turn(turn)), _) => end_of_turn(turn),
        (Some(UndoTarget::LastTurn), _) => match history.latest_in_effect() {
            Some(point) => {
                let (turn, since) = timeline.turn_of(point.seq);
                Ok(Moment { since, name: format!("the start of turn {turn}") })
            }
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
