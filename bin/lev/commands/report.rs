//! `lev report`.

use std::process::ExitCode;

use lev_protocol::{Error, Home};

#[derive(clap::Args)]
pub struct Arguments {}

pub async fn main(_home: Home, _arguments: Arguments) -> Result<ExitCode, Error> {
    Err(Error::new(lev_protocol::ErrorCode::Internal, "not built yet"))
}
