//! Says what a call of a built-in tool would do, so that it can be permitted or refused. It changes nothing.

pub(crate) mod caution;
mod external;
mod sandbox;

use lev_core::{Action, Review, ToolCall};
use lev_protocol::text::{counted, excerpt};
use lev_protocol::{CallKind, CallPreview, InteractionKind};

use crate::arguments::Invocation;
use crate::files::write;
use crate::{Workspace, shell};
pub use external::review_external_call;
pub use sandbox::apply_sandbox;

const MAX_PLAN_STEPS: usize = 100;

/// Reads the call's arguments and says what it would do. It blocks on the disk.
pub fn review(workspace: &Workspace, call: &ToolCall) -> Review {
    Invocation::parse(call).and_then(|invocation| describe(workspace, invocation)).unwrap_or_else(Review::Invalid)
}

fn describe(workspace: &Workspace, invocation: Invocation) -> Result<Review, String> {
    let places = invocation.places(workspace)?;
    let shown = places.first().map(|place| workspace.shown(place)).unwrap_or_default();
    let question = |kind, prompt, options| Ok(Review::Question { kind, prompt, options, body: None });
    let document = |kind, prompt, body| Ok(Review::Question { kind, prompt, options: Vec::new(), body: Some(body) });
    let (mut change, mut shell, mut stamp) = (None, None, None);
    let mut overwrites_unshown = false;
    let mut caution = match invocation {
        Invocation::ReadFile(_) | Invocation::ReadFiles(_) | Invocation::Grep(_) => {
            caution::of_reading(workspace, &places)
        }
        Invocation::Change(_) => caution::of_writing(workspace, &places),
        _ => None,
    };
    let (kind, title) = match invocation {
        Invocation::AskText(ask) => return question(InteractionKind::FreeText, ask.prompt, Vec::new()),
        Invocation::AskConfirm(ask) => return question(InteractionKind::Confirm, ask.prompt, Vec::new()),
        Invocation::AskChoice(ask) if ask.options.is_empty() => return Err("`options` is empty".into()),
        Invocation::AskChoice(ask) => return question(InteractionKind::MultipleChoice, ask.prompt, ask.options),
        Invocation::EditDocument(it) => {
            return document(InteractionKind::EditText, it.prompt.unwrap_or("Edit the text".into()), it.content);
        }
        Invocation::Present(it) => return document(InteractionKind::FreeText, it.title, it.markdown),
        Invocation::Plan(plan) if plan.steps.len() > MAX_PLAN_STEPS => {
            return Err(format!("a plan has at most {MAX_PLAN_STEPS} steps"));
        }
        Invocation::Plan(plan) => return Ok(Review::Plan(plan.steps)),
        Invocation::ReadFile(_) => (CallKind::Read, format!("Read {shown}")),
        Invocation::ReadFiles(_) => (CallKind::Read, format!("Read {}", counted(places.len(), "file"))),
        Invocation::ListDir(_) => (CallKind::Read, format!("List {shown}")),
        Invocation::Grep(grep) => (CallKind::Search, format!("Search {shown} for {}", excerpt(&grep.pattern, 80))),
        Invocation::Glob(glob) => (CallKind::Search, format!("Find {} in {shown}", excerpt(&glob.pattern, 80))),
        Invocation::Inform(topic) => (CallKind::Read, topic.title()),
        Invocation::Change(wanted) => {
            (change, stamp) =
                write::preview(workspace, &places[0], &wanted).map(|(change, stamp)| (Some(change), stamp))?;
            overwrites_unshown = stamp.is_none() && wanted.overwrites(&places[0]);
            (CallKind::Edit, format!("{} {shown}", wanted.verb(&places[0])))
        }
        Invocation::Shell(command) => {
            let analysis = shell::analyse(workspace, &command.command);
            caution = caution::of_command(workspace, &analysis);
            shell = Some(analysis.line);
            (CallKind::Execute, command.command)
        }
    };
    let outside = places.iter().filter(|place| !place.inside).map(|place| place.path.clone()).collect();
    let paths = places.into_iter().map(|place| place.path).collect();
    Ok(Review::Action(Action {
        preview: CallPreview { kind, title, paths, change },
        outside,
        shell,
        stamp,
        caution,
        overwrites_unshown,
        ..Action::default()
    }))
}
