//! One working folder: what is known of its paths, and which runs may be changing them.
//!
//! Invariant: what is in memory is what `restore.db` has. A scan that fails changes neither.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use cap_std::fs::Dir;
use lev_protocol::{ChangedPaths, RunId};
use rusqlite::{Connection, Transaction};

use crate::database::{Durability, RestoreStore, insert_point, stored};
use crate::history::net_changes;
use crate::ignored::{GIT, RuleFiles, Rules, outer_rules};
use crate::scan::{Findings, Scan, nanoseconds};
use crate::state::{Change, FoundChange, Known, Stat, listed};
use crate::walk::Walk;
use crate::{RestoreError, Result};

/// Which folder is meant, and what is left out of it.
#[derive(Clone, Debug)]
pub struct FolderSpec {
    /// It is absolute, with links resolved.
    pub root: PathBuf,
    /// For a worktree, the checkout that it was made from.
    pub repository: Option<PathBuf>,
    /// The paths that are never looked at, from the top of the folder.
    pub hidden: Vec<PathBuf>,
    /// Says whether the file at an absolute path holds credentials, of which no copy is made.
    pub is_credential: fn(&Path) -> bool,
    /// The cap on the whole store.
    pub max_store_bytes: u64,
}

impl FolderSpec {
    fn holds_home(&self) -> bool {
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        home.is_some_and(|home| home.starts_with(&self.root))
    }

    pub(crate) fn holds_credentials(&self, path: &Path) -> bool {
        (self.is_credential)(&self.root.join(path))
    }

    pub(crate) fn hides(&self, path: &Path) -> bool {
        self.hidden.iter().any(|hidden| path.starts_with(hidden))
    }

    /// Those of these absolute paths that restore points cover, from the top of the folder.
    pub fn covered(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        let inside = paths.iter().filter_map(|path| path.strip_prefix(&self.root).ok());
        let is_covered = |path: &&Path| !self.hides(path) && path.iter().all(|name| name != GIT);
        inside.filter(|path| !path.as_os_str().is_empty()).filter(is_covered).map(Path::to_owned).collect()
    }
}

/// What may be changing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Anything in the folder.
    All,
    /// Only these paths, from the top of the folder, and the folders above them.
    Paths(Vec<PathBuf>),
}

/// A stretch of time in which a run may be changing files.
#[derive(Clone, Debug)]
pub struct Span {
    /// The run, and those above it.
    pub owners: Vec<RunId>,
    pub scope: Scope,
    /// Set if the work ended while no daemon was there. What changed later is not the run's.
    pub ended_at: Option<SystemTime>,
}

struct OpenSpan {
    span: Span,
    /// What scans have found of it so far.
    changes: Vec<Change>,
}

pub struct Folder {
    pub(crate) store: Arc<RestoreStore>,
    pub(crate) id: i64,
    pub(crate) spec: FolderSpec,
    pub(crate) known: HashMap<OsString, Known>,
    has_baseline: bool,
    outer_rules: Rules,
    rule_files: RuleFiles,
    spans: BTreeMap<RunId, OpenSpan>,
    /// The runs that the store is known to list for this folder.
    users: HashSet<RunId>,
    last_walk: Duration,
}

impl Folder {
    /// Reads what is known of a folder. There must be only one `Folder` for it at a time.
    pub fn load(store: Arc<RestoreStore>, spec: FolderSpec) -> Result<Self> {
        let keeping = store.keep_copies();
        let (id, has_baseline, known) = store.write(Durability::Cached, |transaction| {
            let root = spec.root.as_os_str().as_bytes();
            transaction.execute("INSERT OR IGNORE INTO folders (root) VALUES (?1)", [root])?;
            let sql = "SELECT id, baseline_seq NOT NULL FROM folders WHERE root = ?1";
            let (id, has_baseline) = transaction.query_row(sql, [root], |row| Ok((row.get(0)?, row.get(1)?)))?;
            Ok((id, has_baseline, read_known(transaction, id)?))
        })?;
        store.loaded_folders().insert(id);
        drop(keeping);

        Ok(Self {
            outer_rules: outer_rules(&spec.root, spec.repository.as_deref()),
            rule_files: RuleFiles::default(),
            spans: BTreeMap::new(),
            users: HashSet::new(),
            last_walk: Duration::ZERO,
            store,
            id,
            spec,
            known,
            has_baseline,
        })
    }

