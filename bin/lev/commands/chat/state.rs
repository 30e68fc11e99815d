//! The state of a chat, and how the daemon's updates and the outcomes of actions change it.
//!
//! Invariant: a message that could not be sent comes back into the editor.

use std::collections::VecDeque;
use std::path::Path;
use std::time::{Duration, Instant};

use lev_client::transcript::mode_meaning;
use lev_client::{Client, Link};
use lev_dash::text::{ATTENTION, BOLD, Break, DIM};
use lev_protocol::text::excerpt;
use lev_protocol::{Error, ErrorCode, EventKind, MessageId, RELEASE, RunStatus, SlashCommand, Spawn, Undone};

use super::completion::Menu;
use super::conversation::Conversation;
use super::dialog::{Dialog, Focus};
use super::editor::Editor;
use super::feed::{Feed, FeedUpdate};
use super::file_index::FileIndex;
use super::history::History;
use super::project::Project;
use super::scrollback::Scrollback;
use super::session::Session;
use super::worker::{Action, Outcome, Worker};
use super::{live_area, mentions};
use crate::commands::diff::Changes;

/// How long the last requests are waited for when the user leaves.
const LEAVING_TIME: Duration = Duration::from_secs(5);

/// How far the chat is with the run's events.
#[derive(Clone, Copy, PartialEq)]
pub enum Connection {
    /// The past is being read.
    Replaying,
    Live,
    /// The daemon is being waited for.
    Lost,
    /// The run has been deleted, or cannot be followed for another reason.
    Ended,
}

/// What the menu offers.
#[derive(Clone, Copy, PartialEq)]
pub enum MenuSource {
    /// Nothing, until the next key is typed.
    Closed,
    /// Whatever completes the word at the cursor.
    Completion,
    History,
}

/// All that is on the screen, and the tasks that talk to the daemon.
pub struct Chat {
    pub conversation: Conversation,
    pub connection: Connection,
    /// The message that is being typed.
    pub editor: Editor,
    pub history: History,
    pub menu: Option<Menu>,
    pub menu_source: MenuSource,
    pub files: FileIndex,
    pub dialog: Option<Dialog>,
    /// A short reply to the last key, which the next key removes.
    pub hint: Option<String>,
    /// The messages that the daemon has not acknowledged yet, oldest first.
    pub sending: VecDeque<String>,
    /// The user's and the project's own commands.
    pub commands: Vec<SlashCommand>,
    pub project: Project,
    /// Another agent does the work.
    pub is_hosted: bool,
    /// The last key was Ctrl-C.
    pub is_interrupted: bool,
    pub should_leave: bool,
    /// The newest message that the daemon has acknowledged. Its events may still be on their way.
    last_sent: Option<MessageId>,
    models: Vec<String>,
    link: Link,
    feed: Feed,
    worker: Worker,
}

impl Chat {
    pub fn new(client: Client, project: Project, template: Spawn, session: Session, width: usize) -> Self {
        let link = client.link().clone();
        let run = &session.run;
        let mut chat = Self {
            conversation: Conversation::new(run.run_id.clone(), &session.options, Scrollback::new(width)),
            connection: Connection::Replaying,
            editor: Editor::default(),
            history: project.history(),
            menu: None,
            menu_source: MenuSource::Closed,
            files: FileIndex::new(run.workdir.clone()),
            dialog: None,
            hint: None,
            sending: VecDeque::new(),
            commands: Vec::new(),
            project,
            is_hosted: template.via.is_some(),
            is_interrupted: false,
            should_leave: false,
            last_sent: None,
            models: Vec::new(),
            feed: Feed::start(link.clone(), run.run_id.clone()),
            worker: Worker::start(client, template, run.clone()),
            link,
        };
        let heading = format!("lev {RELEASE} · {} · {}", run.agent_name, short_path(&run.workdir));
        chat.conversation.scrollback.paragraph("", &heading, BOLD);
        chat.introduce(session);
        chat
    }

    fn introduce(&mut self, session: Session) {
        let scrollback = &mut self.conversation.scrollback;
        if let Some(worktree) = &session.run.worktree {
            scrollback.note(&format!("working in a worktree, on the branch {}", worktree.branch));
        }
        for warning in &session.warnings {
            scrollback.warn(warning);
        }
        self.commands = session.commands;
        self.models = session.options.models;
    }

    /// Goes over to another run. What has been typed stays.
    fn switch_to(&mut self, session: Session) {
        self.conversation.finish_reply();
        let scrollback = std::mem::replace(&mut self.conversation.scrollback, Scrollback::new(0));
        let run = &session.run;
        self.conversation = Conversation::new(run.run_id.clone(), &session.options, scrollback);
        self.connection = Connection::Replaying;
        self.files = FileIndex::new(run.workdir.clone());
        self.feed = Feed::start(self.link.clone(), run.run_id.clone());
        self.last_sent = None;
        self.introduce(session);
    }

    /// Whether a turn is under way, or a message is about to start one.
    pub fn is_busy(&self) -> bool {
        let awaits_events = self.last_sent > self.conversation.last_message;
        self.conversation.is_turn_under_way() || !self.sending.is_empty() || awaits_events
    }

