//! Rules, as the daemon reads them from their files.

use std::sync::Arc;

use lev_core::Input;
use serde_json::{Value, json};

use super::TestInput;
use crate::harness::setup::from_stored;

/// A rule in its stored form. It stands in `/rules`, and its text is its pattern.
pub fn rule(policy: &str, target: &str, pattern: &str) -> Value {
    json!({"policy": policy, "text": pattern, "file": "/rules", "targets": [{target: pattern}]})
}

/// The files now give this set of rules, in its stored form.
pub fn rules_read(ruleset: Value) -> TestInput {
    Input::RulesRead(Arc::new(from_stored(&ruleset))).into()
}
