//! Whether a command that starts a turn stays to show it, and in which form.

use std::process::ExitCode;

use lev_client::{AwaitedTurn, Client};
use lev_protocol::Error;

use super::outcome;
use super::started::Started;
use crate::terminal::{self, progress};
use crate::watch::{self, QuietWait, Subscription, Watch};

const STARTING: &str = "starting the run";

#[derive(clap::Args)]
pub struct Following {
    /// Follow the run to its end, even off a terminal
    #[arg(long, conflicts_with = "detach")]
    wait: bool,
    /// As --wait, but exit with 4 when the run needs a person or reaches its budget, and leave it parked
    #[arg(long, conflicts_with = "detach")]
    exit_on_park: bool,
    /// As --wait, but print the events as JSON lines, and last a line with the outcome and the cost
    #[arg(long, conflicts_with_all = ["detach", "json"])]
    events: bool,
    /// Print the id and return, even on a terminal
    #[arg(short, long)]
    detach: bool,
    /// Print the run as JSON, and nothing else on standard output
    #[arg(long)]
    json: bool,
}

impl Following {
    /// Whether the flags promise something that only a turn can give.
    pub fn needs_a_turn(&self) -> bool {
        self.exit_on_park || self.events
    }

    /// Prints the runs that have been started, unless that comes with their events or with their ending.
    pub fn announce(&self, started: &Started) {
        if !self.json && !self.events {
            started.print_lines();
        } else if self.json && !self.exit_on_park {
            started.print_json();
        }
    }

    /// Calls `begin`, which gives `count` runs a message, and then stays if the flags and the terminal call for it.
    pub async fn follow(
        self,
        mut client: Client,
        count: u32,
        begin: impl AsyncFnOnce(&mut Client) -> Result<Started, Error>,
    ) -> Result<ExitCode, Error> {
        let waits = self.wait || self.needs_a_turn();
        let stays = waits || (!self.detach && terminal::is_interactive());
        let prints_transcript = stays && !self.json && !self.events && count == 1;
        if !prints_transcript && !waits {
            progress::wait_for(Some(STARTING));
            self.announce(&begin(&mut client).await?);
            return Ok(ExitCode::SUCCESS);
        }

        // From here on Ctrl-C must cancel the run, even if it comes before the run's id.
        let interrupts = watch::interrupts()?;
        progress::wait_for(Some(STARTING));
        // No filter names several runs. So this subscription stands before they start, and misses none of their events.
        let all_events = if count > 1 { Some(Subscription::to_all(client.link()).await?) } else { None };
        let mut started = begin(&mut client).await?;
        self.announce(&started);
        let runs = started.run_ids();
        if prints_transcript {
            let watch = Watch::turn(client, runs[0].clone(), AwaitedTurn::of(started.message));
            return watch.exiting_on_park(self.exit_on_park).run(interrupts).await;
        }

        let events = match all_events {
            Some(events) => events,
            None => Subscription::to_tree(client.link(), &runs[0]).await?,
        };
        let mut wait =
            QuietWait::new(&runs, started.message).exiting_on_park(self.exit_on_park).printing_events(self.events);
        let status = wait.run(&mut client, events, interrupts).await;
        // Even if the daemon has gone, a script must learn which runs it has started.
        if self.json && self.exit_on_park {
            started.add_parked(&wait.trees);
            started.print_json();
        }
        let status = status?;
        if self.events {
            for tree in &wait.trees {
                outcome::print(&client.link().home, tree).await;
            }
        }
        Ok(ExitCode::from(status))
    }
}
