//! Tool calls, and their results.

use std::ops::Range;
use std::path::Path;

use lev_core::{Action, Input, LoadedSkill, NestedInstructions, Review, ShellCommand, ShellLine, Sighting};
use lev_protocol::{CallId, CallPreview, CallResult, Grant, Image, InteractionKind};
use serde_json::{Value, json};

use super::{TestInput, calls};
use crate::harness::setup::from_stored;

/// A call as the model writes it, with what the daemon would find if it were asked to review it.
#[derive(Clone)]
pub struct Call {
    pub(super) tool: String,
    pub(super) arguments: String,
    pub(super) wire_id: String,
    pub(super) review: Review,
}

impl From<Call> for TestInput {
    fn from(call: Call) -> Self {
        calls([call])
    }
}

pub fn call(tool: &str, arguments: Value) -> Call {
    let preview = CallPreview { title: format!("Run {tool}"), ..CallPreview::default() };
    let review = Review::Action(Action { preview, ..Action::default() });
    Call { tool: tool.into(), arguments: arguments.to_string(), wire_id: String::new(), review }
}

/// A call with no arguments.
pub fn tool(name: &str) -> Call {
    call(name, json!({}))
}

fn file_call(tool: &str, verb: &str, path: &str) -> Call {
    call(tool, json!({"path": path})).change_action(|action| {
        action.preview.title = format!("{verb} {path}");
        action.preview.paths = vec![Path::new("/project").join(path)];
        let reached = if verb == "Read" { &mut action.reach.reads } else { &mut action.reach.writes };
        reached.clone_from(&action.preview.paths);
    })
}

pub fn read(path: &str) -> Call {
    file_call("read_file", "Read", path)
}

pub fn write(path: &str) -> Call {
    file_call("write_file", "Write", path)
}

pub fn edit(path: &str) -> Call {
    file_call("edit_file", "Edit", path)
}

