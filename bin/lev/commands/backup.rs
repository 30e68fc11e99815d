//! `lev backup`.

use std::path::PathBuf;

use lev_protocol::{Error, Home};

use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// The new file. To restore it, put it in a home as world.db
    file: PathBuf,
}

pub fn main(home: &Home, arguments: &Arguments) -> Result<(), Error> {
    lev_daemon::back_up(home, &super::absolute(&arguments.file)?)?;
    terminal::line(&format!("wrote {}", arguments.file.display()));
    Ok(())
}
