//! Builds the prompt.
//!
//! Invariant: what changes least comes first: the stage's instructions, the regions from the calmest to the liveliest,
//! then the conversation, which grows only at its end. Nothing in it tells the time or counts calls.

use std::borrow::Cow;
use std::fmt::Write;

use lev_blueprint::tools::{self, SUBMIT_OUTPUT, ToolClass};
use lev_blueprint::{CONVERSATION, Mode, STAGE_INSTRUCTIONS, Volatility};
use lev_protocol::OutputSpec;

use crate::context::regions::{Origin, View};
use crate::{Entry, ModelChoice, Run};

const GAP_NOTE: &str = "[System] Earlier messages were removed to fit the context. Read again what you still need.";
const SUMMARY_NOTE: &str = "[System] The conversation since the first message, in summary:";
const KEPT_NOTE: &str = "[System] The user said earlier:";
const ROUTE_TOKENS: u64 = 256;
/// Asked for even when the prompt seems to fill the window, since its size is only an estimate.
const MIN_REPLY_TOKENS: u64 = 64;

pub struct ModelRequest<'a> {
    pub model: &'a ModelChoice,
    pub system: String,
    /// The start of `system` that is likely to be the same in the next call. A cache mark belongs there too.
    pub steady_bytes: usize,
    /// When false the tools are still sent, so that the cache holds, but the model is kept from calling them.
    pub may_call_tools: bool,
    /// In place of the blueprint's.
    pub temperature: Option<f64>,
    pub entries: Vec<Cow<'a, Entry>>,
    pub max_output_tokens: u64,
    /// How many replies and routes the model has given. A summary has no place among them.
    pub position: Option<u32>,
}

impl ModelRequest<'_> {
    /// Without the tools' definitions.
    pub fn estimate_tokens(&self) -> u64 {
        crate::context::window::tokens(
            self.system.len() + self.entries.iter().map(|entry| entry.bytes()).sum::<usize>(),
        )
    }
}

fn volatility(view: &View<'_>) -> Volatility {
    if view.items.iter().all(|item| item.origin == Origin::Seed) { Volatility::Stable } else { view.region.volatility }
}

