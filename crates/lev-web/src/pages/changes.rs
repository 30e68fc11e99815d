//! What a run has changed, for review.
//!
//! Invariant: the diff on a page does not change under its reader. The page says when there is a newer one.

mod snapshot;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{Html, Response};
use chrono::Utc;
use lev_protocol::text::counted;
use lev_protocol::{Diff, DiffFormat, Patch, RunId, RunSummary, Undo, UndoTarget, pages};
use maud::{Markup, html};
use serde::Deserialize;

use super::run::Cursor;
use super::run::header::{self, Tab};
use crate::app::{Path, Query, Visit, blocking};
use crate::html::layout::{Section, View, empty, loading};
use crate::html::words::{Text, sentence, title_of};
use crate::live::{self, Page, Parts};
use crate::refusal::Refusal;
use snapshot::Snapshot;
pub use snapshot::Snapshots;

/// More of a patch than this is left to `lev diff`.
const MAX_FILES: usize = 1000;
const MAX_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Deserialize)]
pub struct Choice {
    turn: Option<NonZeroU32>,
}

impl Choice {
    fn query(self) -> String {
        self.turn.map(|turn| format!("?turn={turn}")).unwrap_or_default()
    }
}

struct Changes {
    id: RunId,
    choice: Choice,
    /// When the page was loaded, in Unix milliseconds. It is the stream's cursor.
    loaded_at_ms: u64,
}

pub async fn page(
    visit: Visit,
    Path(id): Path<String>,
    Query(choice): Query<Choice>,
    Query(cursor): Query<Cursor>,
) -> Result<Response, Refusal> {
    let id = RunId(id.into());
    let loaded_at_ms = cursor.since.unwrap_or_else(|| Utc::now().timestamp_millis().cast_unsigned());
    live::respond(visit, Changes { id, choice, loaded_at_ms }).await
}

impl Page for Changes {
    const PACE: Duration = Duration::from_millis(200);

    async fn render(&mut self, visit: &Visit) -> Result<View, Refusal> {
        let run = visit.run(self.id.as_str()).await?;
        let overview = visit.app.overview.borrow();
        let address = pages::run(&self.id);
        let main = html! {
            (header::render(&run, &overview, Tab::Changes))
            div #unsent data-own {}
            div #files data-src={ (address) "/changes/files" (self.choice.query()) } { (loading("the changes")) }
            @if overview.may_have_changed_files(&run, self.loaded_at_ms.cast_signed()) {
                p.newer {
                    "The run has gone on. " a href={ (address) "/changes" (self.choice.query()) } {
                        "Show the files as they are now"
                    }
                }
            }
            template #comment { (comment_form(&address, self.choice)) }
        };
        let mut view = View::new(format!("Changes · {}", title_of(&run)), Some(Section::Runs), main);
        view.cursor = Some(self.loaded_at_ms);
        Ok(view)
    }

    fn changed_parts(&mut self) -> Parts {
        Parts { elements: Vec::new(), cursor: Some(self.loaded_at_ms) }
    }
}

fn comment_form(address: &str, choice: Choice) -> Markup {
    html! {
        form.comment method="post" action={ (address) "/comment" } {
            @for name in ["path", "line", "code", "is_removed"] { input type="hidden" name=(name); }
            input type="hidden" name="turn" value=[choice.turn.map(NonZeroU32::get)];
            label { "Your comment" textarea name="text" rows="2" required {} }
            div.buttons { button.primary { "Send to the agent" } button type="button" data-discard { "Discard" } }
        }
    }
}

pub async fn files(
    visit: Visit,
    Path(id): Path<String>,
    Query(choice): Query<Choice>,
) -> Result<Html<String>, Refusal> {
    let run = visit.run(&id).await?;
    let (patch, snapshot) = take_snapshot(&visit, &run, choice).await?;
    let redo =
        Undo { key: None, run: run.run_id.to_string(), to: Some(UndoTarget::LastUndo), dry_run: true, stamp: None };
    let was_undone = visit.call(redo).await.is_ok_and(|redone| redone.outcome.restored.count() > 0);
    Ok(Html(blocking(move || render_files(&run, choice, &patch, &snapshot, was_undone).into_string()).await?))
}

pub async fn chunk(
    visit: Visit,
    Path((id, digest, file, chunk)): Path<(String, String, usize, usize)>,
    Query(choice): Query<Choice>,
) -> Result<Html<String>, Refusal> {
    let run = visit.run(&id).await?;
    let snapshot = match visit.app.snapshots.get(&digest) {
        Some(kept) => kept,
        None => take_snapshot(&visit, &run, choice).await?.1,
    };
    if snapshot.digest != digest {
        return Err(outdated());
    }
    let html = blocking(move || snapshot.chunk(file, chunk)).await?;
    Ok(Html(html.ok_or_else(|| Refusal::not_found("the diff has no such file"))?.into_string()))
}

