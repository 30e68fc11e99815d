//! Takes a call for what the model means by it, before anything judges it.
//!
//! Invariant: a call becomes only one that the model could have made itself, and is from then on judged, shown and
//! stored as that. The provider gets the model's own arguments back.

use std::path::{Path, PathBuf};

use lev_blueprint::tools::{self, APPLY_PATCH, SHELL, USE_TOOL};
use serde_json::{Map, Value, json};

use super::arguments::{fit_to_schema, is_set, name_among};
use super::lookup::UseArguments;
use crate::{Run, ToolCall, ToolKind, WrittenCall};

/// What models put before a tool's name, from the formats and the agents that they know.
const PREFIXES: &[&str] = &["functions.", "default_api.", "mcp__"];
/// What they call the folder of a command.
const FOLDER_KEYS: [&str; 2] = ["workdir", "cwd"];
/// What they call its times in milliseconds, and what lev calls those in seconds.
const TIME_KEYS: [(&str, &str); 2] = [("timeout_ms", "timeout_secs"), ("yield_time_ms", "wait_secs")];

/// A patch that was sent as a shell line.
#[derive(Debug, PartialEq)]
struct ShellPatch {
    /// Where a `cd` before it leads.
    folder: Option<String>,
    text: String,
}

impl ToolCall {
    /// Makes it a call of `tool` with these arguments, and keeps what the model wrote.
    fn take_for(&mut self, tool: &str, arguments: &Value) {
        let tool = std::mem::replace(&mut self.tool, tool.to_owned());
        let arguments = std::mem::replace(&mut self.arguments, arguments.to_string());
        self.written.get_or_insert_with(|| Box::new(WrittenCall { tool, arguments }));
    }
}

impl Run {
    /// Changes a call of a new reply into the one that is meant.
    pub(crate) fn interpret(&self, call: &mut ToolCall) {
        call.tool = self.meant_tool(&call.tool);
        if call.arguments.trim().is_empty() {
            call.arguments = "{}".into();
        }
        if call.tool == USE_TOOL
            && self.may_call(USE_TOOL)
            && let Ok(UseArguments { name, arguments }) = call.parse()
        {
            call.take_for(&self.meant_tool(&name), &arguments.unwrap_or(json!({})));
        }

        let Ok(fields) = call.fields() else {
            if call.tool == APPLY_PATCH && call.arguments.trim_start().starts_with("***") {
                call.take_for(APPLY_PATCH, &json!({ "input": call.arguments }));
            }
            return;
        };
        let fitted = match self.resolve(&call.tool) {
            ToolKind::Mcp(tool) => fit_to_schema(fields.clone(), &tool.parameters),
            ToolKind::Script(script) => fit_to_schema(fields.clone(), &script.parameters),
            ToolKind::Local(_) if call.tool == SHELL => return self.interpret_command(call, &fields),
            ToolKind::Client(_)
            | ToolKind::Local(_)
            | ToolKind::Job(_)
            | ToolKind::Web
            | ToolKind::SubmitOutput
            | ToolKind::Skill
            | ToolKind::RegionFile(_)
            | ToolKind::Context(_)
            | ToolKind::Child(_)
            | ToolKind::Delegate
            | ToolKind::Unknown => return,
        };
        if fitted != fields {
            call.take_for(&call.tool.clone(), &Value::Object(fitted));
        }
    }

    /// The tool that a name stands for, such as `read_file` for `ReadFile` or `Read`. An unknown name stays.
    fn meant_tool(&self, written: &str) -> String {
        if self.is_client_tool(written) {
            return written.to_owned();
        }
        let name = tools::canonical(written);
        if !matches!(self.resolve(name), ToolKind::Unknown) {
            return name.to_owned();
        }
        let name = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        let lower_case = name.to_ascii_lowercase();
        let callable = self.callable_tools();
        let spellings = [Some(name), tools::by_foreign_name(name), Some(tools::canonical(&lower_case))];
        let meant = spellings.into_iter().flatten().find_map(|spelling| name_among(spelling, &callable));
        meant.unwrap_or(written).to_owned()
    }

    /// Reads a command in the forms that Codex's models send.
    fn interpret_command(&self, call: &mut ToolCall, written: &Map<String, Value>) {
        let mut fields = written.clone();
        let line = ["command", "cmd"].into_iter().find_map(|key| Some((key, line_of(written.get(key)?)?)));
        let Some((key, line)) = line else { return };
        let mut folder = PathBuf::new();
        if let Some(named) = FOLDER_KEYS.iter().find_map(|key| written.get(*key).filter(|it| is_set(it))?.as_str()) {
            // A second key that names another folder stays, and so fails the call.
            fields.retain(|key, value| !(FOLDER_KEYS.contains(&key.as_str()) && value == named));
            if Path::new(named) != Path::new(".") && Path::new(named) != self.launch().workdir {
                folder.push(named);
            }
        }

        let has_other_folder = FOLDER_KEYS.iter().any(|key| fields.get(*key).is_some_and(is_set));
        if let Some(patch) = patch_in(&line)
            && !has_other_folder
            && self.may_call(APPLY_PATCH)
        {
            folder.extend(&patch.folder);
            let mut arguments = json!({ "input": patch.text });
            if !folder.as_os_str().is_empty() {
                arguments["cwd"] = folder.to_string_lossy().into();
            }
            return call.take_for(APPLY_PATCH, &arguments);
        }

        let Some(line) = in_folder(&folder, line) else { return };
        fields[key] = line.into();
        for (in_ms, in_secs) in TIME_KEYS {
            let Some(ms) = written.get(in_ms).and_then(number_in) else { continue };
            fields.shift_remove(in_ms);
            if !written.get(in_secs).is_some_and(is_set) {
                fields.insert(in_secs.into(), (ms / 1000.0).into());
            }
        }
        fields.shift_remove("max_output_tokens");
        if fields != *written {
            call.take_for(SHELL, &Value::Object(fields));
        }
    }
}

