//! Merges two commits without a checkout, and keeps track of a conflict that has been sent back to the run.
//!
//! A run in the sandbox may not be able to use git at all. So lev commits the merge in the worktree, markers and all,
//! and the run only has to edit files. The next landing puts the resolved merge in that commit's place.
//!
//! Invariant: the merge is a commit and not a mere note, so a run that throws its edits away cannot land a tree that
//! takes the branch's own changes back.

use std::collections::HashSet;
use std::path::PathBuf;

use lev_protocol::text::excerpt;
use lev_protocol::{Error, Worktree};
use serde::{Deserialize, Serialize};

use super::snapshot::Snapshot;
use super::{Target, changes_between, failed};
use crate::git::index::Change;
use crate::git::{Git, notes};

/// How many conflicts are named.
const MAX_LISTED: usize = 100;
/// A marker of lev's merge. It is labelled with a commit, or by the driver that stands in for a config's. So the
/// examples in a manual of git do not count.
const MARKER: &str = "^(<{7,}|>{7,}) ([0-9a-f]{40}|lev-ours|lev-theirs)";

/// What comes of merging two commits.
pub(super) enum Merge {
    /// The merged tree.
    Clean(String),
    Conflict(Conflict),
}

pub(super) struct Conflict {
    /// The merged tree, with markers. There is none if the worktree has them already.
    marked_tree: Option<String>,
    files: Vec<Vec<u8>>,
    descriptions: Vec<String>,
}

/// The note of a conflict that has been put in the worktree.
#[derive(Serialize, Deserialize)]
struct SentBack {
    /// The commit with the markers.
    commit: String,
    /// The branch's commit that was merged.
    tip: String,
    files: Vec<Vec<u8>>,
}

fn note_file(worktree: &Worktree) -> PathBuf {
    worktree.git_dir.join("lev-conflict.json")
}

/// The branch's commit that has been merged into the worktree, for the run to resolve a conflict.
pub(super) fn merged_tip(worktree: &Worktree) -> Option<String> {
    notes::read(&note_file(worktree)).map(|sent: SentBack| sent.tip)
}

/// The worktree's commit, if that is the one with the markers.
pub(super) fn commit_to_replace<'a>(worktree: &Worktree, snapshot: &'a Snapshot) -> Option<&'a str> {
    let sent: SentBack = notes::read(&note_file(worktree))?;
    (sent.commit == snapshot.head).then_some(&snapshot.head)
}

pub(super) fn merge(git: &Git<'_>, target: &Target, work: &str) -> Result<Merge, Error> {
    let output = git.output(&["merge-tree", "--write-tree", "-z", "--name-only", &target.tip, work]).map_err(failed)?;
    let mut fields = output.stdout.split(|byte| *byte == 0);
    let tree = String::from_utf8_lossy(fields.next().unwrap_or_default()).into_owned();
    match output.status.code() {
        Some(0) => return Ok(Merge::Clean(tree)),
        Some(1) if !tree.is_empty() => {}
        _ => {
            let why = format!("git cannot merge it: {}", Git::complaint(&output));
            return Err(failed(why).with_hint("landing needs git 2.38 or later, and a branch with shared history"));
        }
    }

    let files = fields.by_ref().take_while(|name| !name.is_empty()).map(<[u8]>::to_vec).collect();
    // Each message is a count, that many paths, a type and a text.
    let mut descriptions = Vec::new();
    while let Some(count) = fields.next().and_then(|count| str::from_utf8(count).ok()?.parse::<usize>().ok()) {
        let (Some(kind), Some(text)) = (fields.nth(count), fields.next()) else { break };
        if kind.starts_with(b"CONFLICT") {
            let text = with_names(&String::from_utf8_lossy(text), &target.tip, &target.branch);
            let text = with_names(&text, work, "the run");
            descriptions.push(excerpt(&text.trim_end().replace('\n', "\\n"), 500));
        }
    }
    Ok(Merge::Conflict(Conflict { marked_tree: Some(tree), files, descriptions }))
}

