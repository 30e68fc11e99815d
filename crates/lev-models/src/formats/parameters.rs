//! Moves a request's parameters to where a format wants them.

use serde_json::{Map, Value};

/// The settings of a request, such as `temperature`, in the order in which they are sent.
pub(crate) type Parameters = Map<String, Value>;

/// Puts the fields of the table `name` among the other parameters, so that a server can reject each on its own.
pub(crate) fn flatten(parameters: &mut Parameters, name: &str) {
    if let Some(Value::Object(fields)) = parameters.shift_remove(name) {
        parameters.extend(fields);
    }
}

/// Renames any of `names`, so that a blueprint that was written for Chat Completions keeps its meaning elsewhere.
pub(crate) fn rename(parameters: &mut Parameters, names: &[&str], to: &str) {
    for name in names {
        if let Some(value) = parameters.shift_remove(*name) {
            parameters.insert(to.into(), value);
        }
    }
}

/// Moves the parameters that `belongs` picks into a table of this name, if there are any.
pub(crate) fn nest(parameters: Parameters, name: &str, belongs: impl Fn(&str) -> bool) -> Parameters {
    let (inner, mut outer): (Parameters, Parameters) = parameters.into_iter().partition(|(name, _)| belongs(name));
    if !inner.is_empty() {
        outer.insert(name.into(), inner.into());
    }
    outer
}
