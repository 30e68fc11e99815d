//! `restore.db`: its tables, and the copies of files.
//!
//! Invariant: a copy is stored before any row names it, and no copy is removed while a scan is under way.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::OpenOptions;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use lev_protocol::RunId;
use rusqlite::{Connection, OptionalExtension, Row, Transaction};
use sha2::{Digest, Sha256};

use crate::state::{Change, FoundChange, Hash};
use crate::{RestoreError, Result};

const FORMAT: u32 = 1;

/// `seq` is the number of the journal's last event at that moment, which places a point among a run's turns and calls.
const TABLES: &str = "
    CREATE TABLE blobs (hash BLOB NOT NULL UNIQUE, compressed BLOB NOT NULL);
    -- All of it was first copied at `baseline_seq`. Points up to `dropped_through` may have been removed.
    CREATE TABLE folders (
        id INTEGER PRIMARY KEY, root BLOB NOT NULL UNIQUE, baseline_seq INTEGER,
        used_seq INTEGER NOT NULL DEFAULT 0, dropped_through INTEGER
    );
    CREATE TABLE files (
        folder INTEGER NOT NULL REFERENCES folders ON DELETE CASCADE, path BLOB NOT NULL, state BLOB NOT NULL,
        inode INTEGER NOT NULL, size INTEGER NOT NULL, modified_ns INTEGER NOT NULL, changed_ns INTEGER NOT NULL,
        is_fresh INTEGER NOT NULL, PRIMARY KEY (folder, path)
    ) WITHOUT ROWID;
    -- The runs that have worked in a folder, and those above them.
    CREATE TABLE users (
        run TEXT NOT NULL, folder INTEGER NOT NULL REFERENCES folders ON DELETE CASCADE, first_seq INTEGER NOT NULL,
        has_lost_points INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (run, folder)
    ) WITHOUT ROWID;
    CREATE INDEX users_by_folder ON users (folder, first_seq);
    -- An undo's point has the `seq` that it goes back to. It is pending from its plan until its last write.
    CREATE TABLE points (
        id INTEGER PRIMARY KEY AUTOINCREMENT, folder INTEGER NOT NULL REFERENCES folders ON DELETE CASCADE,
        seq INTEGER NOT NULL, undoes_since INTEGER, is_pending INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX points_by_folder ON points (folder, seq);
    CREATE TABLE owners (
        run TEXT NOT NULL, point INTEGER NOT NULL REFERENCES points ON DELETE CASCADE, PRIMARY KEY (run, point)
    ) WITHOUT ROWID;
    CREATE INDEX owners_by_point ON owners (point);
    CREATE TABLE changes (
        point INTEGER NOT NULL REFERENCES points ON DELETE CASCADE, path BLOB NOT NULL, before BLOB NOT NULL,
        after BLOB NOT NULL, changed_ns INTEGER, old_inode INTEGER, PRIMARY KEY (point, path)
    ) WITHOUT ROWID;
";

/// New copies are committed whenever this much has gathered, so that a first scan holds neither much memory nor the
/// database.
const BATCH_BYTES: usize = 4 << 20;
const COMPRESSION_LEVEL: i32 = 1;

/// The restore points of one home.
pub struct RestoreStore {
    connection: Mutex<Connection>,
    /// Shared by whoever relies on copies that no row names yet, and held alone by whoever removes copies.
    copies: RwLock<()>,
    /// The folders whose rows are held in memory too, and so must stay.
    loaded: Mutex<HashSet<i64>>,
}

/// Whether a commit must outlast a power cut.
#[derive(Clone, Copy)]
pub(crate) enum Durability {
    Synced,
    /// It only saves work.
    Cached,
}

impl RestoreStore {
    /// Opens the database, or makes it.
    pub fn open(file: &Path) -> Result<Self> {
        OpenOptions::new().append(true).create(true).mode(0o600).open(file)?;
        let mut connection = Connection::open(file)?;
        connection.execute_batch(
            "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON;
             PRAGMA secure_delete = FAST; PRAGMA cache_size = -1000; PRAGMA journal_size_limit = 4194304;",
        )?;
        let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if format > FORMAT {
            return Err(RestoreError::NewerFormat);
        }
        if format == 0 {
            let transaction = connection.transaction()?;
            transaction.execute_batch(TABLES)?;
            transaction.pragma_update(None, "user_version", FORMAT)?;
            transaction.commit()?;
        }
        Ok(Self { connection: Mutex::new(connection), copies: RwLock::default(), loaded: Mutex::default() })
    }

    pub(crate) fn connection(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn loaded_folders(&self) -> MutexGuard<'_, HashSet<i64>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// No copy is removed while the guard lives.
    pub(crate) fn keep_copies(&self) -> RwLockReadGuard<'_, ()> {
        self.copies.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until no one relies on copies that no row names.
    pub(crate) fn lock_copies(&self) -> RwLockWriteGuard<'_, ()> {
        self.copies.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does `work` in one transaction.
    pub(crate) fn write<T>(
        &self,
        durability: Durability,
        work: impl FnOnce(&Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut connection = self.connection();
        let synchronous = match durability {
            Durability::Synced => "FULL",
            Durability::Cached => "NORMAL",
        };
        connection.pragma_update(None, "synchronous", synchronous)?;
        let transaction = connection.transaction()?;
        let done = work(&transaction)?;
        transaction.commit()?;
        Ok(done)
    }

    /// The bytes of a file, or the target of a link.
    pub(crate) fn content(&self, hash: &Hash) -> Result<Vec<u8>> {
        let sql = "SELECT compressed FROM blobs WHERE hash = ?1";
        let stored = self.connection().prepare_cached(sql)?.query_row([hash], |row| row.get(0)).optional()?;
        let compressed: Vec<u8> = stored.ok_or(RestoreError::LostCopy)?;
        let content = zstd::decode_all(compressed.as_slice()).map_err(|_| RestoreError::LostCopy)?;
        if hash_of(&content) != *hash {
            return Err(RestoreError::LostCopy);
        }
        Ok(content)
    }
}

pub(crate) fn hash_of(content: &[u8]) -> Hash {
    Sha256::digest(content).into()
}

/// Copies on their way into the store.
pub(crate) struct NewCopies<'a> {
    store: &'a RestoreStore,
    compressor: Option<zstd::bulk::Compressor<'static>>,
    waiting: Vec<(Hash, Vec<u8>)>,
    waiting_bytes: usize,
    /// Whether the store has grown by any.
    pub has_any: bool,
}

impl<'a> NewCopies<'a> {
    pub fn new(store: &'a RestoreStore) -> Self {
        Self { store, compressor: None, waiting: Vec::new(), waiting_bytes: 0, has_any: false }
    }

    /// Keeps a copy of `content`, unless the store has one.
    pub fn add(&mut self, content: &[u8]) -> Result<Hash> {
        let hash = hash_of(content);
        if self.store.connection().prepare_cached("SELECT 1 FROM blobs WHERE hash = ?1")?.exists([hash])? {
            return Ok(hash);
        }
        let compressor = match &mut self.compressor {
            Some(compressor) => compressor,
            None => self.compressor.insert(zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?),
        };
        let mut compressed = compressor.compress(content)?;
        compressed.shrink_to_fit();
        self.has_any = true;
        self.waiting_bytes += compressed.len();
        self.waiting.push((hash, compressed));
        if self.waiting_bytes >= BATCH_BYTES {
            let store = self.store;
            store.write(Durability::Cached, |transaction| self.insert(transaction))?;
        }
        Ok(hash)
    }

    /// Stores those that wait.
    pub fn insert(&mut self, transaction: &Transaction<'_>) -> Result<()> {
        let mut insert = transaction.prepare_cached("INSERT OR IGNORE INTO blobs VALUES (?1, ?2)")?;
        for copy in self.waiting.drain(..) {
            insert.execute(copy)?;
        }
        self.waiting_bytes = 0;
        Ok(())
    }
}

/// Stores a point, and returns its id. With no owners it is the user's.
pub(crate) fn insert_point<'a>(
    transaction: &Transaction<'_>,
    folder: i64,
    seq: u64,
    owners: impl IntoIterator<Item = &'a RunId>,
    changes: impl IntoIterator<Item = &'a FoundChange>,
) -> Result<i64> {
    transaction.prepare_cached("INSERT INTO points (folder, seq) VALUES (?1, ?2)")?.execute((folder, stored(seq)))?;
    let point = transaction.last_insert_rowid();
    let mut insert = transaction.prepare_cached("INSERT OR IGNORE INTO owners VALUES (?1, ?2)")?;
    for run in owners {
        insert.execute((run.as_str(), point))?;
    }
    let mut insert = transaction.prepare_cached("INSERT INTO changes VALUES (?1, ?2, ?3, ?4, ?5, ?6)")?;
    for FoundChange { change, changed_ns, old_inode } in changes {
        insert.execute((point, change.path.as_bytes(), change.before, change.after, changed_ns, old_inode))?;
    }
    Ok(point)
}

/// The change in a row that starts with `path, before, after`.
pub(crate) fn change_in(row: &Row<'_>) -> rusqlite::Result<Change> {
    Ok(Change { path: OsString::from_vec(row.get(0)?), before: row.get(1)?, after: row.get(2)? })
}

/// An event's number as SQLite holds it.
pub(crate) fn stored(seq: u64) -> i64 {
    i64::try_from(seq).unwrap_or(i64::MAX)
}
