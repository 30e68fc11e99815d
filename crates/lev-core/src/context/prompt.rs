//! Builds the prompt.
//!
//! Invariant: between trims, each request of a visit begins with the one before it. What changes least comes first: the
//! stage's instructions, the regions from the calmest to the liveliest, the circumstances, and then the conversation.

use std::borrow::Cow;

use lev_blueprint::tools::SUBMIT_OUTPUT;
use lev_blueprint::{CONVERSATION, Mode, STAGE_INSTRUCTIONS, Volatility};

use super::paragraphs;
use super::regions::{Origin, RegionView};
use super::size::tokens;
use crate::stages::Routing;
use crate::{Entry, ModelChoice, Run};

const GAP_NOTE: &str = "[System] Earlier messages were removed to fit the context. Read again what you still need.";
const SUMMARY_NOTE: &str = "[System] The conversation since the first message, in summary:";
const KEPT_NOTE: &str = "[System] The user said earlier:";
/// How long the first answer to the question for a route may be.
const ROUTE_TOKENS: u64 = 256;
/// Asked for even when the prompt seems to fill the window, since its size is only an estimate.
const MIN_REPLY_TOKENS: u64 = 64;

/// What a model is to be sent, in a form that belongs to no provider.
pub struct ModelRequest<'a> {
    pub model: &'a ModelChoice,
    pub system: String,
    /// The start of `system` that is likely to outlast a trim, and to be the same in other runs. A cache mark belongs there too.
    pub steady_bytes: usize,
    /// When false the tools are still sent, so that the cache holds, but the model is kept from calling them.
    pub may_call_tools: bool,
    /// A temperature to use in place of the blueprint's.
    pub temperature: Option<f64>,
    /// How hard the model is to think, such as `low`, in place of what the blueprint says.
    pub effort: Option<&'a str>,
    pub entries: Vec<Cow<'a, Entry>>,
    pub max_output_tokens: u64,
    /// How many replies and routes the model has given. A summary has no place among them.
    pub position: Option<u32>,
}

impl ModelRequest<'_> {
    /// The prompt's size, without the tools' definitions.
    pub fn estimate_tokens(&self) -> u64 {
        tokens(self.system.len() + self.entries.iter().map(|entry| entry.bytes()).sum::<usize>())
    }
}

/// The system prompt of one call.
pub(super) struct SystemPrompt {
    pub text: String,
    /// The length of its start that is likely to outlast a trim.
    pub steady_bytes: usize,
}

/// How often a region is likely to change. One that has only its seed has not changed so far.
fn volatility(view: &RegionView<'_>) -> Volatility {
    if view.items.iter().all(|item| item.origin == Origin::Seed) { Volatility::Stable } else { view.region.volatility }
}

impl Run {
    /// The request for the call that has just been started.
    pub fn model_request(&self) -> Option<ModelRequest<'_>> {
        if let Some(job) = self.context().summary() {
            return self.summary_request(job);
        }
        let model = self.models().current()?;
        let routing = self.stages().routing();

        let prompt_tokens = self.context().calibration.last_prompt_tokens();
        let free_tokens = model.window_tokens.saturating_sub(prompt_tokens).max(MIN_REPLY_TOKENS);
        let mut max_output_tokens = self.max_output_tokens().min(free_tokens);
        if routing == Some(Routing::Brief) {
            max_output_tokens = max_output_tokens.min(ROUTE_TOKENS);
        }

