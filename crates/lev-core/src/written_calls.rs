//! Recognises a tool call that a model has written into its text, where nothing runs it.

use serde_json::Value;

/// What models' own formats put around a call, and a server that cannot read them leaves in the text.
const MARKUP: &[&str] = &[
    "<tool_call",
    "<function=",
    "<function_call",
    "<invoke name=",
    "<tool_use",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "<|tool_call",
    "<｜tool▁call",
    "to=functions.",
];
const FENCE: &str = "```";
/// How many opening braces are tried as the start of a call.
const MAX_CANDIDATES: usize = 20;

/// Whether `text` holds a call's markup outside code, or ends with a call of one of `tools`.
pub(crate) fn has_written_call(text: &str, tools: &[&str]) -> bool {
    // Every second piece between backticks is code.
    let mut prose = text.split('`').step_by(2);
    let has_markup = prose.any(|piece| MARKUP.iter().any(|markup| piece.contains(markup)));
    let end = text.trim_end().trim_end_matches(FENCE).trim_end();
    (has_markup && !tools.is_empty()) || ends_with_json_call(end, tools) || ends_with_function_call(end, tools)
}

fn ends_with_json_call(text: &str, tools: &[&str]) -> bool {
    let text = text.trim_end_matches(|c: char| c == ']' || c.is_whitespace());
    let is_call = |start: usize| {
        let Ok(object) = serde_json::from_str::<Value>(&text[start..]) else { return false };
        let object = object["tool_calls"].get(0).unwrap_or(&object);
        let call = if object["function"].is_object() { &object["function"] } else { object };
        let names_tool = |key: &&str| call[key].as_str().is_some_and(|name| tools.contains(&name));
        let has_arguments = ["arguments", "parameters", "args", "input"].iter().any(|key| !call[key].is_null());
        has_arguments && ["name", "tool", "tool_name", "function"].iter().any(names_tool)
    };
    let last_block = text.rfind(&format!("\n{FENCE}")).unwrap_or(0);
    let mut starts = text[last_block..].match_indices('{').take(MAX_CANDIDATES);
    text.ends_with('}') && starts.any(|(at, _)| is_call(last_block + at))
}

/// As in `read_file(path="a")`. Without a named argument it may be the user's own code.
fn ends_with_function_call(text: &str, tools: &[&str]) -> bool {
    let line = text.lines().next_back().unwrap_or_default().trim().trim_matches(['[', ']']);
    let Some((name, arguments)) = line.split_once('(') else { return false };
    tools.contains(&name) && arguments.ends_with(')') && arguments.contains(['=', '{'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_told_from_talk_about_one() {
        let calls = [
            "<tool_call>\n{\"name\": \"shell\", \"arguments\": {}}\n</tool_call>",
            "I will look.\n<function=shell><parameter=command>ls</parameter></function> Done.",
            "Next: {\"name\": \"shell\", \"parameters\": {\"command\": \"ls\"}}",
            "```json\n[{\"function\": {\"name\": \"shell\", \"arguments\": \"{}\"}}]\n```",
            "shell(command=\"ls\")",
        ];
        let talk = [
            "Qwen wraps calls in `<tool_call>`:\n```\n<tool_call>\n```\nThat is all.",
            "{\"name\": \"Ada\", \"arguments\": 2}",
            "{\"name\": \"shell\"}",
            "I ran shell(command=\"ls\") and it worked.",
        ];
        let found: Vec<_> = calls.into_iter().chain(talk).filter(|text| has_written_call(text, &["shell"])).collect();
        assert_eq!(found, calls);
    }
}
