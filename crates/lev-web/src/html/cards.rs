//! Renders what waits for a person, with the forms that answer it.
//!
//! Invariant: a card that can approve shows the whole request, to the letter.

use lev_client::transcript::ForcedPause;
use lev_protocol::{CallKind, Grant, Interaction, InteractionKind, Limit, RunId, Scope, pages};
use maud::{Markup, html};

use super::diff::{self, Look};
use super::words::{Exact, Text, project_of, sentence, time, title_of};
use crate::overview::{Item, OpenRequest, Overview};

/// The most cards on one page. The others follow as these are answered.
const MAX_CARDS: usize = 50;
/// A request with more HTML than this is answered on its own page.
const MAX_LISTED_BYTES: usize = 100_000;

/// `on_page_of` is the run whose page this is, which its own cards need not name.
pub fn list(items: &[Item], overview: &Overview, on_page_of: Option<&RunId>) -> Markup {
    html! {
        div.cards #cards {
            @for item in items.iter().take(MAX_CARDS) {
                @let origin = if on_page_of == Some(item.run()) { html! {} } else { origin(item.run(), overview) };
                @match item {
                    Item::Request(open) if content(open).0.len() > MAX_LISTED_BYTES => (long_request(open, &origin)),
                    Item::Request(open) => (request(open, &origin)),
                    Item::Pause(forced) => (pause(forced, &origin)),
                }
            }
        }
        @if items.len() > MAX_CARDS { p.quiet { (items.len() - MAX_CARDS) " more wait behind these." } }
    }
}

/// The line that says whose request it is.
pub fn origin(run: &RunId, overview: &Overview) -> Markup {
    html! {
        p.origin {
            @match overview.run(run) {
                Some(known) => { span.project { (project_of(known)) } a href=(pages::run(run)) { (title_of(known)) } }
                None => a href=(pages::run(run)) { (run) },
            }
        }
    }
}

pub fn request(open: &OpenRequest, origin: &Markup) -> Markup {
    let request = &open.request;
    html! {
        article.card id={ "request-" (request.id) } data-guard {
            (origin)
            (heading(request))
            (content(open))
            @if let Some(at_ms) = request.expires_at_ms { p.quiet { "It closes unanswered " (time(at_ms)) "." } }
            form method="post" action=(pages::request(&request.id)) data-draft={ "request-" (request.id) } {
                (answers(request))
            }
        }
    }
}

fn long_request(open: &OpenRequest, origin: &Markup) -> Markup {
    html! {
        article.card id={ "request-" (open.request.id) } data-guard {
            (origin)
            (heading(&open.request))
            p { "This request is too long for the list." }
            div.buttons { a.button.primary href=(pages::request(&open.request.id)) { "Read and answer it" } }
        }
    }
}

fn heading(request: &Interaction) -> Markup {
    let is_approval = request.kind == InteractionKind::ToolApproval;
    html! {
        h2 {
            (Exact(&request.subject()))
            @if is_approval { "?" }
            @if is_approval && request.has_call() { " " span.tool { (Exact(&request.tool)) } }
        }
    }
}

fn content(open: &OpenRequest) -> &Markup {
    open.rendered.get_or_init(|| match open.request.kind {
        InteractionKind::ToolApproval => approval(&open.request),
        _ => question(&open.request),
    })
}

fn approval(request: &Interaction) -> Markup {
    let preview = &request.preview;
    let changes = preview.headed_changes();
    html! {
        @if preview.kind == CallKind::Execute {
            (exact_lines(&preview.title))
        } @else if !changes.is_empty() {
            @for (heading, change) in changes {
                @if let Some(heading) = heading { h3.path { (Exact(&heading)) } }
                (diff::of_change(change, &Look::Exact))
            }
        } @else if request.host().is_none() {
            // A title may be short of what the call does, and the arguments are not.
            (exact_lines(&format!("{:#}", request.arguments)))
        }
        @if let Some(caution) = &request.caution { p.caution { (Exact(&sentence(caution))) } }
        @for path in &request.outside {
            p.caution { "Outside the workdir: " code { (Exact(&path.to_string_lossy())) } }
        }
    }
}

/// Each line has a block of its own, so that one that wraps cannot pass for two, nor two for one.
fn exact_lines(text: &str) -> Markup {
    let text = text.strip_suffix('\n').unwrap_or(text);
    html! { div.exact { @for line in text.split('\n') { code { (Exact(line)) } } } }
}

