//! What holds for any course of events.

use std::collections::{BTreeMap, BTreeSet};

use lev_protocol::{CallResult, Scope};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::harness::*;

const WINDOW_TOKENS: u64 = 2000;
const HOOK_EVENTS: [&str; 6] =
    ["SessionStart", "UserPromptSubmit", "PreToolUse", "PermissionRequest", "PostToolUse", "Stop"];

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
        16..20 => calls([shell("serve").confined(), shell("rg x").confined().inspecting()][size % 2..].to_vec()),
        20 | 21 => {
            let job = any_job(run, size);
            calls([write_job(job, "x"), stop_job(job), read_job(job), read_job(job)][size % 4..].to_vec())
        }
        22 => job_ends(any_job(run, size)),
        23 => connects_to(["a.example", "b.example"][size % 2]),
        24 if Record::of(run).requests.values().all(|tool| tool == "reach_host") => approve_for(Scope::Always),
        24 => fatal_error(),
        25 => restart_finding_all(run),
        26 => restart_finding_reserved(&running_command(run)),
        27 | 28 => [setup_trusted(), setup_trusted(), setup_undecided(), setup_declined()][size % 4].clone(),
        _ if run.running_hook().is_some() => any_hook_output(size),
        _ => any_result(run, size),
    }
}

fn any_hook_output(size: usize) -> TestInput {
    match size % 12 {
        0 => hook_blocks("No."),
        1 => hook_asks("Sure?"),
        2 => hook_adds("Mind this."),
        3 => hook_halts("Enough."),
        4 => hook_is_interrupted(),
        _ => hook_passes(),
    }
}

/// A job that the run has had, or else the number of the set-up command.
fn any_job(run: &TestRun, size: usize) -> u32 {
    let started = run.events().filter_map(|event| event.get("job_started"));
    let newest: Vec<u32> = started.rev().take(2).map(|started| started["job"].as_u64().unwrap() as u32).collect();
    newest.get(size / 4 % 2).or(newest.first()).copied().unwrap_or(0)
}

/// The command that is in flight, or else the number of the set-up command.
fn running_command(run: &TestRun) -> String {
    let command = running_calls(run).into_iter().find(|call| run.carried_out_as(*call).starts_with("shell "));
    command.unwrap_or(0).to_string()
}

fn restart_finding_all(run: &TestRun) -> TestInput {
    let mut names: Vec<String> = run.summary().jobs.iter().map(|job| job.job.to_string()).collect();
    names.push(running_command(run));
    names.extend(run.running_hook());
    restart_finding(&names.iter().map(String::as_str).collect::<Vec<_>>())
}

/// What may come of the newest call that is running.
fn any_result(run: &TestRun, size: usize) -> TestInput {
    let Some(call) = running_calls(run).pop() else { return returns(1, "late") };
    let carried_out = run.carried_out_as(call);
    let (tool, arguments) = carried_out.split_once(' ').unwrap();
    if tool.ends_with("_job") {
        let job = serde_json::from_str::<Value>(arguments).unwrap()["job"].as_u64().unwrap() as u32;
        return if size.is_multiple_of(2) { has_read(call, job, size as u64) } else { has_read_end(call, job) };
    }
    match (tool, size % 4) {
        ("shell", 0 | 1) => goes_to_background(call),
        ("shell", 2) => outlasts_its_wait(call),
        _ => returns(call, &"é".repeat(size)),
    }
}

