//! Each test gives a run a history and an input, and checks the events.

mod window;

use std::collections::BTreeMap;
use std::sync::Arc;

use lev_blueprint::tools::Policy;
use lev_protocol::{Answer, CallId, CallResult, CallStatus, MessageId, Prompt, RunId, Scope, Usage};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::run::{Phase, Progress};
use crate::*;

const BLUEPRINT: &str = "[stages.work]\navailable_tools = [\"read_file\", \"write_file\"]\nmax_iterations = 1000";
const WINDOW_TOKENS: u64 = 2000;

/// Plays the daemon's part, with every slot free.
struct Rig {
    run: Run,
    journal: Vec<Event>,
    steps: u64,
}

impl Rig {
    fn new(blueprint: &str, launch: Launch) -> Self {
        let blueprint = Arc::new(lev_blueprint::parse("test", blueprint).unwrap().0);
        let mut rig = Self { run: Run::new(RunId("r".into()), blueprint), journal: Vec::new(), steps: 0 };
        rig.record(rig.run.spawn(launch, &[]));
        rig
    }

    fn working() -> Self {
        let mut rig = Self::new(BLUEPRINT, Launch::default());
        rig.feed(message("The task.", Settings::default()));
        rig
    }

    fn tick(&mut self) -> Tick {
        self.steps += 1;
        Tick { now_ms: self.steps as i64 * 100_000, random: self.steps }
    }

    fn record(&mut self, events: Vec<Event>) {
        events.iter().for_each(|event| self.run.apply(event, 0));
        self.journal.extend(events);
    }

    fn handle(&mut self, input: Input) -> Vec<Event> {
        let tick = self.tick();
        self.run.handle(input, tick).unwrap_or_default()
    }

    fn feed(&mut self, input: Input) {
        let events = self.handle(input);
        self.record(events);
        for _ in 0..1000 {
            let tick = self.tick();
            let events = match self.run.advance(tick) {
                Step::Emit(events) => events,
                Step::Need(Need::ModelSlot) => self.handle(Input::ModelSlotGranted { tool_bytes: 400 }),
                Step::Need(Need::Review(call)) => {
                    self.handle(Input::Reviewed { call, review: Review::Action(Action::default()) })
                }
                Step::Need(Need::Admission(call)) => self.handle(Input::CallAdmitted { call }),
                Step::Need(Need::Opening) => {
                    let opening = Ok(opening(Settings::default()));
                    self.handle(Input::Reopened { opening, seeds: None, warnings: Vec::new() })
                }
                Step::Need(Need::Time { .. }) => Vec::new(),
                Step::Need(Need::Hiring | Need::Guest | Need::News { .. }) | Step::Wait => return,
            };
            self.record(events);
        }
        panic!("the run never comes to rest: {:?}", self.journal.last());
    }

    fn answer(&mut self, answer: Answer) {
        if let Some(request) = self.run.open_request().map(|request| request.id.clone()) {
            self.feed(Input::Answer { key: None, request, answer, by: "test".into() });
        }
    }

    fn restored(&self) -> Run {
        Run::restore(&self.run.snapshot().unwrap(), |_| Some(Arc::clone(&self.run.blueprint))).unwrap()
    }

    /// The run as a new daemon would load it.
    fn reloaded(&self) -> Run {
        let mut run = Run::new(self.run.id.clone(), Arc::clone(&self.run.blueprint));
        for event in &self.journal {
            run.apply(&serde_json::from_str(&serde_json::to_string(event).unwrap()).unwrap(), 0);
        }
        run
    }
}

fn opening(settings: Settings) -> Opening {
    let model = ModelChoice {
        provider: "p".into(),
        model: "m".into(),
        window_tokens: WINDOW_TOKENS,
        max_output_tokens: 500,
        is_output_limit_guessed: false,
        price: None,
    };
    let settings = Settings { model_attempts: 3, ..settings };
    Opening { settings, model, plan: ModelPlan::default(), tools: Vec::new() }
}

fn message(text: &str, settings: Settings) -> Input {
    let prompt = Prompt { text: text.into(), images: Vec::new() };
    Input::Message(Message { prompt, ..Message::default() }, Some(opening(settings)))
}

