//! All that the dashboard knows, and how news from the daemon changes it.

use lev_protocol::{Error, Inspection, Interaction, RequestId, RunId, Spawn};

use crate::errands::{Errand, Report};
use crate::feed::{News, RunNews};
use crate::inbox::Inbox;
use crate::input::Input;
use crate::runs::Runs;
use crate::text::Row;
use crate::transcript::TranscriptView;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum View {
    #[default]
    Runs,
    /// The chosen run, without the table.
    Run,
    Inbox,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pane {
    #[default]
    Transcript,
    Stages,
    Context,
}

/// What a typed text is for. It names its target, so nothing that happens meanwhile can redirect it.
pub enum Purpose {
    Filter,
    Start,
    Message(RunId),
    Deny(RequestId),
    /// With the number of options, if the text may name one by its number.
    Answer(RequestId, usize),
}

/// What has the keyboard in place of the view. Only the user closes it.
pub enum Dialog {
    /// With its first row on show.
    Help(usize),
    Cancel(RunId),
    Prompt(Purpose, Input),
}

/// A line for the user, until the next key.
pub enum Notice {
    Done(String),
    Warning(String),
    Failed(String),
}

/// The run whose events are followed: the table's choice, or in the inbox the one that asks.
pub struct Chosen {
    pub run: RunId,
    pub transcript: TranscriptView,
    pub inspection: Option<Inspection>,
    /// The past has been replayed.
    pub is_live: bool,
    pub trouble: Option<Error>,
    /// The first row on show of the stages or the context.
    pub top: usize,
    /// A request as it was last wrapped, and the width.
    pub wrapped: Option<(RequestId, usize, Vec<Row>)>,
}

impl Chosen {
    fn new(run: RunId) -> Self {
        let transcript = TranscriptView::new(run.clone());
        Self { run, transcript, inspection: None, is_live: false, trouble: None, top: 0, wrapped: None }
    }
}

#[derive(Default)]
pub struct Dash {
    pub runs: Runs,
    pub inbox: Inbox,
    pub chosen: Option<Chosen>,
    pub view: View,
    pub pane: Pane,
    pub dialog: Option<Dialog>,
    pub notice: Option<Notice>,
    /// The text that was last sent, in case it was refused.
    pub last_text: String,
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
    /// For the loop to take away.
    pub errands: Vec<Errand>,
    pub is_over: bool,
    /// The last frame had no room for a view, so keys would act unseen.
    pub is_cramped: bool,
}

impl Dash {
    pub fn new(template: Spawn) -> Self {
        Self { template, ..Self::default() }
    }

    /// Gets ready for a frame. Returns whether another run is to be followed.
    pub fn settle(&mut self) -> bool {
        self.runs.arrange();
        let wanted = match self.view {
            View::Runs | View::Run => self.runs.chosen().map(|row| &row.id),
            View::Inbox => {
                self.inbox.fill();
                self.inbox.chosen().map(|item| &item.run)
            }
        };
        let is_other = wanted != self.chosen.as_ref().map(|chosen| &chosen.run);
        if is_other {
            self.chosen = wanted.cloned().map(Chosen::new);
        }
        is_other
    }

    /// The whole of the inbox's chosen request, once it has arrived.
    pub fn request(&self) -> Option<&Interaction> {
        self.chosen.as_ref()?.transcript.request(&self.inbox.chosen()?.id)
    }

    pub fn take_news(&mut self, news: News) {
        match news {
            News::Listed(rows, items) => {
                self.runs.replace(rows);
                self.inbox.replace(items);
                (self.is_listed, self.outage) = (true, None);
            }
            News::Event(event) => {
                self.inbox.take(&event.kind);
                if self.runs.take(&event) {
                    self.errands.push(Errand::Describe(event.run_id));
                }
            }
            News::Outage(outage) => self.outage = outage,
        }
    }

    pub fn take_run_news(&mut self, news: RunNews) {
        let Some(chosen) = &mut self.chosen else { return };
        match news {
            RunNews::Begun => *chosen = Chosen::new(chosen.run.clone()),
            RunNews::Event(event) => chosen.transcript.take(*event),
            RunNews::CaughtUp => chosen.is_live = true,
            RunNews::Inspected(inspection) => (chosen.inspection, chosen.trouble) = (Some(inspection), None),
            RunNews::Lost(error) => chosen.trouble = Some(error),
        }
    }

    pub fn take_report(&mut self, report: Report) {
        match report {
            Report::Done(words) => self.notice = Some(Notice::Done(words)),
            Report::Started(run, warnings) => {
                self.runs.choose(&run);
                self.notice = Some(Notice::Done([vec![format!("started {run}")], warnings].concat().join("; ")));
            }
            Report::Described(row) => row.into_iter().for_each(|row| self.runs.describe(row)),
            Report::Failed(error, request) => {
                request.iter().for_each(|request| self.inbox.set_answered(request, false));
                self.notice = Some(Notice::Failed(error.sentence()));
            }
        }
    }
}
