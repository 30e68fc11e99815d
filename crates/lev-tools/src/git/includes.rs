//! Copies the ignored files that a project's `.worktreeinclude` names into a new worktree. It blocks on git.
//!
//! The file has the patterns of a `.gitignore`. A file that git tracks is in the worktree anyway, and one that git does
//! not ignore would be committed with the run's work, so only ignored ones are copied.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use lev_protocol::Env;

use super::Git;

const FILE: &str = ".worktreeinclude";

/// The untracked files of a checkout that its `.worktreeinclude` names.
#[derive(Default)]
pub(super) struct Included {
    pub ignored: BTreeSet<PathBuf>,
    pub not_ignored: BTreeSet<PathBuf>,
}

impl Included {
    pub fn of(checkout: &Path, env: &Env) -> Result<Self, String> {
        if !checkout.join(FILE).is_file() {
            return Ok(Self::default());
        }
        let git = Git::plain(checkout, env).inert();
        let untracked = |options: &[&str]| {
            let listing = git.bytes(&[&["ls-files", "--others", "-z"], options].concat())?;
            // A name that ends in a slash is a repository of its own.
            let files = listing.split(|byte| *byte == 0).filter(|name| !name.is_empty() && !name.ends_with(b"/"));
            Ok::<BTreeSet<_>, String>(files.map(|name| PathBuf::from(OsStr::from_bytes(name))).collect())
        };
        let named = untracked(&["--ignored", &format!("--exclude-from={FILE}")])?;
        let shown = untracked(&["--exclude-standard"])?;
        let (not_ignored, ignored) = named.into_iter().partition(|file| shown.contains(file));
        Ok(Self { ignored, not_ignored })
    }

    /// A link is copied as a link, and none in the worktree can lead a copy out of it.
    pub fn copy(&self, checkout: &Path, worktree: &Path) -> Result<(), String> {
        if self.ignored.is_empty() {
            return Ok(());
        }
        let open =
            |folder| Dir::open_ambient_dir(folder, cap_std::ambient_authority()).map_err(|error| error.to_string());
        let source = open(checkout)?;
        let target = open(worktree)?;
        for file in &self.ignored {
            copy_one(&source, &target, file)
                .map_err(|error| format!("cannot copy {}, which {FILE} names: {error}", file.display()))?;
        }
        Ok(())
    }

    /// Whether a file of the worktree is one of the copies, and still the same as the checkout's.
    pub fn is_unchanged_copy(&self, file: &Path, checkout: &Path, worktree: &Path) -> bool {
        let [original, copy] = [checkout, worktree].map(|root| root.join(file));
        if !self.ignored.contains(file) {
            return false;
        }
        match (original.read_link(), copy.read_link()) {
            (Ok(one), Ok(other)) => one == other,
            (Err(_), Err(_)) => {
                copy.is_file() && std::fs::read(original).is_ok_and(|it| std::fs::read(copy).ok() == Some(it))
            }
            (Ok(_), Err(_)) | (Err(_), Ok(_)) => false,
        }
    }
}

fn copy_one(source: &Dir, target: &Dir, file: &Path) -> io::Result<()> {
    if target.symlink_metadata(file).is_ok() {
        return Ok(());
    }
    if let Some(folder) = file.parent() {
        target.create_dir_all(folder)?;
    }
    match source.read_link_contents(file) {
        Ok(link) => target.symlink_contents(link, file),
        Err(_) => source.copy(file, target, file).map(drop),
    }
}
