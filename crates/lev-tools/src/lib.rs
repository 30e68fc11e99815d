//! The file, shell, web and script tools, and the MCP client.
//!
//! A call is first reviewed, which changes nothing, and later run.
//!
//! Invariant: a call touches only the paths that its review showed. If a link has moved in between, it fails.

pub mod agent;
mod arguments;
mod capture;
mod caution;
mod credentials;
mod definitions;
mod editor;
#[cfg(test)]
mod fixtures;
pub mod git;
mod information;
pub mod mcp;
pub mod output;
mod read;
pub mod sandbox;
mod schema;
pub mod script;
mod search;
pub mod secrets;
mod shell;
mod sightings;
mod stack;
mod text_file;
pub mod web;
mod workers;
mod workspace;
pub mod worktree;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lev_core::{Action, Clearance, Review, ToolCall};
use lev_process::Supervisors;
use lev_process::sandbox::Confinement;
use lev_protocol::text::{counted, excerpt};
use lev_protocol::{CallKind, CallPreview, CallResult, CallStatus, Env, InteractionKind, RunId};

use arguments::Invocation;
pub use capture::Capture;
pub use definitions::{Definition, definition};
pub use editor::{ClientTools, Editor, FileMemories};
use secrets::Secrets;
pub use shell::{CommandEnding, CommandResult};
pub use sightings::Sightings;
use workers::Worker;
pub use workers::blocking;
use workspace::Place;
pub use workspace::{SeedText, Workspace};

const MAX_PLAN_STEPS: usize = 100;

/// Reads the call's arguments and says what it would do. It blocks on the disk.
pub fn review(workspace: &Workspace, call: &ToolCall) -> Review {
    Invocation::parse(call).and_then(|invocation| describe(workspace, invocation)).unwrap_or_else(Review::Invalid)
}

fn describe(workspace: &Workspace, invocation: Invocation) -> Result<Review, String> {
    let places = invocation.places(workspace)?;
    let shown = places.first().map(|place| workspace.shown(place)).unwrap_or_default();
    let question = |kind, prompt, options| Ok(Review::Question { kind, prompt, options, body: None });
    let document = |kind, prompt, body| Ok(Review::Question { kind, prompt, options: Vec::new(), body: Some(body) });
    let (mut change, mut shell, mut stamp) = (None, None, None);
    let mut overwrites_unshown = false;
    let mut caution = match invocation {
        Invocation::ReadFile(_) | Invocation::ReadFiles(_) | Invocation::Grep(_) => {
            caution::of_reading(workspace, &places)
        }
        Invocation::Change(_) => caution::of_writing(workspace, &places),
        _ => None,
    };
    let (kind, title) = match invocation {
        Invocation::AskText(ask) => return question(InteractionKind::FreeText, ask.prompt, Vec::new()),
        Invocation::AskConfirm(ask) => return question(InteractionKind::Confirm, ask.prompt, Vec::new()),
        Invocation::AskChoice(ask) if ask.options.is_empty() => return Err("`options` is empty".into()),
        Invocation::AskChoice(ask) => return question(InteractionKind::MultipleChoice, ask.prompt, ask.options),
        Invocation::EditDocument(it) => {
            return document(InteractionKind::EditText, it.prompt.unwrap_or("Edit the text".into()), it.content);
        }
        Invocation::Present(it) => return document(InteractionKind::FreeText, it.title, it.markdown),
        Invocation::Plan(plan) if plan.steps.len() > MAX_PLAN_STEPS => {
            return Err(format!("a plan has at most {MAX_PLAN_STEPS} steps"));
        }
        Invocation::Plan(plan) => return Ok(Review::Plan(plan.steps)),
        Invocation::ReadFile(_) => (CallKind::Read, format!("Read {shown}")),
        Invocation::ReadFiles(_) => (CallKind::Read, format!("Read {}", counted(places.len(), "file"))),
        Invocation::ListDir(_) => (CallKind::Read, format!("List {shown}")),
        Invocation::Grep(grep) => (CallKind::Search, format!("Search {shown} for {}", excerpt(&grep.pattern, 80))),
        Invocation::Glob(glob) => (CallKind::Search, format!("Find {} in {shown}", excerpt(&glob.pattern, 80))),
        Invocation::Inform(topic) => (CallKind::Read, topic.title()),
        Invocation::Change(wanted) => {
            (change, stamp) =
                write::preview(workspace, &places[0], &wanted).map(|(change, stamp)| (Some(change), stamp))?;
            overwrites_unshown = stamp.is_none() && wanted.overwrites(&places[0]);
            (CallKind::Edit, format!("{} {shown}", wanted.verb(&places[0])))
        }
        Invocation::Shell(command) => {
            let analysis = shell::analyse(workspace, &command.command);
            caution = caution::of_command(workspace, &analysis);
            shell = Some(analysis.line);
            (CallKind::Execute, command.command)
        }
    };
    let outside = places.iter().filter(|place| !place.inside).map(|place| place.path.clone()).collect();
    let paths = places.into_iter().map(|place| place.path).collect();
    Ok(Review::Action(Action {
        preview: CallPreview { kind, title, paths, change },
        outside,
        shell,
        stamp,
        caution,
        overwrites_unshown,
        ..Action::default()
    }))
}

