//! Says which grants a shell line needs, and which files it redirects to.
//!
//! Invariant: when in doubt, the line needs a grant for exactly its text.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use lev_core::{ShellCommand, ShellLine};
use lev_protocol::Grant;

use super::inspection::matches_of;
use super::reach::{changes_of, named_places};
use super::syntax::{self, GLOB_CHARACTERS, LinePart, Parsed, Redirect};
use super::{git, prefixes, programs, spellings};
use crate::workspace::{FileAccess, ResolvedPath, Workspace};

/// Redirect targets that are not files.
pub(super) const DEVICES: &[&str] =
    &["/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/zero", "/dev/urandom", "/dev/random"];
/// Each `cd` doubles the folders that a later command may be in. A line with more is opaque.
const MAX_FOLDERS: usize = 64;

/// What the text of a shell line shows of its effects.
#[derive(Default)]
pub(crate) struct Analysis {
    pub line: ShellLine,
    /// The words of each command that it may run, however deep that lies.
    pub(super) commands: Vec<Vec<String>>,
    pub redirects: Vec<ResolvedPath>,
    /// What its redirects and the common programs for files would change, as far as its text shows.
    pub written: Vec<ResolvedPath>,
    /// Those of them that would go, with all that is in them.
    pub(super) removed: Vec<PathBuf>,
    /// What its redirects would read.
    pub(super) read: Vec<ResolvedPath>,
    pub configures_git: bool,
    /// The folders that it may be in at some point.
    pub(super) folders: Vec<PathBuf>,
    /// It redirects from or to a file that only the running shell can tell.
    pub(super) has_unknown_redirect: bool,
}

pub(crate) fn analyse(workspace: &Workspace, text: &str) -> Analysis {
    let analyser = LineAnalyser::of(workspace, syntax::parse(text));
    let LineAnalyser { mut found, folders, is_opaque, is_unclear, .. } = analyser;
    let pieces = spellings::take_apart(text);
    let changes = changes_of(workspace, &folders, &pieces);
    found.commands = pieces.commands;
    found.written.extend(changes.written);
    found.removed = changes.removed;
    found.folders = folders;
    if !is_opaque && !is_unclear && !found.line.commands.is_empty() {
        return found;
    }

    let commands = std::mem::replace(&mut found.line.commands, vec![ShellCommand::whole_line(text)]);
    if !is_unclear {
        found.line.parts = commands;
    } else if !found.has_unknown_redirect {
        // A glob keeps a grant from covering a command, but not a rule.
        let with_globs = LineAnalyser::of(workspace, syntax::parse_with_globs(text));
        if !with_globs.is_unclear {
            found.line.parts = with_globs.found.line.commands;
        }
    }
    found
}

/// Goes through the commands and redirects of one line, in order.
struct LineAnalyser<'a> {
    workspace: &'a Workspace,
    /// The folders that the line may be in by now, with the likely one last. A `cd` may fail or stand in a subshell,
    /// so every folder on the way stays possible.
    folders: Vec<PathBuf>,
    /// The words that the shell expands as globs.
    globs: HashSet<String>,
    /// Grants for its commands do not cover the line.
    is_opaque: bool,
    /// Nor do rules for them, since it is not certain what they are or what they get to read.
    is_unclear: bool,
    found: Analysis,
}

impl<'a> LineAnalyser<'a> {
    fn of(workspace: &'a Workspace, parsed: Parsed) -> Self {
        let mut analyser = Self {
            workspace,
            folders: vec![workspace.workdir.clone()],
            globs: parsed.globs.into_iter().collect(),
            is_opaque: false,
            is_unclear: parsed.opaque,
            found: Analysis::default(),
        };
        for item in parsed.items {
            match item {
                LinePart::Redirect(redirect) => analyser.add_redirect(redirect),
                LinePart::Command(words) => analyser.add_command(prefixes::unwrapped(&words)),
            }
        }
        for words in &parsed.unclear_commands {
            let words = prefixes::unwrapped(words);
            analyser.found.configures_git |= git::configures(words);
            analyser.found.configures_git |= programs::written_paths(words).into_iter().any(git::asks_for_its_folder);
        }
        for path in &parsed.unclear_targets {
            analyser.add_unclear_write(path);
        }
        analyser
    }

