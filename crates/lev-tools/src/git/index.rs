//! Takes a worktree's real index along when commits come out of the sandbox. It blocks on git.
//!
//! Invariant: afterwards, a commit made with that index undoes nothing that the run has committed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use lev_protocol::PathChange;
use lev_protocol::text::excerpt;

use super::Git;
use super::submodules::GITLINK_MODE;

/// An editor's `git status` holds the index's lock for a moment.
const ATTEMPTS: usize = 5;
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// The mode on the side of a difference that lacks the path.
const NO_MODE: &str = "000000";

/// One entry of git's raw listing of differences.
pub(super) struct Change {
    pub old_mode: String,
    pub new_mode: String,
    pub new_id: String,
}

impl Change {
    pub fn is_removal(&self) -> bool {
        self.new_mode == NO_MODE
    }

    pub fn kind(&self) -> PathChange {
        if self.is_removal() {
            PathChange::Deleted
        } else if self.old_mode == NO_MODE {
            PathChange::Added
        } else {
            PathChange::Modified
        }
    }

    pub fn has_same_result(&self, other: &Self) -> bool {
        self.new_mode == other.new_mode && self.new_id == other.new_id
    }
}

/// Changes by their paths.
pub(super) type Changes = BTreeMap<Vec<u8>, Change>;

/// Moves the index from the commit `old` to `new`, and keeps what the user has staged on other paths. Returns what
/// they should know.
pub(super) fn follow(git: &Git<'_>, worktree: &Path, old: &str, new: &str) -> Result<Vec<String>, String> {
    let committed = changes(git, &["diff-tree", "-r", "-z", "--no-renames", old, new])?;
    if committed.is_empty() {
        return Ok(Vec::new());
    }
    let staged = changes(git, &["diff-index", "--cached", "-z", "--no-renames", "--ignore-submodules=none", old])?;
    let reset = ["--literal-pathspecs", "reset", "--quiet", new, "--pathspec-from-file=-", "--pathspec-file-nul"];
    // Naming each path is slow if there are many.
    let paths = if staged.is_empty() { vec![&b"."[..]] } else { committed.keys().map(Vec::as_slice).collect() };
    with_paths(git, &reset, &paths)?;

    let mut notices = Vec::new();
    let mut new_gitlinks = Vec::new();
    for (path, change) in &committed {
        let name = excerpt(&String::from_utf8_lossy(path), 80);
        if let Some(replaced) = staged.get(path).filter(|staged| staged.new_id != change.new_id) {
            let id = &replaced.new_id;
            notices.push(format!("the run's commit of {name} has replaced what was staged outside the sandbox ({id})"));
        }
        if change.new_mode == GITLINK_MODE && change.old_mode != GITLINK_MODE {
            new_gitlinks.push(path.as_slice());
            if worktree.join(OsStr::from_bytes(path)).join(".git").exists() {
                notices.push(format!(
                    "{name} was committed as a repository of its own, so its files are not on the branch"
                ));
            }
        }
    }
    // Otherwise `git status` would follow each to a config that the run can write.
    if !new_gitlinks.is_empty() {
        with_paths(git, &["update-index", "--skip-worktree", "-z", "--stdin"], &new_gitlinks)?;
    }
    Ok(notices)
}

pub(super) fn changes(git: &Git<'_>, arguments: &[&str]) -> Result<Changes, String> {
    let listing = git.bytes(arguments)?;
    let mut fields = listing.split(|byte| *byte == 0);
    let mut changes = Changes::new();
    while let (Some(details), Some(path)) = (fields.next(), fields.next()) {
        let details = String::from_utf8_lossy(details);
        let details: Vec<_> = details.trim_start_matches(':').split(' ').collect();
        if let [old_mode, new_mode, _old_id, new_id, ..] = details[..] {
            changes.insert(
                path.into(),
                Change { old_mode: old_mode.into(), new_mode: new_mode.into(), new_id: new_id.into() },
            );
        }
    }
    Ok(changes)
}

/// Runs a git command that changes the index, with these paths as its input.
fn with_paths(git: &Git<'_>, arguments: &[&str], paths: &[&[u8]]) -> Result<(), String> {
    patiently(|| git.with_paths(arguments, paths)).map(drop)
}

/// Repeats a change of the index for as long as another program may hold its lock.
pub(super) fn patiently<T>(attempt: impl Fn() -> Result<T, String>) -> Result<T, String> {
    for _ in 1..ATTEMPTS {
        if let Ok(done) = attempt() {
            return Ok(done);
        }
        std::thread::sleep(RETRY_AFTER);
    }
    attempt()
}
