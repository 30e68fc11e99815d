//! Gas City, in both of its dialects.

use rustix::process::Signal;

use crate::harness::*;

fn gas_city(w: &World, flags: &[&str]) -> (Editor, String) {
    let mut host = Editor::start(w, flags);
    host.call("initialize", json!({"protocolVersion": 1, "clientInfo": {"name": "gc", "version": "1.0"}}));
    let session = host.new_session(w);
    (host, session)
}

#[test]
fn the_early_dialect_needs_no_version_or_folder_and_reads_text_elsewhere() {
    let w = World::with_replies([done()]);
    let mut host = Editor::start(&w, &[]);
    host.checks_schema = false;
    host.call("initialize", json!({"clientInfo": {"name": "gc", "version": "1.0"}}));
    let session = host.call("session/new", Value::Null)["result"]["sessionId"].as_str().unwrap().to_owned();
    let content = json!([{"type": "text"}, {"type": "text", "text": "Go."}]);
    host.about(&session, "session/prompt", json!({"messages": [{"role": "user", "content": content}]}));
    let read: Vec<_> = host.frames.iter().filter_map(|frame| frame["params"]["content"][0]["text"].as_str()).collect();
    assert_eq!((read, w.meta(&session)["workdir"].clone()), (vec!["All done."], json!(w.work)));
}

#[test]
fn text_comes_in_whole_lines_and_a_failure_comes_as_text_too() {
    let gate = Gate::default();
    let lines = vec![say("one "), say("line\nand "), gate.hold(), say("another")];
    let w = World::new(move |request| if request.number == 0 { lines.clone() } else { refuse(401, "no") });
    let (mut host, session) = gas_city(&w, &[]);
    let turns = [host.prompt(&session, "One."), host.prompt(&session, "Two.")];
    host.expect_text("one line");
    gate.open();
    let error = host.reply(&turns[1])["error"]["message"].as_str().unwrap().to_owned();
    let chunks: Vec<_> = host.updates("agent_message_chunk").iter().map(|it| it["content"]["text"].clone()).collect();
    assert_eq!(chunks, ["one line", "and another", &format!("Error: {error}")]);
}

#[test]
fn a_long_wait_shows_signs_of_life() {
    let w = World::with_replies([vec![write("a")]]);
    let (mut host, session) = gas_city(&w, &[]);
    host.prompt(&session, "Go.");
    // The harness waits 30 s at most.
    host.expect(|frame| frame["params"]["update"]["updatedAt"].is_string());
    assert_has(&host.text(), "lev respond");
}

#[test]
fn sigint_cancels_the_turn_and_keeps_the_bridge() {
    let w = World::with_replies([vec![shell("echo $$ > pid; sleep 60")], done()]);
    let (mut host, session) = gas_city(&w, &["--yolo"]);
    let turn = host.prompt(&session, "One.");
    w.pid();
    host.process.signal(Signal::INT);
    assert_eq!([host.stop_reason(&turn), host.turn(&session, "Two.")], ["cancelled", "end_turn"]);
}

#[test]
fn closing_the_input_or_sigterm_pauses_the_run() {
    let w = World::with_replies([vec![Gate::default().hold()]]);
    for (calls, by_signal) in [(1, false), (2, true)] {
        let (mut host, session) = gas_city(&w, &[]);
        host.prompt(&session, "Go.");
        w.model.wait_for(calls);
        if by_signal {
            host.process.signal(Signal::TERM);
        } else {
            host.process.0.stdin.take();
        }
        assert_eq!((host.process.exit_code(), w.meta(&session)["status"].clone()), (Some(0), json!("paused")));
    }
}

/// Which of gc's dialects a [`City`] speaks.
#[derive(Clone, Copy, PartialEq)]
enum Release {
    April,
    Newer,
    /// It sends `clientCapabilities`, and holds a permission request for an operator.
    WithCapabilities,
}

type Variables<'a> = &'a [(&'a str, &'a str)];

/// One start of a gc session, as gc plays it.
struct City {
    bridge: Editor,
    session: String,
    release: Release,
}

