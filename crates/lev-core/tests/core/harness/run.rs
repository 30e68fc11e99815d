//! Drives a run as the daemon does, and shows what can be seen of it from outside.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use lev_blueprint::Blueprint;
use lev_core::{Effect, Event, HostVerdict, Input, JobRequest, Launch, Need, Review, Run, Step, Tick, TurnSetup};
use lev_protocol::{CallId, Error, Grant, Inspection, RequestId, RunId, RunSummary};
use serde_json::{Value, json};

use super::lines::{brief_line, full_line, line};
use super::setup::from_stored;
use super::{Call, Setup, TestInput, host, rules_read, with};

/// The size of the tools' definitions in every model call.
pub const TOOL_BYTES: usize = 400;

/// A run with its journal and a clock, which starts at 0 and moves only by [`super::wait_ms`].
///
/// After each input it grants slots and reviews calls until the run waits for something else.
pub struct TestRun {
    setup: Setup,
    blueprint: Arc<Blueprint>,
    run: Run,
    /// Each event in its stored form, with its time.
    journal: Vec<(i64, Value)>,
    now_ms: i64,
    requests: Vec<(CallId, RequestId)>,
    settled: BTreeSet<String>,
    reviews: BTreeMap<CallId, Review>,
    are_slots_free: bool,
}

/// What followed from an input.
struct Consequences {
    events: Vec<Value>,
    /// The input's refusal, or what the run now needs.
    last_line: Option<String>,
}

/// The request that goes to the model.
pub struct Prompt {
    pub model: String,
    pub system: String,
    /// The start of `system` that the provider is to cache.
    pub steady_system: String,
    pub messages: Vec<String>,
    pub may_call_tools: bool,
    pub temperature: Option<f64>,
    pub max_output_tokens: u64,
    /// Without the tools' definitions.
    pub estimate_tokens: u64,
    pub calls_without_result: usize,
}

impl TestRun {
    fn empty(id: &str, setup: Setup) -> Self {
        let blueprint = setup.load_blueprint();
        Self {
            run: Run::new(RunId(id.into()), Arc::clone(&blueprint)),
            setup,
            blueprint,
            journal: Vec::new(),
            now_ms: 0,
            requests: Vec::new(),
            settled: BTreeSet::new(),
            reviews: BTreeMap::new(),
            are_slots_free: true,
        }
    }

    pub(super) fn spawn(setup: Setup) -> Self {
        let mut this = Self::empty("run", setup);
        let events = this.run.spawn(from_stored(&this.setup.launch), &this.setup.seeds);
        this.record(events);
        this.feed(rules_read(this.setup.ruleset.clone()));
        this
    }

    /// Adds an input to the history. The run must accept it.
    #[track_caller]
    pub fn feed(&mut self, input: impl Into<TestInput>) -> &mut Self {
        let events = self.handle(input.into()).expect("the run refuses an input of its history");
        self.record(events);
        self.advance();
        self
    }

    /// Adds an input to the history, unless the run refuses it.
    pub fn try_feed(&mut self, input: impl Into<TestInput>) {
        self.consequences_of(input.into());
    }

    /// Checks the events that follow from an input, less the bookkeeping, and then what the run needs.
    #[track_caller]
    pub fn check(&mut self, input: impl Into<TestInput>, expected: &[&str]) -> &mut Self {
        let consequences = self.consequences_of(input.into());
        let mut lines: Vec<String> = consequences.events.iter().filter_map(brief_line).collect();
        lines.extend(consequences.last_line);
        assert_eq!(lines, expected);
        self.check_reloads();
        self
    }

    /// As [`Self::check`], with every event and every field.
    #[track_caller]
    pub fn check_in_full(&mut self, input: impl Into<TestInput>, expected: &[&str]) -> &mut Self {
        let consequences = self.consequences_of(input.into());
        let mut lines: Vec<String> = consequences.events.iter().map(full_line).collect();
        lines.extend(consequences.last_line);
        assert_eq!(lines, expected);
        self.check_reloads();
        self
    }

