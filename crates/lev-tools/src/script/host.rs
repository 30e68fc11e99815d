//! The functions through which a script reaches files, commands, the network and the environment.
//!
//! Invariant: nothing starts after the script is halted, and data reaches it whole or not at all.

use std::sync::Arc;
use std::time::Duration;

use lev_blueprint::tools::{READ_FILE, SHELL, WEB_FETCH, WRITE_FILE};
use lev_core::{Action, Clearance, Review, ToolCall};
use lev_protocol::text::{counted, excerpt};
use lev_protocol::{CallKind, CallStatus};
use rhai::{Dynamic, Engine, EvalAltResult, FLOAT, INT, Map, Position};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::engine::Thrown;
use super::{HTTP_POST, Host, pure};
use crate::Job;
use crate::read::EMPTY_FILE;
use crate::web::{self, Fault, Guard, Request};

pub(super) const DENIED: &str = "[denied] ";
const MAX_DATA_BYTES: usize = web::MAX_BODY_BYTES;
/// A name with one of these in it looks secret.
const SECRET_PARTS: &[&str] = &[
    "AUTH",
    "BEARER",
    "CERT",
    "CONNECTION",
    "COOKIE",
    "CRED",
    "DSN",
    "JWT",
    "KEY",
    "PASS",
    "PRIVATE",
    "SALT",
    "SECRET",
    "SESSION",
    "SIGN",
    "TOKEN",
    "WEBHOOK",
    "_PWD",
];
/// These count only as whole words, so that `PATH` does not.
const SECRET_WORDS: &[&str] = &["PAT", "PIN", "PW", "SK"];

pub(super) struct Bridge {
    pub job: Job,
    pub host: Host,
    /// Closed to halt the script.
    pub halt: watch::Receiver<()>,
    pub runtime: tokio::runtime::Handle,
}

pub(super) fn register(engine: &mut Engine, bridge: &Arc<Bridge>) {
    macro_rules! functions {
        ($($name:literal |$it:ident $(, $argument:ident: $kind:ty)*| $body:expr;)*) => {$(
            let $it = Arc::clone(bridge);
            engine.register_fn($name, move |$($argument: $kind),*| $body);
        )*};
    }
    functions! {
        "http_get" |it, url: &str| it.get(url, &Map::new());
        "http_get" |it, url: &str, headers: Map| it.get(url, &headers);
        "http_post" |it, url: &str, body: Dynamic| it.post(url, &body, &Map::new());
        "http_post" |it, url: &str, body: Dynamic, headers: Map| it.post(url, &body, &headers);
        "shell" |it, command: &str| it.shell(command);
        "read_file" |it, path: &str| it.read_file(path);
        "write_file" |it, path: &str, text: &str| it.write_file(path, text);
        "env_var" |it, name: &str| it.env_var(name);
        // Rhai's own cannot be interrupted.
        "sleep" |it, seconds: INT| it.sleep(seconds as FLOAT);
        "sleep" |it, seconds: FLOAT| it.sleep(seconds);
    }
}

fn denied(why: impl std::fmt::Display) -> Thrown {
    format!("{DENIED}{why}").into()
}

/// A script cannot catch it.
fn halted() -> Thrown {
    EvalAltResult::ErrorTerminated(Dynamic::UNIT, Position::NONE).into()
}

impl Bridge {
    pub fn is_halted(&self) -> bool {
        self.halt.has_changed().is_err()
    }

    async fn until_halted(&self) {
        let _ = self.halt.clone().changed().await;
    }

