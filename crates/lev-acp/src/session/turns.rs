//! Starts, cancels and ends the turn of a prompt.

use agent_client_protocol_schema::v1::{self as acp, StopReason};
use lev_client::Turn;
use lev_protocol::{Cancel, Compact, EndReason, Env, Error, EventKind, Message, Prompt, Resume, RunStatus, Waiting};
use serde_json::Value;

use super::{Active, Session};
use crate::prompt::Said;
use crate::wire::{self, INTERNAL_ERROR};

/// Prompts that may wait behind the current turn. More are refused.
const MAX_WAITING_PROMPTS: usize = 100;

impl Session {
    pub(super) async fn take_prompt(&mut self, id: Value, said: Said) {
        if let Said::Detach = said {
            self.is_detached = true;
            let text =
                format!("Detached: closing this session leaves the run working. `lev attach {}` follows it.", self.run);
            self.transcript.speech.say(&text).await;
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
            self.waiting.push_back((id, said));
        }
    }

    async fn reply(&mut self, id: Value, outcome: Result<StopReason, acp::Error>) {
        if let Some(error) = outcome.as_ref().err().filter(|_| self.host.is_gas_city) {
            self.transcript.speech.say(&format!("Error: {}", error.message)).await;
        }
        self.peer.reply(id, outcome.map(acp::PromptResponse::new)).await;
    }

    pub(super) async fn begin_waiting_prompts(&mut self) {
        while self.active.is_none()
            && let Some((id, said)) = self.waiting.pop_front()
        {
            match self.begin(said).await {
                Ok(turn) => self.active = Some(Active { id, turn, cancelled: false }),
                Err(error) => self.reply(id, Err(wire::from_lev(&error))).await,
            }
        }
    }

    async fn begin(&mut self, said: Said) -> Result<Turn, Error> {
        self.connect().await?;
        let (run, env) = (self.run.to_string(), Env::capture());
        let Said::Message { prompt: Prompt { text, images }, inputs } = said else {
            return self.client.call(Compact { run, env }).await.map(|_| Turn::under_way());
        };
        let (turn, is_paused) = if self.answer_question(&text).await? {
            (Turn::under_way(), self.status == RunStatus::Paused)
        } else {
            let mcp_servers = self.mcp_servers.clone();
            let queued = self
                .client
                .call(Message { key: None, run: run.clone(), text, images, inputs, mcp_servers, env: env.clone() })
                .await?;
            self.own_messages.insert(queued.message);
            self.warn(queued.warnings).await;
            (Turn::of(queued.message), queued.status == RunStatus::Paused)
        };
        if is_paused {
            // Someone else may have been quicker, which is as good.
            let _ = self.client.call(Resume { run, env: Some(env) }).await;
        }
        Ok(turn)
    }

    async fn warn(&mut self, new: Vec<String>) {
        for warning in new {
            if !self.warnings.iter().any(|(known, _)| *known == warning) {
                self.warnings.push((warning, false));
            }
        }
        for (warning, shown) in self.warnings.iter_mut().filter(|(_, shown)| !shown) {
            *shown = true;
            self.transcript.speech.say(&format!("Warning: {warning}")).await;
        }
    }

    pub(super) async fn follow_turn(&mut self, event: EventKind) {
        let Some(active) = &mut self.active else { return };
        let ends = active.turn.ends_with(&event);
        if let EventKind::StatusChanged { status: RunStatus::Paused, waiting_on } = &event
            && active.turn.has_begun()
        {
            match waiting_on {
                Some(Waiting { detail: Some(problem), .. }) => {
                    self.end(Err(format!("{problem}; the next prompt tries again"))).await
                }
                _ => {
                    self.transcript
                        .speech
                        .say(&format!("The run is paused. `lev resume {}` lets it go on.", self.run))
                        .await
                }
            }
        } else if let (EventKind::Completed { reason, error, .. }, true) = (event, ends) {
            self.end(stop_reason(reason, error)).await;
        }
    }

    pub(super) async fn end(&mut self, outcome: Result<StopReason, String>) {
        let Some(Active { id, cancelled, .. }) = self.active.take() else { return };
        self.transcript.fail_open_calls(outcome.as_ref().err().map_or("the turn has ended", String::as_str)).await;
        let outcome = if cancelled { Ok(StopReason::Cancelled) } else { outcome };
        self.reply(id, outcome.map_err(|why| wire::error(INTERNAL_ERROR, &why))).await;
    }

    async fn drop_waiting_prompts(&mut self) {
        for (id, _) in std::mem::take(&mut self.waiting) {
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
        } else if let Some((id, _)) =
            self.waiting.iter().position(|(id, _)| id == request).and_then(|at| self.waiting.remove(at))
        {
            self.reply(id, Ok(StopReason::Cancelled)).await;
        }
    }

    /// Also for a run that was loaded while it worked, and so has no prompt here.
    async fn cancel_run(&mut self) {
        if !self.is_working() {
            return;
        }
        self.active.iter_mut().for_each(|active| active.cancelled = true);
        self.cancels.send_replace(());
        if let Err(error) = self.client.call(Cancel { run: self.run.to_string() }).await {
            self.transcript.speech.say(&format!("The run could not be cancelled: {}", error.sentence())).await;
            self.follower = None;
            self.end(Err(error.sentence())).await;
        }
    }

    pub(super) async fn close(&mut self) {
        self.drop_waiting_prompts().await;
        if !self.is_detached {
            self.cancel_run().await;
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

pub(super) fn stop_reason(reason: EndReason, error: Option<String>) -> Result<StopReason, String> {
    match reason {
        EndReason::Done => Ok(StopReason::EndTurn),
        EndReason::MaxIterations => Ok(StopReason::MaxTurnRequests),
        EndReason::MaxTokens => Ok(StopReason::MaxTokens),
        EndReason::Refusal => Ok(StopReason::Refusal),
        EndReason::Cancelled => Ok(StopReason::Cancelled),
        EndReason::Failed => Err(error.unwrap_or_else(|| "the run failed".into())),
    }
}
