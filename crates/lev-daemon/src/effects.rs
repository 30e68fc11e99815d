//! The model calls and tool calls that one run has in flight.
//!
//! Invariant: each effect ends in exactly one report, except a model call that was cancelled.

mod tool_call;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use lev_core::{Failure, FailureKind, Input, ModelRequest, Reply, Run};
use lev_models::{Call, CallOptions, Piece, replay};
use lev_protocol::{CallId, CallResult, CallStatus, Env, Error, MessageId, Usage};
use lev_store::Surroundings;
use tokio::sync::oneshot;
use tokio::task::{self, AbortHandle, JoinError, JoinSet};
use tokio::time::Instant;

use crate::gates::Slot;
use crate::guests::visit::Visit;
use crate::purses::Purse;

use crate::world::World;
use crate::{opening, tools};

/// Enough for a slow local model to read a long prompt.
const DEFAULT_PATIENCE_SECS: u64 = 600;
const OVERTIME: &str = "it was stopped at the run's time limit";
/// How long a model's slot may lie unused while the run reads.
const SLOT_GRACE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Effects {
    tasks: JoinSet<(Input, Option<Slot>)>,
    /// The slot of the last model call, while that call's reads are done, and the time when it is given up.
    pub kept_slot: Option<(Slot, Instant)>,
    model_call: Option<AbortHandle>,
    /// Dropping the sender stops the call.
    tool_calls: HashMap<task::Id, (CallId, Option<oneshot::Sender<()>>)>,
    /// What is in flight was stopped at the time limit.
    is_overtime: bool,
    env: Option<Arc<Surroundings>>,
    /// Set before a call starts, if the run's tree has a budget or could be given one.
    pub purse: Option<Arc<Purse>>,
    /// The turn of another agent that is in flight, and the one that the draft starts.
    pub visit: Option<Visit>,
    pub next_visit: Option<lev_delegate::AgentTurn>,
}

enum Source {
    Provider(Box<Call>),
    /// A run or a file, and the number of replies to pass over.
    Recording(String, usize),
}

impl Effects {
    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty() && self.visit.is_none()
    }

    pub fn use_env(&mut self, env: Arc<Surroundings>) {
        self.env = Some(env);
    }

    pub async fn env(&mut self, world: &World, run: &Run) -> Result<Arc<Surroundings>, Error> {
        if let Some(env) = &self.env {
            return Ok(Arc::clone(env));
        }
        Ok(Arc::clone(self.env.insert(Arc::new(world.store.environment(run.id()).await?))))
    }

    pub fn stop(&mut self) {
        self.visit.iter_mut().for_each(|visit| visit.halt("the user cancelled the turn".into()));
        self.model_call.iter().for_each(AbortHandle::abort);
        self.tool_calls.values_mut().for_each(|(_, stop)| *stop = None);
    }

    /// How long the calls in flight may go on. Another agent's turn keeps its own clock.
    pub fn time_left(&self) -> Option<Duration> {
        if self.tasks.is_empty() || self.is_overtime {
            return None;
        }
        self.purse.as_ref()?.time_left()
    }

    pub fn stop_for_time(&mut self) {
        self.is_overtime = true;
        self.stop();
    }

    /// `None` when nothing is in flight. Safe to cancel.
    pub async fn next_report(&mut self) -> Option<Input> {
        if let Some(visit) = &mut self.visit {
            let heard = visit.next().await;
            self.visit.take_if(|_| matches!(heard, lev_core::Heard::Ended(_)));
            return Some(Input::Heard(heard));
        }
        let ended = self.tasks.join_next_with_id().await?;
        Some(self.report_of(ended))
    }

    pub fn ready_report(&mut self) -> Option<Input> {
        let ended = self.tasks.try_join_next_with_id()?;
        Some(self.report_of(ended))
    }

    fn report_of(&mut self, ended: Result<(task::Id, (Input, Option<Slot>)), JoinError>) -> Input {
        let call = self.tool_calls.remove(&ended.as_ref().map_or_else(JoinError::id, |(id, _)| *id));
        let broke = "lev broke down during this call; daemon.log has the details";
        let is_overtime = self.is_overtime;
        self.is_overtime &= !self.tasks.is_empty();
        match (ended, call) {
            (Err(error), None) if is_overtime && error.is_cancelled() => {
                Input::ModelFailed(Failure::new(FailureKind::Overtime, OVERTIME))
            }
            (Ok((_, (mut report, slot))), _) => {
                if let Input::CallReturned { result, .. } = &mut report
                    && is_overtime
                    && result.status == CallStatus::Cancelled
                {
                    // The first line blames the user, and the rest is the output so far.
                    let output = result.text.split_once('\n').map_or("", |(_, output)| output);
                    *result = CallResult::new(CallStatus::Cancelled, format!("{OVERTIME}\n{output}").trim_end());
                }
                self.kept_slot = slot.map(|slot| (slot, Instant::now() + SLOT_GRACE)).or(self.kept_slot.take());
                report
            }
            (Err(_), Some((call, _))) => Input::CallReturned {
                call,
                result: CallResult::new(CallStatus::OutcomeUnknown, broke),
                sightings: Vec::new(),
            },
            // A run that has cancelled its model call ignores this.
            (Err(_), None) => Input::ModelFailed(Failure::new(FailureKind::Fatal, broke)),
        }
    }

    pub async fn call_model(&mut self, world: &Arc<World>, run: &Run, reply: (MessageId, u32), slot: Option<Slot>) {
        let env = self.env(world, run).await.map_err(|error| needs_setup(error.sentence()));
        let request = run.model_request();
        let source = env.and_then(|env| source(world, run, request.as_ref(), &env.env));
        let (world, id) = (Arc::clone(world), run.id().clone());
        let (model, purse) = (run.called_model().cloned(), self.purse.clone());
        let is_limited = purse.as_ref().is_some_and(|purse| !purse.budget().is_empty());
        let tool_tokens = if is_limited { tools::definition_bytes(run) as u64 / 4 } else { 0 };
        let prompt_estimate = request.map_or(0, |request| request.estimate_tokens() + tool_tokens);
        let call = async move {
            let _busy = purse.as_ref().map(Purse::start_clock);
            let mut show = |piece: Piece<'_>| world.bus.publish_piece(&id, reply, piece);
            let mut outcome = match source {
                Ok(Source::Provider(call)) => call.stream(&mut show).await,
                Ok(Source::Recording(name, played)) => play(&world, &name, played, &mut show).await,
                Err(failure) => Err(failure),
            };
            model.iter().for_each(|model| world.backoff.note(model, outcome.as_ref().err()));
            // Neither a server that reports no counts nor a reply that breaks off may slip past a budget.
            let usage = match &mut outcome {
                Ok((reply, usage)) if is_limited && *usage == Usage::default() => {
                    usage.prompt_tokens = prompt_estimate;
                    usage.completion_tokens = reply.estimate_tokens();
                    Some(*usage)
                }
                Err(Failure { usage: Some(usage), .. }) if usage.prompt_tokens == 0 => {
                    usage.prompt_tokens = prompt_estimate;
                    Some(*usage)
                }
                Ok((_, usage)) => Some(*usage),
                Err(failure) => failure.usage,
            };
            if let (Some(usage), Some(purse)) = (usage, &purse) {
                purse.pay(usage, model.and_then(|model| model.price).map(|price| price.of(usage)));
            }
            let goes_on = outcome.as_ref().is_ok_and(|(reply, _)| reply.calls().next().is_some());
            let report = outcome.map_or_else(Input::ModelFailed, |(reply, usage)| Input::Replied { reply, usage });
            (report, slot.filter(|slot| goes_on && slot.has_time_left()))
        };
        self.model_call = Some(self.tasks.spawn(call));
    }
}

