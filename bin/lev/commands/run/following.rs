//! Whether a command that starts a turn stays to show it.

use std::process::ExitCode;

use lev_client::{Client, Follower, Turn};
use lev_protocol::{Error, MessageId, RunId, Subscribe};

use crate::terminal;
use crate::watch::{self, Watch};

#[derive(clap::Args)]
pub struct Following {
    /// Follow the run to its end, even off a terminal
    #[arg(long, conflicts_with = "detach")]
    wait: bool,
    /// Print the id and return, even on a terminal
    #[arg(short, long)]
    detach: bool,
    /// Print the run as JSON, and nothing else on standard output
    #[arg(long)]
    pub json: bool,
}

impl Following {
    /// `begin` gives `count` runs a message, and returns them with its number.
    pub async fn follow(
        self,
        mut client: Client,
        count: u32,
        begin: impl AsyncFnOnce(&mut Client) -> Result<(Vec<RunId>, MessageId), Error>,
    ) -> Result<ExitCode, Error> {
        let streams = !self.json && count == 1 && (self.wait || (!self.detach && terminal::is_interactive()));
        // From here on Ctrl-C must cancel the run, even if it comes before the run's id.
        let interrupts = (streams || self.wait).then(watch::interrupts).transpose()?;
        terminal::progress::wait_for(Some("starting the run"));
        let all_events = if self.wait && !streams {
            Some(Follower::start(client.link(), Subscribe::default()).await?)
        } else {
            None
        };
        let (runs, message) = begin(&mut client).await?;
        match (interrupts, all_events) {
            (Some(interrupts), Some(events)) => watch::wait_for_all(client, events, &runs, message, interrupts).await,
            (Some(interrupts), None) => Watch::turn(client, runs[0].clone(), Turn::of(message)).run(interrupts).await,
            (None, _) => Ok(ExitCode::SUCCESS),
        }
    }
}
