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
use crate::web::WebConfig;
use crate::{PreparedCall, schema, stack};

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

/// The title holds the arguments whole, because they are all that the user has to go by.
pub fn review(script: &Script, call: &ToolCall) -> Review {
    let action = |arguments| crate::web::action(CallKind::Other, format!("{} {arguments}", script.name));
    arguments(script, call).map(action).map_or_else(Review::Invalid, Review::Action)
}

fn arguments(script: &Script, call: &ToolCall) -> Result<Value, String> {
    let mut arguments = call.fields()?;
    // Models write `null` for an argument that they leave out.
    arguments.retain(|_, value| !value.is_null());
    let parameters = &script.parameters;
    // JSON Schema takes `2.0` for an integer, and Rhai does not.
    for (_, value) in arguments.iter_mut().filter(|(name, _)| parameters["properties"][name]["type"] == "integer") {
        if let Some(number) = value.as_f64().filter(|number| value.is_f64() && (*number as i64) as f64 == *number) {
            *value = (number as i64).into();
        }
    }
    let arguments = Value::Object(arguments);
    let faults = stack::with_room(|| schema::faults(parameters, &arguments))?;
    if faults.is_empty() { Ok(arguments) } else { Err(format!("bad arguments:\n{}", faults.join("\n"))) }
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
    let bridge = host::Bridge::new(&prepared, host, halt);
    let thread = std::thread::Builder::new().name("script".into()).stack_size(engine::STACK_BYTES).spawn(move || {
        let _ = finish.send(match arguments(&script, &bridge.prepared.clearance.call) {
            Ok(arguments) => engine::evaluate(&script, arguments, bridge),
            Err(why) => Some((CallStatus::Failed, why)),
        });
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
            Ok(Some((status, text))) => Capture::result(&prepared, status, text).await,
            Ok(None) | Err(_) => CallResult::new(CallStatus::OutcomeUnknown, "the script broke down"),
        },
    };
    drop(lifeline);
    match tokio::time::timeout(GRACE, finished).await {
        Ok(Ok(Some((status, text)))) => Capture::result(&prepared, status, text).await,
        Ok(Ok(None) | Err(_)) => halted,
        Err(_) => CallResult::new(CallStatus::OutcomeUnknown, "the script was halted, and its last step has not ended"),
    }
}
