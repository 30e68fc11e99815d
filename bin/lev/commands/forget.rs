//! `lev rm` and `lev prune`.

use lev_protocol::{Error, Home};

#[derive(clap::Args)]
pub struct RemoveArguments {}

#[derive(clap::Args)]
pub struct PruneArguments {}

pub async fn remove(_: Home, _: RemoveArguments) -> Result<(), Error> {
    Err(super::usage("not built yet"))
}

pub async fn prune(_: Home, _: PruneArguments) -> Result<(), Error> {
    Err(super::usage("not built yet"))
}
