//! The conversation: its entries in order, and which of them may leave to make room.

use lev_protocol::{CallId, CallResult, Image};
use serde::{Deserialize, Serialize};

use super::size::cut;
use crate::{Entry, Exchange, Part, ToolCall};

/// What the user, lev and the model have said, as far as it is still in the prompt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Conversation {
    /// Each entry with its number. The first is the task.
    entries: Vec<(u32, Entry)>,
    /// How many entries there have been, which is the number of the next.
    added: u32,
    /// The number of the first entry of this turn.
    turn_start: u32,
    /// Entries were dropped with no summary in their place.
    pub(super) has_gap: bool,
    /// What the user said in entries that have left, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) kept_messages: Vec<KeptMessage>,
}

/// A message of the user's whose entry has left the conversation, and which the model is still shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct KeptMessage {
    pub number: u32,
    pub text: String,
    /// A summary has taken it in, though not word for word.
    pub is_summarised: bool,
}

impl Conversation {
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.entries.iter().map(|(_, entry)| entry)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// An estimate of what all the entries add to a prompt.
    pub fn bytes(&self) -> usize {
        self.entries().map(Entry::bytes).sum()
    }

    /// The size of the first message, which never leaves.
    pub fn task_bytes(&self) -> usize {
        self.entries().next().map_or(0, Entry::bytes)
    }

    pub fn kept_bytes(&self) -> usize {
        self.kept_messages.iter().map(|message| message.text.len()).sum()
    }

    /// The sizes of the results in the last exchange.
    pub fn newest_result_sizes(&self) -> Vec<usize> {
        let Some(exchange) = self.last_exchange() else { return Vec::new() };
        exchange.results.iter().flatten().map(|result| result.text.len()).collect()
    }

    pub fn numbered(&self) -> &[(u32, Entry)] {
        &self.entries
    }

    pub fn next_number(&self) -> u32 {
        self.added
    }

    pub fn push(&mut self, entry: Entry) {
        self.entries.push((self.added, entry));
        self.added += 1;
    }

    pub fn start_turn(&mut self) {
        self.turn_start = self.added;
    }

    /// Takes out all that this turn has added.
    pub fn forget_turn(&mut self) {
        let kept = self.entries.iter().take_while(|(number, _)| *number < self.turn_start).count();
        self.entries.truncate(kept);
        if kept <= 1 {
            self.has_gap = false;
        }
    }

    /// Takes out the last reply if a call of it has no result.
    pub fn forget_open_exchange(&mut self) {
        self.entries
            .retain(|(_, entry)| entry.exchange().is_none_or(|exchange| exchange.results.iter().all(Option::is_some)));
    }

    pub fn last_exchange(&self) -> Option<&Exchange> {
        self.entries().rev().find_map(Entry::exchange)
    }

    fn exchanges_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut Exchange> {
        self.entries
            .iter_mut()
            .filter_map(|(_, entry)| if let Entry::Exchange(exchange) = entry { Some(exchange) } else { None })
    }

    /// Every result so far, with its call.
    pub fn results_mut(&mut self) -> impl Iterator<Item = (&ToolCall, &mut CallResult)> {
        let places = self.exchanges_mut().flat_map(|Exchange { reply, results, .. }| reply.calls().zip(results));
        places.filter_map(|(call, place)| Some((call, place.as_mut()?)))
    }

    /// The place for the result of a call of the last reply.
    pub fn result_mut(&mut self, call: CallId) -> Option<(&ToolCall, &mut Option<CallResult>)> {
        let Exchange { reply, results, .. } = self.exchanges_mut().next_back()?;
        reply.calls().zip(results).find(|(requested, _)| requested.id == call)
    }

    pub fn has_entry(&self, number: u32) -> bool {
        self.entries.binary_search_by_key(&number, |(number, _)| *number).is_ok()
    }

