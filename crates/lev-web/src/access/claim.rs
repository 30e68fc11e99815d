//! Lets one console run for a home, and tells commands where it answers.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::PathBuf;

use lev_protocol::{Error, ErrorCode, Home};

use super::{cannot, create_private_folder};

/// The locked file that holds a running console's origin.
pub struct Claim {
    file: File,
    path: PathBuf,
}

impl Claim {
    pub fn take(home: &Home) -> Result<Self, Error> {
        create_private_folder(&home.web())?;
        let path = address_file(home);
        let file = File::options().create(true).append(true).open(&path);
        let file = file.map_err(|error| cannot("open", &path, &error))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(cannot("lock", &path, &error)),
            Err(TryLockError::WouldBlock) => {
                let url = std::fs::read_to_string(&path).unwrap_or_default();
                return Err(Error::new(ErrorCode::WrongState, format!("a console is running already, at {url}"))
                    .with_hint("`lev web link` signs in to that one; stop it to start one with other flags"));
            }
        }
        file.set_len(0).map_err(|error| cannot("write", &path, &error))?;
        Ok(Self { file, path })
    }

    pub fn publish(&mut self, url: &str) -> Result<(), Error> {
        self.file.write_all(url.as_bytes()).map_err(|error| cannot("write", &self.path, &error))
    }
}

/// The origin of the console that runs for this home, if one does.
pub fn running_console(home: &Home) -> Option<String> {
    let path = address_file(home);
    let is_held = matches!(File::open(&path).ok()?.try_lock_shared(), Err(TryLockError::WouldBlock));
    std::fs::read_to_string(path).ok().filter(|url| is_held && !url.is_empty())
}

fn address_file(home: &Home) -> PathBuf {
    home.web().join("address")
}
