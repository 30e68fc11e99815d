//! Makes a copy of the journal, and tells a copy from the journal that the last daemon wrote.
//!
//! The journal names an empty file in the home, its seal, with the time at which that file was made. No copy or restore
//! can keep that time, and an older journal names a seal that has gone. Within one daemon's life the seal stays the
//! same, so a second file, the mark, holds the number of the last event. An older journal is behind that.
//!
//! Invariant: a new seal is on disk before the journal names it, and the old one goes only after that. So a crash never
//! makes the journal look like a copy.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use lev_protocol::{Error, ErrorCode, Home, RunId};
use rusqlite::Connection;

use crate::journal::run_id;
use crate::schema::UNFINISHED;
use crate::{Journal, Store, StoreError, file_error, schema};

const MARK_FILE: &str = "journal.mark";
const SEAL_PREFIX: &str = "seal-";
/// What a backup has for a seal. No file matches it.
const BACKUP_SEAL: &str = "backup";

/// The file's name and its time of last change, which no program can set.
fn describe_seal(home: &Home, name: &str) -> std::io::Result<String> {
    let file = home.path().join(name).metadata()?;
    Ok(format!("{name} {}.{:09}", file.ctime(), file.ctime_nsec()))
}

/// Whether the journal is a copy. One that has never had a seal counts as the original.
pub(crate) fn is_copy(home: &Home, world: &schema::WorldRow) -> bool {
    if MarkFile::read(home).is_some_and(|last_seq| last_seq > world.head) {
        return true;
    }
    let Some(seal) = world.seal.as_deref() else { return false };
    let name = seal.split(' ').next().unwrap_or_default();
    let is_seal_in_place = describe_seal(home, name).is_ok_and(|found| found == seal);
    !is_seal_in_place
}

/// The file that holds the number of the last event.
pub(crate) struct MarkFile(Option<File>);

impl MarkFile {
    fn read(home: &Home) -> Option<u64> {
        let text = fs::read_to_string(home.path().join(MARK_FILE)).ok()?;
        text.trim().parse().ok()
    }

    pub fn open(home: &Home) -> Self {
        let path = home.path().join(MARK_FILE);
        let file = fs::OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path);
        Self(file.ok())
    }

    /// Records the last event of a commit. The file is not synced, because a mark that is behind does no harm.
    pub fn set(&self, head: u64) {
        if let Some(file) = &self.0 {
            let _ = file.write_all_at(format!("{head:020}\n").as_bytes(), 0);
        }
    }
}

fn make_seal(home: &Home, name: &str) -> std::io::Result<String> {
    File::create_new(home.path().join(name))?.sync_all()?;
    File::open(home.path())?.sync_all()?;
    describe_seal(home, name)
}

fn remove_other_seals(home: &Home, kept: &str) {
    let Ok(entries) = fs::read_dir(home.path()) else { return };
    for entry in entries.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_seal = name.starts_with(SEAL_PREFIX) && name.len() == kept.len();
        if is_seal && name != kept {
            let _ = fs::remove_file(entry.path());
        }
    }
}

impl Journal {
    /// The runs that are in the middle of a turn.
    pub fn unfinished_runs(&self) -> Result<Vec<RunId>, StoreError> {
        self.all("SELECT id FROM runs WHERE active_until = ?1", [UNFINISHED], |row| run_id(row, 0))
    }
}

impl Store {
    /// Whether the journal was a copy when it was opened.
    pub fn is_copy(&self) -> bool {
        self.is_copy
    }

    /// Makes this journal the home's original. From then on, any earlier copy of it is known for a copy.
    pub async fn seal(&self) -> Result<(), Error> {
        let name = format!("{SEAL_PREFIX}{}", uuid::Uuid::new_v4().simple());
        let seal = make_seal(&self.home, &name).map_err(file_error(self.home.path().join(&name)))?;
        self.change(move |connection| connection.execute("UPDATE world SET seal = ?1", [seal])).await?;
        remove_other_seals(&self.home, &name);
        Ok(())
    }

    /// Drops the notifications that are due, which the original has sent or will send.
    pub async fn clear_outbox(&self) -> Result<(), Error> {
        self.change(|connection| connection.execute("DELETE FROM outbox", [])).await?;
        Ok(())
    }
}

/// Writes the journal, as it is at one moment, to a new file. A daemon may be at work meanwhile.
pub fn back_up(home: &Home, file: &Path) -> Result<(), Error> {
    let refused = |code, why: &str| Error::new(code, format!("cannot back up to {}: {why}", file.display()));
    if !home.database().exists() {
        let why = format!("{} has no journal yet", home.path().display());
        return Err(refused(ErrorCode::NotFound, &why).with_hint("LEV_HOME chooses lev's folder"));
    }
    if file.symlink_metadata().is_ok() {
        return Err(refused(ErrorCode::BadArgument, "it exists").with_hint("name a new file, or remove that one first"));
    }

    let draft = file.with_file_name(format!(".lev-{}", uuid::Uuid::new_v4().simple()));
    let written = write_backup(home, &draft).and_then(|()| fs::rename(&draft, file).map_err(file_error(file)));
    if let Err(error) = written {
        let _ = fs::remove_file(&draft);
        let why = if let StoreError::File { source, .. } = &error { source.to_string() } else { error.to_string() };
        return Err(refused(ErrorCode::Storage, &why).with_hint("choose a folder that exists and has room"));
    }
    Ok(())
}

fn write_backup(home: &Home, draft: &Path) -> Result<(), StoreError> {
    let file =
        fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(draft).map_err(file_error(draft))?;
    // SQLite takes the bytes of a blob for the name, so the path need not be UTF-8.
    let name = draft.as_os_str().as_encoded_bytes();
    schema::open_for_reading(&home.database())?.execute("VACUUM INTO CAST(?1 AS TEXT)", [name])?;

    let mut copy = Connection::open(draft)?;
    schema::migrate(&mut copy)?;
    // It comes without the runs' files, so all of them are to be rebuilt.
    copy.execute("UPDATE world SET seal = ?1, projected = 0", [BACKUP_SEAL])?;
    copy.close().map_err(|(_, error)| error)?;
    file.sync_all().map_err(file_error(draft))
}
