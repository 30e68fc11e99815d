//! Holds the dashboard's state, and applies the daemon's updates to it.

use lev_protocol::{Error, Inspection, Interaction, RequestId, RunId, Spawn};

use crate::commands::{CommandOutcome, DaemonCommand, with_warnings};
use crate::feed::{FeedUpdate, RunFeedUpdate};
use crate::inbox::Inbox;
use crate::input::TextInput;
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
}

/// What has the keyboard in place of the view. Only the user closes it.
pub enum Dialog {
    /// The list of keys, with the first of its rows that is on show.
    Help(usize),
    Cancel(RunId),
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
}

impl Dash {
    pub fn new(template: Spawn) -> Self {
        Self { template, ..Self::default() }
    }

    /// Gets ready for a frame, and returns whether another run is to be followed.
    pub fn prepare_frame(&mut self) -> bool {
        self.runs.arrange();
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

    /// The whole of the inbox's selected request, once it has arrived.
    pub fn request(&self) -> Option<&Interaction> {
        self.selected.as_ref()?.transcript.request(&self.inbox.selected()?.id)
    }

    pub fn apply_update(&mut self, update: FeedUpdate) {
        match update {
            FeedUpdate::Listed(rows, items) => {
                self.runs.replace(rows);
                self.inbox.replace(items);
                self.is_listed = true;
                self.outage = None;
            }
            FeedUpdate::Event(event) => {
                self.inbox.apply(&event.kind);
                let needs_describing = self.runs.apply(&event);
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
            CommandOutcome::Failed(error, request) => {
                if let Some(request) = request {
                    self.inbox.set_answered(&request, false);
                }
                self.notice = Some(Notice::Failed(error.sentence()));
            }
        }
    }
}
