//! Runs a round of hooks, each as a job of its run.
//!
//! A hook's order is kept with its job from before the commit that starts it. So a new daemon runs or follows the very
//! hook that was chosen, whatever the settings have become.
//!
//! Invariant: a project's hook is confined as its run is. The user's own run as the user's other programs do.

mod choice;
mod output;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use lev_core::{HookEvent, HookOutput, Input, Run, Trigger};
use lev_process::{Job, JobSpec, OutputPiece, ProcessEnding, ProcessExit, Program};
use lev_protocol::text::excerpt;
use lev_protocol::{Env, Error, JobName, RunId};
use lev_store::CallerContext;
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};

use super::setup::RunSandbox;
use super::{jobs, secrets};
use crate::services::Services;

/// A patch of many files has a hook run for each.
const MAX_AT_ONCE: usize = 8;
const MAX_OUTPUT_BYTES: usize = 1 << 20;
const SHOWN_COMMAND_CHARS: usize = 80;

/// All that it takes to run one hook and to read what it says.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct HookOrder {
    /// It is absent for a line in a command's text.
    event: Option<HookEvent>,
    /// The command as the user has written it.
    line: String,
    program: PathBuf,
    args: Vec<String>,
    variables: BTreeMap<String, String>,
    /// The folder that it starts in.
    folder: PathBuf,
    /// What it gets on its standard input.
    input: String,
    timeout: Duration,
    is_confined: bool,
    /// It runs in a worktree or a sandbox, which may lack a script or a program that the user has.
    may_lack_files: bool,
    /// What it says is not heeded.
    is_async: bool,
    /// The tool whose arguments it may replace.
    changeable_tool: Option<String>,
}

/// Chooses the hooks for a trigger and reserves their jobs. Returns the input that meets the run's need.
pub(crate) async fn choose(services: &Services, run: &Run, env: &Env, trigger: Trigger) -> Result<Input, Error> {
    let secrets = secrets::of(&services.config, env);
    let mut commands = Vec::new();
    for (number, order) in (run.next_hook_job()..).zip(choice::orders(services, run, env, trigger).await?) {
        let note = serde_json::json!(order).to_string();
        jobs::reserve(services, run.id(), JobName::Hook(number), Some(note.as_bytes()))?;
        let mut line = order.line;
        secrets.mask(&mut line);
        commands.push(excerpt(&line, SHOWN_COMMAND_CHARS));
    }
    Ok(Input::HooksChosen { trigger, commands })
}

/// A round of hooks with all that it needs from its run, so that it can go on in a task of its own.
pub(super) struct HookTask {
    services: Arc<Services>,
    run: RunId,
    jobs: Range<u32>,
    env: Result<Env, Error>,
    sandbox: Result<RunSandbox, Error>,
}

impl HookTask {
    pub fn prepare(services: &Arc<Services>, run: &Run, caller: Result<Arc<CallerContext>, Error>) -> Self {
        let env = caller.map(|caller| caller.env.clone());
        Self {
            services: Arc::clone(services),
            run: run.id().clone(),
            jobs: run.running_hooks().map(|(_, jobs)| jobs).unwrap_or_default(),
            sandbox: env.clone().and_then(|env| RunSandbox::of(services, run, &env)),
            env,
        }
    }

    /// Runs the hooks until they end or the sender of `stopped` is dropped, and returns the report for the run.
    pub async fn run(self, stopped: oneshot::Receiver<()>) -> Input {
        let (stop, is_stopped) = watch::channel(false);
        let runs = stream::iter(self.jobs.clone()).map(|number| self.run_one(number, is_stopped.clone()));
        let mut outputs = std::pin::pin!(runs.buffered(MAX_AT_ONCE).collect());
        tokio::select! {
            biased;
            _ = stopped => stop.send_replace(true),
            outputs = &mut outputs => return Input::HooksReturned(outputs),
        };
        Input::HooksReturned(outputs.await)
    }

    async fn run_one(&self, number: u32, mut is_stopped: watch::Receiver<bool>) -> HookOutput {
        let name = JobName::Hook(number);
        let supervisors = &self.services.supervisors;
        let order =
            supervisors.note(&self.run, name).ok().and_then(|note| serde_json::from_slice::<HookOrder>(&note).ok());
        let (Some(order), Ok(env)) = (order, &self.env) else { return output::interrupted() };
        let secrets = secrets::of(&self.services.config, env);

        let job = match supervisors.job(&self.run, name) {
            Some(job) => Ok(job),
            None if *is_stopped.borrow() => return output::interrupted(),
            None => self.start(name, &order, env).await,
        };
        let job = match job {
            Ok(job) => job,
            Err(why) => return output::read(&order, ProcessExit::new(ProcessEnding::NotStarted(why)), "", &secrets),
        };
        job.write(String::new(), order.input.clone());
        job.close_input();

        tokio::select! {
            _ = job.wait() => {}
            _ = is_stopped.wait_for(|is_stopped| *is_stopped) => job.stop(),
        }
        let exit = job.wait().await;
        output::read(&order, exit, &printed_by(&job), &secrets)
    }

    async fn start(&self, name: JobName, order: &HookOrder, env: &Env) -> Result<Job, String> {
        let mut confinement = None;
        if order.is_confined {
            let sandbox = self.sandbox.as_ref().map_err(Error::sentence)?;
            confinement = Some(Box::new(sandbox.enter(&self.services).await?));
        }
        let mut own_env = secrets::withhold(&self.services.config, env, order.is_confined).0;
        own_env.insert("PWD".into(), order.folder.display().to_string());
        own_env.extend(order.variables.clone());
        let spec = JobSpec {
            program: Program::Hook { path: order.program.clone(), args: order.args.clone() },
            workdir: order.folder.clone(),
            env: own_env,
            timeout: Some(order.timeout),
            confinement,
        };
        self.services.supervisors.start_job(&self.run, name, spec).await.map_err(|error| error.to_string())
    }
}

/// The start of what a job that has ended wrote to its standard output.
fn printed_by(job: &Job) -> String {
    let mut output = job.output(0);
    let mut bytes = Vec::new();
    while bytes.len() < MAX_OUTPUT_BYTES
        && let Some(OutputPiece::Bytes(more)) = output.next_ready()
    {
        bytes.extend(more);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