/// One of the things that a user, another agent or the daemon can do.
fn any_external_input(run: &TestRun, choice: u8, size: usize) -> TestInput {
    let starts = run.events().filter(|event| event["hosted"].get("started").is_some()).count();
    let job = format!("agent-{starts}");
    match choice {
        0 => message("More."),
        1 => [cancel(), pause()][size % 2].clone(),
        2 => resume(),
        3 => [restart(), restart_finding_reserved(&job), restart_finding_reserved("0")][size % 3].clone(),
        4 => restart_finding(&[&job, "0"]),
        5 => [setup_trusted(), setup_undecided(), job_ends(0), job_ends(0)][size % 4].clone(),
        6 => connects_to(["a.example", "b.example"][size % 2]),
        7 | 8 => [approve(), deny()][size % 2].clone(),
        9 => [agent_exits(), agent_stops_at_cost_limit(), agent_session("s1")][size % 3].clone(),
        10 => agent_asks(agent_command("make")),
        11 => agent_call_ends(CallResult::completed("built")),
        12 => [agent_streams("So"), agent_read_to(size as u64)][size % 2].clone(),
        _ => agent_ready(),
    }
}

/// What the journal says of the calls, the messages, the jobs and the requests. It checks each event as it is added.
#[derive(Default)]
struct Record {
    /// For each call, its tool and then a word for each thing that happened to it.
    calls: BTreeMap<u64, Vec<String>>,
    unread_messages: usize,
    is_paused: bool,
    is_cancelling: bool,
    launch: Value,
    /// The jobs that subscribers take to be running.
    jobs: BTreeSet<u64>,
    is_setup_due: bool,
    knows_sandbox: bool,
    /// The tool of each open request, by its id.
    requests: BTreeMap<String, Value>,
    /// What the hooks that are running are about.
    running_hooks: Option<Value>,
    /// The messages and the calls that hooks have been started for.
    hooked: BTreeSet<String>,
    /// A hook must pass each call before it starts.
    guards_calls: bool,
    passed_calls: BTreeSet<u64>,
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
        if *event == "cancel_requested" {
            self.is_cancelling = true;
        }
        if *event == "setup_skipped" {
            self.is_setup_due = false;
        }
        let Some((kind, fields)) = event.as_object().and_then(|event| event.iter().next()) else { return };
        self.add_job_event(kind, fields);
        self.add_request_event(kind, fields);
        match kind.as_str() {
            "spawned" => {
                self.launch = fields.clone();
                self.is_setup_due = fields.get("setup").is_some();
            }
            "sandbox_described" => self.knows_sandbox = true,
            "rules_changed" => self.guards_calls = fields["hooked"].to_string().contains("PreToolUse"),
            "hook" => self.add_hook_event(fields),
            "hosted" if fields.get("started").is_some() => self.check_may_start(),
            // Another agent acts before lev hears of it.
            "reply_started" | "call_started" if self.launch.get("via").is_some() => {}
            "call_proposed" if fields["read_only"] == true => self.note(&fields["call"], "read_only"),
            "call_interrupted" => self.note(&fields["call"], "interrupted"),
            "reply_received" => {
                for part in fields["reply"]["parts"].as_array().unwrap() {
                    if let Some(call) = part.get("call") {
                        self.note(&call["id"], call["tool"].as_str().unwrap());
                    }
                }
            }
            "request_settled" if fields["settlement"]["answer"]["type"] == "approve" && fields["call"] != 0 => {
                self.note(&fields["call"], "approved");
            }
            "call_started" => {
                self.check_may_start();
                let has_passed = self.passed_calls.contains(&fields["call"].as_u64().unwrap());
                assert!(has_passed || !self.guards_calls, "a call starts that no hook has passed");
                self.note(&fields["call"], "started");
            }
            "call_finished" => self.note(&fields["call"], "finished"),
            "message_queued" => self.unread_messages += 1,
            "message_delivered" | "message_rejected" => self.unread_messages -= 1,
            "reply_started" => {
                self.check_may_start();
                assert_eq!(self.unread_messages, 0);
            }
            "paused" => self.is_paused = true,
            "turn_ended" => {
                assert_eq!(self.running_hooks, None, "a hook outlasts its turn");
                self.is_paused = false;
                self.is_cancelling = false;
                self.knows_sandbox = false;
            }
            _ => {}
        }
    }

    fn add_hook_event(&mut self, record: &Value) {
        if let Some(started) = record.get("started") {
            let trigger = &started["trigger"];
            assert_eq!(self.running_hooks.replace(trigger.clone()), None, "two rounds of hooks run at once");
            let may_recur = *trigger == "stop" || trigger.get("session").is_some();
            assert!(self.hooked.insert(trigger.to_string()) || may_recur, "the hooks for {trigger} start twice");
        }
        if let Some(ended) = record.get("ended") {
            assert_eq!(self.running_hooks.take().as_ref(), Some(&ended["trigger"]));
            if ended["outcome"]["ruling"] != "deny" {
                self.passed_calls.extend(ended["trigger"]["before_call"].as_u64());
            }
        }
    }

    fn waits_for_host(&self) -> bool {
        self.requests.values().any(|tool| tool == "reach_host")
    }

    /// Checks what must hold when a model call, a tool call or another agent starts.
    fn check_may_start(&self) {
        assert!(!self.is_paused && !self.is_cancelling, "the run is held");
        assert!(!self.is_setup_due && !self.jobs.contains(&0), "the worktree is not ready");
        assert!(!self.waits_for_host(), "a host is undecided");
        assert_eq!(self.running_hooks, None, "hooks are running");
        assert!(self.knows_sandbox || self.launch["sandbox"] != true, "the run does not know its sandbox");
    }

    fn add_job_event(&mut self, kind: &str, fields: &Value) {
        let job = fields["job"].as_u64().unwrap_or_default();
        match kind {
            "job_started" => {
                assert!(self.jobs.insert(job), "job {job} starts twice");
                if job == 0 {
                    assert!(self.is_setup_due, "the set-up command starts again");
                    self.is_setup_due = false;
                }
            }
            "job_ended" => assert!(self.jobs.remove(&job), "job {job} ends twice"),
            "job_noted" | "job_closed" => assert!(!self.jobs.contains(&job), "job {job} has not ended"),
            "turn_ended" => {
                let keeps_jobs = self.launch["keep_jobs"] == true && fields["reason"] != "cancelled";
                assert!(keeps_jobs || self.jobs.is_empty(), "a job outlasts its turn");
            }
            _ => {}
        }
    }

    fn add_request_event(&mut self, kind: &str, fields: &Value) {
        match kind {
            "request_opened" => {
                assert!(fields["tool"] != "reach_host" || !self.waits_for_host(), "two hosts are asked about at once");
                self.requests.insert(fields["id"].to_string(), fields["tool"].clone());
            }
            "request_settled" => {
                assert!(self.requests.remove(&fields["request"].to_string()).is_some(), "a request is settled twice");
            }
            "turn_ended" => assert!(self.requests.is_empty(), "a request outlasts its turn"),
            _ => {}
        }
    }

    fn note(&mut self, call: &Value, word: &str) {
        self.calls.entry(call.as_u64().unwrap()).or_default().push(word.to_owned());
    }
}

