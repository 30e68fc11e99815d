//! Says what a call of a built-in tool would do, so that it can be permitted or refused. It changes nothing.

pub(crate) mod caution;
mod external;
mod sandbox;

use lev_core::{Action, Reach, Review, ToolCall};
use lev_protocol::text::{counted, excerpt};
use lev_protocol::{CallKind, CallPreview, InteractionKind};

use crate::arguments::{BuiltInCall, Shell, UserInteraction};
use crate::files::Hints;
use crate::files::write::{self, ChangeRequest};
use crate::workspace::ResolvedPath;
use crate::{Workspace, shell};
pub use external::review_external_call;
pub use sandbox::apply_sandbox;

const MAX_PLAN_STEPS: usize = 100;

/// Reads the call's arguments and says what it would do. It blocks on the disk.
pub fn review(workspace: &Workspace, hints: &Hints, call: &ToolCall) -> Review {
    BuiltInCall::parse(call).and_then(|built_in| describe(workspace, hints, built_in)).unwrap_or_else(Review::Invalid)
}

fn describe(workspace: &Workspace, hints: &Hints, built_in: BuiltInCall) -> Result<Review, String> {
    let places = built_in.places(workspace)?;
    let shown = places.first().map(|place| workspace.shown(place)).unwrap_or_default();
    let reading = |kind, title| Action { caution: caution::of_reading(workspace, &places), ..action(kind, title) };

    let mut action = match built_in {
        BuiltInCall::ReadFile(_) => reading(CallKind::Read, format!("Read {shown}")),
        BuiltInCall::ReadFiles(_) => reading(CallKind::Read, format!("Read {}", counted(places.len(), "file"))),
        BuiltInCall::Grep(grep) => {
            reading(CallKind::Search, format!("Search {shown} for {}", excerpt(&grep.pattern, 80)))
        }
        BuiltInCall::ListDir(_) => action(CallKind::Read, format!("List {shown}")),
        BuiltInCall::Glob(glob) => action(CallKind::Search, format!("Find {} in {shown}", excerpt(&glob.pattern, 80))),
        BuiltInCall::Inform(topic) => action(CallKind::Read, topic.title()),
        BuiltInCall::Change(change) => describe_change(workspace, hints, &places, &change)?,
        BuiltInCall::Shell(shell) => describe_command(workspace, shell)?,
        BuiltInCall::Interact(interaction) => return describe_interaction(interaction),
    };
    for place in places {
        if !place.inside {
            action.outside.push(place.path.clone());
            action.reaches_lev_home |= workspace.hides(&place.path);
        }
        match action.preview.kind {
            CallKind::Read | CallKind::Search => action.reach.reads.extend(place.names()),
            CallKind::Edit => action.reach.writes.extend(place.names()),
            CallKind::Execute | CallKind::Other => {}
        }
        action.preview.paths.push(place.path);
    }
    Ok(Review::Action(action))
}

/// An action that has only a kind and a title.
pub(crate) fn action(kind: CallKind, title: String) -> Action {
    Action { preview: CallPreview { kind, title, ..CallPreview::default() }, ..Action::default() }
}

fn describe_change(
    workspace: &Workspace,
    hints: &Hints,
    places: &[ResolvedPath],
    request: &ChangeRequest,
) -> Result<Action, String> {
    let preview = write::preview(workspace, hints, places, request)?;
    let mut action = action(CallKind::Edit, request.title(workspace, places));
    action.preview.set_changes(preview.changes);
    let moves_credential = caution::of_reading(workspace, &request.moved_places(places));
    action.caution = match (caution::of_writing(workspace, places), moves_credential) {
        (Some(writing), Some(moving)) => Some(format!("{writing}, and {moving}")),
        (writing, moving) => writing.or(moving),
    };
    action.counterparts = request.counterparts();
    action.overwrites_unshown = preview.overwrites_unshown;
    action.stamp = preview.stamp;
    Ok(action)
}

fn describe_command(workspace: &Workspace, call: Shell) -> Result<Action, String> {
    if let Some(editor) = shell::opened_editor(&call.command) {
        return Err(format!("`{editor}` would wait for keys, and there is no terminal; use the tools for files"));
    }
    let mut analysis = shell::analyse(workspace, &call.command);
    let may_be_confined = !call.leaves_sandbox() && !call.is_background();
    analysis.line.only_inspects = may_be_confined && shell::inspect(workspace, &call.command).is_some();
    let caution = caution::of_command(workspace, &analysis);
    let reach = shell::reach_of(workspace, &call.command, &analysis);
    Ok(Action { caution, reach, shell: Some(analysis.line), ..action(CallKind::Execute, call.command) })
}

/// What a text may touch if a shell takes it for its input. It blocks on the disk.
pub fn reach_of_input(workspace: &Workspace, text: &str) -> Reach {
    shell::reach_of(workspace, text, &shell::analyse(workspace, text))
}

fn describe_interaction(interaction: UserInteraction) -> Result<Review, String> {
    let question = |kind, prompt, options| Review::Question { kind, prompt, options, body: None };
    let document = |kind, prompt, body| Review::Question { kind, prompt, options: Vec::new(), body: Some(body) };
    Ok(match interaction {
        UserInteraction::AskText(ask) => question(InteractionKind::FreeText, ask.prompt, Vec::new()),
        UserInteraction::AskConfirm(ask) => question(InteractionKind::Confirm, ask.prompt, Vec::new()),
        UserInteraction::AskChoice(ask) if ask.options.is_empty() => return Err("`options` is empty".into()),
        UserInteraction::AskChoice(ask) => question(InteractionKind::MultipleChoice, ask.prompt, ask.options),
        UserInteraction::EditDocument(edit) => {
            document(InteractionKind::EditText, edit.prompt.unwrap_or("Edit the text".into()), edit.content)
        }
        UserInteraction::Present(shown) => document(InteractionKind::FreeText, shown.title, shown.markdown),
        UserInteraction::Plan(plan) if plan.steps.len() > MAX_PLAN_STEPS => {
            return Err(format!("a plan has at most {MAX_PLAN_STEPS} steps"));
        }
        UserInteraction::Plan(plan) => Review::Plan(plan.steps),
    })
}
