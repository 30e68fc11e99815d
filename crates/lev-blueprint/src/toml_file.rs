//! Reads a TOML file that a person wrote, and points at the line of whatever is wrong in it.
//!
//! Invariant: a message never quotes the file's lines, because a config holds keys.

use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

pub const MAX_FILE_BYTES: u64 = 4 << 20;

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
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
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
        let table = DeTable::parse(text).map_err(|error| describe(name, text, &error))?;
        Ok(Self { name, text, table })
    }

    /// The document as a `T`, and the keys that `T` has no place for.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<(T, Vec<Key>), String> {
        let mut unknown = Vec::new();
        let source = toml::de::Deserializer::from(self.table.clone());
        let value = serde_ignored::deserialize(source, |path| unknown.push(key_of(&path)));
        Ok((value.map_err(|error| describe(self.name, self.text, &error))?, unknown))
    }

    /// `file:line: message`, at `key` or else at the nearest table above it.
    pub fn at(&self, key: &[impl AsRef<str>], message: impl std::fmt::Display) -> String {
        let (mut table, mut offset) = (Some(self.table.get_ref()), 0);
        for part in key {
            let entry = table.and_then(|table| table.iter().find(|(name, _)| name.get_ref() == part.as_ref()));
            let Some((name, value)) = entry else { break };
            offset = name.span().start;
            table = match value.get_ref() {
                DeValue::Table(inner) => Some(inner),
                _ => None,
            };
        }
        format!("{}:{}: {message}", self.name, line_at(self.text.as_bytes(), offset))
    }
}

fn describe(name: &str, text: &str, error: &toml::de::Error) -> String {
    let line = line_at(text.as_bytes(), error.span().map_or(0, |span| span.start));
    let message = error.message().trim();
    // serde quotes a string that stands in the wrong place, and that string may be a key.
    match message.strip_prefix("invalid type: string \"").and_then(|rest| rest.rsplit_once("\", expected")) {
        Some((_, expected)) => format!("{name}:{line}: found a string, expected{expected}"),
        None => format!("{name}:{line}: {message}"),
    }
}

fn key_of(path: &serde_ignored::Path<'_>) -> Key {
    use serde_ignored::Path;
    match path {
        Path::Root => Vec::new(),
        Path::Map { parent, key } => [key_of(parent), vec![key.clone()]].concat(),
        Path::Seq { parent, .. }
        | Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => key_of(parent),
    }
}
