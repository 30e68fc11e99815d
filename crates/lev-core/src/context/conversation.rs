//! The messages that the model sees, in a form that belongs to no provider.
//!
//! Invariant: a reply and the results of its calls are one entry, so they stay or leave together.

use lev_protocol::text::excerpt;
use lev_protocol::{CallId, CallResult, Prompt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// What an image costs, in the bytes of text that would cost as much.
const IMAGE_BYTES: usize = 6400;
/// The markup around one message.
const ENVELOPE_BYTES: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// In the order in which the model wrote them.
    pub parts: Vec<Part>,
    pub stop: Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Finished,
    MaxTokens,
    Refusal,
    /// The provider broke off a long turn and wants the conversation sent again.
    Unfinished,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Text(String),
    Thinking {
        text: String,
        signature: Option<String>,
    },
    /// Reasoning that only its provider can read. It goes back unchanged.
    Sealed(serde_json::Value),
    Call(ToolCall),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// Given by the run when the reply arrives.
    pub id: CallId,
    /// The id on the wire. The run replaces one that is empty or already in use.
    pub wire_id: String,
    pub tool: String,
    /// As written, which may not be JSON.
    pub arguments: String,
    /// Signed data that travels with the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sealed: Option<serde_json::Value>,
}

impl ToolCall {
    /// The arguments as JSON, or as a string when they are not.
    pub fn arguments_value(&self) -> serde_json::Value {
        serde_json::from_str(&self.arguments).unwrap_or_else(|_| self.arguments.as_str().into())
    }

    /// The arguments, or what to tell the model about them.
    pub fn fields(&self) -> Result<Map<String, Value>, String> {
        let written = || excerpt(&self.arguments, 200);
        match serde_json::from_str(&self.arguments) {
            Ok(Value::Object(fields)) => Ok(fields),
            Ok(_) => Err(format!("the arguments must be a JSON object, and you sent: {}", written())),
            Err(error) => Err(format!("the arguments are not valid JSON ({error}); you sent: {}", written())),
        }
    }

    /// The arguments as a `T`, or what to tell the model about them.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        let bad = |error: serde_json::Error| format!("bad arguments: {}", excerpt(&error.to_string(), 300));
        serde_json::from_value(Value::Object(self.fields()?)).map_err(bad)
    }
}

impl Reply {
    pub fn estimate_tokens(&self) -> u64 {
        let calls: usize = self.calls().map(|call| call.tool.len() + call.arguments.len()).sum();
        crate::context::window::tokens(self.text().len() + self.thinking().len() + calls)
    }

    pub fn text(&self) -> String {
        self.parts.iter().filter_map(|part| if let Part::Text(text) = part { Some(&**text) } else { None }).collect()
    }

    pub fn thinking(&self) -> String {
        self.parts
            .iter()
            .filter_map(|part| if let Part::Thinking { text, .. } = part { Some(&**text) } else { None })
            .collect()
    }

    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(|part| if let Part::Call(call) = part { Some(call) } else { None })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    /// `provider/model`. Reasoning goes back only to the model that wrote it.
    pub author: String,
    pub reply: Reply,
    /// One for each call, in the calls' order. All are present by the next model call.
    pub results: Vec<Option<CallResult>>,
}

