//! `write_file` and `edit_file`.
//!
//! Invariant: a file is replaced whole or not at all, and a file outside the workdir is not read before its call is
//! approved.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, ErrorKind, Read, Write};

use std::os::unix::fs::MetadataExt as _;

use cap_std::fs::{MetadataExt as _, OpenOptions};
use lev_protocol::FileChange;
use lev_protocol::text::counted;

use crate::arguments::{Change, Edit};
use crate::workspace::{Place, Workspace};

const MAX_EDITED_BYTES: u64 = 16 << 20;
/// A preview of a larger file shows only the part that changes.
const WHOLE_PREVIEW_BYTES: usize = 16 << 10;
const CONTEXT_LINES: usize = 3;
/// The most of the old text that a preview holds. What the model wrote is always shown whole.
const MAX_OLD_PREVIEW_BYTES: usize = 1 << 20;

impl Change {
    pub fn verb(&self, place: &Place) -> &'static str {
        match self {
            Self::Edit(_) => "Edit",
            Self::Write(write) if write.append == Some(true) => "Append to",
            Self::Write(_) if place.path.exists() => "Overwrite",
            Self::Write(_) => "Create",
        }
    }
}

/// Stands for a file's content: its text if that could be read, else what the disk says of it.
fn stamp(place: &Place, text: Option<&str>) -> String {
    let of = |file: std::fs::Metadata| format!("{}:{}.{}", file.len(), file.mtime(), file.mtime_nsec());
    match text {
        Some(text) => BuildHasherDefault::<DefaultHasher>::default().hash_one(text).to_string(),
        None => place.path.metadata().map_or("absent".into(), of),
    }
}

/// The text that a write replaces, if there is one that may be read.
fn replaced(workspace: &Workspace, place: &Place) -> Result<Option<String>, String> {
    match place.inside.then(|| current(workspace, place)).transpose() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData) => Ok(None),
        outcome => outcome.map_err(|error| failure(workspace, place, &error)),
    }
}

/// The change, and a stamp if it replaces the whole file. An edit or an append keeps what others change meanwhile.
pub(crate) fn preview(
    workspace: &Workspace,
    place: &Place,
    change: &Change,
) -> Result<(FileChange, Option<String>), String> {
    let (old_text, new_text, stamp) = match change {
        Change::Edit(edit) if !place.inside => (Some(edit.old_str.clone()), edit.new_str.clone(), None),
        Change::Edit(edit) => {
            let old = current(workspace, place).map_err(|error| failure(workspace, place, &error))?;
            let new = edited(&old, edit)?.0;
            (Some(old), new, None)
        }
        Change::Write(write) => match replaced(workspace, place)? {
            old if write.append == Some(true) => (old.clone(), old.unwrap_or_default() + write.content.as_str(), None),
            old => {
                let stamp = stamp(place, old.as_deref());
                (old, write.content.clone(), Some(stamp))
            }
        },
    };
    Ok((narrowed(FileChange { path: place.path.clone(), old_text, new_text, first_line: 1 }), stamp))
}

/// Drops the lines that both texts start and end with, but for a few.
fn narrowed(change: FileChange) -> FileChange {
    let Some(old) = change.old_text.as_ref().filter(|old| old.len() > WHOLE_PREVIEW_BYTES) else { return change };
    let (old, new): (Vec<_>, Vec<_>) =
        (old.split_inclusive('\n').collect(), change.new_text.split_inclusive('\n').collect());
    let head = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let tail = old[head..].iter().rev().zip(new[head..].iter().rev()).take_while(|(old, new)| old == new).count();
    let (head, tail) = (head.saturating_sub(CONTEXT_LINES), tail.saturating_sub(CONTEXT_LINES));
    let mut old_text = old[head..old.len() - tail].concat();
    if old_text.len() > MAX_OLD_PREVIEW_BYTES.max(change.new_text.len()) {
        let kept = old_text.floor_char_boundary(MAX_OLD_PREVIEW_BYTES);
        old_text = format!("{}\n[and {} more bytes]\n", &old_text[..kept], old_text.len() - kept);
    }
    let new_text = new[head..new.len() - tail].concat();
    FileChange { path: change.path, old_text: Some(old_text), new_text, first_line: head + 1 }
}

