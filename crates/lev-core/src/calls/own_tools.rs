//! The tools that a run carries out on itself and its children, and how their arguments are read.
//!
//! Invariant: an argument that a tool does not have is an error.

use lev_blueprint::tools::{DELEGATE, FAN_OUT, READ_FILE, ToolClass, WRITE_FILE};
use lev_protocol::text::{counted, excerpt};
use lev_protocol::{CallId, CallPreview, CallResult, RunId};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Action, Event, Review, Run, ToolCall};

macro_rules! arguments {
    ($($name:ident { $($field:ident: $kind:ty),* })*) => {$(
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct $name {
            $(pub $field: $kind),*
        }
    )*};
}

arguments! {
    Write { region: String, content: String, key: Option<String> }
    Read { region: String, key: Option<String>, index: Option<usize> }
    Delete { region: String, key: Option<String>, index: Option<usize>, oldest: Option<Value> }
    List { region: Option<String> }
    Attach { region: String, path: String, key: Option<String> }
    Export { name: String, path: Option<String> }
    Todo { region: String, item: String }
    Done { region: String, id: Value }
    Note { region: String, id: Value, note: String }
    Nothing {}
    Spawn { blueprint: String, task: String, wait: Option<bool>, seed_context: Option<String> }
    About { agent_id: String }
    Tell { agent_id: String, message: String, target_region: Option<String> }
    FanOut { items: Vec<WorkItem>, agent: Option<String>, max_workers: Option<usize> }
    WorkItem { id: Value, context: Option<Value> }
}

/// A call that the daemon carries out on a child. Each is safe to repeat.
#[derive(Clone, Debug, PartialEq)]
pub enum Contact {
    Check,
    Tell { message: String, region: Option<String> },
    Kill,
}

/// What a call comes to, as the run stands now.
pub(crate) enum Deed {
    /// Its events, and what the model is told.
    Done(Vec<Event>, String),
    Errand(crate::Errand),
    Contact(RunId, Contact),
}

/// A string without its quotes, and anything else as JSON.
pub(crate) fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// How a call's title starts. Its region or agent follows.
fn verb_of(tool: &str) -> &str {
    match tool {
        "context_write" => "Write the region",
        "context_append" => "Add to the region",
        "context_read" => "Read the region",
        "context_delete" => "Delete from the region",
        "context_list" => "List the context",
        "todo_add" => "Add a task to",
        "todo_done" => "Tick off a task in",
        "todo_note" => "Note on a task in",
        "runtime_info" => "Look at the run's state",
        "spawn_agent" => "Start",
        "wait_for_agent" => "Wait for",
        "check_agent" => "Check on",
        "kill_agent" => "Stop",
        "send_to_agent" => "Send a message to",
        FAN_OUT => "Fan out",
        other => other,
    }
}

impl Run {
    /// `None` if the tool is not one of these.
    fn deed(&self, call: &ToolCall) -> Option<Result<Deed, String>> {
        self.class_of(&call.tool)?;
        let contact = |id: &str, contact| Ok(Deed::Contact(self.child(id)?, contact));
        Some(match call.tool.as_str() {
            "context_write" => call.parse().and_then(|it| self.write_region(it, true)),
            "context_append" => call.parse().and_then(|it| self.write_region(it, false)),
            "context_read" => call.parse().and_then(|it| self.read_region(&it)),
            "context_delete" => call.parse().and_then(|it| self.delete_items(&it)),
            "context_list" => call.parse().and_then(|it| self.list_regions(&it)),
            "todo_add" => call.parse().and_then(|it| self.add_todo(it)),
            "todo_done" => call.parse().and_then(|it: Done| self.mark_todo(it.region, &it.id, None)),
            "todo_note" => call.parse().and_then(|it: Note| self.mark_todo(it.region, &it.id, Some(it.note))),
            "runtime_info" => call.parse().map(|Nothing {}| Deed::Done(Vec::new(), self.runtime_info())),
            "spawn_agent" => call.parse().and_then(|it| self.spawn_agent(call.id, it)).map(Deed::Errand),
            "wait_for_agent" => {
                call.parse().and_then(|it: About| self.wait_for(call.id, &it.agent_id)).map(Deed::Errand)
            }
            DELEGATE => call.parse().and_then(|it| self.delegate(call.id, it)),
            FAN_OUT => call.parse().and_then(|it| self.fan_out(call.id, it)).map(Deed::Errand),
            "check_agent" => call.parse().and_then(|it: About| contact(&it.agent_id, Contact::Check)),
            "kill_agent" => call.parse().and_then(|it: About| contact(&it.agent_id, Contact::Kill)),
            "send_to_agent" => call.parse().and_then(|Tell { agent_id, message, target_region }| {
                contact(&agent_id, Contact::Tell { message, region: target_region })
            }),
            _ => return None,
        })
    }

