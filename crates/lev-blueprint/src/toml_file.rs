//! Reads a TOML file that a person wrote, and points at the line of whatever is wrong in it.
//!
//! Invariant: a message never quotes the file's lines, because a config holds keys.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

pub const MAX_FILE_BYTES: u64 = 4 << 20;
/// Each one costs another pass over the document.
const MAX_ERRORS: usize = 20;

/// The file's text, with plain newlines and no byte-order mark.
pub fn read(path: &Path) -> Result<String, String> {
    let shown = path.display();
    let failed = |error: std::io::Error| format!("cannot read {shown}: {error}");
    if !std::fs::metadata(path).map_err(failed)?.is_file() {
        return Err(format!("{shown} is not a regular file"));
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).map_err(failed)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("{shown} is over the limit of 4 MiB"));
    }
    let text = String::from_utf8(bytes).map_err(|error| {
        let good = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        format!("{shown}:{}: the file is not UTF-8; save it as UTF-8", line_at(good, good.len()))
    })?;
    Ok(plain(&text))
}

pub(crate) fn plain(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text[..offset.min(text.len())].iter().filter(|byte| **byte == b'\n').count()
}

/// The path of a key, such as `["stages", "work", "mode"]`.
pub type Key = Vec<String>;

pub struct Document<'a> {
    name: &'a str,
    text: &'a str,
    table: toml::Spanned<DeTable<'a>>,
}

impl<'a> Document<'a> {
    /// `name` is the file's path, for messages.
    pub fn parse(name: &'a str, text: &'a str) -> Result<Self, String> {
        Self::try_parse(name, text).map_err(|TomlError { line, message, .. }| format!("{name}:{line}: {message}"))
    }

    pub(crate) fn try_parse(name: &'a str, text: &'a str) -> Result<Self, TomlError> {
        let table = DeTable::parse(text).map_err(|error| TomlError::of_syntax(text, &error))?;
        Ok(Self { name, text, table })
    }

    /// The document as a `T`, and the keys that `T` has no place for.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<(T, Vec<Key>), String> {
        let mut unknown = Vec::new();
        let source = toml::de::Deserializer::from(self.table.clone());
        let value = serde_ignored::deserialize(source, |path| unknown.push(key_of(&path, false)));
        Ok((value.map_err(|error| describe(self.name, self.text, &error))?, unknown))
    }

    /// Like `decode`, but it drops a value that does not fit and goes on, so that one pass finds several faults. Keys
    /// include the indices of arrays.
    pub(crate) fn decode_leniently<T: DeserializeOwned>(&self) -> (Option<(T, Vec<Key>)>, Vec<TomlError>) {
        let (mut table, mut faults) = (self.table.clone(), Vec::<TomlError>::new());
        while faults.len() < MAX_ERRORS {
            let mut unknown = Vec::new();
            let source = toml::de::Deserializer::from(table.clone());
            let error = match serde_ignored::deserialize(source, |path| unknown.push(key_of(&path, true))) {
                Ok(value) => return (Some((value, unknown)), faults),
                Err(error) => error,
            };
            let key = error.span().and_then(|span| remove(table.get_mut(), &span)).unwrap_or_default();
            let is_stuck = key.is_empty();
            // A table may now lack a field only because that field was dropped.
            if !faults.iter().any(|earlier| !is_stuck && earlier.key.starts_with(&key)) {
                faults.push(TomlError { key, ..TomlError::of(self.text, &error) });
            }
            if is_stuck {
                break;
            }
        }
        (None, faults)
    }

    /// `file:line: message`, at `key` or else at the nearest table above it.
    pub fn at(&self, key: &[impl AsRef<str>], message: impl std::fmt::Display) -> String {
        format!("{}:{}: {message}", self.name, self.line(key))
    }

    pub(crate) fn line(&self, key: &[impl AsRef<str>]) -> usize {
        line_at(self.text.as_bytes(), self.follow(key).0)
    }

    pub(crate) fn has(&self, key: &[impl AsRef<str>]) -> bool {
        self.follow(key).1.is_some()
    }

    /// The keys of the table at `key`.
    pub(crate) fn keys(&self, key: &[impl AsRef<str>]) -> Vec<&str> {
        let table = self.follow(key).1.and_then(DeValue::as_table);
        table.into_iter().flatten().map(|(name, _)| name.get_ref().as_ref()).collect()
    }

    /// The offset of the last part of `key` that exists, and the value if all do. In an array, a part is an index or
    /// one of the strings.
    fn follow(&self, key: &[impl AsRef<str>]) -> (usize, Option<&DeValue<'a>>) {
        let (mut value, mut offset): (Option<&DeValue<'a>>, _) = (None, 0);
        for part in key.iter().map(AsRef::as_ref) {
            let entry = |table| DeTable::get_key_value(table, part).map(|(name, value)| (name.span().start, value));
            let found = match value {
                None => entry(self.table.get_ref()),
                Some(DeValue::Table(table)) => entry(table),
                Some(DeValue::Array(items)) => {
                    let named = items.iter().find(|item| item.get_ref().as_str() == Some(part));
                    named.or_else(|| items.get(part.parse::<usize>().ok()?)).map(|item| (item.span().start, item))
                }
                Some(_) => None,
            };
            let Some((start, inner)) = found else { return (offset, None) };
            (offset, value) = (start, Some(inner.get_ref()));
        }
        (offset, value)
    }
}