fn question(request: &Interaction) -> Markup {
    let body = request.body.as_deref().unwrap_or_default();
    let is_in_text_area = request.kind == InteractionKind::EditText;
    html! {
        // The body is shown as its source, because rendering would hide comments and unused link targets.
        @if !is_in_text_area && !body.trim().is_empty() {
            div.document { (Text(body)) }
        }
        p.prompt { (Text(&request.prompt)) }
    }
}

fn answers(request: &Interaction) -> Markup {
    let (approve, deny) = match request.kind {
        InteractionKind::Confirm => ("Yes", "No"),
        InteractionKind::ToolApproval if request.is_about_trust() => ("Trust it", "Do not trust it"),
        InteractionKind::ToolApproval => ("Approve", "Deny"),
        _ if request.is_checkpoint() && request.optional => ("Approve", "Skip"),
        _ if request.is_checkpoint() => ("Approve", "Stop the run"),
        InteractionKind::EditText => ("Keep it as it was", "Decline"),
        _ => ("Approve", "Decline"),
    };
    let takes_text = matches!(request.kind, InteractionKind::FreeText | InteractionKind::EditText);
    let is_edit = request.kind == InteractionKind::EditText;
    html! {
        @if request.kind == InteractionKind::MultipleChoice {
            div.options {
                @for (index, option) in request.options.iter().enumerate() {
                    button name="choice" value=(index) { (Text(option)) }
                }
            }
        }
        @if takes_text {
            label {
                @if is_edit { "The text" } @else { "Your answer" }
                textarea name="text" rows=(if is_edit { 12 } else { 2 }) data-sends="text" {
                    // A browser drops the first line break of a text area.
                    @if is_edit { "\n" (request.body.as_deref().unwrap_or_default()) }
                }
            }
        }
        div.buttons {
            @if takes_text { button.primary name="answer" value="text" { "Send" } }
            @if !request.scopes().is_empty() { button.primary[!takes_text] name="answer" value="once" { (approve) } }
            button.danger name="answer" value="deny" { (deny) }
        }
        (wider_approvals(request))
        details {
            summary {
                @if request.is_checkpoint() { "Send it back with what to change" } @else { "Refuse, and say why" }
            }
            label { "For the agent" textarea name="feedback" rows="2" data-sends="deny_with_reason" {} }
            div.buttons { button.danger name="answer" value="deny_with_reason" { "Refuse and send" } }
        }
    }
}

fn wider_approvals(request: &Interaction) -> Markup {
    let grants: Vec<_> = request.grants.iter().map(Grant::to_string).collect();
    let always = if request.host().is_some() { "Always, in every project" } else { "Always, in this project" };
    html! {
        @if request.scopes().len() > 1 {
            details {
                summary { "Approve, and do not ask again" }
                p { "From then on this allows: " span.grants { (Exact(&grants.join(", "))) } }
                div.buttons {
                    @for scope in request.scopes() {
                        @match scope {
                            Scope::Once => {}
                            Scope::Stage => button name="answer" value="stage" { "For this stage" },
                            Scope::Run => button name="answer" value="run" { "For this run" },
                            Scope::Always => button name="answer" value="always" { (always) },
                        }
                    }
                }
            }
        }
    }
}

fn pause(pause: &ForcedPause, origin: &Markup) -> Markup {
    let address = pages::run(&pause.run);
    html! {
        article.card id={ "pause-" (pause.run) } data-guard {
            (origin)
            h2 { "This run " (pause.cause()) }
            @if let Some(detail) = &pause.waiting.detail { p.prompt { (Text(&sentence(detail))) } }
            @if let Some(at_ms) = pause.waiting.until_ms { p.quiet { "lev tries again " (time(at_ms)) "." } }
            form method="post" action={ (address) "/resume" } data-draft={ "pause-" (pause.run) } {
                @if let Some(limit) = pause.waiting.limit {
                    p.quiet { "Give a new total, for this run and all below it." }
                    (limit_field(limit, true))
                }
                div.buttons {
                    button.primary { @if pause.is_at_budget() { "Raise and resume" } @else { "Resume" } }
                    button.danger formaction={ (address) "/cancel" } formnovalidate
                        data-confirm="Cancel this run, and all below it?" { "Cancel the run" }
                }
            }
        }
    }
}

pub fn limit_field(limit: Limit, is_required: bool) -> Markup {
    let (name, label, example, keyboard) = match limit {
        Limit::Cost => ("max_cost", "Dollars", "2.50", "decimal"),
        Limit::Tokens => ("max_tokens", "Tokens", "500000", "numeric"),
        Limit::Time => ("max_time", "Working time", "90m", "text"),
    };
    html! {
        label {
            (label)
            input name=(name) placeholder={ "such as " (example) } inputmode=(keyboard) required[is_required];
        }
    }
}
