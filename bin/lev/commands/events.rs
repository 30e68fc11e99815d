//! `lev events`.

use lev_client::{Follower, Update};
use lev_protocol::{Cursor, Error, Home, Subscribe};

use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// Start after this event's `cursor`, or at the beginning with 0 [default: now]
    #[arg(long, value_name = "CURSOR")]
    since: Option<Cursor>,
    /// Only this run
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// With --run: also the runs that it started
    #[arg(long, requires = "run")]
    tree: bool,
    /// Print what is stored and exit. It starts at the beginning unless --since is given
    #[arg(long)]
    no_follow: bool,
    /// Accepted for symmetry: the output is always JSON
    #[arg(long, hide = true)]
    json: bool,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let since = match arguments.since {
        None if arguments.no_follow => Some(Cursor::default()),
        since => since,
    };
    let request = Subscribe { since, run: arguments.run, tree: arguments.tree };
    let mut follower = Follower::start(super::client(home, "events").link(), request).await?;
    loop {
        match follower.next().await? {
            Update::Event(_, json) => terminal::json(&json),
            Update::CaughtUp(_) if arguments.no_follow => return Ok(()),
            Update::CaughtUp(_) => {}
        }
    }
}