    /// Checks what the daemon is to do once the events that follow from an input are stored.
    #[track_caller]
    pub fn check_effects(&mut self, input: impl Into<TestInput>, expected: &[&str]) -> &mut Self {
        let stored = self.consequences_of(input.into()).events;
        let events: Vec<Event> = serde_json::from_value(stored.into()).unwrap();
        let effects: Vec<String> = self.run.effects(&events).iter().map(effect_line).collect();
        assert_eq!(effects, expected);
        self
    }

    /// Checks the messages of the model call that is under way.
    #[track_caller]
    pub fn check_messages(&mut self, expected: &[&str]) -> &mut Self {
        assert_eq!(self.prompt().messages, expected);
        self
    }

    /// Checks that the journal, and a snapshot, each give the state that the run has.
    #[track_caller]
    pub fn check_reloads(&self) {
        let state = format!("{:?}", self.run);
        assert_eq!(format!("{:?}", self.replayed()), state, "the journal gives another state");
        if let Some(restored) = self.restored() {
            assert_eq!(format!("{restored:?}"), state, "the snapshot gives another state");
        }
    }

    /// What first becomes of a call: `runs`, `asks`, `asks, offering GRANTS`, or else its result or the input's error.
    pub fn verdict(&mut self, input: impl Into<TestInput>) -> String {
        let consequences = self.consequences_of(input.into());
        for event in &consequences.events {
            if event.get("call_started").is_some() {
                return "runs".into();
            }
            if let Some(finished) = event.get("call_finished") {
                return finished["result"]["text"].as_str().unwrap().into();
            }
            if let Some(request) = event.get("request_opened") {
                let Some(grants) = request.get("grants") else { return "asks".into() };
                let grants: Vec<Grant> = serde_json::from_value(grants.clone()).unwrap();
                let grants: Vec<String> = grants.iter().map(Grant::to_string).collect();
                return format!("asks, offering {}", grants.join(" and "));
            }
        }
        consequences.last_line.unwrap_or("nothing".into())
    }

    fn consequences_of(&mut self, input: TestInput) -> Consequences {
        let start = self.journal.len();
        let last_line = match self.handle(input) {
            Ok(events) => {
                self.record(events);
                self.advance()
            }
            Err(error) => Some(refusal_line(&error)),
        };
        Consequences { events: self.events().skip(start).cloned().collect(), last_line }
    }

    /// The random number is 0 until a request has been opened, which makes each backoff its shortest.
    fn tick(&self) -> Tick {
        Tick { now_ms: self.now_ms, random: self.requests.len() as u64 }
    }

    fn turn_setup(&self, settings: Value) -> TurnSetup {
        let model = match self.run.next_turns_model() {
            Some(model) => model.clone(),
            None => from_stored(&self.setup.model),
        };
        TurnSetup {
            settings: from_stored(&with(self.setup.settings.clone(), settings)),
            model,
            plan: from_stored(&self.setup.model_plan),
            mcp: serde_json::from_value(self.setup.mcp.clone()).unwrap(),
            guidance: Arc::new(from_stored(&self.setup.guidance)),
        }
    }

    fn handle(&mut self, input: TestInput) -> Result<Vec<Event>, Error> {
        let input = match input {
            TestInput::Complete(input) => *input,
            TestInput::Message(message) => Input::Message(*message, Some(self.turn_setup(json!({})))),
            TestInput::Compact => Input::Compact(Some(self.turn_setup(json!({})))),
            TestInput::Reopen { settings, seeds } => {
                Input::SetupRenewed { setup: Ok(self.turn_setup(settings)), seeds, warnings: Vec::new() }
            }
            TestInput::Reply { reply, usage, reviews } => {
                let numbers = self.summary().tool_calls + 1..;
                self.reviews.extend(numbers.map(CallId).zip(reviews));
                Input::Replied { reply, usage }
            }
            TestInput::Answer { call, answer } => {
                Input::Answer { key: None, request: self.request_to_answer(call), answer, by: "test".into() }
            }
            TestInput::Restart(found) => {
                self.run = self.replayed();
                Input::Recover(found)
            }
            TestInput::LoadSnapshot => {
                self.run = self.restored().unwrap();
                return Ok(Vec::new());
            }
            TestInput::BreakDown => Input::BrokeDown("a fault in lev".into()),
            TestInput::Wait { ms } => {
                self.now_ms += ms;
                return Ok(Vec::new());
            }
            TestInput::SetSlotsFree(are_free) => {
                self.are_slots_free = are_free;
                return Ok(Vec::new());
            }
        };
        self.run.handle(input, self.tick())
    }

