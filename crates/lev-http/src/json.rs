//! Writes JSON responses, and reads the parts of a request whose shape is up to the client.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use chrono::{DateTime, SecondsFormat};
use serde::Deserialize;
use serde_json::Value;

pub fn reply(body: Value) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

pub fn timestamp(ms: i64) -> String {
    DateTime::from_timestamp_millis(ms).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// Removes an object's null fields, because clients tell an absent field from a null one.
pub fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// Reads a value as a `T`, or returns `None` if it is not an object of that shape.
pub fn read_object<'a, T: Deserialize<'a>>(value: &'a Value) -> Option<T> {
    // serde would also fill a struct from an array.
    if !value.is_object() {
        return None;
    }
    T::deserialize(value).ok()
}
