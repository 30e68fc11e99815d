//! `write_file` and `edit_file`.
//!
//! Invariant: no write replaces text that neither the model nor the approver has seen, and a file outside the workdir
//! is not read before its call is approved.

mod lock;
mod preview;
mod save;

use std::io::{self, ErrorKind};
use std::ops::Range;

use bstr::ByteSlice;
use lev_core::Knowledge;
use lev_protocol::FileChange;
use lev_protocol::text::counted;

use crate::PreparedCall;
use crate::arguments::{ChangeRequest, Edit, Write};
use crate::files::editor::{self, TextSource};
use crate::files::text_file::{self, MAX_TEXT_BYTES, TextFile, with_crlf};
use crate::workspace::{FileAccess, ResolvedPath, Workspace};

/// How much of a line around an edit must be as the approver saw it.
const STAMPED_CONTEXT_BYTES: usize = 200;

/// What a write finds at its path.
enum ExistingFile {
    Nothing,
    File(TextFile),
    /// A file that is too large or is not text, for the reason given.
    Opaque(io::Error),
}

/// The parts of a text that a call replaces, in order, and what it puts in the place of each.
struct Splice {
    ranges: Vec<Range<usize>>,
    replacement: String,
}

impl ChangeRequest {
    /// The first word of the call's title.
    pub fn verb(&self, place: &ResolvedPath) -> &'static str {
        match self {
            Self::Edit(_) => "Edit",
            Self::Write(write) if write.is_append() => "Append to",
            Self::Write(_) if place.path.exists() => "Overwrite",
            Self::Write(_) => "Create",
        }
    }

    /// Whether it replaces all of a file that has text.
    pub fn overwrites(&self, place: &ResolvedPath) -> bool {
        self.is_rewrite() && place.path.metadata().is_ok_and(|file| file.len() > 0)
    }

    fn is_rewrite(&self) -> bool {
        matches!(self, Self::Write(write) if !write.is_append())
    }

    fn new_text(&self) -> &str {
        match self {
            Self::Edit(edit) => &edit.new_str,
            Self::Write(write) => &write.content,
        }
    }

    fn splice(&self, file: &TextFile) -> Result<Splice, String> {
        let splice = match self {
            Self::Edit(edit) => edit.splice(file)?,
            Self::Write(write) => {
                let start = if write.is_append() { file.text.len() } else { 0 };
                let replaced = start..file.text.len();
                Splice { ranges: vec![replaced], replacement: file.adapt(&write.content) }
            }
        };
        splice.check_encoding(file)?;
        Ok(splice)
    }

    /// A hash of the old text that the diff shows. For an edit or an append, changes elsewhere do not alter it.
    fn stamp(&self, file: &TextFile, splice: &Splice) -> String {
        let mut shown = Vec::new();
        match self {
            Self::Write(write) if write.is_append() => {}
            Self::Write(_) => shown.extend_from_slice(&file.text),
            Self::Edit(_) => {
                let mut stamped_to = 0;
                for range in &splice.ranges {
                    let lines = preview::widen(&file.text, range, 0, STAMPED_CONTEXT_BYTES);
                    shown.extend_from_slice(&file.text[lines.start.max(stamped_to)..lines.end]);
                    shown.push(0);
                    stamped_to = lines.end;
                }
            }
        }
        text_file::version(&shown)
    }
}

impl Write {
    fn is_append(&self) -> bool {
        self.append == Some(true)
    }
}

impl Edit {
    fn splice(&self, file: &TextFile) -> Result<Splice, String> {
        if self.old_str.is_empty() {
            return Err("`old_str` is empty; use write_file to create a file".into());
        }
        let old = file.without_mark(&self.old_str);
        if old.is_empty() {
            return Err("lev keeps a file's byte-order mark; use the shell to remove it".into());
        }
        let (old, replacement) = in_line_ends_of(file, old, file.without_mark(&self.new_str));
        let ranges: Vec<_> = file.text.find_iter(&old).map(|at| at..at + old.len()).collect();

        // In an encoding such as Shift JIS, an ASCII byte can be the second half of a character.
        let follows_stray_byte =
            |range: &Range<usize>| matches!(bstr::decode_last_utf8(&file.text[..range.start]), (None, 1..));
        if !old.starts_with(|c: char| c < '@') && ranges.iter().any(follows_stray_byte) {
            return Err("`old_str` follows a byte that is not UTF-8, and may be a part of its character; start it \
                        elsewhere"
                .into());
        }
        if ranges.is_empty() && !file.is_utf8() && !old.is_ascii() {
            return Err("the file is not all UTF-8, so `old_str` can match only its ASCII parts".into());
        }
        if ranges.is_empty() {
            return Err("`old_str` is not in the file; read the file again and copy the text exactly".into());
        }
        // Unlike `ranges`, this also sees two occurrences that overlap.
        let is_ambiguous = file.text.find(&old) != file.text.rfind(&old);
        if is_ambiguous && self.replace_all != Some(true) {
            let count = ranges.len().max(2);
            return Err(format!("`old_str` occurs {count} times; add the lines around it, or set replace_all"));
        }
        if ranges.len().saturating_mul(replacement.len()) > MAX_TEXT_BYTES {
            return Err("the result would be over the limit of 16 MiB".into());
        }
        Ok(Splice { ranges, replacement })
    }
}

