//! Finds the hooks that match, and writes what each of them gets on its standard input.

use std::collections::BTreeMap;
use std::time::Duration;

use lev_config::setup::{Hook, Scope};
use lev_core::{Action, HookEvent, HookSubject, InlineCommand, Review, Run, ToolCall, Trigger};
use lev_protocol::{CallResult, Env, Error, RunMode};
use lev_tools::HookCall;
use serde_json::{Value, json};

use super::HookOrder;
use crate::execute::{rules, tools};
use crate::services::Services;

const SHELL: &str = "bash";
const INLINE_TIMEOUT: Duration = Duration::from_secs(120);
const PROJECT_DIR: &str = "CLAUDE_PROJECT_DIR";

/// One thing that hooks are told of. A call that is about several files makes several.
struct Occasion {
    /// What a matcher is tried on, with the usual name first. With none, every hook matches.
    names: Vec<String>,
    fields: Value,
    changeable_tool: Option<String>,
}

impl Occasion {
    fn new(name: Option<&str>, fields: Value) -> Self {
        Self { names: Vec::from_iter(name.map(str::to_owned)), fields, changeable_tool: None }
    }

    fn of_call(run: &Run, call: &ToolCall, result: Option<&CallResult>) -> Vec<Self> {
        let as_occasion = |seen: HookCall| {
            let mut fields = json!({ "tool_name": seen.name, "tool_input": seen.input, "tool_use_id": call.wire_id });
            if let Some(result) = result {
                fields["tool_response"] = seen.response(result);
            }
            let mut names = vec![seen.name.clone(), call.tool.clone()];
            // Claude Code has renamed this tool.
            if seen.name == "Task" {
                names.push("Agent".into());
            }
            Self { names, fields, changeable_tool: if seen.can_be_changed { Some(call.tool.clone()) } else { None } }
        };
        HookCall::of(call, run.resolve(&call.tool), &run.launch().workdir).into_iter().map(as_occasion).collect()
    }

    fn suits(&self, hook: &Hook) -> bool {
        let names: Vec<&str> = self.names.iter().map(String::as_str).collect();
        names.is_empty() || hook.matches(&names)
    }
}

/// The hooks that are to run for a trigger. One that several files list runs once.
pub(super) async fn orders(
    services: &Services,
    run: &Run,
    env: &Env,
    trigger: Trigger,
) -> Result<Vec<HookOrder>, Error> {
    let mut about_call = None;
    let (event, occasions) = match run.hook_subject(trigger) {
        None => return Ok(Vec::new()),
        Some(HookSubject::InlineCommand(command)) => return Ok(vec![inline_order(run, command)]),
        Some(HookSubject::Session(source)) => {
            let source = json!(source);
            (HookEvent::SessionStart, vec![Occasion::new(source.as_str(), json!({ "source": source }))])
        }
        Some(HookSubject::Prompt(text)) => {
            (HookEvent::UserPromptSubmit, vec![Occasion::new(None, json!({ "prompt": text }))])
        }
        Some(HookSubject::Call { event, call, result }) => {
            about_call = Some(call);
            (event, Occasion::of_call(run, call, result))
        }
        Some(HookSubject::Stop { event, is_repeated, last_reply }) => {
            let fields = json!({ "stop_hook_active": is_repeated, "last_assistant_message": last_reply });
            let agent = if event == HookEvent::SubagentStop { Some(run.launch().agent.as_str()) } else { None };
            (event, vec![Occasion::new(agent, fields)])
        }
    };

    let (settings, answers) = rules::read_settings(services, rules::locations(services, run, env)).await?;
    let mut hooks = settings.hooks(&answers);
    hooks.retain(|hook| hook.event == event);
    if hooks.iter().any(|hook| hook.condition.is_some()) {
        let action = match about_call {
            Some(call) => action_of(services, run, env, call).await,
            None => Action::default(),
        };
        let is_met = |rule| about_call.is_some_and(|call| run.falls_under(rule, &call.tool, &action));
        hooks.retain(|hook| hook.condition.as_ref().is_none_or(is_met));
    }

    let mut orders: Vec<HookOrder> = Vec::new();
    for occasion in &occasions {
        let first = orders.len();
        for hook in hooks.iter().filter(|hook| occasion.suits(hook)) {
            let order = hook_order(run, hook, occasion);
            if orders[first..].iter().all(|earlier| earlier.line != order.line) {
                orders.push(order);
            }
        }
    }
    Ok(orders)
}

