//! Reads a TOML file that a person wrote, and points at the line of whatever is wrong in it.
//!
//! Invariant: a message never quotes the file's lines, because a config holds keys.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::de::{DeArray, DeTable, DeValue};

pub const MAX_FILE_BYTES: u64 = 4 << 20;
/// The most bad values that are looked for. Each one costs another pass over the document.
const MAX_ERRORS: usize = 20;

/// The file's text, with plain newlines and no byte-order mark.
pub fn read(path: &Path) -> Result<String, String> {
    let shown = path.display();
    let failed = |error: std::io::Error| format!("cannot read {shown}: {error}");
    if !std::fs::metadata(path).map_err(failed)?.is_file() {
        return Err(format!("{shown} is not a regular file"));
    }

    let file = std::fs::File::open(path).map_err(failed)?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(failed)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("{shown} is over the limit of 4 MiB"));
    }

    let text = String::from_utf8(bytes).map_err(|error| {
        let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
        format!("{shown}:{line}: the file is not UTF-8; save it as UTF-8")
    })?;
    Ok(plain(&text))
}

/// The text with plain newlines and no byte-order mark.
pub fn plain(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text[..offset.min(text.len())].iter().filter(|byte| **byte == b'\n').count()
}

/// The path of a key, such as `["stages", "work", "mode"]`.
pub type Key = Vec<String>;

/// What came of decoding a document past its bad values.
pub(crate) struct Decoded<T> {
    /// The document without those values, unless dropping them did not help.
    pub value: Option<T>,
    /// The keys that `T` has no place for. They include the indices of arrays.
    pub unknown_keys: Vec<Key>,
    pub errors: Vec<TomlError>,
}

/// How far a key leads into a document.
struct Lookup<'d, 'a> {
    /// The offset of the key's last part that exists.
    offset: usize,
    /// The value, if all parts exist.
    value: Option<&'d DeValue<'a>>,
}

/// A parsed TOML file that knows the line of each key.
pub struct Document<'a> {
    name: &'a str,
    text: &'a str,
    table: toml::Spanned<DeTable<'a>>,
}

impl<'a> Document<'a> {
    /// Parses `text`. `name` is the file's path, for messages.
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
        let value = value.map_err(|error| describe(self.name, self.text, &error))?;
        Ok((value, unknown))
    }

    /// Like `decode`, but it drops a value that does not fit and goes on, so that one call finds several errors.
    pub(crate) fn decode_leniently<T: DeserializeOwned>(&self) -> Decoded<T> {
        let mut table = self.table.clone();
        let mut errors: Vec<TomlError> = Vec::new();
        while errors.len() < MAX_ERRORS {
            let mut unknown_keys = Vec::new();
            let source = toml::de::Deserializer::from(table.clone());
            let error = match serde_ignored::deserialize(source, |path| unknown_keys.push(key_of(&path, true))) {
                Ok(value) => return Decoded { value: Some(value), unknown_keys, errors },
                Err(error) => error,
            };

            let Some(key) = error.span().and_then(|span| remove(table.get_mut(), &span)) else {
                // There is nothing to drop, so another pass would end the same.
                errors.push(TomlError::of(self.text, &error));
                break;
            };
            // A table may now lack a field only because that field was dropped.
            let follows_from_earlier = errors.iter().any(|earlier| earlier.key.starts_with(&key));
            if !follows_from_earlier {
                errors.push(TomlError { key, ..TomlError::of(self.text, &error) });
            }
        }
        Decoded { value: None, unknown_keys: Vec::new(), errors }
    }

    /// `file:line: message`, at `key` or else at the nearest table above it.
    pub fn at(&self, key: &[impl AsRef<str>], message: impl std::fmt::Display) -> String {
        format!("{}:{}: {message}", self.name, self.line(key))
    }

    pub(crate) fn line(&self, key: &[impl AsRef<str>]) -> usize {
        line_at(self.text.as_bytes(), self.look_up(key).offset)
    }

    pub(crate) fn has(&self, key: &[impl AsRef<str>]) -> bool {
        self.look_up(key).value.is_some()
    }

    /// The keys of the table at `key`.
    pub(crate) fn keys(&self, key: &[impl AsRef<str>]) -> Vec<&str> {
        let Some(DeValue::Table(table)) = self.look_up(key).value else { return Vec::new() };
        table.keys().map(|name| name.get_ref().as_ref()).collect()
    }

    fn look_up(&self, key: &[impl AsRef<str>]) -> Lookup<'_, 'a> {
        let mut lookup = Lookup { offset: 0, value: None };
        for part in key.iter().map(AsRef::as_ref) {
            let next = match lookup.value {
                None => look_in_table(self.table.get_ref(), part),
                Some(DeValue::Table(table)) => look_in_table(table, part),
                Some(DeValue::Array(items)) => look_in_array(items, part),
                Some(_) => None,
            };
            match next {
                Some(next) => lookup = next,
                None => return Lookup { offset: lookup.offset, value: None },
            }
        }
        lookup
    }
}