/// An edit's two texts with the line ends that the file has at that place. Models write plain newlines.
fn in_line_ends_of(file: &TextFile, old: &str, new: &str) -> (String, String) {
    // Then the line ends are the very thing to change.
    if old.contains('\r') && !new.contains('\r') {
        return (old.to_owned(), new.to_owned());
    }
    let is_crlf = if old.contains('\n') {
        file.text.contains_str(with_crlf(old)) && (file.is_mostly_crlf() || !file.text.contains_str(old))
    } else {
        let rest = &file.text[file.text.find(old).unwrap_or(0)..];
        rest.find_byte(b'\n').map_or(file.is_mostly_crlf(), |at| rest[..at].ends_with(b"\r"))
    };
    if is_crlf { (with_crlf(old), with_crlf(new)) } else { (old.to_owned(), new.to_owned()) }
}

impl Splice {
    /// Refuses characters beyond ASCII in a file that is not UTF-8. They would be in another encoding than the rest of
    /// the file, or stand for its lost bytes.
    fn check_encoding(&self, file: &TextFile) -> Result<(), String> {
        if file.is_utf8() || self.replacement.is_ascii() {
            return Ok(());
        }
        let replaced = &file.text[self.ranges[0].clone()];
        if replaced.is_utf8() && !replaced.is_ascii() {
            return Ok(());
        }
        Err("the file is not all UTF-8, so only ASCII can be written to it. edit_file keeps its other bytes; for more, \
             convert it first, as with iconv"
            .into())
    }

    fn apply(&self, text: &[u8]) -> Vec<u8> {
        let mut changed = Vec::with_capacity(text.len() + self.replacement.len());
        let mut copied_to = 0;
        for range in &self.ranges {
            changed.extend_from_slice(&text[copied_to..range.start]);
            changed.extend_from_slice(self.replacement.as_bytes());
            copied_to = range.end;
        }
        changed.extend_from_slice(&text[copied_to..]);
        changed
    }
}

fn find(workspace: &Workspace, place: &ResolvedPath, source: &TextSource) -> io::Result<ExistingFile> {
    if let TextSource::Editor(buffer) = source {
        return Ok(buffer.file.clone().map_or(ExistingFile::Nothing, ExistingFile::File));
    }
    match workspace.open(place).and_then(TextFile::read).map(ExistingFile::File) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(ExistingFile::Nothing),
        Err(error) if error.kind() == ErrorKind::InvalidData => Ok(ExistingFile::Opaque(error)),
        found => found,
    }
}

impl ExistingFile {
    /// The text that `change` starts from. Only an append can do without the text of a file that is there.
    fn base(self, change: &ChangeRequest) -> io::Result<TextFile> {
        match (self, change) {
            (Self::File(file), _) => Ok(file),
            (Self::Nothing, ChangeRequest::Write(_)) => Ok(TextFile::default()),
            (Self::Nothing, ChangeRequest::Edit(_)) => Err(rustix::io::Errno::NOENT.into()),
            (Self::Opaque(_), ChangeRequest::Write(write)) if write.is_append() => Ok(TextFile::default()),
            (Self::Opaque(why), ChangeRequest::Write(_)) => {
                Err(io::Error::other(format!("{why}; to replace it unseen, remove it first")))
            }
            (Self::Opaque(why), ChangeRequest::Edit(_)) => Err(why),
        }
    }
}

fn failure(workspace: &Workspace, place: &ResolvedPath, error: &io::Error) -> String {
    format!("cannot change {}: {error}", workspace.shown(place))
}

