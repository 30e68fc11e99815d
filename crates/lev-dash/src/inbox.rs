//! The open requests, and the guard between a key and an answer.
//!
//! Only a line of each request is kept here. The whole of the chosen one comes with its run's events.
//!
//! Invariant: a key answers only a request that had been on the screen for [`REACTION_TIME`] when the key was read, and
//! agrees to it only if every row of it has been drawn. When someone else settles it, no other takes its place.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use lev_protocol::text::excerpt;
use lev_protocol::{CallKind, EventKind, Interaction, InteractionKind, RequestId, RunId};

/// Longer than it takes to hold back a finger, and than a keyboard waits before it repeats a key.
pub const REACTION_TIME: Duration = Duration::from_millis(750);
const SUMMARY_CHARS: usize = 160;

#[derive(Clone, Debug)]
pub struct Item {
    pub id: RequestId,
    pub run: RunId,
    pub summary: String,
}

impl Item {
    /// `None` for a request that is not for a person.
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
        Some(Self { id: request.id.clone(), run: request.run_id.clone(), summary })
    }
}

/// What the keys may do to the chosen request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// Nothing: it has only just appeared.
    Fresh,
    /// Refuse it: some of it has not been shown.
    Unread,
    Open,
}

/// How much of the chosen request the user has had before their eyes.
#[derive(Default)]
struct Reading {
    top: usize,
    /// Rows count only at the width at which they were wrapped.
    width: usize,
    /// Every row before this one has been drawn.
    seen_rows: usize,
    is_whole: bool,
    /// Since when it has been on the screen with no stray key.
    since: Option<Instant>,
    /// The last frame had it as fresh, so another is due when it no longer is.
    was_fresh: bool,
}

#[derive(Default)]
pub struct Inbox {
    /// By order of arrival.
    items: BTreeMap<u64, Item>,
    places: HashMap<RequestId, u64>,
    arrivals: u64,
    /// It may have been settled, and then `vacancy` says how.
    chosen: Option<u64>,
    vacancy: Option<String>,
    /// The chosen request has been answered from here, and the daemon has not yet said so.
    is_answered: bool,
    reading: Reading,
}

impl Inbox {
    pub fn replace(&mut self, items: Vec<Item>) {
        let chosen = self.chosen().map(|item| item.id.clone());
        *self = Self { vacancy: self.vacancy.take(), ..Self::default() };
        items.into_iter().for_each(|item| self.add(item));
        if let Some(chosen) = chosen {
            self.chosen = self.places.get(&chosen).copied();
            self.vacancy = self.chosen.is_none().then(|| "settled while the daemon was out of reach".into());
        }
    }

    fn add(&mut self, item: Item) {
        if !self.places.contains_key(&item.id) {
            self.arrivals += 1;
            self.places.insert(item.id.clone(), self.arrivals);
            self.items.insert(self.arrivals, item);
        }
    }

    pub fn take(&mut self, event: &EventKind) {
        if let EventKind::InteractionOpened { request } = event {
            Item::of(request).into_iter().for_each(|item| self.add(item));
        } else if let EventKind::InteractionSettled { request_id, settlement, .. } = event
            && let Some(place) = self.places.remove(request_id)
        {
            self.items.remove(&place);
            if self.chosen == Some(place) && self.is_answered {
                self.choose(self.after(place));
            } else if self.chosen == Some(place) {
                self.choose(Some(place));
                self.vacancy = Some(settlement.to_string());
            }
        }
    }

    fn choose(&mut self, place: Option<u64>) {
        (self.chosen, self.vacancy, self.is_answered, self.reading) = (place, None, false, Reading::default());
    }

    fn after(&self, place: u64) -> Option<u64> {
        self.items.range(place..).next().or(self.items.first_key_value()).map(|(place, _)| *place)
    }

    /// Fills an empty place with the oldest request, unless it was emptied from elsewhere.
    pub fn fill(&mut self) {
        if self.chosen.is_none() && self.vacancy.is_none() {
            self.choose(self.after(0));
        }
    }

    /// Goes to this run's request if it has one, else to the oldest.
    pub fn open_at(&mut self, run: Option<&RunId>) {
        let own = self.items.iter().find(|(_, item)| Some(&item.run) == run).map(|(place, _)| *place);
        self.choose(own.or(self.after(0)));
    }

    pub fn step(&mut self, rows: isize) {
        let next = match self.position() {
            Some(at) => self.items.keys().nth(at.saturating_add_signed(rows).min(self.items.len() - 1)).copied(),
            None => self.after(self.chosen.unwrap_or(0)),
        };
        if next != self.chosen || next.is_none() {
            self.choose(next);
        }
    }

    pub fn items(&self) -> impl ExactSizeIterator<Item = &Item> {
        self.items.values()
    }

    pub fn chosen(&self) -> Option<&Item> {
        self.items.get(&self.chosen?)
    }

    pub fn position(&self) -> Option<usize> {
        self.chosen().and(self.chosen).map(|place| self.items.range(..place).count())
    }

    /// How the request that was on the screen was settled from elsewhere.
    pub fn vacancy(&self) -> Option<&str> {
        self.vacancy.as_deref()
    }

    pub fn scroll(&mut self, rows: isize) {
        self.reading.top = self.reading.top.saturating_add_signed(rows);
    }

    /// Picks the rows of the chosen request that this frame draws, and counts them as seen.
    pub fn show(&mut self, rows: usize, width: usize, height: usize, now: Instant) -> Range<usize> {
        let reading = &mut self.reading;
        if std::mem::replace(&mut reading.width, width) != width {
            (reading.top, reading.seen_rows) = (0, 0);
        }
        // Scrolling stops at the first row that has not been seen, so none can be skipped.
        let furthest = if reading.is_whole { rows } else { reading.seen_rows };
        reading.top = reading.top.min(furthest).min(rows.saturating_sub(height));
        let end = rows.min(reading.top + height);
        reading.seen_rows = reading.seen_rows.max(end);
        if end == rows && !reading.is_whole {
            // A yes that was typed along with the last page key was given to rows that no one had seen.
            (reading.is_whole, reading.since) = (true, None);
        }
        reading.was_fresh = now < *reading.since.get_or_insert(now) + REACTION_TIME;
        reading.top..end
    }

    /// The frame that was begun at one time has reached the terminal at another. Only then can it be read.
    pub fn delivered(&mut self, begun: Instant, now: Instant) {
        if self.reading.since == Some(begun) {
            self.reading.since = Some(now);
        }
    }

    /// This frame does not draw the chosen request.
    pub fn hide(&mut self) {
        self.reading.since = None;
    }

    /// Starts the wait again, so that neither a held key nor a sentence that is being typed outlasts it.
    pub fn disturb(&mut self, at: Instant) {
        self.reading.since = self.reading.since.map(|since| since.max(at));
    }

    /// For a key that was read `at` that time.
    pub fn lock(&self, at: Instant) -> Lock {
        if self.is_answered || self.reading.since.is_none_or(|since| at < since + REACTION_TIME) {
            Lock::Fresh
        } else if self.reading.is_whole {
            Lock::Open
        } else {
            Lock::Unread
        }
    }

    pub fn unlocks_at(&self) -> Option<Instant> {
        self.reading.since.filter(|_| self.reading.was_fresh).map(|since| since + REACTION_TIME)
    }

    /// Notes that an answer is on its way, or that it has failed.
    pub fn set_answered(&mut self, request: &RequestId, is_answered: bool) {
        if self.chosen().is_some_and(|item| item.id == *request) {
            self.is_answered = is_answered;
        }
    }
}
