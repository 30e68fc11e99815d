//! Renders the entries of a transcript. What is long or slow to render is an entry's body, which is fetched by itself.

use std::time::{Duration, Instant};

use lev_client::transcript::{CommandText, Ending};
use lev_protocol::terminal_text::TerminalText;
use lev_protocol::text::excerpt;
use lev_protocol::{CallResult, CallStatus, EndReason, RunId, pages};
use maud::{Markup, PreEscaped, html};

use super::diff::{self, Look};
use super::highlight::Highlighter;
use super::layout::loading;
use super::markdown;
use super::words::{Text, sentence, time};
use crate::run_log::{Call, Content, Delivery, Entry, Reply};

const MAX_ENTRIES_AT_ONCE: usize = 100;
const MAX_BYTES_AT_ONCE: usize = 512 << 10;
const COLOURING_TIME: Duration = Duration::from_secs(2);
const TITLE_CHARS: usize = 200;

/// The last of these entries, after a place for the ones before them.
pub fn last_of(run: &RunId, entries: &[std::sync::Arc<Entry>]) -> Markup {
    let mut rendered = Vec::new();
    let mut bytes = 0;
    for shown in entries.iter().rev().take(MAX_ENTRIES_AT_ONCE) {
        let html = entry(run, shown);
        bytes += html.0.len();
        rendered.push(html.0);
        if bytes > MAX_BYTES_AT_ONCE {
            break;
        }
    }
    let first = entries.len() - rendered.len();
    rendered.reverse();
    html! {
        @if first > 0 {
            div.earlier data-src={ (address_of(run, &entries[first])) "/earlier" } data-replace {
                (loading("earlier steps"))
            }
        }
        div.batch { (PreEscaped(rendered.concat())) }
    }
}

pub fn entry(run: &RunId, entry: &Entry) -> Markup {
    let body_address = format!("{}/body?at={}", address_of(run, entry), entry.changed_seq);
    let (class, content) = match &entry.content {
        Content::Message { prompt, delivery } => {
            let content = html! {
                p.speaker {
                    "You " (time(entry.at_ms))
                    @match delivery {
                        Delivery::Queued => span.badge.paused { "Queued" },
                        Delivery::Rejected => span.badge.failed { "Not delivered" },
                        Delivery::Delivered => {}
                    }
                }
                div.typed { (Text(&prompt.text)) }
                (images(run, entry, prompt.images.len()))
            };
            ("message", content)
        }
        Content::Reply(shown) => ("reply", reply(shown, &body_address)),
        Content::Call(shown) => ("call", call(shown, &body_address)),
        Content::Answer { question, outcome } => ("notice", html! { (Text(question)) " — " (Text(outcome)) }),
        Content::Submission(_) => {
            ("result", html! { p.speaker { "Result" } div.prose data-src=(body_address) { (loading("it")) } })
        }
        Content::Summary { region, .. } => {
            let content = html! {
                details {
                    summary { "Summarised " (Text(region)) " to make room" }
                    div.prose data-src=(body_address) { (loading("it")) }
                }
            };
            ("notice", content)
        }
        Content::Child { run, label } => ("notice", html! { "Started " a href=(pages::run(run)) { (Text(label)) } }),
        Content::Notice(text) => ("notice", html! { (Text(text)) }),
        Content::Setback(text) => ("notice setback", html! { (Text(text)) }),
        Content::Ending(ended) => ("ending", html! { span { (ending(ended)) " · " (time(entry.at_ms)) } }),
    };
    html! { div class={ "entry " (class) } id=(entry.id) { (content) } }
}

/// An entry in full, with its code coloured.
pub fn body(run: &RunId, entry: &Entry) -> Markup {
    let deadline = Instant::now() + COLOURING_TIME;
    match &entry.content {
        Content::Submission(submission) if submission.is_json => code(&submission.text, "json", deadline),
        Content::Submission(submission) => markdown::render(&submission.text, Some(deadline)),
        Content::Reply(Reply { text, .. }) | Content::Summary { text, .. } => markdown::render(text, Some(deadline)),
        Content::Call(shown) => {
            let image_count = shown.result.as_ref().map_or(0, |result| result.images.len());
            html! { (call_body(shown, deadline)) (images(run, entry, image_count)) }
        }
        _ => html! {},
    }
}

fn address_of(run: &RunId, entry: &Entry) -> String {
    format!("{}/entries/{}", pages::run(run), entry.id)
}

