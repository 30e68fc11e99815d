//! Keeps each region inside its budget, and the prompt inside the model's window.
//!
//! Invariant: pinned content is never touched, and nothing is dropped before the model has read it. The user's own
//! messages go last. Trimming takes more than it must, so that the provider's cache is lost rarely.

use lev_blueprint::{CONVERSATION, Region, RegionKind, Strategy};
use lev_protocol::text::{counted, excerpt, head_and_tail};

use crate::context::regions::{Item, Origin, View};
use crate::{Entry, Event, Run};

const BYTES_PER_TOKEN: u64 = 4;
/// The most of one tool result that the model sees, however large its window.
const MAX_RESULT_BYTES: usize = 100_000;
/// A text is never cut shorter than this.
const MIN_CUT_BYTES: usize = 256;
/// The most that the note about a cut adds to a text.
const CUT_NOTE_BYTES: usize = 100;
/// The defaults of `max_items`, `overflow` and `compact_count`.
const DEFAULT_COUNT: usize = 10;

#[derive(Clone, Copy)]
pub(crate) struct Size {
    /// The system prompt, the tools and lev's own notes.
    fixed_bytes: usize,
    conversation_bytes: usize,
}

impl Size {
    fn total_bytes(self) -> usize {
        self.fixed_bytes + self.conversation_bytes
    }

    pub fn estimate_tokens(self) -> u64 {
        tokens(self.total_bytes())
    }
}

pub(crate) fn tokens(bytes: usize) -> u64 {
    (bytes as u64).div_ceil(BYTES_PER_TOKEN)
}

pub(crate) fn bytes(tokens: u64) -> usize {
    usize::try_from(tokens.saturating_mul(BYTES_PER_TOKEN)).unwrap_or(usize::MAX)
}

/// Takes the middle out of a text that is longer than `max_bytes`, and says so in its place.
pub(crate) fn cut(text: &mut String, max_bytes: usize) {
    if let Some((head, tail)) = head_and_tail(text, max_bytes) {
        let cut = text.len() - head.len() - tail.len();
        *text = format!("{head}\n[{cut} bytes were cut to fit the context; ask for less at a time]\n{tail}");
    }
}

/// How far to cut each of these texts so that they lose `excess_bytes` in all, if any can get shorter.
fn cut_length(sizes: impl Iterator<Item = usize> + Clone, excess_bytes: usize) -> Option<usize> {
    let share = sizes.clone().sum::<usize>().saturating_sub(excess_bytes).checked_div(sizes.clone().count())?;
    let max_bytes = share.saturating_sub(CUT_NOTE_BYTES).max(MIN_CUT_BYTES);
    (excess_bytes > 0 && sizes.max()? > max_bytes + CUT_NOTE_BYTES).then_some(max_bytes)
}

/// How much must go from `used` so that a quarter of `limit` is free, or 0 while it is within the limit.
fn excess(used: usize, limit: usize) -> usize {
    if used > limit { used - limit / 4 * 3 } else { 0 }
}

pub(crate) fn most_items(region: &Region) -> usize {
    match region.kind {
        RegionKind::Hashmap => region.max_entries.unwrap_or(usize::MAX),
        RegionKind::SlidingWindow => region.max_items.unwrap_or(DEFAULT_COUNT),
        _ => usize::MAX,
    }
}

/// How many of a region's `items` must go.
fn excess_items(region: &Region, items: usize) -> usize {
    let excess = items.saturating_sub(most_items(region));
    match (region.kind, region.strategy) {
        (RegionKind::Hashmap, _) | (RegionKind::SlidingWindow, Strategy::PerItem) => excess,
        (RegionKind::SlidingWindow, Strategy::Bulk) if excess > region.overflow.unwrap_or(DEFAULT_COUNT) => excess,
        (RegionKind::SlidingWindow, Strategy::Compact) if excess > 0 => {
            excess.max(region.compact_count.unwrap_or(DEFAULT_COUNT))
        }
        _ => 0,
    }
}

/// The numbers of the first candidates, each given with its bytes and its items, that make up both amounts.
fn oldest(candidates: impl Iterator<Item = (u32, usize, usize)>, mut bytes: usize, mut items: usize) -> Vec<u32> {
    let wanted = candidates.map_while(|(number, own_bytes, own_items)| {
        let is_needed = bytes > 0 || items > 0;
        (bytes, items) = (bytes.saturating_sub(own_bytes), items.saturating_sub(own_items));
        is_needed.then_some(number)
    });
    wanted.collect()
}

