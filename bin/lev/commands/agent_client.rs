//! `lev agent-client`.

use lev_protocol::{Error, Home};

use super::Rights;

#[derive(clap::Args)]
pub struct Arguments {
    /// An agent's name, folder or file [default: the session folder's agent.leviath, else the bundled coder]
    #[arg(long)]
    agent: Option<String>,
    #[command(flatten)]
    rights: Rights,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    lev_acp::serve(home, arguments.rights.into_spawn(arguments.agent)?).await
}
