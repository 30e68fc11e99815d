//! Builds the prompt, and keeps it inside the model's window.
//!
//! Invariant: from one call to the next the prompt only grows at its end, unless it had to be trimmed. Trimming
//! takes more than it must, so that the provider's cache is lost rarely.

use std::fmt::Write;

use lev_blueprint::tools::{self, ToolClass};
use lev_blueprint::{CONVERSATION, Region, Strategy};
use lev_protocol::text::counted;

use crate::{Entry, Event, ModelChoice, Run};

const BYTES_PER_TOKEN: u64 = 4;
/// The most of one tool result that the model sees, however large its window.
const MAX_RESULT_BYTES: usize = 100_000;
/// A result is never cut shorter than this.
const MIN_RESULT_BYTES: usize = 256;
/// The most that the note about a cut adds to a result.
const CUT_NOTE_BYTES: usize = 100;

pub struct ModelRequest<'a> {
    pub model: &'a ModelChoice,
    pub system: String,
    /// The start of `system` that is likely to be the same in the next call. A cache mark belongs there too.
    pub steady_bytes: usize,
    /// When false the tools are still sent, so that the cache holds, but the model is kept from calling them.
    pub may_call_tools: bool,
    /// In place of the blueprint's.
    pub temperature: Option<f64>,
    pub entries: Vec<&'a Entry>,
    pub max_output_tokens: u64,
    /// How many replies the run has had.
    pub replies: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Size {
    /// The system prompt and the tools.
    fixed_bytes: usize,
    conversation_bytes: usize,
}

impl Size {
    pub fn estimate_tokens(self) -> u64 {
        tokens(self.fixed_bytes + self.conversation_bytes)
    }
}

fn tokens(bytes: usize) -> u64 {
    (bytes as u64).div_ceil(BYTES_PER_TOKEN)
}

fn bytes(tokens: u64) -> usize {
    usize::try_from(tokens.saturating_mul(BYTES_PER_TOKEN)).unwrap_or(usize::MAX)
}