        let system = self.system_prompt();
        Some(ModelRequest {
            model,
            system: system.text,
            steady_bytes: system.steady_bytes,
            may_call_tools: routing.is_none(),
            temperature: if routing.is_some() { Some(0.0) } else { None },
            effort: self.launch().effort.as_deref(),
            entries: self.prompt_entries(),
            max_output_tokens: max_output_tokens.max(1),
            position: Some(self.context().replies + self.stages().routes_answered()),
        })
    }

    /// The task, what stands in for the entries that have left, the other entries, and any question for a route.
    fn prompt_entries(&self) -> Vec<Cow<'_, Entry>> {
        let note = |text| Cow::Owned(Entry::Note(text));
        let mut stored = self.context().conversation.entries().map(Cow::Borrowed);
        let mut entries = Vec::new();
        entries.extend(stored.next());
        entries.extend(self.stand_ins().into_iter().map(note));
        entries.extend(stored);
        entries.extend(self.route_question().map(note));
        entries
    }

    /// The notes that stand where entries have left the conversation.
    pub(super) fn stand_ins(&self) -> Vec<String> {
        let context = self.context();
        let mut notes = Vec::new();
        for summary in context.regions.items(CONVERSATION) {
            notes.push(format!("{SUMMARY_NOTE}\n{}", summary.text));
        }
        for message in &context.conversation.kept_messages {
            notes.push(format!("{KEPT_NOTE}\n{}", message.text));
        }
        notes.extend(self.restored_texts());
        if !context.progress.is_empty() {
            notes.push(context.progress.clone());
        }
        if context.conversation.has_gap {
            notes.push(GAP_NOTE.to_owned());
        }
        notes
    }

    /// How long a reply may be, before the prompt's size is known.
    pub(super) fn max_output_tokens(&self) -> u64 {
        let model = self.models().current();
        let of_model = model.map_or(0, |model| model.max_output_tokens);
        let budget_of = |name: &str| Some(self.any_view(name)?.region.budget_tokens(self.window_of(name)));
        let table = &self.stage().model;
        let wished = table.max_output_tokens(self.models().window_tokens(), budget_of).unwrap_or(of_model);

        // Whoever writes a count knows their model. A share of a large window can be more than any model writes.
        let is_share = table.parameters.get("max_output_tokens").is_some_and(serde_json::Value::is_string);
        let is_limit_known = model.is_some_and(|model| !model.is_output_limit_guessed);
        if is_share && is_limit_known { wished.min(of_model) } else { wished }
    }

    /// The part of the system prompt that stays the same throughout a visit.
    pub(crate) fn instructions(&self) -> String {
        let stage = self.stage();
        let split = if stage.mode == Mode::FanOut { stage.split_prompt.trim() } else { "" };
        let folder = format!("The working folder is {}.", self.launch().workdir.display());
        let output = self.output_instructions();
        paragraphs(&[stage.system_prompt.trim(), split, &output, &self.region_list(), &folder])
    }

    fn output_instructions(&self) -> String {
        if !self.stage().offers(SUBMIT_OUTPUT) && !self.caller_wants_output() {
            return String::new();
        }
        let spec = self.output_spec();
        let mut lines = Vec::new();
        if self.requires_output() {
            lines.push("Hand in your result with submit_output.".to_owned());
        }
        if let Some(format) = spec.format {
            lines.push(format!("The output's format is {format}."));
        }
        if let Some(instructions) = spec.instructions {
            lines.push(instructions.trim().to_owned());
        }
        if let Some(schema) = spec.schema {
            lines.push(format!("The output must fit this JSON Schema: {schema}"));
        }
        if let Some(example) = spec.example {
            lines.push(format!("An example of an output:\n{}", example.trim()));
        }
        for artifact in spec.artifacts.unwrap_or_default() {
            let need = if artifact.required { "Required" } else { "Optional" };
            let kind = artifact.media_type.map(|kind| format!(" ({kind})")).unwrap_or_default();
            let line = format!("{need} artifact `{}`{kind}. {}", artifact.name, artifact.description);
            lines.push(line.trim_end().to_owned());
        }
        lines.join("\n")
    }

    /// An empty region is not in the prompt, so a model that can write to one is told their names.
    fn region_list(&self) -> String {
        let stage = self.stage();
        if !stage.available_tools.iter().any(|tool| self.resolve(tool).uses_regions()) {
            return String::new();
        }
        let writable =
            self.blueprint().layout(stage).filter(|(name, _)| ![CONVERSATION, STAGE_INSTRUCTIONS].contains(name));
        let names: Vec<_> = writable.map(|(name, region)| format!("{name} ({})", region.kind.as_str())).collect();
        format!("Your context regions, shown below when they hold something: {}.", names.join(", "))
    }

    pub(super) fn system_prompt(&self) -> SystemPrompt {
        let mut text = self.instructions();
        let mut steady_bytes = text.len();
        let (regions, facts) = self.context().shown();
        let mut views: Vec<_> = self.prompted_views_of(regions).collect();
        views.sort_by_key(volatility);
        for view in views {
            text += &format!("\n\n## {}\n", view.name);
            if view.region.describe_in_prompt && !view.region.description.is_empty() {
                text += &format!("({})\n", view.region.description.trim());
            }
            text += &view.render(view.prompted());
            if volatility(&view) == Volatility::Stable {
                steady_bytes = text.len();
            }
        }
        if !facts.is_empty() {
            text += &format!("\n\n## Circumstances\n{}", facts.join("\n"));
        }
        SystemPrompt { text, steady_bytes }
    }
}
