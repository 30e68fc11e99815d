//! What becomes of the files that a run works on: when it may be changing them, undo and landing.
//!
//! Invariant: the model is told of every undo before it works again.

use std::path::{Path, PathBuf};

use lev_blueprint::tools::ToolClass;
use lev_protocol::{CallId, ChangedPaths, EventKind, Landing, RunStatus, UndoOutcome};
use serde::{Deserialize, Serialize};

use crate::run::phase::{PendingCall, Progress};
use crate::{Run, SETUP_JOB, ToolKind};

/// How many paths of each kind the model is told by name.
const PATHS_IN_NOTE: usize = 50;

/// Something that has happened to the run's files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FilesEvent {
    /// A restore point has found these changes of the run's.
    Changed { call: Option<CallId>, paths: ChangedPaths },
    /// A restore point could not be taken, so for the rest of the turn only the file tools' changes are recorded.
    Unrecorded { why: String, is_news: bool },
    /// Some changes may count for the wrong side, for this reason.
    Doubted { why: String },
    /// All that the run has changed, after an undo or at a landing.
    Totalled(ChangedPaths),
    /// An undo is about to write. This is committed first.
    UndoBegun(BegunUndo),
    /// The undo that had begun is over.
    Undone(UndoOutcome),
    /// The run's worktree has been merged.
    Landed(Landing),
}

/// What it takes to finish an undo.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BegunUndo {
    /// The idempotency key.
    pub key: Option<String>,
    /// The restore point that holds the plan.
    pub point: i64,
    /// What the plan says, but for the files that it restores.
    pub planned: UndoOutcome,
}

/// Work in flight that may change files.
#[derive(Clone, Debug, PartialEq)]
pub struct FileWork {
    /// The tool call, if it is one. Each call gets a restore point of its own.
    pub call: Option<CallId>,
    /// It is a goal's check, whose changes are told apart from the agent's.
    pub is_check: bool,
    /// The only files that it can change. Without them, it may be any.
    pub paths: Option<Vec<PathBuf>>,
}

/// The part of a run that the [`FilesEvent`]s add up to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Files {
    /// Why a restore point has last failed.
    gap: Option<String>,
    has_gap_in_turn: bool,
    has_worked_on_folder: bool,
    unfinished_undo: Option<BegunUndo>,
    /// The last undo that had a key, with that key.
    last_undo: Option<(String, UndoOutcome)>,
    landing: Option<Landing>,
}

impl Files {
    /// Where the run's work has been merged, if it has.
    pub fn landing(&self) -> Option<&Landing> {
        self.landing.as_ref()
    }

    /// Why some of the run's changes are in no restore point, if that is so.
    pub fn gap(&self) -> Option<&str> {
        self.gap.as_deref()
    }

    /// Whether the run has started anything that may change any file.
    pub fn has_worked_on_folder(&self) -> bool {
        self.has_worked_on_folder
    }

    pub(crate) fn note_work_on_folder(&mut self) {
        self.has_worked_on_folder = true;
    }

    /// Whether a restore point has failed in this turn.
    pub fn has_gap_in_turn(&self) -> bool {
        self.has_gap_in_turn
    }

    /// An undo that a crash has cut short.
    pub fn unfinished_undo(&self) -> Option<&BegunUndo> {
        self.unfinished_undo.as_ref()
    }

    /// What the last undo did, if it was asked for under this key.
    pub fn undone_under(&self, key: Option<&str>) -> Option<&UndoOutcome> {
        let (own_key, outcome) = self.last_undo.as_ref()?;
        if key == Some(own_key) { Some(outcome) } else { None }
    }

    /// The event for a restore point that has failed. The user hears of each reason once.
    pub fn unrecorded(&self, why: String) -> FilesEvent {
        FilesEvent::Unrecorded { is_news: self.gap() != Some(&why), why }
    }

    pub(crate) fn start_turn(&mut self) {
        self.has_gap_in_turn = false;
    }

    pub(crate) fn apply(&mut self, event: &FilesEvent) {
        match event {
            FilesEvent::Changed { .. } | FilesEvent::Totalled(_) => {}
            FilesEvent::Doubted { why } => self.gap = Some(why.clone()),
            FilesEvent::Unrecorded { why, .. } => {
                self.gap = Some(why.clone());
                self.has_gap_in_turn = true;
            }
            FilesEvent::UndoBegun(undo) => self.unfinished_undo = Some(undo.clone()),
            FilesEvent::Undone(outcome) => {
                let key = self.unfinished_undo.take().and_then(|undo| undo.key);
                self.last_undo = key.map(|key| (key, outcome.clone()));
            }
            FilesEvent::Landed(landing) => self.landing = Some(landing.clone()),
        }
    }
}

