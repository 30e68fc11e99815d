//! Reads a line of an agent's output as JSON, mending what a strict parser would refuse.
//!
//! A JavaScript agent that cuts a text inside an emoji writes half of a surrogate pair. Were that line skipped, its
//! question would never be answered, or its turn never end.

use serde_json::Value;

/// The length of `\uXXXX`.
const ESCAPE_BYTES: usize = 6;

/// Null if the line is not JSON.
pub(crate) fn parse(line: &[u8]) -> Value {
    let mended = |_| serde_json::from_str(&without_lone_surrogates(&String::from_utf8_lossy(line)));
    serde_json::from_slice(line).or_else(mended).unwrap_or_default()
}

fn without_lone_surrogates(mut rest: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix(r"\u")?.get(..4)?, 16).ok();
    let mut mended = String::new();
    while let Some(at) = rest.find('\\') {
        mended.push_str(&rest[..at]);
        rest = &rest[at..];
        let (length, replacement) = match (unit(rest), rest.get(ESCAPE_BYTES..).and_then(unit)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => (2 * ESCAPE_BYTES, None),
            (Some(0xD800..=0xDFFF), _) => (ESCAPE_BYTES, Some("\u{FFFD}")),
            _ if rest.starts_with(r"\\") => (2, None),
            _ => (1, None),
        };
        mended.push_str(replacement.unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    mended + rest
}