fn look_in_table<'d, 'a>(table: &'d DeTable<'a>, name: &str) -> Option<Lookup<'d, 'a>> {
    let (name, value) = table.get_key_value(name)?;
    Some(Lookup { offset: name.span().start, value: Some(value.get_ref()) })
}

/// Finds the item that is the string `part`, or else the one whose index that is.
fn look_in_array<'d, 'a>(items: &'d DeArray<'a>, part: &str) -> Option<Lookup<'d, 'a>> {
    let item = match items.iter().find(|item| item.get_ref().as_str() == Some(part)) {
        Some(item) => item,
        None => items.get(part.parse::<usize>().ok()?)?,
    };
    Some(Lookup { offset: item.span().start, value: Some(item.get_ref()) })
}

/// A value that does not fit its place, or text that is not TOML.
#[derive(Debug)]
pub(crate) struct TomlError {
    pub line: usize,
    /// The key of the bad value. It is empty when the error is at no key.
    pub key: Key,
    pub message: String,
}

impl TomlError {
    fn of(text: &str, error: &toml::de::Error) -> Self {
        let line = line_at(text.as_bytes(), error.span().map_or(0, |span| span.start));
        let message = error.message().trim();
        // serde quotes a string that stands in the wrong place, and that string may be a key.
        let quoted = message.strip_prefix("invalid type: string \"").and_then(|rest| rest.rsplit_once("\", expected"));
        let message = match quoted {
            Some((_, expected)) => format!("found a string, expected{expected}"),
            None => message.to_owned(),
        };
        Self { line, key: Key::new(), message }
    }

    fn of_syntax(text: &str, error: &toml::de::Error) -> Self {
        let mut error = Self::of(text, error);
        if let Some(advice) = text.lines().nth(error.line - 1).and_then(left_by_a_paste) {
            error.message = format!("{}; {advice}", error.message);
        }
        error
    }
}

/// Advice on what a web page or a chat has left in a line. Such a line looks right on the screen, and the parser blames
/// something else.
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

/// Rewords one of serde's messages, which speak of Rust's types, for an author who wrote TOML.
pub(crate) fn in_plain_words(message: &str) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else { return message.to_owned() };
    let expected = match expected {
        "u32" | "u64" | "usize" => "a count of 0 or more",
        "f64" => "a number",
        "a sequence" => "a list",
        table if table == "a map" || table.starts_with("struct ") => "a table",
        other => other,
    };
    let found = found
        .replace("invalid type:", "found")
        .replace("invalid value:", "found")
        .replace("found sequence", "found a list")
        .replace("found map", "found a table");
    format!("{found}, expected {expected}")
}

/// Takes out the innermost entry that holds `span`, and returns its key.
fn remove(table: &mut DeTable<'_>, span: &Range<usize>) -> Option<Key> {
    let holds = |outer: Range<usize>| outer.start <= span.start && span.end <= outer.end;
    let mut holder = None;
    for (name, value) in table.iter_mut() {
        if let Some(mut key) = remove_inside(value.get_mut(), span) {
            key.insert(0, name.get_ref().to_string());
            return Some(key);
        }
        let is_in_an_item = value.get_ref().as_array().is_some_and(|items| items.iter().any(|item| holds(item.span())));
        if holds(name.span()) || holds(value.span()) || is_in_an_item {
            holder = Some(name.get_ref().to_string());
        }
    }
    let name = holder?;
    table.remove(name.as_str());
    Some(vec![name])
}

/// Does the same as [`remove`] inside a value that is a table or an array of tables.
fn remove_inside(value: &mut DeValue<'_>, span: &Range<usize>) -> Option<Key> {
    match value {
        DeValue::Table(table) => remove(table, span),
        DeValue::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                if let DeValue::Table(table) = item.get_mut()
                    && let Some(mut key) = remove(table, span)
                {
                    key.insert(0, index.to_string());
                    return Some(key);
                }
            }
            None
        }
        _ => None,
    }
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
