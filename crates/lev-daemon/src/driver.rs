//! The task that a run has while it has work.
//!
//! Invariant: commit, then act, then acknowledge. A driver never retires with an effect in flight, so an effect that
//! the journal shows as started, on a run that is being loaded, died with an earlier daemon. A panic
//! fails the driver's own run and no other.

mod hosting;
mod needs;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use lev_core::{Event, Input, Message, Run};
use lev_protocol::{
    Answer, Budget, Env, Error, ErrorCode, Interaction, MessageId, RequestId, RunId, RunMode, RunStatus, Settlement,
    WaitReason,
};
use lev_store::{Append, Surroundings};
use tokio::sync::{mpsc, oneshot, watch};

use crate::draft::Draft;
use crate::effects::Effects;
use crate::gates::{Gate, Slot};
use crate::world::{World, now_ms};
use crate::{family, guests, mcp, opening, sandbox, trust};

/// The wait before the journal is tried again, after it could not be written or read.
const STORAGE_RETRY: Duration = Duration::from_secs(2);

pub(crate) enum Mail {
    Order(Order, oneshot::Sender<Result<Receipt, Error>>),
    /// The run's turn at a gate has come.
    Slot(Slot),
    /// The sender is dropped once the run has done what it can.
    Alarm(oneshot::Sender<()>),
}

impl Mail {
    /// An alarm for which no one waits.
    fn wake() -> Self {
        Self::Alarm(oneshot::channel().0)
    }
}

/// What a client asks of a run.
#[derive(Clone)]
pub(crate) enum Order {
    Message(Message, Arc<Surroundings>),
    Compact {
        env: Env,
    },
    Configure {
        mode: Option<RunMode>,
        model: Option<String>,
        env: Env,
    },
    /// Refused if the run has changed after this second.
    Delete {
        as_of: i64,
    },
    Answer {
        key: Option<String>,
        request: RequestId,
        answer: Answer,
        by: String,
    },
    Cancel,
    Pause,
    Resume {
        env: Option<Env>,
        replace_env: bool,
    },
    SetBudget(Budget),
}

pub(crate) struct Receipt {
    pub status: RunStatus,
    pub changed: bool,
    /// For a message, its id.
    pub message: MessageId,
    pub warnings: Vec<String>,
}

impl Receipt {
    pub fn of(run: &Run, changed: bool) -> Self {
        Self { status: run.status().0, changed, message: run.next_message(), warnings: Vec::new() }
    }
}

struct Driver {
    world: Arc<World>,
    draft: Draft,
    effects: Effects,
    incoming: mpsc::UnboundedReceiver<Mail>,
    /// A cancel is in the mailbox, so nothing slow is worth waiting for.
    cancel_waits: watch::Sender<bool>,
    /// The run has needs that were put off, because mail may change them.
    has_yielded: bool,
    /// Slots for the effects that the draft starts.
    slots: Vec<Slot>,
    /// The draft holds what was never committed, and could not be read afresh.
    is_stale: bool,
}

pub(crate) async fn drive(
    world: Arc<World>,
    id: RunId,
    first: Mail,
    mut incoming: mpsc::UnboundedReceiver<Mail>,
    cancel_waits: watch::Sender<bool>,
) {
    let mut next = Some(first);
    let run = match world.load(&id).await {
        Ok(run) => run,
        Err(error) => {
            if error.code != ErrorCode::NotFound {
                tracing::error!("cannot load run {id}: {error}");
            }
            while next.take().or_else(|| incoming.try_recv().ok()).map(|mail| refuse(mail, &error)).is_some()
                || !world.retire(&id, &incoming)
            {}
            return;
        }
    };
    let effects = Effects::default();
    let mut driver = Driver {
        world,
        draft: Draft::new(run),
        effects,
        incoming,
        cancel_waits,
        has_yielded: false,
        slots: Vec::new(),
        is_stale: false,
    };
    driver.draft.report(Input::Recover);
    while AssertUnwindSafe(driver.work(next.take())).catch_unwind().await.is_err() {
        Box::pin(driver.break_down()).await;
    }
}

