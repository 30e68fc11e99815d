//! An approval as a permission request, and what the client's reply means.

use agent_client_protocol_schema::v1::{self as acp, PermissionOptionKind};
use lev_protocol::text::revealed;
use lev_protocol::{Answer, CallKind, CallPreview, Interaction, RunId, Scope};
use serde_json::Value;

use super::content::{fits, text, title, verbatim};
use super::{CallKey, MAX_CONTENT_BYTES, MAX_NOTE_BYTES, proposed};
use crate::host::Host;
use crate::wire::{encoded_bytes, fit};
use crate::wording::as_markdown;

const ONCE: &str = "allow_once";
const ALWAYS: &str = "allow_always";
const NEVER: &str = "reject_always";

fn with_all_revealed(preview: &CallPreview) -> CallPreview {
    let mut preview = preview.clone();
    preview.title = revealed(&preview.title).into_owned();
    if let Some(change) = &mut preview.change {
        change.new_text = revealed(&change.new_text).into_owned();
        change.old_text = change.old_text.as_deref().map(|text| revealed(text).into_owned());
    }
    preview
}

/// `preview` is the one under which the call was announced.
pub(crate) fn permission(
    host: &Host,
    session: &RunId,
    call: &CallKey,
    preview: &CallPreview,
    request: &Interaction,
) -> acp::RequestPermissionRequest {
    let lasts = if call.child.is_some() { "for this child" } else { "in this session" };
    let preview = &with_all_revealed(preview);
    let arguments = revealed(&format!("{:#}", request.arguments)).into_owned();
    let mut call = proposed(host, call, preview, Some(request.arguments.clone()));
    let outside = request.outside.iter().map(|path| format!("Outside the project: {}", path.display()));
    let caution = request.caution.as_ref().map(|caution| format!("Take care: {caution}."));
    let mut notes: Vec<_> = outside.chain(caution).map(|note| as_markdown(&revealed(&note))).collect();
    let is_cut = match &preview.change {
        Some(change) => !fits(host, change) || !fits(host, &request.arguments),
        None => encoded_bytes(&arguments).max(encoded_bytes(&preview.title)) > MAX_CONTENT_BYTES,
    };
    if is_cut {
        notes.insert(0, "This is too large to show whole. `lev respond` shows all of it.".into());
    }
    if request.preview.kind == CallKind::Other {
        call.content.push(verbatim(&arguments));
    }
    if request.is_about_trust() {
        call.title = title(host, preview.kind, preview.title.lines().next().unwrap_or_default());
        call.content = vec![verbatim(&preview.title)];
    }
    call.content.extend((!notes.is_empty()).then(|| text(fit(&notes.join("\n\n"), MAX_NOTE_BYTES))));
    let grants = request.grants.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let lasting = |id, verb, kind| {
        (!grants.is_empty()).then(|| {
            acp::PermissionOption::new(id, format!("Always {verb} {} {lasts}", fit(&grants, MAX_NOTE_BYTES)), kind)
        })
    };
    let options = [
        Some(acp::PermissionOption::new(ONCE, "Allow", PermissionOptionKind::AllowOnce)),
        lasting(ALWAYS, "allow", PermissionOptionKind::AllowAlways),
        Some(acp::PermissionOption::new("reject_once", "Reject", PermissionOptionKind::RejectOnce)),
        lasting(NEVER, "reject", PermissionOptionKind::RejectAlways),
    ];
    let mut update = acp::ToolCallUpdate::from(call);
    // An empty list would replace the terminal that the call may have.
    update.fields.content.take_if(|content| content.is_empty());
    acp::RequestPermissionRequest::new(session.to_string(), update, options.into_iter().flatten().collect())
}

/// An option that was not offered denies. A reply that picks none is no answer at all.
pub(crate) fn answer(request: &Interaction, reply: Value) -> Option<Answer> {
    let acp::RequestPermissionOutcome::Selected(chosen) =
        serde_json::from_value::<acp::RequestPermissionResponse>(reply).ok()?.outcome
    else {
        return None;
    };
    Some(match &*chosen.option_id.0 {
        ONCE => Answer::Approve { scope: Scope::Once },
        ALWAYS if !request.grants.is_empty() => Answer::Approve { scope: Scope::Run },
        NEVER => Answer::Deny { feedback: None, scope: Scope::Run },
        _ => Answer::Deny { feedback: None, scope: Scope::Once },
    })
}