/// The change, and its stamp if the preview shows all that it replaces.
pub(crate) fn preview(
    workspace: &Workspace,
    place: &ResolvedPath,
    change: &ChangeRequest,
) -> Result<(FileChange, Option<String>), String> {
    let path = place.path.clone();
    // The journal keeps a preview, so it gets nothing of a credential that the model has not written itself.
    if !place.inside || place.is_credential {
        let old_text = match change {
            ChangeRequest::Edit(edit) => Some(edit.old_str.clone()),
            ChangeRequest::Write(_) => None,
        };
        return Ok((FileChange { path, old_text, new_text: change.new_text().into(), first_line: 1 }, None));
    }

    let failed = |error: io::Error| failure(workspace, place, &error);
    let source = editor::source(workspace, place, FileAccess::Read).map_err(failed)?;
    let found = find(workspace, place, &source).map_err(failed)?;
    let has_text = matches!(found, ExistingFile::File(_));
    let file = found.base(change).map_err(failed)?;
    let splice = change.splice(&file)?;
    let diff = preview::diff(&file.text, &splice);
    let is_stamped = diff.is_whole || matches!(change, ChangeRequest::Edit(_));
    let stamp = if is_stamped { Some(change.stamp(&file, &splice)) } else { None };
    let old_text = if has_text { Some(diff.old_text) } else { None };
    Ok((FileChange { path, old_text, new_text: diff.new_text, first_line: diff.first_line }, stamp))
}

/// Makes the change and says what was done.
pub(crate) fn apply(prepared: &PreparedCall, place: &ResolvedPath, change: &ChangeRequest) -> Result<String, String> {
    let workspace = &prepared.workspace;
    let shown = workspace.shown(place);
    let failed = |error: io::Error| failure(workspace, place, &error);

    let _lock = lock::acquire(&place.path);
    let source = editor::source(workspace, place, FileAccess::Write).map_err(failed)?;
    let found = find(workspace, place, &source).map_err(failed)?;
    let is_opaque = matches!(found, ExistingFile::Opaque(_));
    let file = found.base(change).map_err(failed)?;
    prepared.secrets.check_unmasked(change.new_text(), &file.text)?;
    let splice = change.splice(&file)?;
    let new_text = splice.apply(&file.text);
    let knowledge = if file.text.is_empty() {
        Knowledge::Whole
    } else {
        prepared.sightings.knowledge(&prepared.clearance.seen_files, &place.path, &file.text)
    };
    if new_text != file.text {
        check_seen(prepared, change, &file, &splice, knowledge).map_err(|why| format!("{shown} {why}"))?;
    }

    let is_append = matches!(change, ChangeRequest::Write(write) if write.is_append());
    let destination = save::Destination { workspace, place, umask: prepared.env.umask() };
    let saved = match &source {
        TextSource::Editor(buffer) => destination.replace_buffer(buffer, &file, &new_text),
        TextSource::Disk | TextSource::Conflict if is_append => {
            destination.append(&file.encode_part(splice.replacement.as_bytes()))
        }
        TextSource::Disk | TextSource::Conflict => destination.replace(&file.encode(&new_text)),
    };

    let mut caveat = saved.map_err(failed)?.map(|caveat| format!("; {caveat}")).unwrap_or_default();
    if let TextSource::Conflict = source {
        caveat += &format!("; {}", editor::CONFLICT);
    }
    if new_text == file.text && file.is_mostly_crlf() {
        caveat += "; the file is as it was, since it keeps its CRLF line ends unless edit_file replaces \\r\\n itself";
    }

    if change.is_rewrite() || (knowledge == Knowledge::Whole && !is_opaque) {
        prepared.sightings.add_written(&place.path, &new_text);
    }
    Ok(match change {
        ChangeRequest::Edit(_) => format!("made {} in {shown}{caveat}", counted(splice.ranges.len(), "replacement")),
        ChangeRequest::Write(write) => format!("wrote {} to {shown}{caveat}", counted(write.content.len(), "byte")),
    })
}

/// Fails unless the approver or the model has seen all that the change replaces. An edit names that text itself.
fn check_seen(
    prepared: &PreparedCall,
    change: &ChangeRequest,
    file: &TextFile,
    splice: &Splice,
    known: Knowledge,
) -> Result<(), String> {
    if let Some(approved) = &prepared.clearance.stamp {
        if *approved == change.stamp(file, splice) {
            return Ok(());
        }
        return Err("changed after this call was approved, so it was left alone; read it again".into());
    }
    if !change.is_rewrite() {
        return Ok(());
    }
    let why = match known {
        Knowledge::Whole => return Ok(()),
        _ if !file.is_utf8() => "is not all UTF-8, so you cannot have seen all of it",
        _ if prepared.secrets.are_in(&file.text) => "holds a secret that you cannot see",
        Knowledge::Partial => "has parts that you have not read",
        Knowledge::Outdated => "has changed since you last saw it",
        Knowledge::Unseen => "exists, and you have not read it",
    };
    Err(format!(
        "{why}, so it was left alone. Change a part with edit_file, or read all of it and write in your next reply. \
         If it cannot be read whole and is to go, remove it first"
    ))
}
