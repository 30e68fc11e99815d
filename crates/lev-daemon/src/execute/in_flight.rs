//! Keeps track of the model calls and tool calls that one run has in flight.
//!
//! Invariant: each call ends in exactly one report, except a model call that was cancelled.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use lev_blueprint::tools::ToolClass;
use lev_core::{AgentReport, Failure, FailureKind, HookOutput, Input, Run, SETUP_JOB, StreamPosition};
use lev_delegate::PlacedReport;
use lev_protocol::{Budget, CallId, CallResult, CallStatus, Error, JobName, Limit};
use lev_store::{CallerContext, Store};
use lev_tools::WaitSignals;
use tokio::sync::{oneshot, watch};
use tokio::task::{self, AbortHandle, JoinError, JoinSet};
use tokio::time::Instant;

use super::check::{self, CheckTask};
use super::children::ChildCall;
use super::external::PreparedTurn;
use super::external::process::AgentProcess;
use super::hooks::HookTask;
use super::model_call::ModelTask;
use super::secrets;
use super::setup::SetupTask;
use super::tool_call::ToolTask;
use crate::services::Services;
use crate::services::budgets::{BudgetTracker, ClockGuard};
use crate::services::bus::ReplyAttempt;
use crate::services::limiter::Permit;

const OVERTIME: &str = "it was stopped at the run's time limit";
const PANICKED: &str = "lev broke down during this call; daemon.log has the details";
/// How long a model's permit may lie unused while the run reads.
const PERMIT_GRACE: Duration = Duration::from_millis(250);

/// The calls of one run that have started and not yet been reported, with what they share.
#[derive(Default)]
pub(crate) struct InFlight {
    tasks: JoinSet<FinishedCall>,
    model_call: Option<AbortHandle>,
    tool_calls: HashMap<task::Id, RunningToolCall>,
    /// What is in flight was stopped at the time limit.
    is_overtime: bool,
    /// The caller's environment for this turn, once it has been needed.
    caller: Option<Arc<CallerContext>>,
    pub kept_permit: Option<KeptPermit>,
    /// Set before a call starts, if the run's tree has a budget or could be given one.
    pub tracker: Option<Arc<BudgetTracker>>,
    /// The external agent that is working on the run's turn.
    pub agent: Option<AgentProcess>,
    /// The external agent's turn that starts after the next commit.
    pub next_agent_turn: Option<PreparedTurn>,
    /// The place of the agent's latest report, which must be stored in the same commit.
    pub agent_position: Option<StreamPosition>,
    signals: watch::Sender<WaitSignals>,
}

/// The permit of the last model call. It is kept for the next one while the run only reads.
pub(crate) struct KeptPermit {
    pub permit: Permit,
    pub until: Instant,
}

struct RunningToolCall {
    /// It is absent for a round of hooks and for a goal's check.
    call: Option<CallId>,
    /// Dropping the sender stops the call.
    stop: Option<oneshot::Sender<()>>,
    /// Set while its time counts against the budget.
    clock: Option<ClockGuard>,
}

struct FinishedCall {
    report: Input,
    /// A model's permit that the run may use again.
    permit: Option<Permit>,
}