/// Puts a name in the place of a commit's id, except where git has made that part of a file's name.
fn with_names(text: &str, id: &str, name: &str) -> String {
    let in_file_name = format!("~{id}");
    let parts: Vec<_> = text.split(&in_file_name).map(|part| part.replace(id, name)).collect();
    parts.join(&in_file_name)
}

/// Whether git has moved a file to this path, as `NAME~COMMIT`, because a folder has its name.
fn is_moved_aside(path: &[u8]) -> bool {
    let suffix = path.rsplit(|byte| *byte == b'~').next().unwrap_or_default();
    suffix.len() < path.len() && suffix.len() >= 40 && suffix.iter().all(u8::is_ascii_hexdigit)
}

impl Conflict {
    /// What the run has not resolved of the conflict that it was sent.
    pub fn left_in(git: &Git<'_>, worktree: &Worktree, snapshot: &Snapshot) -> Result<Option<Self>, Error> {
        let Some(SentBack { mut files, commit, .. }) = notes::read(&note_file(worktree)) else { return Ok(None) };
        let grep = ["grep", "--no-color", "--no-textconv", "--files-with-matches", "-z", "-E", MARKER, &snapshot.tree];
        let output = git.output(&grep).map_err(failed)?;
        if !matches!(output.status.code(), Some(0 | 1)) {
            return Err(failed(Git::complaint(&output)));
        }
        let prefix = format!("{}:", snapshot.tree);
        let marked = output.stdout.split(|byte| *byte == 0).filter_map(|name| name.strip_prefix(prefix.as_bytes()));
        let marked: HashSet<_> = marked.collect();
        // A file may have been renamed with its markers.
        let edited = changes_between(git, &commit, &snapshot.tree)?;
        files.extend(edited.keys().filter(|file| marked.contains(file.as_slice())).cloned());
        files.sort();
        files.dedup();
        let is_still_aside = |file: &Vec<u8>| is_moved_aside(file) && !edited.get(file).is_some_and(Change::is_removal);
        files.retain(|file| marked.contains(file.as_slice()) || is_still_aside(file));
        if files.is_empty() {
            return Ok(None);
        }
        let describe = |file: &Vec<u8>| {
            let fault = if is_moved_aside(file) { "still needs a name of its own" } else { "still has markers" };
            format!("CONFLICT (unresolved): {} {fault}", String::from_utf8_lossy(file).replace('\n', "\\n"))
        };
        Ok(Some(Self { marked_tree: None, descriptions: files.iter().map(describe).collect(), files }))
    }

    pub fn marked_tree(&self) -> Option<&str> {
        self.marked_tree.as_deref()
    }

    /// Notes that the worktree is about to get `commit`, which has this conflict's markers.
    pub fn note(&self, worktree: &Worktree, commit: &str, tip: &str) -> Result<(), Error> {
        notes::write(
            &note_file(worktree),
            &SentBack { commit: commit.into(), tip: tip.into(), files: self.files.clone() },
        )
        .map_err(failed)
    }

    /// A line for each conflict.
    pub fn words(&self) -> Vec<String> {
        let mut words: Vec<_> = self.descriptions.iter().take(MAX_LISTED).cloned().collect();
        if self.descriptions.len() > MAX_LISTED {
            words.push(format!("… and {} more", self.descriptions.len() - MAX_LISTED));
        }
        words
    }

    /// The message to the run.
    pub fn instructions(&self, branch: &str, worktree: &Worktree) -> String {
        format!(
            "Your work conflicts with the branch {branch}, so it could not be landed. {branch} has now been merged into \
             your files, and these conflicts are left, with paths from {}:\n\n{}\n\n\
             Resolve each one by editing the files, keeping what both sides meant to do. Between the markers <<<<<<< and \
             ======= stands the text of {branch}, and from there to >>>>>>> yours. Remove all the markers. A binary file \
             has the version of {branch}. Then check that the work still holds. Do not commit, merge, rebase or reset: \
             the next landing commits the result.",
            worktree.path.display(),
            self.words().join("\n"),
        )
    }
}