    pub(super) fn newest_exchange(&self) -> u32 {
        self.entries.iter().rfind(|(_, entry)| entry.exchange().is_some()).map_or(0, |(number, _)| *number)
    }

    /// What a summary or an edge may take, oldest first. The task, what the user said in this turn and notes that the
    /// model has yet to read stay.
    pub fn settled(&self) -> impl Iterator<Item = &(u32, Entry)> {
        let newest = self.newest_exchange();
        self.entries.iter().skip(1).filter(move |(number, entry)| match entry {
            Entry::User(_) => *number < self.turn_start,
            Entry::Note(_) => *number < newest.max(self.turn_start),
            Entry::Exchange(_) => true,
        })
    }

    /// What may leave to make room: all that is settled but this turn's newest exchange.
    pub fn droppable(&self) -> impl Iterator<Item = &(u32, Entry)> {
        let kept_from = self.newest_exchange().max(self.turn_start);
        self.settled().filter(move |(number, _)| *number < kept_from)
    }

    /// Takes out the entries with these numbers, which must be in order.
    pub fn drop_entries(&mut self, dropped: &[u32]) {
        self.entries.retain(|(number, _)| dropped.binary_search(number).is_err());
    }

    /// Keeps what the user said in the entries that are about to leave.
    pub fn keep_user_messages(&mut self, leaving: &[u32], is_summarised: bool) {
        for (number, entry) in self.entries.iter().filter(|(number, _)| leaving.binary_search(number).is_ok()) {
            if let Entry::User(prompt) = entry {
                self.kept_messages.retain(|kept| kept.text != prompt.text);
                self.kept_messages.push(KeptMessage { number: *number, text: prompt.text.clone(), is_summarised });
            }
        }
    }

    pub fn drop_kept_messages(&mut self, dropped: &[u32]) {
        self.kept_messages.retain(|kept| !dropped.contains(&kept.number));
        self.drop_signatures();
    }

    /// The images in the user's messages and in results.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.entries().flat_map(|entry| match entry {
            Entry::User(prompt) => prompt.images.iter().collect(),
            Entry::Note(_) => Vec::new(),
            Entry::Exchange(exchange) => exchange.results.iter().flatten().flat_map(|result| &result.images).collect(),
        })
    }

    /// The size of all images as they are sent, or `None` if there are none.
    pub fn image_data_bytes(&self) -> Option<usize> {
        self.images().map(|image| image.data.len()).reduce(|sum, bytes| sum + bytes)
    }

    /// The newest entry that has images loses them.
    pub fn drop_newest_images(&mut self) {
        for (_, entry) in self.entries.iter_mut().rev() {
            let mut holders = match entry {
                Entry::User(prompt) => vec![(&mut prompt.text, &mut prompt.images)],
                Entry::Note(_) => Vec::new(),
                Entry::Exchange(exchange) => {
                    exchange.results.iter_mut().flatten().map(|result| (&mut result.text, &mut result.images)).collect()
                }
            };
            holders.retain(|(_, images)| !images.is_empty());
            if holders.is_empty() {
                continue;
            }
            for (text, images) in holders {
                images.clear();
                text.push_str("\n[System] The provider refused an image here, so you cannot see it.");
            }
            break;
        }
        self.drop_signatures();
    }

    pub fn cut_results(&mut self, max_bytes: usize) {
        let Some(newest) = self.exchanges_mut().next_back() else { return };
        for result in newest.results.iter_mut().flatten() {
            cut(&mut result.text, max_bytes);
        }
    }

    pub fn has_signatures(&self) -> bool {
        let mut parts = self.entries().filter_map(Entry::exchange).flat_map(|exchange| &exchange.reply.parts);
        parts.any(Part::is_signed)
    }

    /// A signature covers the prompt that came before it, so it is void once that prompt changes.
    pub fn drop_signatures(&mut self) {
        for exchange in self.exchanges_mut() {
            exchange.reply.drop_signatures();
        }
    }
}
