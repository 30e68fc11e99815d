//! Checks that content parses in its format and fits its schema.

use lev_protocol::OutputSpec;
use lev_protocol::text::{counted, excerpt};
use serde_json::Value;

use super::yaml;
use crate::schema;

#[derive(Clone, Copy)]
enum ContentFormat {
    Json,
    Yaml,
    Toml,
    Xml,
    Csv,
}

impl ContentFormat {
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

    fn name(self) -> &'static str {
        match self {
            Self::Json => "JSON",
            Self::Yaml => "YAML",
            Self::Toml => "TOML",
            Self::Xml => "XML",
            Self::Csv => "CSV",
        }
    }

    /// Parses `text`, and gives its documents if a schema can apply to them.
    fn read(self, text: &str) -> Result<Vec<Value>, String> {
        if text.trim().is_empty() {
            return Err("it is empty".into());
        }
        match self {
            Self::Json => Ok(vec![serde_json::from_str(text).map_err(|error| error.to_string())?]),
            Self::Yaml => yaml::read(text),
            Self::Toml => Ok(vec![read_toml(text)?]),
            Self::Xml => read_xml(text).map(|()| Vec::new()),
            Self::Csv => read_csv(text).map(|()| Vec::new()),
        }
    }
}

/// Checks the content, and gives it as it is to be kept.
pub(super) fn checked(spec: &OutputSpec, content: &str) -> Result<String, String> {
    let Some(format) = ContentFormat::of(spec) else { return Ok(content.into()) };
    let content = content.trim_start_matches('\u{feff}');
    let content = inside_fence(content).unwrap_or(content);
    // An XML declaration must come first.
    let content = if matches!(format, ContentFormat::Xml) { content.trim_start() } else { content };

    let name = format.name();
    let documents = format.read(content).map_err(|why| {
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

/// What is inside a Markdown code fence, if one surrounds the whole text.
fn inside_fence(text: &str) -> Option<&str> {
    let (first, rest) = text.trim().split_once('\n')?;
    let mark = first.chars().next()?;
    let fence = &first[..first.len() - first.trim_start_matches(mark).len()];
    if !matches!(mark, '`' | '~') || fence.len() < 3 {
        return None;
    }
    let body = rest.strip_suffix(fence)?.trim_end_matches([mark, ' ']);
    Some(body.strip_suffix("\r\n").or_else(|| body.strip_suffix('\n')).unwrap_or(body))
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
