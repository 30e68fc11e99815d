//! Answers a request for a page, or for the stream of its changes.
//!
//! A stream renders its page again whenever something may have changed, and sends the part of the HTML that differs.
//! So each page has one template, and a browser that comes back needs nothing but the next rendering.

mod splice;
mod status;

use std::collections::HashMap;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use lev_listener::EventSink;
use maud::Markup;
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until, timeout};

use crate::app::Visit;
use crate::html::layout::{self, View};
use crate::refusal::Refusal;
use splice::Splice;
pub use status::Status;

/// How often the status is sent even if it is the same, so that the browser can tell a dead connection.
const HEARTBEAT: Duration = Duration::from_secs(15);
/// How long a page waits for its data before it says that it is loading.
pub const PATIENCE: Duration = Duration::from_millis(50);

/// A page that stays up to date.
pub trait Page: Send + 'static {
    /// The least time between two renderings.
    const PACE: Duration;

    fn render(&mut self, visit: &Visit) -> impl Future<Output = Result<View, Refusal>> + Send;

    /// Waits for a change that the overview does not tell.
    fn changed(&mut self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    /// The elements that are sent one by one, and have changed since the last call.
    fn changed_parts(&mut self) -> Parts {
        Parts::default()
    }
}

#[derive(Default)]
pub struct Parts {
    pub elements: Vec<Element>,
    /// Where a stream is to go on from once these have arrived.
    pub cursor: Option<u64>,
}

pub struct Element {
    pub id: String,
    /// The id of the element to add it to if the page does not have it.
    pub parent: Option<&'static str>,
    pub html: Markup,
}

/// An element's new HTML.
#[derive(Serialize)]
struct Patch<'a> {
    id: &'a str,
    parent: Option<&'static str>,
    #[serde(flatten)]
    splice: Splice<'a>,
}

pub async fn respond<P: Page>(visit: Visit, mut page: P) -> Result<Response, Refusal> {
    if visit.wants_stream {
        let permit = visit.app.streams.reserve()?;
        return Ok(permit.open(|sink| Stream { visit, sink, sent: HashMap::new(), status: None }.follow(page)));
    }
    let mut overview = visit.app.overview.subscribe();
    let _ = timeout(PATIENCE, overview.wait_for(|overview| overview.is_loaded)).await;
    let (code, view) = match page.render(&visit).await {
        Ok(view) => (StatusCode::OK, view),
        Err(refusal) => (refusal.status, refusal.view()),
    };
    let status = Status::of(&overview.borrow());
    Ok((code, layout::whole(&view, &status)).into_response())
}

struct Stream {
    visit: Visit,
    sink: EventSink,
    /// The HTML of the elements in the last rendering, against which the next is spliced.
    sent: HashMap<String, String>,
    status: Option<Status>,
}

impl Stream {
    async fn follow<P: Page>(mut self, mut page: P) {
        let mut overview = self.visit.app.overview.subscribe();
        let mut heartbeat = interval(HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_stale = true;
        let mut next_rendering = Instant::now();
        loop {
            tokio::select! {
                _ = heartbeat.tick() => self.status = None,
                _ = overview.changed() => {}
                () = page.changed(), if !is_stale => {}
                () = sleep_until(next_rendering), if is_stale => {}
            }
            if !self.visit.app.devices.is_signed_in(&self.visit.device) {
                return;
            }
            self.send_status();
            let started = Instant::now();
            is_stale = started < next_rendering;
            if !is_stale {
                self.send_changes(&mut page).await;
                // A page that is slow to render takes no more than a part of a core.
                next_rendering = started + P::PACE.max(4 * started.elapsed());
            }
            self.sink.flush().await;
        }
    }

    fn send_status(&mut self) {
        let status = Status::of(&self.visit.app.overview.borrow());
        if self.status.as_ref() != Some(&status) {
            self.sink.named("status", json!(status));
            self.status = Some(status);
        }
    }

    async fn send_changes<P: Page>(&mut self, page: &mut P) {
        let view = match page.render(&self.visit).await {
            Ok(view) => view,
            // The status says that the daemon is gone, and the page keeps what it shows.
            Err(refusal) if refusal.status == StatusCode::SERVICE_UNAVAILABLE => return,
            Err(refusal) => refusal.view(),
        };
        let Parts { mut elements, cursor } = page.changed_parts();
        elements.insert(0, Element { id: layout::MAIN_ID.into(), parent: None, html: layout::main(&view) });

        let mut patches = Vec::new();
        for Element { id, parent, html } in &elements {
            let old = self.sent.get(id).map(String::as_str).unwrap_or_default();
            if old != html.0 {
                patches.push(Patch { id, parent: *parent, splice: Splice::between(old, &html.0) });
            }
        }
        if !patches.is_empty() {
            self.sink.named("page", json!({"title": view.title, "patches": patches, "cursor": cursor}));
        }
        if elements.len() > 1 {
            self.sent.clear();
        }
        self.sent.extend(elements.into_iter().map(|element| (element.id, element.html.0)));
    }
}