/// Checks that all of a run's changes are still those of the diff with this digest.
pub async fn check_unchanged(visit: &Visit, run: &RunSummary, digest: &str) -> Result<(), Refusal> {
    let (_, snapshot) = take_snapshot(visit, run, Choice { turn: None }).await?;
    if snapshot.digest == digest { Ok(()) } else { Err(outdated()) }
}

fn outdated() -> Refusal {
    Refusal::new(StatusCode::CONFLICT, "the files have changed since this page showed them; load it again")
}

/// The patch comes without its files, which are in the snapshot.
async fn take_snapshot(visit: &Visit, run: &RunSummary, choice: Choice) -> Result<(Patch, Arc<Snapshot>), Refusal> {
    let mut patch = read_patch(visit, run, choice).await?;
    let files = std::mem::take(&mut patch.files);
    let run = run.run_id.clone();
    let snapshot = Arc::new(blocking(move || Snapshot::new(&run, choice.query(), files)).await?);
    visit.app.snapshots.keep(Arc::clone(&snapshot));
    Ok((patch, snapshot))
}

async fn read_patch(visit: &Visit, run: &RunSummary, choice: Choice) -> Result<Patch, Refusal> {
    let request = |page| Diff {
        run: run.run_id.to_string(),
        turn: choice.turn,
        worktree: choice.turn.is_none(),
        format: DiffFormat::Text,
        page,
        env: Some(visit.app.caps.env()),
    };
    let mut client = visit.client();
    let mut patch = client.call(request(None)).await?;
    let bytes_of = |patch: &Patch| patch.files.iter().map(|file| file.patch.len()).sum::<usize>();
    while patch.next_page.is_some() && patch.files.len() < MAX_FILES && bytes_of(&patch) < MAX_BYTES {
        let more = client.call(request(patch.next_page)).await?;
        patch.files.extend(more.files);
        patch.next_page = more.next_page;
    }
    if patch.next_page.is_some() || patch.files.len() > MAX_FILES {
        patch.files.truncate(MAX_FILES);
        let shown = counted(patch.files.len(), "file");
        patch.remarks.push(format!("only the first {shown} are shown; `lev diff {}` has them all", run.run_id));
    }
    Ok(patch)
}

fn render_files(run: &RunSummary, choice: Choice, patch: &Patch, snapshot: &Snapshot, was_undone: bool) -> Markup {
    let address = pages::run(&run.run_id);
    html! {
        div.toolbar {
            @if patch.turns > 1 { (turns(&address, choice, patch.turns)) }
            (actions(run, &address, choice, snapshot, was_undone))
        }
        @for remark in &patch.remarks { p.quiet { (Text(&sentence(remark))) } }
        @if !snapshot.is_empty() {
            (snapshot.render())
        } @else if choice.turn.is_some() {
            (empty("No changes in this turn", html! {}))
        } @else {
            (empty("No changes", html! { p { "When this run changes files, you can review them here." } }))
        }
    }
}

fn turns(address: &str, choice: Choice, count: u32) -> Markup {
    html! {
        nav.segments aria-label="Turns" {
            @for number in 0..=count {
                @let offered = Choice { turn: NonZeroU32::new(number) };
                a href={ (address) "/changes" (offered.query()) }
                    aria-current=[(offered.turn == choice.turn).then_some("page")] {
                    @if number == 0 { "All turns" } @else { "Turn " (number) }
                }
            }
        }
    }
}

fn actions(run: &RunSummary, address: &str, choice: Choice, snapshot: &Snapshot, was_undone: bool) -> Markup {
    let has_changes = !snapshot.is_empty();
    html! {
        form.buttons method="post" action={ (address) "/undo" } {
            @match choice.turn {
                _ if run.landed.is_some() => {}
                Some(turn) if has_changes => button name="to" value=(turn.get() - 1) { "Undo from this turn on" },
                Some(_) => {}
                None if has_changes => button name="to" value="0" { "Undo all" },
                None => {}
            }
            @if run.landed.is_none() && was_undone { button name="to" value="last_undo" { "Redo" } }
            @if run.worktree.is_some() && run.landed.is_none() && choice.turn.is_none() {
                button.primary formaction={ (address) "/land" } name="seen" value=(snapshot.digest) { "Land" }
            }
        }
    }
}
