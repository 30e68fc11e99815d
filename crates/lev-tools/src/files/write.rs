//! `write_file`, `edit_file` and `apply_patch`.
//!
//! Each is read as a [`ChangeRequest`]: steps that are first taken in memory, on a [`Draft`] of the files. A review
//! shows that draft, and a permitted call makes it anew under the files' locks and commits it.
//!
//! Invariant: no write replaces text that neither the model nor the approver has seen, and a file outside the workdir
//! is not read before its call is approved.

mod chunks;
mod commit;
mod draft;
mod edit;
mod lock;
mod near_miss;
mod patch;
mod preview;
mod report;
mod request;
mod save;
mod splice;

use lev_core::Knowledge;
use lev_protocol::FileChange;

use crate::PreparedCall;
use crate::files::Hints;
use crate::workspace::{FileAccess, ResolvedPath, Workspace};
use draft::{Draft, DraftFile};
pub(crate) use request::{ChangeRequest, FileOperation};

/// The most text that one preview may hold, since the journal keeps it and clients get it in one piece.
const MAX_PREVIEW_BYTES: usize = 8 << 20;

/// What a person is shown of a call, and how far their approval can stand in for a read.
pub(crate) struct ChangePreview {
    pub changes: Vec<FileChange>,
    /// Stands for the old text that the changes show. It is absent if they show none that counts.
    pub stamp: Option<String>,
    /// The call would drop text that the changes do not show.
    pub overwrites_unshown: bool,
}

/// Says what the call would change. `places` are the request's own.
pub(crate) fn preview(
    workspace: &Workspace,
    hints: &Hints,
    places: &[ResolvedPath],
    request: &ChangeRequest,
) -> Result<ChangePreview, String> {
    let is_shown = request.shown_places(places);
    let mut draft = Draft::new(workspace, hints, places);
    draft.load(FileAccess::Read, |file| is_shown[file])?;
    let mut unshown = Vec::new();
    for step in &request.steps {
        if is_shown[step.file] {
            draft.take(step)?;
        } else {
            unshown.push(step);
        }
    }

    let mut preview = preview::of_draft(&draft, &is_shown);
    for step in unshown {
        preview.changes.extend(preview::of_step(step, places));
        preview.overwrites_unshown |= step.drops_text(places);
    }
    let bytes = |change: &FileChange| change.new_text.len() + change.old_text.as_ref().map_or(0, String::len);
    if preview.changes.len() > 1 && preview.changes.iter().map(bytes).sum::<usize>() > MAX_PREVIEW_BYTES {
        return Err("this changes more than can be shown at once; split it into several calls".into());
    }
    Ok(preview)
}

/// Makes the change and says what was done.
pub(crate) fn apply(
    prepared: &PreparedCall,
    places: &[ResolvedPath],
    request: &ChangeRequest,
) -> Result<String, String> {
    let _locks = lock::acquire(places.iter().map(|place| place.path.as_path()));
    let mut draft = Draft::new(&prepared.workspace, &prepared.hints, places);
    draft.load(FileAccess::Write, |_| true)?;
    for step in &request.steps {
        for text in step.new_texts() {
            prepared.secrets.check_unmasked(text, &draft.files[step.file].before.text)?;
        }
        draft.take(step)?;
    }

    let knowledge: Vec<_> = draft.files.iter().map(|file| knowledge_of(prepared, file)).collect();
    check_seen(prepared, &draft, &request.shown_places(places), &knowledge)?;
    let caveats = commit::commit(&draft, prepared.env.umask())?;

    for file in &draft.files {
        if let Some(content) = &file.content
            && content.origin.is_none_or(|origin| knowledge[origin] == Knowledge::Whole)
        {
            prepared.sightings.add_written(&file.place.path, &content.splice.text);
        }
    }
    Ok(report::of(request, &draft, caveats))
}

/// How much the model knows of the text that the file had.
fn knowledge_of(prepared: &PreparedCall, file: &DraftFile<'_>) -> Knowledge {
    if file.why_opaque.is_some() {
        Knowledge::Unseen
    } else if file.before.text.is_empty() {
        Knowledge::Whole
    } else {
        prepared.sightings.knowledge(&prepared.clearance.seen_files, &file.place.path, &file.before.text)
    }
}

/// Fails unless the approver or the model has seen all that the draft drops. An edit names that text itself.
fn check_seen(
    prepared: &PreparedCall,
    draft: &Draft<'_>,
    is_shown: &[bool],
    knowledge: &[Knowledge],
) -> Result<(), String> {
    let approved = &prepared.clearance.stamp;
    let has_effect = draft.files.iter().any(DraftFile::changes);
    if approved.is_some() && has_effect && *approved != preview::of_draft(draft, is_shown).stamp {
        let subject = if draft.files.len() == 1 { draft.name(0) } else { "one of the files".into() };
        return Err(format!("{subject} changed after this call was approved, so it was left alone; read it again"));
    }

    for (index, file) in draft.files.iter().enumerate() {
        if !file.is_dropped || !file.changes() {
            continue;
        }
        if approved.is_some() && is_shown[index] && preview::shows_whole(draft, index) {
            continue;
        }
        let why = match knowledge[index] {
            Knowledge::Whole => continue,
            _ if !file.before.is_utf8() => "is not all UTF-8, so you cannot have seen all of it",
            _ if prepared.secrets.are_in(&file.before.text) => "holds a secret that you cannot see",
            Knowledge::Partial => "has parts that you have not read",
            Knowledge::Outdated => "has changed since you last saw it",
            Knowledge::Unseen => "exists, and you have not read it",
        };
        return Err(format!(
            "{} {why}, so nothing was changed. Edit only a part, or read all of it and try again in your next reply. \
             If it cannot be read whole and is to go, remove it with the shell first",
            draft.name(index)
        ));
    }
    Ok(())
}
