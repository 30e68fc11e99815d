//! Holds the JSON that lev stores to the files in `golden/`.
//!
//! Users' homes hold such lines, so a line here never changes. A new event, variant or field gets a new line.

use std::collections::BTreeSet;

use lev_core::Event;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Every kind of event, and every variant and field of the types inside them.
pub const EVENTS: &str = include_str!("golden/events.jsonl");

fn rewritten<T: Serialize + DeserializeOwned>(json: &str) -> String {
    match serde_json::from_str::<T>(json) {
        Ok(value) => serde_json::to_string(&value).unwrap(),
        Err(error) => panic!("cannot read {json}: {error}"),
    }
}

#[track_caller]
fn check_round_trips<T: Serialize + DeserializeOwned>(lines: &str) {
    for line in lines.lines() {
        assert_eq!(rewritten::<T>(line), line);
    }
}

/// A record that lacks fields which lev always writes, and the same record with their defaults.
#[derive(Deserialize)]
struct Defaults {
    stored: Value,
    read_as: Value,
}

#[track_caller]
fn check_defaults<T: Serialize + DeserializeOwned>(lines: &str) {
    for line in lines.lines() {
        let case: Defaults = serde_json::from_str(line).unwrap();
        assert_eq!(rewritten::<T>(&case.stored.to_string()), case.read_as.to_string());
    }
}

/// The stored names of all events. Serde lists them, each between backticks, when it meets an unknown one.
fn event_kinds() -> BTreeSet<String> {
    let error = serde_json::from_str::<Event>(r#""no_such_event""#).unwrap_err().to_string();
    let (_, list) = error.split_once("expected one of").unwrap();
    list.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

fn kind_of(line: &str) -> String {
    match serde_json::from_str(line).unwrap() {
        Value::String(kind) => kind,
        Value::Object(event) => event.keys().next().unwrap().clone(),
        other => panic!("{other} is not an event"),
    }
}

#[test]
fn every_kind_of_event_has_a_golden_line() {
    let recorded: BTreeSet<String> = EVENTS.lines().map(kind_of).collect();
    assert_eq!(recorded, event_kinds());
}

#[test]
fn events_round_trip_byte_for_byte() {
    check_round_trips::<Event>(EVENTS);
}

#[test]
fn an_event_that_lacks_a_later_field_reads_with_its_default() {
    check_defaults::<Event>(include_str!("golden/events_with_defaults.jsonl"));
}

#[test]
fn summaries_round_trip_byte_for_byte() {
    check_round_trips::<lev_protocol::RunSummary>(include_str!("golden/summaries.jsonl"));
    check_round_trips::<lev_protocol::RunMeta>(include_str!("golden/meta.jsonl"));
}

#[test]
fn a_summary_that_lacks_a_later_field_reads_with_its_default() {
    check_defaults::<lev_protocol::RunSummary>(include_str!("golden/summaries_with_defaults.jsonl"));
}

#[test]
fn notifications_in_the_outbox_round_trip_byte_for_byte() {
    check_round_trips::<lev_protocol::Notification>(include_str!("golden/notifications.jsonl"));
}

#[test]
fn the_parts_of_a_saved_environment_round_trip_byte_for_byte() {
    check_round_trips::<lev_protocol::Env>(include_str!("golden/environments.jsonl"));
    check_round_trips::<lev_protocol::McpServer>(include_str!("golden/mcp_servers.jsonl"));
}

#[test]
fn the_scripts_of_a_stored_blueprint_round_trip_byte_for_byte() {
    check_round_trips::<lev_blueprint::Script>(include_str!("golden/scripts.jsonl"));
}