    fn unless_halted<T>(&self, work: impl Future<Output = T>) -> Result<T, Thrown> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = self.until_halted() => Err(halted()),
                done = work => Ok(done),
            }
        })
    }

    fn call(&self, tool: &str, arguments: &Value) -> ToolCall {
        ToolCall { tool: tool.into(), arguments: arguments.to_string(), ..self.job.clearance.call.clone() }
    }

    fn permitted(&self, tool: &str, review: Review) -> Result<Action, Thrown> {
        let action = match review {
            Review::Action(action) => action,
            Review::Invalid(why) => return Err(why.into()),
            Review::Question { .. } | Review::Output(..) | Review::Plan(_) => unreachable!("{tool} is an action"),
        };
        // Such a path needs an approval of that very call, and the user has seen only the script's arguments.
        if let Some(path) = action.outside.first() {
            return Err(denied(format!("{} is outside the working folder", path.display())));
        }
        (self.host.permit)(tool, &action).map_err(|why| denied(why.trim_start_matches(DENIED)))?;
        if self.is_halted() { Err(halted()) } else { Ok(action) }
    }

    /// Runs a built-in tool, and gives its text with the action that it was.
    fn run(&self, tool: &str, arguments: &Value) -> Result<(String, Action), Thrown> {
        let call = self.call(tool, arguments);
        let review = crate::review(&self.job.workspace, &call);
        let action = self
            .permitted(tool, crate::sandbox::confine(&self.job.workspace, self.job.sandbox.as_ref(), &call, review))?;
        let clearance = Clearance {
            call,
            paths: action.preview.paths.clone(),
            stamp: action.stamp.clone(),
            ..self.job.clearance.clone()
        };
        // With this margin, a result that was cut is sure to be over the limit.
        let job = Job { clearance, max_result_bytes: MAX_DATA_BYTES + 1024, ..self.job.clone() };
        let result = self.runtime.block_on(crate::run(job, self.until_halted(), |_| {}));
        if result.text.len() > MAX_DATA_BYTES {
            let _ = std::fs::remove_file(self.job.workspace.result_file(self.job.clearance.call.id));
            return Err(format!("the result of {tool} is over the limit of 8 MiB").into());
        }
        match result.status {
            CallStatus::Completed => Ok((result.text, action)),
            CallStatus::Cancelled => Err(halted()),
            CallStatus::Denied | CallStatus::Failed | CallStatus::OutcomeUnknown => {
                Err(result.text.trim_start_matches("[error] ").into())
            }
        }
    }

    fn shell(&self, command: &str) -> Result<String, Thrown> {
        let (text, _) = self.run(SHELL, &json!({ "command": command }))?;
        // The first line gives the exit status.
        Ok(text.split_once('\n').map_or("", |(_, output)| output).into())
    }

    fn read_file(&self, path: &str) -> Result<String, Thrown> {
        let (text, action) = self.run(READ_FILE, &json!({ "path": path }))?;
        let holds_note = |path: &std::path::PathBuf| path.metadata().is_ok_and(|file| file.len() == text.len() as u64);
        Ok(if text == EMPTY_FILE && !action.preview.paths.iter().any(holds_note) { String::new() } else { text })
    }

    fn write_file(&self, path: &str, text: &str) -> Result<String, Thrown> {
        Ok(self.run(WRITE_FILE, &json!({ "path": path, "content": text }))?.0)
    }

    fn get(&self, url: &str, headers: &Map) -> Result<String, Thrown> {
        self.permitted(WEB_FETCH, web::review(&self.call(WEB_FETCH, &json!({ "url": url }))))?;
        self.send(Request::get(web::parse_url(url)?), headers)
    }

    fn post(&self, url: &str, body: &Dynamic, headers: &Map) -> Result<String, Thrown> {
        let url = web::parse_url(url)?;
        let text = if body.is_string() { body.to_string() } else { pure::to_json(body)? };
        let title = format!("Post {} to {url}", counted(text.len(), "byte"));
        self.permitted(HTTP_POST, Review::Action(web::action(CallKind::Other, title)))?;
        let request = Request::post(url, text);
        self.send(if body.is_string() { request } else { request.header("content-type", "application/json")? }, headers)
    }

    fn send(&self, mut request: Request, headers: &Map) -> Result<String, Thrown> {
        for (name, value) in headers {
            let value = if value.is_string() { value.to_string() } else { pure::to_json(value)? };
            request = request.header(name, &value)?;
        }
        match self.unless_halted(request.send(&Guard::of(&self.host.web)))? {
            Err(Fault::Refused(why)) => Err(denied(why)),
            Err(Fault::Failed(why)) => Err(why.into()),
            Ok(reply) if !reply.status.is_success() => Err(reply.failure(&reply.text().unwrap_or_default()).into()),
            Ok(reply) if reply.cut => Err("the response is over the limit of 8 MiB".into()),
            Ok(reply) => reply.text().map_err(|kind| format!("the response is {kind}").into()),
        }
    }

    fn env_var(&self, name: &str) -> Result<String, Thrown> {
        let (value, shown) = (self.job.env.0.get(name), excerpt(name, 80));
        let secret = looks_secret(name) || value.is_some_and(|value| holds_login(value));
        if secret && !self.host.allow_env_vars.iter().any(|allowed| allowed == name) {
            return Err(denied(format!("`{shown}` looks like a secret; the user can list it in `allow_env_vars`")));
        }
        value.cloned().ok_or_else(|| format!("the variable `{shown}` is not set").into())
    }

    fn sleep(&self, seconds: FLOAT) -> Result<(), Thrown> {
        let pause = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
        self.unless_halted(async { tokio::time::sleep(pause).await })
    }
}

fn looks_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    SECRET_PARTS.iter().any(|part| name.contains(part)) || name.split('_').any(|word| SECRET_WORDS.contains(&word))
}

/// Whether it is a URL with a user or a password in it, as `DATABASE_URL` often is.
fn holds_login(value: &str) -> bool {
    value.split_once("://").is_some_and(|(_, rest)| rest.contains('@'))
}