/// A number, with or without quotes.
fn number_in(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())
}

/// The line that runs `line` in this folder, and not at all if the folder is not there.
fn in_folder(folder: &Path, line: String) -> Option<String> {
    if folder.as_os_str().is_empty() {
        return Some(line);
    }
    // With `./` before it, no name is taken for a flag.
    let folder = Path::new(".").join(folder);
    let folder = shlex::try_quote(folder.to_str()?).ok()?;
    let is_one_chain = !line.replace("&&", "").contains([';', '&', '\n']) && !line.contains("||");
    Some(if is_one_chain { format!("cd {folder} && {line}") } else { format!("cd {folder} && (\n{line}\n)") })
}

/// The shell line for a command, which may be given as a list of words.
fn line_of(command: &Value) -> Option<String> {
    if let Value::String(line) = command {
        return Some(line.clone());
    }
    let words: Option<Vec<&str>> = command.as_array()?.iter().map(Value::as_str).collect();
    match words?[..] {
        ["bash" | "sh", "-c" | "-lc", line] | [line] => Some(line.to_owned()),
        ref words => shlex::try_join(words.iter().copied()).ok(),
    }
}

/// The patch in a line that calls `apply_patch`, with a here-document or with one argument.
fn patch_in(line: &str) -> Option<ShellPatch> {
    let line = line.trim().trim_start_matches("set -e\n");
    if line.starts_with("bash -")
        && let [_, _, inner] = &shlex::split(line)?[..]
    {
        return patch_in(inner);
    }
    let (first_line, body) = line.split_once('\n')?;
    let (command, text) = match first_line.split_once("<<") {
        Some((before, after)) => {
            let (end_mark, piped_to) = after.split_once('|').unwrap_or((after, ""));
            let end_mark = end_mark.trim().trim_start_matches('-').trim_matches(['\'', '"', ' ']);
            let mut command = shlex::split(&before.replace("; apply_patch", " && apply_patch"))?;
            if !piped_to.is_empty() && command.pop()? != "cat" {
                return None;
            }
            command.extend(shlex::split(piped_to)?);
            // A command after the mark stays in the text. The patch is then refused, and nothing runs.
            (command, body.strip_suffix(end_mark).unwrap_or(body).to_owned())
        }
        None => {
            let mut command = shlex::split(line)?;
            let text = command.pop()?;
            (command, text)
        }
    };
    let command: Vec<&str> = command.iter().map(String::as_str).collect();
    match command[..] {
        ["apply_patch" | "applypatch"] => Some(ShellPatch { folder: None, text }),
        ["cd", folder, "&&", "apply_patch" | "applypatch"] => Some(ShellPatch { folder: Some(folder.into()), text }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATCH: &str = "*** Begin Patch\n*** Add File: a\n+$HOME <<\n*** End Patch\n";

    #[test]
    fn a_patch_is_found_in_each_form_of_the_line() {
        let cases = [
            (format!("apply_patch <<'EOF'\n{PATCH}EOF\n"), None),
            (format!("applypatch<<- \"END\"\n{PATCH}END"), None),
            (format!("cd 'my app' && apply_patch <<EOF\n{PATCH}EOF"), Some("my app")),
            (format!("cat <<'EOF' | apply_patch\n{PATCH}EOF"), None),
            (format!("apply_patch '{PATCH}'"), None),
            (format!("set -e\ncd sub; apply_patch <<EOF\n{PATCH}EOF"), Some("sub")),
            (format!("bash -lc 'apply_patch <<EOF\n{PATCH}EOF'"), None),
        ];
        for (line, folder) in cases {
            assert_eq!(patch_in(&line), Some(ShellPatch { folder: folder.map(Into::into), text: PATCH.into() }));
        }
    }

    #[test]
    fn any_other_line_is_left_to_the_shell() {
        for start in
            ["cat > notes.md <<EOF", "make && apply_patch <<EOF", "tac <<EOF | apply_patch", "echo apply_patch"]
        {
            assert_eq!(patch_in(&format!("{start}\n{PATCH}EOF")), None, "{start}");
        }
    }
}