/// What changes something starts at most once and only when approved, the rest as often as it must, and each call ends
/// once.
fn is_sound(words: &[String]) -> bool {
    let story = words[1..].join(" ");
    let without_repeats = story.replace("started interrupted ", "");
    // A hook can have a person asked about any call.
    let without_repeats = without_repeats.strip_prefix("approved ").unwrap_or(&without_repeats);
    let unasked = ["finished", "started finished"];
    let asked = ["finished", "approved finished", "approved started finished"];
    match words[0].as_str() {
        "read_file" | "read_job" | "stop_job" => unasked.contains(&without_repeats),
        "shell" if let Some(rest) = without_repeats.strip_prefix("read_only ") => unasked.contains(&rest),
        // A cancel has come before its job had started.
        "shell" if story == "approved started interrupted finished" => true,
        "shell" | "write_file" | "write_job" => asked.contains(&story.as_str()),
        _ => story == "finished",
    }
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

/// Whether the event takes something out of the prompt, moves it elsewhere, or begins another visit.
fn is_trim(event: &Value) -> bool {
    let kinds = [
        "context_trimmed",
        "item_cut",
        "kept_messages_dropped",
        "result_routed",
        "results_cleared",
        "stage_entered",
        "route_answered",
        "summarised",
    ];
    *event == "prompt_renewed" || kinds.iter().any(|kind| event.get(kind).is_some())
}

/// The size from the request's own text, not from the run's estimate.
fn request_tokens(prompt: &Prompt) -> u64 {
    let tool_bytes = if is_summary(prompt) { 0 } else { TOOL_BYTES };
    let message_bytes: usize = prompt.messages.iter().map(String::len).sum();
    (prompt.system.len() + message_bytes + tool_bytes).div_ceil(4) as u64
}

proptest! {
    #![proptest_config(config(192))]

    #[test]
    fn any_course_of_events_keeps_the_promises(
        sandbox: bool,
        keep_jobs: bool,
        has_setup in prop::bool::weighted(0.2),
        hooks in prop::option::of(prop::sample::subsequence(&HOOK_EVENTS, 1..=6)),
        timeout_secs in prop::option::weighted(0.3, Just(450)),
        steps in prop::collection::vec((0..42u8, 0..4000usize), 1..200),
    ) {
        let text = r#"
            [stages.work]
            available_tools = ["read_file", "write_file", "shell"]
            max_iterations = 1000"#;
        let mut setup = nudging_blueprint(text)
            .window(WINDOW_TOKENS)
            .launch(json!({"sandbox": sandbox, "keep_jobs": keep_jobs}))
            .settings(json!({"interaction_timeout_secs": timeout_secs}));
        if has_setup {
            setup = setup.with_setup_command();
        }
        if let Some(events) = &hooks {
            setup = setup.hooks(events);
        }
        let mut run = setup.start();
        for (choice, size) in steps {
            let input = any_input(&run, choice, size);
            give(&mut run, input);
            if size % 16 == 0 {
                run.check_reloads();
                let listed: BTreeSet<u64> = run.summary().jobs.iter().map(|job| job.job.0.into()).collect();
                prop_assert!(listed.iter().all(|job| run.holds_job(&job.to_string())));
                prop_assert_eq!(listed, Record::of(&run).jobs);
            }
            if is_calling_the_model(&run) {
                let prompt = run.prompt();
                let has_rejection = run.events().any(|event| event.get("message_rejected").is_some());
                prop_assert!(prompt.messages[0] == "User: The task." || has_rejection);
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
        give(&mut run, setup_declined());
        while run.running_hook().is_some() {
            give(&mut run, hook_passes());
        }
        prop_assert_eq!(Record::of(&run).unread_messages, 0);
    }

    #[test]
    fn any_course_of_another_agents_turns_keeps_the_promises(
        has_setup: bool,
        timeout_secs in prop::option::weighted(0.3, Just(450)),
        steps in prop::collection::vec((0..15u8, 0..4000usize), 1..100),
    ) {
        let mut setup = external_agent().sandboxed().settings(json!({"interaction_timeout_secs": timeout_secs}));
        if has_setup {
            setup = setup.with_setup_command();
        }
        let mut run = setup.start();
        for (choice, size) in steps {
            let input = any_external_input(&run, choice, size);
            give(&mut run, input);
        }

        give(&mut run, cancel());
        give(&mut run, restart());
        prop_assert!(run.summary().status.is_finished());
        run.check_reloads();
        for words in Record::of(&run).calls.values() {
            prop_assert_eq!(words.iter().filter(|word| *word == "finished").count(), 1, "{:?}", words);
        }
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
        let mut last_sent: Option<(Prompt, usize)> = None;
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
                let is_shown = |text: &&str| prompt.system.contains(text) || prompt.messages.concat().contains(text);
                prop_assert!(pinned_texts(&run).iter().all(is_shown));
                prop_assert_eq!(prompt.calls_without_result, 0);
                if let Some((earlier, events)) = &last_sent {
                    prop_assert!(prompt.begins_with(earlier) || run.events().skip(*events).any(is_trim));
                }
                last_sent = Some((prompt, run.events().count()));
            }
        }
        run.check_reloads();
    }
}
