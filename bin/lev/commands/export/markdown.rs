//! Writes a transcript as CommonMark.
//!
//! Invariant: every text that lev did not write stands in a code block or a code span that it cannot close. So it
//! cannot pass for a heading or an approval, load an image, or act on a terminal.

use std::fmt::Display;

use lev_client::transcript::{CompletedReply, Ending, StageUpdate, TranscriptUpdate, UsageUpdate, words_of};
use lev_protocol::text::inert;
use lev_protocol::{EndReason, Interaction, InteractionKind, PlanStep, RunSummary, Settlement, Usage};
use serde_json::json;

use super::record::{Call, Entry, Item, Record, Request};
use crate::commands::one_line;
use crate::watch::request::diffs;

/// More backticks than stand together anywhere in `text`.
fn backticks(text: &str, at_least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(at_least.max(longest + 1))
}

pub fn fenced(language: &str, text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    let fence = backticks(&text, 3);
    format!("{fence}{language}\n{}\n{fence}", inert(text.strip_suffix('\n').unwrap_or(&text)))
}

pub fn span(text: impl Display) -> String {
    let text = one_line(&inert(&text.to_string()));
    let fence = backticks(&text, 1);
    let gap = if text.is_empty() || text.contains('`') { " " } else { "" };
    format!("{fence}{gap}{text}{gap}{fence}")
}

/// The name that a value of one of lev's enums has in JSON.
fn word(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or_default().replace('_', " ")
}

pub fn time(at_ms: i64) -> impl Display {
    chrono::DateTime::from_timestamp_millis(at_ms).unwrap_or_default().format("%Y-%m-%d %H:%M:%S UTC")
}

fn tokens(usage: Usage, cost_usd: Option<f64>) -> String {
    let mut text = format!("{} tokens in", usage.prompt_tokens);
    if usage.cached_tokens > 0 {
        text += &format!(" ({} cached)", usage.cached_tokens);
    }
    text += &format!(", {} out", usage.completion_tokens);
    if let Some(cost) = cost_usd {
        text += &format!(", ${cost:.4}");
    }
    text
}

/// The list that stands under a run's heading.
fn facts(run: &RunSummary) -> String {
    let mut facts = vec![format!("- Agent: {}", span(&run.agent_name))];
    if let Some(parent) = &run.parent_run_id {
        facts.push(format!("- Parent: {}", span(parent)));
    }
    if let Some(model) = &run.model {
        facts.push(format!("- Model: {}", span(model)));
    }
    facts.push(format!("- Folder: {}", span(run.workdir.display())));
    facts.push(format!("- Started: {}", time(run.started_at.saturating_mul(1000))));
    facts.push(format!("- Status: {}", word(run.status)));
    facts.push(format!("- Usage: {}", tokens(run.usage, run.cost_usd)));
    facts.join("\n")
}

pub(super) fn render(record: &Record) -> String {
    let run = &record.run.summary;
    let mut page = Page::default();
    page.add(format!("# Run {}", span(&run.run_id)));
    page.add(facts(run));

    for Entry { at_ms, item } in &record.entries {
        match item {
            Item::ToolCall(call) => page.call(call),
            Item::Checkpoint(request) => {
                page.add("### Checkpoint");
                page.question(request);
                page.settlement(request);
            }
            Item::Event { update, .. } => page.update(*at_ms, update),
        }
    }

    if let Some(output) = &record.output {
        page.quote("## Output", output);
    }
    for artifact in run.final_output.iter().flat_map(|info| &info.artifacts) {
        page.add(format!("Artifact {}: {}", span(&artifact.name), span(artifact.path.display())));
    }
    page.blocks.join("\n\n") + "\n"
}

/// A Markdown document that is being written.
#[derive(Default)]
struct Page {
    blocks: Vec<String>,
}

impl Page {
    fn add(&mut self, block: impl Into<String>) {
        self.blocks.push(block.into());
    }

    fn verbatim(&mut self, text: &str) {
        self.add(fenced("text", text));
    }

    fn quote(&mut self, lead: impl Into<String>, text: &str) {
        self.add(lead);
        self.verbatim(text);
    }

    fn update(&mut self, at_ms: i64, update: &TranscriptUpdate) {
        match update {
            TranscriptUpdate::MessageQueued { prompt, .. } => {
                self.quote(format!("### User, {}", time(at_ms)), &prompt.text);
                for image in &prompt.images {
                    self.add(format!("With an image: {}", span(&image.media_type)));
                }
            }
            TranscriptUpdate::ReplyCompleted(reply) => self.reply(at_ms, reply),
            TranscriptUpdate::ReplyAbandoned { reason, .. } => {
                self.add(format!("A reply was given up: {}", span(reason)));
            }
            TranscriptUpdate::Stage(StageUpdate::Entered { stage }) => self.add(format!("## Stage {}", span(stage))),
            TranscriptUpdate::Stage(StageUpdate::RouteAnswered { text }) => {
                self.quote("Asked which stage comes next, the model said:", text);
            }
            TranscriptUpdate::Stage(StageUpdate::Left { to, condition }) => {
                self.add(format!("On to {} ({}).", span(to), span(condition)));
            }
            TranscriptUpdate::Summarised(summary) => {
                self.quote(format!("### Summary of {}", span(&summary.region)), &summary.text);
            }
            TranscriptUpdate::ChildSpawned { child, label } => {
                self.add(format!("Child {}: {}", span(child), span(label)));
            }
            TranscriptUpdate::StatusChanged { status, waiting_on } => {
                match waiting_on.as_ref().and_then(|waiting| waiting.detail.as_ref()) {
                    Some(why) => self.add(format!("The run was {status}: {}", span(why))),
                    None => self.add(format!("The run was {status}")),
                }
            }
            TranscriptUpdate::ModelChosen { model, .. } => self.add(format!("Model: {}", span(model))),
            TranscriptUpdate::ModeChanged(mode) => self.add(format!("Mode: {}", word(mode))),
            TranscriptUpdate::PlanUpdated(steps) => self.plan(steps),
            TranscriptUpdate::Notice(text) => self.add(format!("Notice: {}", span(text))),
            TranscriptUpdate::Usage(UsageUpdate::Tokens { call, cost_usd, .. }) => {
                self.add(format!("*{}*", tokens(*call, *cost_usd)));
            }
            TranscriptUpdate::TurnEnded(ending) => self.ending(ending),
            // The record holds none of these.
            TranscriptUpdate::MessageDelivered(_)
            | TranscriptUpdate::MessageRejected(_)
            | TranscriptUpdate::Text(_)
            | TranscriptUpdate::Call(_)
            | TranscriptUpdate::ChildCall(_)
            | TranscriptUpdate::RequestOpened(_)
            | TranscriptUpdate::RequestSettled { .. }
            | TranscriptUpdate::OutputSubmitted(_)
            | TranscriptUpdate::Milestone(_)
            | TranscriptUpdate::Usage(_) => {}
        }
    }

