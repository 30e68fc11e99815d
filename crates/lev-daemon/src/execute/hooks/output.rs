//! Reads what a hook has said, by its exit status and its output.

use lev_core::{HookEvent, HookOutput};
use lev_process::{ProcessEnding, ProcessExit};
use lev_protocol::Policy;
use lev_protocol::text::{excerpt, head_and_tail};
use lev_tools::secrets::Secrets;
use lev_tools::{CommandEnding, HookCall};
use serde::Deserialize;
use serde_json::Value;

use super::{HookOrder, SHOWN_COMMAND_CHARS};

/// The exit status with which a hook blocks.
const BLOCKS: i32 = 2;
/// That of a shell which cannot find a script or a program.
const NOT_FOUND: i32 = 127;
const MAX_TEXT_CHARS: usize = 10_000;
/// A command's text may ask for a whole diff.
const MAX_INLINE_BYTES: usize = 64 << 10;

/// What a hook may print as JSON.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Printed {
    #[serde(rename = "continue")]
    goes_on: Option<bool>,
    stop_reason: Option<String>,
    system_message: Option<String>,
    decision: Option<String>,
    reason: Option<String>,
    hook_specific_output: Option<Specific>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Specific {
    additional_context: Option<String>,
    permission_decision: Option<String>,
    permission_decision_reason: Option<String>,
    updated_input: Option<Value>,
    decision: Option<RequestDecision>,
}

/// A hook's answer in the user's place.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RequestDecision {
    behavior: String,
    message: Option<String>,
    updated_input: Option<Value>,
}

pub(super) fn interrupted() -> HookOutput {
    HookOutput { was_interrupted: true, ..HookOutput::default() }
}

pub(super) fn read(order: &HookOrder, exit: ProcessExit, printed: &str, secrets: &Secrets) -> HookOutput {
    use ProcessEnding::{Abandoned, Lost, ShutDown, Stopped};
    let mut output = match order.event {
        _ if matches!(exit.ending, Abandoned | Lost | ShutDown | Stopped) && !order.is_async => interrupted(),
        None => of_inline_command(order, exit, printed),
        Some(event) => of_hook(order, event, exit, printed),
    };
    let texts = [&mut output.reason].into_iter().chain(&mut output.notice).chain(&mut output.halt);
    for text in texts {
        secrets.mask(text);
        shorten(text);
    }
    secrets.mask(&mut output.context);
    if order.event.is_some() {
        shorten(&mut output.context);
    } else if let Some((head, tail)) = head_and_tail(&output.context, MAX_INLINE_BYTES) {
        output.context = format!("{head}\n[the middle of this output was cut]\n{tail}");
    }
    output
}

fn shorten(text: &mut String) {
    if let Some((end, _)) = text.char_indices().nth(MAX_TEXT_CHARS) {
        text.replace_range(end.., "…");
    }
}

/// The command, how it has ended, and the last that it wrote to standard error.
fn describe_failure(order: &HookOrder, exit: ProcessExit) -> String {
    let last_line = excerpt(exit.diagnostics.lines().next_back().unwrap_or_default(), 300);
    let ending = CommandEnding::of(exit, Some(order.timeout.as_secs_f64()), false).summary();
    let failure = format!("`{}`: {ending}", excerpt(&order.line, SHOWN_COMMAND_CHARS));
    if last_line.is_empty() { failure } else { format!("{failure}: {last_line}") }
}

fn of_inline_command(order: &HookOrder, exit: ProcessExit, printed: &str) -> HookOutput {
    if exit.ending != ProcessEnding::Exited(0) {
        return HookOutput {
            ruling: Some(Policy::Deny),
            reason: describe_failure(order, exit),
            ..HookOutput::default()
        };
    }
    let context = format!("{}\n{}", printed.trim_end(), exit.diagnostics).trim_end().to_owned();
    HookOutput { context, ..HookOutput::default() }
}

