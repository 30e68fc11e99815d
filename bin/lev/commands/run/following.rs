//! Whether a command that starts a turn stays to show it.

use std::process::ExitCode;

use lev_client::{AwaitedTurn, Client, Follower};
use lev_protocol::{Error, MessageId, RunId, Subscribe};

use crate::terminal::{self, progress};
use crate::watch::{self, Watch};

const STARTING: &str = "starting the run";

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
    /// Calls `begin`, and then stays if the flags and the terminal call for it.
    ///
    /// `begin` gives `count` runs a message, and returns them with that message's number.
    pub async fn follow(
        self,
        mut client: Client,
        count: u32,
        begin: impl AsyncFnOnce(&mut Client) -> Result<(Vec<RunId>, MessageId), Error>,
    ) -> Result<ExitCode, Error> {
        let stays = self.wait || (!self.detach && terminal::is_interactive());
        let prints_transcript = stays && !self.json && count == 1;
        if !prints_transcript && !self.wait {
            progress::wait_for(Some(STARTING));
            begin(&mut client).await?;
            return Ok(ExitCode::SUCCESS);
        }

        // From here on Ctrl-C must cancel the run, even if it comes before the run's id.
        let interrupts = watch::interrupts()?;
        progress::wait_for(Some(STARTING));
        if prints_transcript {
            let (runs, message) = begin(&mut client).await?;
            Watch::turn(client, runs[0].clone(), AwaitedTurn::of(message)).run(interrupts).await
        } else {
            // The subscription stands before the runs start, so that it misses none of their events.
            let events = Follower::start(client.link(), Subscribe::default()).await?;
            let (runs, message) = begin(&mut client).await?;
            watch::wait_for_all(client, events, &runs, message, interrupts).await
        }
    }
}
