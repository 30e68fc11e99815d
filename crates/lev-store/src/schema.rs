//! Opens `world.db`, and creates its tables.
//!
//! Invariant: a database that is newer, damaged or someone else's is refused before anything is written to it.

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use lev_protocol::Home;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use crate::{StoreError, file_error};

/// "lev\0", in the file's header.
const APPLICATION_ID: u32 = 0x6c65_7600;

/// The largest journal that is searched for damage at each start. The time that takes grows with the size.
const CHECKED_AT_START_BYTES: u64 = 8 << 20;

/// The value of `runs.active_until` for a run that is in the middle of a turn.
pub(crate) const UNFINISHED: i64 = i64::MAX;

/// Entry `n` takes the database from format `n` to `n + 1`. Released entries never change.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE world (
        store_id  TEXT NOT NULL,
        head      INTEGER NOT NULL, -- the last sequence number given out
        projected INTEGER NOT NULL, -- the run files hold every event up to this one
        boot_id   TEXT NOT NULL     -- the boot in which they were written
    ) STRICT;
    CREATE TABLE blueprints (digest TEXT PRIMARY KEY, source TEXT NOT NULL) STRICT;
    CREATE TABLE runs (
        n            INTEGER PRIMARY KEY AUTOINCREMENT,
        id           TEXT NOT NULL UNIQUE,
        tail         TEXT NOT NULL,
        parent       INTEGER,
        spawn_key    TEXT,
        spawn_digest TEXT,
        active_until INTEGER NOT NULL, -- when it ended; 0 before a task, the largest integer if unfinished, -1 if deleted
        wake_at_ms   INTEGER,
        summary      TEXT NOT NULL
    ) STRICT;
    CREATE INDEX runs_by_tail ON runs (tail);
    CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
    CREATE UNIQUE INDEX runs_by_key ON runs (spawn_key) WHERE spawn_key IS NOT NULL;
    CREATE INDEX runs_by_activity ON runs (active_until);
    CREATE INDEX runs_to_wake ON runs (wake_at_ms) WHERE wake_at_ms IS NOT NULL;
    CREATE TABLE events (
        seq     INTEGER PRIMARY KEY,
        run     INTEGER NOT NULL,
        at_ms   INTEGER NOT NULL,
        version INTEGER NOT NULL,
        body    TEXT NOT NULL
    ) STRICT;
    CREATE INDEX events_by_run ON events (run);
    CREATE TABLE requests (
        opened  INTEGER PRIMARY KEY, -- the events that opened and settled it
        settled INTEGER,
        id      TEXT NOT NULL UNIQUE,
        run     INTEGER NOT NULL
    ) STRICT;
    CREATE INDEX open_requests ON requests (opened) WHERE settled IS NULL;
", "
    CREATE TABLE spending (
        root        INTEGER NOT NULL, -- the run at the top of the tree
        day         TEXT NOT NULL,
        model       TEXT NOT NULL,
        agent       TEXT NOT NULL,
        calls       INTEGER NOT NULL,
        unpriced    INTEGER NOT NULL, -- the calls that `cost_usd` leaves out
        prompt      INTEGER NOT NULL,
        completion  INTEGER NOT NULL,
        cached      INTEGER NOT NULL,
        cache_write INTEGER NOT NULL,
        cost_usd    REAL NOT NULL,
        time_ms     INTEGER NOT NULL,
        PRIMARY KEY (root, day, model, agent)
    ) STRICT, WITHOUT ROWID;
    WITH RECURSIVE tree(n, root) AS (
        SELECT n, n FROM runs WHERE parent IS NULL UNION ALL SELECT runs.n, root FROM runs JOIN tree ON parent = tree.n
    )
    INSERT INTO spending
        SELECT root, date(summary ->> 'updated_at', 'unixepoch'), summary ->> 'model', summary ->> 'agent_name',
               sum(summary ->> 'iteration'), sum(summary ->> 'iteration'), sum(summary ->> 'prompt_tokens'),
               sum(summary ->> 'completion_tokens'), sum(summary ->> 'cached_tokens'),
               sum(summary ->> 'cache_write_tokens'), 0.0, 0
        FROM runs JOIN tree USING (n) WHERE summary ->> 'iteration' > 0 GROUP BY 1, 2, 3, 4;
    CREATE TABLE outbox (
        channel   TEXT NOT NULL,
        seq       INTEGER NOT NULL, -- the event that it tells of
        due_at_ms INTEGER NOT NULL,
        attempts  INTEGER NOT NULL,
        body      TEXT NOT NULL,
        PRIMARY KEY (channel, seq)
    ) STRICT;
    CREATE INDEX outbox_by_time ON outbox (channel, due_at_ms, seq);
", "
    CREATE TABLE tags (name TEXT NOT NULL, value TEXT NOT NULL, run INTEGER NOT NULL, PRIMARY KEY (name, value, run))
    STRICT, WITHOUT ROWID;
    CREATE INDEX tags_by_run ON tags (run);
    CREATE INDEX requests_by_run ON requests (run);
    -- The last event that went when the run was erased, together with others.
    ALTER TABLE runs ADD COLUMN erased_through INTEGER;
    CREATE INDEX erased_runs ON runs (erased_through) WHERE erased_through IS NOT NULL;
    CREATE TABLE snapshots (
        run   INTEGER PRIMARY KEY,
        seq   INTEGER NOT NULL, -- the last event that the state has taken in
        build TEXT NOT NULL,    -- the only one that may read it
        state TEXT NOT NULL
    ) STRICT;
