//! Helps serde to read the answers of servers, in which one odd field must not cost the rest.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Reads a field, or gives the default if it has another type.
pub(crate) fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(field: D) -> Result<T, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(field)?).unwrap_or_default())
}

/// Reads an array of objects, with the default in the place of an item that is none.
pub(crate) fn each_or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    array: D,
) -> Result<Vec<T>, D::Error> {
    Ok(Vec::<Value>::deserialize(array)?.iter().map(object_or_default).collect())
}

/// Reads an object, or gives the default for any other value. Serde alone would also read an array, by position.
pub(crate) fn object_or_default<T: DeserializeOwned + Default>(value: &Value) -> T {
    if !value.is_object() {
        return T::default();
    }
    T::deserialize(value).unwrap_or_default()
}
