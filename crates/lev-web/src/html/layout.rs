//! The frame around every page.

use axum::response::Html;
use maud::{DOCTYPE, Markup, html};

use crate::assets::versioned;
use crate::live::Status;
use crate::overview::{Daemon, Overview};

pub const MAIN_ID: &str = "main";
const VIEWPORT: &str = "width=device-width, initial-scale=1, viewport-fit=cover, interactive-widget=resizes-content";

/// A part of the console that the navigation leads to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Inbox,
    Runs,
    NewRun,
    Schedules,
    Usage,
    Devices,
}

/// Each section with its address, its name and the path of its icon.
const NAVIGATION: [(Section, &str, &str, &str); 6] = [
    (Section::Inbox, "/", "Inbox", "M3 13l3-8h12l3 8v6H3zM3 13h5l2 3h4l2-3h5"),
    (Section::Runs, "/runs", "Runs", "M4 6h16M7 6v12h3M7 12h3M13 12h7M13 18h7"),
    (Section::NewRun, "/new", "New run", "M12 5v14M5 12h14"),
    (Section::Schedules, "/schedules", "Schedules", "M12 3a9 9 0 100 18 9 9 0 000-18M12 7v5l3 3"),
    (Section::Usage, "/usage", "Usage", "M5 20v-7M12 20V4M19 20V9"),
    (Section::Devices, "/devices", "Devices", "M7 3h10v18H7zM11 17h2"),
];

pub struct View {
    pub title: String,
    section: Option<Section>,
    main: Markup,
    /// Where the page's stream is to start.
    pub cursor: Option<u64>,
}

impl View {
    pub fn new(title: impl Into<String>, section: Option<Section>, main: Markup) -> Self {
        Self { title: title.into(), section, main, cursor: None }
    }
}

pub fn main(view: &View) -> Markup {
    html! { main id=(MAIN_ID) tabindex="-1" { (view.main) } }
}

/// A page for a device that is signed in.
pub fn whole(view: &View, status: &Status) -> Html<String> {
    let title = match status.count {
        0 => view.title.clone(),
        count => format!("({count}) {}", view.title),
    };
    let body = html! {
        body data-live data-title=(view.title) data-cursor=[view.cursor] {
            a.skip href={ "#" (MAIN_ID) } { "Skip to the content" }
            header.top {
                span.brand { img src="/icon.svg" alt="" width="24" height="24"; "lev" }
                (navigation(view.section, status.count))
            }
            div #banner role="status" {}
            (main(view))
            div #toast role="status" {}
            dialog #dialog aria-labelledby="question" {}
            template #confirm { (question("", html! {}, html! { button.primary type="button" data-yes {} })) }
        }
    };
    document(&title, body)
}

/// A page with no navigation, which tells nothing of the runs.
pub fn bare(view: &View) -> Html<String> {
    document(&view.title, html! { body.bare { (main(view)) } })
}

/// The content of a dialog.
pub fn question(question: &str, details: Markup, answers: Markup) -> Markup {
    html! {
        h2 #question { (super::words::Text(question)) }
        (details)
        div.buttons data-guard {
            button type="button" data-close autofocus { "Close" }
            (answers)
        }
    }
}

/// What stands where there is nothing to show.
pub fn empty(heading: &str, explanation: Markup) -> Markup {
    html! { div.empty { h2 { (heading) } (explanation) } }
}

pub fn loading(what: &str) -> Markup {
    html! { p.loading { "Loading " (what) "…" } }
}

/// What stands for the runs while they have never been listed.
pub fn until_loaded(overview: &Overview) -> Option<Markup> {
    match overview.daemon {
        _ if overview.is_loaded => None,
        Daemon::Loading | Daemon::Connected => Some(loading("the runs")),
        Daemon::Gone => {
            let explanation = html! { p { "Start it with " code { "lev daemon start" } ", or by starting a run." } };
            Some(empty("The daemon is not running", explanation))
        }
    }
}

fn navigation(current: Option<Section>, count: usize) -> Markup {
    html! {
        nav aria-label="Sections" {
            @for (section, address, name, icon) in NAVIGATION {
                a href=(address) aria-current=[(current == Some(section)).then_some("page")] {
                    svg viewBox="0 0 24 24" aria-hidden="true" { path d=(icon) {} }
                    span { (name) }
                    @if section == Section::Inbox { span #count hidden[count == 0] { (count) } }
                }
            }
        }
    }
}

fn document(title: &str, body: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content=(VIEWPORT);
                meta name="theme-color" media="(prefers-color-scheme: light)" content="#ffffff";
                meta name="theme-color" media="(prefers-color-scheme: dark)" content="#181c22";
                title { (title) " · lev" }
                link rel="icon" href="/icon.svg";
                link rel="apple-touch-icon" href="/icon-192.png";
                link rel="manifest" href="/manifest.json";
                link rel="stylesheet" href=(versioned("/console.css"));
                // Only the script can send a form, so nothing is drawn before it has come.
                script type="module" blocking="render" src=(versioned("/script/main.js")) {}
            }
            (body)
        }
    };
    Html(page.into_string())
}
