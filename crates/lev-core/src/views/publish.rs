//! What subscribers are told of each stored event.
//!
//! Invariant: this depends on the event alone, so the bus reads the same live and from the store.

use lev_protocol::{EventKind, RequestedCall};

use crate::models::call::NO_MESSAGE;
use crate::{Event, Stop, ToolCall};

impl Event {
    /// The event as subscribers see it, or `None` if it is internal.
    pub fn published(&self) -> Option<EventKind> {
        Some(match self.clone() {
            Self::Spawned(launch) => EventKind::Spawned {
                parent: launch.ancestors.last().cloned(),
                agent: launch.agent,
                workdir: launch.workdir,
                yolo: launch.yolo,
            },
            Self::StageEntered { stage, index } => EventKind::StageEntered { stage, index },
            Self::ModelChosen(model) => {
                EventKind::ModelChosen { model: model.name(), window_tokens: model.window_tokens }
            }
            Self::MessageQueued { message, prompt, .. } => EventKind::MessageQueued { message, prompt },
            Self::MessageRejected { message, reason } => EventKind::MessageRejected { message, reason },
            Self::MessageDelivered { message } => EventKind::MessageDelivered { message },
            Self::ReplyAbandoned { message: NO_MESSAGE, reason, retry_at_ms: Some(_), counted: true, .. } => {
                EventKind::Notice { text: format!("{reason}; trying again") }
            }
            Self::ReplyStarted { message: NO_MESSAGE, .. } | Self::ReplyAbandoned { message: NO_MESSAGE, .. } => {
                return None;
            }
            Self::ReplyStarted { message, attempt, .. } => EventKind::ReplyStarted { message, attempt },
            Self::ReplyAbandoned { message, attempt, reason, retry_at_ms, .. } => {
                EventKind::ReplyAbandoned { message, attempt, reason, retry_at_ms }
            }
            Self::ReplyReceived { message, attempt, reply } => EventKind::ReplyCompleted {
                message,
                attempt,
                text: reply.text(),
                thinking: reply.thinking(),
                calls: reply.calls().map(requested).collect(),
                cut: matches!(reply.stop, Stop::MaxTokens | Stop::Cancelled),
            },
            Self::TokensUsed { call, total, model, cost_usd } => EventKind::TokensUsed { call, total, model, cost_usd },
            Self::ContextMeasured { used_tokens, window_tokens } => {
                EventKind::ContextUsed { used_tokens, window_tokens }
            }
            Self::CallProposed { call, tool, preview, .. } => EventKind::ToolCallProposed { call, tool, preview },
            Self::CallStarted { call, tool } => EventKind::ToolCallStarted { call, tool },
            Self::CallFinished { call, tool, mut result } => {
                result.images.clear();
                EventKind::ToolCallFinished { call, tool, result }
            }
            Self::JobStarted { job, command, .. } => EventKind::JobStarted { job, command },
            Self::JobEnded { job, command, ending } => EventKind::JobEnded { job, command, ending },
            Self::Check(record) => return record.published(),
            Self::HostRefused { host, why } => EventKind::Notice { text: host.describe_refusal(&why) },
            Self::RequestOpened(request) => EventKind::InteractionOpened { request },
            Self::RequestSettled { request, call, settlement, .. } => {
                EventKind::InteractionSettled { request_id: request, call, settlement }
            }
            Self::StatusChanged { status, waiting_on } => EventKind::StatusChanged { status, waiting_on },
            Self::Noticed { text } | Self::SeedCut { text, .. } => EventKind::Notice { text },
            Self::TurnEnded { reason, error, standing } => {
                EventKind::Completed { status: standing.unwrap_or(reason.status()), reason, error }
            }
            Self::ModeChanged { mode } => EventKind::ModeChanged { mode },
            Self::PlanUpdated { steps } => EventKind::PlanUpdated { steps },
            Self::RouteAnswered { text, .. } => EventKind::RouteAnswered { text },
            Self::StageLeft(transition) => EventKind::StageLeft {
                stage: transition.stage,
                to: transition.to,
                condition: transition.condition.as_str().into(),
            },
            Self::Summarised { region, text } => EventKind::Summarised { region, text },
            Self::ChildSpawned { call, child, label } => EventKind::ChildSpawned { call, child, label },
            Self::Forked(state) => EventKind::Notice { text: state.notice() },
            Self::HistoryInherited { entries } => EventKind::HistoryInherited { entries },
            Self::Files(event) => event.published()?,
            Self::Deleted => EventKind::Deleted,
            Self::Arrived(place) => EventKind::Arrived(place.arrival),
            Self::PlanModeNoted { .. }
            | Self::ToolsListed { .. }
            | Self::CompactionRequested { .. }
            | Self::CompactionFinished
            | Self::SummaryBegun(_)
            | Self::SummaryAbandoned
            | Self::RegionWritten { .. }
            | Self::RegionDeposited { .. }
            | Self::RegionTrimmed { .. }
            | Self::RegionCleared { .. }
            | Self::ItemCut { .. }
            | Self::ItemMarked { .. }
            | Self::ResultRouted { .. }
            | Self::StageCapped
            | Self::StageConcluded
            | Self::Waived { .. }
            | Self::CheckpointsMoved(_)
            | Self::DocumentEdited { .. }
            | Self::RoutingBegun { .. }
            | Self::ModelsPlanned(_)
            | Self::FailedOver
            | Self::OutageLasted(_)
            | Self::SettingsRenewed(_)
            | Self::DeferredSeedsLoaded
            | Self::RepetitionNoted { .. }
            | Self::KeptMessagesDropped { .. }
            | Self::ImagesDropped
            | Self::ResultsCleared { .. }
            | Self::PromptRenewed
            | Self::EnvironmentDescribed(_)
            | Self::Briefed
            | Self::GuidanceChanged(_)
            | Self::InstructionsAdded(_)
            | Self::SkillLoaded { .. }
            | Self::RulesChanged(_)
            | Self::TurnRulesAdded { .. }
            | Self::GrantsSaved { .. }
            | Self::Hook(_)
            | Self::DocumentKept { .. }
            | Self::TimeUsed { .. }
            | Self::BudgetSet(_)
            | Self::Noted { .. }
            | Self::ChildTaskBegun(_)
            | Self::ChildEnded { .. }
            | Self::ChildTaskEnded { .. }
            | Self::RegionSeeded { .. }
            | Self::TurnStarted(_)
            | Self::Reminded { .. }
            | Self::ContextTrimmed { .. }
            | Self::ResultsCut { .. }
            | Self::WindowNarrowed { .. }
            | Self::ReasoningDropped
            | Self::CallInterrupted { .. }
            | Self::CallResumed { .. }
            | Self::JobRead { .. }
            | Self::JobNoted { .. }
            | Self::JobsDropped
            | Self::JobInputClosed { .. }
            | Self::JobClosed { .. }
            | Self::SetupSkipped
            | Self::SandboxDescribed(_)
            | Self::HostSaved { .. }
            | Self::HostsNoted
            | Self::FilesSeen { .. }
            | Self::OutputSubmitted { .. }
            | Self::Paused { .. }
            | Self::Resumed
            | Self::Moved
            | Self::External(_)
            | Self::CancelRequested => return None,
        })
    }
}

fn requested(call: &ToolCall) -> RequestedCall {
    RequestedCall { call: call.id, tool: call.tool.clone(), arguments: call.arguments_value() }
}
