//! What every page is told, for its title, its banner and the browser's notifications.

use lev_protocol::pages;
use lev_protocol::text::{excerpt, revealed};
use serde::Serialize;

use crate::html::words::title_of;
use crate::overview::{Daemon, Item, Overview};

const ANNOUNCED_ITEMS: usize = 100;

#[derive(PartialEq, Serialize)]
pub struct Status {
    pub daemon: Daemon,
    /// How many things wait for a person.
    pub count: usize,
    items: Vec<Announcement>,
}

/// The words and the address of one notification.
#[derive(PartialEq, Serialize)]
struct Announcement {
    url: String,
    title: String,
    text: String,
}

impl Status {
    pub fn of(overview: &Overview) -> Self {
        let inbox = overview.inbox();
        let items = inbox.iter().rev().take(ANNOUNCED_ITEMS).map(|item| announce(item, overview)).collect();
        Self { daemon: overview.daemon, count: inbox.len(), items }
    }
}

fn announce(item: &Item, overview: &Overview) -> Announcement {
    let (url, text) = match item {
        Item::Request(open) => (pages::request(&open.request.id), revealed(&excerpt(&open.request.prompt, 200)).into()),
        Item::Pause(pause) => (pages::run(&pause.run), format!("This run {}", pause.cause())),
    };
    let title = overview.run(item.run()).map_or_else(|| item.run().to_string(), |run| title_of(run));
    Announcement { url, title, text }
}
