//! One-time sign-in links. Each is an empty file, named by the digest of its token.
//!
//! Invariant: removing that file is what uses a link, so two browsers cannot both succeed.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use lev_protocol::{Error, Home};
use maud::{DOCTYPE, html};
use qrcode::QrCode;
use qrcode::render::unicode::Dense1x2;

use super::{age_of, cannot, create_private_folder, digest, new_secret};

pub const LINK_LIFETIME: Duration = Duration::from_secs(600);

/// A link for this machine's browser lies in a file in the clear, so it lasts only as long as a browser takes to start.
const PAGE_LIFETIME: Duration = Duration::from_secs(30);

pub struct SignInLinks {
    folder: PathBuf,
}

impl SignInLinks {
    pub fn of(home: &Home) -> Self {
        Self { folder: home.web().join("links") }
    }

    /// Makes a link to the console at `origin`.
    pub fn create(&self, origin: &str) -> Result<String, Error> {
        self.create_for(LINK_LIFETIME, origin)
    }

    fn create_for(&self, lifetime: Duration, origin: &str) -> Result<String, Error> {
        create_private_folder(&self.folder)?;
        self.remove_expired();
        let token = new_secret();
        let file = self.folder.join(digest(&token));
        let as_if_made_at = SystemTime::now() - (LINK_LIFETIME - lifetime);
        let written = File::create(&file).and_then(|made| made.set_modified(as_if_made_at));
        written.map_err(|error| cannot("write", &file, &error))?;
        Ok(format!("{origin}/sign-in?token={token}"))
    }

    /// Makes a link, and a private page that leads to it. A browser is given that page, because every user of the
    /// machine can read a program's arguments.
    pub fn create_page(&self, origin: &str) -> Result<PathBuf, Error> {
        let link = self.create_for(PAGE_LIFETIME, origin)?;
        let page = html! {
            (DOCTYPE)
            meta charset="utf-8";
            meta http-equiv="refresh" content={ "0; url=" (link) };
            title { "lev" }
            a href=(link) { "Open lev" }
        };
        let file = self.folder.join(format!("{}.html", new_secret()));
        std::fs::write(&file, page.into_string()).map_err(|error| cannot("write", &file, &error))?;
        Ok(file)
    }

    /// Uses up the link with this token. Returns whether it was good.
    pub(crate) fn redeem(&self, token: &str) -> bool {
        let file = self.folder.join(digest(token));
        let was_fresh = is_fresh(&file);
        std::fs::remove_file(&file).is_ok() && was_fresh
    }

    /// Makes every link that has not been used worthless.
    pub fn revoke_all(&self) -> Result<(), Error> {
        match std::fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(cannot("remove", &self.folder, &error)),
            _ => Ok(()),
        }
    }

    /// A link as a QR code in block characters, for dark text on a light ground.
    pub fn qr_code(link: &str) -> Option<String> {
        let code = QrCode::with_error_correction_level(link, qrcode::EcLevel::L).ok()?;
        Some(code.render::<Dense1x2>().build())
    }

    fn remove_expired(&self) {
        for entry in std::fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if !is_fresh(&entry.path()) {
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }
}

fn is_fresh(file: &Path) -> bool {
    age_of(file).is_some_and(|age| age < LINK_LIFETIME)
}