fn images(run: &RunId, entry: &Entry, count: usize) -> Markup {
    html! {
        @for number in 0..count {
            @let address = format!("{}/images/{number}", address_of(run, entry));
            a.picture href=(address) { img src=(address) alt={ "Image " (number + 1) } loading="lazy"; }
        }
    }
}

fn reply(reply: &Reply, body_address: &str) -> Markup {
    let wants_colour = reply.is_complete && markdown::has_code(&reply.text);
    html! {
        @if !reply.thinking.is_empty() {
            details.thinking { summary { "Thinking" } div.typed { (Text(&reply.thinking)) } }
        }
        @if !reply.text.is_empty() {
            div.prose data-src=[wants_colour.then_some(body_address)] { (markdown::render(&reply.text, None)) }
        }
        @if reply.is_cut { p.quiet { "This reply was cut short." } }
    }
}

fn call(shown: &Call, body_address: &str) -> Markup {
    let (class, word) = match shown.result.as_deref() {
        Some(result) => outcome(result),
        None if shown.has_started => ("working", "Running".into()),
        None => ("paused", "Waiting".into()),
    };
    html! {
        details {
            summary {
                span.tool { (Text(&excerpt(&shown.call.tool, TITLE_CHARS))) }
                span.title { (Text(&excerpt(shown.call.title().unwrap_or_default(), TITLE_CHARS))) }
                span class={ "badge " (class) } { (word) }
            }
            div.body data-src=(body_address) { (loading("the call")) }
        }
        @if !shown.output.is_empty() { pre.tail { span { (Text(&as_on_screen(&shown.output))) } } }
    }
}

fn as_on_screen(output: &str) -> String {
    let mut screen = TerminalText::default();
    let mut text = screen.push(output.as_bytes());
    text.extend(screen.finish());
    String::from_utf8_lossy(&text).into_owned()
}

fn outcome(result: &CallResult) -> (&'static str, String) {
    match (result.status, result.exit_code) {
        (CallStatus::Completed | CallStatus::Failed, Some(code)) if code != 0 => ("failed", format!("Exit {code}")),
        (CallStatus::Completed, _) => ("done", "Done".into()),
        (CallStatus::Failed, _) => ("failed", "Failed".into()),
        (CallStatus::Denied, _) => ("failed", "Denied".into()),
        (CallStatus::Cancelled, _) => ("cancelled", "Cancelled".into()),
        (CallStatus::OutcomeUnknown, _) => ("paused", "Outcome unknown".into()),
    }
}

fn call_body(shown: &Call, deadline: Instant) -> Markup {
    let call = &shown.call;
    let changes = call.preview.as_ref().map(|preview| preview.headed_changes()).unwrap_or_default();
    html! {
        @if call.is_command() {
            (code(call.title().unwrap_or_default(), "sh", deadline))
        } @else if !changes.is_empty() {
            @for (heading, change) in changes {
                @if let Some(heading) = heading { p.path { (Text(&heading)) } }
                (diff::of_change(change, &Look::Coloured(Highlighter::for_file(&change.path, deadline))))
            }
        } @else if let Some(arguments) = call.arguments() {
            (code(&format!("{arguments:#}"), "json", deadline))
        }
        @if let Some(result) = &shown.result {
            @if call.is_command() {
                @let CommandText { ending, output } = CommandText::of(result);
                @if !output.is_empty() { pre.output tabindex="0" { span { (Text(output)) } } }
                p.quiet { (Text(ending)) }
            } @else {
                pre.output tabindex="0" { span { (Text(result.unmarked())) } }
            }
        }
    }
}

fn code(text: &str, language: &str, deadline: Instant) -> Markup {
    html! { pre tabindex="0" { code { (Highlighter::for_language(language, deadline).block(text)) } } }
}

fn ending(ending: &Ending) -> Markup {
    let words = match ending.reason {
        EndReason::Done => "Turn finished",
        EndReason::MaxIterations => "Stopped at the step limit",
        EndReason::MaxTokens => "Stopped at the model's output limit",
        EndReason::Refusal => "The model refused",
        EndReason::Cancelled => "Cancelled",
        EndReason::Failed => "Failed",
    };
    html! {
        (words)
        @if let Some(error) = &ending.error { ": " span.setback { (Text(&sentence(error))) } }
    }
}
