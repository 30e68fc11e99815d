//! Tests the updates of random threads, as a client that joins at any point would be told them.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// The number of ways in which a call can go: it runs, it is the client's, it is denied when it asks, or it is refused
/// unasked.
const CALL_OUTCOMES: usize = 4;

/// A thread's turns. Each is a list of replies, with the outcomes of a reply's calls and whether a message steers
/// during it.
type Scenario = Vec<Vec<(Vec<usize>, bool)>>;

fn events(scenario: &Scenario) -> Vec<WorldEvent> {
    let mut kinds = Vec::new();
    let mut message = 0;
    let mut call = 0;
    for replies in scenario {
        message += 1;
        kinds.push(json!({"type": "message_queued", "message": message, "text": "Go."}));
        let mut unread = Some(message);
        for (outcomes, is_steered) in replies.iter().chain([&(Vec::new(), false)]) {
            if let Some(unread) = unread.take() {
                kinds.push(json!({"type": "message_delivered", "message": unread}));
            }
            message += 1;
            let reply = message;
            if *is_steered {
                message += 1;
                unread = Some(message);
                kinds.push(json!({"type": "message_queued", "message": message, "text": "Also."}));
            }
            let first = call + 1;
            call += outcomes.len();
            let calls: Value = (first..=call).map(|call| json!({"call": call, "tool": "t", "arguments": {}})).collect();
            kinds.push(
                json!({"type": "reply_completed", "message": reply, "attempt": 1, "text": "Hm.", "calls": calls}),
            );
            kinds.push(json!({"type": "tokens_used", "call": Usage::default(), "total": Usage::default()}));
            kinds.extend(outcomes.iter().zip(first..).flat_map(|(outcome, call)| call_events(call, *outcome)));
            if outcomes.is_empty() {
                kinds.push(json!({"type": "completed", "status": "complete", "reason": "done"}));
                if !is_steered {
                    break;
                }
            }
        }
    }
    let event = |mut kind: Value| {
        kind["run_id"] = json!("r");
        kind["at_ms"] = json!(1);
        serde_json::from_value(kind).unwrap()
    };
    kinds.into_iter().map(event).collect()
}

fn call_events(call: usize, outcome: usize) -> Vec<Value> {
    let request_events = |kind: &str| {
        let request = json!({
            "id": call.to_string(), "run_id": "r", "call": call, "kind": kind, "stage": "s", "prompt": "?", "tool": "t",
            "arguments": {}, "preview": {"kind": "other", "title": ""},
        });
        let settlement = json!({"how": "expired"});
        vec![
            json!({"type": "interaction_opened", "request": request}),
            json!({
                "type": "interaction_settled", "request_id": call.to_string(), "call": call, "settlement": settlement,
            }),
        ]
    };
    let mut kinds = match outcome {
        0 => vec![json!({"type": "tool_call_started", "call": call, "tool": "t"})],
        1 => request_events("client_tool"),
        2 => request_events("tool_approval"),
        _ => Vec::new(),
    };
    kinds.push(json!({"type": "tool_call_finished", "call": call, "tool": "t", "status": "failed", "text": "no"}));
    kinds
}

fn fold(history: &mut History, events: &[WorldEvent]) -> Vec<ThreadUpdate> {
    let mut updates = Vec::new();
    for event in events {
        history.apply(event.clone(), &mut updates);
    }
    updates
}

fn scenarios() -> impl Strategy<Value = Scenario> {
    use prop::collection::vec;
    vec(vec((vec(0..CALL_OUTCOMES, 0..4), any::<bool>()), 0..4), 1..4)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn each_turn_ends_once_after_its_usage_and_each_call_is_announced_once_before_its_result(scenario in scenarios()) {
        let mut history = History::new(RunId("r".into()));
        let mut announced = BTreeSet::new();
        let mut unfinished = BTreeSet::new();
        let mut frames = String::new();
        for update in fold(&mut history, &events(&scenario)) {
            match update {
                ThreadUpdate::Call { id, .. } => prop_assert!(announced.insert(id.clone()) && unfinished.insert(id)),
                ThreadUpdate::Result { id, .. } => prop_assert!(unfinished.remove(&id)),
                ThreadUpdate::TurnStarted => frames.push('('),
                ThreadUpdate::UsageChanged if !frames.ends_with('u') => frames.push('u'),
                ThreadUpdate::TurnEnded(_) => frames.push(if unfinished.is_empty() { ')' } else { '!' }),
                _ => {}
            }
        }
        prop_assert_eq!((frames, history.turns.len()), ("(u)".repeat(scenario.len()), scenario.len()));
    }

    #[test]
    fn a_copy_goes_on_as_the_original_does(scenario in scenarios(), split in any::<prop::sample::Index>()) {
        let events = events(&scenario);
        let (before, after) = events.split_at(split.index(events.len()));
        let mut original = History::new(RunId("r".into()));
        fold(&mut original, before);
        let mut copy = original.committed();
        prop_assert_eq!(fold(&mut copy, after), fold(&mut original, after));
        prop_assert_eq!(copy.messages_json(), original.messages_json());
    }
}