impl Run {
    /// The request for the call that has just been started.
    pub fn model_request(&self) -> Option<ModelRequest<'_>> {
        let model = self.model.as_ref()?;
        let prompt_tokens = self.gauge.last_estimate_tokens * self.per_mille() / 1000;
        let room = model.window_tokens.saturating_sub(prompt_tokens).max(self.reserved_tokens());
        Some(ModelRequest {
            model,
            system: self.system_prompt(),
            steady_bytes: 0,
            may_call_tools: true,
            temperature: None,
            entries: self.conversation.entries().collect(),
            max_output_tokens: self.max_output_tokens().min(room).max(1),
            replies: self.replies,
        })
    }

    /// With no one there to answer, an unattended run is offered no questions.
    pub fn offered_tools(&self) -> impl Iterator<Item = &str> {
        let stage = self.stage();
        let needs_a_person = |tool: &String| tools::class_of(tool) == Some(ToolClass::Question);
        let offered =
            move |tool: &&String| !(self.launch.yolo && needs_a_person(tool)) || stage.required_tools.contains(tool);
        stage
            .available_tools
            .iter()
            .filter(offered)
            .chain(self.mcp_tools.iter().map(|tool| &tool.name))
            .map(String::as_str)
    }

    /// The most of one tool result that the model is shown.
    pub fn max_result_bytes(&self) -> usize {
        (self.conversation_limit_bytes(0) / 3).clamp(4 * MIN_RESULT_BYTES, MAX_RESULT_BYTES)
    }

    pub(crate) fn window_tokens(&self) -> u64 {
        self.model.as_ref().map_or(0, |model| model.window_tokens)
    }

    fn max_output_tokens(&self) -> u64 {
        let own = self.model.as_ref().map_or(0, |model| model.max_output_tokens);
        self.stage().model.max_output_tokens(self.window_tokens(), |_| None).unwrap_or(own)
    }

    /// The part of the window that is kept free for the reply.
    fn reserved_tokens(&self) -> u64 {
        self.max_output_tokens().min(self.window_tokens() / 4)
    }

    /// Never below 1,000: a provider that counts less may have truncated the prompt.
    fn per_mille(&self) -> u64 {
        self.gauge.per_mille.clamp(1000, 4000)
    }

    fn system_prompt(&self) -> String {
        let mut system = self.stage().system_prompt.trim().to_owned();
        let _ = write!(system, "\n\nThe working folder is {}.", self.launch.workdir.display());
        let declared = self.blueprint.context.regions.iter();
        let mut filled: Vec<_> = declared.filter_map(|(name, it)| Some((name, it, self.regions.get(name)?))).collect();
        filled.sort_by_key(|(_, region, _)| region.volatility);
        for (name, region, text) in filled {
            let fits = text.floor_char_boundary(bytes(region.budget_tokens(self.window_tokens())));
            let _ = write!(system, "\n\n## {name}\n{}", text[..fits].trim_end());
            if fits < text.len() {
                let _ = write!(system, "\n[the last {} bytes did not fit]", text.len() - fits);
            }
        }
        system.trim_start().to_owned()
    }

    pub(crate) fn measure(&self, tool_bytes: usize) -> Size {
        Size {
            fixed_bytes: self.system_prompt().len() + tool_bytes,
            conversation_bytes: self.conversation.entries().map(Entry::bytes).sum(),
        }
    }

    fn window_region(&self) -> Option<&Region> {
        self.blueprint.context.regions.get(CONVERSATION)
    }

    fn conversation_limit_bytes(&self, fixed_bytes: usize) -> usize {
        let window = (self.window_tokens() - self.reserved_tokens()).saturating_mul(1000) / self.per_mille();
        let window = bytes(window.min(self.gauge.narrowed_tokens.unwrap_or(u64::MAX)));
        // The task has a region of its own, so it does not count against the conversation's budget.
        let task = self.conversation.entries().next().map_or(0, Entry::bytes);
        let budget = self.window_region().map(|region| bytes(region.budget_tokens(self.window_tokens())));
        window.saturating_sub(fixed_bytes).min(budget.map_or(usize::MAX, |budget| budget.saturating_add(task)))
    }

    /// The bytes that trimming could free, if it went as far as it can.
    fn spare_bytes(&self) -> usize {
        let droppable: usize = self.conversation.droppable().map(|(_, entry)| entry.bytes()).sum();
        let newest = self.conversation.last_exchange().into_iter().flat_map(|it| it.results.iter().flatten());
        droppable
            + newest.map(|result| result.text.len().saturating_sub(MIN_RESULT_BYTES + CUT_NOTE_BYTES)).sum::<usize>()
    }

    /// A smaller limit after an overflow, or `None` if the prompt cannot get smaller.
    pub(crate) fn narrowed_estimate(&self) -> Option<u64> {
        (self.spare_bytes() > 0).then_some(self.gauge.last_estimate_tokens * 3 / 4)
    }

    /// The next events that bring the prompt toward its limits, or none when it is as near as it can get.
    pub(crate) fn shrink(&self, size: Size) -> Result<Vec<Event>, String> {
        let least = size.estimate_tokens().saturating_sub(tokens(self.spare_bytes()));
        if least > self.window_tokens() {
            return Err(format!(
                "the prompt needs about {least} tokens and the model's window is {}; send less, or set \
                 max_context_tokens under [model_capabilities] if the window is larger",
                self.window_tokens()
            ));
        }
        let limit = self.conversation_limit_bytes(size.fixed_bytes);
        let excess_bytes = if size.conversation_bytes > limit { size.conversation_bytes - limit / 4 * 3 } else { 0 };
        let dropped = self.oldest_entries(excess_bytes, self.excess_items());
        if !dropped.is_empty() {
            let mut events = Vec::new();
            if excess_bytes > 0 {
                let text = format!("dropped {} to fit the context", counted(dropped.len(), "old message"));
                events.push(Event::Noticed { text });
            }
            events.push(Event::ContextTrimmed { dropped });
            return Ok(events);
        }
        Ok(self.cut_newest_results(size.conversation_bytes.saturating_sub(limit)).into_iter().collect())
    }

    fn excess_items(&self) -> usize {
        let Some(region) = self.window_region() else { return 0 };
        let items = self.conversation.entries().skip(1).map(Entry::items).sum::<usize>();
        let excess = items.saturating_sub(region.max_items.unwrap_or(10));
        let slack = match region.strategy {
            Strategy::PerItem => 0,
            Strategy::Bulk | Strategy::Compact => region.overflow.unwrap_or(10),
        };
        if excess > slack { excess } else { 0 }
    }

    fn oldest_entries(&self, mut bytes: usize, mut items: usize) -> Vec<u32> {
        let mut dropped = Vec::new();
        for (number, entry) in self.conversation.droppable() {
            if bytes == 0 && items == 0 {
                break;
            }
            bytes = bytes.saturating_sub(entry.bytes());
            items = items.saturating_sub(entry.items());
            dropped.push(*number);
        }
        dropped
    }

    fn cut_newest_results(&self, excess_bytes: usize) -> Option<Event> {
        let newest = self.conversation.last_exchange().filter(|_| excess_bytes > 0)?;
        let sizes = || newest.results.iter().flatten().map(|result| result.text.len());
        let share = sizes().sum::<usize>().saturating_sub(excess_bytes).checked_div(newest.results.len())?;
        let max_bytes = share.saturating_sub(CUT_NOTE_BYTES).max(MIN_RESULT_BYTES);
        sizes().any(|size| size > max_bytes + CUT_NOTE_BYTES).then_some(Event::ResultsCut { max_bytes })
    }
}
