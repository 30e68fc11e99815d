//! Tests a dashboard with no terminal, daemon or clock. Each test gives it updates and keys, and reads its screen.

mod guard;
mod pauses;
mod review;
mod runs;
mod terminal;
mod transcript;
mod views;

use std::time::Instant;

use lev_protocol::{RunId, Spawn, WorldEvent};
use ratatui::buffer::{Buffer, CellWidth};
use ratatui::crossterm::event::{Event, KeyCode};
use ratatui::layout::Rect;
use ratatui::style::Color;
use serde_json::{Value, json};

use crate::commands::{CommandOutcome, DaemonCommand};
use crate::dash::Dash;
use crate::feed::{FeedUpdate, RunFeedUpdate};
use crate::inbox::REACTION_TIME;
use crate::{keys, view};

struct TestDash {
    dash: Dash,
    now: Instant,
    buffer: Buffer,
    journal: Vec<WorldEvent>,
}

fn id(run: &str) -> RunId {
    RunId(format!("coder-1-{run}").into())
}

fn command(line: &str) -> Value {
    json!({"kind": "tool_approval", "tool": "shell", "preview": {"kind": "execute", "title": line}})
}

impl TestDash {
    fn new() -> Self {
        let dash = Dash::new(Spawn { workdir: "/project".into(), ..Spawn::default() });
        let mut test = Self { dash, now: Instant::now(), buffer: Buffer::default(), journal: Vec::new() };
        test.dash.apply_update(FeedUpdate::Listed(Vec::new(), Vec::new()));
        test.dash.apply_outcome(CommandOutcome::Project { workdir: "/".into(), root: "/project".into() });
        test.resize(80, 24);
        test
    }

    fn resize(&mut self, width: u16, height: u16) {
        self.buffer = Buffer::empty(Rect::new(0, 0, width, height));
        self.draw();
    }

    /// Plays the part of the selected run's feed too.
    fn draw(&mut self) {
        if self.dash.prepare_frame()
            && let Some(run) = self.dash.selected.as_ref().map(|selected| selected.run.clone())
        {
            for event in self.journal.iter().filter(|event| event.run_id == run) {
                self.dash.apply_run_update(RunFeedUpdate::Event(Box::new(event.clone())));
            }
            self.dash.apply_run_update(RunFeedUpdate::CaughtUp);
        }
        self.buffer.reset();
        view::draw(&mut self.dash, &mut self.buffer, self.now);
    }

    /// It is not drawn yet.
    fn event(&mut self, run: &str, kind: Value) {
        let kind = serde_json::from_value(kind).unwrap();
        let event = WorldEvent { seq: None, cursor: None, run_id: id(run), at_ms: 0, kind };
        self.dash.apply_update(FeedUpdate::Event(Box::new(event.clone())));
        if self.dash.selected.as_ref().is_some_and(|selected| selected.run == event.run_id) {
            self.dash.apply_run_update(RunFeedUpdate::Event(Box::new(event.clone())));
        }
        self.journal.push(event);
    }

    fn spawn(&mut self, run: &str, parent: Option<&str>, task: &str) {
        let parent = parent.map(id);
        self.event(run, json!({"type": "spawned", "agent": "coder", "workdir": "/", "parent": parent, "yolo": false}));
        self.event(run, json!({"type": "stage_entered", "stage": "work", "index": 0}));
        self.event(run, json!({"type": "message_queued", "message": 1, "text": task}));
        self.status(run, "running", None);
    }

    fn status(&mut self, run: &str, status: &str, reason: Option<&str>) {
        let waiting_on = reason.map(|reason| json!({"reason": reason}));
        self.event(run, json!({"type": "status_changed", "status": status, "waiting_on": waiting_on}));
    }

    fn reply(&mut self, run: &str, message: usize, text: &str) {
        self.event(run, json!({"type": "reply_completed", "message": message, "attempt": 1, "text": text}));
    }

    /// Starts a run that asks. Its request has the run's name.
    fn ask(&mut self, run: &str, fields: Value) {
        let mut request = json!({
            "id": run, "run_id": id(run), "call": 1, "stage": "work", "prompt": "", "tool": "ask", "arguments": {},
            "preview": {"kind": "other", "title": ""},
        });
        request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.spawn(run, None, "Tidy the project");
        self.event(run, json!({"type": "interaction_opened", "request": request}));
        self.status(run, "waiting_input", Some("tool_approval"));
        self.draw();
    }

    fn settle(&mut self, run: &str, by: &str) {
        let settlement = json!({"how": "answered", "answer": {"type": "approve"}, "by": by});
        self.event(run, json!({"type": "interaction_settled", "request_id": run, "call": 1, "settlement": settlement}));
        self.draw();
    }

    fn key(&mut self, code: KeyCode) {
        keys::handle(&mut self.dash, Event::Key(code.into()), self.now);
        self.draw();
    }

    fn press(&mut self, keys: &str) {
        for key in keys.chars() {
            match key {
                '\t' => self.key(KeyCode::Tab),
                '\n' => self.key(KeyCode::Enter),
                '\x1b' => self.key(KeyCode::Esc),
                key => self.key(KeyCode::Char(key)),
            }
        }
    }

    /// Lets as much time pass as the guard asks for.
    fn read(&mut self) {
        self.now += REACTION_TIME;
        self.draw();
    }

    /// The answers given since the last call, each after its request.
    fn answers(&mut self) -> Value {
        let answer = |command| match command {
            DaemonCommand::Answer(request, answer) => json!([request, answer]),
            other => panic!("{other:?} is no answer"),
        };
        self.dash.commands.drain(..).map(answer).collect()
    }

    fn screen(&mut self) -> String {
        self.draw();
        let mut screen = String::new();
        for row in self.buffer.content.chunks(self.buffer.area.width.max(1).into()) {
            let mut line = String::new();
            let mut column = 0;
            while let Some(cell) = row.get(column) {
                line += cell.symbol();
                column += usize::from(cell.symbol().cell_width().max(1));
            }
            screen += &format!("{}\n", line.trim_end());
        }
        screen
    }

    fn in_colour(&self, colour: Color) -> String {
        self.buffer.content.iter().filter(|cell| cell.fg == colour).map(|cell| cell.symbol()).collect()
    }

    #[track_caller]
    fn shows(&mut self, words: &str) {
        let screen = self.screen();
        assert!(screen.contains(words), "`{words}` is not in:\n{screen}");
    }
}
