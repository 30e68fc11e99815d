//! Writes a run's changes in git's patch format.
//!
//! Invariant: in [`DiffFormat::Exact`], `git apply` turns the files as the run found them into the files as it left
//! them.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use base64::Engine;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use lev_protocol::text::counted;
use lev_protocol::{DiffFormat, FilePatch, Patch};
use sha1::{Digest, Sha1};
use similar::{Algorithm, ChangeTag};

use crate::ignored::repository_top;
use crate::state::{Change, PathState};
use crate::{History, Period, RestoreStore, Result};

/// A page ends with the file that takes it past this size.
const PAGE_BYTES: usize = 2 << 20;
/// A file whose hunks are longer counts as binary, so that its patch fits a frame.
const MAX_HUNK_BYTES: usize = 3 << 20;
const CONTEXT_LINES: usize = 3;
/// After this, the rest of a file's diff is made coarser. It stays true.
const DIFF_TIME: Duration = Duration::from_secs(1);
/// As far as git looks for a zero byte.
const SNIFFED_BYTES: usize = 8000;
const BINARY_LINE_BYTES: usize = 52;
const MAX_NAMED_PATHS: usize = 10;

const LINK_MODE: &str = "120000";

/// A file or a link on one side of a change.
struct Side {
    mode: &'static str,
    content: Vec<u8>,
}

/// The patch of a run's changes in a period, from the change with the number `first` on. In a checkout its paths start
/// at the top, since git passes over any others.
pub fn patch_page(
    store: &RestoreStore,
    root: &Path,
    history: &History,
    period: &Period,
    format: DiffFormat,
    first: usize,
) -> Result<Patch> {
    let (uncopied, changes): (Vec<_>, Vec<_>) = store
        .changes_in(history, period)?
        .into_iter()
        .partition(|change| change.before.is_left_out() || change.after.is_left_out());

    let mut page = Patch::default();
    if first == 0 {
        page.remarks.extend(remark_on_uncopied(&uncopied));
        page.remarks.extend(remark_on_shared(&changes));
    }
    let from_top = repository_top(root).and_then(|top| root.strip_prefix(top).ok()).unwrap_or(Path::new(""));
    let mut bytes = 0;
    for (number, change) in changes.iter().enumerate().skip(first) {
        if bytes >= PAGE_BYTES {
            page.next_page = Some(number as i64);
            break;
        }
        if let Some(file) = file_patch(store, change, from_top, format)? {
            bytes += file.patch.len() + file.file.path.len();
            page.files.push(file);
        }
    }
    Ok(page)
}

/// One page of patches that git has written, from the file with the number `first` on.
pub fn page_of(files: Vec<FilePatch>, first: usize) -> Patch {
    let mut page = Patch::default();
    let mut bytes = 0;
    for (number, mut file) in files.into_iter().enumerate().skip(first) {
        if bytes >= PAGE_BYTES {
            page.next_page = Some(number as i64);
            break;
        }
        if file.patch.len() > MAX_HUNK_BYTES {
            file.patch = String::new();
            file.is_binary = true;
        }
        bytes += file.patch.len() + file.file.path.len();
        page.files.push(file);
    }
    page
}

fn remark_on_uncopied(changes: &[Change]) -> Option<String> {
    let names = name_some(changes.chunk_by(|one, other| one.path == other.path).map(|of_path| &of_path[0]))?;
    Some(format!("changed too, but ignored, secret or too large, and so not in the patch: {names}"))
}

fn remark_on_shared(changes: &[Change]) -> Option<String> {
    let of_paths = changes.chunk_by(|one, other| one.path == other.path);
    let names = name_some(of_paths.filter(|of_path| of_path.len() > 1).map(|of_path| &of_path[0]))?;
    Some(format!("someone else's changes lie between the run's, so these come in several parts: {names}"))
}

