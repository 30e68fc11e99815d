//! The text of a stage's two logs.
//!
//! Invariant: the text depends on the events alone, so a log that is rebuilt equals the one that was appended to.

use std::fmt::Write;

use lev_core::{CheckRecord, Event, HookRecord};
use lev_protocol::text::{counted, excerpt, inert};
use lev_protocol::{Answer, CallStatus, EndReason, Interaction, Settlement, WaitReason};

/// Text for a stage's `output.log` and `logs.log`.
#[derive(Default)]
pub(crate) struct StageLogs {
    /// The model's replies, as written.
    pub output: String,
    /// Everything, safe to show on a terminal.
    pub activity: String,
}

impl StageLogs {
    pub fn add(&mut self, at_ms: i64, event: &Event) {
        if let Event::ReplyReceived { reply, .. } = event {
            let text = reply.text();
            self.output.push_str(&text);
            if !text.is_empty() && !text.ends_with('\n') {
                self.output.push('\n');
            }
        }

        if let Some((label, text)) = describe(event)
            && !text.trim().is_empty()
        {
            let time = chrono::DateTime::from_timestamp_millis(at_ms).unwrap_or_default().format("%FT%TZ");
            // Indenting keeps a line of someone's text from passing for an entry.
            let text = inert(&text.trim().replace("\r\n", "\n")).replace('\n', "\n    ");
            let _ = writeln!(self.activity, "{time} {label}: {text}");
        }
    }
}

/// A request's question, its options with their numbers, and the command that answers it.
fn describe_request(request: &Interaction) -> String {
    let mut text = request.prompt.trim().to_owned();
    for (index, option) in request.options.iter().enumerate() {
        let _ = write!(text, "\noption {index}: {}", excerpt(option, 200));
    }
    format!("{text}\n{}", request.respond_line())
}

/// Who settled a request, and what they said. An option goes by its number, which is all that the event holds.
fn describe_settlement(settlement: &Settlement) -> String {
    let Settlement::Answered { answer, .. } = settlement else { return settlement.to_string() };
    match answer {
        Answer::Choice { index } => format!("{settlement}: option {index}"),
        Answer::Text { text } | Answer::Deny { feedback: Some(text), .. } => format!("{settlement}: {text}"),
        Answer::Approve { .. } | Answer::Deny { feedback: None, .. } | Answer::Result { .. } => settlement.to_string(),
    }
}