/// A patch that does the work of these tools.
pub fn patch(counterparts: &[&'static str]) -> Call {
    file_call("apply_patch", "Edit", "a").change_action(|action| action.counterparts = counterparts.to_vec())
}

/// A shell line of plain commands with `;` between them, and perhaps a `>` at its end. Only `ls` and `cat` only read.
pub fn shell(line: &str) -> Call {
    let (before_redirect, target) = line.split_once('>').unwrap_or((line, ""));
    let mut commands = Vec::new();
    for command in before_redirect.split(';') {
        let plain_words: Vec<String> = command.split_whitespace().map(str::to_owned).collect();
        let program = plain_words[0].clone();
        let only_reads = program == "ls" || program == "cat";
        let text = plain_words.join(" ");
        let names_credential = text.contains(".env");
        commands.push(ShellCommand { grant: Grant::Program(program), plain_words, only_reads, text, names_credential });
    }
    call("shell", json!({"command": line})).change_action(|action| {
        action.preview.title = line.into();
        action.reach.line = Some(line.into());
        action.reach.spellings = commands.iter().map(|command| command.text.clone()).collect();
        action.reach.writes.extend(target.split_whitespace().map(|path| Path::new("/project").join(path)));
        let writes = line.contains('>');
        action.shell = Some(ShellLine { commands, writes, can_be_confined: true, ..ShellLine::default() });
    })
}

pub fn fetch(host: &str) -> Call {
    tool("web_fetch").change_action(|action| action.reach.host = Some(host.into()))
}

/// A call that loads a skill with this text and these rules.
pub fn skill(name: &str, text: &str, rules: &[Value]) -> Call {
    let rules = rules.iter().map(from_stored).collect();
    let review = Review::Skill(LoadedSkill { name: name.into(), text: text.into(), rules });
    Call { review, ..call("skill", json!({"name": name})) }
}

/// A call of a context tool that takes a region and a text.
pub fn put(tool: &str, region: &str, content: &str) -> Call {
    call(tool, json!({"region": region, "content": content}))
}

pub fn question(kind: InteractionKind, options: &[&str], body: Option<&str>) -> Call {
    let options = options.iter().map(|option| option.to_string()).collect();
    let review = Review::Question { kind, prompt: "Well?".into(), options, body: body.map(str::to_owned) };
    Call { review, ..tool("ask_user_text") }
}

pub fn submit(text: &str) -> Call {
    Call { review: Review::Output(text.into(), Vec::new()), ..call("submit_output", json!({"content": text})) }
}

pub fn update_plan(step: &str) -> Call {
    let step = from_stored(&json!({"content": step, "status": "pending"}));
    Call { review: Review::Plan(vec![step]), ..tool("update_plan") }
}

impl Call {
    fn change_action(mut self, change: impl FnOnce(&mut Action)) -> Self {
        let Review::Action(action) = &mut self.review else { panic!("this call is not an action") };
        change(action);
        self
    }

    pub fn action(&self) -> (&str, &Action) {
        let Review::Action(action) = &self.review else { panic!("this call is not an action") };
        (&self.tool, action)
    }

    pub fn named(self, tool: &str) -> Self {
        Self { tool: tool.into(), ..self }
    }

    pub fn with_raw_arguments(self, arguments: &str) -> Self {
        Self { arguments: arguments.into(), ..self }
    }

    pub fn with_wire_id(self, wire_id: &str) -> Self {
        Self { wire_id: wire_id.into(), ..self }
    }

    pub fn invalid(self, why: &str) -> Self {
        Self { review: Review::Invalid(why.into()), ..self }
    }

    /// It touches `/etc/hosts`.
    pub fn outside(self) -> Self {
        self.change_action(|action| action.outside = vec!["/etc/hosts".into()])
    }

    /// Its own path is outside the workdir, and perhaps in lev's home.
    pub fn leaving_workdir(self, reaches_lev_home: bool) -> Self {
        self.change_action(|action| {
            action.outside.clone_from(&action.preview.paths);
            action.reaches_lev_home = reaches_lev_home;
        })
    }

    /// The folder that it touches has an `AGENTS.md` with this text.
    pub fn under_instructions(self, text: &str) -> Self {
        let nested = NestedInstructions { file: "web/AGENTS.md".into(), text: text.into() };
        self.change_action(|action| action.instructions.push(nested))
    }

    /// It has the caution "it changes a git hook".
    pub fn with_caution(self) -> Self {
        self.change_action(|action| action.caution = Some("it changes a git hook".into()))
    }

    pub fn confined(self) -> Self {
        self.change_action(|action| action.confined = true)
    }

    /// It is a shell line that can be confined so that it changes nothing.
    pub fn inspecting(self) -> Self {
        self.change_action(|action| action.shell.as_mut().unwrap().only_inspects = true)
    }

    /// It is a shell line that only reads, on a system that cannot confine it to that.
    pub fn inspecting_unconfined(self) -> Self {
        self.inspecting().change_action(|action| action.shell.as_mut().unwrap().can_be_confined = false)
    }

    /// It is a shell line with `outside_sandbox`, in a confined run.
    pub fn leaving_sandbox(self) -> Self {
        self.change_action(|action| {
            action.caution = Some("it would run outside the sandbox".into());
            action.exemption = Some(Grant::OutsideSandbox(action.preview.title.clone()));
        })
    }

    /// Its preview has a diff, for which `stamp` stands.
    pub fn with_diff(self, stamp: &str) -> Self {
        self.change_action(|action| action.stamp = Some(stamp.into()))
    }

    pub fn overwriting_unshown_text(self) -> Self {
        self.change_action(|action| action.overwrites_unshown = true)
    }
}

/// The daemon finds that a call which was about to start now does this.
pub fn reviewed_again(number: u32, call: Call) -> TestInput {
    Input::Reviewed { call: CallId(number), review: call.review }.into()
}

pub fn finishes(call: u32, result: CallResult) -> TestInput {
    Input::CallReturned { call: CallId(call), result, sightings: Vec::new() }.into()
}

pub fn returns(call: u32, text: &str) -> TestInput {
    finishes(call, CallResult::completed(text))
}

pub fn returns_image(call: u32) -> TestInput {
    let images = vec![Image { media_type: "image/png".into(), data: "AAAA".into() }];
    finishes(call, CallResult { images, ..CallResult::completed("a picture") })
}

/// The MCP servers now offer this, in its stored form.
pub fn mcp_changes(listing: Value) -> TestInput {
    Input::McpChanged(serde_json::from_value(listing).unwrap()).into()
}

fn returns_with_sighting(call: u32, version: &str, bytes: Range<usize>, is_own: bool) -> TestInput {
    let sightings = vec![Sighting { path: "/project/a".into(), version: version.into(), bytes, is_own }];
    Input::CallReturned { call: CallId(call), result: CallResult::completed("ok"), sightings }.into()
}

/// The call has shown these bytes of the file `a`.
pub fn has_shown(call: u32, version: &str, bytes: Range<usize>) -> TestInput {
    returns_with_sighting(call, version, bytes, false)
}

/// The call has written these bytes of the file `a`.
pub fn has_written(call: u32, version: &str, bytes: Range<usize>) -> TestInput {
    returns_with_sighting(call, version, bytes, true)
}
