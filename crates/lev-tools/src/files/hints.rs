//! What a file tool tells the model beyond what it asked for: similar names, and the text around an edit.
//!
//! Invariant: a hint shows nothing that the run could not have read or listed unasked.

use std::io::{self, ErrorKind};
use std::path::Path;

use bstr::ByteSlice;
use lev_process::sandbox::Confinement;

use crate::secrets::Secrets;
use crate::workspace::{ResolvedPath, Workspace};

const MAX_NAMES: usize = 3;
/// The search for a similar name gives up after this many files and folders.
const MAX_VISITED: usize = 50_000;
const MAX_QUOTED_LINE_BYTES: usize = 240;

/// The hints that a call may give. By default it gives none.
#[derive(Clone, Default)]
pub struct Hints {
    /// The run may list folders unasked.
    pub shows_names: bool,
    /// The run may read files unasked.
    pub shows_text: bool,
    /// What quoted text may not show.
    pub secrets: Secrets,
    /// What it hides is not named.
    pub sandbox: Option<Confinement>,
}

/// How a path resembles one that is missing, the closest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    OtherCase,
    OtherExtension,
    Typo,
    OtherFolder,
}

impl Hints {
    /// An error about `place` in words, with the nearest names if it is missing.
    pub(crate) fn explain(&self, workspace: &Workspace, place: &ResolvedPath, error: &io::Error) -> String {
        if error.kind() != ErrorKind::NotFound || !self.shows_names || !place.inside {
            return error.to_string();
        }
        let names = nearest_names(workspace, self.sandbox.as_ref(), &place.path);
        if names.is_empty() {
            return error.to_string();
        }
        format!("{error}; did you mean {}?", names.join(" or "))
    }

    /// The means to quote this file, if it may be quoted.
    pub(crate) fn quoter(&self, place: &ResolvedPath) -> Option<Quoter<'_>> {
        if self.shows_text && place.is_open() { Some(Quoter(&self.secrets)) } else { None }
    }
}

/// Shows lines of a file as `read_file` does.
#[derive(Clone, Copy)]
pub(crate) struct Quoter<'a>(&'a Secrets);

impl Quoter<'_> {
    /// A line under its number. Of a long one, it shows the part around the byte `focus`.
    pub fn line(self, number: usize, line: &[u8], focus: usize) -> String {
        let mut line = line.to_str_lossy().into_owned();
        // This comes before the cut, which could leave a part of a secret.
        self.0.mask(&mut line);
        if line.len() <= MAX_QUOTED_LINE_BYTES {
            return format!("{number}\t{line}");
        }
        format!("{number}\t{}", part_around(&line, focus, MAX_QUOTED_LINE_BYTES))
    }
}

/// At most `max_bytes` of a line, from a little before the byte `focus`, with `…` where it is cut.
pub(super) fn part_around(line: &str, focus: usize, max_bytes: usize) -> String {
    let start = line.floor_char_boundary(focus.saturating_sub(max_bytes / 4));
    let end = line.floor_char_boundary(start + max_bytes);
    let before = if start > 0 { "…" } else { "" };
    let after = if end < line.len() { "…" } else { "" };
    format!("{before}{}{after}", &line[start..end])
}

/// The paths in the workdir that are most like `missing`.
fn nearest_names(workspace: &Workspace, sandbox: Option<&Confinement>, missing: &Path) -> Vec<String> {
    let Ok(bounds) = sandbox.map(Confinement::bounds).transpose() else { return Vec::new() };
    let Ok(wanted) = missing.strip_prefix(&workspace.workdir) else { return Vec::new() };
    // What git ignores is left out, unless it lies in the folder that was named.
    let beside = missing.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let guard = workspace.clone();
    let everywhere = ignore::WalkBuilder::new(&workspace.workdir)
        .hidden(false)
        .require_git(false)
        .parents(false)
        .filter_entry(move |entry| entry.file_name() != ".git" && !guard.hides(entry.path()))
        .build();
    let beside = beside.map(|entry| entry.path()).take(MAX_VISITED);
    let everywhere = everywhere.flatten().map(ignore::DirEntry::into_path).take(MAX_VISITED);

    let mut found = Vec::new();
    for path in beside.chain(everywhere) {
        let Ok(candidate) = path.strip_prefix(&workspace.workdir) else { continue };
        let Some(likeness) = likeness(wanted, candidate) else { continue };
        let is_visible = workspace.holds(&path) && bounds.as_ref().is_none_or(|bounds| bounds.may_read(&path));
        if path != missing && is_visible && !workspace.is_secret(&path) {
            let name = workspace.relative(&path);
            found.push((likeness, strsim::levenshtein(&wanted.to_string_lossy(), &name), name));
        }
    }
    found.sort();
    found.dedup();
    found.into_iter().take(MAX_NAMES).map(|(_, _, name)| name).collect()
}

/// How two relative paths resemble each other, if they do.
fn likeness(wanted: &Path, candidate: &Path) -> Option<Likeness> {
    let wanted_text = wanted.to_string_lossy().to_lowercase();
    let candidate_text = candidate.to_string_lossy().to_lowercase();
    let wanted = Path::new(&wanted_text);
    let candidate = Path::new(&candidate_text);
    if wanted == candidate {
        return Some(Likeness::OtherCase);
    }
    if wanted.parent() == candidate.parent() && wanted.file_stem() == candidate.file_stem() {
        return Some(Likeness::OtherExtension);
    }
    if wanted.file_name() == candidate.file_name() {
        return Some(Likeness::OtherFolder);
    }
    // In a very short name, one other letter makes another name.
    let max_edits = (wanted.file_stem()?.len() / 3).min(2);
    let is_near = wanted.parent() == candidate.parent()
        && strsim::osa_distance(wanted.file_name()?.to_str()?, candidate.file_name()?.to_str()?) <= max_edits;
    if is_near { Some(Likeness::Typo) } else { None }
}