/// Makes the change and says what was done.
pub(crate) fn apply(
    workspace: &Workspace,
    place: &Place,
    change: &Change,
    approved: Option<&str>,
) -> Result<String, String> {
    let (shown, failed) = (workspace.shown(place), |error: io::Error| failure(workspace, place, &error));
    match change {
        Change::Edit(edit) => {
            let (text, count) = edited(&current(workspace, place).map_err(failed)?, edit)?;
            save(workspace, place, &text, false).map_err(failed)?;
            Ok(format!("made {} in {shown}", counted(count, "replacement")))
        }
        Change::Write(write) => {
            if let Some(approved) = approved
                && let now = replaced(workspace, place)?
                && stamp(place, now.as_deref()) != approved
                && now.as_ref() != Some(&write.content)
            {
                return Err(format!(
                    "{shown} changed while this call waited for approval, so it was left alone; read it again"
                ));
            }
            // An append to the file on disk would be lost when the editor saves its buffer.
            match (write.append == Some(true)).then(|| workspace.in_editor(place)).transpose().map_err(failed)? {
                Some(Some(buffer)) => save(workspace, place, &(buffer + write.content.as_str()), false),
                appends => save(workspace, place, &write.content, appends.is_some()),
            }
            .map_err(failed)?;
            Ok(format!("wrote {} to {shown}", counted(write.content.len(), "byte")))
        }
    }
}

fn failure(workspace: &Workspace, place: &Place, error: &io::Error) -> String {
    format!("cannot change {}: {error}", workspace.shown(place))
}

fn current(workspace: &Workspace, place: &Place) -> io::Result<String> {
    if let Some(text) = workspace.in_editor(place)? {
        return Ok(text);
    }
    let mut file = workspace.open(place)?;
    if file.metadata()?.len() > MAX_EDITED_BYTES {
        return Err(io::Error::new(ErrorKind::InvalidData, "it is over the limit of 16 MiB"));
    }
    let mut text = String::new();
    file.read_to_string(&mut text)?;
    Ok(text)
}

/// The new text, and the number of replacements.
fn edited(text: &str, edit: &Edit) -> Result<(String, usize), String> {
    if edit.old_str.is_empty() {
        return Err("`old_str` is empty; use write_file to create a file".into());
    }
    // Models write plain newlines, whatever the file has.
    let with_crlf = |part: &str| part.replace("\r\n", "\n").replace('\n', "\r\n");
    let all_crlf = text.contains("\r\n") && text.matches('\n').count() == text.matches("\r\n").count();
    let (old, new) = if all_crlf || !text.contains(&edit.old_str) {
        (with_crlf(&edit.old_str), with_crlf(&edit.new_str))
    } else {
        (edit.old_str.clone(), edit.new_str.clone())
    };
    let count = text.matches(&old).count();
    if count == 0 {
        return Err("`old_str` is not in the file; read the file again and copy the text exactly".into());
    }
    if text.find(&old) != text.rfind(&old) && edit.replace_all != Some(true) {
        return Err(format!("`old_str` occurs {} times; add the lines around it, or set replace_all", count.max(2)));
    }
    if count.saturating_mul(new.len()) as u64 > MAX_EDITED_BYTES {
        return Err("the result would be over the limit of 16 MiB".into());
    }
    Ok((text.replace(&old, &new), count))
}

fn save(workspace: &Workspace, place: &Place, text: &str, append: bool) -> io::Result<()> {
    let (root, path) = workspace.anchor(place)?;
    let present = root.metadata(path).ok();
    match &present {
        Some(present) if !present.is_file() => return Err(io::Error::other("it is not a regular file")),
        Some(present) if present.permissions().readonly() => return Err(io::Error::other("it is read-only")),
        Some(_) => {}
        None => path
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty())
            .map_or(Ok(()), |it| root.create_dir_all(it))?,
    }
    let fill = |mut file: cap_std::fs::File| file.write_all(text.as_bytes()).and_then(|()| file.sync_data());
    if append {
        return fill(root.open_with(path, OpenOptions::new().append(true).create(true))?);
    }
    if workspace.write_in_editor(place, text)? {
        return Ok(());
    }
    let draft = path.with_file_name(format!(".lev-{}", uuid::Uuid::new_v4().simple()));
    let file = root.open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
    if let Some(present) = &present {
        // Only root may give a file away, and for anyone else there is mostly nothing to change.
        let _ = std::os::unix::fs::fchown(&file, Some(present.uid()), Some(present.gid()));
    }
    let replaced = present
        .map_or(Ok(()), |present| file.set_permissions(present.permissions()))
        .and_then(|()| fill(file))
        .and_then(|()| root.rename(&draft, &root, path));
    replaced.inspect_err(|_| drop(root.remove_file(&draft)))
}
