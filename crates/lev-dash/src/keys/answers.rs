//! The keys that answer a request.

use std::time::Instant;

use lev_protocol::{Answer, Interaction, InteractionKind, RequestId, Scope};

use super::{prompt, too_long};
use crate::dash::{Dash, Notice, Purpose};
use crate::errands::Errand;
use crate::inbox::Lock;
use crate::input::MAX_INPUT_BYTES;

/// A way to answer a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    Approve(Scope),
    Choose,
    Write,
    Edit,
    Deny,
    DenyWithReason,
}

impl Offer {
    /// The ways that fit this request, of those that the lock lets through.
    pub fn all(request: &Interaction, lock: Lock) -> Vec<Self> {
        let once = Self::Approve(Scope::Once);
        let mut offers = match request.kind {
            _ if lock == Lock::Fresh => return Vec::new(),
            _ if lock == Lock::Unread => Vec::new(),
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
        offers.extend([Self::Deny, Self::DenyWithReason]);
        offers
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
    dash.errands.push(Errand::Answer(request, answer));
}

pub(super) fn answer_with(dash: &mut Dash, key: char, at: Instant) {
    let (lock, wanted) = (dash.inbox.lock(at), Offer::of_key(key));
    let offered = dash.request().zip(wanted).filter(|(request, offer)| Offer::all(request, lock).contains(offer));
    let Some((request, offer)) = offered else {
        dash.notice = wanted.map(|_| {
            Notice::Failed(match lock {
                Lock::Fresh => format!("`{key}` came too soon, and did nothing; read the request, then press it again"),
                Lock::Unread => format!("`{key}` did nothing, because there is more to read; space shows it"),
                Lock::Open => format!("`{key}` is no answer to this request"),
            })
        });
        return dash.inbox.disturb(at);
    };
    let (id, options) = (request.id.clone(), request.options.len());
    match offer {
        Offer::Approve(scope) => answer(dash, id, Answer::Approve { scope }),
        Offer::Deny => answer(dash, id, Answer::Deny { feedback: None, scope: Scope::Once }),
        Offer::Choose => match key.to_digit(10).map(|index| index as usize).filter(|index| *index < options) {
            Some(index) => answer(dash, id, Answer::Choice { index }),
            None => dash.notice = Some(Notice::Failed(format!("there is no option {key}"))),
        },
        Offer::DenyWithReason => dash.dialog = prompt(Purpose::Deny(id), ""),
        Offer::Write => dash.dialog = prompt(Purpose::Answer(id, options), ""),
        Offer::Edit => match request.body.as_deref().unwrap_or_default() {
            body if body.len() > MAX_INPUT_BYTES => dash.notice = Some(too_long()),
            body => dash.dialog = prompt(Purpose::Answer(id, 0), body),
        },
    }
}
