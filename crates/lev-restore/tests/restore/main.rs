//! Restore points on a real folder. The daemon's use of them is tested end to end.

mod cases;
mod properties;

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::SystemTime;

use base64::Engine;
use lev_protocol::{DiffFormat, Patch, RunId};
use lev_restore::{Folder, FolderSpec, History, Period, RestoreStore, Scope, Span, UndoPlan, patch_page};

#[derive(Clone, Debug, PartialEq)]
enum Entry {
    File(Vec<u8>, u32),
    Link(Vec<u8>),
    Folder(u32),
}

type Tree = BTreeMap<PathBuf, Entry>;

/// All that is in a folder, read with none of the code under test.
fn tree(root: &Path) -> Tree {
    let mut tree = Tree::new();
    for entry in walkdir::WalkDir::new(root).min_depth(1) {
        let entry = entry.unwrap();
        let mode = entry.metadata().unwrap().mode() & 0o7777;
        let found = if entry.file_type().is_symlink() {
            Entry::Link(entry.path().read_link().unwrap().into_os_string().into_vec())
        } else if entry.file_type().is_dir() {
            Entry::Folder(mode)
        } else {
            Entry::File(std::fs::read(entry.path()).unwrap(), mode)
        };
        tree.insert(entry.path().strip_prefix(root).unwrap().to_owned(), found);
    }
    tree
}

#[track_caller]
fn sh(folder: &Path, line: &str) {
    let ran = Command::new("sh").args(["-ec", line]).current_dir(folder).output().unwrap();
    assert!(ran.status.success(), "{line}: {}", String::from_utf8_lossy(&ran.stderr));
}

struct Project {
    scratch: tempfile::TempDir,
    root: PathBuf,
    store: Arc<RestoreStore>,
    folder: Option<Folder>,
    run: RunId,
    began: SystemTime,
    seq: u64,
    max_store_bytes: u64,
}

impl Project {
    fn new(set_up: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap().join("work é");
        std::fs::create_dir(&root).unwrap();
        sh(&root, set_up);
        let store = Arc::new(RestoreStore::open(&scratch.path().join("restore.db")).unwrap());
        Self {
            scratch,
            root,
            store,
            folder: None,
            run: RunId("run".into()),
            began: SystemTime::now(),
            seq: 0,
            max_store_bytes: u64::MAX,
        }
    }

    fn folder(&mut self) -> &mut Folder {
        let hidden = vec!["secret".into()];
        let spec = FolderSpec {
            root: self.root.clone(),
            repository: None,
            hidden,
            is_credential: |path| path.ends_with("id_rsa"),
            max_store_bytes: self.max_store_bytes,
        };
        self.folder.get_or_insert_with(|| Folder::load(Arc::clone(&self.store), spec).unwrap())
    }

    fn next_seq(&mut self) -> u64 {
        self.seq += 1;
        self.seq
    }

    fn scan(&mut self, scope: &Scope) {
        let seq = self.next_seq();
        self.folder().scan(scope, seq).unwrap();
    }

    fn in_span(&mut self, scope: Scope, work: impl FnOnce(&Path)) {
        let run = self.run.clone();
        let seq = self.seq;
        self.scan(&scope);
        let span = Span { owners: vec![run.clone()], scope: scope.clone(), ended_at: None };
        self.folder().open_span(run.clone(), span, seq).unwrap();
        work(&self.root);
        self.scan(&scope);
        self.folder().close_span(&run);
    }

    fn command(&mut self, line: &str) {
        self.in_span(Scope::All, |root| sh(root, line));
    }

    /// As a file tool would, which names its path.
    fn tool(&mut self, path: &str, line: &str) {
        self.in_span(Scope::Paths(vec![path.into()]), |root| sh(root, line));
    }

    fn user(&self, line: &str) {
        sh(&self.root, line);
    }

    fn history(&self) -> History {
        self.store.history(&self.root, &self.run).unwrap()
    }

    fn begin_undo(&mut self, since: u64) -> (UndoPlan, i64) {
        let history = self.history();
        let owners = [self.run.clone()];
        let seq = self.next_seq();
        let began = self.began;
        let plan = self.folder().plan_undo(&history, since, began, seq).unwrap();
        let point = self.folder().begin_undo(&owners, &plan, since, seq).unwrap();
        (plan, point)
    }

    fn finish_undo(&mut self, point: i64) -> UndoPlan {
        let seq = self.next_seq();
        self.folder().finish_undo(point, seq, || ()).unwrap()
    }

    /// Returns the paths that are kept.
    fn undo(&mut self, since: u64) -> Vec<String> {
        let (plan, point) = self.begin_undo(since);
        let done = self.finish_undo(point);
        plan.kept.into_iter().chain(done.kept).map(|kept| kept.path).collect()
    }

    fn patch(&self, format: DiffFormat) -> Patch {
        patch_page(&self.store, &self.root, &self.history(), &Period::since(0), format, 0).unwrap()
    }

    fn exact_patch(&self) -> Vec<u8> {
        let decode = |text: &str| base64::engine::general_purpose::STANDARD.decode(text).unwrap();
        self.patch(DiffFormat::Exact).files.iter().flat_map(|file| decode(&file.patch)).collect()
    }

    fn tree(&self) -> Tree {
        tree(&self.root)
    }

    fn read(&self, path: &str) -> Option<String> {
        std::fs::read_to_string(self.root.join(path)).ok()
    }

    fn stored_bytes(&self) -> u64 {
        let size = |name| self.scratch.path().join(name).metadata().map_or(0, |file| file.len());
        size("restore.db") + size("restore.db-wal")
    }
}
