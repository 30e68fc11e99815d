//! Holds the dashboard's state, and applies the daemon's updates to it.

use std::time::Instant;

use lev_client::transcript::{ForcedPause, MODES, mode_name};
use lev_protocol::{Error, EventKind, Inspection, Interaction, Limit, RequestId, RunId, RunStatus, Spawn, WorldEvent};

use crate::commands::{CommandOutcome, DaemonCommand, with_warnings};
use crate::feed::{FeedUpdate, RunFeedUpdate};
use crate::inbox::{Inbox, InboxItem, ItemId};
use crate::input::TextInput;
use crate::review::Review;
use crate::runs::Runs;
use crate::text::Row;
use crate::transcript::TranscriptView;

/// What fills the screen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DashView {
    #[default]
    Runs,
    /// The selected run, without the table.
    Run,
    Inbox,
}

/// Which side of the selected run is shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pane {
    #[default]
    Transcript,
    Stages,
    Context,
}

/// What a typed text is for. It names its target, so nothing that happens meanwhile can redirect it.
pub enum PromptPurpose {
    Filter,
    Start,
    Message(RunId),
    Deny(RequestId),
    /// The answer to a request. The number says how many options the text may name by their number.
    Answer(RequestId, usize),
    /// A new total for the limit that the run has reached.
    Limit(RunId, Limit),
    Mode(RunId),
    /// A model for the run. The list has those on offer, once the daemon has named them.
    Model(RunId, Vec<String>),
}

impl PromptPurpose {
    /// The values on offer that hold what has been typed, those that start with it first.
    pub fn choices(&self, typed: &str) -> Vec<&str> {
        let mut choices = match self {
            Self::Mode(_) => MODES.map(mode_name).to_vec(),
            Self::Model(_, models) => models.iter().map(String::as_str).collect(),
            Self::Filter | Self::Start | Self::Message(_) | Self::Deny(_) | Self::Answer(..) | Self::Limit(..) => {
                return Vec::new();
            }
        };
        let typed = typed.trim();
        choices.retain(|choice| choice.contains(typed));
        choices.sort_by_key(|choice| !choice.starts_with(typed));
        choices
    }
}

/// What has the keyboard in place of the view. Only the user closes it.
pub enum Dialog {
    /// The list of keys, with the first of its rows that is on show.
    Help(usize),
    Cancel(RunId),
    Review(Box<Review>),
    Prompt(PromptPurpose, TextInput),
}

/// A line for the user, until the next key.
pub enum Notice {
    Done(String),
    Warning(String),
    Failed(String),
}

/// The run whose events are followed: the table's choice, or in the inbox the one that asks.
pub struct SelectedRun {
    pub run: RunId,
    pub transcript: TranscriptView,
    pub inspection: Option<Inspection>,
    /// The past has been replayed.
    pub is_live: bool,
    /// Why the run could not be followed or inspected.
    pub error: Option<Error>,
    /// The first row on show of the stages or the context.
    pub top: usize,
    pub wrapped: Option<WrappedRequest>,
}

/// The rows of the request that was last drawn. They are kept because a diff takes long to make.
pub struct WrappedRequest {
    pub id: RequestId,
    pub width: usize,
    pub rows: Vec<Row>,
}

impl SelectedRun {
    fn new(run: RunId) -> Self {
        let transcript = TranscriptView::new(run.clone());
        Self { run, transcript, inspection: None, is_live: false, error: None, top: 0, wrapped: None }
    }
}

/// All that the dashboard knows. Keys and updates change it, and each frame is drawn from it.
#[derive(Default)]
pub struct Dash {
    pub runs: Runs,
    pub inbox: Inbox,
    pub selected: Option<SelectedRun>,
    pub view: DashView,
    pub pane: Pane,
    pub dialog: Option<Dialog>,
    pub notice: Option<Notice>,
    /// The text that was last sent, in case it was refused.
    pub last_text: String,
    /// The first listing of runs has arrived.
    pub is_listed: bool,
    /// Why the daemon is out of reach.
    pub outage: Option<Error>,
    /// The first row on show of the table.
    pub table_top: usize,
    /// The height of what scrolls, as last drawn.
    pub page_rows: usize,
    /// The length of the list of keys, as last wrapped.
    pub help_rows: usize,
    pub template: Spawn,
    /// The commands that the main loop has yet to send.
    pub commands: Vec<DaemonCommand>,
    pub should_quit: bool,
    /// The last frame had no room for a view, so keys would act unseen.
    pub is_too_small: bool,
    /// The table may hold a pause that the inbox lacks.
    has_new_pauses: bool,
}

impl Dash {
    pub fn new(template: Spawn) -> Self {
        Self { template, ..Self::default() }
    }

    /// Gets ready for a frame, and returns whether another run is to be followed.
    pub fn prepare_frame(&mut self) -> bool {
        self.runs.arrange();
        if std::mem::take(&mut self.has_new_pauses) {
            for item in self.pause_items() {
                self.inbox.add(item);
            }
        }
        let wanted = match self.view {
            DashView::Runs | DashView::Run => self.runs.selected().map(|row| &row.id),
            DashView::Inbox => {
                self.inbox.select_if_none();
                self.inbox.selected().map(|item| &item.run)
            }
        };
        let is_other = wanted != self.selected.as_ref().map(|selected| &selected.run);
        if is_other {
            self.selected = wanted.cloned().map(SelectedRun::new);
        }
        is_other
    }

