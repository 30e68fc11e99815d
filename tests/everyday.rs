//! What a person meets every day: setting up, answering, exporting, the shell around lev, and the manual.

mod answers;
mod export;
mod manual;
mod modes;
mod progress;
mod respond;
mod scripting;
mod setup;
mod shell;
mod tutorial;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}
