//! What the hooks of a round say.

use lev_blueprint::tools::Policy;
use lev_core::{HookOutput, Input};
use serde_json::Value;

use super::TestInput;

fn hook_says(output: HookOutput) -> TestInput {
    Input::HooksReturned(vec![output]).into()
}

fn ruling(policy: Policy, reason: &str) -> HookOutput {
    HookOutput { ruling: Some(policy), reason: reason.into(), ..HookOutput::default() }
}

pub fn hook_passes() -> TestInput {
    hook_says(HookOutput::default())
}

pub fn hook_blocks(reason: &str) -> TestInput {
    hook_says(ruling(Policy::Deny, reason))
}

pub fn hook_asks(reason: &str) -> TestInput {
    hook_says(ruling(Policy::Ask, reason))
}

pub fn hook_allows() -> TestInput {
    hook_says(ruling(Policy::Allow, ""))
}

/// Of two hooks, the first allows and the second blocks.
pub fn hooks_disagree(reason: &str) -> TestInput {
    Input::HooksReturned(vec![ruling(Policy::Allow, "Fine."), ruling(Policy::Deny, reason)]).into()
}

pub fn hook_adds(context: &str) -> TestInput {
    hook_says(HookOutput { context: context.into(), ..HookOutput::default() })
}

pub fn hook_rewrites(arguments: Value) -> TestInput {
    hook_says(HookOutput { arguments: Some(arguments.to_string()), ..HookOutput::default() })
}

pub fn hook_halts(why: &str) -> TestInput {
    hook_says(HookOutput { halt: Some(why.into()), ..HookOutput::default() })
}

pub fn hook_is_interrupted() -> TestInput {
    hook_says(HookOutput { was_interrupted: true, ..HookOutput::default() })
}
