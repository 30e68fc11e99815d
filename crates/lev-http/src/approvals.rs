//! Requests to a person, as HTTP clients see them: who may decide each, and the routes that list them.
//!
//! Invariant: a call that needs a role is never approved by the owner of its thread, whatever roles the owner has.

use std::collections::BTreeMap;

use chrono::{DateTime, SecondsFormat};
use lev_blueprint::tools::{self, SHELL, WRITE_FILE};
use lev_protocol::{Answer, Interaction, InteractionKind, Scope, Settlement};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::callers::Caller;
use crate::extract::{Path, Query};
use crate::history::Request;
use crate::refusal::{Code, Handled, Refusal, quoted, reply};
use crate::session::Session;
use crate::{Shared, threads};

/// A listing reads each thread's journal, so it looks this far back for what is no longer pending.
pub const MAX_SCANNED_THREADS: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Approve,
    Reject,
}

#[derive(Deserialize, JsonSchema)]
pub struct Decision {
    pub decision: Verdict,
    /// The reason for a rejection, which the model is told. With `approve`, the answer to a question.
    pub comment: Option<String>,
}

impl Decision {
    fn into_answer(self, kind: InteractionKind) -> Answer {
        use InteractionKind::{EditText, FreeText, MultipleChoice};
        match (self.decision, self.comment.filter(|it| !it.trim().is_empty())) {
            (Verdict::Reject, feedback) => Answer::Deny { feedback, scope: Scope::Once },
            (Verdict::Approve, Some(text)) if matches!(kind, FreeText | MultipleChoice | EditText) => {
                Answer::Text { text }
            }
            (Verdict::Approve, _) => Answer::Approve { scope: Scope::Once },
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Pending,
    Approved,
    Rejected,
    Expired,
}

pub fn standing(request: &Request) -> Standing {
    match &request.settled {
        None => Standing::Pending,
        Some(Settlement::Answered { answer: Answer::Deny { .. }, .. } | Settlement::Cancelled) => Standing::Rejected,
        Some(Settlement::Answered { .. }) => Standing::Approved,
        Some(Settlement::Expired) => Standing::Expired,
    }
}

pub fn timestamp(ms: i64) -> String {
    DateTime::from_timestamp_millis(ms).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// Clients tell an absent field from a null one.
pub fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

impl Session {
    /// The roles of which one must approve. With none, the thread's owner decides.
    fn roles_for(&self, request: &Interaction) -> &[String] {
        let rules = &self.app.config.approvals;
        // A command that redirects into a file asks as `write_file` does, and then has no grant to offer.
        let may_redirect = request.tool == SHELL && request.grants.is_empty();
        let stands_for = if may_redirect { Some(WRITE_FILE) } else { tools::sibling_of(&request.tool) };
        let rule = rules.get(&request.tool).or_else(|| rules.get(stands_for?));
        rule.filter(|_| request.kind == InteractionKind::ToolApproval).map_or(&[], Vec::as_slice)
    }

    fn holds_role_for(&self, request: &Interaction) -> bool {
        self.roles_for(request).iter().any(|role| self.caller.roles.contains(role))
    }

    pub fn may_see(&self, request: &Request) -> bool {
        !request.is_clients() && (self.thread.is_visible_to(&self.caller) || self.holds_role_for(&request.asked))
    }

    pub fn approval(&self, request: &Request) -> Value {
        let asked = &request.asked;
        let mut approvers: Vec<_> = self.roles_for(asked).iter().map(|role| format!("role:{role}")).collect();
        if approvers.is_empty() {
            approvers.push("requester".into());
        }
        let name = if asked.is_checkpoint() { "checkpoint" } else { &asked.tool };
        let decided_by = match &request.settled {
            Some(Settlement::Answered { by, .. }) => Some(by),
            Some(Settlement::Expired | Settlement::Cancelled) | None => None,
        };
        without_nulls(json!({
            "approval_id": asked.id, "thread_id": self.thread.id, "run_id": asked.run_id, "status": standing(request),
            "kind": asked.kind, "api": "lev", "method": "TOOL", "path": name, "operation_id": name,
            "body": if asked.is_checkpoint() { json!({"document": asked.body}) } else { asked.arguments.clone() },
            "reason": lev_protocol::text::inert(&asked.prompt),
            "options": Some(&asked.options).filter(|it| !it.is_empty()),
            "tool_call_id": self.history.call_of(asked),
            "requester": self.thread.owner, "approvers": approvers, "decided_by": decided_by,
            "created_at": timestamp(request.opened_at_ms), "expires_at": asked.expires_at_ms.map(timestamp),
        }))
    }

    /// Null for a request that the caller may not see.
    pub fn approval_of(&self, asked: &Interaction) -> Value {
        let request = self.history.request(asked.id.as_str()).filter(|it| self.may_see(it));
        request.map_or(Value::Null, |it| self.approval(it))
    }

    /// The request, if the caller may make this decision on it now.
    pub fn check_decision(&self, id: &str, verdict: Verdict) -> Result<&Interaction, Refusal> {
        let request = self.history.request(id).filter(|it| self.may_see(it)).ok_or_else(|| approval_not_found(id))?;
        match &request.settled {
            Some(Settlement::Expired) => {
                let why = "nobody decided in time, so the call was not made; ask the agent again";
                return Err(Refusal::new(Code::ApprovalExpired, why));
            }
            Some(how) => return Err(Refusal::new(Code::ApprovalNotPending, format!("it was already {how}"))),
            None => {}
        }
        let (asked, is_owner) = (&request.asked, self.thread.is_owned_by(&self.caller));
        let why = match self.roles_for(asked) {
            // Whoever asked for a call can always do without it.
            _ if is_owner && verdict == Verdict::Reject => return Ok(asked),
            [] if is_owner => return self.thread.check_rights(&self.app).map(|()| asked),
            [] => format!("only `{}`, who owns the thread, can decide this", self.thread.owner),
            _ if !is_owner && self.holds_role_for(asked) => return Ok(asked),
            roles => format!("this needs someone other than the requester, with the role {}", roles.join(" or ")),
        };
        Err(Refusal::new(Code::NotAnApprover, why))
    }

    pub async fn decide(&mut self, id: &str, decision: Decision) -> Result<(), Refusal> {
        let asked = self.check_decision(id, decision.decision)?;
        let (id, answer) = (asked.id.clone(), decision.into_answer(asked.kind));
        self.respond(&id, answer).await
    }

    fn rows(&self, status: Option<Standing>) -> impl Iterator<Item = (i64, Value)> {
        let is_wanted = move |it: &&Request| self.may_see(it) && status.is_none_or(|status| standing(it) == status);
        self.history.requests.iter().filter(is_wanted).map(|it| (it.opened_at_ms, self.approval(it)))
    }
}

pub fn approval_not_found(id: &str) -> Refusal {
    let why = format!("you have no approval {} in this thread; GET /approvals lists yours", quoted(id));
    Refusal::new(Code::ApprovalNotFound, why)
}

#[derive(Deserialize, JsonSchema)]
pub struct Filter {
    status: Option<Standing>,
    /// 100 by default.
    limit: Option<u16>,
    offset: Option<u32>,
}

impl Filter {
    fn page(&self, mut rows: Vec<(i64, Value)>) -> Handled {
        rows.reverse();
        rows.sort_by_key(|(opened_at_ms, _)| std::cmp::Reverse(*opened_at_ms));
        let page = rows.into_iter().skip(self.offset.unwrap_or(0) as usize).take(self.limit.unwrap_or(100).into());
        Ok(reply(json!({"approvals": page.map(|(_, row)| row).collect::<Vec<_>>()})))
    }
}

pub async fn of_thread(app: Shared, caller: Caller, Path(id): Path<String>, Query(filter): Query<Filter>) -> Handled {
    let thread = threads::find(&mut app.client(&caller), &id).await?.ok_or_else(|| threads::not_found(&id))?;
    let session = Session::open(&app, &caller, thread).await?;
    if !session.thread.is_visible_to(&caller) && session.rows(None).next().is_none() {
        return Err(threads::not_found(&id));
    }
    filter.page(session.rows(filter.status).collect())
}

pub async fn of_all(app: Shared, caller: Caller, Query(filter): Query<Filter>) -> Handled {
    let mut client = app.client(&caller);
    let is_approver = app.config.approvals.values().flatten().any(|role| caller.roles.contains(role));
    let owner = (!is_approver && !caller.is_operator()).then_some(caller.name.as_str());
    let mut found = Vec::new();
    if filter.status != Some(Standing::Pending) {
        found = threads::newest(&mut client, owner, MAX_SCANNED_THREADS).await?;
    }
    for request in client.open_requests().await? {
        found.extend(threads::above(&mut client, request.run_id).await?);
    }
    found.retain(|thread| owner.is_none_or(|owner| thread.owner == owner));
    let mut rows = Vec::new();
    for thread in found.into_iter().map(|it| (it.id.clone(), it)).collect::<BTreeMap<_, _>>().into_values() {
        match Session::open(&app, &caller, thread).await {
            Err(refusal) if matches!(refusal.code, Code::NotFound | Code::ThreadNotFound) => {}
            session => rows.extend(session?.rows(filter.status)),
        }
    }
    filter.page(rows)
}
