//! What a call means in a confined run.
//!
//! Invariant: a call that would leave the sandbox needs an approval of that very line.

use lev_core::{Review, ToolCall};
use lev_process::sandbox::Confinement;
use lev_protocol::{CallKind, Grant};

use crate::arguments::BuiltInCall;

/// Turns the review of a call into one for a run with this confinement. It blocks on the disk.
pub fn apply_sandbox(confinement: Option<&Confinement>, call: &ToolCall, review: Review) -> Review {
    let Some(confinement) = confinement else { return review };
    let Review::Action(mut action) = review else { return review };
    if matches!(BuiltInCall::parse(call), Ok(BuiltInCall::Shell(shell)) if shell.leaves_sandbox()) {
        let leaves = "it would run outside the sandbox";
        match &action.caution {
            Some(other) => action.caution = Some(format!("{leaves}, and {other}")),
            None => {
                action.caution = Some(leaves.into());
                action.exemption = Some(Grant::OutsideSandbox(action.preview.title.clone()));
            }
        }
        return Review::Action(action);
    }

    action.confined = true;
    if action.preview.kind == CallKind::Execute {
        // The kernel judges where a command writes.
        action.outside.clear();
    } else if !action.outside.is_empty() {
        let bounds = match confinement.bounds() {
            Ok(bounds) => bounds,
            Err(why) => return Review::Invalid(why),
        };
        if let Some(hidden) = action.outside.iter().find(|path| !bounds.may_read(path)) {
            return Review::Invalid(format!("the sandbox hides {}, so it cannot be read or changed", hidden.display()));
        }
        action.outside.retain(|path| !bounds.may_write(path));
    }
    Review::Action(action)
}
