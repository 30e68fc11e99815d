//! What a person meets every day: setting up, answering, exporting, the shell around lev, and the manual.

mod export;
mod manual;
mod progress;
mod respond;
mod setup;
mod shell;
mod tutorial;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}
