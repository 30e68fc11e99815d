//! Comments on a run's changes, undoes them or lands them.
//!
//! Invariant: an undo or a landing is first a dry run. What the person then confirms carries its stamp, so it does just
//! what was shown, or nothing.

use lev_protocol::{Land, LandOutcome, Landed, Message, Undo, UndoTarget, pages};
use maud::{Markup, html};
use serde::Deserialize;

use super::{Outcome, filled};
use crate::app::{Form, Path, Visit};
use crate::html::layout::question;
use crate::html::words::{Exact, Text, sentence};
use crate::pages::changes::check_unchanged;
use crate::refusal::Refusal;

const SHOWN_PATHS: usize = 50;

#[derive(Deserialize)]
pub struct Comment {
    key: Option<String>,
    path: String,
    line: usize,
    is_removed: bool,
    code: String,
    /// The turn whose diff it is in, or nothing for that of all turns.
    #[serde(default)]
    turn: String,
    text: String,
}

pub async fn comment(visit: Visit, Path(id): Path<String>, Form(comment): Form<Comment>) -> Result<Outcome, Refusal> {
    let run = visit.run(&id).await?.run_id.to_string();
    let Comment { key, path, line, is_removed, code, turn, text } = comment;
    let text = filled(text).ok_or_else(|| Refusal::bad_request("write a comment first"))?;
    let place = if is_removed { format!("what was line {line}, which you removed") } else { format!("line {line}") };
    let when = filled(turn).map(|turn| format!(" as of turn {turn}")).unwrap_or_default();
    let text = format!("A comment on {path}{when}, {place}:\n> {code}\n\n{text}");
    // The quoted line is the agent's own text, so nothing in it may act as a mention or a command.
    visit.call(Message { key, run, text, literal: true, env: visit.app.caps.env(), ..Message::default() }).await?;
    Ok(Outcome::notice("sent to the agent"))
}

#[derive(Deserialize)]
pub struct UndoFields {
    key: Option<String>,
    /// The turn to whose end it goes back, or `last_undo`.
    to: String,
    stamp: Option<String>,
}

pub async fn undo(visit: Visit, Path(id): Path<String>, Form(fields): Form<UndoFields>) -> Result<Outcome, Refusal> {
    let run = visit.run(&id).await?.run_id.to_string();
    let to = match fields.to.parse() {
        Ok(turn) => UndoTarget::Turn(turn),
        Err(_) if fields.to == "last_undo" => UndoTarget::LastUndo,
        Err(_) => return Err(Refusal::bad_request("`to` must be the number of a turn, or `last_undo`")),
    };
    let address = pages::run(&run);
    let dry_run = fields.stamp.is_none();
    let key = if dry_run { None } else { fields.key };
    let undone = visit.call(Undo { key, run, to: Some(to), dry_run, stamp: fields.stamp }).await?;
    if !dry_run {
        return Ok(Outcome::go_to(format!("{address}/changes")).with_notices([undone.outcome.to_string()]));
    }
    let details = listing(&undone.outcome.lines(SHOWN_PATHS), &undone.remarks);
    let answer = html! {
        @if undone.outcome.restored.count() > 0 {
            form method="post" action={ (address) "/undo" } {
                input type="hidden" name="to" value=(fields.to);
                button.primary name="stamp" value=(undone.stamp) { "Put them back" }
            }
        }
    };
    Ok(Outcome::dialog(question(&undone.question(), details, answer)))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct LandFields {
    squash: bool,
    send_back: bool,
    /// The digest of the diff that the person has read.
    seen: String,
    stamp: Option<String>,
}

pub async fn land(visit: Visit, Path(id): Path<String>, Form(fields): Form<LandFields>) -> Result<Outcome, Refusal> {
    let LandFields { squash, send_back, seen, stamp } = fields;
    let summary = visit.run(&id).await?;
    let run = summary.run_id.to_string();
    let dry_run = stamp.is_none();
    let env = visit.app.caps.env();
    let landed = visit
        .call(Land { run, into: None, squash, message: None, send_back, dry_run, stamp, checkout: None, env })
        .await?;
    if dry_run {
        // In this order, a change at any moment fails either this check or the stamp.
        check_unchanged(&visit, &summary, &seen).await?;
        return Ok(Outcome::dialog(landing_question(&landed)));
    }
    let mut notices = vec![landed.describe()];
    notices.extend(landed.kept_because.map(|why| format!("the worktree stays: {why}")));
    notices.extend(landed.warnings);
    Ok(Outcome::go_to(pages::run(&landed.run_id)).with_notices(notices))
}

fn landing_question(landed: &Landed) -> Markup {
    let files = landed.changes.files.iter().take(SHOWN_PATHS);
    let mut lines: Vec<_> = files.map(|file| format!("{} {}", file.change.letter(), file.path)).collect();
    if landed.changes.count() > lines.len() {
        lines.push(format!("and {} more", landed.changes.count() - lines.len()));
    }
    let is_conflict = landed.outcome == LandOutcome::Conflict;
    let details = listing(if is_conflict { &landed.conflicts } else { &lines }, &landed.warnings);
    let answer = html! {
        @if landed.outcome != LandOutcome::NoChanges && !landed.stamp.is_empty() {
            form method="post" action={ (pages::run(&landed.run_id)) "/land" } {
                input type="hidden" name="stamp" value=(landed.stamp);
                @if landed.outcome == LandOutcome::Merged { button name="squash" value="true" { "As one commit" } }
                button.primary name="send_back" value=(is_conflict) {
                    @if is_conflict { "Send it back" } @else { "Land it" }
                }
            }
        }
    };
    question(&landed.question(false), details, answer)
}

fn listing(lines: &[String], remarks: &[String]) -> Markup {
    html! {
        @if !lines.is_empty() { div.exact { @for line in lines { code { (Exact(line)) } } } }
        @for remark in remarks { p.quiet { (Text(&sentence(remark))) } }
    }
}