impl Exchange {
    pub fn answered_calls(&self) -> impl Iterator<Item = (&ToolCall, &CallResult)> {
        self.reply.calls().zip(&self.results).filter_map(|(call, result)| Some((call, result.as_ref()?)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    User(Prompt),
    /// From lev itself. It is sent in the user's role.
    Note(String),
    Exchange(Exchange),
}

impl Entry {
    pub(crate) fn bytes(&self) -> usize {
        let content = match self {
            Self::User(prompt) => prompt.text.len() + prompt.images.len() * IMAGE_BYTES,
            Self::Note(text) => text.len(),
            Self::Exchange(exchange) => {
                let parts = exchange.reply.parts.iter().map(|part| match part {
                    Part::Text(text) | Part::Thinking { text, .. } => text.len(),
                    Part::Sealed(_) => 0,
                    Part::Call(call) => call.tool.len() + call.arguments.len() + ENVELOPE_BYTES,
                });
                parts.sum::<usize>() + self.result_bytes()
            }
        };
        content + self.items() * ENVELOPE_BYTES
    }

    pub(crate) fn result_bytes(&self) -> usize {
        self.exchange().map_or(0, |exchange| exchange.results.iter().flatten().map(|result| result.text.len()).sum())
    }

    /// The number of chat messages that it makes.
    pub(crate) fn items(&self) -> usize {
        1 + self.exchange().map_or(0, |exchange| exchange.results.len())
    }

    pub fn exchange(&self) -> Option<&Exchange> {
        if let Self::Exchange(exchange) = self { Some(exchange) } else { None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Conversation {
    /// Each with its number. The first is the task.
    entries: Vec<(u32, Entry)>,
    added: u32,
    /// The number of the first entry of this turn.
    turn_start: u32,
    /// Entries were dropped with no summary in their place.
    pub has_gap: bool,
    /// What the user said in entries that have left, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_messages: Vec<KeptMessage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeptMessage {
    pub number: u32,
    pub text: String,
    /// A summary has taken it in, though not word for word.
    pub is_summarised: bool,
}

impl Conversation {
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.entries.iter().map(|(_, entry)| entry)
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

    pub fn forget_turn(&mut self) {
        let kept = self.entries.iter().take_while(|(number, _)| *number < self.turn_start).count();
        self.entries.truncate(kept);
        self.has_gap &= kept > 1;
    }

    /// Takes out the last reply if a call of it has no result.
    pub fn forget_open_exchange(&mut self) {
        self.entries.retain(|(_, entry)| entry.exchange().is_none_or(|it| it.results.iter().all(Option::is_some)));
    }

    pub fn last_exchange(&self) -> Option<&Exchange> {
        self.entries().rev().find_map(Entry::exchange)
    }

    fn exchanges_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut Exchange> {
        self.entries.iter_mut().filter_map(|(_, entry)| if let Entry::Exchange(it) = entry { Some(it) } else { None })
    }

    /// The place for the result of a call of the last reply.
    pub fn result_mut(&mut self, call: CallId) -> Option<(&ToolCall, &mut Option<CallResult>)> {
        let Exchange { reply, results, .. } = self.exchanges_mut().next_back()?;
        reply.calls().zip(results).find(|(requested, _)| requested.id == call)
    }

    fn newest_exchange(&self) -> u32 {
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

    /// `dropped` is in order.
    pub fn drop_entries(&mut self, dropped: &[u32]) {
        self.entries.retain(|(number, _)| dropped.binary_search(number).is_err());
        self.drop_signatures();
    }

    /// For entries that are about to leave.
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

    /// The size of all images as they are sent.
    pub fn image_data_bytes(&self) -> Option<usize> {
        let prompts = self.entries().filter_map(|entry| if let Entry::User(it) = entry { Some(it) } else { None });
        prompts.flat_map(|prompt| &prompt.images).map(|image| image.data.len()).reduce(|all, one| all + one)
    }

    pub fn drop_newest_images(&mut self) {
        for (_, entry) in self.entries.iter_mut().rev() {
            if let Entry::User(prompt) = entry
                && !prompt.images.is_empty()
            {
                prompt.images.clear();
                prompt.text.push_str("\n[System] The provider refused an image here, so you cannot see it.");
                break;
            }
        }
        self.drop_signatures();
    }

    pub fn cut_results(&mut self, max_bytes: usize) {
        let results = self.exchanges_mut().next_back().into_iter().flat_map(|it| it.results.iter_mut().flatten());
        results.for_each(|result| crate::context::window::cut(&mut result.text, max_bytes));
    }

    pub fn has_signatures(&self) -> bool {
        let mut parts = self.entries().filter_map(Entry::exchange).flat_map(|exchange| &exchange.reply.parts);
        parts.any(is_signed)
    }

    /// A signature covers the prompt that came before it, so it is void once that prompt changes.
    pub fn drop_signatures(&mut self) {
        for exchange in self.exchanges_mut() {
            exchange.reply.parts.retain(|part| !is_signed(part));
        }
    }
}

fn is_signed(part: &Part) -> bool {
    matches!(part, Part::Sealed(_) | Part::Thinking { signature: Some(_), .. })
}
