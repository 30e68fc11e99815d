//! `lev report`, which sums a run up for a pull request.

mod facts;
mod markdown;

use std::process::ExitCode;

use lev_client::{Follower, Update};
use lev_protocol::{Cursor, Error, Get, Home, Subscribe};

use crate::terminal;
use facts::Facts;

#[derive(clap::Args)]
#[command(after_help = "It is made from the journal alone, so it reads the same after the files have changed or gone.")]
pub struct Arguments {
    /// The run. Its children count too
    id: String,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<ExitCode, Error> {
    let mut client = super::starting_client(home.clone(), "report");
    let run = client.call(Get { run: arguments.id }).await?;
    let request = Subscribe { since: Some(Cursor::default()), run: Some(run.summary.run_id.to_string()), tree: true };
    let mut events = Follower::start(client.link(), request).await?;
    let mut facts = Facts::new(home, run.summary.run_id.clone());
    while let Update::Event(event, _) = events.next().await? {
        facts.take(*event);
    }
    facts.finish();
    terminal::write_raw(markdown::render(&run, &facts).as_bytes());
    Ok(ExitCode::SUCCESS)
}