    fn add_redirect(&mut self, Redirect { writes, truncates, target }: Redirect) {
        if target.as_deref().is_some_and(|target| DEVICES.contains(&target)) {
            return;
        }
        self.found.line.writes |= writes;
        let Some(target) = target else {
            self.is_unclear = true;
            self.found.has_unknown_redirect = true;
            return;
        };

        let access = if writes { FileAccess::Write } else { FileAccess::Read };
        let mut places = self.places(&target, access);
        places.reverse();
        let has_content = |place: &ResolvedPath| place.path.metadata().is_ok_and(|file| file.len() > 0);
        if !self.stays_inside(&target) || (truncates && places.iter().any(has_content)) {
            self.is_opaque = true;
        }
        self.is_unclear |= !writes && !self.stays_inside(&target);

        // The approver is shown a place outside if there may be one, and else the likely place.
        if let Some(shown) = places.iter().find(|place| !place.inside).or(places.first()) {
            self.found.redirects.push(shown.clone());
        }
        if writes {
            self.found.written.extend(places);
        } else {
            self.found.read.extend(places);
        }
    }

    fn add_command(&mut self, words: &[String]) {
        let has_glob = words.iter().any(|word| self.globs.contains(word));
        let is_plain = !has_glob && words[1..].iter().all(|word| self.argument_stays_inside(word));
        let names_credential = !is_plain && words[1..].iter().any(|word| self.names_credential(word));
        self.is_unclear |= programs::redefines(words) || self.globs.contains(&words[0]);
        self.found.configures_git |= git::configures(words);
        if words[0] == "cd" {
            self.change_folder(words, is_plain);
        }

        let grant = if is_plain { programs::grant(words) } else { programs::exact(words) };
        // The same words mean something else in another folder.
        if self.folders.len() > 1 && matches!(grant, Grant::Exact(_)) {
            self.is_opaque = true;
        }
        self.found.line.commands.push(ShellCommand {
            grant,
            only_reads: is_plain && programs::only_reads(words),
            plain_words: if is_plain { words.to_vec() } else { Vec::new() },
            text: words.join(" "),
            names_credential,
        });
    }

    /// lev's home counts too, since it holds keys. So does a glob whose matches cannot all be told.
    fn names_credential(&self, word: &str) -> bool {
        if word.contains(GLOB_CHARACTERS) && self.folders.iter().any(|folder| matches_of(folder, word).is_none()) {
            return true;
        }
        let places = named_places(self.workspace, &self.folders, word);
        places.iter().any(|place| place.is_credential || self.workspace.hides(&place.path))
    }

    fn change_folder(&mut self, words: &[String], is_plain: bool) {
        if words.len() != 2 || self.folders.len() >= MAX_FOLDERS {
            self.is_unclear = true;
            return;
        }
        let target = &words[1];
        // bash resolves `..` by name and not through links, so only a plain descent can be followed.
        if !is_plain || target.starts_with('-') || target.contains("..") {
            self.is_unclear = true;
        }
        for entered in self.places(target, FileAccess::Read) {
            self.folders.retain(|folder| *folder != entered.path);
            self.folders.push(entered.path);
        }
    }

    /// Notes a write to a path that the shell has yet to expand. `$PWD/.git/hooks/a` still shows where it ends.
    fn add_unclear_write(&mut self, path: &str) {
        self.found.configures_git |= git::asks_for_its_folder(path);
        self.found.written.extend(self.places(path, FileAccess::Write));
    }

    /// Where `path` leads from each of the folders that the line may be in.
    fn places(&self, path: &str, access: FileAccess) -> Vec<ResolvedPath> {
        let from = |folder: &PathBuf| self.workspace.resolve_from(folder, Path::new(path), access).ok();
        self.folders.iter().filter_map(from).collect()
    }

    /// Whether `path` is inside the workdir and no credential, from whichever folder it starts.
    fn stays_inside(&self, path: &str) -> bool {
        self.folders.iter().all(|folder| {
            let place = self.workspace.resolve_from(folder, Path::new(path), FileAccess::Write);
            place.is_ok_and(|place| place.inside && !place.is_credential)
        })
    }

    /// The same for an argument, in which a path may hide as in `--out=PATH` or `-oPATH`.
    fn argument_stays_inside(&self, word: &str) -> bool {
        if let Some((_, value)) = word.split_once('=') {
            return self.stays_inside(value) && self.stays_inside(word);
        }
        let may_hold_path = word.starts_with('-') && (word.contains('/') || word.contains(".."));
        !may_hold_path && self.stays_inside(word)
    }
}

#[cfg(test)]
mod tests;
