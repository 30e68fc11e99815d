//! Reads a host's JSON into types, and passes over whatever has another shape than expected.
//!
//! The schema's own types refuse a whole message, or drop a whole entry, over one odd field.
//!
//! Real hosts send such fields.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Reads a struct from an object. Any other value gives the default.
pub(crate) fn from_object<T: DeserializeOwned + Default>(value: &Value) -> T {
    if value.is_object() { T::deserialize(value).unwrap_or_default() } else { T::default() }
}

/// Deserializes a field that holds a struct, as [`from_object`] does.
pub(crate) fn object<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(field: D) -> Result<T, D::Error> {
    Ok(from_object(&Value::deserialize(field)?))
}

/// Deserializes a field that holds a list of structs, each as [`from_object`] does.
pub(crate) fn objects<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(field: D) -> Result<Vec<T>, D::Error> {
    let items: Vec<Value> = or_default(field)?;
    Ok(items.iter().map(from_object).collect())
}

/// Deserializes a field, and gives the default for a value of another type.
pub(crate) fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(field: D) -> Result<T, D::Error> {
    Ok(T::deserialize(Value::deserialize(field)?).unwrap_or_default())
}