/// The first few paths, or `None` if there are none.
fn name_some<'a>(mut changes: impl Iterator<Item = &'a Change>) -> Option<String> {
    let mut names: Vec<_> = changes.by_ref().take(MAX_NAMED_PATHS).map(|change| quoted("", &change.path)).collect();
    let more = changes.count();
    if more > 0 {
        names.push(format!("and {}", counted(more, "other")));
    }
    if names.is_empty() { None } else { Some(names.join(", ")) }
}

/// `None` for a change that git's format cannot hold, such as an empty folder or a mode of 0600.
fn file_patch(store: &RestoreStore, change: &Change, from_top: &Path, format: DiffFormat) -> Result<Option<FilePatch>> {
    let old = side(store, change.before)?;
    let new = side(store, change.after)?;
    let path = from_top.join(&change.path);
    let mut writer = PatchWriter { path: path.as_os_str(), format, text: Vec::new(), counts: LineCounts::default() };
    match (&old, &new) {
        (None, None) => return Ok(None),
        (Some(old), Some(new)) if old.mode == new.mode && old.content == new.content => return Ok(None),
        (Some(old), Some(new)) if (old.mode == LINK_MODE) != (new.mode == LINK_MODE) => {
            writer.write(Some(old), None)?;
            writer.write(None, Some(new))?;
        }
        (old, new) => writer.write(old.as_ref(), new.as_ref())?,
    }

    let patch = match format {
        DiffFormat::Stat => String::new(),
        DiffFormat::Text => String::from_utf8_lossy(&writer.text).into_owned(),
        DiffFormat::Exact => base64::engine::general_purpose::STANDARD.encode(&writer.text),
    };
    let as_file = |state: PathState| if state.is_folder() { PathState::Absent } else { state };
    let file = Change { path: change.path.clone(), before: as_file(change.before), after: as_file(change.after) };
    let LineCounts { added_lines, removed_lines, is_binary } = writer.counts;
    Ok(Some(FilePatch { file: file.shown(), added_lines, removed_lines, is_binary, patch }))
}

fn side(store: &RestoreStore, state: PathState) -> Result<Option<Side>> {
    let (mode, hash) = match state {
        PathState::File { hash, mode } if mode & 0o100 != 0 => ("100755", hash),
        PathState::File { hash, .. } => ("100644", hash),
        PathState::Link { hash } => (LINK_MODE, hash),
        PathState::Absent | PathState::Folder { .. } | PathState::Ignored | PathState::Uncopied => return Ok(None),
    };
    Ok(Some(Side { mode, content: store.content(&hash)? }))
}

#[derive(Default)]
struct LineCounts {
    added_lines: usize,
    removed_lines: usize,
    is_binary: bool,
}

struct PatchWriter<'a> {
    path: &'a OsStr,
    format: DiffFormat,
    text: Vec<u8>,
    counts: LineCounts,
}

