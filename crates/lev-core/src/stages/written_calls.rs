//! Recognises a tool call that a model has written into its text, where nothing runs it.

use lev_blueprint::tools::canonical;
use serde_json::Value;

/// What models' own formats put before a call, and a server that cannot read them leaves in the text.
const MARKUP: &[&str] = &[
    "<tool_call>",
    "<function=",
    "<function_call>",
    "<invoke name=",
    "<tool_use>",
    "<tool_name>",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "<|tool_call",
    "<｜tool▁call",
    "to=functions.",
];
/// What may stand before a tool's name at the start of a line.
const PREFIXES: &[&str] = &["[", "print(", "default_api.", "functions."];
/// With less prose than this, a code block is the reply, and no example in it.
const LITTLE_PROSE_BYTES: usize = 200;
/// How far after its markup a call names its tool.
const NAME_DISTANCE_BYTES: usize = 80;
/// How many opening braces of a piece of text are tried as the start of a call.
const MAX_CANDIDATES: usize = 50;

/// Whether `text` holds a call of one of `tools`, other than as an example in an explanation.
pub(super) fn has_written_call(text: &str, tools: &[&str]) -> bool {
    let text = format!("\n{text}");
    // Prose and code blocks take turns.
    let pieces: Vec<_> = text.split("\n```").collect();
    let prose_bytes: usize = pieces.iter().step_by(2).map(|prose| prose.trim().len()).sum();
    let last = pieces.iter().rposition(|piece| !piece.trim().is_empty());
    pieces.iter().enumerate().any(|(position, piece)| {
        let is_code = position % 2 == 1;
        let is_example = is_code && prose_bytes >= LITTLE_PROSE_BYTES && Some(position) != last;
        !is_example && (has_markup(piece, tools) || has_json_call(piece, tools) || has_call_line(piece, tools))
    })
}

fn is_tool(name: &str, tools: &[&str]) -> bool {
    tools.contains(&canonical(name))
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn has_markup(text: &str, tools: &[&str]) -> bool {
    let mut starts = MARKUP.iter().flat_map(|markup| text.match_indices(markup));
    starts.any(|(at, markup)| {
        let rest = &text[at + markup.len()..];
        let near = &rest[..rest.floor_char_boundary(NAME_DISTANCE_BYTES)];
        // In a sentence about the markup, a blank and a word follow it.
        let is_talk =
            text[..at].ends_with('`') || (near.starts_with(' ') && !near.trim_start().starts_with(['{', '[', '<']));
        let names_tool = near.split(|c| !is_name_char(c)).any(|word| is_tool(word, tools));
        !is_talk && !tools.is_empty() && (names_tool || near.trim_start().starts_with(['{', '[']))
    })
}

fn has_json_call(text: &str, tools: &[&str]) -> bool {
    let is_call = |object: Value| {
        let names_tool = |key: &&str| object[key].as_str().is_some_and(|name| is_tool(name, tools));
        let has_arguments = ["arguments", "parameters", "args", "input"].iter().any(|key| !object[key].is_null());
        has_arguments && ["name", "tool", "tool_name", "function"].iter().any(names_tool)
    };
    let starts = text.match_indices('{').map(|(at, _)| at).take(MAX_CANDIDATES);
    starts.filter(|at| !text[..*at].ends_with('`')).any(|at| {
        let first_value = serde_json::Deserializer::from_str(&text[at..]).into_iter().next();
        first_value.is_some_and(|value| value.is_ok_and(is_call))
    })
}

/// As in `read_file(path="a")`, `shell {"command": …}`, `<read_file>…</read_file>` or `Action: shell`.
fn has_call_line(text: &str, tools: &[&str]) -> bool {
    let mut starts = text.match_indices('\n').map(|(at, _)| text[at + 1..].trim_start_matches([' ', '\t']));
    starts.any(|line| {
        let named = |prefix| Some(split_name(line.strip_prefix(prefix)?)).filter(|(name, _)| is_tool(name, tools));
        if let Some((name, rest)) = named("<") {
            return rest.starts_with('>') && rest.contains(&format!("</{name}>"));
        }
        if let Some((_, rest)) = named("Action: ") {
            return rest.trim_start().starts_with("Action Input");
        }
        let line = PREFIXES.iter().fold(line, |line, prefix| line.strip_prefix(prefix).unwrap_or(line));
        let (name, rest) = split_name(line);
        is_tool(name, tools) && starts_with_named_arguments(rest)
    })
}

fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c| !is_name_char(c)).unwrap_or(text.len()))
}

/// Without a name for its argument, a call may be the user's own code.
fn starts_with_named_arguments(text: &str) -> bool {
    let inside = text.strip_prefix('(').map(str::trim_start);
    let has_keyword = inside.map(split_name).is_some_and(|(name, rest)| !name.is_empty() && rest.starts_with('='));
    let object = inside.unwrap_or(text.trim_start_matches(' ')).strip_prefix('{');
    has_keyword || object.is_some_and(|fields| fields.trim_start().starts_with('"'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_told_from_talk_about_one() {
        let json = r#"{"name": "shell", "arguments": {"command": "ls"}}"#;
        let calls = [
            format!("<tool_call>\n{json}\n</tool_call>"),
            format!("```xml\n<tool_call>{json}</tool_call>\n```"),
            format!("[TOOL_REQUEST]{json}[END_TOOL_REQUEST]"),
            format!("Next:\n```json\n[{{\"function\": {json}}}]\n```\nI will wait for the result."),
            json.replace("shell", "bash"),
            "I will look.\n<function=shell><parameter=command>ls</parameter></function> Done.".into(),
            "<shell><command>ls</command></shell>".into(),
            "```tool_code\nprint(default_api.shell(command=\"ls\"))\n```".into(),
            "Action: shell\nAction Input: ls".into(),
            "functions.shell({\"command\": \"ls\"})".into(),
            "shell(\n  command=\"ls\",\n)".into(),
        ];
        let talk = [
            format!("{}\n```\n{json}\n```\nThat is all.", "This is how a call looks on the wire. ".repeat(6)),
            format!("It sent `{json}`."),
            "Fixed: the parser now accepts <tool_call> blocks for the shell.".into(),
            r#"{"name": "Ada", "arguments": 2}"#.into(),
            "I ran shell(command=\"ls\") and it worked.".into(),
            "```\nshell(\"ls\")\n```".into(),
        ];
        let found: Vec<_> = calls.iter().chain(&talk).filter(|text| has_written_call(text, &["shell"])).collect();
        assert_eq!(found, calls.iter().collect::<Vec<_>>());
    }
}
