//! What holds for any course of events.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::harness::*;

const WINDOW_TOKENS: u64 = 2000;

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Gives the input if the run takes it, and then the config and the time that the run may need.
fn give(run: &mut TestRun, input: impl Into<TestInput>) {
    run.try_feed(input);
    run.feed(reopen(json!({})));
    run.feed(wait_ms(100_000));
}

fn is_calling_the_model(run: &TestRun) -> bool {
    let ends_a_call = ["reply_received", "reply_abandoned", "tokens_used"];
    for event in run.events().rev() {
        if event.get("reply_started").is_some() {
            return true;
        }
        if ends_a_call.iter().any(|kind| event.get(kind).is_some()) {
            return false;
        }
    }
    false
}

/// The calls that have started and have no result, oldest first.
fn running_calls(run: &TestRun) -> Vec<u32> {
    let mut running = Vec::new();
    for event in run.events() {
        if let Some(started) = event.get("call_started") {
            running.push(started["call"].as_u64().unwrap() as u32);
        } else if let Some(ended) = event.get("call_finished").or(event.get("call_interrupted")) {
            running.retain(|call| ended["call"] != *call);
        }
    }
    running
}

/// One of the things that a user, a model, a tool or the daemon can do.
fn any_input(run: &TestRun, choice: u8, size: usize) -> TestInput {
    match choice {
        0 => message("More."),
        1 => cancel_after(&"x".repeat(size % 2)),
        2 => pause(),
        3 | 4 => resume(),
        5 => restart(),
        6 => [overloaded(), prompt_too_long(), no_credit()][size % 3].clone(),
        7 if size.is_multiple_of(4) => break_down(),
        7 => say("Words."),
        8..12 => {
            let names = &["read_file", "read_file", "write_file", "invented"][size % 3..];
            calls(names.iter().map(|name| tool(name).with_raw_arguments("").with_wire_id("same"))).with_text("Words.")
        }
        12 => deny(),
        13..16 => approve(),
        _ => returns(running_calls(run).pop().unwrap_or(1), &"é".repeat(size)),
    }
}

/// What the journal says of the calls and the messages.
#[derive(Default)]
struct Record {
    /// For each call, its tool and then a word for each thing that happened to it.
    calls: BTreeMap<u64, Vec<String>>,
    unread_messages: usize,
    is_paused: bool,
}

impl Record {
    fn of(run: &TestRun) -> Self {
        let mut record = Self::default();
        for event in run.events() {
            record.add(event);
        }
        record
    }

    fn add(&mut self, event: &Value) {
        if *event == "resumed" {
            self.is_paused = false;
        }
        let Some((kind, fields)) = event.as_object().and_then(|event| event.iter().next()) else { return };
        match kind.as_str() {
            "reply_received" => {
                for part in fields["reply"]["parts"].as_array().unwrap() {
                    if let Some(call) = part.get("call") {
                        self.note(&call["id"], call["tool"].as_str().unwrap());
                    }
                }
            }
            "request_settled" if fields["settlement"]["answer"]["type"] == "approve" => {
                self.note(&fields["call"], "approved");
            }
            "call_started" => {
                assert!(!self.is_paused, "a call starts in a paused run");
                self.note(&fields["call"], "started");
            }
            "call_finished" => self.note(&fields["call"], "finished"),
            "message_queued" => self.unread_messages += 1,
            "message_delivered" => self.unread_messages -= 1,
            "reply_started" => assert!(self.unread_messages == 0 && !self.is_paused),
            "paused" => self.is_paused = true,
            "turn_ended" => self.is_paused = false,
            _ => {}
        }
    }

    fn note(&mut self, call: &Value, word: &str) {
        self.calls.entry(call.as_u64().unwrap()).or_default().push(word.to_owned());
    }
}

/// A write starts at most once and only when approved, a read as often as it must, and each call ends once.
fn is_sound(words: &[String]) -> bool {
    let story = words.join(" ");
    let sound = [
        "write_file finished",
        "write_file approved finished",
        "write_file approved started finished",
        "invented finished",
    ];
    sound.contains(&story.as_str()) || story.replace(" started", "") == "read_file finished"
}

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
    tool_routing = { default_region = "conversation", overrides = { grep = "code", glob = "temp" } }
    transitions = { two = { transform = "compact" } }
    [stages.two]
    available_tools = ["context_write", "context_append", "read_file", "grep", "glob"]
    max_iterations = 1000
    allow_complete = true
    tool_routing = { default_region = "scratch", overrides = { grep = "pin" } }
    transitions = { one = { transform = "clear" } }"#;
const WRITABLE: [&str; 7] = ["pin", "temp", "scratch", "code", "notes", "log", "map"];

fn is_summary(prompt: &Prompt) -> bool {
    prompt.system.starts_with("You condense the working notes")
}

