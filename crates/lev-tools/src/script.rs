//! Tools written in Rhai.
//!
//! Invariant: a script reaches files, commands and the network only as calls of the built-in tools, each reviewed and
//! permitted first.

mod engine;
mod host;
mod pure;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use lev_blueprint::Script;
use lev_core::{Action, Review, ToolCall};
use lev_protocol::{CallKind, CallResult, CallStatus};
use serde_json::Value;
use tokio::sync::{oneshot, watch};

use crate::capture::Capture;
use crate::review::action;
use crate::web::WebConfig;
use crate::{PreparedCall, schema, stack};
use engine::ScriptEnding;

/// The name under which a script's `http_post` is put to [`ScriptHost::permit`].
pub const HTTP_POST: &str = "http_post";

const TIMEOUT: Duration = Duration::from_secs(300);
/// How long a halted script may take to end its command or finish its write.
const GRACE: Duration = Duration::from_secs(10);

/// Says whether a script may do this as the named tool, or why not. It is called on the script's thread and may block.
pub type PermissionCheck = Arc<dyn Fn(&str, &Action) -> Result<(), String> + Send + Sync>;

/// What a script may reach.
#[derive(Clone)]
pub struct ScriptHost {
    pub web: WebConfig,
    /// Variables that `env_var` gives although their names look secret.
    pub allow_env_vars: Vec<String>,
    pub permit: PermissionCheck,
}

/// Checks the script's syntax and its schema, and runs nothing.
pub fn check(script: &Script) -> Result<(), String> {
    stack::with_room(|| {
        schema::compile(&script.parameters).map_err(|why| format!("{}: {why}", script.origin))?;
        engine::compile(&engine::confined(), script).map(drop)
    })
}

/// Checks a call's arguments. The title holds them whole, because they are all that the user has to go by.
pub fn review(script: &Script, call: &ToolCall) -> Review {
    match arguments(script, call) {
        Ok(arguments) => Review::Action(action(CallKind::Other, format!("{} {arguments}", script.name))),
        Err(why) => Review::Invalid(why),
    }
}

/// The call's arguments as the script gets them, if they fit its schema.
fn arguments(script: &Script, call: &ToolCall) -> Result<Value, String> {
    let mut arguments = call.fields()?;
    // Models write `null` for an argument that they leave out.
    arguments.retain(|_, value| !value.is_null());
    let parameters = &script.parameters;
    // JSON Schema takes `2.0` for an integer, and Rhai does not.
    for (name, value) in &mut arguments {
        if parameters["properties"][name]["type"] == "integer"
            && let Some(integer) = whole_float(value)
        {
            *value = integer.into();
        }
    }

    let arguments = Value::Object(arguments);
    let faults = stack::with_room(|| schema::faults(parameters, &arguments))?;
    if faults.is_empty() { Ok(arguments) } else { Err(format!("bad arguments:\n{}", faults.join("\n"))) }
}

/// The value of a float that has no fraction.
fn whole_float(value: &Value) -> Option<i64> {
    let number = value.as_f64()?;
    let integer = number as i64;
    if value.is_f64() && integer as f64 == number { Some(integer) } else { None }
}

/// Runs the call until the script ends, reaches a limit or `stop` completes.
pub async fn run(
    prepared: PreparedCall,
    script: Script,
    host: ScriptHost,
    stop: impl Future<Output = ()>,
) -> CallResult {
    run_within(TIMEOUT, prepared, script, host, stop).await
}

async fn run_within(
    timeout: Duration,
    prepared: PreparedCall,
    script: Script,
    host: ScriptHost,
    stop: impl Future<Output = ()>,
) -> CallResult {
    // Dropping the sender halts the script, so it cannot outlive this future.
    let (lifeline, halt) = watch::channel(());
    let (finish, mut finished) = oneshot::channel();
    let bridge = host::ScriptBridge::new(&prepared, host, halt);
    let thread = std::thread::Builder::new().name("script".into()).stack_size(engine::STACK_BYTES).spawn(move || {
        let ending = match arguments(&script, &bridge.prepared.clearance.call) {
            Ok(arguments) => engine::evaluate(&script, arguments, bridge),
            Err(why) => ScriptEnding::Finished(CallStatus::Failed, why),
        };
        let _ = finish.send(ending);
    });
    if let Err(error) = thread {
        return CallResult::failed(format!("cannot start the script: {error}"));
    }

    let halted = tokio::select! {
        biased;
        () = stop => CallResult::new(CallStatus::Cancelled, "the user cancelled the turn"),
        () = tokio::time::sleep(timeout) => {
            CallResult::failed(format!("the script timed out after {} s and was ended", timeout.as_secs()))
        }
        outcome = &mut finished => return match outcome {
            Ok(ScriptEnding::Finished(status, text)) => Capture::result(&prepared, status, text).await,
            Ok(ScriptEnding::Halted) | Err(_) => CallResult::new(CallStatus::OutcomeUnknown, "the script broke down"),
        },
    };

    drop(lifeline);
    match tokio::time::timeout(GRACE, finished).await {
        Ok(Ok(ScriptEnding::Finished(status, text))) => Capture::result(&prepared, status, text).await,
        Ok(Ok(ScriptEnding::Halted) | Err(_)) => halted,
        Err(_) => CallResult::new(CallStatus::OutcomeUnknown, "the script was halted, and its last step has not ended"),
    }
}
