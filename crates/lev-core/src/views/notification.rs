//! Which events a user wants to be told of when they are not watching.

use lev_protocol::text::excerpt;
use lev_protocol::{EndReason, InteractionKind, Notification, Occasion, RunStatus, RunSummary};

use crate::Event;

const MAX_RESULT_BYTES: usize = 4096;

impl Event {
    /// Any run may need a person, but a child's end is its root's business.
    pub fn notification(&self, id: String, at_ms: i64, run: &RunSummary, result: Option<&str>) -> Option<Notification> {
        let is_root = run.parent_run_id.is_none();
        let about = |event, status, what: String| Notification {
            delivery_id: id,
            event,
            at_ms,
            run_id: run.run_id.clone(),
            parent_run_id: run.parent_run_id.clone(),
            agent: run.agent_name.clone(),
            title: run.title.clone(),
            workdir: run.workdir.clone(),
            status,
            text: lev_protocol::text::inert(&format!("{} {}", run.run_id, excerpt(&what, 200))).into_owned(),
            request: None,
            waiting_on: None,
            reason: None,
            error: None,
            result: None,
        };
        if let Self::RequestOpened(request) = self
            && request.kind != InteractionKind::ClientTool
        {
            let told = about(Occasion::Parked, RunStatus::WaitingInput, format!("asks: {}", request.prompt));
            Some(Notification { request: Some(request.clone()), ..told })
        } else if let Self::StatusChanged { status: RunStatus::Paused, waiting_on: Some(waiting) } = self {
            let what = format!("is paused: {}", waiting.detail.as_deref().unwrap_or_default());
            Some(Notification { waiting_on: Some(waiting.clone()), ..about(Occasion::Parked, RunStatus::Paused, what) })
        } else if let (Self::TurnEnded { reason, error, standing: None }, true) = (self, is_root) {
            let what = match error {
                Some(why) => format!("failed: {why}"),
                None if *reason == EndReason::MaxIterations => EndReason::AT_STEP_LIMIT.to_owned(),
                None => format!("is {}", reason.status()),
            };
            let result = result
                .filter(|_| reason.status() == RunStatus::Complete)
                .map(|text| text[..text.floor_char_boundary(MAX_RESULT_BYTES)].to_owned());
            Some(Notification {
                reason: Some(*reason),
                error: error.clone(),
                result,
                ..about(Occasion::Ended, reason.status(), what)
            })
        } else {
            None
        }
    }
}