    /// Whether the whole folder has been copied once. Later scans only read what has changed.
    pub fn has_baseline(&self) -> bool {
        self.has_baseline
    }

    /// How long it has last taken to list the folder, which every scan of all of it must do.
    pub fn last_walk(&self) -> Duration {
        self.last_walk
    }

    /// Whether another run is about to write to one of these paths, or is doing so.
    pub fn is_being_written(&self, paths: &[PathBuf]) -> bool {
        self.spans.values().any(|open| match &open.span.scope {
            Scope::Paths(theirs) => theirs.iter().any(|path| paths.contains(path)),
            Scope::All => false,
        })
    }

    /// From now on, what scans find in the span's scope is the run's. Scan that scope first.
    pub fn open_span(&mut self, run: RunId, span: Span, seq: u64) -> Result<()> {
        self.add_users(&span.owners, seq)?;
        self.spans.insert(run, OpenSpan { span, changes: Vec::new() });
        Ok(())
    }

    /// Ends the run's span, and returns what has changed in it. Scan its scope first.
    pub fn close_span(&mut self, run: &RunId) -> ChangedPaths {
        let changes = self.spans.remove(run).map(|open| open.changes).unwrap_or_default();
        listed(&net_changes(changes))
    }

    /// Keeps what is known of the folder for as long as one of these runs is there.
    pub fn add_users(&mut self, runs: &[RunId], seq: u64) -> Result<()> {
        if runs.iter().all(|run| self.users.contains(run)) {
            return Ok(());
        }
        self.store.write(Durability::Cached, |transaction| {
            let sql = "INSERT OR IGNORE INTO users (run, folder, first_seq) VALUES (?1, ?2, ?3)";
            for run in runs {
                transaction.prepare_cached(sql)?.execute((run.as_str(), self.id, stored(seq)))?;
            }
            transaction.execute("UPDATE folders SET used_seq = ?2 WHERE id = ?1", (self.id, stored(seq)))?;
            Ok(())
        })?;
        self.users.extend(runs.iter().cloned());
        Ok(())
    }

    /// Takes a restore point, if anything in `scope` has changed. `seq` is the number of the journal's last event.
    pub fn scan(&mut self, scope: &Scope, seq: u64) -> Result<()> {
        let store = Arc::clone(&self.store);
        let keeping = store.keep_copies();
        let root = self.open_root()?;
        let mut scan = Scan::new(&store, &root, &self.spec, &self.known, self.has_baseline);
        match scope {
            Scope::Paths(paths) => scan.compare_paths(paths)?,
            Scope::All => {
                if self.spec.holds_home() {
                    return Err(RestoreError::Home);
                }
                let began = Instant::now();
                let listing =
                    Walk::new(&self.spec, &self.known, &mut self.rule_files).list(&root, &self.outer_rules)?;
                self.last_walk = began.elapsed();
                scan.compare_listing(&listing)?;
            }
        }
        let Findings { mut copies, updates, changes } = scan.findings;
        let is_first = *scope == Scope::All && !self.has_baseline;
        if updates.is_empty() && !is_first {
            return Ok(());
        }

        let points = self.group_by_runs(changes);
        let durability = if points.is_empty() && !copies.has_any { Durability::Cached } else { Durability::Synced };
        store.write(durability, |transaction| {
            copies.insert(transaction)?;
            self.store_updates(transaction, &updates)?;
            for (runs, changes) in &points {
                let owners = runs.iter().flat_map(|run| &self.spans[run].span.owners);
                insert_point(transaction, self.id, seq, owners, changes)?;
            }
            if is_first {
                let sql = "UPDATE folders SET baseline_seq = ?2 WHERE id = ?1";
                transaction.execute(sql, (self.id, stored(seq)))?;
            }
            Ok(())
        })?;
        let has_grown = copies.has_any;

        self.has_baseline |= is_first;
        self.apply_updates(updates);
        for (runs, changes) in points {
            for run in runs {
                self.spans
                    .entry(run)
                    .and_modify(|open| open.changes.extend(changes.iter().map(|found| found.change.clone())));
            }
        }
        drop(keeping);
        if has_grown {
            store.keep_under(self.spec.max_store_bytes)?;
        }
        Ok(())
    }

