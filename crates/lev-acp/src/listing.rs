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

/// A run's place in the list. It serves as the cursor, so a page follows on even if the last session of the page before
/// has since changed or gone.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Place<'a> {
    updated_at: i64,
    run: &'a str,
}

impl<'a> Place<'a> {
    fn of(run: &'a RunSummary) -> Self {
        Self { updated_at: run.updated_at, run: run.run_id.as_str() }
    }

    fn from_cursor(cursor: &'a str) -> Result<Self, acp::Error> {
        let made_up = || wire::error(INVALID_PARAMS, "`cursor` must be the `nextCursor` of an earlier page");
        let (time, run) = cursor.split_once('/').ok_or_else(made_up)?;
        Ok(Self { updated_at: time.parse().map_err(|_| made_up())?, run })
    }

    fn to_cursor(&self) -> String {
        format!("{}/{}", self.updated_at, self.run)
    }
}

/// One page of sessions, the most recently active first. One that was never prompted is listed only while it is open.
pub(crate) async fn page(
    client: &mut Client,
    folders: Option<BTreeSet<PathBuf>>,
    cursor: Option<&str>,
    is_open: impl Fn(&RunId) -> bool,
) -> Result<acp::ListSessionsResponse, acp::Error> {
    let after = cursor.map(Place::from_cursor).transpose()?;
    let mut runs = client.runs(List::default()).await.map_err(|error| wire::from_lev(&error))?;
    runs.retain(|run| {
        run.parent_run_id.is_none()
            && folders.as_ref().is_none_or(|folders| folders.contains(&run.workdir))
            && (run.status != RunStatus::Starting || is_open(&run.run_id))
            && after.as_ref().is_none_or(|after| Place::of(run) < *after)
    });
    runs.sort_by(|a, b| Place::of(b).cmp(&Place::of(a)));

    let mut sessions = Vec::new();
    let mut bytes = 0;
    let mut last_listed: Option<Place> = None;
    for run in &runs {
        let info = acp::SessionInfo::new(run.run_id.to_string(), &run.workdir)
            .title(run.title.as_deref().map(|title| inert(title).into_owned()))
            .updated_at(timestamp(run.updated_at));
        bytes += wire::encoded_bytes(&info) + 1;
        if bytes > PAGE_BYTES {
            let next_cursor = last_listed.map(|place| place.to_cursor());
            return Ok(acp::ListSessionsResponse::new(sessions).next_cursor(next_cursor));
        }
        sessions.push(info);
        last_listed = Some(Place::of(run));
    }
    Ok(acp::ListSessionsResponse::new(sessions))
}
