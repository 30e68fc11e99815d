//! Keeps the open requests and the runs that lev has paused, and decides when a key may answer one.
//!
//! Only a line of each request is kept here. The whole of the selected one comes with its run's events.
//!
//! Invariant: a key answers only a request that had been on the screen for [`REACTION_TIME`] when the key was read, and
//! agrees to it only if every row of it has been drawn. When someone else settles it, no other takes its place.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use lev_client::transcript::ForcedPause;
use lev_protocol::text::excerpt;
use lev_protocol::{CallKind, EventKind, Interaction, InteractionKind, RequestId, RunId};

/// How long a request is shown before a key can answer it. That is longer than it takes to hold back a finger, and than
/// a keyboard waits before it repeats a key.
pub const REACTION_TIME: Duration = Duration::from_millis(750);
const SUMMARY_CHARS: usize = 160;

/// Names what waits for a person: a request, or the pause of a run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ItemId {
    Request(RequestId),
    Pause(RunId),
}

/// One line about an open request or a pause.
#[derive(Clone, Debug)]
pub struct InboxItem {
    pub id: ItemId,
    pub run: RunId,
    pub summary: String,
}

impl InboxItem {
    /// Returns `None` for a request that is not for a person.
    pub fn of(request: &Interaction) -> Option<Self> {
        let (mark, words) = match request.kind {
            InteractionKind::ClientTool => return None,
            InteractionKind::ToolApproval if request.preview.kind == CallKind::Execute => {
                ("$ ", &request.preview.title)
            }
            InteractionKind::ToolApproval => ("", &request.preview.title),
            InteractionKind::MultipleChoice
            | InteractionKind::Confirm
            | InteractionKind::EditText
            | InteractionKind::FreeText => ("? ", &request.prompt),
        };
        let summary = format!("{mark}{}", excerpt(words, SUMMARY_CHARS));
        Some(Self { id: ItemId::Request(request.id.clone()), run: request.run_id.clone(), summary })
    }

    pub fn of_pause(pause: &ForcedPause) -> Self {
        let summary = format!("! {}", excerpt(&pause.explanation(), SUMMARY_CHARS));
        Self { id: ItemId::Pause(pause.run.clone()), run: pause.run.clone(), summary }
    }
}

/// What the keys may do to the selected request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnswerLock {
    /// Nothing: it has only just appeared.
    Fresh,
    /// Refuse it: some of it has not been shown.
    Unread,
    Open,
}

/// How much of the selected request has been shown to the user, and for how long.
#[derive(Default)]
struct ReadProgress {
    /// The first row on show.
    top: usize,
    /// The width at which the rows were wrapped. They count as seen only at that width.
    width: usize,
    /// Every row before this one has been drawn.
    seen_rows: usize,
    /// The last row has been drawn.
    is_whole: bool,
    /// Since when it has been on the screen with no stray key.
    since: Option<Instant>,
    /// The last frame had it as fresh, so another is due when it no longer is.
    was_fresh: bool,
}

/// The requests and pauses that wait for a person, and which of them is selected.
#[derive(Default)]
pub struct Inbox {
    /// The requests by their number, which is their order of arrival.
    items: BTreeMap<u64, InboxItem>,
    numbers: HashMap<ItemId, u64>,
    arrivals: u64,
    /// The number of the selected request. It may have been settled, and then `settled_elsewhere` says how.
    selected: Option<u64>,
    settled_elsewhere: Option<String>,
    /// The selected request has been answered from here, and the daemon has not yet said so.
    is_answered: bool,
    progress: ReadProgress,
}

impl Inbox {
    /// Replaces the requests with a new listing. The selection stays on its request.
    pub fn replace(&mut self, items: Vec<InboxItem>) {
        let selected = self.selected().map(|item| item.id.clone());
        let settled_elsewhere = self.settled_elsewhere.take();
        *self = Self { settled_elsewhere, ..Self::default() };
        for item in items {
            self.add(item);
        }
        let Some(selected) = selected else { return };
        self.selected = self.numbers.get(&selected).copied();
        self.settled_elsewhere = match self.selected {
            Some(_) => None,
            None => Some("That was settled while the daemon was out of reach.".into()),
        };
    }

    pub fn contains(&self, id: &ItemId) -> bool {
        self.numbers.contains_key(id)
    }

    /// Adds an item at the end, unless it is there.
    pub fn add(&mut self, item: InboxItem) {
        if !self.contains(&item.id) {
            self.arrivals += 1;
            self.numbers.insert(item.id.clone(), self.arrivals);
            self.items.insert(self.arrivals, item);
        }
    }

    pub fn apply(&mut self, event: &EventKind) {
        if let EventKind::InteractionOpened { request } = event
            && let Some(item) = InboxItem::of(request)
        {
            self.add(item);
        }
        if let EventKind::InteractionSettled { request_id, settlement, .. } = event {
            self.remove(&ItemId::Request(request_id.clone()), format!("That request was {settlement}."));
        }
    }

    /// Removes a run's pause, and returns whether it was there.
    pub fn remove_pause(&mut self, run: &RunId) -> bool {
        let id = ItemId::Pause(run.clone());
        let was_there = self.contains(&id);
        self.remove(&id, "That pause is over.".into());
        was_there
    }