    /// `None` if only the world can review the call.
    pub(crate) fn review_own(&self, call: &ToolCall) -> Option<Review> {
        if let Some(Err(why)) = self.try_stand_in(call) {
            return Some(Review::Invalid(why));
        }
        let arguments = call.arguments_value();
        let subject = ["region", "blueprint", "agent_id"].iter().find_map(|name| arguments[name].as_str());
        let mut title = format!("{} {}", verb_of(&call.tool), excerpt(subject.unwrap_or_default(), 80));
        match self.deed(call)? {
            Err(why) => return Some(Review::Invalid(why)),
            Ok(_) if call.tool == DELEGATE => return None,
            Ok(Deed::Errand(errand)) if call.tool == FAN_OUT => title += &counted(errand.assignments.len(), "item"),
            Ok(Deed::Errand(errand)) => {
                title.extend(errand.assignments.first().map(|it| format!(": {}", excerpt(&it.task, 200))));
            }
            Ok(Deed::Done(..) | Deed::Contact(..)) => {}
        }
        let preview = CallPreview { title: title.trim_end().to_owned(), ..CallPreview::default() };
        Some(Review::Action(Action { preview, ..Action::default() }))
    }

    /// The events of a call that may start, or `None` if the world has to carry it out.
    pub(crate) fn perform(&self, call: &ToolCall) -> Option<Vec<Event>> {
        Some(match self.deed(call)? {
            Ok(Deed::Done(events, text)) => [events, vec![Event::finished(call, CallResult::completed(text))]].concat(),
            Ok(Deed::Errand(errand)) => [self.start_call(call.id), vec![Event::ErrandBegun(Box::new(errand))]].concat(),
            Ok(Deed::Contact(..)) => return None,
            Err(why) => vec![Event::finished(call, CallResult::failed(why))],
        })
    }

    pub fn contact(&self, call: CallId) -> Option<(RunId, Contact)> {
        let is_kin = |call: &&ToolCall| self.class_of(&call.tool) == Some(ToolClass::Kin) && call.tool != FAN_OUT;
        match self.deed(Some(&self.pending_call(call)?.call).filter(is_kin)?)? {
            Ok(Deed::Contact(child, contact)) => Some((child, contact)),
            Ok(Deed::Done(..) | Deed::Errand(_)) | Err(_) => None,
        }
    }

    /// `context_attach` and `context_export` reach the disk as the file tools do, under the same checks.
    fn try_stand_in(&self, call: &ToolCall) -> Option<Result<(&'static str, Value), String>> {
        self.class_of(&call.tool)?;
        Some(match call.tool.as_str() {
            "context_attach" => call
                .parse()
                .and_then(|it: Attach| self.writable(&it.region).map(|_| (READ_FILE, json!({ "path": it.path })))),
            "context_export" => call.parse().and_then(|Export { name, path }| {
                let content = self.content_of(self.seen(&name)?) + "\n";
                Ok((WRITE_FILE, json!({ "path": path.unwrap_or_else(|| format!("{name}.md")), "content": content })))
            }),
            _ => return None,
        })
    }

    pub(crate) fn stand_in(&self, call: &ToolCall) -> ToolCall {
        match self.try_stand_in(call) {
            Some(Ok((tool, arguments))) => {
                ToolCall { tool: tool.into(), arguments: arguments.to_string(), ..call.clone() }
            }
            Some(Err(_)) | None => call.clone(),
        }
    }

    fn runtime_info(&self) -> String {
        let facts = json!({
            "run_id": self.id,
            "agent": self.launch.agent,
            "stage": self.stage_name(),
            "stage_visit": self.totals[self.stage_index].visits,
            "model_calls_in_this_visit": self.visit.iterations,
            "model": self.model().map(crate::ModelChoice::name),
            "window_tokens": self.window_tokens(),
            "last_prompt_tokens": self.gauge.last_estimate_tokens * self.per_mille() / 1000,
            "mode": self.mode,
            "depth": self.launch.ancestors.len(),
            "max_depth": self.launch.max_depth,
            "children": self.children,
        });
        format!("{facts:#}")
    }
}