fn prefers_summary(region: &Region) -> bool {
    region.kind == RegionKind::Compacting || region.strategy == Strategy::Compact
}

impl Run {
    /// The part of the window that is kept free for the reply.
    fn reserved_tokens(&self) -> u64 {
        self.max_output_tokens().min(self.window_tokens() / 4)
    }

    /// Never below 1,000: a provider that counts less may have truncated the prompt.
    pub(crate) fn per_mille(&self) -> u64 {
        self.gauge.per_mille.clamp(1000, 4000)
    }

    /// The size that a whole prompt is kept under.
    pub(crate) fn room_bytes(&self) -> usize {
        let window = self.window_tokens();
        let room = (window - self.reserved_tokens().max(window / 10)).saturating_mul(1000) / self.per_mille();
        bytes(room.min(self.gauge.narrowed_tokens.unwrap_or(u64::MAX)))
    }

    /// How much more can be pinned. The rest of the prompt is left three tenths of the room.
    pub(crate) fn pinnable_bytes(&self) -> usize {
        let kept = self.views().filter(|view| view.keeps_all()).map(|view| view.render(view.prompted()).len());
        let task = self.conversation.entries().next().map_or(0, Entry::bytes);
        let pinned = kept.sum::<usize>() + task + self.instructions().len() + self.gauge.tool_bytes;
        (self.room_bytes() / 10 * 7).saturating_sub(pinned)
    }

    /// The most of one result of this tool that the model is shown.
    pub fn max_result_bytes(&self, tool: &str) -> usize {
        let routing = self.stage().tool_routing.as_ref();
        let region = routing.map(|routing| routing.region_of(tool)).filter(|region| *region != CONVERSATION);
        let fitting = match region.and_then(|region| self.view(region)) {
            Some(view) => view.budget_bytes.saturating_sub(2 * MIN_CUT_BYTES).min(self.room_bytes() / 3),
            None => self.conversation_limit_bytes(0) / 3,
        };
        let wished = routing.and_then(|routing| routing.max_tokens_of(tool)).map_or(usize::MAX, bytes);
        fitting.clamp(4 * MIN_CUT_BYTES, MAX_RESULT_BYTES).min(wished.max(1))
    }

    pub(crate) fn measure(&self, tool_bytes: usize) -> Size {
        let notes = self.stand_ins().chain(self.route_question()).map(|text| Entry::Note(text).bytes());
        Size {
            fixed_bytes: self.system_prompt().0.len() + tool_bytes + notes.sum::<usize>(),
            conversation_bytes: self.conversation.entries().map(Entry::bytes).sum(),
        }
    }

    pub(crate) fn conversation_limit_bytes(&self, fixed_bytes: usize) -> usize {
        // The task has a region of its own, so it does not count against the conversation's budget.
        let task = self.conversation.entries().next().map_or(0, Entry::bytes);
        let budget = self.view(CONVERSATION).map_or(usize::MAX, |view| self.limit_bytes(view));
        self.room_bytes().saturating_sub(fixed_bytes).min(budget.saturating_add(task))
    }

    /// The size at which a region starts to lose its oldest content.
    fn limit_bytes(&self, view: View<'_>) -> usize {
        if view.region.kind == RegionKind::Compacting && self.can_summarise() {
            return bytes(view.region.compaction_tokens(tokens(view.budget_bytes)));
        }
        view.budget_bytes
    }

