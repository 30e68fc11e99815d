//! `read_file`, `read_files` and `list_dir`.

use std::io::{self, BufRead, BufReader, Read};

use lev_protocol::text::counted;

use crate::capture::{Capture, MAX_KEPT_BYTES};
use crate::workspace::{Place, Workspace};

pub(crate) const EMPTY_FILE: &str = "[the file is empty]";
const BUFFER_BYTES: usize = 32 << 10;

pub(crate) fn file(
    workspace: &Workspace,
    place: &Place,
    start_line: Option<usize>,
    end_line: Option<usize>,
    capture: &mut Capture,
) -> Result<(), String> {
    let (first, last) = (start_line.unwrap_or(1).max(1), end_line.unwrap_or(usize::MAX));
    if last < first {
        return Err(format!("`end_line` is {last}, which is before line {first}"));
    }
    let copied = workspace.in_editor(place).and_then(|buffer| match buffer {
        Some(text) => copy_lines(text.as_bytes(), first, last, capture),
        None => workspace.open(place).and_then(|file| copy_lines(file, first, last, capture)),
    });
    copied.map_err(|error| format!("cannot read {}: {error}", workspace.shown(place)))
}

fn copy_lines(file: impl Read, first: usize, last: usize, capture: &mut Capture) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, file);
    let start = reader.fill_buf()?;
    if start.contains(&0) {
        return Err(io::Error::other("it is binary, or text in another encoding than UTF-8"));
    }
    if start.is_empty() {
        capture.push(EMPTY_FILE.as_bytes());
        return Ok(());
    }
    let mark = if start.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    reader.consume(mark);
    for skipped in 1..first {
        reader.skip_until(b'\n')?;
        if reader.fill_buf()?.is_empty() {
            return Err(io::Error::other(format!("it has only {}", counted(skipped, "line"))));
        }
    }
    let (mut lines_left, mut piece) = (last - first + 1, Vec::new());
    while lines_left > 0 {
        piece.clear();
        let mut bounded = reader.by_ref().take(BUFFER_BYTES as u64);
        let count =
            if last == usize::MAX { bounded.read_to_end(&mut piece) } else { bounded.read_until(b'\n', &mut piece) };
        if count? == 0 {
            break;
        }
        if capture.total_bytes() >= MAX_KEPT_BYTES {
            capture.line("[reading stopped at the limit of 64 MiB; ask for a range of lines]");
            break;
        }
        capture.push(&piece);
        lines_left -= usize::from(piece.ends_with(b"\n"));
    }
    Ok(())
}

/// One file that cannot be read does not cost the others.
pub(crate) fn files(workspace: &Workspace, places: &[Place], capture: &mut Capture) {
    for place in places {
        capture.line(&format!("--- {} ---\n", workspace.shown(place)));
        if let Err(why) = file(workspace, place, None, None, capture) {
            capture.line(&format!("[error] {why}"));
        }
    }
}

pub(crate) fn folder(workspace: &Workspace, place: &Place, capture: &mut Capture) -> Result<(), String> {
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
    names.iter().for_each(|name| capture.line(name));
    Ok(())
}
