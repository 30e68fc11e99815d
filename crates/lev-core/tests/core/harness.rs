//! Plays the daemon's part, so that a test can give a run a history and an input, and check the events.
//!
//! Only this module and its children name the core's types. Events, launches and settings are written in their stored
//! form, which does not change when the code is renamed.

mod inputs;
mod lines;
mod run;
mod setup;

pub use inputs::*;
pub use lev_protocol::RunMode::{Ask, Auto, Plan, Yolo};
pub use run::*;
pub use serde_json::{Value, json};
pub use setup::*;

/// Checks a table whose rows are a history, a call, and what [`TestRun::verdict`] says of that call.
#[track_caller]
pub fn check_verdicts<C: Into<TestInput>>(cases: impl IntoIterator<Item = (Setup, C, &'static str)>) {
    for (row, (setup, call, expected)) in cases.into_iter().enumerate() {
        let verdict = setup.start().verdict(call);
        assert_eq!(verdict, expected, "in row {row}, counted from 0");
    }
}
