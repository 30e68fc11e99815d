//! Starts, cancels and ends the turn of a prompt.

use std::collections::BTreeMap;

use agent_client_protocol_schema::v1::{self as acp, StopReason};
use lev_client::transcript::{Ending, TranscriptUpdate, paused};
use lev_client::{AwaitedTurn, Client};
use lev_protocol::{
    Cancel, Compact, EndReason, Env, Error, ErrorCode, Limit, Message, Pause, Prompt, Queued, RequestId, Resume,
    RunStatus, Undo, UndoTarget, Waiting,
};
use serde_json::Value;

use super::{ActivePrompt, Session, SessionCommand, WaitingPrompt};
use crate::prompt::UserInput;
use crate::wire::{self, INTERNAL_ERROR};
use crate::wording::sentence;

/// Prompts that may wait behind the current turn. More are refused.
const MAX_WAITING_PROMPTS: usize = 100;

impl Session {
    pub(super) async fn take_prompt(&mut self, id: Value, input: UserInput) {
        if let UserInput::Detach = input {
            self.is_detached = true;
            let text =
                format!("Detached: closing this session leaves the run working. `lev attach {}` follows it.", self.run);
            self.renderer.sender.say(&text).await;
            self.reply(id, Ok(StopReason::EndTurn)).await;
        } else if self.waiting.len() >= MAX_WAITING_PROMPTS {
            let why = format!("{MAX_WAITING_PROMPTS} prompts are waiting, which is the limit");
            self.reply(id, Err(wire::error(INTERNAL_ERROR, &why))).await;
        } else {
            let may_answer = !std::mem::take(&mut self.is_restarted);
            let question_in_view = if may_answer { self.question_in_view() } else { None };
            self.waiting.push_back(WaitingPrompt { id, input, question_in_view });
        }
    }

    /// Replies to a prompt. Gas City ignores errors, so it gets them as text too.
    async fn reply(&mut self, id: Value, outcome: Result<StopReason, acp::Error>) {
        if self.host.is_gas_city()
            && let Err(error) = &outcome
        {
            self.renderer.sender.say_error(&error.message).await;
        }
        self.peer.reply(id, outcome.map(acp::PromptResponse::new)).await;
    }

    pub(super) async fn begin_waiting_prompts(&mut self) {
        while self.active.is_none()
            && let Some(WaitingPrompt { id, input, question_in_view }) = self.waiting.pop_front()
        {
            if let UserInput::Undo(to) = input {
                let outcome = self.undo(to).await;
                self.reply(id, outcome.map(|()| StopReason::EndTurn).map_err(|error| wire::from_lev(&error))).await;
                continue;
            }
            match self.begin(input, question_in_view).await {
                Ok(turn) => self.active = Some(ActivePrompt { id, turn, is_cancelled: false }),
                Err(error) if error.code == ErrorCode::OverBudget => {
                    self.renderer.sender.say(&format!("Your message is kept, but {}.", error.sentence())).await;
                    let limit = self.transcript.waiting_on().and_then(|waiting| waiting.limit);
                    self.reply(id, Ok(at_limit(limit.unwrap_or(Limit::Cost)))).await;
                }
                Err(error) => self.reply(id, Err(wire::from_lev(&error))).await,
            }
            if self.active.is_some() {
                self.owes_ending = false;
                self.ask_again().await;
            }
        }
    }

    /// Has files put back, and lists them. That takes no turn.
    async fn undo(&mut self, to: UndoTarget) -> Result<(), Error> {
        self.connect().await?;
        let undone = self.client.call(Undo { run: self.run.to_string(), to: Some(to), ..Undo::default() }).await?;
        // Indented, it is a block of code, in which no file's name is taken for Markdown.
        let lines: Vec<_> = undone.lines().iter().map(|line| format!("    {line}")).collect();
        self.renderer.sender.say(&lines.join("\n")).await;
        Ok(())
    }