    /// When a key that was locked at `now` begins to work, so that a frame must name it.
    pub fn unlocks_at(&self, now: Instant) -> Option<Instant> {
        match &self.dialog {
            Some(Dialog::Review(review)) => review.seen_at().filter(|seen_at| *seen_at > now),
            Some(_) | None => self.inbox.unlocks_at(),
        }
    }

    /// The whole of the inbox's selected request, once it has arrived.
    pub fn request(&self) -> Option<&Interaction> {
        let ItemId::Request(id) = &self.inbox.selected()?.id else { return None };
        self.selected.as_ref()?.transcript.request(id)
    }

    /// The inbox's selected item, if that is a pause.
    pub fn pause(&self) -> Option<&ForcedPause> {
        let ItemId::Pause(run) = &self.inbox.selected()?.id else { return None };
        self.runs.get(run)?.pause.as_ref()
    }

    /// An item for each pause that needs a decision. One that the inbox has already goes on standing for its tree.
    fn pause_items(&self) -> Vec<InboxItem> {
        let mut pauses = self.runs.forced_pauses();
        pauses.sort_by_key(|pause| !self.inbox.contains(&ItemId::Pause(pause.run.clone())));
        let pauses = ForcedPause::distinct(pauses, |run| self.runs.root_of(run));
        pauses.iter().map(InboxItem::of_pause).collect()
    }

    /// Takes a run out of the inbox when its pause is over, and notes when there may be another to put in.
    fn track_pauses(&mut self, event: &WorldEvent) {
        if !matches!(event.kind, EventKind::StatusChanged { .. } | EventKind::Deleted) {
            return;
        }
        let was_in_inbox = self.inbox.remove_pause(&event.run_id);
        let is_paused = matches!(event.kind, EventKind::StatusChanged { status: RunStatus::Paused, .. });
        self.has_new_pauses |= was_in_inbox || is_paused;
    }

    pub fn apply_update(&mut self, update: FeedUpdate) {
        match update {
            FeedUpdate::Listed(rows, mut items) => {
                self.runs.replace(rows);
                items.extend(self.pause_items());
                self.inbox.replace(items);
                self.is_listed = true;
                self.outage = None;
            }
            FeedUpdate::Event(event) => {
                self.inbox.apply(&event.kind);
                self.track_pauses(&event);
                let needs_describing = self.runs.apply(&event);
                if let EventKind::Spawned { workdir, .. } = &event.kind
                    && self.runs.projects.should_ask(workdir)
                {
                    self.commands.push(DaemonCommand::FindProject(event.run_id.clone()));
                }
                if needs_describing {
                    self.commands.push(DaemonCommand::Describe(event.run_id));
                }
            }
            FeedUpdate::Outage(outage) => self.outage = outage,
        }
    }

    pub fn apply_run_update(&mut self, update: RunFeedUpdate) {
        let Some(selected) = &mut self.selected else { return };
        match update {
            RunFeedUpdate::Restarted => *selected = SelectedRun::new(selected.run.clone()),
            RunFeedUpdate::Event(event) => selected.transcript.apply(*event),
            RunFeedUpdate::CaughtUp => selected.is_live = true,
            RunFeedUpdate::Inspected(inspection) => {
                selected.inspection = Some(inspection);
                selected.error = None;
            }
            RunFeedUpdate::Failed(error) => selected.error = Some(error),
        }
    }

    pub fn apply_outcome(&mut self, outcome: CommandOutcome) {
        match outcome {
            CommandOutcome::Done(words) => self.notice = Some(Notice::Done(words)),
            CommandOutcome::Started(run, warnings) => {
                self.runs.select(&run);
                self.notice = Some(Notice::Done(with_warnings(format!("started {run}"), &warnings)));
            }
            CommandOutcome::Described(Some(row)) => self.runs.describe(row),
            CommandOutcome::Described(None) => {}
            CommandOutcome::Warning(words) => self.notice = Some(Notice::Warning(words)),
            CommandOutcome::Project { workdir, root } => self.runs.learn_project(&workdir, root.into()),
            CommandOutcome::Previewed(run, subject, preview) => {
                if let Some(Dialog::Review(review)) = &mut self.dialog
                    && review.run == run
                    && review.subject == subject
                {
                    review.show(preview);
                }
            }
            CommandOutcome::Models(run, offered) => {
                if let Some(Dialog::Prompt(PromptPurpose::Model(asked, models), _)) = &mut self.dialog
                    && *asked == run
                {
                    *models = offered;
                }
            }
            CommandOutcome::Failed(error, item) => {
                if let Some(item) = item {
                    self.inbox.set_answered(&item, false);
                }
                self.notice = Some(Notice::Failed(error.sentence()));
            }
        }
    }
}
