//! Carries out a command from a client or a parent.
//!
//! Invariant: a command whose commit fails is refused and taken back. It is not held, as the result of a call is.

use std::sync::Arc;

use lev_core::{FilesEvent, Input, Message, Need};
use lev_protocol::{Env, Error, ErrorCode, MessageId, RunMode, WaitReason};
use lev_store::CallerContext;

use super::{Driver, unless_cancelled};
use crate::execute::{external, mcp, turn_setup};
use crate::runtime::message::{Command, Receipt};

/// A command as an input for the run, with what goes along with it.
struct PreparedCommand {
    input: Input,
    /// Replaces the run's saved environment.
    new_caller_context: Option<Arc<CallerContext>>,
    /// The id of a message that has been sent before under the same key.
    resent_message: Option<MessageId>,
    warnings: Vec<String>,
}

impl From<Input> for PreparedCommand {
    fn from(input: Input) -> Self {
        Self { input, new_caller_context: None, resent_message: None, warnings: Vec::new() }
    }
}

impl Driver {
    pub(super) async fn execute(&mut self, command: Command) -> Result<Receipt, Error> {
        let is_cancel = matches!(command, Command::Cancel);
        if matches!(command, Command::Message(..) | Command::Compact { .. }) {
            self.settle_undo().await?;
        }
        let next_message = self.transaction.run.next_message();
        let _turn_start = self.admit_turn(&command)?;
        let PreparedCommand { input, new_caller_context, resent_message, warnings } = self.prepare(command).await?;

        let changed = self.transaction.handle(input)?;
        if is_cancel && let Some(tracker) = &self.in_flight.tracker {
            self.transaction.count_uncommitted_usage(tracker);
        }
        if changed {
            self.commit_command(new_caller_context).await?;
        }
        if is_cancel {
            // A cancel is acknowledged only when the run's commands are gone. No other message is read until then.
            while let Some(report) = self.in_flight.next_report().await {
                self.handle_report(report).await;
            }
            if self.transaction.advance() == Some(Need::JobsEnd) {
                self.end_jobs().await;
                self.step().await;
            }
        }
        let message = resent_message.unwrap_or(next_message);
        Ok(Receipt { message, warnings, ..Receipt::of(&self.transaction.run, changed) })
    }

    /// Commits what has been done to the run's files at a client's request.
    pub(super) async fn commit_files_event(&mut self, event: FilesEvent) -> Result<(), Error> {
        self.transaction.handle(Input::Files(event))?;
        self.commit_command(None).await
    }

    async fn commit_command(&mut self, new_caller_context: Option<Arc<CallerContext>>) -> Result<(), Error> {
        // The rules, the hooks and an external agent's command line are settled before the commit.
        if let Some(caller) = &new_caller_context {
            self.in_flight.set_caller_context(Arc::clone(caller));
        }
        self.meet_needs().await;
        self.follow_file_work().await;

        let commit = self.transaction.take_commit(new_caller_context);
        if let Err(error) = self.world.services.store.commit(Arc::clone(&commit)).await {
            self.is_stale = true;
            self.in_flight.forget_caller_context();
            return Err(error);
        }
        self.act(&commit).await;
        Ok(())
    }

    async fn prepare(&self, command: Command) -> Result<PreparedCommand, Error> {
        let run = &self.transaction.run;
        let input = match command {
            Command::Message(message, caller) => return self.prepare_message(message, caller).await,
            Command::Compact { env } => return self.prepare_compaction(env).await,
            Command::Resume { env, replace_env } => return self.prepare_resume(env, replace_env).await,
            Command::Configure { mode, model, env } => self.configure_input(mode, model, &env).await?,
            Command::Delete { as_of } if run.summary().updated_at > as_of => {
                return Err(Error::new(ErrorCode::WrongState, format!("run {} has just been continued", run.id())));
            }
            Command::Delete { .. } => Input::Delete,
            Command::Answer { key, request, answer, by } => Input::Answer { key, request, answer, by },
            Command::Cancel => {
                self.cancel_pending.send_replace(false);
                Input::Cancel { partial: self.world.services.bus.seal_reply(run.id()) }
            }
            Command::SetBudget(budget) => Input::SetBudget(budget),
            Command::Pause => Input::Pause,
            Command::Move => Input::Move,
        };
        Ok(input.into())
    }