impl City {
    /// `start` counts gc's starts of the session `gc-7`. `changed` replaces variables.
    fn start(w: &World, release: Release, start: u32, changed: Variables, flags: &[&str]) -> Self {
        let epoch = start.to_string();
        let token = format!("start-{start}");
        let variables = [
            ("GC_CITY", "/cities/one"),
            ("GC_AGENT", "worker"),
            ("GC_SESSION_NAME", "worker"),
            ("GC_SESSION_ID", "gc-7"),
            ("GC_CONTINUATION_EPOCH", "1"),
            ("GC_RUNTIME_EPOCH", &epoch),
            ("GC_INSTANCE_TOKEN", &token),
        ];
        let mut bridge = Editor::start_with(w, &[&variables, changed].concat(), flags);
        bridge.checks_schema = release != Release::April;
        let mut hello = json!({"clientInfo": {"name": "gc", "version": "1.0"}});
        let mut params = Value::Null;
        if release != Release::April {
            hello["protocolVersion"] = json!(1);
            params = json!({"cwd": w.work, "mcpServers": []});
        }
        if release == Release::WithCapabilities {
            let files = json!({"readTextFile": false, "writeTextFile": false});
            hello["clientCapabilities"] = json!({"fs": files, "terminal": false});
        }
        bridge.call("initialize", hello);
        bridge.send(json!({"method": "initialized"}));
        let session = bridge.call("session/new", params)["result"]["sessionId"].as_str().unwrap().to_owned();
        Self { bridge, session, release }
    }

    fn nudge(&mut self, text: &str) -> Value {
        if self.release != Release::April {
            return self.bridge.prompt(&self.session, text);
        }
        let messages = json!([{"role": "user", "content": [{"type": "text", "text": text}]}]);
        self.bridge.request("session/prompt", json!({"sessionId": self.session, "messages": messages}))
    }

    fn turn(&mut self, text: &str) {
        let turn = self.nudge(text);
        assert_eq!(self.bridge.stop_reason(&turn), "end_turn");
    }

    /// gc's buffer: each text starts a line, and is split at every newline.
    fn peek(&self) -> Vec<String> {
        let mut texts = Vec::new();
        for params in self.bridge.frames.iter().map(|frame| &frame["params"]) {
            let update = &params["update"];
            if self.release == Release::April {
                texts.extend(params["content"][0]["text"].as_str().map(str::to_owned));
            } else if update["toolCallId"].is_string() {
                texts.extend(update["title"].as_str().map(|title| format!("[tool: {title}]")));
                texts.extend(update["content"][0]["content"]["text"].as_str().map(str::to_owned));
            } else {
                texts.extend(update["content"]["text"].as_str().map(str::to_owned));
            }
        }
        texts.iter().flat_map(|text| text.split('\n')).map(str::to_owned).collect()
    }

    fn kill(mut self, signal: Signal) -> String {
        self.bridge.process.signal(signal);
        self.bridge.process.exit_code();
        self.session
    }
}

fn inbox(w: &World) -> Vec<Value> {
    let requests = w.control().ok(json!({"op": "requests"}));
    requests["items"].as_array().unwrap().iter().map(|request| request["run_id"].clone()).collect()
}

#[test]
fn peek_is_single_spaced_and_plain_with_a_line_for_each_call() {
    let read = |path| call("read_file", json!({"path": path}));
    let text = [say("One.\nTwo.\n"), say("\n"), say("Three.\n")];
    let calls = [read("absent"), write("a"), read("a"), shell(r"printf '\033[32mok\033[0m\n'")];
    for release in [Release::April, Release::Newer] {
        let w = World::with_replies([[&text[..], &calls].concat(), done()]);
        let mut city = City::start(&w, release, 1, &[], &["--yolo"]);
        city.turn("You are the worker.");
        let peek: Vec<_> = city.peek().iter().map(|line| line.trim().to_owned()).collect();
        let expected = [
            "One.",
            "Two.",
            "",
            "Three.",
            "[tool: Read absent]",
            "Cannot read absent: No such file or directory (os error 2).",
            "[tool: Create a]",
            "[tool: Read a]",
            r"[tool: printf '\033[32mok\033[0m\n']",
            "exit status 0",
            "ok",
            "All done.",
        ];
        assert_eq!(peek, expected);
    }
}

#[test]
fn a_restarted_session_goes_on_with_its_run_its_approval_and_its_new_variables() {
    for (release, signal) in [(Release::April, Signal::TERM), (Release::Newer, Signal::KILL)] {
        let w = World::in_order([vec![shell("printenv GC_RUNTIME_EPOCH > epoch")], done()]);
        let mut city = City::start(&w, release, 1, &[], &[]);
        city.nudge("You are the worker.");
        let request = w.request(&city.session, 0);
        let run = city.kill(signal);

        let mut city = City::start(&w, release, 2, &[], &[]);
        let turn = city.nudge("You are the worker, again.");
        w.nth_event(&run, "message_queued", 1);
        city.bridge.expect_text(&format!("lev respond {request}"));
        assert_eq!((&city.session, inbox(&w)), (&run, vec![json!(run)]));
        w.ok(&["respond", &request, "--approve"]);
        assert_eq!(city.bridge.stop_reason(&turn), "end_turn");
        assert_eq!((w.read("epoch").unwrap(), w.model.last().with_role("user").len()), ("2\n".into(), 2));
    }
}