fn reply(tools: &[&str]) -> Input {
    let call = |tool: &&str| {
        Part::Call(ToolCall {
            id: CallId(0),
            wire_id: "same".into(),
            tool: (*tool).into(),
            arguments: String::new(),
            sealed: None,
        })
    };
    let parts = [Part::Text("Words.".into())].into_iter().chain(tools.iter().map(call)).collect();
    Input::Replied { reply: Reply { parts, stop: Stop::Finished }, usage: Usage::default() }
}

#[test]
fn a_restart_reports_a_started_write_and_retries_a_started_read() {
    let mut rig = Rig::working();
    rig.feed(reply(&["read_file", "write_file"]));
    assert_eq!(rig.handle(Input::Recover), [Event::CallInterrupted { call: CallId(1) }]);
    rig.feed(Input::CallReturned { call: CallId(1), result: CallResult::completed(""), sightings: Vec::new() });
    assert_eq!(rig.handle(Input::Recover), []);
    rig.answer(Answer::Approve { scope: Scope::Once });
    let events = rig.handle(Input::Recover);
    assert!(
        matches!(&events[..], [Event::CallFinished { call: CallId(2), result, .. }] if result.status == CallStatus::OutcomeUnknown)
    );
}

#[test]
fn a_restart_does_not_use_up_a_model_calls_tries() {
    let mut rig = Rig::working();
    (0..5).for_each(|_| rig.feed(Input::Recover));
    assert_eq!(rig.run.phase, Phase::Calling { message: MessageId(2), attempt: 6 });
}

#[test]
fn a_change_of_model_during_a_reply_costs_neither_room_nor_the_right_price() {
    let mut rig = Rig::working();
    let room = rig.run.room_bytes();
    let other = ModelChoice { model: "other".into(), ..opening(Settings::default()).model };
    rig.feed(Input::Configure { mode: None, model: Some(other) });
    let Input::Replied { reply, .. } = reply(&["read_file"]) else { unreachable!() };
    rig.feed(Input::Replied { reply, usage: Usage { prompt_tokens: 150, ..Usage::default() } });
    assert_eq!(rig.run.room_bytes(), room);
    assert!(rig.journal.iter().any(|event| matches!(event, Event::TokensUsed { model, .. } if model == "p/m")));
}

#[test]
fn time_without_a_daemon_does_not_make_a_stage_stuck() {
    let mut run = Rig::working().run;
    let abandoned = |counted| Event::ReplyAbandoned {
        message: MessageId(2),
        attempt: 1,
        reason: String::new(),
        retry_at_ms: None,
        counted,
    };
    let started = Event::ReplyStarted { message: MessageId(2), attempt: 2, estimate_tokens: 1, tool_bytes: 0 };
    // The daemon is away once between two calls, and once during a call.
    for (event, at_ms) in [(&abandoned(true), 7), (&started, 900_000), (&abandoned(false), 2_000_000)] {
        run.apply(event, at_ms);
    }
    assert_eq!(run.visit.worked_ms, 7);
}

#[test]
fn the_strictest_policy_wins_and_only_ask_is_lifted() {
    use Policy::{Allow, Ask, Deny};
    let policy = |user: Option<Policy>, wished: &str, yolo: bool, parent: Policy| {
        let entry =
            |policy: Option<Policy>| policy.map(|policy| ("write_file".to_owned(), policy)).into_iter().collect();
        let blueprint = format!("{BLUEPRINT}\n[tool_permissions]\nwrite_file = \"{wished}\"");
        let mut rig = Rig::new(&blueprint, Launch { yolo, ceiling: entry(Some(parent)), ..Launch::default() });
        rig.feed(message("Go.", Settings { permissions: entry(user), ..Settings::default() }));
        rig.run.policy("write_file")
    };
    assert_eq!(policy(None, "allow", false, Allow), Ask);
    assert_eq!(policy(Some(Allow), "allow", false, Allow), Allow);
    assert_eq!(policy(Some(Allow), "ask", false, Allow), Ask);
    assert_eq!(policy(Some(Ask), "ask", true, Allow), Allow);
    assert_eq!(policy(Some(Allow), "deny", true, Allow), Deny);
    assert_eq!(policy(Some(Deny), "allow", true, Allow), Deny);
    assert_eq!(policy(Some(Allow), "allow", false, Ask), Ask);
    assert_eq!(policy(Some(Allow), "allow", true, Deny), Deny);
}

