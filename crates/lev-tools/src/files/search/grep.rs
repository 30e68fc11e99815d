//! `grep`: searches each file, and shows as many of the results as were asked for and fit.
//!
//! A *result* is a matching line, or in the modes that list files, a file that has one.

use std::fs::File;
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};

use bstr::ByteSlice;
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkContextKind, SinkMatch};

use super::NO_MATCHES;
use super::line_ends::with_any_line_end;
use super::skipped::{SkipReason, Skipped};
use super::walk::{FileFilter, FileWalk};
use crate::PreparedCall;
use crate::arguments::{Grep, GrepOutput};
use crate::capture::Capture;
use crate::files::credentials;
use crate::files::hints::part_around;
use crate::secrets::Secrets;
use crate::workspace::ResolvedPath;

const DEFAULT_LIMIT: usize = 250;
/// The search ends once this many results have been found beyond those that are shown.
const MAX_UNSHOWN: usize = 10_000;
const MAX_CONTEXT_LINES: usize = 100;
const MAX_SHOWN_LINE_BYTES: usize = 400;
/// The most of a file that is held at once: one line, or all of it for a search across lines.
const MAX_HELD_BYTES: usize = 16 << 20;
/// The room that is kept free for the notes at the end.
const NOTE_BYTES: usize = 800;

impl Grep {
    fn is_multiline(&self) -> bool {
        self.multiline == Some(true)
    }

    fn matcher(&self) -> Result<RegexMatcher, String> {
        let matcher = RegexMatcherBuilder::new()
            .case_insensitive(self.ignore_case.unwrap_or(false))
            .multi_line(true)
            .dot_matches_new_line(self.is_multiline())
            .crlf(true)
            .line_terminator(if self.is_multiline() { None } else { Some(b'\n') })
            .build(&if self.is_multiline() { with_any_line_end(&self.pattern) } else { self.pattern.clone() });
        matcher.map_err(|error| match error.kind() {
            grep_regex::ErrorKind::NotAllowed(_) => {
                format!("bad pattern: {error}; set multiline to match across lines")
            }
            _ => format!("bad pattern: {error}\nfor a character such as ( or {{ itself, put \\ before it"),
        })
    }

    fn searcher(&self) -> Searcher {
        let context = |side: Option<usize>| match self.output.unwrap_or_default() {
            GrepOutput::Lines => side.or(self.context).unwrap_or(0).min(MAX_CONTEXT_LINES),
            GrepOutput::Files | GrepOutput::Count => 0,
        };
        SearcherBuilder::new()
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(MAX_HELD_BYTES))
            .multi_line(self.is_multiline())
            .before_context(context(self.before))
            .after_context(context(self.after))
            .build()
    }
}

pub(crate) fn grep(
    prepared: &PreparedCall,
    place: &ResolvedPath,
    grep: &Grep,
    stopped: &AtomicBool,
    capture: &mut Capture,
) -> Result<(), String> {
    let matcher = grep.matcher()?;
    let mut searcher = grep.searcher();
    let filter = FileFilter::new(grep.glob.as_deref(), grep.file_type.as_deref(), grep.include_ignored == Some(true))?;
    let mut walk = FileWalk::start(prepared, place, filter, stopped)?;
    let mut skipped = Skipped::default();
    let mut results = Results::new(grep, capture);

    let mut has_found_file = false;
    while let Some(path) = walk.next_file(&mut skipped)? {
        has_found_file = true;
        let shown = prepared.workspace.relative(&path);
        let is_credential = credentials::is_credential(&prepared.workspace, &path);
        // A person has approved a search of a credential itself.
        if is_credential && !place.is_credential {
            skipped.add(SkipReason::Credential, shown);
            continue;
        }
        if prepared.workspace.ruleset.guards(&path) && path != place.path {
            skipped.add(SkipReason::Rule, shown);
            continue;
        }
        let Ok(file) = prepared.workspace.open(&ResolvedPath { path, inside: place.inside, is_credential, link: None })
        else {
            skipped.add(SkipReason::Unreadable, shown);
            continue;
        };
        let mut sink = FileSink::new(&shown, &matcher, &prepared.secrets, &mut results);
        let searched = searcher.search_reader(&matcher, Stoppable { file, stopped }, &mut sink);
        let is_binary = sink.conclude();
        match searched {
            Ok(()) if is_binary => skipped.add(SkipReason::Binary, shown),
            Ok(()) => {}
            Err(error) if error.raw_os_error().is_some() => skipped.add(SkipReason::Unreadable, shown),
            Err(_) => skipped.add(SkipReason::TooLarge, shown),
        }
        if results.has_enough() {
            break;
        }
    }

    results.conclude();
    if !has_found_file && grep.glob.is_some() {
        capture.line("[no file fits `glob`; it starts from `path`, and several are written as *.{a,b}]");
    }
    skipped.report(capture);
    Ok(())
}

/// Counts a search's results, and shows those between `offset` and `limit`.
struct Results<'a> {
    capture: &'a mut Capture,
    output: GrepOutput,
    offset: usize,
    limit: usize,
    found: usize,
    shown: usize,
    /// The matching lines of all files, for the mode that counts.
    matching_lines: usize,
}

impl<'a> Results<'a> {
    fn new(grep: &Grep, capture: &'a mut Capture) -> Self {
        let limit = match grep.limit {
            None => DEFAULT_LIMIT,
            Some(0) => usize::MAX,
            Some(limit) => limit,
        };
        let output = grep.output.unwrap_or_default();
        Self { capture, output, offset: grep.offset.unwrap_or(0), limit, found: 0, shown: 0, matching_lines: 0 }
    }

    fn has_room_for(&self, text: &str) -> bool {
        text.len() + NOTE_BYTES <= self.capture.room()
    }