fn of_hook(order: &HookOrder, event: HookEvent, exit: ProcessExit, printed: &str) -> HookOutput {
    let printed = printed.trim();
    let can_block = !order.is_async && !matches!(event, HookEvent::SessionStart | HookEvent::PermissionRequest);
    let warning = |text| HookOutput { notice: Some(text), ..HookOutput::default() };
    if exit.ending == ProcessEnding::Exited(BLOCKS) && can_block {
        return HookOutput { ruling: Some(Policy::Deny), reason: exit.diagnostics, ..HookOutput::default() };
    }
    let could_not_start = matches!(exit.ending, ProcessEnding::Exited(NOT_FOUND) | ProcessEnding::NotStarted(_));
    if could_not_start && can_block && event == HookEvent::PreToolUse && order.may_lack_files {
        let reason = format!("it could not run here: {}", describe_failure(order, exit));
        return HookOutput { ruling: Some(Policy::Ask), reason, ..HookOutput::default() };
    }
    if exit.ending != ProcessEnding::Exited(0) {
        return warning(format!(
            "a hook at {event:?} has failed, and the run goes on: {}",
            describe_failure(order, exit)
        ));
    }
    if order.is_async {
        return HookOutput::default();
    }
    if !printed.starts_with('{') {
        let is_context = matches!(event, HookEvent::SessionStart | HookEvent::UserPromptSubmit);
        return HookOutput {
            context: if is_context { printed.to_owned() } else { String::new() },
            ..HookOutput::default()
        };
    }
    match serde_json::from_str(printed) {
        Ok(printed) => of_json(order, event, printed),
        Err(error) => {
            let command = excerpt(&order.line, SHOWN_COMMAND_CHARS);
            warning(format!("the hook `{command}` at {event:?} has printed JSON that lev cannot use: {error}"))
        }
    }
}

fn of_json(order: &HookOrder, event: HookEvent, printed: Printed) -> HookOutput {
    let specific = printed.hook_specific_output.unwrap_or_default();
    let mut output = HookOutput {
        context: specific.additional_context.unwrap_or_default(),
        notice: printed.system_message.filter(|text| !text.trim().is_empty()),
        ..HookOutput::default()
    };
    if printed.goes_on == Some(false) {
        output.halt = Some(printed.stop_reason.unwrap_or_default());
    }

    let (decision, reason, input) = match (event, specific.decision) {
        (HookEvent::PreToolUse, _) if specific.permission_decision.is_some() => {
            (specific.permission_decision, specific.permission_decision_reason, specific.updated_input)
        }
        (HookEvent::PreToolUse, _) => (printed.decision, printed.reason, specific.updated_input),
        (HookEvent::PermissionRequest, Some(decision)) => {
            (Some(decision.behavior), decision.message, decision.updated_input)
        }
        (HookEvent::PermissionRequest | HookEvent::SessionStart, _) => (None, None, None),
        (HookEvent::UserPromptSubmit | HookEvent::PostToolUse | HookEvent::Stop | HookEvent::SubagentStop, _) => {
            (printed.decision.filter(|decision| decision == "block"), printed.reason, None)
        }
    };
    output.ruling = match decision.as_deref() {
        Some("deny" | "block") => Some(Policy::Deny),
        // A run that waits for an answer is what `defer` asks for.
        Some("ask" | "defer") => Some(Policy::Ask),
        Some("allow" | "approve") => Some(Policy::Allow),
        Some(_) | None => None,
    };
    if output.ruling.is_some() {
        output.reason = reason.unwrap_or_default();
    }

    match (input.filter(Value::is_object), &order.changeable_tool) {
        (Some(input), Some(tool)) => output.arguments = Some(HookCall::arguments_from(tool, input)),
        // The hook has not agreed to the call as it is.
        (Some(_), None) if output.ruling != Some(Policy::Deny) => {
            output.ruling = Some(Policy::Deny);
            output.reason = "it would change a part of this call; make one change or read to a call, with edit_file, \
                             write_file or read_file"
                .into();
        }
        (Some(_) | None, _) => {}
    }
    output
}