/// What a well-behaved provider or tool could do next. A reply is never longer than was asked for.
fn well_behaved_input(run: &TestRun, step: usize, choice: usize, size: usize) -> TestInput {
    if let Some(call) = running_calls(run).first() {
        return returns(*call, &"é".repeat(size));
    }
    if run.summary().status.is_finished() {
        return message("More.");
    }

    let prompt = run.prompt();
    let text = format!("<{step}>{}", "w".repeat(size.min(prompt.max_output_tokens as usize * 4) / 2));
    let write_to = |tool, region: &str| {
        let key = if region == "map" { Some((size % 3).to_string()) } else { None };
        calls([call(tool, json!({"region": region, "content": text, "key": key}))])
    };
    match choice {
        0 if is_summary(&prompt) => fatal_error(),
        _ if !prompt.may_call_tools => say(&format!("one\n{text}")),
        0..7 => write_to("context_append", WRITABLE[choice]),
        7 => write_to("context_write", WRITABLE[size % 7]),
        8..13 => calls(["read_file", "grep", "glob"][size % 3..].iter().map(|name| tool(name))),
        13 => compact(),
        _ => say(&text),
    }
}

/// What the events say that the region `pin` was given and still has.
fn pinned_texts(run: &TestRun) -> Vec<&str> {
    let mut texts = Vec::new();
    for written in run.events().filter_map(|event| event.get("region_written")) {
        if written["region"] != "pin" {
            continue;
        }
        if written["replaces"] == true {
            texts.clear();
        }
        texts.push(written["text"].as_str().unwrap());
    }
    texts
}

/// The size from the request's own text, not from the run's estimate.
fn request_tokens(prompt: &Prompt) -> u64 {
    let tool_bytes = if is_summary(prompt) { 0 } else { TOOL_BYTES };
    let message_bytes: usize = prompt.messages.iter().map(String::len).sum();
    (prompt.system.len() + message_bytes + tool_bytes).div_ceil(4) as u64
}

proptest! {
    #![proptest_config(config(128))]

    #[test]
    fn any_course_of_events_keeps_the_promises(steps in prop::collection::vec((0..24u8, 0..4000usize), 1..120)) {
        let text = "[stages.work]\navailable_tools = [\"read_file\", \"write_file\"]\nmax_iterations = 1000";
        let mut run = nudging_blueprint(text).window(WINDOW_TOKENS).start();
        for (choice, size) in steps {
            let input = any_input(&run, choice, size);
            give(&mut run, input);
            if size % 16 == 0 {
                run.check_reloads();
            }
            if is_calling_the_model(&run) {
                let prompt = run.prompt();
                prop_assert_eq!(&prompt.messages[0], "User: The task.");
                prop_assert_eq!(prompt.calls_without_result, 0);
                prop_assert!(prompt.estimate_tokens + TOOL_BYTES as u64 / 4 <= WINDOW_TOKENS);
            }
        }

        give(&mut run, cancel());
        give(&mut run, restart());
        prop_assert!(run.summary().status.is_finished());
        run.check_reloads();
        for words in Record::of(&run).calls.values() {
            prop_assert!(is_sound(words), "{:?}", words);
        }

        // The messages that are still unread are not lost: the next turn delivers each of them.
        give(&mut run, message("Last."));
        prop_assert_eq!(Record::of(&run).unread_messages, 0);
    }
}

proptest! {
    #![proptest_config(config(192))]

    #[test]
    fn any_writes_results_and_summaries_give_a_request_that_fits_with_pins_intact_and_calls_paired(
        summarises: bool,
        strategy in prop::sample::select(&["per_item", "bulk", "compact"]),
        steps in prop::collection::vec((0..15usize, 0..5000usize), 1..150),
    ) {
        let compaction = if summarises { "[compaction]" } else { "" };
        let text = format!("{compaction}{}", REGIONS.replace("STRATEGY", strategy));
        let mut run = blueprint(&text).window(WINDOW_TOKENS).seed("seeded", "The seed.").start();
        for (step, (choice, size)) in steps.into_iter().enumerate() {
            let input = well_behaved_input(&run, step, choice, size);
            run.feed(input);
            prop_assert_eq!(run.summary().error, None);
            if !is_calling_the_model(&run) {
                continue;
            }

            let prompt = run.prompt();
            prop_assert!(request_tokens(&prompt) + prompt.max_output_tokens <= WINDOW_TOKENS);
            if !is_summary(&prompt) {
                prop_assert_eq!(&prompt.messages[0], "User: The task.");
                prop_assert_eq!(prompt.region("seeded"), "The seed.");
                prop_assert!(pinned_texts(&run).iter().all(|text| prompt.system.contains(text)));
                prop_assert_eq!(prompt.calls_without_result, 0);
            }
        }
        run.check_reloads();
    }
}