    fn request_to_answer(&self, call: Option<u32>) -> RequestId {
        let mut newest = RequestId("none".into());
        let mut newest_open = None;
        for (asked, request) in &self.requests {
            if call.is_some_and(|call| asked.0 != call) {
                continue;
            }
            newest = request.clone();
            if !self.settled.contains(&request.to_string()) {
                newest_open = Some(request.clone());
            }
        }
        newest_open.unwrap_or(newest)
    }

    fn record(&mut self, events: Vec<Event>) {
        for event in events {
            self.run.apply(&event, self.now_ms);
            let stored = json!(event);
            if let Some(request) = stored.get("request_opened") {
                self.requests.push(serde_json::from_value(json!([request["call"], request["id"]])).unwrap());
            }
            if let Some(settled) = stored.get("request_settled") {
                self.settled.insert(settled["request"].as_str().unwrap().to_owned());
            }
            self.journal.push((self.now_ms, stored));
        }
    }

    /// Goes on until the run waits, and says what it needs then.
    fn advance(&mut self) -> Option<String> {
        for _ in 0..1000 {
            let input = match self.run.advance(self.tick()) {
                Step::Wait => return None,
                Step::Emit(events) => {
                    self.record(events);
                    continue;
                }
                Step::Need(need) => match self.meet(need) {
                    Ok(input) => input,
                    Err(unmet) => return Some(format!("needs {unmet}")),
                },
            };
            let events = self.run.handle(input, self.tick()).unwrap();
            self.record(events);
        }
        panic!("the run never comes to rest: {:?}", self.journal.last());
    }

    /// The input that meets a need, or else the need in words.
    fn meet(&self, need: Need) -> Result<Input, String> {
        match need {
            Need::Review(call) => Ok(Input::Reviewed { call, review: self.reviews[&call].clone() }),
            Need::ModelSlot if self.are_slots_free => Ok(Input::ModelSlotGranted { tool_bytes: TOOL_BYTES }),
            Need::Admission(call) if self.are_slots_free => Ok(Input::CallAdmitted { call }),
            Need::Check if self.are_slots_free => Ok(Input::CheckAdmitted),
            Need::Check => Err("a slot for the check".into()),
            Need::ModelSlot => Err("a slot for the model".into()),
            Need::Admission(call) => Err(format!("a slot for call {call}")),
            Need::Sandbox => Ok(Input::SandboxDescribed(from_stored(&self.setup.sandbox))),
            Need::Environment => Err("its environment".into()),
            Need::WorktreeSetup => Err("leave for the set-up command".into()),
            Need::JobsEnd => Err("its jobs to end".into()),
            Need::TurnSetup => Err("the config".into()),
            Need::Time { at_ms } => Err(format!("to wait {} ms", at_ms - self.now_ms)),
            Need::ChildSpawn => {
                let (_, assignments) = self.run.children_to_spawn().unwrap();
                let labels: Vec<&str> = assignments.iter().map(|assignment| assignment.label.as_str()).collect();
                Err(format!("children for {}", labels.join(", ")))
            }
            Need::ChildOutcomes { cancel } => {
                let children: Vec<&str> = self.run.children().awaited().map(RunId::as_str).collect();
                let verb = if cancel { "cancel" } else { "wait for" };
                Err(format!("to {verb} {}", children.join(", ")))
            }
            Need::AgentStart => Err("the agent".into()),
            Need::Hooks(trigger) => Ok(Input::HooksChosen { trigger, commands: vec!["check".into()] }),
        }
    }

