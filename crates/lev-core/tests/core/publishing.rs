//! What subscribers are told of each stored event.

use crate::harness::*;

/// What subscribers are told of the golden events, in their order, with nothing for an event that is not published.
const PUBLISHED: &str = include_str!("golden/published.jsonl");

#[test]
fn each_stored_event_is_published_as_recorded_or_not_at_all() {
    let stored = crate::stored::EVENTS.lines().map(|line| serde_json::from_str(line).unwrap());
    let told: Vec<String> = stored.filter_map(published).map(|event| event.to_string()).collect();
    for (told, recorded) in told.iter().zip(PUBLISHED.lines()) {
        assert_eq!(told, recorded);
    }
    assert_eq!(told.len(), PUBLISHED.lines().count());
}

#[test]
fn a_call_for_a_route_or_a_summary_is_no_message_and_only_its_retry_is_told() {
    let abandoned = |retry_at_ms: Option<i64>, counted: bool| {
        let fields =
            json!({"message": 0, "attempt": 1, "reason": "busy", "retry_at_ms": retry_at_ms, "counted": counted});
        json!({"reply_abandoned": fields})
    };
    let cases = [
        (json!({"reply_started": {"message": 0, "attempt": 1, "estimate_tokens": 0}}), None),
        (abandoned(None, true), None),
        (abandoned(Some(5), false), None),
        (abandoned(Some(5), true), Some(json!({"type": "notice", "text": "busy; trying again"}))),
    ];
    for (stored, told) in cases {
        assert_eq!(published(stored), told);
    }
}
