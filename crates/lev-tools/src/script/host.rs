//! The functions through which a script reaches files, commands, the network and the environment.
//!
//! Invariant: nothing starts after the script is halted, and data reaches it whole or not at all.

use std::sync::Arc;
use std::time::Duration;

use lev_blueprint::tools::{READ_FILE, SHELL, WEB_FETCH, WRITE_FILE};
use lev_core::{Action, Clearance, Review, ToolCall};
use lev_protocol::text::{counted, excerpt};
use lev_protocol::{CallKind, CallResult, CallStatus};
use rhai::{Dynamic, Engine, EvalAltResult, FLOAT, INT, Map, Position};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::engine::ScriptError;
use super::{HTTP_POST, ScriptHost, pure};
use crate::PreparedCall;
use crate::files::{SightingLog, read};
use crate::secrets::{self, Secrets};
use crate::web::{self, AddressGuard, HttpRequest, RequestError};
use crate::workspace::ResolvedPath;

/// How the text of a thrown refusal starts.
pub(super) const DENIED: &str = "[denied] ";
const MAX_DATA_BYTES: usize = web::MAX_BODY_BYTES;

/// What a running script's functions work with.
pub(super) struct ScriptBridge {
    /// What the script itself works with: nothing is masked for it, and what it reads is not what the model has seen.
    pub prepared: PreparedCall,
    /// The call's own log, which gets only the script's writes.
    pub sightings: SightingLog,
    pub host: ScriptHost,
    /// The script is halted by closing this channel.
    pub halt: watch::Receiver<()>,
    pub runtime: tokio::runtime::Handle,
}

pub(super) fn register(engine: &mut Engine, bridge: &Arc<ScriptBridge>) {
    macro_rules! functions {
        ($($name:literal |$bridge:ident $(, $argument:ident: $kind:ty)*| $body:expr;)*) => {$(
            let $bridge = Arc::clone(bridge);
            engine.register_fn($name, move |$($argument: $kind),*| $body);
        )*};
    }
    functions! {
        "http_get" |bridge, url: &str| bridge.get(url, &Map::new());
        "http_get" |bridge, url: &str, headers: Map| bridge.get(url, &headers);
        "http_post" |bridge, url: &str, body: Dynamic| bridge.post(url, &body, &Map::new());
        "http_post" |bridge, url: &str, body: Dynamic, headers: Map| bridge.post(url, &body, &headers);
        "shell" |bridge, command: &str| bridge.shell(command);
        "read_file" |bridge, path: &str| bridge.read_file(path);
        "write_file" |bridge, path: &str, text: &str| bridge.write_file(path, text);
        "env_var" |bridge, name: &str| bridge.env_var(name);
        // Rhai's own cannot be interrupted.
        "sleep" |bridge, seconds: INT| bridge.sleep(seconds as FLOAT);
        "sleep" |bridge, seconds: FLOAT| bridge.sleep(seconds);
    }
}

fn denied(why: impl std::fmt::Display) -> ScriptError {
    format!("{DENIED}{why}").into()
}

/// The error that ends a halted script, which cannot catch it.
fn halted() -> ScriptError {
    EvalAltResult::ErrorTerminated(Dynamic::UNIT, Position::NONE).into()
}

impl ScriptBridge {
    pub fn new(prepared: &PreparedCall, host: ScriptHost, halt: watch::Receiver<()>) -> Self {
        let own_call =
            PreparedCall { secrets: Secrets::default(), sightings: SightingLog::default(), ..prepared.clone() };
        Self {
            prepared: own_call,
            sightings: prepared.sightings.clone(),
            host,
            halt,
            runtime: tokio::runtime::Handle::current(),
        }
    }

    pub fn is_halted(&self) -> bool {
        self.halt.has_changed().is_err()
    }

    async fn until_halted(&self) {
        let _ = self.halt.clone().changed().await;
    }