    /// Has the worker carry out an action.
    pub fn act(&mut self, action: Action) {
        if let Action::Send { text, .. } = &action {
            self.sending.push_back(text.clone());
        }
        if let Err(error) = self.worker.queue(action.clone()) {
            self.take_failure(action, &error);
        }
    }

    /// The focus for a dialog: a message that is being composed keeps the keys.
    fn natural_focus(&self) -> Focus {
        if self.editor.is_empty() { Focus::Dialog } else { Focus::Message }
    }

    pub fn ask_about_sandbox(&mut self) {
        self.conversation.scrollback.paragraph("? ", "How should the agent work in this project?", ATTENTION);
        self.dialog = Some(Dialog::about_sandbox(self.natural_focus()));
    }

    pub fn is_asking_about_sandbox(&self) -> bool {
        self.dialog.as_ref().is_some_and(|dialog| dialog.request.is_none())
    }

    /// Prints the open request anew, and makes its dialog wait again before it takes keys.
    pub fn show_dialog_again(&mut self) {
        let Some(dialog) = &mut self.dialog else { return };
        dialog.refocus(dialog.focus);
        if let Some(request) = &dialog.request {
            self.conversation.show_request(request);
        }
    }

    /// Closes the dialog of a request that is settled, and opens one for the oldest that is not.
    pub fn update_dialog(&mut self) {
        if let Some(dialog) = &self.dialog
            && let Some(request) = &dialog.request
            && !self.conversation.requests.iter().any(|open| open.id == request.id)
        {
            // An answer that was overtaken can still be sent as a message.
            if !dialog.is_answered
                && self.editor.is_empty()
                && let Some(typed) = &dialog.typed
            {
                self.editor.set(typed.editor.text());
            }
            self.dialog = None;
        }
        if self.dialog.is_none()
            && self.connection == Connection::Live
            && let Some(request) = self.conversation.requests.front().cloned()
        {
            self.conversation.show_request(&request);
            self.dialog = Some(Dialog::of_request(request, self.natural_focus()));
        }
    }

    /// Fills the menu for the text as it now stands.
    pub fn update_menu(&mut self) {
        let typed = self.editor.before_cursor();
        self.menu = match (self.menu_source, mentions::at_end(typed)) {
            (MenuSource::Closed, _) => None,
            (MenuSource::History, _) => Menu::of_history(self.editor.text(), self.history.entries()),
            (MenuSource::Completion, Some(mention)) => {
                Menu::of_files(&mention, &self.files, self.conversation.scrollback.width)
            }
            (MenuSource::Completion, None) if typed == self.editor.text() => {
                Menu::of_command(typed, &self.commands, &self.models)
            }
            (MenuSource::Completion, None) => None,
        };
    }

    /// Fills the menu from a new list, and keeps what the user has selected.
    fn refill_menu(&mut self) {
        let selected = self.menu.as_ref().map(|menu| menu.selected().text.clone());
        self.update_menu();
        if let Some(menu) = &mut self.menu
            && let Some(selected) = selected
        {
            menu.select(&selected);
        }
    }

    /// Notes that the screen is up to date, and returns when it next changes by itself.
    pub fn frame_was_drawn(&mut self, prepared_at: Instant, drawn_at: Instant) -> Option<Instant> {
        let mut changes = Vec::new();
        if let Some(dialog) = &mut self.dialog {
            dialog.was_drawn(drawn_at);
            if !dialog.takes_keys(prepared_at) {
                changes.extend(dialog.unlocks_at());
            }
        }
        if live_area::is_animated(self) {
            changes.push(drawn_at + live_area::SPINNER_STEP);
        }
        changes.into_iter().min()
    }

    /// Waits for news from any of the tasks, and takes it in. It is safe to cancel.
    pub async fn take_next_update(&mut self) {
        tokio::select! {
            biased;
            outcome = self.worker.next() => self.take_outcome(outcome),
            () = self.files.refreshed() => self.refill_menu(),
            update = self.feed.next() => self.take_feed_update(update),
        }
        self.update_dialog();
    }

    fn take_feed_update(&mut self, update: FeedUpdate) {
        match update {
            FeedUpdate::Event(event) => {
                let is_deleted =
                    event.kind == EventKind::Deleted && event.run_id == *self.conversation.transcript.root();
                if is_deleted {
                    self.connection = Connection::Ended;
                }
                // A run that has had no message is deleted when the chat replaces it, which is no news.
                if self.conversation.last_message.is_some() || !is_cancellation(&event.kind) {
                    self.conversation.apply(*event);
                }
                if let Some(text) = self.conversation.rejected.take()
                    && self.connection == Connection::Live
                    && self.editor.is_empty()
                {
                    self.editor.set(&text);
                }
            }
            FeedUpdate::CaughtUp => {
                if self.connection == Connection::Lost {
                    self.conversation.scrollback.note("reconnected to the daemon");
                }
                self.connection = Connection::Live;
            }
            FeedUpdate::Disconnected => self.connection = Connection::Lost,
            FeedUpdate::Failed(error) => {
                self.conversation.scrollback.report(&error);
                self.connection = Connection::Ended;
            }
        }
    }

