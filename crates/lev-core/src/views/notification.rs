//! Which events a user wants to be told of when they are not watching.

use lev_protocol::text::{excerpt, inert};
use lev_protocol::{EndReason, InteractionKind, Notification, Occasion, RunStatus, RunSummary};

use crate::Event;

const MAX_RESULT_BYTES: usize = 4096;

impl Event {
    /// Whether a commit that holds this event may hold a notification too.
    pub fn may_notify(&self) -> bool {
        matches!(self, Self::RequestOpened(_) | Self::TurnEnded { .. } | Self::Paused { .. })
    }

    /// The notification of this event, if it has one. Any run may need a person, but only a root's end is told.
    pub fn notification(&self, id: String, at_ms: i64, run: &RunSummary, result: Option<&str>) -> Option<Notification> {
        let new_notification = |event, status, what: String| Notification {
            delivery_id: id,
            event,
            at_ms,
            run_id: run.run_id.clone(),
            parent_run_id: run.parent_run_id.clone(),
            agent: run.agent_name.clone(),
            title: run.title.clone(),
            workdir: run.workdir.clone(),
            status,
            text: inert(&format!("{} {}", run.run_id, excerpt(&what, 200))).into_owned(),
            request: None,
            waiting_on: None,
            reason: None,
            error: None,
            result: None,
        };

        if let Self::RequestOpened(request) = self
            && request.kind != InteractionKind::ClientTool
        {
            let what = format!("asks: {}", request.prompt);
            let mut notification = new_notification(Occasion::Parked, RunStatus::WaitingInput, what);
            notification.request = Some(request.clone());
            return Some(notification);
        }
        if let Self::StatusChanged { status: RunStatus::Paused, waiting_on: Some(waiting) } = self {
            let what = format!("is paused: {}", waiting.detail.as_deref().unwrap_or_default());
            let mut notification = new_notification(Occasion::Parked, RunStatus::Paused, what);
            notification.waiting_on = Some(waiting.clone());
            return Some(notification);
        }
        if let Self::TurnEnded { reason, error, standing: None } = self
            && run.parent_run_id.is_none()
        {
            let what = match error {
                Some(why) => format!("failed: {why}"),
                None if *reason == EndReason::MaxIterations => EndReason::AT_STEP_LIMIT.to_owned(),
                None => format!("is {}", reason.status()),
            };
            let mut notification = new_notification(Occasion::Ended, reason.status(), what);
            notification.reason = Some(*reason);
            notification.error.clone_from(error);
            if reason.status() == RunStatus::Complete {
                notification.result = result.map(|text| text[..text.floor_char_boundary(MAX_RESULT_BYTES)].to_owned());
            }
            return Some(notification);
        }
        None
    }
}
