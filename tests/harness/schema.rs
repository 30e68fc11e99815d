//! Checks the bridge's frames against the protocol's published schema.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use serde_json::{Value, json};

static SCHEMA: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(include_str!("../acp/schema.json")).unwrap());
static VALIDATORS: LazyLock<Mutex<HashMap<String, Arc<jsonschema::Validator>>>> = LazyLock::new(Mutex::default);

/// `answers` is the method of the request that the frame replies to, if it is a reply.
pub fn check(frame: &Value, answers: Option<&str>) {
    let has = |field| frame.get(field).is_some();
    assert!(
        frame["jsonrpc"] == "2.0" && ["method", "result", "error"].map(has).iter().filter(|it| **it).count() == 1,
        "{frame}"
    );
    let definitions = SCHEMA["$defs"].as_object().unwrap();
    let named = |method: &str, is_reply| {
        let fits = |(name, it): &(&String, &Value)| it["x-method"] == method && name.ends_with("Response") == is_reply;
        definitions.iter().find(fits).unwrap_or_else(|| panic!("{method} is not in the schema")).0.as_str()
    };
    let (name, body) = match frame["method"].as_str() {
        Some(method) => (named(method, false), &frame["params"]),
        None if has("error") => ("Error", &frame["error"]),
        None => (named(answers.expect("a reply to nothing"), true), &frame["result"]),
    };
    let build = || {
        Arc::new(jsonschema::validator_for(&json!({"$ref": format!("#/$defs/{name}"), "$defs": definitions})).unwrap())
    };
    let validator = Arc::clone(VALIDATORS.lock().unwrap().entry(name.into()).or_insert_with(build));
    validator.validate(body).unwrap_or_else(|error| panic!("not a {name}: {error}\n{frame}"));
    if definitions[name].get("oneOf").or(definitions[name].get("anyOf")).is_none() {
        let invented = body.as_object().unwrap().keys().find(|key| definitions[name]["properties"].get(key).is_none());
        assert_eq!(invented, None, "in a {name}");
    }
}
