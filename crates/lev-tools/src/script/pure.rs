//! The functions of a script that touch nothing outside it.

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rhai::{
    Array, Dynamic, Engine, EvalAltResult, FuncRegistration, INT, ImmutableString, Map, NativeCallContext, Position,
};
use serde_json::Value;

use super::engine::{MAX_ITEMS, MAX_STRING_BYTES, ScriptError};
use crate::web::{Links, html_to_text};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const MAX_JSON_DEPTH: usize = 128;

pub(super) fn register(engine: &mut Engine) {
    engine
        .register_fn("parse_json", parse_json)
        .register_fn("to_json", |value: Dynamic| to_json(&value))
        // Rhai has its own for maps, which would be chosen first and does not write strict JSON.
        .register_fn("to_json", |map: Map| to_json(&map.into()))
        .register_fn("encode_uri", |text: &str| utf8_percent_encode(text, RESERVED).to_string())
        .register_fn("html_to_text", |html: &str| html_to_text(html, Links::Dropped).map_err(ScriptError::from))
        .register_fn("encode_base64", |text: &str| STANDARD.encode(text))
        .register_fn("decode_base64", decode_base64)
        .register_fn("join", join)
        .register_fn("is_json", |text: &str| parse_json(text).is_ok())
        .register_fn("is_markdown", is_markdown)
        .register_fn("is_mermaid", is_mermaid)
        .register_fn("count_tokens", |text: &str| text.len().div_ceil(4) as INT);
    // Rhai keeps a constant from a function only if that is marked as changing its argument.
    let changing = |name| FuncRegistration::new(name).with_purity(false);
    changing("replace").register_into_engine(engine, replace);
    changing("replace").register_into_engine(engine, |text: &mut ImmutableString, old: char, new: &str| {
        replace(text, old.encode_utf8(&mut [0; 4]), new)
    });
    // Rhai's own gives no value. This one also trims a variable in place, as that does.
    engine.register_fn("trim", |text: &mut ImmutableString| {
        *text = text.trim().into();
        text.clone()
    });
    changing("pad").register_into_engine(engine, pad_text);
    changing("pad").register_into_engine(engine, pad_array);
}

fn join(items: Array, separator: &str) -> Result<String, ScriptError> {
    if items.len().saturating_mul(separator.len()) > MAX_STRING_BYTES {
        return Err(too_large("Length of string"));
    }
    let text = |item: &Dynamic| if item.is_char() { Ok(item.to_string()) } else { to_text(item) };
    Ok(items.iter().map(text).collect::<Result<Vec<_>, _>>()?.join(separator))
}

/// Whether it has a heading, a list, a quote, a fence, bold text or a link.
fn is_markdown(text: &str) -> bool {
    let opens_block = |line: &str| {
        let line = line.trim_start();
        let is_heading = line.starts_with('#') && line.trim_start_matches('#').starts_with(' ');
        is_heading || ["- ", "* ", "1. ", "> ", "```"].iter().any(|mark| line.starts_with(mark))
    };
    text.lines().any(opens_block) || text.contains("**") || text.contains("](")
}

/// Whether a line of it opens a diagram.
fn is_mermaid(text: &str) -> bool {
    text.lines().any(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["graph" | "flowchart", direction, ..] => {
            ["TB", "TD", "BT", "LR", "RL"].contains(&direction.trim_end_matches(';'))
        }
        ["```mermaid" | "gantt" | "pie" | "journey" | "mindmap" | "timeline" | "gitGraph"] | ["pie", "title", ..] => {
            true
        }
        [first, ..] => {
            ["sequence", "class", "state", "er"].iter().any(|kind| first.starts_with(&format!("{kind}Diagram")))
        }
        [] => false,
    })
}

fn parse_json(text: &str) -> Result<Dynamic, ScriptError> {
    let value = serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}'));
    rhai::serde::to_dynamic(value.map_err(|error| format!("the text is not valid JSON: {error}"))?)
}

/// A string as it is, and any other value as JSON.
pub(super) fn to_text(value: &Dynamic) -> Result<String, ScriptError> {
    if value.is_string() { Ok(value.to_string()) } else { to_json(value) }
}

pub(super) fn to_json(value: &Dynamic) -> Result<String, ScriptError> {
    Ok(json(value, 0)?.to_string())
}

fn json(value: &Dynamic, depth: usize) -> Result<Value, ScriptError> {
    if depth > MAX_JSON_DEPTH {
        return Err(format!("the value is nested more than {MAX_JSON_DEPTH} levels deep").into());
    }
    if let Ok(items) = value.as_array_ref() {
        return items.iter().map(|item| json(item, depth + 1)).collect();
    }
    if let Ok(fields) = value.as_map_ref() {
        return fields.iter().map(|(key, field)| Ok((key.to_string(), json(field, depth + 1)?))).collect();
    }
    if value.is_fnptr() {
        return Err("a function cannot be written as JSON".into());
    }
    serde_json::to_value(value).map_err(|error| error.to_string().into())
}

/// Decodes either alphabet, with or without padding and line breaks.
fn decode_base64(text: &str) -> Result<String, ScriptError> {
    let plain = text.split_whitespace().collect::<String>().replace('-', "+").replace('_', "/");
    let bytes = STANDARD_NO_PAD.decode(plain.trim_end_matches('=')).map_err(|_| "the text is not valid base64")?;
    Ok(String::from_utf8(bytes).map_err(|_| "the decoded bytes are not UTF-8 text")?)
}

/// Stands in for Rhai's `replace`, which checks the size only after an allocation that may abort the process.
fn replace(text: &mut ImmutableString, old: &str, new: &str) -> Result<(), ScriptError> {
    if text.matches(old).count().saturating_mul(new.len()) > MAX_STRING_BYTES {
        return Err(too_large("Length of string"));
    }
    if !text.is_empty() {
        *text = text.replace(old, new).into();
    }
    Ok(())
}

/// Stands in for Rhai's `pad` of a string, which never returns if `padding` is empty and cannot be interrupted.
fn pad_text(text: &mut ImmutableString, length: INT, padding: &str) -> Result<(), ScriptError> {
    let missing = usize::try_from(length).unwrap_or(0).saturating_sub(text.chars().count());
    if missing > MAX_STRING_BYTES {
        return Err(too_large("Length of string"));
    }
    text.make_mut().extend(padding.chars().cycle().take(missing));
    Ok(())
}

/// Stands in for Rhai's `pad` of an array, whose check of the size can overflow and so abort the process.
fn pad_array(context: NativeCallContext, items: &mut Array, length: INT, item: Dynamic) -> Result<(), ScriptError> {
    let missing = usize::try_from(length).unwrap_or(0).saturating_sub(items.len());
    if missing > MAX_ITEMS {
        return Err(too_large("Size of array"));
    }
    // Only a value that exists can be measured, so it is checked each time that it doubles.
    let mut padding = vec![item];
    while padding.len() < missing {
        padding.extend_from_within(..padding.len().min(missing - padding.len()));
        let measured = Dynamic::from_array(padding);
        context.engine().ensure_data_size_within_limits(&measured)?;
        padding = measured.cast();
    }
    items.extend(padding.into_iter().take(missing));
    Ok(())
}

fn too_large(what: &str) -> ScriptError {
    EvalAltResult::ErrorDataTooLarge(what.into(), Position::NONE).into()
}
