//! Says which grants a shell line needs, and which files it redirects to.
//!
//! Invariant: when in doubt, the line needs a grant for exactly its text.

use std::path::{Path, PathBuf};

use lev_core::{ShellCommand, ShellLine};
use lev_protocol::Grant;

use super::syntax::{self, Item};
use super::{git, programs};
use crate::workspace::{FileAccess, Place, Workspace};

/// Redirect targets that are not files.
const DEVICES: &[&str] =
    &["/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/zero", "/dev/urandom", "/dev/random"];
/// Each `cd` doubles the folders that a later command may be in. A line with more is opaque.
const MAX_FOLDERS: usize = 64;

pub(crate) struct Analysis {
    pub line: ShellLine,
    pub redirects: Vec<Place>,
    /// What its redirects and the common programs for files would change, as far as its text shows.
    pub written: Vec<Place>,
    pub configures_git: bool,
}

pub(crate) fn analyse(workspace: &Workspace, text: &str) -> Analysis {
    let syntax::Parsed { items, mut opaque, unclear_commands, unclear_targets } = syntax::parse(text);
    let (mut line, mut redirects) = (ShellLine::default(), Vec::new());
    let mut written = Vec::new();
    let mut configures_git = false;
    // A `cd` may fail or stand in a subshell, so every folder on the way stays possible. The last is the likely one.
    let mut folders = vec![workspace.workdir.clone()];
    let inside = |folders: &[PathBuf], path: &str| {
        let from = |folder: &PathBuf| workspace.place_from(folder, Path::new(path), FileAccess::Write);
        folders.iter().all(|folder| from(folder).is_ok_and(|place| place.inside && !place.is_credential))
    };
    for item in items {
        match item {
            Item::Redirect { target: Some(target), .. } if DEVICES.contains(&&*target) => {}
            Item::Redirect { writes, truncates, target } => {
                line.writes |= writes;
                opaque |= target.as_ref().is_none_or(|target| !inside(&folders, target));
                let access = if writes { FileAccess::Write } else { FileAccess::Read };
                let from = |folder: &PathBuf| workspace.place_from(folder, Path::new(target.as_ref()?), access).ok();
                let places: Vec<_> = folders.iter().rev().filter_map(from).collect();
                redirects.extend(places.iter().find(|place| !place.inside).or(places.first()).cloned());
                let has_content = |place: &Place| place.path.metadata().is_ok_and(|file| file.len() > 0);
                opaque |= truncates && places.iter().any(has_content);
                if writes {
                    written.extend(places);
                }
            }
            Item::Command(words) => {
                // A path may hide in a flag, as in `--out=PATH` or `-oPATH`.
                let stays_inside = |word: &String| {
                    let values = word.split_once('=').map(|(_, value)| value).into_iter().chain([word.as_str()]);
                    let glued =
                        word.starts_with('-') && !word.contains('=') && (word.contains('/') || word.contains(".."));
                    !glued && values.into_iter().all(|value| inside(&folders, value))
                };
                let plain = words[1..].iter().all(stays_inside);
                opaque |= programs::redefines(&words);
                configures_git |= git::configures(&words);
                for path in programs::written_paths(&words) {
                    written.extend(places_to_write(workspace, &folders, path));
                }
                if words[0] == "cd" {
                    // bash resolves `..` by name and not through links, so only a plain descent can be followed.
                    let target = words.get(1).filter(|_| words.len() == 2 && folders.len() < MAX_FOLDERS);
                    opaque |= !plain || target.is_none_or(|it| it.starts_with('-') || it.contains(".."));
                    let enter =
                        |folder: &PathBuf| workspace.place_from(folder, Path::new(target?), FileAccess::Read).ok();
                    let entered: Vec<_> = folders.iter().filter_map(enter).map(|place| place.path).collect();
                    folders.extend(entered);
                }
                let grant = if plain { programs::grant(&words) } else { programs::exact(&words) };
                // The same words mean something else in another folder.
                opaque |= folders.len() > 1 && matches!(grant, Grant::Exact(_));
                line.commands.push(ShellCommand {
                    grant,
                    only_reads: plain && programs::only_reads(&words),
                    plain_words: if plain { words } else { Vec::new() },
                });
            }
        }
    }
    // A path such as `$PWD/.git/hooks/a` still shows where it ends.
    let unclear_paths = unclear_commands.iter().flat_map(|words| programs::written_paths(words));
    for path in unclear_paths.chain(unclear_targets.iter().map(String::as_str)) {
        configures_git |= git::asks_for_its_folder(path);
        written.extend(places_to_write(workspace, &folders, path));
    }
    configures_git |= unclear_commands.iter().any(|words| git::configures(words));
    if opaque || line.commands.is_empty() {
        line.commands =
            vec![ShellCommand { grant: Grant::Exact(text.to_owned()), plain_words: vec![], only_reads: false }];
    }
    Analysis { line, redirects, written, configures_git }
}

/// Where `path` leads from each of the folders that the line may be in.
fn places_to_write(workspace: &Workspace, folders: &[PathBuf], path: &str) -> Vec<Place> {
    let from = |folder: &PathBuf| workspace.place_from(folder, Path::new(path), FileAccess::Write).ok();
    folders.iter().filter_map(from).collect()
}

#[cfg(test)]
mod tests;
