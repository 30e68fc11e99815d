//! Checks that content parses in its format and fits its schema.

use lev_protocol::OutputSpec;
use lev_protocol::text::{counted, excerpt};
use serde_json::Value;

use super::yaml;
use crate::schema;

#[derive(Clone, Copy)]
enum Format {
    Json,
    Yaml,
    Toml,
    Xml,
    Csv,
}

impl Format {
    fn of(spec: &OutputSpec) -> Option<Self> {
        match spec.format.as_deref().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "json" => Some(Self::Json),
            "yaml" | "yml" => Some(Self::Yaml),
            "toml" => Some(Self::Toml),
            _ if spec.schema.is_some() => Some(Self::Json),
            "xml" => Some(Self::Xml),
            "csv" => Some(Self::Csv),
            _ => None,
        }
    }

    /// Its name, and the documents in `text` if a schema can apply to them.
    fn read(self, text: &str) -> (&'static str, Result<Vec<Value>, String>) {
        match self {
            Self::Json => ("JSON", serde_json::from_str(text).map(|value| vec![value]).map_err(|it| it.to_string())),
            Self::Yaml => ("YAML", yaml::read(text)),
            Self::Toml => ("TOML", read_toml(text).map(|value| vec![value])),
            Self::Xml => ("XML", read_xml(text).map(|()| Vec::new())),
            Self::Csv => ("CSV", read_csv(text).map(|()| Vec::new())),
        }
    }
}

/// The content as it is to be kept.
pub(super) fn checked(spec: &OutputSpec, content: &str) -> Result<String, String> {
    let Some(format) = Format::of(spec) else { return Ok(content.into()) };
    let content = unfenced(content.trim_start_matches('\u{feff}'));
    // An XML declaration must come first.
    let content = if matches!(format, Format::Xml) { content.trim_start() } else { content };
    let (name, documents) = format.read(content);
    let documents = if content.trim().is_empty() { Err("it is empty".into()) } else { documents };
    let documents = documents.map_err(|why| {
        format!("`content` is not valid {name}: {}; submit it again as {name} alone", excerpt(&why, 300))
    })?;
    if let Some(schema) = &spec.schema {
        let [document] = &documents[..] else {
            return Err(format!("`content` holds {}; submit exactly one", counted(documents.len(), "document")));
        };
        let faults = schema::faults(schema, document)?;
        if !faults.is_empty() {
            return Err(format!(
                "`content` does not fit the schema; fix this and submit again:\n{}",
                faults.join("\n")
            ));
        }
    }
    Ok(content.into())
}

/// What is inside a Markdown code fence that surrounds the whole text.
fn unfenced(text: &str) -> &str {
    let inside = || {
        let (first, rest) = text.trim().split_once('\n')?;
        let mark = first.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
        let fence = &first[..first.len() - first.trim_start_matches(mark).len()];
        let body = rest.strip_suffix(fence).filter(|_| fence.len() >= 3)?.trim_end_matches([mark, ' ']);
        Some(body.strip_suffix("\r\n").or_else(|| body.strip_suffix('\n')).unwrap_or(body))
    };
    inside().unwrap_or(text)
}

fn read_toml(text: &str) -> Result<Value, String> {
    let table = text.parse::<toml::Table>().map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        format!("{} at line {}", error.message(), before.filter(|byte| *byte == b'\n').count() + 1)
    })?;
    Ok(from_toml(toml::Value::Table(table)))
}

fn from_toml(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(moment) => moment.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(from_toml).collect(),
        toml::Value::Table(fields) => fields.into_iter().map(|(key, field)| (key, from_toml(field))).collect(),
    }
}

fn read_xml(text: &str) -> Result<(), String> {
    // Entities can make a small text expand to gigabytes.
    if text.contains("<!DOCTYPE") && text.contains("<!ENTITY") {
        return Err("it declares entities, which must be written out instead".into());
    }
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    roxmltree::Document::parse_with_options(text, options).map(drop).map_err(|error| error.to_string())
}

fn read_csv(text: &str) -> Result<(), String> {
    // The reader lets a quoted field run on to the end. A line that is added there is then swallowed.
    let rows = |text: &str| {
        csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text.as_bytes()).records().count()
    };
    if rows(&format!("{text}\n.")) == rows(text) {
        return Err("a quoted field is never closed".into());
    }
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    reader.records().try_for_each(|row| row.map(drop)).map_err(|error| match error.kind() {
        csv::ErrorKind::UnequalLengths { pos: Some(position), expected_len, len } => format!(
            "row {} has {} and the first has {expected_len} (a field that holds a comma needs quotes)",
            position.record() + 1,
            counted(*len as usize, "field")
        ),
        _ => error.to_string(),
    })
}
