//! The keys of a review.
//!
//! Invariant: `y` counts only once the preview has been on show for a moment, so a key that was typed ahead does
//! nothing.

use std::time::Instant;

use lev_protocol::RunId;
use ratatui::crossterm::event::{KeyCode, KeyEvent};

use super::{is_interrupt, is_plain, rows_paged, rows_stepped};
use crate::commands::DaemonCommand;
use crate::dash::{Dash, Dialog, Notice};
use crate::review::{Review, Subject};

pub fn open(dash: &mut Dash, run: RunId, subject: Subject) {
    dash.commands.push(DaemonCommand::Preview(run.clone(), subject));
    dash.dialog = Some(Dialog::Review(Box::new(Review::new(run, subject))));
}

pub fn press(dash: &mut Dash, mut review: Box<Review>, key: KeyEvent, at: Instant) {
    if is_interrupt(key) {
        return;
    }
    let code = if is_plain(key) { key.code } else { KeyCode::Null };
    match (code, review.subject) {
        (KeyCode::Esc | KeyCode::Char('q' | 'n'), _) => return,
        (KeyCode::Char('s'), Subject::Land { squash }) => {
            return open(dash, review.run, Subject::Land { squash: !squash });
        }
        (KeyCode::Char('t'), Subject::Undo { last_turn_only }) => {
            return open(dash, review.run, Subject::Undo { last_turn_only: !last_turn_only });
        }
        (KeyCode::Char('y'), _) => {
            if let Some((command, _)) = review.confirmation() {
                if review.is_seen(at) {
                    dash.commands.push(command);
                    return;
                }
                // The wait starts again, so that holding the key does not confirm either.
                review.shown_at = review.shown_at.map(|shown_at| shown_at.max(at));
                dash.notice = Some(Notice::Warning("that came too soon; read this, then press y again".into()));
            }
        }
        (code, _) => {
            if let Some(rows) = rows_paged(dash, code).or(rows_stepped(code)) {
                review.top = review.top.saturating_add_signed(rows);
            }
        }
    }
    dash.dialog = Some(Dialog::Review(review));
}
