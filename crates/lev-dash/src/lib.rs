//! lev's terminal dashboard.
//!
//! Keys and updates from the daemon change a [`Dash`], and `view` draws it. Only `feed`, `commands`, `terminal` and
//! `canvas` do I/O. The chat renders with [`markdown`] and [`text`] too.
//!
//! Invariant: the loop never waits for the daemon, and with nothing happening it sleeps with no timer set.

mod canvas;
mod commands;
mod dash;
mod feed;
mod inbox;
mod input;
pub mod keyboard;
mod keys;
pub mod markdown;
mod projects;
mod review;
mod runs;
mod terminal;
#[cfg(test)]
mod tests;
pub mod text;
mod transcript;
mod view;

use std::time::{Duration, Instant};

use lev_client::{Client, Link};
use lev_protocol::{Error, Spawn, Status};

use commands::CommandQueue;
use dash::{Dash, Notice};
use feed::Feed;
pub use inbox::REACTION_TIME;
use terminal::Screen;

/// The least time between two frames that draw the daemon's updates. A key is drawn at once.
const FRAME_TIME: Duration = Duration::from_millis(50);

/// Takes over the terminal until the user quits. `template` is what a run that is started here gets besides its task.
pub async fn run(link: Link, template: Spawn) -> Result<(), Error> {
    terminal::check()?;
    let mut warnings = lev_client::warnings::divert();
    // A daemon that cannot start is reported on the ordinary screen.
    Client::new(link.clone()).call(Status {}).await?;
    let mut screen = Screen::open()?;
    let mut all_runs = feed::all_runs(link.clone());
    let mut commands = CommandQueue::start(&link, template.env.clone());
    let mut selected_run = None;
    let mut dash = Dash::new(template);
    let mut drawn_at = Instant::now();
    let mut frame_due = Some(drawn_at);
    while !dash.should_quit {
        if frame_due.is_some_and(|due| due <= Instant::now()) {
            let has_selection_changed = dash.prepare_frame();
            if has_selection_changed {
                selected_run = dash.selected.as_ref().map(|selected| feed::one_run(&link, selected.run.clone()));
            }
            let begun = Instant::now();
            screen.draw(|buffer| view::draw(&mut dash, buffer, begun))?;
            drawn_at = Instant::now();
            dash.inbox.delivered(begun, drawn_at);
            frame_due = dash.unlocks_at(begun);
        }
        let next_frame = drawn_at + FRAME_TIME;
        let due_after_update = frame_due.map_or(next_frame, |due| due.min(next_frame));
        tokio::select! {
            biased;
            input = screen.next() => {
                let Some((event, at)) = input else { break };
                if screen.handle_own_event(&event)? {
                    dash.inbox.hide();
                } else {
                    keys::handle(&mut dash, event, at);
                }
                // That time has passed, so the frame is drawn at once.
                frame_due = Some(drawn_at);
            }
            () = sleep_until(frame_due) => {}
            Some(warning) = warnings.recv() => {
                dash.notice = Some(Notice::Warning(warning));
                frame_due = Some(due_after_update);
            }
            outcome = commands.next() => {
                dash.apply_outcome(outcome);
                frame_due = Some(due_after_update);
            }
            update = Feed::next_of(&mut selected_run) => {
                dash.apply_run_update(update);
                frame_due = Some(due_after_update);
            }
            update = all_runs.next() => {
                dash.apply_update(update);
                frame_due = Some(due_after_update);
            }
        }
        for command in std::mem::take(&mut dash.commands) {
            if let Err(failure) = commands.send(command) {
                dash.apply_outcome(*failure);
            }
        }
    }
    commands.finish().await;
    Ok(())
}

/// Sleeps until `due`, or for ever if there is no such time.
pub async fn sleep_until(due: Option<Instant>) {
    match due {
        Some(due) => tokio::time::sleep_until(due.into()).await,
        None => std::future::pending().await,
    }
}
