//! Writes a transcript as CommonMark.
//!
//! Invariant: every text that lev did not write stands in a code block or a code span that it cannot close. So it
//! cannot pass for a heading or an approval, load an image, or act on a terminal.

use std::fmt::Display;

use lev_protocol::text::inert;
use lev_protocol::{Answer, EndReason, EventKind, InteractionKind, Settlement, Usage};
use serde_json::{Value, json};

use super::record::{Call, Entry, Item, Record, Request};
use crate::commands::one_line;
use crate::watch::request::diff;

/// More backticks than stand together anywhere in `text`.
fn backticks(text: &str, at_least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(at_least.max(longest + 1))
}

fn fenced(language: &str, text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    let fence = backticks(&text, 3);
    format!("{fence}{language}\n{}\n{fence}", inert(text.strip_suffix('\n').unwrap_or(&text)))
}

fn span(text: impl Display) -> String {
    let text = one_line(&inert(&text.to_string()));
    let fence = backticks(&text, 1);
    let gap = if text.is_empty() || text.contains('`') { " " } else { "" };
    format!("{fence}{gap}{text}{gap}{fence}")
}

/// The name that a value of one of lev's enums has in JSON.
fn word(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or_default().replace('_', " ")
}

fn time(at_ms: i64) -> impl Display {
    chrono::DateTime::from_timestamp_millis(at_ms).unwrap_or_default().format("%Y-%m-%d %H:%M:%S UTC")
}

fn tokens(usage: Usage, cost_usd: Option<f64>) -> String {
    let cached = if usage.cached_tokens > 0 { format!(" ({} cached)", usage.cached_tokens) } else { String::new() };
    let cost = cost_usd.map(|cost| format!(", ${cost:.4}")).unwrap_or_default();
    format!("{} tokens in{cached}, {} out{cost}", usage.prompt_tokens, usage.completion_tokens)
}

pub fn render(Record { run, entries, output }: &Record) -> String {
    let run = &run.summary;
    let facts = [
        ("Agent", Some(span(&run.agent_name))),
        ("Parent", run.parent_run_id.as_ref().map(span)),
        ("Model", run.model.as_ref().map(span)),
        ("Folder", Some(span(run.workdir.display()))),
        ("Started", Some(time(run.started_at.saturating_mul(1000)).to_string())),
        ("Status", Some(word(run.status))),
        ("Usage", Some(tokens(run.usage, run.cost_usd))),
    ];
    let facts: Vec<_> = facts.into_iter().filter_map(|(name, fact)| Some(format!("- {name}: {}", fact?))).collect();
    let mut page = Page(vec![format!("# Run {}", span(&run.run_id)), facts.join("\n")]);
    for Entry { at_ms, item } in entries {
        match item {
            Item::ToolCall(call) => page.call(call),
            Item::Checkpoint(request) => {
                page.add("### Checkpoint");
                page.request(request, true);
            }
            Item::Event(event) => page.event(*at_ms, event),
        }
    }
    if let Some(output) = output {
        page.quote("## Output", output);
    }
    for artifact in run.final_output.iter().flat_map(|info| &info.artifacts) {
        page.add(format!("Artifact {}: {}", span(&artifact.name), span(artifact.path.display())));
    }
    page.0.join("\n\n") + "\n"
}

/// Its blocks.
struct Page(Vec<String>);

impl Page {
    fn add(&mut self, block: impl Into<String>) {
        self.0.push(block.into());
    }

    fn quote(&mut self, lead: impl Into<String>, text: &str) {
        self.0.extend([lead.into(), fenced("text", text)]);
    }