    /// A message that starts a turn brings that turn's setup and environment.
    async fn prepare_message(&self, message: Message, caller: Arc<CallerContext>) -> Result<PreparedCommand, Error> {
        let services = &self.world.services;
        let run = &self.transaction.run;
        let resent_message = run.queued_under(message.key.as_deref(), &message.prompt)?;
        if resent_message.is_some() || !run.is_between_turns() {
            return Ok(PreparedCommand { resent_message, ..Input::Message(message, None).into() });
        }

        let mut warnings = Vec::new();
        let mut setup = turn_setup::with_known_tools(services, run, &caller.env, &mut warnings).await?;
        let listing = mcp::list_tools(services, run, &caller, &setup.settings, &mut warnings);
        if let Some(tools) = unless_cancelled(&self.cancel_pending, listing).await {
            setup.mcp = tools;
        }
        let input = Input::Message(message, Some(setup));
        Ok(PreparedCommand { input, new_caller_context: Some(caller), resent_message: None, warnings })
    }

    /// Between turns, a compaction is a turn of its own.
    async fn prepare_compaction(&self, env: Env) -> Result<PreparedCommand, Error> {
        let run = &self.transaction.run;
        if !run.is_between_turns() {
            return Ok(Input::Compact(None).into());
        }
        let mut warnings = Vec::new();
        let setup = turn_setup::with_known_tools(&self.world.services, run, &env, &mut warnings).await?;
        let new_caller_context = Some(Arc::new(CallerContext { env, mcp_servers: Vec::new() }));
        Ok(PreparedCommand { input: Input::Compact(Some(setup)), new_caller_context, resent_message: None, warnings })
    }

    async fn prepare_resume(&self, env: Option<Env>, replace_env: bool) -> Result<PreparedCommand, Error> {
        let mut prepared = PreparedCommand::from(Input::Resume);
        if let Some(env) = env
            && (replace_env || self.pause_is_mended_by(&env))
        {
            let saved = self.world.services.store.environment(self.transaction.run.id()).await?;
            prepared.new_caller_context = Some(Arc::new(CallerContext { env, ..saved }));
        }
        Ok(prepared)
    }

    /// Whether the run is paused for a reason that a new environment may mend, and `env` has what its provider needs.
    fn pause_is_mended_by(&self, env: &Env) -> bool {
        let run = &self.transaction.run;
        let reason = run.waiting_on().map(|waiting| waiting.reason);
        if reason == Some(WaitReason::Restored) {
            // A backup holds no environments.
            return true;
        }
        if !matches!(reason, Some(WaitReason::NeedsSetup | WaitReason::Provider)) {
            return false;
        }
        let Ok(config) = self.world.services.config.last_good() else { return false };
        run.models().current().is_some_and(|model| config.providers.endpoint(&model.provider, env).is_ok())
    }

    async fn configure_input(&self, mode: Option<RunMode>, model: Option<String>, env: &Env) -> Result<Input, Error> {
        let services = &self.world.services;
        let run = &self.transaction.run;
        if mode == Some(RunMode::Auto) {
            services.sandbox.require(&run.launch().workdir, env).await?;
        }
        let model = match model {
            None => None,
            Some(name) if run.is_external() => Some(external::choose_model(&services.config, run, Some(&name))?),
            Some(name) => Some(turn_setup::choose_model(services, Some(&name), &run.stage().model, env).await?.model),
        };
        Ok(Input::Configure { mode, model })
    }
}