    fn take_outcome(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Sent { message, warnings } => {
                self.sending.pop_front();
                self.last_sent = Some(message);
                for warning in warnings {
                    self.conversation.scrollback.warn(&warning);
                }
            }
            Outcome::ModeSet(mode) => self.hint = Some(mode_meaning(mode).into()),
            Outcome::ModelSet(options) => self.models = options.models,
            Outcome::Changes(changes) => self.print_changes(&changes),
            Outcome::Undone(undone) => self.print_undone(&undone),
            Outcome::Commands(commands) => {
                self.commands = commands;
                self.refill_menu();
            }
            Outcome::Started { session, previous } => {
                let state = if self.conversation.is_turn_under_way() { ", whose turn goes on" } else { "" };
                self.switch_to(*session);
                if let Some(previous) = previous {
                    let note = format!("a new chat; `lev attach {}` returns to the last one{state}", previous.tail());
                    self.conversation.scrollback.note(&note);
                }
            }
            Outcome::Failed(action, error) => self.take_failure(action, &error),
            Outcome::Done | Outcome::Left { .. } => {}
        }
    }

    fn take_failure(&mut self, action: Action, error: &Error) {
        if let Action::Send { text, .. } = &action {
            if let Some(position) = self.sending.iter().position(|sending| sending == text) {
                self.sending.remove(position);
            }
            let separator = if self.editor.is_empty() { "" } else { "\n" };
            self.editor.set(&format!("{text}{separator}{}", self.editor.text()));
            if let Some(dialog) = &mut self.dialog {
                dialog.refocus(Focus::Message);
            }
        }
        if let Action::Answer(id, _) = &action
            && let Some(dialog) = &mut self.dialog
            && dialog.request.as_ref().is_some_and(|request| request.id == *id)
        {
            dialog.is_answered = false;
            dialog.refocus(Focus::Dialog);
        }
        // The user has not asked for the list, and the run's events say who answered first.
        if !matches!(action, Action::ListCommands) && error.code != ErrorCode::AlreadyAnswered {
            self.conversation.scrollback.report(error);
        }
    }

    fn print_changes(&mut self, changes: &Changes) {
        let scrollback = &mut self.conversation.scrollback;
        if changes.diffs.is_empty() && changes.remarks.is_empty() {
            scrollback.note("no changes");
        }
        for diff in &changes.diffs {
            scrollback.paragraph("◆ ", diff.heading.as_deref().unwrap_or("Changes"), BOLD);
            scrollback.diff(&diff.text().replace("\r\n", "\n"), usize::MAX);
        }
        for remark in &changes.remarks {
            scrollback.note(remark);
        }
    }

    /// The run's own event sums the undo up.
    fn print_undone(&mut self, undone: &Undone) {
        let scrollback = &mut self.conversation.scrollback;
        scrollback.gap();
        scrollback.quote(&undone.lines().join("\n"), DIM, Break::AtWords);
    }

    /// Waits for the last actions, deletes a run that has had no message, and says how to return to any other.
    pub async fn leave(&mut self) {
        self.act(Action::Leave);
        let reported = tokio::time::timeout(LEAVING_TIME, self.await_leaving()).await.ok().flatten();
        let was_used = self.conversation.last_message.is_some() && self.connection != Connection::Ended;
        self.conversation.finish_reply();
        for text in &self.sending {
            let start = excerpt(text, 60);
            self.conversation.scrollback.warn(&format!("the daemon has not confirmed your message `{start}`"));
        }
        if !reported.unwrap_or(was_used) {
            return;
        }
        let state = match self.conversation.transcript.status() {
            _ if !self.conversation.requests.is_empty() => "The agent waits for your answer.",
            RunStatus::Paused => "The chat is paused.",
            _ if self.is_busy() => "The agent goes on working.",
            RunStatus::Starting
            | RunStatus::Running
            | RunStatus::WaitingInput
            | RunStatus::Complete
            | RunStatus::Error
            | RunStatus::Cancelled => "The chat is kept.",
        };
        let run = self.conversation.transcript.root().tail();
        let farewell = format!("{state}\nTo return: `lev -c` or `lev attach {run}`");
        self.conversation.scrollback.paragraph("", &farewell, DIM);
    }

    /// Returns whether the run is kept, if the daemon has said.
    async fn await_leaving(&mut self) -> Option<bool> {
        loop {
            match self.worker.next().await {
                Outcome::Left { is_kept } => return Some(is_kept),
                Outcome::Failed(Action::Leave, _) => return None,
                outcome => self.take_outcome(outcome),
            }
        }
    }
}

/// Whether the event tells that a run has been cancelled.
fn is_cancellation(event: &EventKind) -> bool {
    matches!(event, EventKind::Completed { status: RunStatus::Cancelled, .. })
}

/// A path with `~` for the user's home.
fn short_path(path: &Path) -> String {
    match std::env::home_dir().and_then(|home| path.strip_prefix(home).ok()) {
        Some(rest) => format!("~/{}", rest.display()),
        None => path.display().to_string(),
    }
}
