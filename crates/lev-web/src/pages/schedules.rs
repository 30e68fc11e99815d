//! The schedules, with their last firings.

use std::collections::HashSet;
use std::time::Duration;

use axum::response::Response;
use lev_client::project_name;
use lev_protocol::{Firing, FiringOutcome, RunId, Schedule, ScheduleStatus, Schedules, pages};
use maud::{Markup, html};

use crate::app::Visit;
use crate::html::layout::{Section, View, empty};
use crate::html::words::{Standing, Text, limits, sentence, time};
use crate::live::{self, Page};
use crate::overview::Overview;
use crate::refusal::Refusal;

const SHOWN_FIRINGS: usize = 5;
/// No event tells of a schedule that another client has changed.
const ASK_EVERY: Duration = Duration::from_secs(5);

struct ScheduleList;

pub async fn page(visit: Visit) -> Result<Response, Refusal> {
    live::respond(visit, ScheduleList).await
}

impl Page for ScheduleList {
    const PACE: Duration = Duration::from_millis(250);

    async fn render(&mut self, visit: &Visit) -> Result<View, Refusal> {
        let schedules = visit.call(Schedules {}).await?;
        let overview = visit.app.overview.borrow();
        let waiting = overview.waiting_trees();
        let main = html! {
            header.heading { h1 { "Schedules" } }
            div.list { @for schedule in &schedules { (card(schedule, &overview, &waiting)) } }
            @if schedules.is_empty() {
                (empty("No schedules", html! {
                    p { "A schedule starts a run at set times. Add one under “Repeat on a schedule” in a new run." }
                    a.button href="/new" { "New run" }
                }))
            }
        };
        Ok(View::new("Schedules", Some(Section::Schedules), main))
    }

    async fn changed(&mut self) {
        tokio::time::sleep(ASK_EVERY).await;
    }
}

fn card(schedule: &Schedule, overview: &Overview, waiting: &HashSet<RunId>) -> Markup {
    let Schedule { name, terms, status, .. } = schedule;
    let (class, word) = match status {
        ScheduleStatus::Active => ("done", "Active"),
        ScheduleStatus::Paused => ("paused", "Paused"),
        ScheduleStatus::Restored => ("paused", "Paused after a restore"),
        ScheduleStatus::Ended => ("cancelled", "Ended"),
    };
    let mut firings: Vec<_> = schedule.firings.iter().collect();
    firings.sort_by_key(|firing| -firing.at_ms);
    html! {
        article.card id={ "schedule-" (name) } data-guard {
            h2 { (Text(name)) " " span class={ "badge " (class) } { (word) } }
            @if let Some(title) = &terms.title { p { (Text(title)) } }
            dl {
                dt { "When" } dd { code { (Text(&terms.cron)) } ", " (Text(&terms.time_zone)) }
                @if let Some(at_ms) = schedule.next_at_ms { dt { "Next" } dd { (time(at_ms)) } }
                dt { "Project" } dd { (Text(&project_name(&terms.workdir))) }
                @if !terms.budget.is_empty() { dt { "Budget" } dd { (limits(&terms.budget)) } }
                @if !terms.flags.is_empty() { dt { "Flags" } dd { code { (Text(&terms.flags.join(" "))) } } }
            }
            @if !firings.is_empty() {
                ul.plain aria-label="Last firings" {
                    @for firing in firings.iter().take(SHOWN_FIRINGS) { li { (outcome(firing, overview, waiting)) } }
                }
            }
            form.buttons method="post" action=(pages::SCHEDULES) {
                input type="hidden" name="name" value=(name);
                button name="change" value="run" { "Run now" }
                @match status {
                    ScheduleStatus::Active => button name="change" value="pause" { "Pause" },
                    ScheduleStatus::Paused | ScheduleStatus::Restored => button name="change"
                    value="resume" { "Resume" },
                    ScheduleStatus::Ended => {}
                }
                button.danger name="change" value="remove" data-confirm="Remove this schedule? Its runs stay." {
                    "Remove"
                }
            }
        }
    }
}

fn outcome(firing: &Firing, overview: &Overview, waiting: &HashSet<RunId>) -> Markup {
    html! {
        (time(firing.at_ms))
        @match &firing.outcome {
            FiringOutcome::Started { run_ids } => {
                @for id in run_ids {
                    @match overview.run(id) {
                        Some(run) => a href=(pages::run(id)) { (Standing::of(run.status, waiting.contains(id))) },
                        None => span.quiet { "Its run has been removed" },
                    }
                }
            }
            FiringOutcome::Skipped { unfinished_run_id } => {
                span { "Skipped, because " a href=(pages::run(unfinished_run_id)) { "a run" } " had not ended" }
            }
            FiringOutcome::Failed { error } => span.setback { (Text(&sentence(error))) },
        }
    }
}
