//! lev's terminal dashboard.
//!
//! Keys and news from the daemon change a [`Dash`], and `view` draws it. Only `feed`, `errands`, `terminal` and
//! `canvas` do I/O.
//!
//! Invariant: the loop never waits for the daemon, and with nothing happening it sleeps with no timer set.

mod canvas;
mod dash;
mod errands;
mod feed;
mod inbox;
mod input;
mod keys;
mod markdown;
mod runs;
mod terminal;
#[cfg(test)]
mod tests;
mod text;
mod transcript;
mod view;

use std::time::{Duration, Instant};

use lev_client::{Client, Link};
use lev_protocol::{Error, Spawn, Status};

use dash::{Dash, Notice};
use errands::Errands;
use feed::Feed;
use terminal::Screen;

/// News is drawn at most this often. A key is drawn at once.
const FRAME_TIME: Duration = Duration::from_millis(50);

/// Takes over the terminal until the user quits. `template` is what a run that is started here gets besides its task.
pub async fn run(link: Link, template: Spawn) -> Result<(), Error> {
    terminal::check()?;
    let mut warnings = lev_client::warnings::divert();
    // A daemon that cannot start is reported on the ordinary screen.
    Client::new(link.clone()).call(Status {}).await?;
    let mut screen = Screen::open()?;
    let mut world = feed::world(link.clone());
    let mut errands = Errands::start(&link, template.env.clone());
    let mut chosen = None;
    let mut dash = Dash::new(template);
    let (mut drawn_at, mut due) = (Instant::now(), Some(Instant::now()));
    while !dash.is_over {
        if due.is_some_and(|due| due <= Instant::now()) {
            if dash.settle() {
                chosen = dash.chosen.as_ref().map(|chosen| feed::one_run(&link, chosen.run.clone()));
            }
            let begun = Instant::now();
            screen.draw(|buffer| view::draw(&mut dash, buffer, begun))?;
            drawn_at = Instant::now();
            dash.inbox.delivered(begun, drawn_at);
            due = dash.inbox.unlocks_at();
        }
        let next_frame = drawn_at + FRAME_TIME;
        let soon = Some(due.map_or(next_frame, |due| due.min(next_frame)));
        due = tokio::select! {
            biased;
            input = screen.next() => {
                let Some((event, at)) = input else { break };
                if screen.takes(&event)? {
                    dash.inbox.hide();
                } else {
                    keys::take(&mut dash, event, at);
                }
                Some(drawn_at)
            }
            () = sleep_until(due) => due,
            Some(warning) = warnings.recv() => { dash.notice = Some(Notice::Warning(warning)); soon }
            report = errands.next() => { dash.take_report(report); soon }
            news = Feed::next_of(&mut chosen) => { dash.take_run_news(news); soon }
            news = world.next() => { dash.take_news(news); soon }
        };
        for errand in std::mem::take(&mut dash.errands) {
            errands.send(errand).unwrap_or_else(|report| dash.take_report(*report));
        }
    }
    errands.finish().await;
    Ok(())
}

async fn sleep_until(due: Option<Instant>) {
    match due {
        Some(due) => tokio::time::sleep_until(due.into()).await,
        None => std::future::pending().await,
    }
}
