//! Random threads, as a client that joins at any point would be told them.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// How a call goes: it runs, it is the client's, it is denied when it asks, or it is refused unasked.
const FATES: usize = 4;

/// For each turn, its replies; for each of those, its calls' fates, and whether a message steers during it.
type Plot = Vec<Vec<(Vec<usize>, bool)>>;

fn events(plot: &Plot) -> Vec<WorldEvent> {
    let (mut kinds, mut message, mut call) = (Vec::new(), 0, 0);
    for replies in plot {
        message += 1;
        kinds.push(json!({"type": "message_queued", "message": message, "text": "Go."}));
        let mut unread = Some(message);
        for (fates, is_steered) in replies.iter().chain([&(Vec::new(), false)]) {
            kinds.extend(unread.take().map(|message| json!({"type": "message_delivered", "message": message})));
            let (reply, first) = (message + 1, call + 1);
            (message, call) = (reply + usize::from(*is_steered), call + fates.len());
            unread = is_steered.then_some(message);
            kinds.extend(unread.map(|message| json!({"type": "message_queued", "message": message, "text": "Also."})));
            let calls: Value = (first..=call).map(|call| json!({"call": call, "tool": "t", "arguments": {}})).collect();
            kinds.push(
                json!({"type": "reply_completed", "message": reply, "attempt": 1, "text": "Hm.", "calls": calls}),
            );
            kinds.push(json!({"type": "tokens_used", "call": Usage::default(), "total": Usage::default()}));
            kinds.extend(fates.iter().zip(first..).flat_map(|(fate, call)| course(call, *fate)));
            if fates.is_empty() {
                kinds.push(json!({"type": "completed", "status": "complete", "reason": "done"}));
                if !is_steered {
                    break;
                }
            }
        }
    }
    let event = |mut kind: Value| {
        (kind["run_id"], kind["at_ms"]) = (json!("r"), json!(1));
        serde_json::from_value(kind).unwrap()
    };
    kinds.into_iter().map(event).collect()
}

fn course(call: usize, fate: usize) -> Vec<Value> {
    let asking = |kind: &str| {
        let request = json!({
            "id": call.to_string(), "run_id": "r", "call": call, "kind": kind, "stage": "s", "prompt": "?", "tool": "t",
            "arguments": {}, "preview": {"kind": "other", "title": ""},
        });
        let settlement = json!({"how": "expired"});
        vec![
            json!({"type": "interaction_opened", "request": request}),
            json!({"type": "interaction_settled", "request_id": call.to_string(), "call": call, "settlement": settlement}),
        ]
    };
    let mut kinds = match fate {
        0 => vec![json!({"type": "tool_call_started", "call": call, "tool": "t"})],
        1 => asking("client_tool"),
        2 => asking("tool_approval"),
        _ => Vec::new(),
    };
    kinds.push(json!({"type": "tool_call_finished", "call": call, "tool": "t", "status": "failed", "text": "no"}));
    kinds
}

fn fold(history: &mut History, events: &[WorldEvent]) -> Vec<ThreadUpdate> {
    let mut updates = Vec::new();
    events.iter().for_each(|event| history.apply(event.clone(), &mut updates));
    updates
}

fn plots() -> impl Strategy<Value = Plot> {
    use prop::collection::vec;
    vec(vec((vec(0..FATES, 0..4), any::<bool>()), 0..4), 1..4)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn each_turn_ends_once_after_its_usage_and_each_call_is_announced_once_before_its_result(plot in plots()) {
        let mut history = History::new(RunId("r".into()));
        let (mut announced, mut unfinished, mut frames) = (BTreeSet::new(), BTreeSet::new(), String::new());
        for update in fold(&mut history, &events(&plot)) {
            match update {
                ThreadUpdate::Call { id, .. } => prop_assert!(announced.insert(id.clone()) && unfinished.insert(id)),
                ThreadUpdate::Result { id, .. } => prop_assert!(unfinished.remove(&id)),
                ThreadUpdate::TurnStarted => frames.push('('),
                ThreadUpdate::UsageChanged if !frames.ends_with('u') => frames.push('u'),
                ThreadUpdate::TurnEnded(_) => frames.push(if unfinished.is_empty() { ')' } else { '!' }),
                _ => {}
            }
        }
        prop_assert_eq!((frames, history.turns.len()), ("(u)".repeat(plot.len()), plot.len()));
    }

    #[test]
    fn a_copy_goes_on_as_the_original_does(plot in plots(), split in any::<prop::sample::Index>()) {
        let events = events(&plot);
        let (before, after) = events.split_at(split.index(events.len()));
        let mut original = History::new(RunId("r".into()));
        fold(&mut original, before);
        let mut copy = original.committed();
        prop_assert_eq!(fold(&mut copy, after), fold(&mut original, after));
        prop_assert_eq!(copy.transcript(), original.transcript());
    }
}