    /// Counts a result, and returns whether it was shown.
    fn add(&mut self, text: impl FnOnce() -> String) -> bool {
        self.found += 1;
        if self.found <= self.offset || self.shown == self.limit {
            return false;
        }
        let text = text();
        if self.shown > 0 && !self.has_room_for(&text) {
            self.limit = self.shown;
            return false;
        }
        self.capture.line(&text);
        self.shown += 1;
        true
    }

    fn unshown(&self) -> usize {
        self.found.saturating_sub(self.offset) - self.shown
    }

    fn has_enough(&self) -> bool {
        self.unshown() > MAX_UNSHOWN
    }

    fn conclude(self) {
        let over = if self.has_enough() { "over " } else { "" };
        let total = self.found - usize::from(self.has_enough());
        let what = if self.output == GrepOutput::Lines { "matches" } else { "files" };
        if self.found == 0 {
            self.capture.line(NO_MATCHES);
        } else if self.shown == 0 {
            self.capture.line(&format!("[`offset` is past the last of the {what}, which is number {total}]"));
        } else if self.unshown() > 0 {
            let (first, last) = (self.offset + 1, self.offset + self.shown);
            let remedy = format!("narrow the search, or go on with offset {last}");
            self.capture.line(&format!("[{what} {first}-{last} of {over}{total}; {remedy}]"));
        }
        if self.output == GrepOutput::Count && self.found > 1 {
            self.capture.line(&format!("[{over}{} lines in all]", self.matching_lines));
        }
    }
}

/// Takes the matches of one file.
///
/// A line alone reads `path:12:text`. With context the path stands once, above lines that read `11-text` and `12:text`.
struct FileSink<'a, 'b> {
    path: &'a str,
    matcher: &'a RegexMatcher,
    secrets: &'a Secrets,
    results: &'a mut Results<'b>,
    matching_lines: usize,
    /// What is to stand before the next match, if that is shown.
    lead: String,
    has_heading: bool,
    /// Whether the last match was shown, so that the lines after it are too.
    follows_shown: bool,
    is_binary: bool,
}

impl<'a, 'b> FileSink<'a, 'b> {
    fn new(path: &'a str, matcher: &'a RegexMatcher, secrets: &'a Secrets, results: &'a mut Results<'b>) -> Self {
        Self {
            path,
            matcher,
            secrets,
            results,
            matching_lines: 0,
            lead: String::new(),
            has_heading: false,
            follows_shown: false,
            is_binary: false,
        }
    }

    /// Adds the file itself to the results if files are listed, and returns whether it turned out to be binary.
    fn conclude(self) -> bool {
        self.results.matching_lines += self.matching_lines;
        if self.matching_lines > 0 {
            match self.results.output {
                GrepOutput::Lines => false,
                GrepOutput::Files => self.results.add(|| self.path.to_owned()),
                GrepOutput::Count => self.results.add(|| format!("{}:{}", self.path, self.matching_lines)),
            };
        }
        self.is_binary
    }

    fn add_matching_line(&mut self, number: u64, line: &[u8], has_context: bool) {
        let lead = std::mem::take(&mut self.lead);
        self.follows_shown = self.results.add(|| {
            let line = shown_line(line, self.matcher, self.secrets);
            if !has_context {
                format!("{}:{number}:{line}", self.path)
            } else if self.has_heading {
                format!("{lead}{number}:{line}")
            } else {
                format!("{}\n{}{number}:{line}", self.path, lead.trim_start_matches("--\n"))
            }
        });
        self.has_heading |= self.follows_shown;
    }
}

impl Sink for FileSink<'_, '_> {
    type Error = io::Error;

    fn matched(&mut self, searcher: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        let has_context = searcher.before_context() + searcher.after_context() > 0;
        for (number, line) in (found.line_number().unwrap_or(1)..).zip(found.lines()) {
            self.matching_lines += 1;
            if self.results.output == GrepOutput::Lines {
                self.add_matching_line(number, line, has_context);
            }
        }
        Ok(self.results.output != GrepOutput::Files && !self.results.has_enough())
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        let line = format!(
            "{}-{}",
            context.line_number().unwrap_or(1),
            shown_line(context.bytes(), self.matcher, self.secrets)
        );
        if *context.kind() == SinkContextKind::Before {
            self.lead += &line;
            self.lead.push('\n');
        } else if self.follows_shown && self.results.has_room_for(&line) {
            self.results.capture.line(&line);
        } else {
            self.follows_shown = false;
        }
        Ok(true)
    }

    fn context_break(&mut self, _: &Searcher) -> io::Result<bool> {
        self.lead = "--\n".into();
        Ok(true)
    }

    fn binary_data(&mut self, _: &Searcher, _: u64) -> io::Result<bool> {
        self.is_binary = true;
        Ok(true)
    }
}

/// A line of a file, masked and cut to the part around its first match.
fn shown_line(line: &[u8], matcher: &RegexMatcher, secrets: &Secrets) -> String {
    let mut line = line.to_str_lossy().trim_end().to_owned();
    // This comes before the cut, which could leave a part of a secret.
    secrets.mask(&mut line);
    let focus = || matcher.find(line.as_bytes()).ok().flatten().map_or(0, |found| found.start());
    if line.len() <= MAX_SHOWN_LINE_BYTES { line } else { part_around(&line, focus(), MAX_SHOWN_LINE_BYTES) }
}

/// Ends the search of a large file when the call is stopped.
struct Stoppable<'a> {
    file: File,
    stopped: &'a AtomicBool,
}

impl Read for Stoppable<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.stopped.load(Ordering::Relaxed) { Ok(0) } else { self.file.read(buffer) }
    }
}