    fn replayed(&self) -> Run {
        let mut run = Run::new(self.summary().run_id, Arc::clone(&self.blueprint));
        for (at_ms, stored) in &self.journal {
            run.apply(&serde_json::from_str(&stored.to_string()).unwrap(), *at_ms);
        }
        run
    }

    fn restored(&self) -> Option<Run> {
        let snapshot = self.run.snapshot()?;
        Some(Run::restore(&snapshot, |_| Some(Arc::clone(&self.blueprint))).unwrap())
    }
}

/// What can be seen of the run.
impl TestRun {
    /// The journal, with each event in its stored form.
    pub fn events(&self) -> impl DoubleEndedIterator<Item = &Value> {
        self.journal.iter().map(|(_, event)| event)
    }

    pub fn summary(&self) -> RunSummary {
        self.run.summary()
    }

    /// The status, and after a colon what the run waits on.
    pub fn status(&self) -> String {
        let summary = self.summary();
        match summary.waiting_on {
            Some(waiting) => format!("{}: {}", summary.status, json!(waiting.reason).as_str().unwrap()),
            None => summary.status.to_string(),
        }
    }

    pub fn inspect(&self) -> Inspection {
        self.run.inspect(true)
    }

    /// What a region holds, which the prompt may not show yet.
    pub fn region(&self, name: &str) -> String {
        let report = self.inspect().regions.into_iter().find(|region| region.name == name);
        report.unwrap().content.unwrap()
    }

    /// The names of the stages that the run has entered.
    pub fn path(&self) -> String {
        let inspection = self.inspect();
        let names: Vec<&str> = inspection.path.iter().map(|index| inspection.stages[*index].name.as_str()).collect();
        names.join(" ")
    }

    /// What the run's parent is told of it.
    pub fn outcome(&self) -> String {
        self.run.outcome().describe(&self.summary().run_id)
    }

    /// When a daemon that has only the journal must look at the run.
    pub fn wake_at_ms(&self) -> Option<i64> {
        self.run.wake_at_ms(self.tick())
    }

    pub fn offered_tools(&self) -> Vec<&str> {
        self.run.offered_tools()
    }

    pub fn max_result_bytes(&self, tool: &str) -> usize {
        self.run.max_result_bytes(tool)
    }

    /// The tool and the arguments with which the daemon carries a call out.
    pub fn carried_out_as(&self, call: u32) -> String {
        let call = self.run.clearance(CallId(call)).unwrap().call;
        format!("{} {}", call.tool, call.arguments)
    }

    pub fn runs_confined(&self, call: u32) -> bool {
        self.run.runs_confined(CallId(call))
    }

    pub fn runs_read_only(&self, call: u32) -> bool {
        self.run.runs_read_only(CallId(call))
    }

    pub fn has_cell(&self) -> bool {
        self.run.has_cell()
    }

    /// Whether the daemon is to keep the job of this name.
    pub fn holds_job(&self, name: &str) -> bool {
        self.run.holds_job(name.parse().unwrap())
    }

    pub fn has_room_for_job(&self) -> bool {
        self.run.has_room_for_job()
    }

    /// Whether a command in flight is to make way for a message.
    pub fn has_message_for_model(&self) -> bool {
        self.run.has_message_for_model()
    }

    /// What the daemon is to do for an open call of a tool for jobs.
    pub fn job_request(&self, call: u32) -> String {
        let JobRequest { job, action, read_bytes, wait, until } = self.run.job_request(CallId(call)).unwrap();
        format!("job {job}: {action:?}, from byte {read_bytes}, for {wait:?} or until {until:?}")
    }

    /// What becomes of a connection to this host: `allowed`, `undecided`, or the reason for its refusal.
    pub fn host_verdict(&self, name: &str) -> String {
        match self.run.host_verdict(&host(name)) {
            HostVerdict::Allowed => "allowed".into(),
            HostVerdict::Undecided => "undecided".into(),
            HostVerdict::Refused(why) => why,
        }
    }

