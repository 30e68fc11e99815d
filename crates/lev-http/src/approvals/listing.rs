//! Handles the routes that list approvals.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApprovalStatus, approval_status};
use crate::callers::Caller;
use crate::extract::{Path, Query};
use crate::json::reply;
use crate::refusal::Handled;
use crate::session::ThreadSession;
use crate::{Shared, threads};

/// An approval object, with the time by which a listing orders it.
struct ListedApproval {
    opened_at_ms: i64,
    approval: Value,
}

/// The thread's approvals that the caller may see, oldest first. With a status, only those that have it.
fn visible_approvals(session: &ThreadSession, status: Option<ApprovalStatus>) -> Vec<ListedApproval> {
    let mut listed = Vec::new();
    for request in &session.history.requests {
        let has_status = status.is_none_or(|status| approval_status(request) == status);
        if has_status && session.may_see(request) {
            listed.push(ListedApproval { opened_at_ms: request.opened_at_ms, approval: session.approval(request) });
        }
    }
    listed
}

#[derive(Deserialize, JsonSchema)]
pub struct ApprovalQuery {
    status: Option<ApprovalStatus>,
    /// 100 by default.
    limit: Option<u16>,
    offset: Option<u32>,
}

impl ApprovalQuery {
    /// Answers with the page that was asked for, newest first.
    fn page(&self, mut listed: Vec<ListedApproval>) -> Handled {
        // The sort is stable, so this puts the later of two in the same millisecond first.
        listed.reverse();
        listed.sort_by_key(|it| std::cmp::Reverse(it.opened_at_ms));
        let offset = self.offset.unwrap_or(0) as usize;
        let limit = usize::from(self.limit.unwrap_or(100));
        let approvals: Vec<_> = listed.into_iter().skip(offset).take(limit).map(|it| it.approval).collect();
        Ok(reply(json!({"approvals": approvals})))
    }
}

pub async fn of_thread(
    app: Shared,
    caller: Caller,
    Path(id): Path<String>,
    Query(query): Query<ApprovalQuery>,
) -> Handled {
    let thread = threads::find(&mut app.client(&caller), &id).await?.ok_or_else(|| threads::not_found(&id))?;
    let session = ThreadSession::open(&app, &caller, thread).await?;
    let may_see_any = session.history.requests.iter().any(|request| session.may_see(request));
    if !session.thread.is_visible_to(&caller) && !may_see_any {
        return Err(threads::not_found(&id));
    }
    query.page(visible_approvals(&session, query.status))
}

pub async fn of_all(app: Shared, caller: Caller, Query(query): Query<ApprovalQuery>) -> Handled {
    let mut client = app.client(&caller);
    let is_approver = app.config.approvals.values().flatten().any(|role| caller.roles.contains(role));
    let owner = if is_approver { None } else { caller.owner_filter() };
    let mut found = Vec::new();
    if query.status != Some(ApprovalStatus::Pending) {
        found = threads::newest(&mut client, owner, threads::MAX_SCANNED).await?;
    }
    found.extend(threads::asking(&mut client).await?);
    if let Some(owner) = owner {
        found.retain(|thread| thread.owner == owner);
    }
    let distinct: BTreeMap<_, _> = found.into_iter().map(|thread| (thread.id.clone(), thread)).collect();
    let mut all = Vec::new();
    for thread in distinct.into_values() {
        if let Some(session) = ThreadSession::open_if_exists(&app, &caller, thread).await? {
            all.extend(visible_approvals(&session, query.status));
        }
    }
    query.page(all)
}