impl FilesEvent {
    /// The event as subscribers see it, or `None` if it is internal.
    pub(crate) fn published(self) -> Option<EventKind> {
        match self {
            Self::Changed { call, paths } => Some(EventKind::FilesChanged { call, paths }),
            Self::Unrecorded { .. } => self.describe().map(|text| EventKind::Notice { text }),
            Self::Totalled(paths) => Some(EventKind::ChangesTotalled(paths)),
            Self::UndoBegun(_) | Self::Doubted { .. } => None,
            Self::Undone(outcome) => Some(EventKind::Undone(outcome)),
            Self::Landed(landing) => Some(EventKind::Landed(landing)),
        }
    }

    /// The line for the run's log, if it gets one.
    pub fn describe(&self) -> Option<String> {
        match self {
            Self::Unrecorded { why, is_news: true } => {
                Some(format!("what commands change here cannot be shown or undone: {why}"))
            }
            Self::Undone(outcome) => Some(outcome.to_string()),
            Self::Landed(landing) => Some(landing.to_string()),
            Self::Doubted { .. }
            | Self::Totalled(_)
            | Self::Changed { .. }
            | Self::Unrecorded { is_news: false, .. }
            | Self::UndoBegun(_) => None,
        }
    }

    /// What the model is told of it, if anything.
    pub(crate) fn note_for_model(&self) -> Option<String> {
        let Self::Undone(outcome) = self else { return None };
        Some(format!(
            "[System] The user has put files back as they were at {}, so what you remember of them is out of date. \
             Read them again before you rely on them, and do not repeat what was taken back unless you are asked \
             to.\n{}",
            outcome.moment,
            outcome.lines(PATHS_IN_NOTE).join("\n")
        ))
    }
}

impl Run {
    /// The folder that the run's restore points cover. A child that works inside its parent's shares that.
    pub fn covered_folder(&self) -> &Path {
        let launch = self.launch();
        match (&launch.worktree, &launch.parents_folder) {
            (Some(worktree), _) => &worktree.path,
            (None, Some(folder)) if launch.workdir.starts_with(folder) => folder,
            (None, _) => &launch.workdir,
        }
    }

    /// What is in flight that may change files, as far as the events so far show.
    pub fn file_work(&self) -> Option<FileWork> {
        let of_call = self.phase().pending().iter().find_map(|pending| self.file_work_of(pending));
        if self.files().has_gap_in_turn {
            return of_call.filter(|work| work.paths.is_some());
        }
        if !self.may_change_any_file() {
            return of_call;
        }
        Some(FileWork { call: of_call.and_then(|work| work.call), is_check: self.checks().is_running(), paths: None })
    }

    /// Whether the call has yet to start, and may then change any file.
    pub fn will_need_whole_folder(&self, call: CallId) -> bool {
        let work = self.pending_call(call).and_then(|pending| self.files_in_reach(pending));
        work.is_some_and(|work| work.paths.is_none())
    }

    /// Whether a turn is under way and waits for no person, nor for a child that may.
    pub fn is_at_work(&self) -> bool {
        self.hold().is_none() && self.status() == RunStatus::Running
    }

    /// Whether something other than a tool call is running that may change files. While the run waits for a person,
    /// what changes is taken for that person's. A worktree's set-up is no part of the run's work.
    fn may_change_any_file(&self) -> bool {
        let has_job = self.running_jobs().iter().any(|job| *job != SETUP_JOB);
        let is_agent_working = self.external().is_running() && !self.external().waits_for_person();
        // A cancelled process can write until it has gone.
        let is_ending = self.is_cancelling();
        self.hooks().is_running()
            || self.checks().is_running()
            || (has_job && (self.is_at_work() || is_ending))
            || (is_agent_working && (self.hold().is_none() || is_ending))
    }

    fn file_work_of(&self, pending: &PendingCall) -> Option<FileWork> {
        if pending.progress == Progress::Started { self.files_in_reach(pending) } else { None }
    }

    fn files_in_reach(&self, pending: &PendingCall) -> Option<FileWork> {
        let call = Some(pending.call.id);
        let kind = self.resolve(&pending.call.tool);
        if matches!(kind, ToolKind::Script(_) | ToolKind::Mcp(_)) {
            return Some(FileWork { call, is_check: false, paths: None });
        }
        match kind.class()? {
            ToolClass::Writes => Some(FileWork { call, is_check: false, paths: Some(pending.paths.clone()) }),
            ToolClass::Command if pending.read_only || pending.only_inspects => None,
            ToolClass::Command => Some(FileWork { call, is_check: false, paths: None }),
            ToolClass::Reads | ToolClass::Question | ToolClass::Internal | ToolClass::Subagent | ToolClass::Web => None,
        }
    }
}
