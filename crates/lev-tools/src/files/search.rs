//! `grep` and `glob`.
//!
//! Invariant: a search follows no link, so it stays under the path that was reviewed.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use globset::{GlobBuilder, GlobMatcher};
use grep_regex::RegexMatcherBuilder;
use grep_searcher::sinks::Lossy;
use grep_searcher::{BinaryDetection, SearcherBuilder};
use lev_process::sandbox::Confinement;
use lev_protocol::text::counted;

use super::credentials;
use crate::PreparedCall;
use crate::arguments::Grep;
use crate::capture::Capture;
use crate::secrets::Secrets;
use crate::workspace::ResolvedPath;

const MAX_HITS: usize = 1000;
const MAX_HIT_BYTES: usize = 400;
/// A file with a longer line is passed over.
const MAX_LINE_BYTES: usize = 16 << 20;

pub(crate) fn grep(
    prepared: &PreparedCall,
    place: &ResolvedPath,
    grep: &Grep,
    stopped: &AtomicBool,
    capture: &mut Capture,
) -> Result<(), String> {
    let matcher = RegexMatcherBuilder::new()
        .case_insensitive(grep.ignore_case.unwrap_or(false))
        .multi_line(true)
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .build(&grep.pattern)
        .map_err(|error| format!("bad pattern: {error}"))?;
    let mut searcher =
        SearcherBuilder::new().binary_detection(BinaryDetection::quit(0)).heap_limit(Some(MAX_LINE_BYTES)).build();

    let mut hits = 0;
    let mut credentials_skipped = 0;
    // A person has approved a search of a credential itself.
    let is_approved = place.is_credential;
    for path in files(prepared, place, grep.glob.as_deref(), stopped)? {
        let is_credential = credentials::is_credential(&prepared.workspace, &path);
        if is_credential && !is_approved {
            credentials_skipped += 1;
            continue;
        }
        let shown = prepared.workspace.relative(&path);
        let Ok(file) = prepared.workspace.open(&ResolvedPath { path, inside: place.inside, is_credential }) else {
            continue;
        };
        let sink = Lossy(|number, line: &str| {
            hits += 1;
            if hits <= MAX_HITS {
                capture.line(&format!("{shown}:{number}:{}", shown_line(line, &prepared.secrets)));
            }
            Ok(hits <= MAX_HITS)
        });
        if let Err(error) = searcher.search_reader(&matcher, Stoppable { file, stopped }, sink) {
            capture.line(&format!("[{shown} was not searched to its end: {error}]"));
        }
        if hits > MAX_HITS {
            break;
        }
    }

    conclude(hits, stopped, capture)?;
    if credentials_skipped > 0 {
        let files = counted(credentials_skipped, "file");
        capture.line(&format!("[{files} with credentials not searched; name one in `path` to ask the user]"));
    }
    Ok(())
}

/// A matching line, masked and cut to size.
fn shown_line(line: &str, secrets: &Secrets) -> String {
    let mut line = line.trim_end().to_owned();
    // This comes before the cut, which could leave the start of a secret.
    secrets.mask(&mut line);
    if line.len() > MAX_HIT_BYTES {
        line.truncate(line.floor_char_boundary(MAX_HIT_BYTES));
        line.push('…');
    }
    line
}

/// Ends the search of a large file when the call is stopped.
struct Stoppable<'a> {
    file: std::fs::File,
    stopped: &'a AtomicBool,
}

impl Read for Stoppable<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.stopped.load(Ordering::Relaxed) { Ok(0) } else { self.file.read(buffer) }
    }
}

pub(crate) fn glob(
    prepared: &PreparedCall,
    place: &ResolvedPath,
    pattern: &str,
    stopped: &AtomicBool,
    capture: &mut Capture,
) -> Result<(), String> {
    let found: Vec<_> = files(prepared, place, Some(pattern), stopped)?.take(MAX_HITS + 1).collect();
    for path in found.iter().take(MAX_HITS) {
        capture.line(&prepared.workspace.relative(path));
    }
    conclude(found.len(), stopped, capture)
}

/// Adds the note that a search needs at its end, if any.
fn conclude(hits: usize, stopped: &AtomicBool, capture: &mut Capture) -> Result<(), String> {
    if stopped.load(Ordering::Relaxed) {
        return Err("the search was stopped".into());
    }
    if hits == 0 {
        capture.line("[no matches]");
    } else if hits > MAX_HITS {
        capture.line(&format!("[stopped after {MAX_HITS} matches; narrow the search]"));
    }
    Ok(())
}

/// The regular files under `place`, in order of name.
fn files<'a>(
    prepared: &PreparedCall,
    place: &'a ResolvedPath,
    pattern: Option<&str>,
    stopped: &'a AtomicBool,
) -> Result<impl Iterator<Item = PathBuf> + use<'a>, String> {
    std::fs::metadata(&place.path)
        .map_err(|error| format!("cannot search {}: {error}", prepared.workspace.shown(place)))?;
    let wanted = pattern.map(matcher).transpose()?;

    let workspace = prepared.workspace.clone();
    // A search that starts in lev's home has been approved for it.
    let in_home = workspace.hides(&place.path);
    let bounds = prepared.sandbox.as_ref().map(Confinement::bounds).transpose()?;
    let may_enter = move |path: &Path| {
        let may_read = bounds.as_ref().is_none_or(|bounds| bounds.may_read(path));
        workspace.own_tmp_of(path).is_some() || (may_read && (in_home || !workspace.hides(path)))
    };

    let in_repository = place.path.ancestors().any(|folder| folder.join(".git").exists());
    let walk = ignore::WalkBuilder::new(&place.path)
        .hidden(false)
        .require_git(in_repository)
        // Outside a repository, a `.gitignore` further up belongs to something else.
        .parents(in_repository)
        .sort_by_file_name(Ord::cmp)
        .filter_entry(move |entry| entry.file_name() != ".git" && may_enter(entry.path()))
        .build();
    let entries = walk.take_while(|_| !stopped.load(Ordering::Relaxed)).flatten();
    let paths =
        entries.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file())).map(ignore::DirEntry::into_path);
    Ok(paths.filter(move |path| {
        let Some(wanted) = &wanted else { return true };
        match path.strip_prefix(&place.path) {
            Ok(below) if below != Path::new("") => wanted.is_match(below),
            // The search names a single file.
            Ok(_) | Err(_) => wanted.is_match(path),
        }
    }))
}

fn matcher(pattern: &str) -> Result<GlobMatcher, String> {
    if pattern.starts_with('/') || pattern.split('/').any(|part| part == "..") {
        return Err("the pattern must be relative and have no `..`; name the folder in `path`".into());
    }
    let pattern =
        if pattern.contains('/') { pattern.trim_start_matches("./").to_owned() } else { format!("**/{pattern}") };
    let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
    Ok(glob.map_err(|error| format!("bad pattern: {error}"))?.compile_matcher())
}