fn needs_setup(message: String) -> Failure {
    Failure::new(FailureKind::NeedsSetup, message)
}

/// The endpoint is looked up for each call, so a key that is put right in the config helps a run that is under way.
fn source(world: &World, run: &Run, request: Option<&ModelRequest<'_>>, env: &Env) -> Result<Source, Failure> {
    let request = request.ok_or_else(|| Failure::new(FailureKind::Fatal, "the run has no model"))?;
    if request.model.provider == replay::PROVIDER {
        let played =
            request.position.ok_or_else(|| Failure::new(FailureKind::Fatal, "a recording has no summaries"))?;
        return Ok(Source::Recording(request.model.model.clone(), played as usize));
    }
    let config = world.config.last_good().map_err(|error| needs_setup(error.message))?;
    let endpoint = config.providers.endpoint(&request.model.provider, env).map_err(needs_setup)?;
    let plain = lev_blueprint::ModelTable::default();
    let table = run.called_table().unwrap_or(&plain);
    let patience_secs = table.request_timeout_secs.or(config.request_timeout_secs).filter(|secs| *secs > 0);
    let patience = Duration::from_secs(patience_secs.unwrap_or(DEFAULT_PATIENCE_SECS));
    let call = tools::with_definitions(run, |tools| {
        let options = CallOptions { tools, parameters: &table.parameters, cache_key: run.id().as_str(), patience };
        world.models.prepare(endpoint, request, &options)
    });
    call.map(|call| Source::Provider(Box::new(call)))
}

async fn play(
    world: &World,
    name: &str,
    played: usize,
    show: &mut impl FnMut(Piece<'_>),
) -> Result<(Reply, Usage), Failure> {
    let fatal = |message| Failure::new(FailureKind::Fatal, message);
    let (_, replies) = opening::recording(world, name).await.map_err(|error| fatal(error.message))?;
    let count = lev_protocol::text::counted(replies.len(), "message");
    let reply =
        replies.into_iter().nth(played).ok_or_else(|| fatal(format!("the recording {name} ends after {count}")))?;
    show(Piece::Thinking(&reply.thinking()));
    show(Piece::Text(&reply.text()));
    Ok((reply, Usage::default()))
}