impl PatchWriter<'_> {
    fn write(&mut self, old: Option<&Side>, new: Option<&Side>) -> std::io::Result<()> {
        let old_name = quoted("a/", self.path);
        let new_name = quoted("b/", self.path);
        writeln!(self.text, "diff --git {old_name} {new_name}")?;
        let mut kept_mode = String::new();
        match (old, new) {
            (None, Some(new)) => writeln!(self.text, "new file mode {}", new.mode)?,
            (Some(old), None) => writeln!(self.text, "deleted file mode {}", old.mode)?,
            (Some(old), Some(new)) if old.mode == new.mode => kept_mode = format!(" {}", old.mode),
            (Some(old), Some(new)) => writeln!(self.text, "old mode {}\nnew mode {}", old.mode, new.mode)?,
            (None, None) => {}
        }
        let old_content = old.map_or(&[][..], |side| &side.content);
        let new_content = new.map_or(&[][..], |side| &side.content);
        if old_content == new_content {
            return Ok(());
        }
        if self.format == DiffFormat::Exact {
            writeln!(self.text, "index {}..{}{kept_mode}", object_id(old), object_id(new))?;
        }

        let old_name = if old.is_some() { old_name } else { "/dev/null".into() };
        let new_name = if new.is_some() { new_name } else { "/dev/null".into() };
        if let Some((hunks, counts)) = hunks(old_content, new_content) {
            // A tab ends a name that has a space in it.
            let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
            writeln!(self.text, "--- {old_name}{}\n+++ {new_name}{}", end(&old_name), end(&new_name))?;
            self.text.extend(hunks);
            self.counts.added_lines += counts.added_lines;
            self.counts.removed_lines += counts.removed_lines;
            return Ok(());
        }

        self.counts.is_binary = true;
        if self.format != DiffFormat::Exact {
            return writeln!(self.text, "Binary files {old_name} and {new_name} differ");
        }
        writeln!(self.text, "GIT binary patch")?;
        self.write_literal(new_content)?;
        // This is for `git apply --reverse`.
        self.write_literal(old_content)
    }

    fn write_literal(&mut self, content: &[u8]) -> std::io::Result<()> {
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(content)?;
        writeln!(self.text, "literal {}", content.len())?;
        for line in encoder.finish()?.chunks(BINARY_LINE_BYTES) {
            // A to Z stand for lengths of 1 to 26, and a to z for 27 to 52.
            let length = line.len() as u8;
            let letter = if length <= 26 { b'A' + length - 1 } else { b'a' + length - 27 };
            let mut padded = line.to_vec();
            padded.resize(line.len().next_multiple_of(4), 0);
            writeln!(self.text, "{}{}", letter as char, base85::encode(&padded))?;
        }
        writeln!(self.text)
    }
}

/// `None` if the file counts as binary.
fn hunks(old: &[u8], new: &[u8]) -> Option<(Vec<u8>, LineCounts)> {
    if [old, new].iter().any(|content| content.iter().take(SNIFFED_BYTES).any(|byte| *byte == 0)) {
        return None;
    }
    // Only a line feed ends a line, as in git.
    let old: Vec<_> = old.split_inclusive(|byte| *byte == b'\n').collect();
    let new: Vec<_> = new.split_inclusive(|byte| *byte == b'\n').collect();
    let operations =
        similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + DIFF_TIME));

    let mut text = Vec::new();
    let mut counts = LineCounts::default();
    for group in similar::group_diff_ops(operations, CONTEXT_LINES) {
        text.extend(format!("{}\n", similar::udiff::UnifiedHunkHeader::new(&group)).bytes());
        for line in group.iter().flat_map(|operation| operation.iter_changes(&old, &new)) {
            match line.tag() {
                ChangeTag::Equal => text.push(b' '),
                ChangeTag::Delete => {
                    text.push(b'-');
                    counts.removed_lines += 1;
                }
                ChangeTag::Insert => {
                    text.push(b'+');
                    counts.added_lines += 1;
                }
            }
            text.extend(line.value());
            if !line.value().ends_with(b"\n") {
                text.extend(b"\n\\ No newline at end of file\n");
            }
        }
    }
    if text.len() > MAX_HUNK_BYTES { None } else { Some((text, counts)) }
}

/// The name that git gives this content. It checks a binary patch against that.
fn object_id(side: Option<&Side>) -> String {
    let Some(side) = side else { return "0".repeat(40) };
    let digest = Sha1::new().chain_update(format!("blob {}\0", side.content.len())).chain_update(&side.content);
    hex::encode(digest.finalize())
}

/// A path as git writes it: in quotes and with escapes, if it has a character that would be misread.
fn quoted(prefix: &str, path: &OsStr) -> String {
    let needs_escape = |character: char| character.is_control() || matches!(character, '"' | '\\');
    if let Some(plain) = path.to_str()
        && !plain.contains(needs_escape)
    {
        return format!("{prefix}{plain}");
    }
    let mut escaped = String::new();
    for byte in path.as_bytes() {
        if byte.is_ascii() && !needs_escape(char::from(*byte)) {
            escaped.push(char::from(*byte));
        } else {
            escaped += &format!("\\{byte:03o}");
        }
    }
    format!("\"{prefix}{escaped}\"")
}
