//! Says which grants a shell line needs, and which files it redirects to.
//!
//! Invariant: when in doubt, the line needs a grant for exactly its text.

use std::path::{Path, PathBuf};

use lev_core::{ShellCommand, ShellLine};
use lev_protocol::Grant;

use super::syntax::{self, LinePart, Redirect};
use super::{git, programs};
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
    pub redirects: Vec<ResolvedPath>,
    /// What its redirects and the common programs for files would change, as far as its text shows.
    pub written: Vec<ResolvedPath>,
    pub configures_git: bool,
}

pub(crate) fn analyse(workspace: &Workspace, text: &str) -> Analysis {
    let parsed = syntax::parse(text);
    let mut analyser = LineAnalyser {
        workspace,
        folders: vec![workspace.workdir.clone()],
        is_opaque: parsed.opaque,
        found: Analysis::default(),
    };
    for item in parsed.items {
        match item {
            LinePart::Redirect(redirect) => analyser.add_redirect(redirect),
            LinePart::Command(words) => analyser.add_command(words),
        }
    }
    for words in &parsed.unclear_commands {
        analyser.found.configures_git |= git::configures(words);
        for path in programs::written_paths(words) {
            analyser.add_unclear_write(path);
        }
    }
    for path in &parsed.unclear_targets {
        analyser.add_unclear_write(path);
    }

    let mut analysis = analyser.found;
    if analyser.is_opaque || analysis.line.commands.is_empty() {
        let whole_line = ShellCommand { grant: Grant::Exact(text.to_owned()), plain_words: vec![], only_reads: false };
        analysis.line.commands = vec![whole_line];
    }
    analysis
}

/// Goes through the commands and redirects of one line, in order.
struct LineAnalyser<'a> {
    workspace: &'a Workspace,
    /// The folders that the line may be in by now, with the likely one last. A `cd` may fail or stand in a subshell,
    /// so every folder on the way stays possible.
    folders: Vec<PathBuf>,
    /// Whether the line cannot be judged command by command.
    is_opaque: bool,
    found: Analysis,
}

impl LineAnalyser<'_> {
    fn add_redirect(&mut self, Redirect { writes, truncates, target }: Redirect) {
        if target.as_deref().is_some_and(|target| DEVICES.contains(&target)) {
            return;
        }
        self.found.line.writes |= writes;
        let Some(target) = target else {
            self.is_opaque = true;
            return;
        };

        let access = if writes { FileAccess::Write } else { FileAccess::Read };
        let mut places = self.places(&target, access);
        places.reverse();
        let has_content = |place: &ResolvedPath| place.path.metadata().is_ok_and(|file| file.len() > 0);
        if !self.stays_inside(&target) || (truncates && places.iter().any(has_content)) {
            self.is_opaque = true;
        }

        // The approver is shown a place outside if there may be one, and else the likely place.
        if let Some(shown) = places.iter().find(|place| !place.inside).or(places.first()) {
            self.found.redirects.push(shown.clone());
        }
        if writes {
            self.found.written.extend(places);
        }
    }

    fn add_command(&mut self, words: Vec<String>) {
        let is_plain = words[1..].iter().all(|word| self.argument_stays_inside(word));
        self.is_opaque |= programs::redefines(&words);
        self.found.configures_git |= git::configures(&words);
        for path in programs::written_paths(&words) {
            self.found.written.extend(self.places(path, FileAccess::Write));
        }
        if words[0] == "cd" {
            self.change_folder(&words, is_plain);
        }

        let grant = if is_plain { programs::grant(&words) } else { programs::exact(&words) };
        // The same words mean something else in another folder.
        if self.folders.len() > 1 && matches!(grant, Grant::Exact(_)) {
            self.is_opaque = true;
        }
        self.found.line.commands.push(ShellCommand {
            grant,
            only_reads: is_plain && programs::only_reads(&words),
            plain_words: if is_plain { words } else { Vec::new() },
        });
    }

    fn change_folder(&mut self, words: &[String], is_plain: bool) {
        if words.len() != 2 || self.folders.len() >= MAX_FOLDERS {
            self.is_opaque = true;
            return;
        }
        let target = &words[1];
        // bash resolves `..` by name and not through links, so only a plain descent can be followed.
        if !is_plain || target.starts_with('-') || target.contains("..") {
            self.is_opaque = true;
        }
        let entered = self.places(target, FileAccess::Read);
        self.folders.extend(entered.into_iter().map(|place| place.path));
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
