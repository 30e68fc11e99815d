//! An editor on the other end of `lev agent-client`. It checks every frame that it reads.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};

use super::{DEADLINE, Process, World, schema};

/// A client of `lev agent-client`.
pub struct Editor {
    pub process: Process,
    pub frames: Vec<Value>,
    /// Early Gas City needs a field that the schema lacks.
    pub checks_schema: bool,
    /// Only Zed is sent a line of over 64 KiB.
    takes_long_lines: bool,
    methods: HashMap<Value, String>,
    lines: Receiver<String>,
    requests: u64,
}

impl Editor {
    pub fn start(world: &World, flags: &[&str]) -> Self {
        Self::start_with(world, &[("GC_AGENT", "builder")], flags)
    }

    pub fn start_with(world: &World, env: &[(&str, &str)], flags: &[&str]) -> Self {
        let mut command = world.command(&[&["agent-client"], flags].concat());
        let mut child = command.envs(env.to_vec()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (sender, lines) = channel();
        let output = BufReader::new(child.stdout.take().unwrap());
        std::thread::spawn(move || output.lines().map(Result::unwrap).try_for_each(|line| sender.send(line)));
        Self {
            process: Process(child),
            frames: Vec::new(),
            checks_schema: true,
            takes_long_lines: false,
            methods: HashMap::new(),
            lines,
            requests: 0,
        }
    }

    /// An editor that has shaken hands.
    pub fn able_to(world: &World, flags: &[&str], capabilities: Value) -> Self {
        let mut editor = Self::start(world, flags);
        editor.call(
            "initialize",
            json!({"protocolVersion": 1, "clientCapabilities": capabilities, "clientInfo": {"name": "editor"}}),
        );
        editor
    }

    /// Shakes hands as Zed 0.226.4 does, but for the version.
    pub fn zed(world: &World, flags: &[&str], version: &str) -> Self {
        let mut editor = Self::start(world, flags);
        editor.takes_long_lines = true;
        let files = json!({"readTextFile": true, "writeTextFile": true});
        let capabilities = json!({"fs": files, "terminal": true, "_meta": {"terminal_output": true}});
        let info = json!({"name": "zed", "title": "Zed", "version": version});
        editor
            .call("initialize", json!({"protocolVersion": 1, "clientCapabilities": capabilities, "clientInfo": info}));
        editor
    }

    /// A plain editor and its first session.
    pub fn open(world: &World, flags: &[&str]) -> (Self, String) {
        let mut editor = Self::able_to(world, flags, json!({}));
        let session = editor.new_session(world);
        (editor, session)
    }

    #[track_caller]
    pub fn about(&mut self, session: &str, method: &str, mut params: Value) -> Value {
        params["sessionId"] = json!(session);
        self.call(method, params)
    }

    pub fn cancel(&mut self, session: &str) {
        self.send(json!({"method": "session/cancel", "params": {"sessionId": session}}));
    }

    /// Reads all that the bridge has written up to now.
    pub fn catch_up(&mut self) {
        self.call("session/list", json!({}));
    }

    /// The kinds of the updates so far, with `result` for each reply, and repeats in a row left out.
    pub fn story(&self) -> String {
        let kind = |frame: &Value| {
            frame["params"]["update"]["sessionUpdate"]
                .as_str()
                .or(frame["method"].as_str())
                .unwrap_or("result")
                .to_owned()
        };
        let mut kinds: Vec<_> = self.frames.iter().map(kind).collect();
        kinds.dedup();
        kinds.join(" ")
    }

    pub fn new_session(&mut self, world: &World) -> String {
        self.call("session/new", json!({"cwd": world.work}))["result"]["sessionId"].as_str().unwrap().to_owned()
    }

    pub fn write(&mut self, line: &[u8]) {
        self.process.0.stdin.as_mut().unwrap().write_all(&[line, b"\n"].concat()).unwrap();
    }

    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        if let (Some(id), Some(method)) = (message.get("id"), message["method"].as_str()) {
            self.methods.insert(id.clone(), method.into());
        }
        self.write(message.to_string().as_bytes());
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.requests += 1;
        let id = json!(format!("r{}", self.requests));
        self.send(json!({"id": id, "method": method, "params": params}));
        id
    }

    /// The first frame, past or future, that matches.
    #[track_caller]
    pub fn expect(&mut self, matches: impl Fn(&Value) -> bool) -> Value {
        while !self.frames.iter().any(&matches) {
            let line =
                self.lines.recv_timeout(DEADLINE).unwrap_or_else(|_| panic!("no such frame in {:?}", self.frames));
            assert!(self.takes_long_lines || line.len() < 65_536, "a line of {} bytes", line.len());
            let frame: Value = serde_json::from_str(&line).unwrap();
            // Taking the method out makes a second reply to one request a failure.
            let answers = if frame["method"].is_null() { self.methods.remove(&frame["id"]) } else { None };
            if self.checks_schema {
                schema::check(&frame, answers.as_deref());
            }
            self.frames.push(frame);
        }
        self.frames.iter().find(|frame| matches(frame)).unwrap().clone()
    }

    #[track_caller]
    pub fn reply(&mut self, id: &Value) -> Value {
        self.expect(|frame| frame["id"] == *id && frame["method"].is_null())
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.request(method, params);
        self.reply(&id)
    }

    pub fn prompt(&mut self, session: &str, text: &str) -> Value {
        self.request("session/prompt", json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]}))
    }

    #[track_caller]
    pub fn stop_reason(&mut self, id: &Value) -> String {
        let reply = self.reply(id);
        reply["result"]["stopReason"].as_str().unwrap_or_else(|| panic!("{reply}")).to_owned()
    }

    #[track_caller]
    pub fn turn(&mut self, session: &str, text: &str) -> String {
        let id = self.prompt(session, text);
        self.stop_reason(&id)
    }

    /// Waits for the `nth` request of this method, counted from 1.
    #[track_caller]
    pub fn asked(&mut self, method: &str, nth: u64) -> Value {
        self.expect(|frame| frame["method"] == method && frame["id"] == nth)
    }

    pub fn choose(&mut self, request: &Value, option: &str) {
        self.send(json!({"id": request["id"], "result": {"outcome": {"outcome": "selected", "optionId": option}}}));
    }

    pub fn updates(&self, kind: &str) -> Vec<&Value> {
        self.frames.iter().map(|frame| &frame["params"]["update"]).filter(|it| it["sessionUpdate"] == kind).collect()
    }

    pub fn text(&self) -> String {
        self.updates("agent_message_chunk").iter().map(|it| it["content"]["text"].as_str().unwrap()).collect()
    }

    #[track_caller]
    pub fn expect_text(&mut self, words: &str) {
        self.expect(|frame| {
            frame["params"]["update"]["content"]["text"].as_str().is_some_and(|text| text.contains(words))
        });
    }
}
