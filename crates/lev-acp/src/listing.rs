//! `session/list`: every run that is no other run's child, however it was started.

use std::collections::BTreeSet;
use std::path::PathBuf;

use agent_client_protocol_schema::v1 as acp;
use lev_client::Client;
use lev_protocol::text::inert;
use lev_protocol::{List, RunId, RunStatus, RunSummary};

use crate::wire::{self, INVALID_PARAMS};

const PAGE_BYTES: usize = 48_000;

pub(crate) fn timestamp(seconds: i64) -> String {
    chrono::DateTime::from_timestamp(seconds, 0).unwrap_or_default().to_rfc3339()
}

/// A cursor is the place in the order, so a page follows on even if its last session has since changed or gone.
fn place(run: &RunSummary) -> (i64, &str) {
    (run.updated_at, run.run_id.as_str())
}

/// The most recently active come first. One that was never prompted is listed only while it is open.
pub(crate) async fn page(
    client: &mut Client,
    folders: Option<BTreeSet<PathBuf>>,
    cursor: Option<&str>,
    is_open: impl Fn(&RunId) -> bool,
) -> Result<acp::ListSessionsResponse, acp::Error> {
    let read = |cursor: &'_ str| {
        cursor.split_once('/').and_then(|(time, run)| Some((time.parse::<i64>().ok()?, run.to_owned())))
    };
    let made_up = || wire::error(INVALID_PARAMS, "`cursor` must be the `nextCursor` of an earlier page");
    let after = cursor.map(|cursor| read(cursor).ok_or_else(made_up)).transpose()?;
    let mut runs = client.runs(List::default()).await.map_err(|error| wire::from_lev(&error))?;
    runs.retain(|run| {
        run.parent_run_id.is_none()
            && folders.as_ref().is_none_or(|folders| folders.contains(&run.workdir))
            && (run.status != RunStatus::Starting || is_open(&run.run_id))
            && after.as_ref().is_none_or(|(time, id)| place(run) < (*time, id))
    });
    runs.sort_by(|a, b| place(b).cmp(&place(a)));
    let (mut sessions, mut bytes) = (Vec::new(), 0);
    for run in &runs {
        let info = acp::SessionInfo::new(run.run_id.to_string(), &run.workdir)
            .title(run.title.as_deref().map(|title| inert(title).into_owned()))
            .updated_at(timestamp(run.updated_at));
        bytes += wire::encoded_bytes(&info) + 1;
        if bytes > PAGE_BYTES {
            let next =
                sessions.len().checked_sub(1).map(|last| place(&runs[last])).map(|(time, run)| format!("{time}/{run}"));
            return Ok(acp::ListSessionsResponse::new(sessions).next_cursor(next));
        }
        sessions.push(info);
    }
    Ok(acp::ListSessionsResponse::new(sessions))
}
