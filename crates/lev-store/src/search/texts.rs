//! Which texts of a run a search looks at. Another agent's are stored as the same events as lev's own.

use std::ops::ControlFlow;

use lev_core::{Event, Part};
use lev_protocol::{Answer, CallKind, Settlement, TextKind};

use crate::journal::text;
use crate::{Journal, StoreError};

/// How the stored form of each event in [`texts_in`] starts. No other event is worth parsing.
const BODY_STARTS: [&str; 5] = [
    r#"{"message_queued""#,
    r#"{"request_settled""#,
    r#"{"reply_received""#,
    r#"{"output_submitted""#,
    r#"{"call_proposed""#,
];

/// The texts of an event that a search looks at.
pub(super) fn texts_in(event: &Event) -> Vec<(TextKind, &str)> {
    if let Event::MessageQueued { prompt, .. } = event {
        return vec![(TextKind::Message, &prompt.text)];
    }
    if let Event::RequestSettled { settlement: Settlement::Answered { answer, .. }, .. } = event
        && let Answer::Text { text } | Answer::Deny { feedback: Some(text), .. } = answer
    {
        return vec![(TextKind::Message, text)];
    }
    if let Event::ReplyReceived { reply, .. } = event {
        let mut texts = Vec::new();
        for part in &reply.parts {
            if let Part::Text(text) = part {
                texts.push((TextKind::Reply, text.as_str()));
            }
        }
        return texts;
    }
    if let Event::OutputSubmitted { text, .. } = event {
        return vec![(TextKind::Reply, text)];
    }
    if let Event::CallProposed { preview, .. } = event
        && preview.kind == CallKind::Execute
    {
        return vec![(TextKind::Command, &preview.title)];
    }
    Vec::new()
}

impl Journal {
    /// Shows `visit` a run's texts in order, until it breaks off. Returns the number of the last event that was read.
    pub(super) fn texts_of(
        &self,
        run: i64,
        mut visit: impl FnMut(TextKind, &str) -> ControlFlow<()>,
    ) -> Result<i64, StoreError> {
        let mut last_seq = 0;
        self.scan("SELECT seq, body FROM events WHERE run = ?1 ORDER BY seq", [run], |row| {
            last_seq = row.get(0)?;
            // One event that cannot be read must not keep every later run out of the index.
            let Some(event) = text(row, 1).ok().and_then(parse_if_searched) else {
                return Ok(ControlFlow::Continue(()));
            };
            Ok(texts_in(&event).into_iter().try_for_each(|(kind, text)| visit(kind, text)))
        })?;
        Ok(last_seq)
    }
}

fn parse_if_searched(body: &str) -> Option<Event> {
    if !BODY_STARTS.iter().any(|start| body.starts_with(start)) {
        return None;
    }
    serde_json::from_str(body).ok()
}
