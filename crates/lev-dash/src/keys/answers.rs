//! The keys that answer a request.

use std::time::Instant;

use lev_protocol::{Answer, Interaction, InteractionKind, RequestId, Scope};

use super::{prompt, too_long};
use crate::commands::DaemonCommand;
use crate::dash::{Dash, Notice, PromptPurpose};
use crate::inbox::AnswerLock;
use crate::input::MAX_INPUT_BYTES;

/// A way to answer a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnswerAction {
    Approve(Scope),
    Choose,
    Write,
    Edit,
    Deny,
    DenyWithReason,
}

impl AnswerAction {
    /// The ways that fit this request, of those that the lock lets through.
    pub fn all(request: &Interaction, lock: AnswerLock) -> Vec<Self> {
        let once = Self::Approve(Scope::Once);
        let mut actions = match request.kind {
            _ if lock == AnswerLock::Fresh => return Vec::new(),
            _ if lock == AnswerLock::Unread => Vec::new(),
            InteractionKind::ClientTool => return Vec::new(),
            InteractionKind::ToolApproval if request.grants.is_empty() => vec![once],
            InteractionKind::ToolApproval => vec![once, Self::Approve(Scope::Stage), Self::Approve(Scope::Run)],
            InteractionKind::Confirm => vec![once],
            InteractionKind::MultipleChoice if request.options.len() > 10 => vec![Self::Write],
            InteractionKind::MultipleChoice => vec![Self::Choose],
            InteractionKind::EditText => vec![once, Self::Edit],
            InteractionKind::FreeText if request.is_checkpoint() || request.body.is_some() => vec![once, Self::Write],
            InteractionKind::FreeText => vec![Self::Write],
        };
        actions.extend([Self::Deny, Self::DenyWithReason]);
        actions
    }

    fn of_key(key: char) -> Option<Self> {
        Some(match key {
            'y' => Self::Approve(Scope::Once),
            'S' => Self::Approve(Scope::Stage),
            'R' => Self::Approve(Scope::Run),
            '0'..='9' => Self::Choose,
            't' => Self::Write,
            'e' => Self::Edit,
            'n' => Self::Deny,
            'd' => Self::DenyWithReason,
            _ => return None,
        })
    }
}

pub(super) fn answer(dash: &mut Dash, request: RequestId, answer: Answer) {
    dash.inbox.set_answered(&request, true);
    dash.commands.push(DaemonCommand::Answer(request, answer));
}

pub(super) fn answer_with(dash: &mut Dash, key: char, at: Instant) {
    let (lock, wanted) = (dash.inbox.lock(at), AnswerAction::of_key(key));
    let offered =
        dash.request().zip(wanted).filter(|(request, action)| AnswerAction::all(request, lock).contains(action));
    let Some((request, action)) = offered else {
        dash.notice = wanted.map(|_| {
            Notice::Failed(match lock {
                AnswerLock::Fresh => {
                    format!("`{key}` came too soon, and did nothing; read the request, then press it again")
                }
                AnswerLock::Unread => format!("`{key}` did nothing, because there is more to read; space shows it"),
                AnswerLock::Open => format!("`{key}` is no answer to this request"),
            })
        });
        return dash.inbox.restart_delay(at);
    };
    let (id, options) = (request.id.clone(), request.options.len());
    match action {
        AnswerAction::Approve(scope) => answer(dash, id, Answer::Approve { scope }),
        AnswerAction::Deny => answer(dash, id, Answer::Deny { feedback: None, scope: Scope::Once }),
        AnswerAction::Choose => match key.to_digit(10).map(|index| index as usize).filter(|index| *index < options) {
            Some(index) => answer(dash, id, Answer::Choice { index }),
            None => dash.notice = Some(Notice::Failed(format!("there is no option {key}"))),
        },
        AnswerAction::DenyWithReason => dash.dialog = prompt(PromptPurpose::Deny(id), ""),
        AnswerAction::Write => dash.dialog = prompt(PromptPurpose::Answer(id, options), ""),
        AnswerAction::Edit => match request.body.as_deref().unwrap_or_default() {
            body if body.len() > MAX_INPUT_BYTES => dash.notice = Some(too_long()),
            body => dash.dialog = prompt(PromptPurpose::Answer(id, 0), body),
        },
    }
}