#[test]
fn the_start_up_prompt_of_a_restarted_session_answers_no_question() {
    let w = World::in_order([vec![call("ask_user_text", json!({"prompt": "Which branch?"}))], done()]);
    let mut city = City::start(&w, Release::Newer, 1, &[], &[]);
    city.turn("You are the worker.");
    city.kill(Signal::TERM);
    let mut city = City::start(&w, Release::Newer, 2, &[], &[]);
    city.turn("You are the worker.");
    city.turn("main");
    assert_eq!(w.model.last().results(), ["main"]);
}

#[test]
fn a_fresh_conversation_closes_the_old_run_and_another_agent_leaves_it_alone() {
    let w = World::with_replies([vec![shell("touch made")]]);
    let parked = |start, changed: Variables, flags: &[&str]| {
        let mut city = City::start(&w, Release::Newer, start, changed, flags);
        city.nudge("You are the worker.");
        w.request(&city.session, 0);
        city.kill(Signal::TERM)
    };
    let other_agent = parked(1, &[("GC_SESSION_NAME", "mayor")], &[]);
    let other_city = parked(1, &[("GC_CITY", "/cities/two")], &[]);
    let mut runs = Vec::new();
    // After each of these, the session starts as it did at first. That is a change too.
    let changes: [(u32, Variables, &[&str]); 4] = [
        (2, &[("GC_CONTINUATION_EPOCH", "2")], &[]),
        (2, &[("GC_SESSION_ID", "gc-8")], &[]),
        (2, &[], &["--allow", "write_file"]),
        (1, &[("GC_INSTANCE_TOKEN", "of a city that was made anew")], &[]),
    ];
    for (start, changed, flags) in changes {
        for run in [parked(1, &[], &[]), parked(start, changed, flags)] {
            assert!(!runs.contains(&run), "{changed:?} {flags:?}");
            runs.push(run);
        }
        assert_eq!(inbox(&w), [json!(other_agent), json!(other_city), json!(runs.last())]);
    }
    assert_eq!(w.meta(&runs[0])["status"], "cancelled");
}

#[test]
fn a_restart_after_the_blueprint_was_edited_starts_a_new_run() {
    let w = World::with_replies([done()]);
    w.unnudged("[stages.work]");
    let first = City::start(&w, Release::Newer, 1, &[], &[]).kill(Signal::TERM);
    assert_eq!(City::start(&w, Release::Newer, 2, &[], &[]).kill(Signal::TERM), first);
    let later = std::time::SystemTime::now() + std::time::Duration::from_secs(2);
    std::fs::File::open(w.work.join("agent.leviath")).unwrap().set_modified(later).unwrap();
    assert_ne!(City::start(&w, Release::Newer, 3, &[], &[]).session, first);
}

#[test]
fn a_gas_city_with_capabilities_gets_the_request_and_the_line_to_answer_it() {
    let w = World::with_replies([vec![write("a"), write("b")], done()]);
    let mut city = City::start(&w, Release::WithCapabilities, 1, &[], &[]);
    let turn = city.nudge("Go.");
    let held = city.bridge.asked(super::PERMISSION, 1);
    city.bridge.expect_text(&format!("lev respond {}", w.request(&city.session, 0)));
    city.bridge.choose(&held, "allow_once");
    city.bridge.asked(super::PERMISSION, 2);
    w.ok(&["respond", &w.request(&city.session, 1), "--deny"]);
    assert_eq!(city.bridge.stop_reason(&turn), "end_turn");
    assert_eq!(city.bridge.expect(|frame| frame["method"] == "$/cancel_request")["params"]["requestId"], 2);
    assert_eq!([w.read("a").is_some(), w.read("b").is_some()], [true, false]);
}

#[test]
fn in_a_terminal_it_says_what_is_wrong() {
    let w = World::with_replies([done()]);
    let (_master, terminal) = crate::dash::window::open(80, 24);
    for (env, hint) in [(vec![("GC_AGENT", "worker")], "under `[session]` in city.toml"), (vec![], "`lev run`")] {
        let ran = w.command(&["agent-client"]).envs(env).stdin(terminal.try_clone().unwrap()).output().unwrap();
        assert_eq!((ran.status.code(), &ran.stdout[..]), (Some(2), &b""[..]));
        assert_has(&String::from_utf8_lossy(&ran.stderr), hint);
    }
}