    fn unless_halted<T>(&self, work: impl Future<Output = T>) -> Result<T, ScriptError> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = self.until_halted() => Err(halted()),
                done = work => Ok(done),
            }
        })
    }

    fn call(&self, tool: &str, arguments: &Value) -> ToolCall {
        ToolCall { tool: tool.into(), arguments: arguments.to_string(), ..self.prepared.clearance.call.clone() }
    }

    /// The reviewed action, if the script may do it.
    fn permitted(&self, tool: &str, review: Review) -> Result<Action, ScriptError> {
        let action = match review {
            Review::Action(action) => action,
            Review::Invalid(why) => return Err(why.into()),
            Review::Question { .. } | Review::Output(..) | Review::Plan(_) | Review::Skill(_) => {
                unreachable!("{tool} is an action")
            }
        };
        // Such a path needs an approval of that very call, and the user has seen only the script's arguments.
        if let Some(path) = action.outside.first() {
            return Err(denied(format!("{} is outside the working folder", path.display())));
        }
        (self.host.permit)(tool, &action).map_err(|why| denied(why.trim_start_matches(DENIED)))?;
        if self.is_halted() { Err(halted()) } else { Ok(action) }
    }

    /// What a call of a built-in tool would do, if it may.
    fn permitted_call(&self, call: &ToolCall) -> Result<Action, ScriptError> {
        let review = crate::review(&self.prepared.workspace, &self.prepared.hints, call);
        self.permitted(&call.tool, crate::apply_sandbox(self.prepared.sandbox.as_ref(), call, review))
    }

    /// A call of a built-in tool that is ready to run, if it is permitted.
    fn prepare(&self, tool: &str, arguments: &Value) -> Result<PreparedCall, ScriptError> {
        let call = self.call(tool, arguments);
        let paths = self.permitted_call(&call)?.preview.paths;
        let clearance = Clearance { call, paths, stamp: None, ..self.prepared.clearance.clone() };
        // With this margin, a result that was cut is sure to be over the limit.
        Ok(PreparedCall { clearance, max_result_bytes: MAX_DATA_BYTES + 1024, ..self.prepared.clone() })
    }

    /// The text of a call that has completed. Any other result is thrown.
    fn completed_text(&self, tool: &str, result: CallResult) -> Result<String, ScriptError> {
        if result.text.len() > MAX_DATA_BYTES {
            let _ = std::fs::remove_file(self.prepared.workspace.result_file(self.prepared.clearance.call.id));
            return Err(format!("the result of {tool} is over the limit of 8 MiB").into());
        }
        match result.status {
            CallStatus::Completed => Ok(result.text),
            CallStatus::Cancelled => Err(halted()),
            CallStatus::Denied | CallStatus::Failed | CallStatus::OutcomeUnknown => {
                Err(result.text.trim_start_matches("[error] ").into())
            }
        }
    }

    fn shell(&self, command: &str) -> Result<String, ScriptError> {
        let prepared = self.prepare(SHELL, &json!({ "command": command }))?;
        match self.runtime.block_on(crate::run_command(prepared, self.until_halted(), |_| {})) {
            Ok(command) => {
                self.completed_text(SHELL, command.to_call_result())?;
                Ok(command.output)
            }
            Err(not_run) => self.completed_text(SHELL, not_run),
        }
    }

    fn read_file(&self, path: &str) -> Result<String, ScriptError> {
        let mut paths = self.permitted_call(&self.call(READ_FILE, &json!({ "path": path })))?.preview.paths;
        let place = ResolvedPath { path: paths.remove(0), inside: true, is_credential: false, link: None };
        let text = read::whole(&self.prepared, &place, MAX_DATA_BYTES);
        Ok(text.map_err(|error| format!("cannot read {}: {error}", self.prepared.workspace.shown(&place)))?)
    }

    fn write_file(&self, path: &str, text: &str) -> Result<String, ScriptError> {
        let prepared = self.prepare(WRITE_FILE, &json!({ "path": path, "content": text }))?;
        let result = self.runtime.block_on(crate::run(prepared, self.until_halted(), |_| {}));
        let said = self.completed_text(WRITE_FILE, result)?;
        self.sightings.add_newest_of(&self.prepared.sightings);
        Ok(said)
    }

    fn get(&self, url: &str, headers: &Map) -> Result<String, ScriptError> {
        self.permitted(WEB_FETCH, web::review(&self.call(WEB_FETCH, &json!({ "url": url }))))?;
        self.send(HttpRequest::get(web::parse_url(url)?), headers)
    }

    fn post(&self, url: &str, body: &Dynamic, headers: &Map) -> Result<String, ScriptError> {
        let url = web::parse_url(url)?;
        let text = pure::to_text(body)?;
        let verb = format!("Post {} to", counted(text.len(), "byte"));
        self.permitted(HTTP_POST, Review::Action(web::action_on(CallKind::Other, &verb, &url)))?;
        let mut request = HttpRequest::post(url, text);
        if !body.is_string() {
            request = request.header("content-type", "application/json")?;
        }
        self.send(request, headers)
    }

    fn send(&self, mut request: HttpRequest, headers: &Map) -> Result<String, ScriptError> {
        for (name, value) in headers {
            request = request.header(name, &pure::to_text(value)?)?;
        }
        match self
            .unless_halted(request.send(&AddressGuard::of(&self.host.web).under(&self.prepared.workspace.ruleset)))?
        {
            Err(RequestError::Refused(why)) => Err(denied(why)),
            Err(RequestError::Failed(why)) => Err(why.into()),
            Ok(reply) if !reply.status.is_success() => Err(reply.failure(&reply.text().unwrap_or_default()).into()),
            Ok(reply) if reply.is_cut => Err("the response is over the limit of 8 MiB".into()),
            Ok(reply) => reply.text().map_err(|kind| format!("the response is {kind}").into()),
        }
    }

    fn env_var(&self, name: &str) -> Result<String, ScriptError> {
        let value = self.prepared.env.0.get(name);
        let shown = excerpt(name, 80);
        if secrets::is_secret(name, value.map_or("", String::as_str), &self.host.allow_env_vars) {
            return Err(denied(format!("`{shown}` looks like a secret; the user can list it in `allow_env_vars`")));
        }
        value.cloned().ok_or_else(|| format!("the variable `{shown}` is not set").into())
    }

    fn sleep(&self, seconds: FLOAT) -> Result<(), ScriptError> {
        let pause = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
        self.unless_halted(async { tokio::time::sleep(pause).await })
    }
}
