//! `lev serve`, through a plain HTTP client.

mod a2a;
mod access;
mod agui;
mod bad_input;
mod chat;
mod operator;
mod roles;
mod run_line;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::time::Instant;

use crate::harness::*;

const TOKEN: &str = "made-up-operator-token";
/// Each one's token is its name and `-token`.
const PEOPLE: &str = r#"
[[serve.tokens]]
name = "ann"
token = "ann-token"
roles = ["release"]
[[serve.tokens]]
name = "bob"
token = "bob-token"
[[serve.tokens]]
name = "cy"
token = "cy-token"
roles = ["release"]
"#;

struct Server {
    http: Http,
    process: Process,
}

impl std::ops::Deref for Server {
    type Target = Http;

    fn deref(&self) -> &Http {
        &self.http
    }
}

fn serve(w: &World, flags: &[&str]) -> Server {
    serve_with(w, &[("LEV_API_TOKEN", TOKEN)], flags)
}

fn serve_with(w: &World, env: &[(&str, &str)], flags: &[&str]) -> Server {
    let mut command = w.command(&[&["serve", "--port", "0"], flags].concat());
    command.envs(env.iter().copied());
    start(command)
}

fn start(mut command: std::process::Command) -> Server {
    let mut process = Process(command.stdout(Stdio::piped()).spawn().unwrap());
    let out = process.0.stdout.take().unwrap();
    let (said, heard) = std::sync::mpsc::channel();
    std::thread::spawn(move || said.send(BufReader::new(out).lines().next()));
    let line = heard.recv_timeout(DEADLINE).unwrap().expect("the server exited").unwrap();
    let address = line.strip_prefix("listening on http://").unwrap().to_owned();
    Server { http: Http { address, token: TOKEN.into() }, process }
}

#[derive(Clone)]
pub struct Http {
    pub address: String,
    pub token: String,
}

impl Http {
    fn with_token(&self, token: &str) -> Self {
        Self { token: token.into(), ..self.clone() }
    }

    /// HTTP/1.0, so that no body is chunked. `headers` replace the usual ones.
    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let bearer = format!("Bearer {}", self.token);
        let length = body.len().to_string();
        let usual = [("host", self.address.as_str()), ("authorization", &bearer), ("content-length", &length)];
        let usual = usual.iter().filter(|(name, _)| headers.iter().all(|(given, _)| given != name));
        let head: String = usual.chain(headers).map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.write_all(format!("{method} {path} HTTP/1.0\r\n{head}\r\n{body}").as_bytes()).unwrap();
        let mut body = BufReader::new(stream);
        let head: Vec<_> = body.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        Reply { status: head[0][9..12].parse().unwrap(), head, body }
    }

    fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], "")
    }

    fn post(&self, path: &str, body: Value) -> Reply {
        self.send("POST", path, &[], &body.to_string())
    }

    fn chat(&self, thread: &str, message: &str) -> Reply {
        self.post("/chat", json!({"thread_id": thread, "message": message}))
    }

    /// Chats until a call asks, and returns the approval's id.
    #[track_caller]
    fn park(&self, thread: &str) -> String {
        string(&self.chat(thread, "Go.").last()["approval"]["approval_id"])
    }

    fn decide(&self, thread: &str, approval: &str, decision: &str) -> Reply {
        self.post(&format!("/threads/{thread}/approvals/{approval}"), json!({"decision": decision}))
    }

    /// What the user has said in a thread.
    fn said(&self, thread: &str) -> Vec<String> {
        let messages = self.get(&format!("/threads/{thread}/messages")).json();
        let messages = messages["messages"].as_array().unwrap().iter();
        messages.filter(|it| it["role"] == "user").map(|it| string(&it["content"])).collect()
    }
}

pub struct Reply {
    pub status: u16,
    head: Vec<String>,
    body: BufReader<TcpStream>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn text(mut self) -> String {
        let mut text = String::new();
        self.body.read_to_string(&mut text).unwrap();
        text
    }

    #[track_caller]
    pub fn json(self) -> Value {
        let status = self.status;
        let text = self.text();
        assert_eq!(status, 200, "{text}");
        serde_json::from_str(&text).unwrap()
    }

    #[track_caller]
    fn refused(self, status: u16, code: &str) -> Value {
        assert_eq!(self.status, status);
        let body: Value = serde_json::from_str(&self.text()).unwrap();
        assert_eq!(body["code"], code, "{body}");
        body
    }

    /// The next event's data. Its SSE name is put in `type`, and its SSE id in `sse_id`.
    #[track_caller]
    fn event(&mut self) -> Option<Value> {
        let deadline = Instant::now() + DEADLINE;
        let mut fields = std::collections::HashMap::new();
        for line in self.body.by_ref().lines().map(Result::unwrap) {
            assert_eq!(self.status, 200, "{line}");
            assert!(Instant::now() < deadline, "waited in vain for an event");
            if let Some((name, value)) = line.split_once(": ") {
                fields.insert(name.to_owned(), value.to_owned());
            } else if let Some(data) = fields.get("data") {
                let mut event: Value = serde_json::from_str(data).unwrap();
                for (field, key) in [("event", "type"), ("id", "sse_id")] {
                    fields.get(field).inspect(|value| event[key] = json!(value));
                }
                return Some(event);
            }
        }
        None
    }

    #[track_caller]
    fn until(&mut self, kind: &str) -> Value {
        let mut passed = Vec::new();
        while let Some(event) = self.event() {
            if event["type"] == kind {
                return event;
            }
            passed.push(event);
        }
        panic!("the stream ended without {kind}: {passed:?}")
    }

    fn rest(mut self) -> Vec<Value> {
        std::iter::from_fn(|| self.event()).collect()
    }

    fn last(self) -> Value {
        self.rest().pop().unwrap()
    }
}

#[track_caller]
fn string(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).to_owned()
}

/// The events' types, with repeats dropped.
fn kinds(events: &[Value]) -> String {
    let mut kinds: Vec<_> = events.iter().map(|it| string(&it["type"])).collect();
    kinds.dedup();
    kinds.join(" ")
}

fn words(events: &[Value]) -> String {
    let piece = |it: &Value| match it["type"].as_str()? {
        "message.delta" => Some(string(&it["text"])),
        "TEXT_MESSAGE_CONTENT" => Some(string(&it["delta"])),
        _ => None,
    };
    events.iter().filter_map(piece).collect()
}
