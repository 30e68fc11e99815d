//! An approval as a permission request, and what the client's reply means.

use agent_client_protocol_schema::v1::{self as acp, PermissionOptionKind};
use lev_protocol::text::revealed;
use lev_protocol::{Answer, CallKind, CallPreview, Interaction, RunId, Scope};
use serde_json::Value;

use super::content::{diffs, fits, text, title, verbatim};
use super::{CallKey, MAX_CONTENT_BYTES, MAX_NOTE_BYTES, proposed};
use crate::host::Host;
use crate::wire::{encoded_bytes, fit};
use crate::wording::as_markdown;

const ALLOW_ONCE: &str = "allow_once";
const ALLOW_ALWAYS: &str = "allow_always";
const ALLOW_IN_PROJECT: &str = "allow_in_project";
const REJECT_ONCE: &str = "reject_once";
const REJECT_ALWAYS: &str = "reject_always";

/// The preview with every invisible character spelled out.
fn with_all_revealed(preview: &CallPreview) -> CallPreview {
    let mut preview = preview.clone();
    preview.title = revealed(&preview.title).into_owned();
    preview.edit_texts(|text| *text = revealed(text).into_owned());
    preview
}

/// The request for an approval. `preview` is the one under which the call was announced.
pub(crate) fn permission(
    host: &Host,
    session: &RunId,
    call: &CallKey,
    preview: &CallPreview,
    request: &Interaction,
) -> acp::RequestPermissionRequest {
    let options = options(call, request);
    let preview = &with_all_revealed(preview);
    let arguments = revealed(&format!("{:#}", request.arguments)).into_owned();
    let mut call = proposed(host, call, preview, Some(request.arguments.clone()));
    if request.is_about_trust() {
        call.title = title(host, preview.kind, preview.title.lines().next().unwrap_or_default());
        call.content = vec![verbatim(&preview.title)];
    } else if request.preview.kind == CallKind::Other {
        call.content.push(verbatim(&arguments));
    }

    let is_cut = if preview.has_changes() {
        !fits(host, &diffs(host, preview)) || !fits(host, &request.arguments)
    } else {
        encoded_bytes(&arguments).max(encoded_bytes(&preview.title)) > MAX_CONTENT_BYTES
    };
    let notes = notes(request, is_cut);
    if !notes.is_empty() {
        call.content.push(text(fit(&notes.join("\n\n"), MAX_NOTE_BYTES)));
    }

    let mut update = acp::ToolCallUpdate::from(call);
    // An empty list would replace the terminal that the call may have.
    update.fields.content.take_if(|content| content.is_empty());
    acp::RequestPermissionRequest::new(session.to_string(), update, options)
}

/// What the user should know before they approve, as paragraphs of Markdown.
fn notes(request: &Interaction, is_cut: bool) -> Vec<String> {
    let literal = |note: String| as_markdown(&revealed(&note));
    let mut notes = Vec::new();
    if is_cut {
        notes.push("This is too large to show whole. `lev respond` shows all of it.".into());
    }
    for path in &request.outside {
        notes.push(literal(format!("Outside the project: {}", path.display())));
    }
    if let Some(caution) = &request.caution {
        notes.push(literal(format!("Take care: {caution}.")));
    }
    notes
}

/// The choices on offer. Those that last are offered only if the request says what they would cover.
fn options(call: &CallKey, request: &Interaction) -> Vec<acp::PermissionOption> {
    let allow = acp::PermissionOption::new(ALLOW_ONCE, "Allow", PermissionOptionKind::AllowOnce);
    let reject = acp::PermissionOption::new(REJECT_ONCE, "Reject", PermissionOptionKind::RejectOnce);
    let grants = request.grants.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    if grants.is_empty() {
        return vec![allow, reject];
    }
    let reach = if call.child.is_some() { "for this child" } else { "in this session" };
    let covered = format!("{} {reach}", fit(&grants, MAX_NOTE_BYTES));
    let place = if request.host().is_some() { "everywhere" } else { "in this project" };
    let saved = format!("Always allow {} {place}", fit(&grants, MAX_NOTE_BYTES));
    vec![
        allow,
        acp::PermissionOption::new(ALLOW_ALWAYS, format!("Always allow {covered}"), PermissionOptionKind::AllowAlways),
        acp::PermissionOption::new(ALLOW_IN_PROJECT, saved, PermissionOptionKind::AllowAlways),
        reject,
        acp::PermissionOption::new(
            REJECT_ALWAYS,
            format!("Always reject {covered}"),
            PermissionOptionKind::RejectAlways,
        ),
    ]
}

/// Reads the client's reply. An option that was not offered denies. A reply that picks none is no answer at all.
pub(crate) fn answer(request: &Interaction, reply: Value) -> Option<Answer> {
    let reply: acp::RequestPermissionResponse = serde_json::from_value(reply).ok()?;
    let acp::RequestPermissionOutcome::Selected(chosen) = reply.outcome else { return None };
    Some(match &*chosen.option_id.0 {
        ALLOW_ONCE => Answer::Approve { scope: Scope::Once },
        ALLOW_ALWAYS if !request.grants.is_empty() => Answer::Approve { scope: Scope::Run },
        ALLOW_IN_PROJECT if request.can_be_saved() => Answer::Approve { scope: Scope::Always },
        REJECT_ALWAYS => Answer::Deny { feedback: None, scope: Scope::Run },
        _ => Answer::Deny { feedback: None, scope: Scope::Once },
    })
}
