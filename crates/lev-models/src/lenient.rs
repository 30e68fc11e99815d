//! Reads a server's JSON into serde types without ever refusing it.
//!
//! Providers, and above all the servers that copy their formats, send nulls, leave fields out and use other types than
//! they document. One such field must not cost the whole event, so it reads as empty: `""`, `0`, `false`, an empty
//! list, or a struct with all its fields empty.
//!
//! A type that is read this way derives `Default` and has `#[serde(default)]`. Its fields are strings, `u64`, `bool`,
//! lists, other such types, or `Value` for what is kept as it came. Where empty and absent differ, a field is an
//! `Option` with `#[serde(deserialize_with = "optional")]`.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Error as _, IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Error, Value};

/// Reads `value` as a `T`, which may borrow its strings.
pub(crate) fn read<'a, T: Deserialize<'a> + Default>(value: &'a Value) -> T {
    let outcome = T::deserialize(Reader::new(value));
    debug_assert!(outcome.is_ok(), "a field of {} cannot be read leniently", std::any::type_name::<T>());
    outcome.unwrap_or_default()
}

/// Reads a field that is `None` when it is null or of another type.
pub(crate) fn optional<'a, T: Deserialize<'a>, D: Deserializer<'a>>(field: D) -> Result<Option<T>, D::Error> {
    Ok(Option::deserialize(field).unwrap_or(None))
}

/// The first element of an array, and any other value itself. Gemini wraps some bodies and chunks in an array.
pub(crate) fn unwrap_array(value: &Value) -> &Value {
    value.get(0).unwrap_or(value)
}

/// A serde deserializer that gives an empty value where the JSON has another type than the one asked for.
struct Reader<'a> {
    value: &'a Value,
    /// Set for the value of an `Option`. Another type is then an error, which [`optional`] turns into `None`.
    is_optional: bool,
}

impl<'a> Reader<'a> {
    fn new(value: &'a Value) -> Self {
        Self { value, is_optional: false }
    }

    fn or_empty<T: Default>(&self, found: Option<T>) -> Result<T, Error> {
        match found {
            Some(found) => Ok(found),
            None if self.is_optional => Err(Error::custom("the field has another type")),
            None => Ok(T::default()),
        }
    }
}

impl<'a> Deserializer<'a> for Reader<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.value.deserialize_any(visitor)
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.or_empty(self.value.as_bool())?)
    }

    fn deserialize_u64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u64(self.or_empty(self.value.as_u64())?)
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_str(self.or_empty(self.value.as_str())?)
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() {
            return visitor.visit_none();
        }
        visitor.visit_some(Self { value: self.value, is_optional: true })
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = self.or_empty(self.value.as_array().map(Vec::as_slice))?;
        visitor.visit_seq(SeqDeserializer::new(items.iter().map(Reader::new)))
    }

    fn deserialize_struct<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        let Some(object) = self.value.as_object() else {
            self.or_empty::<()>(None)?;
            return visitor.visit_map(MapDeserializer::new(std::iter::empty::<(&str, Self)>()));
        };
        let fields = object.iter().map(|(name, value)| (name.as_str(), Reader::new(value)));
        visitor.visit_map(MapDeserializer::new(fields))
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        i8 i16 i32 i64 i128 u8 u16 u32 u128 f32 f64 char bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct map enum identifier
    }
}

impl<'a> IntoDeserializer<'a, Error> for Reader<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Debug, Default, PartialEq, Deserialize)]
    #[serde(default)]
    struct Sample {
        name: String,
        count: u64,
        children: Vec<Sample>,
        #[serde(deserialize_with = "optional")]
        inner: Option<Box<Sample>>,
    }

    #[test]
    fn an_odd_value_costs_only_its_own_field_or_element() {
        let sample: Sample = read(&json!({"name": "a", "count": "1", "children": [["x"], {"count": 2}], "new": 1}));
        let children = vec![Sample::default(), Sample { count: 2, ..Sample::default() }];
        assert_eq!(sample, Sample { name: "a".into(), children, ..Sample::default() });
    }

    #[test]
    fn an_option_is_set_only_by_a_value_of_its_type() {
        let inner = |inner| read::<Sample>(&json!({ "inner": inner })).inner;
        assert_eq!(inner(json!(null)), None);
        assert_eq!(inner(json!([])), None);
        assert_eq!(inner(json!({"count": -1})), Some(Box::default()));
    }
}