/// Whether the run is paused for a reason that a new environment may mend, and `env` has what its provider needs.
fn is_mended_by(world: &World, run: &Run, env: &Env) -> bool {
    let reason = run.status().1.map(|waiting| waiting.reason);
    if reason == Some(WaitReason::Restored) {
        // A backup holds no environments.
        return true;
    }
    if !matches!(reason, Some(WaitReason::NeedsSetup | WaitReason::Provider)) {
        return false;
    }
    let (Ok(config), Some(model)) = (world.config.last_good(), run.model()) else { return false };
    config.providers.endpoint(&model.provider, env).is_ok()
}

async fn unless_cancelled<T>(cancel_waits: &watch::Sender<bool>, work: impl Future<Output = T>) -> Option<T> {
    let mut cancel_waits = cancel_waits.subscribe();
    tokio::select! {
        biased;
        _ = cancel_waits.wait_for(|waits| *waits) => None,
        done = work => Some(done),
    }
}

fn refuse(mail: Mail, error: &Error) {
    if let Mail::Order(_, done) = mail {
        let _ = done.send(Err(error.clone()));
    }
}

impl Driver {
    /// Until the run has nothing in flight and no mail.
    async fn work(&mut self, mut next: Option<Mail>) {
        if !self.draft.is_committed() {
            self.draft.proceed();
            self.commit_or_wait().await;
        }
        loop {
            if let Some(mail) = next.take() {
                self.open(mail).await;
            }
            if self.has_yielded && self.incoming.is_empty() {
                self.settle().await;
            }
            if self.effects.is_idle() {
                self.effects.kept_slot = None;
                if !self.has_yielded && self.world.retire(self.draft.run.id(), &self.incoming) {
                    return;
                }
            }
            let kept_until = self.effects.kept_slot.as_ref().map(|(_, until)| *until);
            let time_left = self.effects.time_left();
            tokio::select! {
                biased;
                mail = self.incoming.recv() => next = mail,
                Some(report) = self.effects.next_report() => self.take_report(report).await,
                Some(()) = OptionFuture::from(kept_until.map(tokio::time::sleep_until)) => self.effects.kept_slot = None,
                Some(()) = OptionFuture::from(time_left.map(tokio::time::sleep)) => self.heed_time_limit().await,
            }
        }
    }

    /// Pauses the run and stops what it has in flight, if the time budget has run out.
    async fn heed_time_limit(&mut self) {
        let Some(purse) = self.effects.purse.clone() else { return };
        // The limit may have been raised meanwhile.
        if purse.time_left() != Some(Duration::ZERO) {
            return;
        }
        self.effects.stop_for_time();
        if let Some((limit, why)) = purse.reached(Budget::default()) {
            self.take_reports(Input::OverBudget(limit, why)).await;
        }
    }

    /// Stops what is in flight, and fails the turn from what the journal holds.
    async fn break_down(&mut self) {
        tracing::error!("the driver of run {} panicked", self.draft.run.id());
        (self.effects, self.has_yielded) = (Effects::default(), false);
        self.reload().await;
        if self.draft.run.via().is_some() {
            self.draft.report(Input::Recover);
        }
        let error = "lev broke down in this run; daemon.log has the details, and `lev msg` continues it";
        self.draft.record(self.draft.run.break_down(error), now_ms());
        if self.draft.is_committed() {
            return;
        }
        self.commit_or_wait().await;
        for child in family::children(&self.world, self.draft.run.id().clone()).await.unwrap_or_default() {
            let _ = family::order_tree(&self.world, &child, Order::Cancel).await;
        }
    }

    async fn open(&mut self, mail: Mail) {
        match mail {
            Mail::Order(order, done) => {
                // Boxed, because its state is large and every driver would carry it.
                let _ = done.send(Box::pin(self.obey(order)).await);
                if self.is_stale {
                    self.reload().await;
                }
            }
            Mail::Slot(slot) => {
                self.slots.push(slot);
                self.settle().await;
            }
            Mail::Alarm(_done) => self.settle().await,
        }
    }