    /// How much an open call is told that the model knows of the file `a`, which now has this version and length.
    pub fn knowledge(&self, call: u32, version: &str, length: usize) -> String {
        let seen_files = self.run.clearance(CallId(call)).unwrap().seen_files;
        format!("{:?}", seen_files.knowledge(&[], Path::new("/project/a"), version, length))
    }

    /// The permission mode in which another agent would be started.
    pub fn agent_access(&self) -> String {
        format!("{:?}", self.run.agent_access())
    }

    /// The line of another agent's output and the answers from which a new daemon goes on, and its time at work.
    pub fn agent_progress(&self) -> String {
        let progress = self.run.external().progress();
        format!("line {}, answers {:?}, {} ms", progress.read.line, progress.answers, progress.worked_ms)
    }

    pub fn agent_session(&self) -> Option<&str> {
        self.run.external().session()
    }

    /// What another agent would be started with.
    pub fn agent_prompt(&self) -> String {
        self.run.external().prompt()
    }

    /// What is in flight that may change files: its call, and its paths or `any`. It is empty if nothing is.
    pub fn file_work(&self) -> String {
        let Some(work) = self.run.file_work() else { return String::new() };
        let reach = if work.paths.is_some() { "its paths" } else { "any" };
        work.call.map_or(reach.into(), |call| format!("call {call}: {reach}"))
    }

    /// The name of the job of the hook that is running.
    pub fn running_hook(&self) -> Option<String> {
        self.run.running_hooks().map(|(_, jobs)| format!("hook-{}", jobs.start))
    }

    /// The policy that a call would meet, and after a colon the reasons.
    pub fn explain(&self, call: &Call) -> String {
        let (tool, action) = call.action();
        let explanation = self.run.explain(tool, action);
        format!("{}: {}", json!(explanation.policy).as_str().unwrap(), explanation.reasons.join("; "))
    }

    /// Whether a script may make this call.
    pub fn script_may(&self, call: &Call) -> Result<(), String> {
        let (tool, action) = call.action();
        self.run.rights(self.run.settings()).unasked(tool, action)
    }

    pub fn seed_may_run(&self, call: &Call) -> Result<(), String> {
        let (_, action) = call.action();
        self.run.rights(self.run.settings()).seed_command(action)
    }

    pub fn seed_may_read(&self) -> Result<(), String> {
        self.run.rights(self.run.settings()).seed_files()
    }

    /// `child`, as this run would start it by a tool.
    pub fn child(&self, mut child: Setup) -> Setup {
        let mut launch: Launch = from_stored(&child.launch);
        self.run.pass_rights_to_child(&mut launch);
        child.launch = json!(launch);
        child.seeds.extend(self.run.worker_seeds());
        child
    }

    /// `child`, as a command of this run would start it with `lev run`.
    pub fn child_of_command(&self, mut child: Setup) -> Setup {
        let mut launch: Launch = from_stored(&child.launch);
        self.run.restrict_child(&mut launch);
        child.launch = json!(launch);
        child
    }

    /// A fork of this run, before its first message. `None` if there is nothing to fork.
    pub fn fork(&self) -> Option<Self> {
        let state = self.run.fork_state()?;
        let mut fork = Self::empty("fork", self.setup.clone());
        let events = fork.run.spawn_fork(self.run.launch_of_fork(), &state);
        fork.record(events);
        Some(fork)
    }

    /// The stored form of the run's launch.
    pub fn launch(&self) -> &Value {
        &self.journal[0].1["spawned"]
    }

    /// The notifications for the run's events, with its present summary.
    pub fn notifications(&self, result: &str) -> Vec<Value> {
        let mut notifications = Vec::new();
        for (at_ms, stored) in &self.journal {
            let event: Event = serde_json::from_value(stored.clone()).unwrap();
            if let Some(notification) = event.notification("id".into(), *at_ms, &self.summary(), Some(result)) {
                notifications.push(json!(notification));
            }
        }
        notifications
    }