impl Run {
    /// The request for the call that has just been started.
    pub fn model_request(&self) -> Option<ModelRequest<'_>> {
        if let Some(job) = &self.summary {
            return self.summary_request(job);
        }
        let model = self.model.as_ref()?;
        let prompt_tokens = self.gauge.last_estimate_tokens * self.per_mille() / 1000;
        let room = model.window_tokens.saturating_sub(prompt_tokens).max(MIN_REPLY_TOKENS);
        let is_brief = self.visit.routing.is_some_and(|routing| !routing.roomy);
        let (system, steady_bytes) = self.system_prompt();
        let note = |text| Cow::Owned(Entry::Note(text));
        let mut entries: Vec<_> = self.conversation.entries().map(Cow::Borrowed).collect();
        let after_task = entries.len().min(1);
        entries.splice(after_task..after_task, self.stand_ins().map(note));
        entries.extend(self.route_question().map(note));
        Some(ModelRequest {
            model,
            system,
            steady_bytes,
            may_call_tools: self.visit.routing.is_none(),
            temperature: self.visit.routing.map(|_| 0.0),
            entries,
            max_output_tokens: self
                .max_output_tokens()
                .min(if is_brief { ROUTE_TOKENS.min(room) } else { room })
                .max(1),
            position: Some(self.replies + self.routes),
        })
    }

    /// The notes that stand where entries have left the conversation.
    pub(crate) fn stand_ins(&self) -> impl Iterator<Item = String> {
        let summaries = self.regions.items(CONVERSATION).iter().map(|item| format!("{SUMMARY_NOTE}\n{}", item.text));
        let kept = self.conversation.kept_messages.iter().map(|message| format!("{KEPT_NOTE}\n{}", message.text));
        summaries.chain(kept).chain(self.conversation.has_gap.then(|| GAP_NOTE.to_owned()))
    }

    /// With no one there to answer, an unattended run is offered no questions.
    pub fn offered_tools(&self) -> impl Iterator<Item = &str> {
        let stage = self.stage();
        let needs_a_person = |tool: &String| tools::class_of(tool) == Some(ToolClass::Question);
        let offered =
            move |tool: &&String| !(self.launch.yolo && needs_a_person(tool)) || stage.required_tools.contains(tool);
        let foreign = self.mcp_tools.iter().filter(|tool| stage.offers_mcp_tool(tool)).map(|tool| &tool.name);
        let listed = stage.available_tools.iter().filter(offered).chain(foreign).map(String::as_str);
        let own = listed.chain(self.caller_wants_output().then_some(SUBMIT_OUTPUT));
        let own = own
            .filter(|tool| *tool != tools::DELEGATE || self.class_of(tool).is_none() || !self.delegates().is_empty());
        own.filter(|tool| !self.is_client_tool(tool) && !self.is_withheld(tool))
            .chain(self.client_tools().iter().map(|tool| &*tool.name))
    }

    /// The `--output-*` flags ask for a submission from an agent that makes none, so its last stage has to.
    pub(crate) fn caller_wants_output(&self) -> bool {
        !self.launch.output.is_empty()
            && !self.blueprint.stages.values().any(|stage| stage.offers(SUBMIT_OUTPUT))
            && self.blueprint.may_end_at(self.stage_index)
    }

    pub fn output_spec(&self) -> OutputSpec {
        self.launch.output.over(&self.stage().output.over(&self.blueprint.agent.output))
    }

    pub(crate) fn max_output_tokens(&self) -> u64 {
        let own = self.model.as_ref().map_or(0, |model| model.max_output_tokens);
        let budget_of = |name: &str| Some(self.any_view(name)?.region.budget_tokens(self.window_of(name)));
        let table = &self.stage().model;
        let wished = table.max_output_tokens(self.window_tokens(), budget_of).unwrap_or(own);
        // Whoever writes a count knows their model. A share of a large window can be more than any model writes.
        let is_share = table.parameters.get("max_output_tokens").is_some_and(serde_json::Value::is_string);
        if is_share && self.model().is_some_and(|model| !model.is_output_limit_guessed) {
            wished.min(own)
        } else {
            wished
        }
    }

    /// The part of the system prompt that stays the same throughout a visit.
    pub(crate) fn instructions(&self) -> String {
        let stage = self.stage();
        let split = if stage.mode == Mode::FanOut { stage.split_prompt.trim() } else { "" };
        let folder = format!("The working folder is {}.", self.launch.workdir.display());
        let parts = [stage.system_prompt.trim(), split, &self.output_instructions(), &self.region_list(), &folder];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
    }

    fn output_instructions(&self) -> String {
        if !self.stage().offers(SUBMIT_OUTPUT) && !self.caller_wants_output() {
            return String::new();
        }
        let OutputSpec { format, instructions, example, schema, artifacts } = self.output_spec();
        let artifacts = artifacts.into_iter().flatten().map(|wanted| {
            let need = if wanted.required { "Required" } else { "Optional" };
            let kind = wanted.media_type.map(|kind| format!(" ({kind})")).unwrap_or_default();
            format!("{need} artifact `{}`{kind}. {}", wanted.name, wanted.description).trim_end().to_owned()
        });
        let lines = [
            self.requires_output().then(|| "Hand in your result with submit_output.".to_owned()),
            format.map(|format| format!("The output's format is {format}.")),
            instructions.map(|text| text.trim().to_owned()),
            schema.map(|schema| format!("The output must fit this JSON Schema: {schema}")),
            example.map(|text| format!("An example of an output:\n{}", text.trim())),
        ];
        lines.into_iter().flatten().chain(artifacts).collect::<Vec<_>>().join("\n")
    }

    /// An empty region is not in the prompt, so a model that can write to one is told their names.
    fn region_list(&self) -> String {
        let stage = self.stage();
        if !stage.available_tools.iter().any(|tool| tool.starts_with("context_") || tool.starts_with("todo_")) {
            return String::new();
        }
        let writable =
            self.blueprint.layout(stage).filter(|(name, _)| ![CONVERSATION, STAGE_INSTRUCTIONS].contains(name));
        let names: Vec<_> = writable.map(|(name, region)| format!("{name} ({})", region.kind.as_str())).collect();
        format!("Your context regions, shown below when they hold something: {}.", names.join(", "))
    }

    /// The text, and the length of its steady start.
    pub(crate) fn system_prompt(&self) -> (String, usize) {
        let mut system = self.instructions();
        let mut steady_bytes = system.len();
        let mut views: Vec<_> = self.views().collect();
        views.sort_by_key(volatility);
        for view in views {
            let _ = writeln!(system, "\n\n## {}", view.name);
            if view.region.describe_in_prompt && !view.region.description.is_empty() {
                let _ = writeln!(system, "({})", view.region.description.trim());
            }
            system.push_str(&view.render(view.prompted()));
            if volatility(&view) == Volatility::Stable {
                steady_bytes = system.len();
            }
        }
        (system, steady_bytes)
    }
}
