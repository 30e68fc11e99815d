//! Runs a permitted call of a built-in tool.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lev_core::Clearance;
use lev_process::Supervisors;
use lev_process::sandbox::Confinement;
use lev_protocol::text::excerpt;
use lev_protocol::{CallResult, CallStatus, Env, RunId};

use crate::arguments::{self, BuiltInCall};
use crate::files::{Hints, SightingLog, editor, read, search, write};
use crate::secrets::Secrets;
use crate::workers::Worker;
use crate::{Capture, CommandResult, JobContext, Workspace, git, shell};

/// A call that may run, and all that it runs with.
#[derive(Clone)]
pub struct PreparedCall {
    pub run: RunId,
    pub workspace: Workspace,
    pub clearance: Clearance,
    /// The environment that a command gets.
    pub env: Env,
    pub supervisors: Arc<Supervisors>,
    /// Without it, a command ends with its call and with the daemon, as those of seeds and scripts do.
    pub job: Option<JobContext>,
    pub max_result_bytes: usize,
    /// What a command is confined to.
    pub sandbox: Option<Confinement>,
    /// Whether the user could be asked to let a command out of the sandbox.
    pub may_leave_sandbox: bool,
    /// What its result may not show.
    pub secrets: Secrets,
    pub hints: Hints,
    /// It collects what the call shows of files and writes to them.
    pub sightings: SightingLog,
}

/// How far a call has come once its blocking work is done.
enum CallProgress {
    Done(CallResult),
    /// The call's command has been checked, and is yet to run.
    Command(Box<PreparedCall>, arguments::Shell),
}

/// Runs a call of a built-in tool until it ends or `stop` completes. `on_output` gets a command's output as it comes.
pub async fn run(prepared: PreparedCall, stop: impl Future<Output = ()>, on_output: impl FnMut(&str)) -> CallResult {
    match run_command(prepared, stop, on_output).await {
        Ok(command) => command.to_call_result(),
        Err(result) => result,
    }
}

/// Like [`run`], for a caller that needs a command's ending and output apart. If the call ran no command, the error is
/// its result.
pub async fn run_command(
    prepared: PreparedCall,
    stop: impl Future<Output = ()>,
    on_output: impl FnMut(&str),
) -> Result<CommandResult, CallResult> {
    let mut stop = std::pin::pin!(stop);
    // A command that an earlier daemon has started is past its checks.
    if shell::started_job(&prepared).is_some() {
        let command = prepared.clearance.call.parse().map_err(CallResult::failed)?;
        return shell::run(&prepared, command, stop, on_output).await;
    }
    match start_on_worker(prepared, &mut stop).await {
        CallProgress::Done(result) => Err(result),
        CallProgress::Command(prepared, command) => shell::run(&prepared, command, stop, on_output).await,
    }
}

/// Waits for a free thread, and calls [`start`] on it.
async fn start_on_worker(prepared: PreparedCall, stop: impl Future<Output = ()>) -> CallProgress {
    let cancelled = || CallProgress::Done(CallResult::new(CallStatus::Cancelled, "the user cancelled the turn"));
    let mut stop = std::pin::pin!(stop);
    let is_search = matches!(&*prepared.clearance.call.tool, "grep" | "glob");
    let worker = tokio::select! {
        biased;
        () = &mut stop => return cancelled(),
        worker = Worker::for_search(), if is_search => worker,
        worker = Worker::for_files(), if !is_search => worker,
    };

    let stopped = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&stopped);
    let mut work = worker.start(move || start(prepared, &flag));
    let started = tokio::select! {
        biased;
        () = &mut stop => {
            stopped.store(true, Ordering::Relaxed);
            // A write cannot be taken back, so its true result is waited for.
            work.await
        }
        started = &mut work => started,
    };

    match started {
        Ok(Ok(done @ CallProgress::Done(_))) => done,
        Ok(_) if stopped.load(Ordering::Relaxed) => cancelled(),
        Ok(Ok(command)) => command,
        Ok(Err(why)) => CallProgress::Done(CallResult::failed(why)),
        Err(_) => CallProgress::Done(CallResult::new(CallStatus::OutcomeUnknown, "the tool broke down")),
    }
}

/// Does the blocking part of a call, which is all of it unless it is a command.
fn start(mut prepared: PreparedCall, stopped: &AtomicBool) -> Result<CallProgress, String> {
    let workspace = &prepared.workspace;
    let mut ignored = Vec::new();
    let built_in = BuiltInCall::parse_ignoring(&prepared.clearance.call, &mut ignored)?;
    let places = built_in.places(workspace)?;
    if let Some(moved) = places.iter().find(|place| !prepared.clearance.paths.contains(&place.path)) {
        return Err(format!(
            "a link changed after this call was checked, and it now leads to {}",
            moved.path.display()
        ));
    }

    let mut capture = Capture::of(&prepared);
    for key in ignored {
        let tool = &prepared.clearance.call.tool;
        capture.line(&format!("[ignored: `{}`, which {tool} does not have]\n", excerpt(&key, 40)));
    }
    let mut images = Vec::new();
    match built_in {
        BuiltInCall::ReadFile(wanted) => images.extend(read::file(&prepared, &places[0], &wanted, &mut capture)?),
        BuiltInCall::ReadFiles(wanted) => images = read::files(&prepared, &places, wanted.plain, &mut capture),
        BuiltInCall::ListDir(_) => read::folder(&prepared, &places[0], &mut capture)?,
        BuiltInCall::Grep(grep) => search::grep(&prepared, &places[0], &grep, stopped, &mut capture)?,
        BuiltInCall::Glob(glob) => search::glob(&prepared, &places[0], &glob, stopped, &mut capture)?,
        BuiltInCall::Inform(topic) => capture.line(&topic.answer(workspace, &prepared.env)?),
        BuiltInCall::Change(wanted) => capture.line(&write::apply(&prepared, &places, &wanted)?),
        BuiltInCall::Shell(command) => {
            prepared.secrets.check_unmasked(&command.command, &[])?;
            editor::before_command(workspace);
            prepare_inspection(&mut prepared, &command.command)?;
            return Ok(CallProgress::Command(Box::new(prepared), command));
        }
        BuiltInCall::Interact(_) => return Err("this call has nothing to run".into()),
    }
    Ok(CallProgress::Done(CallResult { images, ..CallResult::completed(capture.finish()) }))
}

/// Narrows what a command that runs unasked can see, if this is one.
fn prepare_inspection(prepared: &mut PreparedCall, line: &str) -> Result<(), String> {
    let Some(confinement) = prepared.sandbox.as_mut().filter(|confinement| confinement.read_only) else {
        return Ok(());
    };
    let inspection = shell::inspect(&prepared.workspace, line).ok_or("the files that it names have just changed")?;
    if inspection.searches {
        let secrets = shell::credentials_in(&prepared.workspace);
        confinement.listable.extend(secrets.iter().filter(|path| prepared.workspace.ruleset.guards(path)).cloned());
        confinement.hidden.extend(secrets);
    }
    prepared.env.0.extend(git::harmless_variables());
    Ok(())
}
