//! `lev dash`.

use std::path::PathBuf;

use lev_client::Link;
use lev_protocol::{Env, Error, Home, Spawn};

use super::configure::ModeFlag;
use super::{FleetFlags, RunFlags};

#[derive(clap::Args)]
#[command(
    next_help_heading = "For the runs that you start from the dashboard",
    after_help = "Inside, ? lists the keys and q quits. The runs go on without it."
)]
pub struct Arguments {
    /// An agent's name, folder or file [default: the workdir's agent.leviath, else the bundled coder]
    #[arg(long)]
    agent: Option<String>,
    /// The folder to work in [default: this one]
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Give each a new git worktree, on a branch of its own
    #[arg(long)]
    worktree: bool,
    #[command(flatten)]
    mode_flag: ModeFlag,
    #[command(flatten)]
    run_flags: RunFlags,
    #[command(flatten)]
    fleet_flags: FleetFlags,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let template = Spawn {
        workdir: super::absolute(&arguments.workdir.unwrap_or_else(|| ".".into()))?,
        worktree: arguments.worktree,
        mode: arguments.mode_flag.mode,
        env: Env::capture(),
        ..arguments.fleet_flags.apply(arguments.run_flags.into_spawn(arguments.agent)?)
    };
    lev_dash::run(Link { home, name: "lev dash".into(), may_start: true }, template).await
}
