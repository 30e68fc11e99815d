//! Whatever a model writes and its tools return, each request fits the window and keeps what is pinned.

use serde_json::json;

use super::*;

/// The budgets add up to far more than the window.
const REGIONS: &str = r#"
    [context.regions]
    pin = { kind = "pinned", budget = "60%" }
    seeded = { kind = "pinned", budget = "5%" }
    temp = { kind = "temporary", budget = "50%" }
    scratch = { kind = "clearable", budget = "40%" }
    code = { kind = "compacting", budget = "60%" }
    history = { kind = "compact_history", source_region = "code", budget = "10%" }
    notes = { kind = "compacting", budget = "30%" }
    log = { kind = "sliding_window", max_items = 3, budget = "30%", strategy = "compact", compact_count = 2 }
    map = { kind = "hashmap", budget = "30%", max_entries = 2 }
    conversation = { kind = "sliding_window", max_items = 12, budget = "70%", strategy = "STRATEGY" }
    [stages.one]
    available_tools = ["context_write", "context_append", "read_file", "grep", "glob"]
    max_iterations = 1000
    nudge = { enabled = false }
    tool_routing = { default_region = "conversation", overrides = { grep = "code", glob = "temp" } }
    transitions = { two = { transform = "compact" } }
    [stages.two]
    available_tools = ["context_write", "context_append", "read_file", "grep", "glob"]
    max_iterations = 1000
    nudge = { enabled = false }
    allow_complete = true
    tool_routing = { default_region = "scratch", overrides = { grep = "pin" } }
    transitions = { one = { transform = "clear" } }"#;
const WRITABLE: [&str; 7] = ["pin", "temp", "scratch", "code", "notes", "log", "map"];

fn replying(parts: Vec<Part>) -> Input {
    Input::Replied { reply: Reply { parts, stop: Stop::Finished }, usage: Usage::default() }
}

fn calling(tool: &str, arguments: &serde_json::Value) -> Part {
    let (tool, arguments) = (tool.into(), arguments.to_string());
    Part::Call(ToolCall { id: CallId(0), wire_id: String::new(), tool, arguments, sealed: None })
}

/// What a well-behaved provider could do next: a reply is never longer than was asked for.
fn act(rig: &mut Rig, step: usize, action: usize, size: usize) {
    if let Some(started) = rig.run.pending().iter().find(|it| it.progress == Progress::Started) {
        return rig.feed(Input::CallReturned {
            call: started.call.id,
            result: CallResult::completed("é".repeat(size)),
            sightings: Vec::new(),
        });
    }
    if rig.run.is_between_turns() {
        return rig.feed(message("More.", Settings::default()));
    }
    let request = rig.run.model_request().unwrap();
    let text = format!("<{step}>{}", "w".repeat(size.min(request.max_output_tokens as usize * 4) / 2));
    let write = |tool, region: &str| {
        let key = (region == "map").then(|| (size % 3).to_string());
        vec![calling(tool, &json!({"region": region, "content": text, "key": key}))]
    };
    rig.feed(match action {
        0 if rig.run.summary.is_some() => Input::ModelFailed(Failure::new(FailureKind::Fatal, "no summary")),
        _ if !request.may_call_tools => replying(vec![Part::Text(format!("one\n{text}"))]),
        0..7 => replying(write("context_append", WRITABLE[action])),
        7 => replying(write("context_write", WRITABLE[size % 7])),
        8..13 => replying(["read_file", "grep", "glob"][size % 3..].iter().map(|it| calling(it, &json!({}))).collect()),
        13 => Input::Compact(None),
        _ => replying(vec![Part::Text(text)]),
    });
}

/// What the events say that the region `pin` was given and still has.
fn pinned(journal: &[Event]) -> Vec<&str> {
    let mut texts = Vec::new();
    for event in journal {
        if let Event::RegionWritten { region, text, replaces, .. } = event
            && region == "pin"
        {
            texts.retain(|_| !replaces);
            texts.push(&**text);
        }
    }
    texts
}

/// From the request itself, not from the run's own measure.
fn request_tokens(request: &ModelRequest<'_>, tool_bytes: usize) -> u64 {
    let entries: usize = request.entries.iter().map(|entry| crate::context::compaction::transcribe(entry).len()).sum();
    (request.system.len() + entries + tool_bytes).div_ceil(4) as u64
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 192, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_writes_results_and_summaries_give_a_request_that_fits_with_pins_intact_and_calls_paired(
        summarises: bool,
        strategy in prop::sample::select(&["per_item", "bulk", "compact"]),
        actions in prop::collection::vec((0..15usize, 0..5000usize), 1..150),
    ) {
        let compaction = if summarises { "[compaction]" } else { "" };
        let mut rig = Rig::new(&format!("{compaction}{}", REGIONS.replace("STRATEGY", strategy)), Launch::default());
        rig.record(vec![Event::RegionSeeded { region: "seeded".into(), text: "The seed.".into() }]);
        rig.feed(message("The task.", Settings::default()));
        for (step, (action, size)) in actions.into_iter().enumerate() {
            act(&mut rig, step, action, size);
            prop_assert_eq!(rig.run.summary().error, None);
            let Phase::Calling { .. } = rig.run.phase else { continue };
            let request = rig.run.model_request().unwrap();
            let tool_bytes = if rig.run.summary.is_some() { 0 } else { 400 };
            prop_assert!(request_tokens(&request, tool_bytes) + request.max_output_tokens <= WINDOW_TOKENS);
            if rig.run.summary.is_none() {
                prop_assert!(matches!(&*request.entries[0], Entry::User(task) if task.text == "The task."));
                prop_assert!(pinned(&rig.journal).iter().chain(&["The seed."]).all(|text| request.system.contains(text)));
                for exchange in request.entries.iter().filter_map(|entry| entry.exchange()) {
                    prop_assert_eq!(exchange.answered_calls().count(), exchange.reply.calls().count());
                }
            }
        }
        prop_assert_eq!(format!("{:?}", rig.reloaded()), format!("{:?}", rig.run));
    }
}