    pub(crate) fn open_root(&self) -> Result<Dir> {
        Ok(Dir::open_ambient_dir(&self.spec.root, cap_std::ambient_authority())?)
    }

    /// Sorts changes by the runs that they count for. Those that count for none are the user's.
    fn group_by_runs(&self, changes: Vec<FoundChange>) -> BTreeMap<Vec<RunId>, Vec<FoundChange>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for found in changes {
            groups.entry(self.runs_behind(&found.change, found.changed_ns)).or_default().push(found);
        }
        groups
    }

    /// A run that has named the path comes before those that may have changed anything.
    fn runs_behind(&self, change: &Change, changed_ns: Option<i64>) -> Vec<RunId> {
        let mut naming = Vec::new();
        let mut others = Vec::new();
        for (run, OpenSpan { span, .. }) in &self.spans {
            if span.ended_at.is_some_and(|ended_at| changed_ns > Some(nanoseconds(ended_at))) {
                continue;
            }
            match &span.scope {
                Scope::All => others.push(run.clone()),
                Scope::Paths(paths) if paths.iter().any(|path| path.starts_with(&change.path)) => {
                    naming.push(run.clone());
                }
                Scope::Paths(_) => {}
            }
        }
        if naming.is_empty() { others } else { naming }
    }

    pub(crate) fn store_updates(
        &self,
        transaction: &Transaction<'_>,
        updates: &[(OsString, Option<Known>)],
    ) -> Result<()> {
        let mut replace = transaction.prepare_cached("REPLACE INTO files VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)")?;
        let mut delete = transaction.prepare_cached("DELETE FROM files WHERE folder = ?1 AND path = ?2")?;
        for (path, known) in updates {
            let path = path.as_bytes();
            let Some(Known { state, stat, is_fresh }) = known else {
                delete.execute((self.id, path))?;
                continue;
            };
            let Stat { inode, size, modified_ns, changed_ns } = stat;
            replace.execute((self.id, path, state, inode, size, modified_ns, changed_ns, is_fresh))?;
        }
        Ok(())
    }

    pub(crate) fn apply_updates(&mut self, updates: Vec<(OsString, Option<Known>)>) {
        for (path, known) in updates {
            match known {
                Some(known) => self.known.insert(path, known),
                None => self.known.remove(&path),
            };
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.store.loaded_folders().remove(&self.id);
    }
}

fn read_known(connection: &Connection, folder: i64) -> Result<HashMap<OsString, Known>> {
    let sql = "SELECT path, state, inode, size, modified_ns, changed_ns, is_fresh FROM files WHERE folder = ?1";
    let mut query = connection.prepare_cached(sql)?;
    let rows = query.query_map([folder], |row| {
        let stat = Stat { inode: row.get(2)?, size: row.get(3)?, modified_ns: row.get(4)?, changed_ns: row.get(5)? };
        Ok((OsString::from_vec(row.get(0)?), Known { state: row.get(1)?, stat, is_fresh: row.get(6)? }))
    })?;
    Ok(rows.collect::<rusqlite::Result<_>>()?)
}