/// The label and the text of the event's entry in the activity log, if it has one.
fn describe(event: &Event) -> Option<(&'static str, String)> {
    Some(match event {
        Event::StageEntered { stage, .. } => ("stage", stage.clone()),
        Event::ModelChosen(model) => ("model", model.name()),
        Event::MessageQueued { prompt, .. } => ("user", prompt.text.clone()),
        Event::Reminded { text, .. }
        | Event::Noticed { text }
        | Event::SeedCut { text, .. }
        | Event::RepetitionNoted { text } => ("lev", text.clone()),
        Event::ReplyReceived { reply, .. } => ("agent", reply.text()),
        Event::ReplyAbandoned { reason, retry_at_ms: Some(_), .. } => ("retry", reason.clone()),
        Event::CallProposed { call, tool, preview, .. } => ("call", format!("#{call} {tool}: {}", preview.title)),
        Event::CallFinished { call, result, .. } if result.status == CallStatus::Completed => {
            ("result", format!("#{call} {}", counted(result.text.lines().count(), "line")))
        }
        Event::CallFinished { call, result, .. } => ("result", format!("#{call} {}", excerpt(&result.text, 200))),
        Event::JobStarted { job, command, .. } => ("job", format!("#{job} started: {command}")),
        Event::JobEnded { job, ending, .. } => ("job", format!("#{job} {ending}")),
        Event::MessageRejected { reason, .. } => ("lev", reason.clone()),
        Event::Hook(HookRecord::Started { commands, .. }) => ("hook", commands.join("\n")),
        Event::Check(CheckRecord::Started { round, command, .. }) => ("check", format!("round {round}: {command}")),
        Event::Check(CheckRecord::Finished { result, .. }) => ("check", result.ending.clone()),
        Event::InstructionsAdded(nested) => ("lev", format!("the model is given {}", nested.file)),
        Event::HostRefused { host, why } => ("lev", host.describe_refusal(why)),
        Event::RequestOpened(request) => ("waiting", describe_request(request)),
        Event::RequestSettled { request, settlement, .. } => {
            ("request", format!("{request} {}", describe_settlement(settlement)))
        }
        Event::OutputSubmitted { text, .. } => ("output", text.clone()),
        Event::StatusChanged { waiting_on: Some(waiting), .. } if waiting.reason == WaitReason::Machine => {
            ("status", waiting.detail.clone()?)
        }
        Event::StatusChanged { waiting_on: Some(waiting), .. } if waiting.detail.is_some() => {
            ("problem", waiting.detail.clone()?)
        }
        Event::Paused { .. } => ("status", "paused".into()),
        Event::ModeChanged { mode } => ("mode", format!("{mode:?}").to_lowercase()),
        Event::PlanUpdated { steps } => {
            ("plan", steps.iter().map(|step| format!("{:?}: {}\n", step.status, step.content)).collect())
        }
        Event::RouteAnswered { text, .. } => ("route", text.clone()),
        Event::StageLeft(edge) => ("next", format!("{} ({})", edge.to, edge.condition.as_str())),
        Event::Summarised { region, text } => ("summary", format!("{region}\n{text}")),
        Event::DocumentEdited { text } => ("edited", text.clone()),
        Event::ChildSpawned { child, label, .. } => ("child", format!("{child} started: {label}")),
        Event::ChildEnded { child, outcome } => ("child", format!("{child} {}", outcome.status)),
        Event::Forked(state) => ("notice", state.notice()),
        Event::HistoryInherited { entries } => ("notice", entries.iter().map(|entry| format!("{entry}\n")).collect()),
        Event::Files(event) => ("notice", event.describe()?),
        Event::Resumed => ("status", "resumed".into()),
        Event::Arrived(place) => ("status", place.arrival.to_string()),
        Event::TurnEnded { reason: EndReason::MaxIterations, .. } => ("status", EndReason::AT_STEP_LIMIT.into()),
        Event::TurnEnded { reason, error: None, standing } => {
            ("status", standing.unwrap_or(reason.status()).to_string())
        }
        Event::TurnEnded { reason, error: Some(error), .. } => ("status", format!("{}: {error}", reason.status())),
        Event::PlanModeNoted { .. }
        | Event::ToolsListed { .. }
        | Event::GuidanceChanged(_)
        | Event::SkillLoaded { .. }
        | Event::RulesChanged(_)
        | Event::TurnRulesAdded { .. }
        | Event::GrantsSaved { .. }
        | Event::Hook(_)
        | Event::Check(_)
        | Event::CompactionRequested { .. }
        | Event::CompactionFinished
        | Event::SummaryBegun(_)
        | Event::SummaryAbandoned
        | Event::RegionWritten { .. }
        | Event::RegionDeposited { .. }
        | Event::RegionTrimmed { .. }
        | Event::RegionCleared { .. }
        | Event::ItemCut { .. }
        | Event::ItemMarked { .. }
        | Event::ResultRouted { .. }
        | Event::StageCapped
        | Event::StageConcluded
        | Event::Waived { .. }
        | Event::CheckpointsMoved(_)
        | Event::RoutingBegun { .. }
        | Event::ModelsPlanned(_)
        | Event::FailedOver
        | Event::OutageLasted(_)
        | Event::SettingsRenewed(_)
        | Event::DeferredSeedsLoaded
        | Event::KeptMessagesDropped { .. }
        | Event::ImagesDropped
        | Event::ResultsCleared { .. }
        | Event::PromptRenewed
        | Event::EnvironmentDescribed(_)
        | Event::Briefed
        | Event::DocumentKept { .. }
        | Event::TimeUsed { .. }
        | Event::BudgetSet(_)
        | Event::Noted { .. }
        | Event::ChildTaskBegun(_)
        | Event::ChildTaskEnded { .. }
        | Event::Deleted
        | Event::Moved
        | Event::Spawned(_)
        | Event::RegionSeeded { .. }
        | Event::TurnStarted(_)
        | Event::MessageDelivered { .. }
        | Event::ContextTrimmed { .. }
        | Event::ResultsCut { .. }
        | Event::WindowNarrowed { .. }
        | Event::ReasoningDropped
        | Event::ReplyStarted { .. }
        | Event::ReplyAbandoned { .. }
        | Event::TokensUsed { .. }
        | Event::External(_)
        | Event::ContextMeasured { .. }
        | Event::CallStarted { .. }
        | Event::CallInterrupted { .. }
        | Event::CancelRequested
        | Event::CallResumed { .. }
        | Event::JobRead { .. }
        | Event::JobNoted { .. }
        | Event::JobsDropped
        | Event::JobInputClosed { .. }
        | Event::JobClosed { .. }
        | Event::SetupSkipped
        | Event::SandboxDescribed(_)
        | Event::HostSaved { .. }
        | Event::HostsNoted
        | Event::FilesSeen { .. }
        | Event::StatusChanged { .. } => return None,
    })
}