/// A value that does not fit its place, or text that is not TOML.
#[derive(Debug)]
pub(crate) struct TomlError {
    pub line: usize,
    /// Empty when the fault is at no key.
    pub key: Key,
    pub message: String,
}

impl TomlError {
    fn of(text: &str, error: &toml::de::Error) -> Self {
        let line = line_at(text.as_bytes(), error.span().map_or(0, |span| span.start));
        let message = error.message().trim();
        // serde quotes a string that stands in the wrong place, and that string may be a key.
        let quoted = message.strip_prefix("invalid type: string \"").and_then(|rest| rest.rsplit_once("\", expected"));
        let message = quoted.map_or(message.to_owned(), |(_, expected)| format!("found a string, expected{expected}"));
        Self { line, key: Key::new(), message }
    }

    fn of_syntax(text: &str, error: &toml::de::Error) -> Self {
        let mut fault = Self::of(text, error);
        if let Some(advice) = text.lines().nth(fault.line - 1).and_then(left_by_a_paste) {
            fault.message = format!("{}; {advice}", fault.message);
        }
        fault
    }
}

/// What a web page or a chat leaves in a line. It looks right on the screen, and the parser blames something else.
fn left_by_a_paste(line: &str) -> Option<String> {
    if line.trim_start().starts_with("```") {
        return Some("the line is a Markdown fence, so delete it".into());
    }
    line.chars().find_map(|character| {
        let (what, fix) = match character {
            '“' | '”' | '‘' | '’' => ("a curly quote", "type a straight one around a string"),
            '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => ("an invisible character", "delete it"),
            _ if character.is_whitespace() && !character.is_ascii() => ("a special space", "type a plain one"),
            _ => return None,
        };
        Some(format!("the line has {what}, U+{:04X}, so {fix}", u32::from(character)))
    })
}

fn describe(name: &str, text: &str, error: &toml::de::Error) -> String {
    let TomlError { line, message, .. } = TomlError::of(text, error);
    format!("{name}:{line}: {}", in_plain_words(&message))
}

/// serde speaks of Rust's types, and the author wrote TOML.
pub(crate) fn in_plain_words(message: &str) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else { return message.to_owned() };
    let expected = match expected {
        "u32" | "u64" | "usize" => "a count of 0 or more",
        "f64" => "a number",
        "a sequence" => "a list",
        table if table == "a map" || table.starts_with("struct ") => "a table",
        other => other,
    };
    let found = found.replace("invalid type:", "found").replace("invalid value:", "found");
    format!(
        "{}, expected {expected}",
        found.replace("found sequence", "found a list").replace("found map", "found a table")
    )
}

/// Takes out the innermost entry that holds `span`, and returns its key.
fn remove(table: &mut DeTable<'_>, span: &Range<usize>) -> Option<Key> {
    let holds = |outer: Range<usize>| outer.start <= span.start && span.end <= outer.end;
    let mut doomed = None;
    for (name, value) in table.iter_mut() {
        let mut is_here = holds(name.span()) || holds(value.span());
        let inner = match value.get_mut() {
            DeValue::Table(inner) => remove(inner, span),
            DeValue::Array(items) => items.iter_mut().enumerate().find_map(|(index, item)| {
                is_here |= holds(item.span());
                let DeValue::Table(inner) = item.get_mut() else { return None };
                Some([vec![index.to_string()], remove(inner, span)?].concat())
            }),
            _ => None,
        };
        if let Some(inner) = inner {
            return Some([vec![name.get_ref().to_string()], inner].concat());
        }
        if is_here {
            doomed = Some(name.get_ref().to_string());
        }
    }
    table.remove(doomed.as_deref()?);
    doomed.map(|name| vec![name])
}

fn key_of(path: &serde_ignored::Path<'_>, with_indices: bool) -> Key {
    use serde_ignored::Path;
    match path {
        Path::Root => Vec::new(),
        Path::Map { parent, key } => [key_of(parent, with_indices), vec![key.clone()]].concat(),
        Path::Seq { parent, index } if with_indices => [key_of(parent, true), vec![index.to_string()]].concat(),
        Path::Seq { parent, .. }
        | Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => key_of(parent, with_indices),
    }
}