/// What a call touches, for a hook's `if`. An edit that has been made no longer passes a review, but names its file.
async fn action_of(services: &Services, run: &Run, env: &Env, call: &ToolCall) -> Action {
    let kind = run.resolve(&call.tool);
    if let Review::Action(action) = tools::review_own_tool(services, run, env, kind, call.clone()).await {
        return action;
    }
    let mut action = Action::default();
    for seen in HookCall::of(call, kind, &run.launch().workdir) {
        action.reach.writes.extend(seen.written_file());
    }
    action
}

fn hook_order(run: &Run, hook: &Hook, occasion: &Occasion) -> HookOrder {
    let project_dir = hook.project_dir.display().to_string();
    let (program, args) = match &hook.args {
        None => (SHELL.to_owned(), vec!["-c".into(), "--".into(), hook.with_scripts_found(&hook.command)]),
        // No shell is there to fill in the variable.
        Some(args) => {
            let filled = |word: &String| hook.path_found(&word.replace(&format!("${{{PROJECT_DIR}}}"), &project_dir));
            (filled(&hook.command), args.iter().map(filled).collect())
        }
    };
    HookOrder {
        event: Some(hook.event),
        line: hook.line(),
        program: program.into(),
        args,
        variables: BTreeMap::from([(PROJECT_DIR.to_owned(), project_dir)]),
        // The scripts that the user has trusted were found from the project's folder.
        folder: if hook.scope == Scope::Project { hook.project_dir.clone() } else { run.launch().workdir.clone() },
        input: format!("{}\n", payload(run, hook.event, &occasion.fields)),
        timeout: hook.timeout,
        is_confined: hook.scope == Scope::Project && run.is_confined(),
        may_lack_files: hook.scope == Scope::Project && (run.is_confined() || run.launch().worktree.is_some()),
        is_async: hook.is_async,
        changeable_tool: occasion.changeable_tool.clone(),
    }
}

fn payload(run: &Run, event: HookEvent, own_fields: &Value) -> Value {
    let permission_mode = match run.mode() {
        RunMode::Ask => "default",
        RunMode::Auto => "acceptEdits",
        RunMode::Plan => "plan",
        RunMode::Yolo => "bypassPermissions",
    };
    // lev keeps no transcript in the format that scripts read, and an empty one breaks none of them.
    let mut payload = json!({
        "session_id": run.root(),
        "transcript_path": "/dev/null",
        "cwd": run.launch().workdir,
        "permission_mode": permission_mode,
        "hook_event_name": event,
    });
    if run.root() != run.id() {
        payload["agent_id"] = json!(run.id());
        payload["agent_type"] = json!(run.launch().agent);
    }
    for (name, value) in own_fields.as_object().into_iter().flatten() {
        payload[name] = value.clone();
    }
    payload
}

fn inline_order(run: &Run, InlineCommand { line, words, variables }: &InlineCommand) -> HookOrder {
    let mut args = vec!["-c".to_owned(), "--".to_owned(), line.clone()];
    // Without a word after the line, `$0` would be the shell's name.
    args.push(words.first().cloned().unwrap_or_default());
    args.extend(words.iter().skip(1).cloned());
    HookOrder {
        event: None,
        line: line.clone(),
        program: SHELL.into(),
        args,
        variables: variables.clone(),
        folder: run.launch().workdir.clone(),
        input: String::new(),
        timeout: INLINE_TIMEOUT,
        is_confined: run.is_confined(),
        may_lack_files: false,
        is_async: false,
        changeable_tool: None,
    }
}
