//! The inbox, and the page of one request.

use std::time::Duration;

use axum::response::Response;
use lev_protocol::text::counted;
use lev_protocol::{RequestId, RunStatus};
use maud::{Markup, html};

use crate::app::{Path, Visit};
use crate::html::cards;
use crate::html::layout::{Section, View, empty, until_loaded};
use crate::html::words::{Text, sentence};
use crate::live::{self, Page};
use crate::overview::Overview;
use crate::refusal::Refusal;

const PACE: Duration = Duration::from_millis(20);

struct Inbox;

impl Page for Inbox {
    const PACE: Duration = PACE;

    async fn render(&mut self, visit: &Visit) -> Result<View, Refusal> {
        let overview = visit.app.overview.borrow();
        let items = overview.inbox();
        let main = html! {
            header.heading {
                h1 { "Inbox" }
                button #notify type="button" hidden data-own { "Notify me" }
            }
            (cards::list(&items, &overview, None))
            @if let Some(placeholder) = until_loaded(&overview) {
                (placeholder)
            } @else if items.is_empty() {
                (nothing_waits(&overview))
            }
        };
        Ok(View::new("Inbox", Some(Section::Inbox), main))
    }
}

fn nothing_waits(overview: &Overview) -> Markup {
    let working = overview.roots().filter(|run| !run.status.is_finished() && run.status != RunStatus::Paused).count();
    let explanation = html! {
        p { "When an agent wants an approval or an answer, it shows here." }
        div data-guard {
            @if working > 0 {
                a.button href="/runs?status=working" { "Watch " (counted(working, "run")) " at work" }
            } @else {
                a.button href="/new" { "Start a run" }
            }
        }
    };
    empty("Nothing needs you", explanation)
}

struct OneRequest(RequestId);

impl Page for OneRequest {
    const PACE: Duration = PACE;

    async fn render(&mut self, visit: &Visit) -> Result<View, Refusal> {
        let overview = visit.app.overview.borrow();
        let open = overview.request(&self.0);
        let to_inbox = html! { a.button href="/" { "Go to the inbox" } };
        let main = html! {
            header.heading { h1 { "Request" } }
            div.cards #cards {
                @if let Some(open) = open { (cards::request(open, &cards::origin(&open.request.run_id, &overview))) }
            }
            @if let Some(placeholder) = until_loaded(&overview) {
                (placeholder)
            } @else if let Some(settled) = overview.settled(&self.0) {
                (empty("This request is settled", html! {
                    p { (Text(&sentence(&settled.outcome))) }
                    (cards::origin(&settled.run, &overview))
                    (to_inbox)
                }))
            } @else if open.is_none() {
                (empty("This request is not open", html! { p { "It has been answered or withdrawn." } (to_inbox) }))
            }
        };
        Ok(View::new("Request", Some(Section::Inbox), main))
    }
}

pub async fn all(visit: Visit) -> Result<Response, Refusal> {
    live::respond(visit, Inbox).await
}

pub async fn one(visit: Visit, Path(id): Path<String>) -> Result<Response, Refusal> {
    live::respond(visit, OneRequest(RequestId(id.into()))).await
}
