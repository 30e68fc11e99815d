//! A run's transcript, and the page of its details.

mod details;
pub mod fragments;
pub mod header;

use std::time::Duration;

use axum::response::Response;
use lev_protocol::{RunId, RunSummary, pages};
use maud::{Markup, html};
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::app::{Path, Query, Visit};
use crate::html::layout::{Section, View, loading};
use crate::html::words::{Text, sentence, title_of};
use crate::html::{cards, entries};
use crate::live::{self, Element, PATIENCE, Page, Parts};
use crate::overview::Overview;
use crate::refusal::Refusal;
use crate::run_log::{Entry, Progress, RunLog};
use header::Tab;

const ENTRIES_ID: &str = "entries";

#[derive(Deserialize)]
pub struct Cursor {
    pub since: Option<u64>,
}

/// Which entries the browser has.
#[derive(Clone, Copy)]
enum Sent {
    None,
    /// It has come back, and has seen the stored events up to this one.
    Since(u64),
    UpTo {
        revision: u64,
        seq: u64,
    },
}

struct RunPage {
    id: RunId,
    tab: Tab,
    /// It is read once the run is known to exist.
    log: Option<watch::Receiver<RunLog>>,
    sent: Sent,
}

pub async fn transcript(
    visit: Visit,
    Path(id): Path<String>,
    Query(cursor): Query<Cursor>,
) -> Result<Response, Refusal> {
    let sent = match cursor.since {
        Some(seq) if visit.wants_stream => Sent::Since(seq),
        _ => Sent::None,
    };
    live::respond(visit, RunPage { id: RunId(id.into()), tab: Tab::Transcript, log: None, sent }).await
}

pub async fn details(visit: Visit, Path(id): Path<String>) -> Result<Response, Refusal> {
    live::respond(visit, RunPage { id: RunId(id.into()), tab: Tab::Details, log: None, sent: Sent::None }).await
}

impl Page for RunPage {
    const PACE: Duration = Duration::from_millis(15);

    async fn render(&mut self, visit: &Visit) -> Result<View, Refusal> {
        let run = visit.run(self.id.as_str()).await?;
        let mut log = match &self.log {
            Some(log) => log.clone(),
            None => self.log.insert(visit.app.run_logs.get(&self.id)).clone(),
        };
        if !visit.wants_stream {
            let _ = timeout(PATIENCE, log.wait_for(|log| log.progress != Progress::Loading)).await;
        }
        let log = log.borrow();
        let overview = visit.app.overview.borrow();
        let main = html! {
            (header::render(&run, &overview, self.tab))
            @if self.tab == Tab::Details {
                div.details { (details::render(&run, &log, &overview)) }
            } @else {
                div.columns {
                    div.conversation { (self.entries(&log)) (open_items(&run, &overview)) (composer(&run)) }
                    aside.details aria-label="Details" tabindex="0" { (details::render(&run, &log, &overview)) }
                }
            }
        };
        let mut view = View::new(title_of(&run), Some(Section::Runs), main);
        view.cursor = self.cursor();
        Ok(view)
    }

    async fn changed(&mut self) {
        if let Some(log) = &mut self.log
            && log.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }

    fn changed_parts(&mut self) -> Parts {
        let mut elements = Vec::new();
        if let Some(log) = self.log.as_ref().map(watch::Receiver::borrow)
            && log.progress == Progress::Live
            && !matches!(self.sent, Sent::None)
        {
            let changed = log.entries.iter().filter(|entry| !self.sent.has_as_it_is(entry));
            elements = changed.map(|entry| self.element(entry)).collect();
            self.sent = Sent::UpTo { revision: log.revision, seq: log.seq };
        }
        Parts { elements, cursor: self.cursor() }
    }
}

impl Sent {
    fn has_as_it_is(self, entry: &Entry) -> bool {
        match self {
            Self::None => false,
            Self::Since(seq) => entry.changed_seq < seq,
            Self::UpTo { revision, .. } => entry.revision <= revision,
        }
    }
}

impl RunPage {
    fn cursor(&self) -> Option<u64> {
        match self.sent {
            Sent::None => None,
            Sent::Since(seq) | Sent::UpTo { seq, .. } => Some(seq),
        }
    }

    /// An old entry that changes is not added to a page that has not scrolled back to it.
    fn element(&self, entry: &Entry) -> Element {
        let may_be_new = self.cursor().is_none_or(|seq| entry.added_seq >= seq);
        Element {
            id: entry.id.clone(),
            parent: may_be_new.then_some(ENTRIES_ID),
            html: entries::entry(&self.id, entry),
        }
    }

    /// The first rendering has the last entries in it. From then on they are sent one by one.
    fn entries(&mut self, log: &RunLog) -> Markup {
        let is_first = matches!(self.sent, Sent::None);
        if is_first && log.progress == Progress::Live {
            self.sent = Sent::UpTo { revision: log.revision, seq: log.seq };
        }
        html! {
            @if !matches!(self.sent, Sent::None) {
                div id=(ENTRIES_ID) data-own { @if is_first { (entries::last_of(&self.id, &log.entries)) } }
            }
            @match &log.progress {
                Progress::Loading if is_first => (loading("the transcript")),
                Progress::Failed(why) => p.caution { "The transcript cannot be read. " (Text(&sentence(why))) },
                Progress::Live if log.entries.is_empty() => p.quiet { "Nothing has been said yet." },
                Progress::Loading | Progress::Live => {}
            }
        }
    }
}

/// What the run, or one below it, waits for.
fn open_items(run: &RunSummary, overview: &Overview) -> Markup {
    let mut items = overview.inbox();
    items.retain(|item| overview.lineage(item.run()).any(|above| *above == run.run_id));
    cards::list(&items, overview, Some(&run.run_id))
}

fn composer(run: &RunSummary) -> Markup {
    html! {
        form.composer #composer method="post" action={ (pages::run(&run.run_id)) "/message" }
            data-draft={ "message-" (run.run_id) } {
            button #to-end type="button" hidden data-own { "Go to the end" span.below { ": it needs you" } }
            textarea name="text" rows="1" required aria-label="Message" placeholder="Message the agent" {}
            button.primary { "Send" }
        }
    }
}
