//! What the user reviews on the whole screen: a run's diff, or what an undo or a landing would do.
//!
//! Invariant: a confirmation sends the stamp of the preview that is on show, so the daemon does that or nothing.

use std::time::Instant;

use lev_protocol::text::counted;
use lev_protocol::{ChangedPath, ChangedPaths, LandOutcome, Landed, Patch, RunId, Undone};

use crate::commands::DaemonCommand;
use crate::inbox::REACTION_TIME;
use crate::text::Row;

/// How much of a diff is fetched and shown.
pub const MAX_DIFF_LINES: usize = 20_000;

/// What is to be reviewed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Diff,
    Undo { last_turn_only: bool },
    Land { squash: bool },
}

/// The daemon's answer about a [`Subject`].
pub enum Preview {
    Diff(Patch),
    Undo(Undone),
    Land(Box<Landed>),
    /// The daemon has refused, with these words.
    Refused(String),
}

/// What a line of a preview is, by which it gets its style.
#[derive(Clone, Copy)]
pub enum LineKind {
    /// What will happen, in lev's words.
    Heading,
    Remark,
    Fault,
    /// A file's name, or a line of its patch.
    Quoted,
}

/// An open review.
pub struct Review {
    pub run: RunId,
    pub subject: Subject,
    /// It is missing while the daemon works it out.
    pub preview: Option<Preview>,
    /// When the preview was first drawn, or a key last came too soon after that.
    pub shown_at: Option<Instant>,
    /// The first row on show.
    pub top: usize,
    /// The preview's rows, and the width for which they were wrapped.
    pub wrapped: Option<(usize, Vec<Row>)>,
}

impl Review {
    pub fn new(run: RunId, subject: Subject) -> Self {
        Self { run, subject, preview: None, shown_at: None, top: 0, wrapped: None }
    }

    pub fn show(&mut self, preview: Preview) {
        *self = Self { preview: Some(preview), ..Self::new(self.run.clone(), self.subject) };
    }

    /// When the preview will have been on show for long enough to be read.
    pub fn seen_at(&self) -> Option<Instant> {
        self.shown_at.map(|shown_at| shown_at + REACTION_TIME)
    }

    pub fn is_seen(&self, now: Instant) -> bool {
        self.seen_at().is_some_and(|seen_at| now >= seen_at)
    }

    /// The command that does what the preview says, and a few words for it. There is none if nothing would be done.
    pub fn confirmation(&self) -> Option<(DaemonCommand, &'static str)> {
        let run = self.run.clone();
        match (self.subject, self.preview.as_ref()?) {
            (Subject::Undo { last_turn_only }, Preview::Undo(undone)) if undone.outcome.restored.count() > 0 => {
                Some((DaemonCommand::Undo { run, last_turn_only, stamp: undone.stamp.clone() }, "undo"))
            }
            (Subject::Land { squash }, Preview::Land(landed)) => {
                let (send_back, words) = match landed.outcome {
                    LandOutcome::Merged => (false, "land"),
                    LandOutcome::AlreadyMerged => (false, "finish"),
                    LandOutcome::Conflict => (true, "send it back"),
                    LandOutcome::NoChanges | LandOutcome::SentBack => return None,
                };
                Some((DaemonCommand::Land { run, squash, send_back, stamp: landed.stamp.clone() }, words))
            }
            (Subject::Diff | Subject::Undo { .. } | Subject::Land { .. }, _) => None,
        }
    }

    pub fn lines(&self) -> Vec<(LineKind, String)> {
        match &self.preview {
            None => vec![(LineKind::Remark, "Loading…".into())],
            Some(Preview::Refused(why)) => vec![(LineKind::Fault, why.clone())],
            Some(Preview::Diff(patch)) => diff_lines(patch),
            Some(Preview::Undo(undone)) => undo_lines(undone),
            Some(Preview::Land(landed)) => land_lines(landed, self.subject == Subject::Land { squash: true }),
        }
    }
}

fn remarks(remarks: &[String]) -> impl Iterator<Item = (LineKind, String)> {
    remarks.iter().map(|remark| (LineKind::Remark, remark.clone()))
}

fn path_lines(paths: &ChangedPaths) -> Vec<(LineKind, String)> {
    let line = |file: &ChangedPath| (LineKind::Quoted, format!("{} {}", file.change.letter(), file.path));
    let mut lines: Vec<_> = paths.files.iter().map(line).collect();
    if paths.unlisted > 0 {
        lines.push((LineKind::Remark, format!("… and {} more", paths.unlisted)));
    }
    lines
}

fn diff_lines(patch: &Patch) -> Vec<(LineKind, String)> {
    let added: usize = patch.files.iter().map(|file| file.added_lines).sum();
    let removed: usize = patch.files.iter().map(|file| file.removed_lines).sum();
    let heading = format!("{} changed, +{added} -{removed}", counted(patch.files.len(), "file"));
    let mut lines = vec![(LineKind::Heading, heading)];
    lines.extend(remarks(&patch.remarks));

    let mut patch_lines = patch.files.iter().flat_map(|file| file.patch.lines());
    lines.extend(patch_lines.by_ref().take(MAX_DIFF_LINES).map(|line| (LineKind::Quoted, line.to_owned())));
    if patch_lines.next().is_some() || patch.next_page.is_some() {
        let remark = (LineKind::Remark, "This is only the start; `lev diff` shows all.".to_owned());
        lines.insert(1, remark.clone());
        lines.push(remark);
    }
    lines
}

fn undo_lines(undone: &Undone) -> Vec<(LineKind, String)> {
    let Undone { outcome, remarks: notes, .. } = undone;
    let mut lines = vec![(LineKind::Heading, undone.question())];
    lines.extend(remarks(notes));
    if !outcome.kept.is_empty() {
        lines.push((
            LineKind::Remark,
            format!("It leaves {} as is, listed last.", counted(outcome.kept_count(), "file")),
        ));
    }
    lines.extend(path_lines(&outcome.restored));
    lines.extend(outcome.kept.iter().map(|kept| (LineKind::Quoted, format!("kept {}: {}", kept.path, kept.why))));
    lines
}

fn land_lines(landed: &Landed, squash: bool) -> Vec<(LineKind, String)> {
    let mut lines = vec![(LineKind::Heading, landed.question(squash))];
    lines.extend(remarks(&landed.warnings));
    if let Some(why) = &landed.kept_because {
        lines.push((LineKind::Remark, format!("The worktree stays, because {why}.")));
    }
    lines.extend(path_lines(&landed.changes));
    lines.extend(landed.conflicts.iter().map(|conflict| (LineKind::Quoted, conflict.clone())));
    lines
}