    /// The regions that can give way, the conversation's summary included.
    fn yielding(&self) -> impl Iterator<Item = View<'_>> {
        self.views().filter(|view| !view.keeps_all()).chain(self.view(CONVERSATION))
    }

    /// What may leave a region, oldest first.
    fn stale<'a>(&self, view: View<'a>) -> impl Iterator<Item = &'a Item> + use<'a> {
        let replies = self.replies;
        view.prompted().filter(move |item| item.origin != Origin::Summary && item.born < replies)
    }

    /// The bytes that trimming could free, if it went as far as it can.
    fn spare_bytes(&self) -> usize {
        let beyond_cut = |size: usize| size.saturating_sub(MIN_CUT_BYTES + CUT_NOTE_BYTES);
        let droppable = self.conversation.droppable().map(|(_, entry)| entry.bytes());
        let newest = self.conversation.last_exchange().into_iter().flat_map(|it| it.results.iter().flatten());
        let regions = self.yielding().map(|view| {
            let stale: usize = self.stale(view).map(|item| view.bytes_of(item)).sum();
            stale + beyond_cut(view.used_bytes() - stale)
        });
        let kept = self.conversation.kept_messages.iter().map(|message| message.text.len());
        droppable.chain(newest.map(|result| beyond_cut(result.text.len()))).chain(regions).chain(kept).sum()
    }

    /// A smaller limit after an overflow, or `None` if the prompt cannot get smaller.
    pub(crate) fn narrowed_estimate(&self) -> Option<u64> {
        let narrowed = self.gauge.last_estimate_tokens * 3 / 4;
        (self.spare_bytes() > 0 && self.gauge.narrowed_tokens != Some(narrowed)).then_some(narrowed)
    }

    /// The next events that bring the prompt toward its limits, or none when it is as near as it can get.
    pub(crate) fn shrink(&self, size: Size) -> Result<Vec<Event>, String> {
        let check = |needed: u64| match self.window_tokens() {
            window if needed > window => Err(format!(
                "the prompt needs about {needed} tokens and the model's window is {window}; send less, or set \
                 max_context_tokens under [model_capabilities] if the window is larger"
            )),
            _ => Ok(Vec::new()),
        };
        // Nothing is given up for a prompt that can never fit.
        check(size.estimate_tokens().saturating_sub(tokens(self.spare_bytes())))?;
        let step = (self.views().filter(|view| !view.keeps_all()).find_map(|view| self.fit_region(view)))
            .or_else(|| self.drop_kept_messages(true, self.room_bytes() / 8))
            .or_else(|| self.make_room(size))
            .or_else(|| self.fit_conversation(size))
            .or_else(|| self.last_resort(size));
        step.map_or_else(|| check(size.estimate_tokens()), Ok)
    }

    /// Drops or summarises a region's oldest items.
    fn thin_out(&self, view: View<'_>, bytes: usize) -> Option<Vec<Event>> {
        self.give_up(view, oldest(self.stale(view).map(|item| (item.id, view.bytes_of(item), 1)), bytes, 0))
    }

    fn give_up(&self, view: View<'_>, items: Vec<u32>) -> Option<Vec<Event>> {
        if items.is_empty() {
            None
        } else if prefers_summary(view.region) && self.can_summarise() {
            Some(vec![self.summarise(view, items, None)])
        } else {
            Some(vec![Event::RegionTrimmed { region: view.name.to_owned(), dropped: items }])
        }
    }

    fn cut_items<'a>(
        view: View<'a>,
        items: impl Iterator<Item = &'a Item> + Clone,
        excess_bytes: usize,
    ) -> Option<Vec<Event>> {
        let max_bytes = cut_length(items.clone().map(|item| view.bytes_of(item) - key_bytes(item)), excess_bytes)?;
        let long = items.filter(|item| item.text.len() > max_bytes + CUT_NOTE_BYTES);
        Some(long.map(|item| Event::ItemCut { region: view.name.to_owned(), item: item.id, max_bytes }).collect())
    }

    fn fit_region(&self, view: View<'_>) -> Option<Vec<Event>> {
        let summaries: Vec<_> = view.items.iter().filter(|it| it.origin == Origin::Summary).map(|it| it.id).collect();
        if summaries.len() > 1 && view.used_bytes() > view.budget_bytes && self.can_summarise() {
            return Some(vec![self.summarise(view, summaries, None)]);
        }
        let plain = view.prompted().filter(|item| item.origin != Origin::Summary);
        let used: usize = plain.clone().map(|item| view.bytes_of(item)).sum();
        let wanted = match excess(used, self.limit_bytes(view)) {
            // A summary costs a call, so it takes all that it can.
            1.. if prefers_summary(view.region) && self.can_summarise() => used,
            wanted => wanted,
        };
        let count = plain.clone().count();
        let older = plain.clone().take(count.saturating_sub(1));
        let known = older.filter(|item| item.origin == Origin::Written || item.born < self.replies);
        (self.give_up(view, oldest(known.map(|item| (item.id, 0, 1)), 0, excess_items(view.region, count))))
            .or_else(|| self.thin_out(view, wanted))
            .or_else(|| Self::cut_items(view, plain, used.saturating_sub(view.budget_bytes)))
    }

    /// When the whole prompt is too large, regions give way before the conversation does.
    fn make_room(&self, size: Size) -> Option<Vec<Event>> {
        let room = self.room_bytes();
        let wanted = Some(excess(size.total_bytes(), room)).filter(|wanted| *wanted > 0)?;
        let thin_out = |kind: Option<RegionKind>, bytes| {
            let mut views = self.yielding().filter(|view| kind.is_none_or(|kind| view.region.kind == kind));
            views.find_map(|view| self.thin_out(view, bytes))
        };
        thin_out(Some(RegionKind::Clearable), usize::MAX)
            .or_else(|| thin_out(Some(RegionKind::Temporary), wanted))
            .or_else(|| self.can_summarise().then(|| thin_out(Some(RegionKind::Compacting), usize::MAX))?)
            .or_else(|| thin_out(None, excess(size.fixed_bytes, room / 4 * 3)))
    }

    fn fit_conversation(&self, size: Size) -> Option<Vec<Event>> {
        let view = self.view(CONVERSATION)?;
        let (used, limit) = (size.conversation_bytes, self.conversation_limit_bytes(size.fixed_bytes));
        let is_pressed = size.total_bytes() > self.room_bytes() && view.region.summarizable != Some(false);
        let summarises = self.can_summarise() && (prefers_summary(view.region) || is_pressed);
        let wanted = if summarises && used > limit { used - limit / 4 } else { excess(used, limit) };
        let items = excess_items(view.region, self.conversation.entries().skip(1).map(Entry::items).sum());
        let candidates = self.conversation.droppable().map(|(number, entry)| (*number, entry.bytes(), entry.items()));
        let chosen = oldest(candidates, wanted, items);
        if chosen.is_empty() {
            // Without room for its newest results, the model cannot work at all.
            if used > limit
                && let Some(events) = self.drop_kept_messages(false, self.room_bytes() / 2)
            {
                return Some(events);
            }
            let newest = self.conversation.last_exchange()?.results.iter().flatten();
            let max_bytes = cut_length(newest.map(|result| result.text.len()), used.saturating_sub(limit))?;
            return Some(vec![Event::ResultsCut { max_bytes }]);
        }
        if summarises {
            return Some(vec![self.summarise(view, chosen, None)]);
        }
        let text = format!("dropped {} to fit the context", counted(chosen.len(), "old message"));
        let notice = (wanted > 0).then_some(Event::Noticed { text });
        Some(notice.into_iter().chain([Event::ContextTrimmed { dropped: chosen }]).collect())
    }

    /// What the model has yet to read is cut, and summaries only after that.
    fn last_resort(&self, size: Size) -> Option<Vec<Event>> {
        let wanted = Some(size.total_bytes().saturating_sub(self.room_bytes())).filter(|wanted| *wanted > 0)?;
        let cut = |summaries: bool| {
            self.yielding().find_map(|view| {
                let items = view.prompted().filter(move |item| (item.origin == Origin::Summary) == summaries);
                Self::cut_items(view, items, wanted)
            })
        };
        let text = "a summary was shortened to fit the context; the journal has it whole".to_owned();
        (self.yielding().find_map(|view| self.thin_out(view, wanted)))
            .or_else(|| cut(false))
            .or_else(|| Some([vec![Event::Noticed { text }], cut(true)?].concat()))
            .or_else(|| {
                let kept: usize = self.conversation.kept_messages.iter().map(|message| message.text.len()).sum();
                self.drop_kept_messages(false, kept.saturating_sub(wanted))
            })
    }

    /// Brings the user's kept messages, or only those that a summary holds too, under `limit_bytes`. The longest go
    /// first: a rule is short, and what was pasted is long.
    fn drop_kept_messages(&self, only_summarised: bool, limit_bytes: usize) -> Option<Vec<Event>> {
        let kept = self.conversation.kept_messages.iter();
        let mut candidates: Vec<_> = kept.filter(|message| message.is_summarised || !only_summarised).collect();
        candidates.sort_by_key(|message| (!message.is_summarised, std::cmp::Reverse(message.text.len())));
        let used: usize = candidates.iter().map(|message| message.text.len()).sum();
        let sized = candidates.iter().map(|message| (message.number, message.text.len(), 0));
        let dropped = oldest(sized, used.saturating_sub(limit_bytes), 0);
        if dropped.is_empty() {
            return None;
        }
        let lost = candidates[..dropped.len()].iter().filter(|message| !message.is_summarised);
        let notice = |text: &str| format!("dropped your message \"{}\" to fit the context", excerpt(text, 60));
        let mut events: Vec<_> = lost.map(|message| Event::Noticed { text: notice(&message.text) }).collect();
        events.push(Event::KeptMessagesDropped { dropped });
        Some(events)
    }
}

fn key_bytes(item: &Item) -> usize {
    item.key.as_ref().map_or(0, String::len)
}
