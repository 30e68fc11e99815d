//! `lev agent-client`.

use std::io::IsTerminal;

use lev_protocol::{Error, ErrorCode, Home};

use super::RunFlags;

#[derive(clap::Args)]
pub struct Arguments {
    /// An agent's name, folder or file [default: the session folder's agent.leviath, else the bundled coder]
    #[arg(long)]
    agent: Option<String>,
    #[command(flatten)]
    run_flags: RunFlags,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    if std::io::stdin().is_terminal() {
        return Err(started_on_a_terminal());
    }
    lev_acp::serve(home, arguments.run_flags.into_spawn(arguments.agent)?).await
}

fn started_on_a_terminal() -> Error {
    let message = "`lev agent-client` speaks the Agent Client Protocol to a program, but its input is a terminal";
    let hint = if std::env::var_os("GC_AGENT").is_some() {
        "Gas City has started it in tmux; put `provider = \"acp\"` under `[session]` in city.toml"
    } else {
        "have an editor or Gas City start it; in a terminal, use `lev run`"
    };
    Error::new(ErrorCode::BadArgument, message).with_hint(hint)
}