impl InFlight {
    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty() && self.agent.is_none()
    }

    pub fn set_caller_context(&mut self, caller: Arc<CallerContext>) {
        self.caller = Some(caller);
    }

    /// Has the environment be read from the store again.
    pub fn forget_caller_context(&mut self) {
        self.caller = None;
    }

    /// The caller's environment for this turn. It is read from the store at its first use.
    pub async fn caller_context(&mut self, store: &Store, run: &Run) -> Result<Arc<CallerContext>, Error> {
        if let Some(caller) = &self.caller {
            return Ok(Arc::clone(caller));
        }
        let caller = Arc::new(store.environment(run.id()).await?);
        self.caller = Some(Arc::clone(&caller));
        Ok(caller)
    }

    /// The budget of the run's tree, which is empty while there is no tracker.
    pub fn budget(&self) -> Budget {
        self.tracker.as_ref().map(|tracker| tracker.budget()).unwrap_or_default()
    }

    pub fn limit_reached(&self) -> Option<(Limit, String)> {
        self.tracker.as_ref()?.reached()
    }

    /// How long the calls in flight may go on. An external agent keeps its own clock.
    pub fn time_left(&self) -> Option<Duration> {
        if self.tasks.is_empty() || self.is_overtime || self.signals.borrow().is_held {
            return None;
        }
        self.tracker.as_ref()?.time_left()
    }

    /// Starts a model call that the journal shows as started.
    pub async fn call_model(
        &mut self,
        services: &Arc<Services>,
        run: &Run,
        attempt: ReplyAttempt,
        permit: Option<Permit>,
    ) {
        let caller = self.caller_context(&services.store, run).await;
        let call = ModelTask::prepare(services, run, caller, attempt, self.tracker.clone());
        let task = self.tasks.spawn(async move {
            let report = call.run().await;
            let calls_tools = matches!(&report, Input::Replied { reply, .. } if reply.calls().next().is_some());
            FinishedCall { report, permit: permit.filter(|permit| calls_tools && permit.has_time_left()) }
        });
        self.model_call = Some(task);
    }

    /// Starts a tool call that the journal shows as started, or goes on with its job.
    pub async fn call_tool(&mut self, services: &Arc<Services>, run: &Run, call: CallId, permit: Option<Permit>) {
        if run.resolve_call(call).class() != Some(ToolClass::Reads) {
            self.kept_permit = None;
        }
        let caller = self.caller_context(&services.store, run).await;
        let signals = self.signals.subscribe();
        let tool_task = match caller.and_then(|it| ToolTask::prepare(services, run, call, &it, signals)) {
            Ok(tool_task) => tool_task,
            Err(error) if services.supervisors.job(run.id(), JobName::Call(call)).is_some() => {
                let why = format!("lev cannot follow it ({error}). It may have done all, part or none of its work");
                return self.finish_at_once(call, CallResult::new(CallStatus::OutcomeUnknown, why));
            }
            Err(error) => return self.fail_to_start(call, &error),
        };
        let (stop, stopped) = oneshot::channel();
        // Boxed, because an async block would hold its large state twice.
        self.spawn_tool_call(Some(call), Some(stop), Box::pin(tool_task.run(stopped, permit)));
    }

    /// Starts the worktree's set-up command, which the journal shows as started.
    pub async fn start_setup(&mut self, services: &Arc<Services>, run: &Run, permit: Option<Permit>) {
        let caller = self.caller_context(&services.store, run).await;
        let setup = SetupTask::prepare(services, run, caller);
        let (stop, stopped) = oneshot::channel();
        self.spawn_tool_call(Some(SETUP_JOB), Some(stop), Box::pin(setup.run(stopped, permit)));
    }

    /// Starts or follows the round of hooks that the journal shows as started.
    pub async fn run_hooks(&mut self, services: &Arc<Services>, run: &Run) {
        self.kept_permit = None;
        let caller = self.caller_context(&services.store, run).await;
        let hooks = HookTask::prepare(services, run, caller);
        let (stop, stopped) = oneshot::channel();
        self.spawn_tool_call(None, Some(stop), Box::pin(hooks.run(stopped)));
    }

    /// Starts or follows the goal's check, which the journal shows as started.
    pub async fn run_check(&mut self, services: &Arc<Services>, run: &Run, permit: Option<Permit>) {
        let caller = self.caller_context(&services.store, run).await;
        let task = caller.and_then(|caller| CheckTask::prepare(services, run, &caller));
        let (stop, stopped) = oneshot::channel();
        self.spawn_tool_call(None, Some(stop), Box::pin(check::run(task, stopped, permit)));
    }

    /// Tells the calls in flight what bears on their waiting. While a person is asked, the budget's clock stands.
    pub fn signal(&mut self, signals: WaitSignals) {
        if !self.signals.send_if_modified(|sent| std::mem::replace(sent, signals) != signals) {
            return;
        }
        for tool_call in self.tool_calls.values_mut() {
            if signals.is_held {
                tool_call.clock = None;
            } else if tool_call.clock.is_none() {
                tool_call.clock = self.tracker.as_ref().map(BudgetTracker::start_clock);
            }
        }
    }

    /// Starts a tool call that puts a request to a child. It is short, so nothing stops it.
    pub async fn contact_child(&mut self, services: &Arc<Services>, run: &Run, call: CallId, child_call: ChildCall) {
        self.kept_permit = None;
        let caller = match self.caller_context(&services.store, run).await {
            Ok(caller) => caller,
            Err(error) => return self.fail_to_start(call, &error),
        };
        let services = Arc::clone(services);
        let secrets = secrets::of(&services.config, &caller.env);
        self.spawn_tool_call(Some(call), None, async move {
            let mut result = child_call.run(&services.runs, caller).await;
            secrets.mask(&mut result.text);
            Input::CallReturned { call, result, sightings: Vec::new() }
        });
    }

    fn spawn_tool_call(
        &mut self,
        call: Option<CallId>,
        stop: Option<oneshot::Sender<()>>,
        running: impl Future<Output = Input> + Send + 'static,
    ) {
        let mut clock = None;
        if !self.signals.borrow().is_held {
            clock = self.tracker.as_ref().map(BudgetTracker::start_clock);
        }
        let task = self.tasks.spawn(async move { FinishedCall { report: running.await, permit: None } });
        self.tool_calls.insert(task.id(), RunningToolCall { call, stop, clock });
    }

    fn fail_to_start(&mut self, call: CallId, error: &Error) {
        self.finish_at_once(call, CallResult::failed(format!("the call did not start: {error}")));
    }

    fn finish_at_once(&mut self, call: CallId, result: CallResult) {
        let report = Input::CallReturned { call, result, sightings: Vec::new() };
        self.tasks.spawn(async move { FinishedCall { report, permit: None } });
    }

    /// Tells everything in flight to stop. Each call still reports.
    pub fn stop(&mut self) {
        if let Some(agent) = &mut self.agent {
            agent.halt("the user cancelled the turn".into());
        }
        if let Some(model_call) = &self.model_call {
            model_call.abort();
        }
        for tool_call in self.tool_calls.values_mut() {
            tool_call.stop = None;
        }
    }

    pub fn stop_at_time_limit(&mut self) {
        self.is_overtime = true;
        self.stop();
    }

    /// Waits for the next report. `None` when nothing is in flight. It is safe to cancel.
    pub async fn next_report(&mut self) -> Option<Input> {
        if let Some(agent) = &mut self.agent {
            let PlacedReport { report, position } = agent.next_report().await;
            self.agent_position = position;
            if matches!(report, AgentReport::Ended(_) | AgentReport::AtUsageLimit(_)) {
                self.agent = None;
            }
            return Some(Input::AgentReported(report));
        }
        let ended = self.tasks.join_next_with_id().await?;
        Some(self.report_of(ended))
    }

    /// The report of a call that has already ended, if there is one.
    pub fn ready_report(&mut self) -> Option<Input> {
        let ended = self.tasks.try_join_next_with_id()?;
        Some(self.report_of(ended))
    }

    fn report_of(&mut self, ended: Result<(task::Id, FinishedCall), JoinError>) -> Input {
        let task = match &ended {
            Ok((task, _)) => *task,
            Err(error) => error.id(),
        };
        let tool_call = self.tool_calls.remove(&task);
        let was_overtime = self.is_overtime;
        if self.tasks.is_empty() {
            self.is_overtime = false;
        }

        match (ended, tool_call) {
            (Ok((_, FinishedCall { mut report, permit })), _) => {
                if was_overtime {
                    blame_time_limit(&mut report);
                }
                if let Some(permit) = permit {
                    self.kept_permit = Some(KeptPermit { permit, until: Instant::now() + PERMIT_GRACE });
                }
                report
            }
            (Err(_), Some(RunningToolCall { call: None, .. })) => {
                Input::HooksReturned(vec![HookOutput { was_interrupted: true, ..HookOutput::default() }])
            }
            (Err(_), Some(RunningToolCall { call: Some(call), .. })) => {
                let result = CallResult::new(CallStatus::OutcomeUnknown, PANICKED);
                Input::CallReturned { call, result, sightings: Vec::new() }
            }
            (Err(error), None) if was_overtime && error.is_cancelled() => {
                Input::ModelFailed(Failure::new(FailureKind::Overtime, OVERTIME))
            }
            // A run that has cancelled its model call ignores this.
            (Err(_), None) => Input::ModelFailed(Failure::new(FailureKind::Fatal, PANICKED)),
        }
    }
}

/// Rewords the result of a tool call that was stopped at the time limit.
fn blame_time_limit(report: &mut Input) {
    if let Input::CallReturned { result, .. } = report
        && result.status == CallStatus::Cancelled
    {
        // The first line blames the user, and the rest is the output so far.
        let output = result.text.split_once('\n').map_or("", |(_, output)| output);
        *result = CallResult::new(CallStatus::Cancelled, format!("{OVERTIME}\n{output}").trim_end());
    }
}
