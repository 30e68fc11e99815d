//! Finds the files that a shell line may read or change, as far as its text shows.
//!
//! It looks at every command that [`super::spellings`] finds, so a path too many is possible. That only makes a rule
//! stricter.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use lev_core::Reach;

use super::analysis::Analysis;
use super::inspection::matches_of;
use super::operands;
use super::programs::{self, name_of};
use super::spellings::{self, Pieces};
use super::syntax::{self, GLOB_CHARACTERS, LinePart, Redirect};
use crate::workspace::{FileAccess, ResolvedPath, Workspace};

/// What the line may touch, for rules. It blocks on the disk.
pub(crate) fn reach_of(workspace: &Workspace, text: &str, analysis: &Analysis) -> Reach {
    let mut reads: Vec<_> = analysis.read.iter().flat_map(ResolvedPath::names).collect();
    if workspace.ruleset.guards_any_path() {
        let operands: BTreeSet<_> = analysis.commands.iter().flat_map(|words| operands::may_be_read(words)).collect();
        for word in operands {
            let places = named_places(workspace, &analysis.folders, word);
            reads.extend(places.iter().flat_map(ResolvedPath::names).filter(|path| workspace.ruleset.guards(path)));
        }
    }
    Reach {
        line: Some(text.to_owned()),
        spellings: spellings::spellings_of(&analysis.commands),
        reads,
        writes: analysis.written.iter().flat_map(ResolvedPath::names).collect(),
        removals: analysis.removed.clone(),
        has_unknown_write: analysis.has_unknown_redirect,
        ..Reach::default()
    }
}

/// The files and folders that exist, and that a word may name from any of these folders.
pub(super) fn named_places(workspace: &Workspace, folders: &[PathBuf], word: &str) -> Vec<ResolvedPath> {
    let mut readings = vec![word];
    // A path may stand behind `--file=`, or behind `@` or `HEAD:`.
    readings.extend(word.rsplit_once(['=', '@', ':']).map(|(_, path)| path));
    // Of a path that the shell has yet to complete, the folder is known.
    let known_start = word.split_once(['[', '{', '$']).map(|(start, _)| start);
    readings.extend(known_start.and_then(|start| start.rsplit_once('/')).map(|(folder, _)| folder));

    let mut places = Vec::new();
    for written in readings {
        places.extend(places_of(workspace, folders, written, FileAccess::Read));
    }
    places.retain(|place| place.path.exists());
    places
}

/// What a line's text shows that it would change.
#[derive(Default)]
pub(super) struct Changes {
    pub written: Vec<ResolvedPath>,
    /// Those of them that would go, with all that is in them.
    pub removed: Vec<PathBuf>,
}

/// What the common programs for files, and the redirects of inner shells, would change.
pub(super) fn changes_of(workspace: &Workspace, folders: &[PathBuf], pieces: &Pieces) -> Changes {
    let places = |written: &str| places_of(workspace, folders, written, FileAccess::Write);
    let mut written = BTreeSet::new();
    let mut removed = BTreeSet::new();
    for words in pieces.commands.iter().flat_map(|words| spellings::runs_of(words)) {
        let program = name_of(&words[0]);
        let mut paths = programs::written_paths(words);
        let may_fill_folder = matches!(program, "cp" | "install" | "ln" | "mv");
        if let Some(folder) = paths.pop_if(|last| may_fill_folder && places(last).iter().any(|it| it.path.is_dir())) {
            let sources: BTreeSet<_> =
                words[1..].iter().filter(|word| !word.starts_with('-') && *word != folder).collect();
            for source in sources.into_iter().flat_map(|source| expansions_of(folders, source)) {
                let copy = Path::new(folder).join(source.file_name().unwrap_or_default());
                written.insert(copy.to_string_lossy().into_owned());
            }
        }
        if matches!(program, "mv" | "rm") {
            removed.extend(paths.iter().map(|path| (*path).to_owned()));
        }
        written.extend(paths.into_iter().map(str::to_owned));
    }
    for inner_line in &pieces.inner_lines {
        for part in syntax::parse(inner_line).items {
            if let LinePart::Redirect(Redirect { writes: true, target: Some(target), .. }) = part {
                written.insert(target);
            }
        }
    }

    let mut changes = Changes::default();
    for word in &written {
        let found = places(word);
        if removed.contains(word) {
            changes.removed.extend(found.iter().map(|place| place.path.clone()));
        }
        changes.written.extend(found);
    }
    changes
}

/// Where a word leads from each of the folders that the line may be in.
fn places_of(workspace: &Workspace, folders: &[PathBuf], written: &str, access: FileAccess) -> Vec<ResolvedPath> {
    let mut places = Vec::new();
    for folder in folders {
        let paths = expansions_of(std::slice::from_ref(folder), written);
        places.extend(paths.iter().filter_map(|path| workspace.resolve_from(folder, path, access).ok()));
    }
    places
}

/// The word with `~` and `$PWD` filled in, and what it matches as a glob.
fn expansions_of(folders: &[PathBuf], written: &str) -> Vec<PathBuf> {
    let at_home = syntax::path_at_home(written);
    let from_here = ["$PWD/", "${PWD}/"].iter().find_map(|start| written.strip_prefix(start));
    let written = at_home.as_deref().or(from_here).unwrap_or(written);
    let mut paths = vec![PathBuf::from(written)];
    let Some(first_wildcard) = written.find(GLOB_CHARACTERS) else { return paths };
    let (start, glob) = written.split_at(written[..first_wildcard].rfind('/').map_or(0, |slash| slash + 1));
    for folder in folders {
        let matches = matches_of(&folder.join(start), glob).unwrap_or_default();
        paths.extend(matches.iter().map(|path| Path::new(start).join(path)));
    }
    paths
}
