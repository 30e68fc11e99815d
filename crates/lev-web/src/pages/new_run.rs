//! The form that starts a run, or schedules one.

use std::time::Duration;

use axum::response::Response;
use lev_client::project_name;
use lev_client::transcript::{mode_meaning, mode_name};
use lev_protocol::Limit;
use maud::{Markup, html};

use crate::app::Visit;
use crate::caps::{Caps, Choices};
use crate::html::cards::limit_field;
use crate::html::layout::{Section, View, empty};
use crate::html::words::{Text, limits};
use crate::live::{self, Page};
use crate::refusal::Refusal;

/// What comes before a name in the field `agent`.
pub const OWN_AGENT: &str = "agent:";
pub const OTHER_AGENT: &str = "via:";

struct NewRun(Choices);

pub async fn page(visit: Visit) -> Result<Response, Refusal> {
    let choices = visit.app.choices().await?;
    live::respond(visit, NewRun(choices)).await
}

impl Page for NewRun {
    const PACE: Duration = Duration::from_secs(1);

    async fn render(&mut self, visit: &Visit) -> Result<View, Refusal> {
        let caps = &visit.app.caps;
        let projects = caps.projects(&visit.app.overview.borrow());
        let main = html! {
            header.heading { h1 { "New run" } }
            @if projects.is_empty() {
                (empty("No project is known yet", html! {
                    p {
                        "Start one run in a project with " code { "lev run" } ", or name a folder with "
                        code { "lev web --workdir" } "."
                    }
                }))
            } @else {
                form.panel #new-run method="post" action="/runs" data-draft="new-run" {
                    label { "Task" textarea name="task" rows="4" required placeholder="What should the agent do?" {} }
                    label {
                        "Project"
                        select name="project" {
                            @for project in &projects {
                                @let path = project.to_string_lossy();
                                option value=(path) { (Text(&project_name(project))) " — " (Text(&path)) }
                            }
                        }
                    }
                    div.fields { (agent(caps, &self.0)) (model(caps, &self.0)) }
                    (mode(caps))
                    label.check {
                        input type="checkbox" name="worktree"; "Work in a git worktree, to review and land later"
                    }
                    (goal_and_budget(caps))
                    (repeat())
                    div.buttons { button.primary { "Start" } }
                }
            }
        };
        Ok(View::new("New run", Some(Section::NewRun), main))
    }
}

fn agent(caps: &Caps, choices: &Choices) -> Markup {
    html! {
        label {
            "Agent"
            select name="agent" {
                @if let Some(fixed) = caps.fixed_agent() {
                    option value="" { (Text(fixed)) }
                } @else {
                    option value="" { "The project's own, or coder" }
                    @for name in &choices.agents { option value={ (OWN_AGENT) (name) } { (Text(name)) } }
                    @for name in &choices.other_agents { option value={ (OTHER_AGENT) (name) } { "via " (Text(name)) } }
                }
            }
        }
    }
}

fn model(caps: &Caps, choices: &Choices) -> Markup {
    let fixed = caps.template.model.as_deref();
    html! {
        label {
            "Model"
            input name="model" list="models" placeholder=(fixed.unwrap_or("The agent's own")) disabled[fixed.is_some()]
                autocapitalize="off" spellcheck="false";
        }
        datalist #models { @for name in &choices.models { option value=(name) {} } }
    }
}

fn mode(caps: &Caps) -> Markup {
    html! {
        label {
            "Mode"
            select name="mode" {
                option value="" { "As the config says" }
                @for mode in caps.modes() {
                    option value=(mode_name(mode)) { (mode_name(mode)) ": " (mode_meaning(mode)) }
                }
            }
        }
    }
}

fn goal_and_budget(caps: &Caps) -> Markup {
    let fixed = caps.template.until.as_deref();
    html! {
        details {
            summary { "Goal and budget" }
            label {
                "Work until this command passes"
                input name="goal" placeholder=(fixed.unwrap_or("such as cargo test")) disabled[fixed.is_some()]
                    autocapitalize="off" spellcheck="false";
            }
            div.fields { @for limit in [Limit::Cost, Limit::Tokens, Limit::Time] { (limit_field(limit, false)) } }
            @if !caps.template.budget.is_empty() {
                p.quiet { "This console gives a run at most " (limits(&caps.template.budget)) "." }
            }
        }
    }
}

fn repeat() -> Markup {
    html! {
        details {
            summary { "Repeat on a schedule" }
            p.quiet { "With these filled in, the run starts at those times, and not now. It needs a budget." }
            div.fields {
                label { "Name" input name="schedule" placeholder="such as nightly" autocapitalize="off"; }
                label { "When, as cron" input name="cron" placeholder="such as 0 3 * * *" autocapitalize="off"; }
                label { "Time zone" input name="time_zone" data-time-zone autocapitalize="off"; }
            }
        }
    }
}
