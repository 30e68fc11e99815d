//! A provider that plays recorded replies, one for each call, whatever the prompt.

use std::io::BufRead;
use std::path::Path;

use lev_core::{ModelChoice, Part, Reply, Stop, ToolCall};
use lev_protocol::CallId;
use serde::Deserialize;
use serde_json::Value;

pub const PROVIDER: &str = "replay";
const MAX_RECORDING_BYTES: u64 = 256 << 20;

/// A `reply_completed` or `route_answered` event, or a line with only some of its fields.
#[derive(Deserialize)]
struct Recorded {
    #[serde(default)]
    text: String,
    #[serde(default)]
    thinking: String,
    #[serde(default)]
    calls: Vec<RecordedCall>,
    #[serde(default)]
    cut: bool,
}

#[derive(Deserialize)]
struct RecordedCall {
    tool: String,
    #[serde(default)]
    arguments: Value,
}

/// The run id or file in `replay/<source>`.
pub fn source_of(model: &str) -> Option<&str> {
    model.strip_prefix(PROVIDER)?.strip_prefix('/')
}

pub(crate) fn choice(source: &str) -> ModelChoice {
    ModelChoice {
        provider: PROVIDER.into(),
        model: source.into(),
        window_tokens: 1_000_000,
        max_output_tokens: 32_000,
        is_output_limit_guessed: false,
        price: Some(Default::default()),
    }
}

/// The replies in a file of JSON lines. Events of other types are passed over, so `lev events` writes one.
pub fn read_file(path: &Path) -> Result<Vec<Reply>, String> {
    let shown = path.display();
    let unreadable = |error| format!("cannot read the recording {shown}: {error}");
    let facts = std::fs::metadata(path).map_err(unreadable)?;
    if !facts.is_file() || facts.len() > MAX_RECORDING_BYTES {
        return Err(format!("the recording {shown} is not a regular file within the limit of 256 MiB"));
    }
    let mut replies = Vec::new();
    for (line, number) in std::io::BufReader::new(std::fs::File::open(path).map_err(unreadable)?).lines().zip(1..) {
        let wrong = |why: &dyn std::fmt::Display| format!("{shown}:{number}: not a recorded reply: {why}");
        let line = line.map_err(|error| wrong(&error))?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            continue;
        }
        let value: Value = serde_json::from_str(line).map_err(|error| wrong(&error))?;
        if value.get("type").is_some_and(|kind| kind != "reply_completed" && kind != "route_answered") {
            continue;
        }
        if value.get("text").or(value.get("calls")).is_none() {
            return Err(wrong(&"it has neither `text` nor `calls`"));
        }
        replies.push(serde_json::from_value::<Recorded>(value).map_err(|error| wrong(&error))?.into());
    }
    Ok(replies)
}

impl From<Recorded> for Reply {
    fn from(recorded: Recorded) -> Self {
        let calls = recorded.calls.into_iter().map(|call| {
            let arguments = match call.arguments {
                Value::Null => String::new(),
                Value::String(written) => written,
                parsed => parsed.to_string(),
            };
            Part::Call(ToolCall { id: CallId(0), wire_id: String::new(), tool: call.tool, arguments, sealed: None })
        });
        let said = [Part::Thinking { text: recorded.thinking, signature: None }, Part::Text(recorded.text)];
        Self {
            parts: said.into_iter().chain(calls).collect(),
            stop: if recorded.cut { Stop::MaxTokens } else { Stop::Finished },
        }
    }
}
