//! `read_file`, `read_files` and `list_dir`.
//!
//! Invariant: a read that does not fit says where to go on. Nothing of the file is copied to lev's home.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::RangeInclusive;

use bstr::ByteSlice;
use lev_protocol::text::counted;

use crate::PreparedCall;
use crate::capture::Capture;
use crate::files::editor::{self, TextSource};
use crate::files::text_file::{self, MAX_TEXT_BYTES, NOT_UTF8};
use crate::workspace::{FileAccess, ResolvedPath, Workspace};

const EMPTY_FILE: &str = "[the file is empty]";
/// The room that is kept free for the notes after a file's text.
const NOTE_BYTES: usize = 256;
/// How far into a file a NUL marks it as binary.
const SNIFFED_BYTES: usize = 32 << 10;

/// The lines that a read shows.
struct LinePage {
    text: Vec<u8>,
    /// Where it starts in the file's text.
    offset: usize,
    /// Whether some of the lines that were asked for did not fit.
    is_cut: bool,
}

/// Carries out `read_file`.
pub(crate) fn file(
    prepared: &PreparedCall,
    place: &ResolvedPath,
    start_line: Option<usize>,
    end_line: Option<usize>,
    capture: &mut Capture,
) -> Result<(), String> {
    let first = start_line.unwrap_or(1).max(1);
    let last = end_line.unwrap_or(usize::MAX);
    if last < first {
        return Err(format!("`end_line` is {last}, which is before line {first}"));
    }
    let shown = show_lines(prepared, place, first..=last, capture);
    shown.map_err(|error| format!("cannot read {}: {error}", prepared.workspace.shown(place)))
}

/// The text of the editor's buffer, or else of the file.
fn open(workspace: &Workspace, place: &ResolvedPath, source: TextSource) -> io::Result<Box<dyn Read>> {
    match source {
        TextSource::Editor(buffer) => {
            let file = buffer.file.ok_or(rustix::io::Errno::NOENT)?;
            Ok(Box::new(io::Cursor::new(file.text)))
        }
        TextSource::Disk | TextSource::Conflict => Ok(Box::new(text_file::decoded(workspace.open(place)?))),
    }
}

/// The start of a text, which is all of it if it is no longer than `max_bytes`.
fn read_start(source: &mut impl Read, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    source.take(max_bytes as u64 + 1).read_to_end(&mut start)?;
    if start[..start.len().min(SNIFFED_BYTES)].contains(&0) {
        return Err(io::Error::other("it is binary, or neither UTF-8 nor UTF-16 with a byte-order mark"));
    }
    Ok(start)
}

fn show_lines(
    prepared: &PreparedCall,
    place: &ResolvedPath,
    lines: RangeInclusive<usize>,
    capture: &mut Capture,
) -> io::Result<()> {
    let source = editor::source(&prepared.workspace, place, FileAccess::Read)?;
    let is_conflict = matches!(source, TextSource::Conflict);
    let opened = open(&prepared.workspace, place, source);
    if is_conflict && let Err(error) = &opened {
        return Err(io::Error::other(format!("{error}; {}", editor::CONFLICT)));
    }
    let mut reader = opened?;
    let start = read_start(&mut reader, MAX_TEXT_BYTES)?;
    if is_conflict {
        capture.line(&format!("[{}]\n", editor::CONFLICT));
    }
    if start.is_empty() {
        capture.push(EMPTY_FILE.as_bytes());
        return Ok(());
    }

    let page = read_page(BufReader::new(start.as_slice().chain(reader)), &lines, capture.room())?;
    capture.push(&page.text);
    if !page.text.is_utf8() {
        capture.line(&format!("[{NOT_UTF8}; edit_file keeps them]"));
    } else if start.len() <= MAX_TEXT_BYTES && !prepared.secrets.are_in(&page.text) {
        prepared.sightings.add_read(&place.path, &start, page.offset..page.offset + page.text.len());
    }
    if page.is_cut {
        let next_line = lines.start() + page.text.find_iter("\n").count();
        let note = if next_line == *lines.start() {
            format!("[line {next_line} is too long to show whole; use grep or the shell for the rest of it]")
        } else {
            format!("[the rest did not fit; read on with start_line {next_line}]")
        };
        capture.line(&note);
    }
    Ok(())
}

/// As many whole lines as fit in `room`, or else the start of the first.
fn read_page(mut reader: impl BufRead, lines: &RangeInclusive<usize>, room: usize) -> io::Result<LinePage> {
    let mut offset = 0;
    for skipped in 1..*lines.start() {
        offset += reader.skip_until(b'\n')?;
        if reader.fill_buf()?.is_empty() {
            return Err(io::Error::other(format!("it has only {}", counted(skipped, "line"))));
        }
    }

    let mut text = Vec::new();
    let mut reader = reader.take(room as u64 + 1);
    for _ in lines.clone() {
        if reader.read_until(b'\n', &mut text)? == 0 {
            break;
        }
    }

    let is_cut = text.len() > room;
    if is_cut {
        text.truncate(room.saturating_sub(NOTE_BYTES).max(room / 2));
        let line_end = text.rfind_byte(b'\n').map(|at| at + 1);
        let last_char_start = text.char_indices().next_back().map_or(0, |(start, _, _)| start);
        text.truncate(line_end.unwrap_or(last_char_start));
    }
    Ok(LinePage { text, offset, is_cut })
}

/// Reads a file for a script, which gets it exactly or not at all.
pub(crate) fn whole(prepared: &PreparedCall, place: &ResolvedPath, max_bytes: usize) -> io::Result<String> {
    let source = editor::source(&prepared.workspace, place, FileAccess::Read)?;
    let text = read_start(&mut open(&prepared.workspace, place, source)?, max_bytes)?;
    if text.len() > max_bytes {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", max_bytes >> 20)));
    }
    let text = String::from_utf8(text).map_err(|_| io::Error::other("it is not all UTF-8"))?;
    prepared.sightings.add_read(&place.path, text.as_bytes(), 0..text.len());
    Ok(text)
}

/// Carries out `read_files`. One file that cannot be read does not cost the others.
pub(crate) fn files(prepared: &PreparedCall, places: &[ResolvedPath], capture: &mut Capture) {
    for (position, place) in places.iter().enumerate() {
        if position > 0 && capture.room() < 2 * NOTE_BYTES {
            let rest = counted(places.len() - position, "file");
            capture.line(&format!("[{rest} did not fit, from {} on]", prepared.workspace.shown(place)));
            return;
        }
        capture.line(&format!("--- {} ---\n", prepared.workspace.shown(place)));
        if let Err(why) = file(prepared, place, None, None, capture) {
            capture.line(&format!("[error] {why}"));
        }
    }
}

/// Carries out `list_dir`.
pub(crate) fn folder(workspace: &Workspace, place: &ResolvedPath, capture: &mut Capture) -> Result<(), String> {
    let describe = |entry: io::Result<cap_std::fs::DirEntry>| {
        let entry = entry?;
        let kind = entry.file_type()?;
        let mark = if kind.is_symlink() {
            " (link)"
        } else if kind.is_dir() {
            "/"
        } else {
            ""
        };
        Ok(format!("{}{mark}", entry.file_name().to_string_lossy()))
    };
    let listed = workspace.anchor(place).and_then(|(root, path)| root.read_dir(path)?.map(describe).collect());
    let mut names: Vec<String> = listed.map_err(|error| format!("cannot list {}: {error}", workspace.shown(place)))?;
    names.sort();
    if names.is_empty() {
        capture.line("[the folder is empty]");
    }
    for name in &names {
        capture.line(name);
    }
    Ok(())
}
