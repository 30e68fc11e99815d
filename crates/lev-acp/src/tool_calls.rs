//! Tool calls and approvals in the protocol's terms.
//!
//! Invariant: the limits here add up to less than a line of 64 KiB may hold.

use agent_client_protocol_schema::v1::{self as acp, PermissionOptionKind, ToolCallContent};
use lev_protocol::text::{excerpt, inert, revealed};
use lev_protocol::{
    Answer, CallId, CallKind, CallPreview, CallResult, CallStatus, FileChange, Interaction, RunId, Scope,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::escapes;
use crate::host::{Host, HostKind};
use crate::wire::{encoded_bytes, fit};
use crate::wording::{as_markdown, sentence};

const MAX_TITLE_BYTES: usize = 4000;
const MAX_CONTENT_BYTES: usize = 32_000;
const MAX_LOCATIONS_BYTES: usize = 8000;
const MAX_INPUT_BYTES: usize = 8000;
const MAX_NOTE_BYTES: usize = 2000;
const GAS_CITY_OUTPUT_LINES: usize = 10;

const ONCE: &str = "allow_once";
const ALWAYS: &str = "allow_always";
const NEVER: &str = "reject_always";

/// Each run counts its own calls, so a descendant's are told apart by its id.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CallKey {
    pub child: Option<RunId>,
    pub call: CallId,
}

fn id(CallKey { child, call }: &CallKey) -> String {
    child.as_ref().map_or_else(|| format!("call-{call}"), |child| format!("{child}-call-{call}"))
}

fn text(text: String) -> ToolCallContent {
    acp::ContentBlock::from(text).into()
}

/// Fenced, so that the editor shows it as it is and not as Markdown.
fn verbatim(content: &str) -> ToolCallContent {
    let longest_run = content.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.clamp(2, 500) + 1);
    text(format!("{fence}\n{}\n{fence}", fit(content.trim_end(), MAX_CONTENT_BYTES)))
}

/// Text that is to be shown as it is, with no colours.
fn quoted(host: &Host, content: &str) -> ToolCallContent {
    let content = escapes::plain(content);
    if host.is_gas_city() { text(last_lines(&content)) } else { verbatim(&content) }
}

/// Gas City's buffer is for the whole session, and holds 1,000 lines.
fn last_lines(output: &str) -> String {
    let output = output.trim_end();
    let start = output.rmatch_indices('\n').nth(GAS_CITY_OUTPUT_LINES - 1).map_or(0, |(at, _)| at + 1);
    fit(&output[start..], MAX_NOTE_BYTES)
}

fn fits(host: &Host, content: &impl Serialize) -> bool {
    host.takes_long_lines() || encoded_bytes(content) <= MAX_CONTENT_BYTES
}

fn title(host: &Host, kind: CallKind, title: &str) -> String {
    let title = fit(&inert(title), MAX_TITLE_BYTES);
    if host.has_markdown_title(kind) { as_markdown(&title) } else { title }
}

/// For a call that failed before the daemon could say what it would do.
pub(crate) fn preview_of_invalid(tool: &str, arguments: Option<&Value>) -> CallPreview {
    let (kind, verb) = match tool {
        "edit_file" => (CallKind::Edit, "Edit"),
        "write_file" => (CallKind::Edit, "Write"),
        "read_file" | "read_files" => (CallKind::Read, "Read"),
        "list_dir" => (CallKind::Read, "List"),
        "grep" | "glob" => (CallKind::Search, "Search"),
        "shell" => (CallKind::Other, "Run a command"),
        _ => return CallPreview { title: format!("Call {}", excerpt(tool, 100)), ..CallPreview::default() },
    };
    let title = match arguments.and_then(|arguments| arguments["path"].as_str()) {
        Some(path) => format!("{verb} {}", excerpt(path, 200)),
        None => verb.to_owned(),
    };
    CallPreview { kind, title, ..CallPreview::default() }
}

fn diff(host: &Host, change: &FileChange) -> acp::Diff {
    let is_crlf = |text: &str| text.matches("\r\n").count() == text.matches('\n').count();
    // Zed drops the carriage returns of only one side, and would show every line as changed.
    if host.kind == HostKind::Zed
        && let Some(old_text) = &change.old_text
        && is_crlf(old_text)
        && is_crlf(&change.new_text)
    {
        let new_text = change.new_text.replace("\r\n", "\n");
        return acp::Diff::new(&change.path, new_text).old_text(old_text.replace("\r\n", "\n"));
    }
    acp::Diff::new(&change.path, &change.new_text).old_text(change.old_text.clone())
}

fn content(host: &Host, preview: &CallPreview) -> Vec<ToolCallContent> {
    match &preview.change {
        _ if host.is_gas_city() => Vec::new(),
        Some(change) if fits(host, change) => vec![diff(host, change).into()],
        Some(change) => vec![verbatim(&change.new_text)],
        None if encoded_bytes(&preview.title) > MAX_TITLE_BYTES => vec![verbatim(&preview.title)],
        None => Vec::new(),
    }
}

