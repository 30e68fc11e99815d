//! `lev` with no command: a conversation in this folder.

use std::process::ExitCode;

use lev_protocol::{Error, Home};

#[derive(clap::Args)]
#[group(id = "chat")]
pub struct Arguments {}

pub async fn main(_home: Home, _arguments: Arguments) -> Result<ExitCode, Error> {
    Err(super::usage("name a command").with_hint("`lev --help` lists them"))
}
