//! Starts, cancels and ends the turn of a prompt.

use std::collections::BTreeMap;

use agent_client_protocol_schema::v1::{self as acp, StopReason};
use lev_client::transcript::{Ending, TranscriptUpdate, paused};
use lev_client::{Client, Turn};
use lev_protocol::{
    Cancel, Compact, EndReason, Env, Error, ErrorCode, Limit, Message, Pause, Prompt, Queued, RequestId, Resume,
    RunStatus,
};
use serde_json::Value;

use super::{Active, Command, Session, Waiting};
use crate::prompt::Said;
use crate::wire::{self, INTERNAL_ERROR};
use crate::wording::sentence;

/// Prompts that may wait behind the current turn. More are refused.
const MAX_WAITING_PROMPTS: usize = 100;

impl Session {
    pub(super) async fn take_prompt(&mut self, id: Value, said: Said) {
        if let Said::Detach = said {
            self.is_detached = true;
            let text =
                format!("Detached: closing this session leaves the run working. `lev attach {}` follows it.", self.run);
            self.renderer.sender.say(&text).await;
            self.reply(id, Ok(StopReason::EndTurn)).await;
        } else if self.waiting.len() >= MAX_WAITING_PROMPTS {
            self.reply(
                id,
                Err(wire::error(
                    INTERNAL_ERROR,
                    &format!("{MAX_WAITING_PROMPTS} prompts are waiting, which is the limit"),
                )),
            )
            .await;
        } else {
            let may_answer = !std::mem::take(&mut self.is_restarted);
            let saw = if may_answer { self.question_in_view() } else { None };
            self.waiting.push_back(Waiting { id, said, saw });
        }
    }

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
            && let Some(Waiting { id, said, saw }) = self.waiting.pop_front()
        {
            match self.begin(said, saw).await {
                Ok(turn) => self.active = Some(Active { id, turn, cancelled: false }),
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

    async fn begin(&mut self, said: Said, saw: Option<RequestId>) -> Result<Turn, Error> {
        self.connect().await?;
        let (run, env) = (self.run.to_string(), Env::capture());
        let Said::Message { mut prompt, inputs } = said else {
            self.client.call(Compact { run, env }).await?;
            self.renderer.awaits_summary = true;
            return Ok(Turn::under_way());
        };
        let (mut turn, mut is_paused) = (Turn::under_way(), self.transcript.status() == RunStatus::Paused);
        let is_answer = self.answer_question(saw.as_ref(), &prompt.text).await?;
        if is_answer {
            // An answer is only text, so its images and inputs follow as a message.
            prompt.text.clear();
        }
        if !is_answer || !prompt.is_blank() || !inputs.is_empty() {
            let queued = self.send(prompt, inputs).await?;
            self.warn(queued.warnings).await;
            (turn, is_paused) = (Turn::of(queued.message), queued.status == RunStatus::Paused);
        }
        if is_paused && !self.commands.is_closed() {
            match self.client.call(Resume { run, env: Some(env), ..Resume::default() }).await {
                Err(error) if error.code == ErrorCode::OverBudget => return Err(error),
                // Someone else may have been quicker, which is as good.
                Ok(_) | Err(_) => {}
            }
        }
        Ok(turn)
    }

    /// A turn may take seconds to start, while its MCP servers do. A stop that comes meanwhile is passed on at once,
    /// so that the daemon hears it before the turn acts.
    async fn send(
        &mut self,
        Prompt { text, images }: Prompt,
        inputs: BTreeMap<String, String>,
    ) -> Result<Queued, Error> {
        let (run, mcp_servers) = (self.run.to_string(), self.mcp_servers.clone());
        let message =
            Message { run: run.clone(), text, images, inputs, mcp_servers, env: Env::capture(), ..Message::default() };
        let mut queueing = std::pin::pin!(self.client.call(message));
        let queued = loop {
            let command = tokio::select! {
                biased;
                queued = &mut queueing => break queued,
                command = self.commands.recv() => command,
            };
            let cancels = matches!(command, Some(Command::Cancel))
                || (matches!(command, Some(Command::Close)) && !self.is_detached);
            let (has_left, mut aside) = (command.is_none(), Client::new(self.host.link.clone()));
            self.put_off.extend(command);
            let stop = async {
                if cancels {
                    let _ = aside.call(Cancel { run: run.clone() }).await;
                } else if self.host.is_gas_city() && !self.is_detached {
                    let _ = aside.call(Pause { run: run.clone() }).await;
                }
            };
            if cancels || has_left {
                break tokio::join!(&mut queueing, stop).0;
            }
        }?;
        self.own_messages.insert(queued.message);
        Ok(queued)
    }

    /// For a session that ends while its run goes on: the run reads them as it reads any message.
    pub(super) async fn hand_over_waiting_prompts(&mut self) {
        while let Some(Waiting { id, said, .. }) = self.waiting.pop_front() {
            if let Said::Message { prompt, inputs } = said {
                let _ = self.send(prompt, inputs).await;
            }
            self.reply(id, Ok(StopReason::Cancelled)).await;
        }
    }

    async fn warn(&mut self, new: Vec<String>) {
        for warning in new {
            if !self.warnings.iter().any(|(known, _)| *known == warning) {
                self.warnings.push((warning, false));
            }
        }
        for (warning, shown) in self.warnings.iter_mut().filter(|(_, shown)| !shown) {
            *shown = true;
            self.renderer.sender.say(&format!("Warning: {}", sentence(warning))).await;
        }
    }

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
    async fn report_pause(&mut self, waiting_on: Option<&lev_protocol::Waiting>) {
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

    /// A run that is only being followed has no prompt to fail, so the failure is put as text.
    pub(super) async fn fail(&mut self, why: String) {
        if self.active.is_none() && self.is_working() {
            self.renderer.sender.say_error(&why).await;
        }
        self.end(Err(why)).await;
    }

    pub(super) async fn end(&mut self, outcome: Result<StopReason, String>) {
        let Some(Active { id, cancelled, .. }) = self.active.take() else { return };
        self.renderer.fail_open_calls(outcome.as_ref().err().map_or("the turn has ended", String::as_str)).await;
        let outcome = if cancelled { Ok(StopReason::Cancelled) } else { outcome };
        self.reply(id, outcome.map_err(|why| wire::error(INTERNAL_ERROR, &why))).await;
    }

    async fn drop_waiting_prompts(&mut self) {
        for Waiting { id, .. } in std::mem::take(&mut self.waiting) {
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
        } else if let Some(Waiting { id, .. }) =
            self.waiting.iter().position(|waiting| waiting.id == *request).and_then(|at| self.waiting.remove(at))
        {
            self.reply(id, Ok(StopReason::Cancelled)).await;
        }
    }

    /// Also for a run that was loaded while it worked, and so has no prompt here.
    async fn cancel_run(&mut self) {
        // A run that has finished is left as it is, but its children may still be at work.
        if !self.is_working() && !self.transcript.has_children() {
            return;
        }
        self.active.iter_mut().for_each(|active| active.cancelled = true);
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
