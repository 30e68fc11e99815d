//! `lev fork`.

use std::process::ExitCode;

use lev_protocol::{Error, Home};

#[derive(clap::Args)]
pub struct Arguments {}

pub async fn main(_: Home, _: Arguments) -> Result<ExitCode, Error> {
    Err(super::usage("not built yet"))
}