    /// Hands a prompt to the daemon, and returns the turn whose end answers it.
    async fn begin(&mut self, input: UserInput, question_in_view: Option<RequestId>) -> Result<AwaitedTurn, Error> {
        self.connect().await?;
        let run = self.run.to_string();
        let env = Env::capture();
        let UserInput::Message { mut prompt, inputs } = input else {
            self.client.call(Compact { run, env }).await?;
            self.renderer.awaits_summary = true;
            return Ok(AwaitedTurn::under_way());
        };

        let mut turn = AwaitedTurn::under_way();
        let mut is_paused = self.transcript.status() == RunStatus::Paused;
        let is_answer = self.answer_question(question_in_view.as_ref(), &prompt.text).await?;
        if is_answer {
            // An answer is only text, so its images and inputs follow as a message.
            prompt.text.clear();
        }
        if !is_answer || !prompt.is_blank() || !inputs.is_empty() {
            let queued = self.send(prompt, inputs).await?;
            self.warn(queued.warnings).await;
            turn = AwaitedTurn::of(queued.message);
            is_paused = queued.status == RunStatus::Paused;
        }

        let has_host_left = self.commands.is_closed();
        if is_paused && !has_host_left {
            match self.client.call(Resume { run, env: Some(env), ..Resume::default() }).await {
                Err(error) if error.code == ErrorCode::OverBudget => return Err(error),
                // Someone else may have been quicker, which is as good.
                Ok(_) | Err(_) => {}
            }
        }
        Ok(turn)
    }

    /// Sends the run a message.
    ///
    /// A turn may take seconds to start, while its MCP servers do. A stop that comes meanwhile is passed on at once,
    /// so that the daemon hears it before the turn acts.
    async fn send(&mut self, prompt: Prompt, inputs: BTreeMap<String, String>) -> Result<Queued, Error> {
        let run = self.run.to_string();
        let message = Message {
            run: run.clone(),
            text: prompt.text,
            images: prompt.images,
            inputs,
            mcp_servers: self.mcp_servers.clone(),
            env: Env::capture(),
            ..Message::default()
        };
        let mut queueing = std::pin::pin!(self.client.call(message));
        // The session's own connection is busy with the message.
        let mut second_client = Client::new(self.host.link.clone());

        let queued = loop {
            let command = tokio::select! {
                biased;
                queued = &mut queueing => break queued,
                command = self.commands.recv() => command,
            };
            let Some(command) = command else {
                // The host has left.
                if self.host.is_gas_city() && !self.is_detached {
                    let (queued, _) = tokio::join!(&mut queueing, second_client.call(Pause { run }));
                    break queued;
                }
                break queueing.await;
            };
            let cancels = matches!(command, SessionCommand::Cancel)
                || (matches!(command, SessionCommand::Close) && !self.is_detached);
            self.deferred.push_back(command);
            if cancels {
                let (queued, _) = tokio::join!(&mut queueing, second_client.call(Cancel { run }));
                break queued;
            }
        }?;
        self.own_messages.insert(queued.message);
        Ok(queued)
    }

    /// Sends the waiting prompts as plain messages, for a session that ends while its run goes on.
    pub(super) async fn hand_over_waiting_prompts(&mut self) {
        while let Some(WaitingPrompt { id, input, .. }) = self.waiting.pop_front() {
            if let UserInput::Message { prompt, inputs } = input {
                let _ = self.send(prompt, inputs).await;
            }
            self.reply(id, Ok(StopReason::Cancelled)).await;
        }
    }

