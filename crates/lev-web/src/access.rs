//! Who may use the console: one-time links, the devices that have used one, and the console's own address.
//!
//! It is all in files under the home's `web/`, so that commands need not talk to the console.
//!
//! Invariant: only digests of secrets are stored, but for the short-lived page that opens this machine's browser.

mod claim;
mod devices;
mod links;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use lev_protocol::{Error, ErrorCode};
use sha2::{Digest, Sha256};

pub use claim::{Claim, running_console};
pub use devices::{Device, Devices};
pub use links::{LINK_LIFETIME, SignInLinks};

pub fn new_secret() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

pub fn digest(secret: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(secret))
}

fn create_private_folder(folder: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|error| cannot("create", folder, &error))
}

/// The time since a file was last touched. A time in the future counts as now.
fn age_of(file: &Path) -> Option<Duration> {
    let modified = file.metadata().and_then(|metadata| metadata.modified()).ok()?;
    Some(modified.elapsed().unwrap_or_default())
}

fn cannot(verb: &str, path: &Path, error: &std::io::Error) -> Error {
    Error::new(ErrorCode::Storage, format!("cannot {verb} {}: {error}", path.display()))
}
