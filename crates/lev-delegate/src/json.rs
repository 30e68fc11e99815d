//! Reads an agent's JSON, which lev does not control and which changes between the agent's versions.
//!
//! Invariant: a field that is missing, null or of another type reads as its default, and costs no other field. Were a
//! line skipped for such a field, its question would never be answered, or its turn never end.

use std::ops::Deref;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// The length of `\uXXXX`.
const ESCAPE_BYTES: usize = 6;

/// Declares serde structs in which each field falls back to its default by itself.
macro_rules! lenient_structs {
    ($(
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_meta:meta])* $field:ident: $kind:ty,)*
        }
    )*) => {$(
        #[derive(Default, serde::Deserialize)]
        #[serde(default)]
        $(#[$meta])*
        $visibility struct $name {
            $(
                $(#[$field_meta])*
                #[serde(deserialize_with = "crate::json::or_default")]
                pub $field: $kind,
            )*
            /// Without a flattened field, serde would also read the struct from an array, by position.
            #[serde(flatten)]
            _unknown_fields: serde::de::IgnoredAny,
        }
    )*};
}
pub(crate) use lenient_structs;

/// Reads `value` as a `T`, or gives the default if it is something else.
pub(crate) fn read<T: DeserializeOwned + Default>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

/// The same as [`read`], for one field of a struct.
pub(crate) fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(field: D) -> Result<T, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(field)?).unwrap_or_default())
}

/// An array in which each item falls back to its default by itself.
#[derive(Default)]
pub(crate) struct List<T>(Vec<T>);

impl<'de, T: DeserializeOwned + Default> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(array: D) -> Result<Self, D::Error> {
        let items = Vec::<Value>::deserialize(array)?;
        Ok(Self(items.into_iter().map(|item| serde_json::from_value(item).unwrap_or_default()).collect()))
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

/// Parses a line of an agent's output. It gives null if the line is not JSON.
///
/// A JavaScript agent that cuts a text inside an emoji writes half of a surrogate pair, which serde_json refuses.
pub(crate) fn parse_line(line: &[u8]) -> Value {
    if let Ok(value) = serde_json::from_slice(line) {
        return value;
    }
    serde_json::from_str(&without_lone_surrogates(&String::from_utf8_lossy(line))).unwrap_or_default()
}

fn without_lone_surrogates(mut rest: &str) -> String {
    let mut mended = String::new();
    while let Some(at) = rest.find('\\') {
        mended.push_str(&rest[..at]);
        rest = &rest[at..];

        let first = escaped_unit(rest);
        let second = rest.get(ESCAPE_BYTES..).and_then(escaped_unit);
        let kept_bytes = match (first, second) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => 2 * ESCAPE_BYTES,
            (Some(0xD800..=0xDFFF), _) => {
                mended.push(char::REPLACEMENT_CHARACTER);
                rest = &rest[ESCAPE_BYTES..];
                continue;
            }
            _ if rest.starts_with(r"\\") => 2,
            _ => 1,
        };
        mended.push_str(&rest[..kept_bytes]);
        rest = &rest[kept_bytes..];
    }
    mended + rest
}

/// The UTF-16 unit of the `\uXXXX` that `text` starts with.
fn escaped_unit(text: &str) -> Option<u16> {
    let digits = text.strip_prefix(r"\u")?.get(..4)?;
    u16::from_str_radix(digits, 16).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    lenient_structs! {
        struct Outer {
            name: String,
            count: Option<u64>,
            inner: Option<Inner>,
            words: List<String>,
        }

        struct Inner {
            text: String,
        }
    }

    #[test]
    fn an_odd_field_or_item_costs_only_itself() {
        let outer: Outer = read(&json!({"name": "a", "count": "2", "inner": ["b"], "words": [1, "c"], "new": {}}));
        assert_eq!(outer.name, "a");
        assert_eq!(outer.count, None);
        assert!(outer.inner.is_none());
        assert_eq!(*outer.words, ["", "c"]);

        let outer: Outer = read(&json!({"name": null, "count": 2, "inner": {"text": 3}, "words": "c"}));
        assert_eq!(outer.name, "");
        assert_eq!(outer.count, Some(2));
        assert_eq!(outer.inner.unwrap().text, "");
        assert!(outer.words.is_empty());
    }

    #[test]
    fn a_line_with_half_an_emoji_or_broken_utf8_is_still_read() {
        let line = [br#"["a\ud83d", "\ude00\ud83d\ude00", "\\ud83d\n", ""#.as_slice(), b"\xff\"]"].concat();
        assert_eq!(parse_line(&line), json!(["a\u{FFFD}", "\u{FFFD}😀", "\\ud83d\n", "\u{FFFD}"]));
        assert_eq!(parse_line(r"noise \é\ud8".as_bytes()), Value::Null);
    }
}