    /// Shows those warnings, new or kept from the opening, that have not been shown.
    async fn warn(&mut self, new: Vec<String>) {
        for warning in new {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        while let Some(warning) = self.warnings.get(self.shown_warnings) {
            self.shown_warnings += 1;
            self.renderer.sender.say(&format!("Warning: {}", sentence(warning))).await;
        }
    }

    /// Ends the active prompt at a pause or at its turn's end, or else tells of them as text.
    ///
    /// `ends_turn` says that the update's event ends the turn of the active prompt.
    pub(super) async fn follow_turn(&mut self, update: &TranscriptUpdate, ends_turn: bool) {
        if self.active.as_ref().is_some_and(|active| !active.turn.has_begun()) {
            return;
        }
        if let TranscriptUpdate::StatusChanged { status: RunStatus::Paused, waiting_on } = update {
            self.report_pause(waiting_on.as_ref()).await;
        } else if let TranscriptUpdate::TurnEnded(ending) = update {
            let owes_ending = std::mem::take(&mut self.owes_ending);
            if ends_turn {
                self.end(stop_reason(ending)).await;
            } else if let Some(error) = &ending.error {
                self.renderer.sender.say_error(error).await;
            } else if owes_ending {
                self.renderer.sender.say(&ending_sentence(ending.reason)).await;
            }
        }
    }

    /// A pause at a budget or over a problem ends the prompt. One that a person asked for does not.
    async fn report_pause(&mut self, waiting_on: Option<&Waiting>) {
        let text = format!("The run is {}.", paused(&self.run, waiting_on));
        if let Some(limit) = waiting_on.and_then(|waiting| waiting.limit) {
            self.renderer.sender.say(&text).await;
            self.end(Ok(at_limit(limit))).await;
        } else if let Some(problem) = waiting_on.and_then(|waiting| waiting.detail.as_ref()) {
            self.fail(format!("{problem}; the next prompt tries again")).await;
        } else {
            self.renderer.sender.say(&text).await;
        }
    }

    /// Fails the active prompt. A run that is only being followed has none, so the failure is put as text.
    pub(super) async fn fail(&mut self, why: String) {
        if self.active.is_none() && self.is_working() {
            self.renderer.sender.say_error(&why).await;
        }
        self.end(Err(why)).await;
    }

    /// Replies to the active prompt, if there is one.
    pub(super) async fn end(&mut self, outcome: Result<StopReason, String>) {
        let Some(ActivePrompt { id, is_cancelled, .. }) = self.active.take() else { return };
        let why = match &outcome {
            Ok(_) => "the turn has ended",
            Err(why) => why,
        };
        self.renderer.fail_open_calls(why).await;
        let outcome = if is_cancelled { Ok(StopReason::Cancelled) } else { outcome };
        self.reply(id, outcome.map_err(|why| wire::error(INTERNAL_ERROR, &why))).await;
    }

    async fn drop_waiting_prompts(&mut self) {
        for WaitingPrompt { id, .. } in std::mem::take(&mut self.waiting) {
            self.reply(id, Ok(StopReason::Cancelled)).await;
        }
    }

    pub(super) async fn cancel(&mut self) {
        self.drop_waiting_prompts().await;
        self.cancel_run().await;
    }

    pub(super) async fn cancel_request(&mut self, request: &Value) {
        if self.active.as_ref().is_some_and(|active| active.id == *request) {
            self.cancel_run().await;
        } else if let Some(at) = self.waiting.iter().position(|waiting| waiting.id == *request)
            && let Some(WaitingPrompt { id, .. }) = self.waiting.remove(at)
        {
            self.reply(id, Ok(StopReason::Cancelled)).await;
        }
    }

    /// Cancels the run, even one that was loaded while it worked and so has no prompt here.
    async fn cancel_run(&mut self) {
        // A run that has finished is left as it is, but its children may still be at work.
        if !self.is_working() && !self.transcript.has_children() {
            return;
        }
        if let Some(active) = &mut self.active {
            active.is_cancelled = true;
        }
        self.cancels.send_replace(true);
        let cancelled = self.client.call(Cancel { run: self.run.to_string() }).await;
        self.cancels.send_replace(false);
        if let Err(error) = cancelled {
            self.renderer.sender.say(&format!("The run could not be cancelled: {}", error.sentence())).await;
            self.follower = None;
            self.end(Err(error.sentence())).await;
        }
    }

    pub(super) async fn close(&mut self) {
        if self.is_detached {
            self.hand_over_waiting_prompts().await;
        } else {
            self.cancel().await;
            while self.active.is_some()
                && let Some(follower) = &mut self.follower
            {
                let update = follower.next().await;
                self.take_update(update).await;
            }
        }
        self.withdraw().await;
        self.end(Ok(StopReason::Cancelled)).await;
    }
}

fn ending_sentence(reason: EndReason) -> String {
    let what = match reason {
        EndReason::Done => "has finished",
        EndReason::MaxIterations => EndReason::AT_STEP_LIMIT,
        EndReason::MaxTokens => "stopped at the model's output limit",
        EndReason::Refusal => "ended, because the model refused",
        EndReason::Cancelled => "was cancelled",
        EndReason::Failed => "has failed",
    };
    format!("The run {what}.")
}

/// The stop reason for a run at its budget.
///
/// The protocol has no reason for money or time. Cost is a matter of tokens, and time one of how long a turn may go on.
fn at_limit(limit: Limit) -> StopReason {
    match limit {
        Limit::Cost | Limit::Tokens => StopReason::MaxTokens,
        Limit::Time => StopReason::MaxTurnRequests,
    }
}

pub(super) fn stop_reason(ending: &Ending) -> Result<StopReason, String> {
    match ending.reason {
        EndReason::Done => Ok(StopReason::EndTurn),
        EndReason::MaxIterations => Ok(StopReason::MaxTurnRequests),
        EndReason::MaxTokens => Ok(StopReason::MaxTokens),
        EndReason::Refusal => Ok(StopReason::Refusal),
        EndReason::Cancelled => Ok(StopReason::Cancelled),
        EndReason::Failed => Err(ending.error.clone().unwrap_or_else(|| "the run failed".into())),
    }
}