    /// The request of the model call that is under way.
    pub fn prompt(&self) -> Prompt {
        let request = self.run.model_request().unwrap();
        let entries: Vec<Value> = request.entries.iter().map(|entry| json!(entry)).collect();
        let results = entries.iter().filter_map(|entry| entry["Exchange"]["results"].as_array()).flatten();
        Prompt {
            model: request.model.model.clone(),
            steady_system: request.system[..request.steady_bytes].to_owned(),
            messages: entries.iter().map(transcribe).collect(),
            may_call_tools: request.may_call_tools,
            temperature: request.temperature,
            max_output_tokens: request.max_output_tokens,
            estimate_tokens: request.estimate_tokens(),
            calls_without_result: results.filter(|result| result.is_null()).count(),
            system: request.system,
        }
    }
}

impl Prompt {
    /// Whether a provider that has cached `earlier` can use all of it for this request.
    pub fn begins_with(&self, earlier: &Self) -> bool {
        let has_same_system = self.system == earlier.system && self.steady_system == earlier.steady_system;
        has_same_system && self.messages.starts_with(&earlier.messages)
    }

    /// What the system prompt shows under a region's name. It is empty if the region is not there.
    pub fn region(&self, name: &str) -> &str {
        let Some((_, rest)) = self.system.split_once(&format!("\n## {name}\n")) else { return "" };
        rest.split("\n\n## ").next().unwrap()
    }
}

/// What subscribers are told of a stored event, in its form on the wire.
pub fn published(stored: Value) -> Option<Value> {
    let event: Event = serde_json::from_value(stored).unwrap();
    event.published().map(|kind| json!(kind))
}

fn effect_line(effect: &Effect) -> String {
    match effect {
        Effect::CallModel { message, attempt } => {
            format!("call the model for message {}, attempt {attempt}", message.0)
        }
        Effect::CallTool { call } => format!("run call {call}"),
        Effect::ResumeCall { call } => format!("take up call {call}"),
        Effect::StartSetup => "start the set-up command".into(),
        Effect::SaveHost(host) => format!("save {host}"),
        Effect::SaveGrants(grants) => {
            format!("save {}", grants.iter().map(Grant::to_string).collect::<Vec<_>>().join(" and "))
        }
        Effect::RunHooks => "run the hooks".into(),
        Effect::RunCheck => "run the check".into(),
        Effect::ContactChild { call, child, request } => format!("for call {call}, ask {child}: {request:?}"),
        Effect::StopWork => "stop".into(),
        Effect::WakeParent(parent) => format!("wake {parent}"),
        Effect::RememberTrust { answer, by } => {
            format!("remember {} as {} by {by}", answer.subject.digest, answer.is_trusted)
        }
        Effect::StartAgent => "start the agent".into(),
        Effect::ResumeAgent => "take up the agent".into(),
        Effect::AnswerAgent { ask, refusal } => format!("answer {ask}: {}", refusal.as_deref().unwrap_or("yes")),
    }
}

fn refusal_line(error: &Error) -> String {
    let fields = json!({"code": error.code, "text": error.sentence()});
    line("refused", fields.as_object().unwrap().clone())
}

/// An entry of the conversation as text, from its stored form.
fn transcribe(entry: &Value) -> String {
    let text_of = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    if let Some(note) = entry.get("Note") {
        return text_of(note);
    }
    if let Some(prompt) = entry.get("User") {
        let image = if prompt.get("images").is_some() { " (image)" } else { "" };
        return format!("User: {}{image}", text_of(&prompt["text"]));
    }

    let exchange = &entry["Exchange"];
    let mut results = exchange["results"].as_array().unwrap().iter();
    let mut text = "Agent: ".to_owned();
    for part in exchange["reply"]["parts"].as_array().unwrap() {
        if let Some(call) = part.get("call") {
            let call = call.get("written").unwrap_or(call);
            let result = results.next().unwrap();
            text += &format!("\nCall: {} {}", text_of(&call["tool"]), text_of(&call["arguments"]));
            text += &format!("\nResult: {}", text_of(&result["text"]));
            if result.get("images").is_some() {
                text += " (image)";
            }
        } else if part.get("thinking").is_some() {
            text += "(reasoning) ";
        } else {
            text += &text_of(&part["text"]);
        }
    }
    text
}