    async fn take_report(&mut self, report: Input) {
        if let Input::Heard(heard) = report { self.hear(heard).await } else { self.take_reports(report).await }
    }

    async fn take_reports(&mut self, report: Input) {
        self.draft.report(report);
        lev_store::faults::panic_if_asked("driver", &self.draft.run.task());
        // Whatever else has finished meanwhile shares the commit.
        while let Some(report) = self.effects.ready_report() {
            self.draft.report(report);
        }
        if let Some(purse) = &self.effects.purse {
            self.draft.report(Input::Worked { ms: purse.take_time() });
        }
        self.settle().await;
    }

    async fn obey(&mut self, order: Order) -> Result<Receipt, Error> {
        let run = &self.draft.run;
        let (mut message, mut warnings, mut new_env) = (run.next_message(), Vec::new(), None);
        let is_cancel = matches!(order, Order::Cancel);
        if let Order::Configure { mode: Some(RunMode::Auto), env, .. } = &order {
            sandbox::require(&self.world, &run.launch().workdir, env).await?;
        }
        let input = match order {
            Order::Compact { .. } if !run.is_between_turns() => Input::Compact(None),
            Order::Compact { env } => {
                let opening = opening::for_turn(&self.world, run, &env, &mut warnings).await?;
                new_env = Some(Arc::new(Surroundings { env, mcp_servers: Vec::new() }));
                Input::Compact(Some(opening))
            }
            Order::Configure { mode, model: None, .. } => Input::Configure { mode, model: None },
            Order::Configure { mode, model: Some(name), .. } if run.via().is_some() => {
                Input::Configure { mode, model: Some(guests::model(&self.world, run, Some(&name))?) }
            }
            Order::Configure { mode, model: Some(name), env } => {
                let model = opening::model(&self.world, Some(&name), &run.stage().model, &env).await?.model;
                Input::Configure { mode, model: Some(model) }
            }
            Order::Delete { as_of } if run.summary().updated_at > as_of => {
                return Err(Error::new(ErrorCode::WrongState, format!("run {} has just been continued", run.id())));
            }
            Order::Delete { .. } => Input::Delete,
            Order::Message(said, surroundings) => {
                let mut opening = None;
                if let Some(earlier) = run.queued_under(said.key.as_deref(), &said.prompt)? {
                    message = earlier;
                } else if run.is_between_turns() {
                    let mut opened = opening::for_turn(&self.world, run, &surroundings.env, &mut warnings).await?;
                    let listing = mcp::list(&self.world, run, &surroundings, &opened.settings, &mut warnings);
                    if let Some(tools) = unless_cancelled(&self.cancel_waits, listing).await {
                        opened.tools = tools;
                    }
                    (opening, new_env) = (Some(opened), Some(surroundings));
                }
                Input::Message(said, opening)
            }
            Order::Answer { key, request, answer, by } => Input::Answer { key, request, answer, by },
            Order::Cancel => {
                self.cancel_waits.send_replace(false);
                Input::Cancel { partial: self.world.bus.seal_reply(run.id()) }
            }
            Order::SetBudget(budget) => Input::SetBudget(budget),
            Order::Pause => Input::Pause,
            Order::Resume { env, replace_env } => {
                if let Some(env) = env
                    && (replace_env || is_mended_by(&self.world, run, &env))
                {
                    new_env = Some(Arc::new(Surroundings { env, ..self.world.store.environment(run.id()).await? }));
                }
                Input::Resume
            }
        };
        let changed = self.draft.feed(input)?;
        if is_cancel && let Some(purse) = &self.effects.purse {
            self.draft.uncommitted_usage().for_each(|(usage, cost_usd)| purse.pay(usage, cost_usd));
        }
        if changed {
            // Another agent's command is settled before the commit, from the environment of this turn.
            new_env.iter().filter(|_| self.draft.run.via().is_some()).for_each(|env| self.effects.use_env(env.clone()));
            self.meet_needs().await;
            let commit = self.draft.take_commit(new_env.clone());
            self.world.store.commit(Arc::clone(&commit)).await.inspect_err(|_| self.is_stale = true)?;
            if let Some(env) = new_env {
                self.effects.use_env(env);
            }
            self.act(&commit).await;
        }
        // A cancel is acknowledged only when its commands are gone. No other mail is read until then.
        while is_cancel && let Some(report) = self.effects.next_report().await {
            self.take_report(report).await;
        }
        Ok(Receipt { message, warnings, ..Receipt::of(&self.draft.run, changed) })
    }