pub(crate) fn proposed(host: &Host, call: &CallKey, preview: &CallPreview, arguments: Option<Value>) -> acp::ToolCall {
    let kind = match preview.kind {
        CallKind::Read => acp::ToolKind::Read,
        CallKind::Search => acp::ToolKind::Search,
        CallKind::Edit => acp::ToolKind::Edit,
        CallKind::Execute => acp::ToolKind::Execute,
        CallKind::Other => acp::ToolKind::Other,
    };
    let mut bytes = 0;
    let paths = preview.paths.iter().take_while(|path| {
        bytes += encoded_bytes(path) + 16;
        bytes <= MAX_LOCATIONS_BYTES
    });
    acp::ToolCall::new(id(call), title(host, preview.kind, &preview.title))
        .kind(kind)
        .content(content(host, preview))
        .locations(paths.map(acp::ToolCallLocation::new).collect())
        .raw_input(arguments.filter(|arguments| encoded_bytes(arguments) <= MAX_INPUT_BYTES))
}

pub(crate) fn started(call: &CallKey) -> acp::ToolCallUpdate {
    acp::ToolCallUpdate::new(id(call), acp::ToolCallUpdateFields::new().status(acp::ToolCallStatus::InProgress))
}

fn meta(name: &str, value: Value) -> acp::Meta {
    [(name.to_owned(), value)].into_iter().collect()
}

/// A terminal that only displays: the command runs in the daemon. It has the call's id.
pub(crate) fn with_terminal(mut call: acp::ToolCall) -> acp::ToolCall {
    let terminal = call.tool_call_id.to_string();
    call.content.push(ToolCallContent::Terminal(acp::Terminal::new(terminal.clone())));
    call.meta(meta("terminal_info", json!({ "terminal_id": terminal })))
}

/// `data` has been through an [`escapes::EscapeFilter`], so that a command cannot act on the editor's terminal.
pub(crate) fn terminal_output(call: &CallKey, data: &str) -> acp::ToolCallUpdate {
    let update = acp::ToolCallUpdate::new(id(call), acp::ToolCallUpdateFields::new());
    update.meta(meta("terminal_output", json!({ "terminal_id": id(call), "data": data })))
}

/// The terminal stays the call's content.
pub(crate) fn with_terminal_exit(mut update: acp::ToolCallUpdate, exit_code: Option<i32>) -> acp::ToolCallUpdate {
    update.fields.content = None;
    let exit = json!({ "terminal_id": update.tool_call_id, "exit_code": exit_code });
    update.meta(meta("terminal_exit", exit))
}

pub(crate) fn output(call: &CallKey, tail: &str) -> acp::ToolCallUpdate {
    acp::ToolCallUpdate::new(id(call), acp::ToolCallUpdateFields::new().content(vec![verbatim(tail)]))
}

/// A change that was made keeps its diff.
pub(crate) fn finished(host: &Host, call: &CallKey, kind: CallKind, result: &CallResult) -> acp::ToolCallUpdate {
    let completed = result.status == CallStatus::Completed;
    let status = if completed { acp::ToolCallStatus::Completed } else { acp::ToolCallStatus::Failed };
    let content = match kind {
        _ if !completed && result.exit_code.is_none() => Some(failure(host, result)),
        CallKind::Edit => None,
        CallKind::Read | CallKind::Search | CallKind::Other if host.is_gas_city() => None,
        CallKind::Read | CallKind::Search | CallKind::Other | CallKind::Execute => {
            Some(quoted(host, result.unmarked()))
        }
    };
    let content = content.map(|content| vec![content]);
    acp::ToolCallUpdate::new(id(call), acp::ToolCallUpdateFields::new().status(status).content(content))
}

/// Why a call failed. A reason that runs over several lines is a program's output.
fn failure(host: &Host, result: &CallResult) -> ToolCallContent {
    let why = result.unmarked().trim_end();
    if why.contains('\n') {
        return quoted(host, why);
    }
    let why = fit(&sentence(&escapes::plain(why)), MAX_NOTE_BYTES);
    text(if host.is_gas_city() { why } else { as_markdown(&why) })
}

/// What Gas City shows of a new call, for the releases that read only text.
pub(crate) fn line_of_call(call: &acp::ToolCall) -> String {
    format!("[tool: {}]", excerpt(&call.title, 200))
}

/// The same for a call's result.
pub(crate) fn line_of_result(update: &acp::ToolCallUpdate) -> Option<String> {
    match update.fields.content.as_deref()? {
        [ToolCallContent::Content(acp::Content { content: acp::ContentBlock::Text(shown), .. })] => {
            Some(fit(&shown.text, MAX_NOTE_BYTES))
        }
        _ => None,
    }
}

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