    fn reply(&mut self, at_ms: i64, reply: &CompletedReply) {
        self.add(format!("### Agent, {}", time(at_ms)));
        let has_thinking = !reply.thinking.is_empty();
        if has_thinking {
            self.quote("Thinking:", &reply.thinking);
        }
        if !reply.text.is_empty() {
            if has_thinking {
                self.add("Reply:");
            }
            self.verbatim(&reply.text);
        }
        if reply.is_cut {
            self.add("The reply was cut short.");
        }
    }

    fn plan(&mut self, steps: &[PlanStep]) {
        let mut plan = String::from("Plan:");
        for step in steps {
            plan += &format!("\n- {}: {}", word(step.status), span(&step.content));
        }
        self.add(plan);
    }

    fn ending(&mut self, ending: &Ending) {
        if ending.is_at_step_limit() {
            self.add(format!("**The run {}**", EndReason::AT_STEP_LIMIT));
            return;
        }
        self.add(format!("**The turn ended: {}** ({})", ending.status, word(ending.reason)));
        if let Some(error) = &ending.error {
            self.verbatim(error);
        }
    }

    fn call(&mut self, call: &Call) {
        self.add(format!("#### Call {}: {}", call.call.0, span(&call.tool)));
        if !call.arguments.is_null() {
            self.add(fenced("json", &format!("{:#}", call.arguments)));
        } else if let Some(preview) = &call.preview {
            self.verbatim(&preview.title);
        }
        if let Some(preview) = &call.preview
            && preview.has_changes()
        {
            self.add(fenced("diff", &diffs(preview)));
        }

        for request in &call.requests {
            // The approval of a call is about what stands above. One for a host or a project has only its question.
            if request.kind != InteractionKind::ToolApproval || call.call == Interaction::NO_CALL {
                self.question(request);
            }
            self.settlement(request);
        }

        match &call.result {
            Some(result) => self.quote(format!("Result ({}):", word(result.status)), &result.text),
            None => self.add("No result yet."),
        }
    }

    fn question(&mut self, request: &Request) {
        if let Some(body) = &request.body {
            self.verbatim(body);
        }
        let mut question = request.prompt.clone();
        for (index, option) in request.options.iter().enumerate() {
            question += &format!("\n{index}) {option}");
        }
        self.quote("Question:", &question);
    }

    fn settlement(&mut self, request: &Request) {
        let state = match &request.settlement {
            Some(settlement) => span(settlement),
            None => "still open".into(),
        };
        self.add(format!("**Request** {}: {state}", span(&request.id)));

        let Some(Settlement::Answered { answer, .. }) = &request.settlement else { return };
        if let Some(words) = words_of(answer, &request.options) {
            self.verbatim(words);
        }
    }
}

#[cfg(test)]
mod tests {
    use lev_protocol::text::acts_on_terminal;
    use proptest::prelude::*;
    use pulldown_cmark::{Event, Options, Parser};

    use super::*;

    /// The page's markup without its text, and the text of its code blocks.
    fn parsed(text: &str) -> (Vec<String>, String) {
        let page = format!("# A {} b\n\n{}\n\nEnd {}\n", span(text), fenced("text", text), span(text));
        assert!(!page.contains(acts_on_terminal), "{page:?}");
        let mut markup = Vec::new();
        let mut code = String::new();
        let mut is_code = false;
        for event in Parser::new_ext(&page, Options::all()) {
            match event {
                Event::Text(text) if is_code => code += &text,
                Event::Code(_) => markup.push("span".into()),
                event => {
                    is_code = matches!(event, Event::Start(pulldown_cmark::Tag::CodeBlock(_)));
                    markup.push(format!("{event:?}"));
                }
            }
        }
        (markup, code)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_text_leaves_its_fence(text in "(`{1,5}|~~~|\n|\r|\x1b| {1,4}|# |<b>|!\\[x]\\(y\\)|\\\\|é){0,12}x") {
            let (markup, code) = parsed(&text);
            prop_assert_eq!(markup, parsed("plain").0);
            prop_assert_eq!(code, format!("{}\n", inert(&text.replace("\r\n", "\n"))));
        }
    }
}