    /// Takes back an order that could not be committed. Effects in flight are those of the committed state.
    async fn reload(&mut self) {
        self.slots.clear();
        let id = self.draft.run.id().clone();
        loop {
            match self.world.load(&id).await {
                Ok(run) => {
                    self.draft = Draft::new(run);
                    break;
                }
                Err(error) => self.wait_for_storage(&error).await,
            }
        }
        self.is_stale = false;
        self.wake_later();
    }

    async fn settle(&mut self) {
        self.meet_needs().await;
        if self.draft.is_committed() {
            self.slots.clear();
        } else {
            self.commit_or_wait().await;
        }
    }

    /// Results cannot be made again, so they are held until there is room for them. Meanwhile nothing starts.
    async fn commit_or_wait(&mut self) {
        let commit = self.draft.take_commit(None);
        while let Err(error) = self.world.store.commit(Arc::clone(&commit)).await {
            assert!(error.code != ErrorCode::Internal, "these events can never be stored: {error}");
            self.wait_for_storage(&error).await;
            self.wake_later();
        }
        self.act(&commit).await;
    }

    async fn wait_for_storage(&mut self, error: &Error) {
        let until = tokio::time::Instant::now() + STORAGE_RETRY;
        while let Ok(Some(mail)) = tokio::time::timeout_at(until, self.incoming.recv()).await {
            refuse(mail, error);
            self.cancel_waits.send_replace(false);
        }
    }

    /// Makes up for a slot or an alarm that was turned away.
    fn wake_later(&self) {
        self.world.alarms.set(self.draft.run.id(), Some(now_ms() + 2 * STORAGE_RETRY.as_millis() as i64));
    }

    /// Starts and stops what the committed events call for.
    async fn act(&mut self, commit: &[Append]) {
        let (world, run) = (&self.world, &self.draft.run);
        let Some((append, births)) = commit.split_first() else { return };
        births.iter().for_each(|birth| world.alarms.set(&birth.summary.run_id, birth.wake_at_ms));
        let mut slots = std::mem::take(&mut self.slots);
        let mut slot_at = |gate: Gate| slots.extract_if(.., |slot| *slot.gate() == gate).next();
        for (_, event) in &append.events {
            if let (Event::ReplyStarted { message, attempt, .. }, None) = (event, run.via()) {
                self.effects.call_model(world, run, (*message, *attempt), slot_at(Gate::of_model(run))).await;
            } else if let Event::CallStarted { call, .. } = event {
                self.effects.call_tool(world, run, *call, Gate::of_call(run, *call).and_then(&mut slot_at)).await;
            } else if let Event::RequestSettled { settlement: Settlement::Answered { by, .. }, call, .. } = event {
                let is_about_trust = *call == Interaction::NO_CALL && run.needs_opening();
                if is_about_trust && let Err(error) = trust::remember_answer(world, run, by).await {
                    tracing::warn!("cannot remember the answer about {}: {error}", run.launch().origin);
                }
            } else if let Event::CancelRequested = event {
                self.effects.stop();
            } else if let Event::TurnEnded { .. } | Event::Paused { limit: Some(_), .. } = event {
                append.ancestors.last().into_iter().for_each(|parent| world.post(parent, Mail::wake()));
            }
        }
        let slot = slot_at(Gate::of_commands(run));
        self.act_for_guest(&append.events, slot);
    }
}