", "
    -- Names the file in the home by which this journal tells itself from a copy.
    ALTER TABLE world ADD COLUMN seal TEXT;
    CREATE TABLE trust (
        blueprint TEXT PRIMARY KEY, -- the path of its file
        digest    TEXT NOT NULL,
        trusted   INTEGER NOT NULL
    ) STRICT;
", "
    CREATE TABLE schedules (
        id        TEXT NOT NULL UNIQUE,
        name      TEXT NOT NULL UNIQUE,
        status    TEXT NOT NULL,
        due_at_ms INTEGER,
        terms     TEXT NOT NULL, -- what is shown of it
        launch    TEXT NOT NULL  -- what it starts
    ) STRICT;
    CREATE TABLE firings (
        n        INTEGER PRIMARY KEY AUTOINCREMENT,
        schedule TEXT NOT NULL,
        key      TEXT NOT NULL,
        body     TEXT NOT NULL,
        UNIQUE (schedule, key)
    ) STRICT;
    -- A row's id is its run's number. lev splits and folds the words itself, and joins them with spaces.
    CREATE VIRTUAL TABLE search_index
    USING fts5(words, content = '', contentless_delete = 1, detail = none, tokenize = ascii);
    CREATE TABLE unindexed_runs (run INTEGER PRIMARY KEY) STRICT;
    INSERT INTO unindexed_runs SELECT n FROM runs INDEXED BY runs_by_activity WHERE active_until >= 0;
    ALTER TABLE world ADD COLUMN has_erased_words INTEGER NOT NULL DEFAULT 0;
"];

/// The one row of the `world` table.
pub(crate) struct WorldRow {
    pub store_id: String,
    pub head: u64,
    pub projected: u64,
    pub boot_id: String,
    pub seal: Option<String>,
}

/// The database's format. It fails for a database that this release must not use.
fn format_of(connection: &Connection) -> Result<u32, StoreError> {
    let number = |pragma| connection.pragma_query_value(None, pragma, |row| row.get::<_, u32>(0));
    let found = number("user_version")?;
    let known = MIGRATIONS.len() as u32;
    if number("application_id")? != APPLICATION_ID && number("schema_version")? != 0 {
        return Err(StoreError::Foreign);
    }
    if found > known {
        return Err(StoreError::Newer { found, known });
    }
    Ok(found)
}

/// Reads all of the journal, and changes nothing.
pub(crate) fn check(home: &Home) -> Result<(), StoreError> {
    checked_size(home)?;
    let connection = open_for_reading(&home.database())?;
    format_of(&connection)?;
    check_pages(&connection)
}

fn check_pages(connection: &Connection) -> Result<(), StoreError> {
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict == "ok" {
        return Ok(());
    }
    Err(StoreError::Damaged(verdict.lines().last().unwrap_or_default().to_owned()))
}

/// The size of the database's file, or 0 if there is none. An empty file in a home that has runs is refused, because
/// SQLite would take it for a new database and throw its write-ahead log away.
fn checked_size(home: &Home) -> Result<u64, StoreError> {
    let Ok(file) = home.database().metadata() else { return Ok(0) };
    let has_runs = || std::fs::read_dir(home.runs()).is_ok_and(|mut runs| runs.next().is_some());
    if file.len() == 0 && has_runs() {
        return Err(StoreError::Damaged("the file is empty, although the home has runs".into()));
    }
    Ok(file.len())
}

pub(crate) fn open_for_writing(home: &Home) -> Result<(Connection, WorldRow), StoreError> {
    let path = &home.database();
    let size = checked_size(home)?;
    // SQLite gives its side files the mode of this one.
    std::fs::OpenOptions::new().append(true).create(true).mode(0o600).open(path).map_err(file_error(path))?;
    let mut connection = Connection::open(path)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;

    format_of(&connection)?;
    if size == 0 {
        // There is nothing to roll back to, so no second file has to be made and synced.
        connection.execute_batch("PRAGMA journal_mode = MEMORY; PRAGMA auto_vacuum = INCREMENTAL")?;
    } else if size <= CHECKED_AT_START_BYTES {
        check_pages(&connection)?;
    }
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA journal_size_limit = 8388608; PRAGMA secure_delete = ON;",
    )?;
    migrate(&mut connection)?;

    let world = connection.query_row("SELECT store_id, head, projected, boot_id, seal FROM world", [], |row| {
        Ok(WorldRow {
            store_id: row.get(0)?,
            head: row.get::<_, i64>(1)? as u64,
            projected: row.get::<_, i64>(2)? as u64,
            boot_id: row.get(3)?,
            seal: row.get(4)?,
        })
    })?;
    Ok((connection, world))
}

pub(crate) fn migrate(connection: &mut Connection) -> Result<(), StoreError> {
    let found = format_of(connection)?;
    let known = MIGRATIONS.len() as u32;
    if found == known {
        return Ok(());
    }

    let migration = connection.transaction()?;
    for step in &MIGRATIONS[found as usize..] {
        migration.execute_batch(step)?;
    }
    if found == 0 {
        let store_id = uuid::Uuid::new_v4().simple().to_string();
        let sql = "INSERT INTO world (store_id, head, projected, boot_id) VALUES (?1, 0, 0, '')";
        migration.execute(sql, [&store_id[20..]])?;
        migration.pragma_update(None, "application_id", APPLICATION_ID)?;
    }
    migration.pragma_update(None, "user_version", known)?;
    Ok(migration.commit()?)
}

pub(crate) fn open_for_reading(path: &Path) -> Result<Connection, StoreError> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    // Every commit empties a reader's cache, so a large one would only cost memory.
    connection.pragma_update(None, "cache_size", -256)?;
    Ok(connection)
}