    fn event(&mut self, at_ms: i64, event: &EventKind) {
        match event {
            EventKind::MessageQueued { prompt, .. } => {
                self.quote(format!("### User, {}", time(at_ms)), &prompt.text);
                self.0.extend(prompt.images.iter().map(|image| format!("With an image: {}", span(&image.media_type))));
            }
            EventKind::ReplyCompleted { text, thinking, cut, .. } => {
                self.add(format!("### Agent, {}", time(at_ms)));
                if !thinking.is_empty() {
                    self.quote("Thinking:", thinking);
                    self.0.extend((!text.is_empty()).then(|| "Reply:".into()));
                }
                self.0.extend((!text.is_empty()).then(|| fenced("text", text)));
                self.0.extend(cut.then(|| "The reply was cut short.".into()));
            }
            EventKind::StageEntered { stage, .. } => self.add(format!("## Stage {}", span(stage))),
            EventKind::RouteAnswered { text } => self.quote("Asked which stage comes next, the model said:", text),
            EventKind::StageLeft { to, condition, .. } => {
                self.add(format!("On to {} ({}).", span(to), span(condition)))
            }
            EventKind::Summarised { region, text } => self.quote(format!("### Summary of {}", span(region)), text),
            EventKind::ModelChosen { model, .. } => self.add(format!("Model: {}", span(model))),
            EventKind::ModeChanged { mode } => self.add(format!("Mode: {}", word(mode))),
            EventKind::PlanUpdated { steps } => {
                let steps = steps.iter().map(|step| format!("- {}: {}", word(step.status), span(&step.content)));
                self.add(["Plan:".into()].into_iter().chain(steps).collect::<Vec<_>>().join("\n"));
            }
            EventKind::ChildSpawned { child, label, .. } => self.add(format!("Child {}: {}", span(child), span(label))),
            EventKind::ReplyAbandoned { reason, .. } => self.add(format!("A reply was given up: {}", span(reason))),
            EventKind::TokensUsed { call, cost_usd, .. } => self.add(format!("*{}*", tokens(*call, *cost_usd))),
            EventKind::Notice { text } => self.add(format!("Notice: {}", span(text))),
            EventKind::StatusChanged { status, waiting_on } => {
                let why = waiting_on.iter().filter_map(|it| Some(format!(": {}", span(it.detail.as_ref()?))));
                self.add(format!("The run was {status}{}", why.collect::<String>()));
            }
            EventKind::Completed { reason: EndReason::MaxIterations, .. } => {
                self.add(format!("**The run {}**", EndReason::AT_STEP_LIMIT));
            }
            EventKind::Completed { status, reason, error } => {
                self.add(format!("**The turn ended: {status}** ({})", word(reason)));
                self.0.extend(error.iter().map(|error| fenced("text", error)));
            }
            // The record holds none of these.
            EventKind::Spawned { .. }
            | EventKind::MessageDelivered { .. }
            | EventKind::ReplyStarted { .. }
            | EventKind::TextDelta(_)
            | EventKind::ThinkingDelta(_)
            | EventKind::ContextUsed { .. }
            | EventKind::ToolCallProposed { .. }
            | EventKind::ToolCallStarted { .. }
            | EventKind::ToolCallOutput { .. }
            | EventKind::ToolCallFinished { .. }
            | EventKind::InteractionOpened { .. }
            | EventKind::InteractionSettled { .. }
            | EventKind::Deleted
            | EventKind::Unknown => {}
        }
    }

    fn call(&mut self, call: &Call) {
        self.add(format!("#### Call {}: {}", call.call.0, span(&call.tool)));
        match &call.arguments {
            Value::Null => self.0.extend(call.preview.iter().map(|preview| fenced("text", &preview.title))),
            arguments => self.add(fenced("json", &format!("{arguments:#}"))),
        }
        self.0.extend(call.preview.iter().filter_map(|it| Some(fenced("diff", &diff(it.change.as_ref()?)))));
        for request in &call.requests {
            self.request(request, request.kind != InteractionKind::ToolApproval);
        }
        match &call.result {
            Some(result) => self.quote(format!("Result ({}):", word(result.status)), &result.text),
            None => self.add("No result yet."),
        }
    }

    fn request(&mut self, request: &Request, is_question: bool) {
        if is_question {
            self.0.extend(request.body.iter().map(|body| fenced("text", body)));
            let options = request.options.iter().enumerate().map(|(index, option)| format!("\n{index}) {option}"));
            self.quote("Question:", &(request.prompt.clone() + options.collect::<String>().as_str()));
        }
        let lead = format!("**Request** {}:", span(&request.id));
        self.add(format!("{lead} {}", request.settlement.as_ref().map_or("still open".into(), span)));
        if let Some(Settlement::Answered { answer, .. }) = &request.settlement {
            let words = match answer {
                Answer::Approve { .. } | Answer::Result { .. } => None,
                Answer::Deny { feedback, .. } => feedback.as_ref(),
                Answer::Choice { index } => request.options.get(*index),
                Answer::Text { text } => Some(text),
            };
            self.0.extend(words.map(|words| fenced("text", words)));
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
        let (mut markup, mut code, mut is_code) = (Vec::new(), String::new(), false);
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
