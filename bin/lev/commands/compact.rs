//! `lev compact`.

use lev_client::{Follower, Update};
use lev_protocol::{Compact, EndReason, Env, Error, ErrorCode, EventKind, Get, Home, RunStatus, Subscribe};

use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// The run
    id: String,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let mut client = super::starting_client(home, "compact");
    let before = client.call(Get { run: arguments.id }).await?.summary;
    let run = before.run_id.to_string();
    let mut events =
        Follower::start(client.link(), Subscribe { run: Some(run.clone()), ..Subscribe::default() }).await?;
    client.call(Compact { run: run.clone(), env: Env::capture() }).await?;
    if !before.status.is_finished() {
        terminal::line(&format!("queued: {run} is compacted before its next model call"));
        return Ok(());
    }
    terminal::progress::wait_for(Some("waiting for the summary"));
    let failed = |why: &str| Error::new(ErrorCode::WrongState, format!("run {run} was not compacted: {why}"));
    loop {
        let Update::Event(event, _) = events.next().await? else { continue };
        if let EventKind::Summarised { text, .. } = &event.kind {
            terminal::document(text);
        } else if let EventKind::Notice { text } = &event.kind {
            terminal::aside(text);
        } else if let EventKind::StatusChanged { status: RunStatus::Paused, waiting_on } = &event.kind {
            return Err(failed(&lev_client::paused(&event.run_id, waiting_on.as_ref())));
        } else if let EventKind::Completed { reason, error, .. } = &event.kind {
            let why = error.as_deref().unwrap_or("it was cancelled");
            return if *reason == EndReason::Done { Ok(()) } else { Err(failed(why)) };
        }
    }
}
