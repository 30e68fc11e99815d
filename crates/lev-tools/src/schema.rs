//! Checks values against a JSON Schema.
//!
//! Invariant: a `$ref` never reads a file or the network.

use lev_protocol::text::excerpt;
use serde_json::Value;

const MAX_FAULTS: usize = 10;

pub(crate) fn compile(schema: &Value) -> Result<jsonschema::Validator, String> {
    let built = jsonschema::options().offline().build(schema);
    built.map_err(|error| format!("the schema is not valid: {}", excerpt(&error.to_string(), 300)))
}

/// The first few ways in which `value` breaks the schema, a line each.
pub(crate) fn faults(schema: &Value, value: &Value) -> Result<Vec<String>, String> {
    let describe = |error: jsonschema::ValidationError| {
        // A message starts with the value, which would crowd out the reason.
        let is_short = error.instance().to_string().len() <= 80;
        let message = if is_short { error.to_string() } else { error.masked().to_string() };
        let why = excerpt(&message, 400);
        match error.instance_path().as_str() {
            "" => format!("- {why}"),
            path => format!("- at {}: {why}", excerpt(path, 200)),
        }
    };
    Ok(compile(schema)?.iter_errors(value).take(MAX_FAULTS).map(describe).collect())
}
