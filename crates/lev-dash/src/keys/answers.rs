//! Handles the keys that answer a request.

use std::time::Instant;

use lev_protocol::{Answer, Interaction, InteractionKind, RequestId, Scope};

use super::{open_prompt, too_long};
use crate::commands::DaemonCommand;
use crate::dash::{Dash, Notice, PromptPurpose};
use crate::inbox::{AnswerLock, ItemId};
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
        let mut actions = match lock {
            AnswerLock::Fresh => return Vec::new(),
            AnswerLock::Unread => Vec::new(),
            AnswerLock::Open if request.kind == InteractionKind::ClientTool => return Vec::new(),
            AnswerLock::Open => Self::accepting(request),
        };
        actions.extend([Self::Deny, Self::DenyWithReason]);
        actions
    }

    /// The ways to answer this request other than by denying it.
    fn accepting(request: &Interaction) -> Vec<Self> {
        let mut actions: Vec<_> = request.scopes().iter().copied().map(Self::Approve).collect();
        match request.kind {
            InteractionKind::MultipleChoice if request.options.len() > 10 => actions.push(Self::Write),
            InteractionKind::MultipleChoice => actions.push(Self::Choose),
            InteractionKind::EditText => actions.push(Self::Edit),
            InteractionKind::FreeText => actions.push(Self::Write),
            InteractionKind::ToolApproval | InteractionKind::Confirm | InteractionKind::ClientTool => {}
        }
        actions
    }

    fn of_key(key: char) -> Option<Self> {
        Some(match key {
            'y' => Self::Approve(Scope::Once),
            'S' => Self::Approve(Scope::Stage),
            'R' => Self::Approve(Scope::Run),
            'A' => Self::Approve(Scope::Always),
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
    dash.inbox.set_answered(&ItemId::Request(request.clone()), true);
    dash.commands.push(DaemonCommand::Answer(request, answer));
}

/// Answers the selected request as the key says. A key that gives no answer starts the request's delay again.
pub(super) fn answer_with(dash: &mut Dash, key: char, at: Instant) {
    let Some(action) = AnswerAction::of_key(key) else {
        dash.inbox.restart_delay(at);
        return;
    };
    let lock = dash.inbox.lock(at);
    let Some(request) = dash.request().filter(|request| AnswerAction::all(request, lock).contains(&action)) else {
        dash.notice = Some(Notice::Failed(why_ignored(key, lock)));
        dash.inbox.restart_delay(at);
        return;
    };
    let id = request.id.clone();
    let options = request.options.len();
    match action {
        AnswerAction::Approve(scope) => answer(dash, id, Answer::Approve { scope }),
        AnswerAction::Deny => answer(dash, id, Answer::Deny { feedback: None, scope: Scope::Once }),
        AnswerAction::Choose => match key.to_digit(10).map(|digit| digit as usize) {
            Some(index) if index < options => answer(dash, id, Answer::Choice { index }),
            _ => dash.notice = Some(Notice::Failed(format!("there is no option {key}"))),
        },
        AnswerAction::DenyWithReason => open_prompt(dash, PromptPurpose::Deny(id), ""),
        AnswerAction::Write => open_prompt(dash, PromptPurpose::Answer(id, options), ""),
        AnswerAction::Edit => {
            let body = request.body.clone().unwrap_or_default();
            if body.len() > MAX_INPUT_BYTES {
                dash.notice = Some(too_long());
            } else {
                open_prompt(dash, PromptPurpose::Answer(id, 0), &body);
            }
        }
    }
}

pub(super) fn why_ignored(key: char, lock: AnswerLock) -> String {
    match lock {
        AnswerLock::Fresh => format!("`{key}` came too soon, and did nothing; read the request, then press it again"),
        AnswerLock::Unread => format!("`{key}` did nothing, because there is more to read; space shows it"),
        AnswerLock::Open => format!("`{key}` is no answer to this request"),
    }
}
