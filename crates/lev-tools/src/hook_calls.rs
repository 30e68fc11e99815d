//! A call under the names that hook scripts expect, which are Claude Code's.

use std::path::{Path, PathBuf};

use lev_blueprint::tools::{SHELL, SKILL, SPAWN_AGENT, WEB_FETCH, WEB_SEARCH};
use lev_core::{ToolCall, ToolKind, as_in_rules};
use lev_protocol::CallResult;
use serde_json::{Value, json};

use crate::arguments::{BuiltInCall, Grep, Replacement, Shell};
use crate::files::write::FileOperation;

/// One use of a tool as a hook sees it. A call that is about several files makes one for each.
#[derive(Clone, Debug, PartialEq)]
pub struct HookCall {
    pub name: String,
    pub input: Value,
    /// A hook's changes to `input` can be turned back into the call's arguments.
    pub can_be_changed: bool,
}

impl HookCall {
    fn new(name: &str, mut input: Value) -> Self {
        if let Value::Object(fields) = &mut input {
            fields.retain(|_, value| !value.is_null());
        }
        Self { name: name.to_owned(), input, can_be_changed: true }
    }

    /// The call as hooks see it. Paths become absolute.
    pub fn of(call: &ToolCall, kind: ToolKind<'_>, workdir: &Path) -> Vec<Self> {
        let written = call.fields().map_or_else(|_| json!({}), Value::Object);
        if let ToolKind::Mcp(tool) = kind {
            return vec![Self::new(&as_in_rules(&format!("mcp__{}__{}", tool.server, tool.own_name)), written)];
        }
        if let ToolKind::Local(_) = kind
            && let Ok(built_in) = BuiltInCall::parse(call)
            && let Some(mut calls) = Self::of_built_in(built_in, workdir)
        {
            let is_as_written = calls.len() == 1 && !matches!(call.tool.as_str(), "apply_patch" | "read_files");
            for each in &mut calls {
                each.can_be_changed &= is_as_written;
                // A hook that hands its input back must not drop a search's other options.
                if let ("Grep" | "Glob", Value::Object(fields)) = (each.name.as_str(), &mut each.input) {
                    for (name, value) in written.as_object().into_iter().flatten() {
                        fields.entry(name).or_insert_with(|| value.clone());
                    }
                }
            }
            return calls;
        }
        let first_of = |keys: &[&str]| keys.iter().find_map(|key| written.get(key)).cloned();
        vec![match call.tool.as_str() {
            // A job may be a shell.
            "write_job" => Self { can_be_changed: false, ..Self::new("Bash", json!({ "command": written["input"] })) },
            WEB_FETCH => Self::new("WebFetch", written),
            WEB_SEARCH => Self::new("WebSearch", written),
            SKILL => Self::new("Skill", json!({ "skill": first_of(&["name", "skill"]) })),
            SPAWN_AGENT => {
                let agent = first_of(&["blueprint", "agent", "subagent_type"]);
                let prompt = first_of(&["task", "prompt"]);
                Self::new("Task", json!({ "subagent_type": agent, "prompt": prompt, "wait": written["wait"] }))
            }
            "update_plan" => Self::new("TodoWrite", json!({ "todos": first_of(&["steps", "plan", "todos"]) })),
            other => Self::new(other, written),
        }]
    }

    fn of_built_in(call: BuiltInCall, workdir: &Path) -> Option<Vec<Self>> {
        let absolute = |path: &str| workdir.join(path).components().collect::<PathBuf>();
        let folder = |path: Option<String>| absolute(path.as_deref().unwrap_or("."));
        let one = |name, input| Some(vec![Self::new(name, input)]);
        match call {
            BuiltInCall::Shell(shell) => one("Bash", input_of_command(&shell)),
            BuiltInCall::ReadFile(read) => {
                let (offset, limit) = (read.start_line, read.limit);
                one("Read", json!({ "file_path": absolute(&read.path), "offset": offset, "limit": limit }))
            }
            BuiltInCall::ReadFiles(read) => {
                Some(read.paths.iter().map(|path| Self::new("Read", json!({ "file_path": absolute(path) }))).collect())
            }
            BuiltInCall::ListDir(list) => one("LS", json!({ "path": folder(list.path) })),
            BuiltInCall::Glob(glob) => one("Glob", json!({ "pattern": glob.pattern, "path": folder(glob.path) })),
            BuiltInCall::Grep(Grep { pattern, path, glob, .. }) => {
                one("Grep", json!({ "pattern": pattern, "path": folder(path), "glob": glob }))
            }
            BuiltInCall::Change(change) => {
                let operations = change.operations().into_iter();
                Some(operations.map(|(path, operation)| Self::of_change(&absolute(path), operation)).collect())
            }
            BuiltInCall::Inform(_) | BuiltInCall::Interact(_) => None,
        }
    }

    fn of_change(path: &Path, operation: FileOperation<'_>) -> Self {
        let edit = |old: &str, new: &str, replace_all: Option<bool>| {
            let input = json!({ "file_path": path, "old_string": old, "new_string": new, "replace_all": replace_all });
            Self::new("Edit", input)
        };
        match operation {
            FileOperation::Write(content) => Self::new("Write", json!({ "file_path": path, "content": content })),
            FileOperation::Append(content) => {
                Self::new("Write", json!({ "file_path": path, "content": content, "append": true }))
            }
            FileOperation::Replace(Replacement { old_str, new_str, replace_all }) => {
                edit(old_str, new_str, *replace_all)
            }
            FileOperation::Update { old, new } => edit(&old, &new, None),
        }
    }

    /// The file that it changes, if it changes one.
    pub fn written_file(&self) -> Option<PathBuf> {
        if matches!(self.name.as_str(), "Write" | "Edit") {
            self.input["file_path"].as_str().map(Into::into)
        } else {
            None
        }
    }

    /// The arguments for a tool, from the input that a hook has put in the place of its own.
    pub fn arguments_from(tool: &str, mut input: Value) -> String {
        if tool == SHELL
            && let Value::Object(fields) = &mut input
            && let Some(timeout_ms) = fields.shift_remove("timeout").and_then(|timeout| timeout.as_f64())
        {
            fields.insert("timeout_secs".into(), json!(timeout_ms / 1000.0));
        }
        input.to_string()
    }

    /// The result in the form that scripts expect of this tool.
    pub fn response(&self, result: &CallResult) -> Value {
        let text = result.unmarked();
        match self.name.as_str() {
            "Bash" => json!({ "stdout": text, "stderr": "", "interrupted": false, "exit_code": result.exit_code }),
            "Write" | "Edit" => json!({ "filePath": self.input["file_path"], "success": true, "content": text }),
            _ => json!({ "success": true, "content": text }),
        }
    }
}

fn input_of_command(shell: &Shell) -> Value {
    json!({
        "command": shell.command,
        "timeout": shell.timeout_secs.map(|seconds| (seconds * 1000.0) as u64),
        "run_in_background": shell.background,
        "outside_sandbox": shell.outside_sandbox,
    })
}