/// A call that may run, and all that it runs with.
#[derive(Clone)]
pub struct Job {
    pub run: RunId,
    pub workspace: Workspace,
    pub clearance: Clearance,
    /// What a command gets.
    pub env: Env,
    pub supervisors: Arc<Supervisors>,
    pub max_result_bytes: usize,
    /// What a command is confined to.
    pub sandbox: Option<Confinement>,
    /// What its result may not show.
    pub secrets: Secrets,
    /// It gets what the call sees of files.
    pub sightings: Sightings,
}

/// How far a call has come once its blocking work is done.
enum Started {
    Done(CallResult),
    /// The call's command has been checked, and is yet to run.
    Command(Box<Job>, arguments::Shell),
}

/// Runs a call of a built-in tool until it ends or `stop` completes. `on_output` gets a command's output as it comes.
pub async fn run(job: Job, stop: impl Future<Output = ()>, on_output: impl FnMut(&str)) -> CallResult {
    match run_command(job, stop, on_output).await {
        Ok(command) => command.to_call_result(),
        Err(result) => result,
    }
}

/// Like [`run`], for a caller that needs a command's ending and output apart. If the call ran no command, the error is
/// its result.
pub async fn run_command(
    job: Job,
    stop: impl Future<Output = ()>,
    on_output: impl FnMut(&str),
) -> Result<CommandResult, CallResult> {
    let mut stop = std::pin::pin!(stop);
    match start_on_worker(job, &mut stop).await {
        Started::Done(result) => Err(result),
        Started::Command(job, command) => shell::run(&job, command, stop, on_output).await,
    }
}

async fn start_on_worker(job: Job, stop: impl Future<Output = ()>) -> Started {
    let cancelled = || Started::Done(CallResult::new(CallStatus::Cancelled, "the user cancelled the turn"));
    let mut stop = std::pin::pin!(stop);
    let is_search = matches!(&*job.clearance.call.tool, "grep" | "glob");
    let worker = tokio::select! {
        biased;
        () = &mut stop => return cancelled(),
        worker = Worker::for_search(), if is_search => worker,
        worker = Worker::for_files(), if !is_search => worker,
    };
    let stopped = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&stopped);
    let mut work = worker.start(move || start(job, &flag));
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
        Ok(Ok(done @ Started::Done(_))) => done,
        Ok(_) if stopped.load(Ordering::Relaxed) => cancelled(),
        Ok(Ok(command)) => command,
        Ok(Err(why)) => Started::Done(CallResult::failed(why)),
        Err(_) => Started::Done(CallResult::new(CallStatus::OutcomeUnknown, "the tool broke down")),
    }
}

fn start(job: Job, stopped: &AtomicBool) -> Result<Started, String> {
    let (workspace, call) = (&job.workspace, &job.clearance.call);
    let invocation = Invocation::parse(call)?;
    let places = invocation.places(workspace)?;
    if let Some(moved) = places.iter().find(|place| !job.clearance.paths.contains(&place.path)) {
        return Err(format!(
            "a link changed after this call was checked, and it now leads to {}",
            moved.path.display()
        ));
    }
    let mut capture = Capture::of(&job);
    let place = || -> &Place { &places[0] };
    match invocation {
        Invocation::ReadFile(range) => read::file(&job, place(), range.start_line, range.end_line, &mut capture)?,
        Invocation::ReadFiles(_) => read::files(&job, &places, &mut capture),
        Invocation::ListDir(_) => read::folder(workspace, place(), &mut capture)?,
        Invocation::Grep(grep) => search::grep(&job, place(), &grep, stopped, &mut capture)?,
        Invocation::Glob(glob) => search::glob(&job, place(), &glob.pattern, stopped, &mut capture)?,
        Invocation::Inform(topic) => capture.line(&topic.answer(workspace, &job.env)?),
        Invocation::Change(wanted) => capture.line(&write::apply(&job, place(), &wanted)?),
        Invocation::Shell(command) => {
            job.secrets.check_unmasked(&command.command, &[])?;
            editor::before_command(workspace);
            return Ok(Started::Command(Box::new(job), command));
        }
        Invocation::AskText(_)
        | Invocation::AskChoice(_)
        | Invocation::AskConfirm(_)
        | Invocation::EditDocument(_)
        | Invocation::Present(_)
        | Invocation::Plan(_) => {
            return Err("this call has nothing to run".into());
        }
    }
    Ok(Started::Done(CallResult::completed(capture.finish())))
}
