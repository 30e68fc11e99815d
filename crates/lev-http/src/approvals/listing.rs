//! The routes that list approvals.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApprovalStatus, approval_status};
use crate::callers::Caller;
use crate::extract::{Path, Query};
use crate::history::ThreadRequest;
use crate::json::reply;
use crate::refusal::Handled;
use crate::session::ThreadSession;
use crate::{Shared, threads};

/// The approvals that the caller may see, each with the time at which it was asked for.
fn rows(session: &ThreadSession, status: Option<ApprovalStatus>) -> impl Iterator<Item = (i64, Value)> {
    let is_wanted =
        move |it: &&ThreadRequest| session.may_see(it) && status.is_none_or(|status| approval_status(it) == status);
    session.history.requests.iter().filter(is_wanted).map(|it| (it.opened_at_ms, session.approval(it)))
}

#[derive(Deserialize, JsonSchema)]
pub struct ApprovalQuery {
    status: Option<ApprovalStatus>,
    /// 100 by default.
    limit: Option<u16>,
    offset: Option<u32>,
}

impl ApprovalQuery {
    fn page(&self, mut rows: Vec<(i64, Value)>) -> Handled {
        rows.reverse();
        rows.sort_by_key(|(opened_at_ms, _)| std::cmp::Reverse(*opened_at_ms));
        let page = rows.into_iter().skip(self.offset.unwrap_or(0) as usize).take(self.limit.unwrap_or(100).into());
        Ok(reply(json!({"approvals": page.map(|(_, row)| row).collect::<Vec<_>>()})))
    }
}

pub async fn of_thread(
    app: Shared,
    caller: Caller,
    Path(id): Path<String>,
    Query(filter): Query<ApprovalQuery>,
) -> Handled {
    let thread = threads::find(&mut app.client(&caller), &id).await?.ok_or_else(|| threads::not_found(&id))?;
    let session = ThreadSession::open(&app, &caller, thread).await?;
    if !session.thread.is_visible_to(&caller) && rows(&session, None).next().is_none() {
        return Err(threads::not_found(&id));
    }
    filter.page(rows(&session, filter.status).collect())
}

pub async fn of_all(app: Shared, caller: Caller, Query(filter): Query<ApprovalQuery>) -> Handled {
    let mut client = app.client(&caller);
    let is_approver = app.config.approvals.values().flatten().any(|role| caller.roles.contains(role));
    let owner = (!is_approver && !caller.is_operator()).then_some(caller.name.as_str());
    let mut found = Vec::new();
    if filter.status != Some(ApprovalStatus::Pending) {
        found = threads::newest(&mut client, owner, threads::MAX_SCANNED).await?;
    }
    found.extend(threads::asking(&mut client).await?);
    found.retain(|thread| owner.is_none_or(|owner| thread.owner == owner));
    let distinct: BTreeMap<_, _> = found.into_iter().map(|thread| (thread.id.clone(), thread)).collect();
    let mut all = Vec::new();
    for thread in distinct.into_values() {
        if let Some(session) = ThreadSession::open_if_exists(&app, &caller, thread).await? {
            all.extend(rows(&session, filter.status));
        }
    }
    filter.page(all)
}