#[test]
fn a_snapshot_tells_the_choice_to_finish_from_no_choice() {
    let mut rig = Rig::working();
    for route in [None, Some(None), Some(Some("work".to_owned()))] {
        rig.run.visit.route.clone_from(&route);
        assert_eq!(rig.restored().visit.route, route);
    }
}

fn act(rig: &mut Rig, action: u8, size: usize) {
    let started = rig.run.pending().iter().rfind(|it| it.progress == Progress::Started).map(|it| it.call.id);
    let failure = |kind| Input::ModelFailed(Failure::new(kind, "failed"));
    match action {
        0 => rig.feed(message("More.", Settings::default())),
        1 => rig.feed(Input::Cancel { partial: "x".repeat(size % 2) }),
        2 => rig.feed(Input::Pause),
        3 | 4 => rig.feed(Input::Resume),
        5 => {
            rig.run = rig.reloaded();
            rig.feed(Input::Recover);
        }
        6 => rig.feed(failure(
            [FailureKind::Transient { retry_after_ms: None }, FailureKind::Overflow, FailureKind::NeedsSetup][size % 3],
        )),
        7 if size.is_multiple_of(4) => rig.record(rig.run.break_down("broken")),
        7 => rig.feed(reply(&[])),
        8..12 => rig.feed(reply(&["read_file", "read_file", "write_file", "invented"][size % 3..])),
        12 => rig.answer(Answer::Deny { feedback: None, scope: Scope::Once }),
        13..16 => rig.answer(Answer::Approve { scope: Scope::Once }),
        _ => rig.feed(Input::CallReturned {
            call: started.unwrap_or(CallId(1)),
            result: CallResult::completed("é".repeat(size)),
            sightings: Vec::new(),
        }),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_course_of_events_keeps_the_promises(actions in prop::collection::vec((0..24u8, 0..4000usize), 1..120)) {
        let mut rig = Rig::working();
        for (action, size) in actions {
            act(&mut rig, action, size);
            if size % 16 == 0 {
                prop_assert_eq!(format!("{:?}", rig.restored()), format!("{:?}", rig.run));
            }
            if let Phase::Calling { .. } = rig.run.phase {
                let request = rig.run.model_request().unwrap();
                prop_assert!(matches!(&*request.entries[0], Entry::User(task) if task.text == "The task."));
                prop_assert!(request.entries.iter().filter_map(|it| it.exchange()).flat_map(|it| &it.results).all(Option::is_some));
                prop_assert!(rig.run.measure(400).estimate_tokens() <= WINDOW_TOKENS);
            }
        }
        rig.feed(Input::Cancel { partial: String::new() });
        rig.feed(Input::Recover);
        prop_assert!(rig.run.status().0.is_finished());
        prop_assert_eq!(format!("{:?}", rig.reloaded()), format!("{:?}", rig.run));

        let (mut stories, mut unread, mut paused) = (BTreeMap::<CallId, String>::new(), 0, false);
        for event in &rig.journal {
            let mut tell = |call: &CallId, letter| stories.entry(*call).or_default().push(letter);
            match event {
                Event::ReplyReceived { reply, .. } => reply.calls().for_each(|call| tell(&call.id, call.tool.chars().next().unwrap())),
                Event::RequestSettled { call, settlement, .. } if settlement.to_string().starts_with("approved") => tell(call, 'A'),
                Event::CallStarted { call, .. } => tell(call, if paused { '!' } else { 'S' }),
                Event::CallFinished { call, .. } => tell(call, 'F'),
                Event::MessageQueued { .. } => unread += 1,
                Event::MessageDelivered { .. } => unread -= 1,
                Event::ReplyStarted { .. } => prop_assert!(unread == 0 && !paused),
                Event::Paused { .. } => paused = true,
                Event::Resumed | Event::TurnEnded { .. } => paused = false,
                _ => {}
            }
        }
        // A write starts at most once and only when approved, a read as often as it must, and each ends once.
        for story in stories.values() {
            prop_assert!(["wF", "wAF", "wASF", "iF"].contains(&&**story) || story.replace('S', "") == "rF", "{}", story);
        }
        prop_assert_eq!(unread, rig.run.inbox.len());
    }
}
