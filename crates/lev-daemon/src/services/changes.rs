//! Reads what is recorded of a run's changes, and says where that record has gaps.

use lev_core::Run;
use lev_protocol::Error;
use lev_restore::History;
use lev_store::Store;

use super::restore_points::RestorePoints;
use super::timeline::Timeline;

pub(crate) struct RecordedChanges {
    pub history: History,
    pub timeline: Timeline,
    /// What the restore points do not cover.
    pub remarks: Vec<String>,
}

impl RecordedChanges {
    pub async fn of(store: &Store, points: &RestorePoints, run: &Run) -> Result<Self, Error> {
        let root = run.covered_folder().to_owned();
        let id = run.id().clone();
        let history = points.with_store(move |store| store.history(&root, &id)).await?;
        let timeline = Timeline::read(store, run.id()).await?;

        let mut remarks = Vec::new();
        let first_seq = history.first_seq.unwrap_or(u64::MAX);
        let is_agent_unrecorded = run.external().has_ever_started() && history.first_seq.is_none();
        if let Some(why) = run.files().gap() {
            remarks.push(format!("not all that its commands changed is recorded: {why}"));
        } else if is_agent_unrecorded || timeline.first_change.is_some_and(|seq| seq <= first_seq) {
            remarks.push("some of its work was done with no restore points, and what that changed is not known".into());
        }
        if history.has_lost_points {
            remarks.push("its oldest restore points were dropped, to stay under `limits.restore_store_mb`".into());
        }
        Ok(Self { history, timeline, remarks })
    }
}
