//! Reads from the journal what the file tools did, for a run that has no restore points.

use std::collections::HashMap;

use lev_client::{Client, Follower, Update};
use lev_protocol::{CallStatus, Cursor, Error, EventKind, RunSummary, Subscribe};

use super::Diff;
use crate::commands::one_line;

/// Each change, in order.
pub(super) async fn of_file_tools(client: &Client, run: &RunSummary) -> Result<Vec<Diff>, Error> {
    let request = Subscribe { since: Some(Cursor::default()), run: Some(run.run_id.to_string()), tree: true };
    let mut events = Follower::start(client.link(), request).await?;
    let mut proposed = HashMap::new();
    let mut diffs = Vec::new();
    while let Update::Event(event, _) = events.next().await? {
        if let EventKind::ToolCallProposed { call, preview, .. } = &event.kind {
            proposed.insert((event.run_id.clone(), *call), preview.all_changes().cloned().collect::<Vec<_>>());
        } else if let EventKind::ToolCallFinished { call, result, .. } = event.kind
            && let Some(changes) = proposed.remove(&(event.run_id, call))
            && result.status == CallStatus::Completed
        {
            for change in changes {
                let path = change.path.strip_prefix(&run.workdir).unwrap_or(&change.path).display().to_string();
                let heading = if change.moves_or_removes() { change.heading(&run.workdir) } else { path };
                let bytes = crate::watch::request::diff(&change).into_bytes();
                diffs.push(Diff { heading: Some(one_line(&heading)), bytes });
            }
        }
    }
    Ok(diffs)
}
