//! Runs the command with which a project readies a new worktree.
//!
//! Invariant: it runs in the sandbox, even if the run's own commands do not.

use std::sync::Arc;
use std::time::Duration;

use lev_core::{Input, ProjectTrust, Run, SETUP_JOB};
use lev_process::sandbox::Confinement;
use lev_process::{Job, JobSpec, Program};
use lev_protocol::{Env, Error, ErrorCode, JobName, RunId};
use lev_store::CallerContext;
use tokio::sync::oneshot;

use super::{jobs, sandbox, secrets, trust};
use crate::services::Services;
use crate::services::cells::CellOrder;
use crate::services::limiter::Permit;

const TIMEOUT: Duration = Duration::from_secs(3600);

fn no_setup() -> Error {
    Error::new(ErrorCode::NotFound, "the run has no worktree to ready")
}

/// Whether the user trusts the command, with the files that it names as they are in the worktree. It fails if the
/// command cannot be confined.
pub(crate) async fn check(services: &Services, run: &Run, env: &Env) -> Result<ProjectTrust, Error> {
    let launch = run.launch();
    let (Some(setup), Some(worktree)) = (&launch.setup, &launch.worktree) else { return Err(no_setup()) };
    services.sandbox.require(&launch.workdir, env).await?;
    let inventory = trust::inventory_of_setup(setup, &worktree.path).await?;
    match trust::verdict(&services.store, run, inventory).await? {
        // `--yolo` approves whatever would ask.
        ProjectTrust::Undecided { .. } if run.is_unattended() => Ok(ProjectTrust::Granted),
        verdict => Ok(verdict),
    }
}

/// The set-up command with all that it needs from its run, so that it can go on in a task of its own.
pub(super) struct SetupTask {
    services: Arc<Services>,
    run: RunId,
    plan: Result<SetupPlan, Error>,
}

struct SetupPlan {
    command: JobSpec,
    sandbox: RunSandbox,
}

/// A run's sandbox, for a command that is no call of its model's.
pub(super) struct RunSandbox {
    cell: CellOrder,
    /// The run has been told that it has a cell.
    needs_cell: bool,
}

impl RunSandbox {
    pub fn of(services: &Services, run: &Run, env: &Env) -> Result<Self, Error> {
        Ok(Self { cell: cell_order(services, run, env)?, needs_cell: run.has_cell() })
    }

    /// The command's confinement. It starts the cell if there can be one.
    pub async fn enter(&self, services: &Services) -> Result<Confinement, String> {
        let CellOrder { confinement, env, .. } = &self.cell;
        if self.needs_cell || services.cells.check_support(confinement, env).await.is_ok() {
            return services.cells.enter(self.cell.clone()).await;
        }
        Ok(confinement.clone())
    }
}

/// The cell in which the run's background jobs run, which may include its set-up command.
pub(crate) fn cell_order(services: &Services, run: &Run, env: &Env) -> Result<CellOrder, Error> {
    let mut confinement = services.sandbox.confinement(run, env)?;
    services.sandbox.add_worktree(&mut confinement);
    Ok(sandbox::cell_order(run, env, confinement))
}

impl SetupPlan {
    fn of(services: &Services, run: &Run, env: &Env) -> Result<Self, Error> {
        let launch = run.launch();
        let (Some(setup), Some(worktree)) = (&launch.setup, &launch.worktree) else { return Err(no_setup()) };
        let mut own_env = secrets::withhold(&services.config, env, true).0;
        own_env.insert("PWD".into(), worktree.path.display().to_string());
        let command = JobSpec {
            program: Program::Shell { line: setup.command.clone(), has_input: false },
            workdir: worktree.path.clone(),
            env: own_env,
            timeout: Some(TIMEOUT),
            confinement: None,
        };
        Ok(Self { command, sandbox: RunSandbox::of(services, run, env)? })
    }

    async fn start(&self, services: &Services, run: &RunId) -> Result<Job, String> {
        let confinement = Some(Box::new(self.sandbox.enter(services).await?));
        let command = JobSpec { confinement, ..self.command.clone() };
        services.supervisors.start_job(run, JobName::Call(SETUP_JOB), command).await.map_err(|error| error.to_string())
    }
}

impl SetupTask {
    pub fn prepare(services: &Arc<Services>, run: &Run, caller: Result<Arc<CallerContext>, Error>) -> Self {
        let plan = caller.and_then(|caller| SetupPlan::of(services, run, &caller.env));
        Self { services: Arc::clone(services), run: run.id().clone(), plan }
    }

    /// Runs the command until it ends or the sender of `stopped` is dropped, and returns the report for the run.
    pub async fn run(self, stopped: oneshot::Receiver<()>, _permit: Option<Permit>) -> Input {
        let ending = self.run_to_end(stopped).await.unwrap_or_else(|why| format!("it did not start: {why}"));
        Input::JobEnded { job: SETUP_JOB, ending }
    }

    async fn run_to_end(self, stopped: oneshot::Receiver<()>) -> Result<String, String> {
        let Self { services, run, plan } = self;
        let plan = plan.map_err(|error| error.sentence())?;
        let job = plan.start(&services, &run).await?;
        let was_stopped = tokio::select! {
            _ = job.wait() => false,
            _ = stopped => true,
        };
        if was_stopped {
            job.stop();
        }
        let secrets = secrets::of(&services.config, &plan.sandbox.cell.env);
        Ok(jobs::describe_ending(SETUP_JOB, &job, was_stopped, secrets).await)
    }
}