    /// Removes a settled item. The selection moves on only if the answer was given here, and else `how` is shown.
    fn remove(&mut self, id: &ItemId, how: String) {
        let Some(number) = self.numbers.remove(id) else { return };
        self.items.remove(&number);
        if self.selected != Some(number) {
            return;
        }
        if self.is_answered {
            self.select(self.first_from(number));
        } else {
            self.select(Some(number));
            self.settled_elsewhere = Some(how);
        }
    }

    fn select(&mut self, number: Option<u64>) {
        self.selected = number;
        self.settled_elsewhere = None;
        self.is_answered = false;
        self.progress = ReadProgress::default();
    }

    /// The first request from this number on, or else the oldest.
    fn first_from(&self, number: u64) -> Option<u64> {
        let (found, _) = self.items.range(number..).next().or(self.items.first_key_value())?;
        Some(*found)
    }

    /// Selects the oldest request if none is selected, unless the last one was settled elsewhere.
    pub fn select_if_none(&mut self) {
        if self.selected.is_none() && self.settled_elsewhere.is_none() {
            self.select(self.first_from(0));
        }
    }

    /// Goes to this run's request if it has one, else to the oldest.
    pub fn open_at(&mut self, run: Option<&RunId>) {
        let own = self.items.iter().find(|(_, item)| Some(&item.run) == run).map(|(number, _)| *number);
        self.select(own.or(self.first_from(0)));
    }

    pub fn step(&mut self, rows: isize) {
        let next = match self.position() {
            Some(at) => self.items.keys().nth(at.saturating_add_signed(rows).min(self.items.len() - 1)).copied(),
            None => self.first_from(self.selected.unwrap_or(0)),
        };
        if next != self.selected || next.is_none() {
            self.select(next);
        }
    }

    pub fn items(&self) -> impl ExactSizeIterator<Item = &InboxItem> {
        self.items.values()
    }

    pub fn selected(&self) -> Option<&InboxItem> {
        self.items.get(&self.selected?)
    }

    /// The selected request's place in the list.
    pub fn position(&self) -> Option<usize> {
        let number = self.selected?;
        self.items.keys().position(|key| *key == number)
    }

    /// A sentence on how the item that was on the screen was settled from elsewhere.
    pub fn settled_elsewhere(&self) -> Option<&str> {
        self.settled_elsewhere.as_deref()
    }

    pub fn scroll(&mut self, rows: isize) {
        self.progress.top = self.progress.top.saturating_add_signed(rows);
    }

    /// Picks the rows of the selected request that this frame draws, and counts them as seen.
    pub fn show(&mut self, rows: usize, width: usize, height: usize, now: Instant) -> Range<usize> {
        let progress = &mut self.progress;
        if progress.width != width {
            progress.width = width;
            progress.top = 0;
            progress.seen_rows = 0;
        }
        // Scrolling stops at the first row that has not been seen, so none can be skipped.
        let furthest = if progress.is_whole { rows } else { progress.seen_rows };
        progress.top = progress.top.min(furthest).min(rows.saturating_sub(height));
        let end = rows.min(progress.top + height);
        progress.seen_rows = progress.seen_rows.max(end);
        if end == rows && !progress.is_whole {
            // A yes that was typed along with the last page key was given to rows that no one had seen.
            progress.is_whole = true;
            progress.since = None;
        }
        let since = *progress.since.get_or_insert(now);
        progress.was_fresh = now < since + REACTION_TIME;
        progress.top..end
    }

    /// Notes that the frame begun at `begun` has reached the terminal. Only from `now` on can it be read.
    pub fn delivered(&mut self, begun: Instant, now: Instant) {
        if self.progress.since == Some(begun) {
            self.progress.since = Some(now);
        }
    }

    /// Notes that this frame does not draw the selected request.
    pub fn hide(&mut self) {
        self.progress.since = None;
    }

    /// Starts the wait again, so that neither a held key nor a sentence that is being typed outlasts it.
    pub fn restart_delay(&mut self, at: Instant) {
        self.progress.since = self.progress.since.map(|since| since.max(at));
    }

    /// What a key that was read at this time may do.
    pub fn lock(&self, at: Instant) -> AnswerLock {
        // A resumed run may pause again with no change of status, so only a request is locked by its answer.
        let is_request = self.selected().is_some_and(|item| matches!(item.id, ItemId::Request(_)));
        if (self.is_answered && is_request) || self.progress.since.is_none_or(|since| at < since + REACTION_TIME) {
            AnswerLock::Fresh
        } else if self.progress.is_whole {
            AnswerLock::Open
        } else {
            AnswerLock::Unread
        }
    }

    /// When the request that the last frame drew as fresh stops being so.
    pub fn unlocks_at(&self) -> Option<Instant> {
        if !self.progress.was_fresh {
            return None;
        }
        self.progress.since.map(|since| since + REACTION_TIME)
    }

    /// Notes that an answer is on its way, or that it has failed.
    pub fn set_answered(&mut self, id: &ItemId, is_answered: bool) {
        if self.selected().is_some_and(|item| item.id == *id) {
            self.is_answered = is_answered;
        }
    }
}
