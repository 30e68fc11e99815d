//! A run's plan, stages, context and cost.

use lev_client::short_count;
use lev_client::transcript::mode_name;
use lev_protocol::text::counted;
use lev_protocol::{Inspection, PlanStep, RunSummary, StepStatus, dollars, pages};
use maud::{Markup, html};

use crate::html::words::{Standing, Text, limits, time, title_of, tokens_of};
use crate::overview::Overview;
use crate::run_log::RunLog;

const MAX_CHILDREN: usize = 20;

pub fn render(run: &RunSummary, log: &RunLog, overview: &Overview) -> Markup {
    html! {
        @if !log.plan.is_empty() { (plan(&log.plan)) }
        @if let Some(inspection) = log.inspection.as_deref().filter(|found| found.stages.len() > 1) {
            (stages(inspection))
        }
        (children(run, overview))
        (context(log))
        (cost(run))
        (facts(run, log))
    }
}

fn plan(steps: &[PlanStep]) -> Markup {
    html! {
        section {
            h2 { "Plan" }
            ol.steps {
                @for step in steps {
                    @let (class, word) = match step.status {
                        StepStatus::Pending => ("", "To do: "),
                        StepStatus::InProgress => ("current", "In progress: "),
                        StepStatus::Completed => ("past", "Done: "),
                    };
                    li class=(class) { span.unseen { (word) } (Text(&step.content)) }
                }
            }
        }
    }
}

fn stages(inspection: &Inspection) -> Markup {
    html! {
        section {
            h2 { "Stages" }
            ol.steps {
                @for stage in &inspection.stages {
                    @let totals = &stage.totals;
                    li.current[stage.current].past[!stage.current && totals.visits > 0]
                        aria-current=[stage.current.then_some("step")] {
                        (Text(&stage.name))
                        @if totals.visits > 0 {
                            " " span.quiet {
                                (counted(totals.iterations as usize, "step")) ", "
                                (short_count(tokens_of(&totals.usage))) " tokens"
                            }
                        }
                    }
                }
            }
        }
    }
}

fn children(run: &RunSummary, overview: &Overview) -> Markup {
    let children = overview.children_of(&run.run_id);
    let waiting = overview.waiting_trees();
    html! {
        @if !children.is_empty() {
            section {
                h2 { "Sub-agents" }
                ul.plain {
                    @for child in children.iter().take(MAX_CHILDREN) {
                        li {
                            a href=(pages::run(&child.run_id)) { (title_of(child)) }
                            (Standing::of(child.status, waiting.contains(&child.run_id)))
                        }
                    }
                }
                @if children.len() > MAX_CHILDREN {
                    a href={ "/runs?under=" (run.run_id) } { "List all " (children.len()) }
                }
            }
        }
    }
}

fn context(log: &RunLog) -> Markup {
    let inspection = log.inspection.as_deref();
    let estimate = inspection.map(|found| (found.used_tokens, found.window_tokens));
    let regions = inspection.iter().flat_map(|found| &found.regions).filter(|region| region.used_tokens > 0);
    html! {
        @if let Some((used, window)) = log.context.or(estimate).filter(|(_, window)| *window > 0) {
            section {
                h2 { "Context" }
                progress value=(used) max=(window) aria-label="Context in use" {}
                p { (short_count(used)) " of " (short_count(window)) " tokens" }
                dl.regions {
                    @for region in regions {
                        dt { (Text(&region.name)) }
                        dd { (short_count(region.used_tokens)) @if region.hidden { ", hidden" } }
                    }
                }
            }
        }
    }
}

fn cost(run: &RunSummary) -> Markup {
    html! {
        section {
            h2 { "Cost" }
            dl {
                dt { "Spent" } dd { (run.cost_usd.map_or_else(|| "no price known".into(), dollars)) }
                dt { "Tokens in" } dd { (short_count(run.usage.prompt_tokens)) }
                dt { "Tokens out" } dd { (short_count(run.usage.completion_tokens)) }
                dt { "Tool calls" } dd { (run.tool_calls) }
                @if !run.budget.is_empty() { dt { "Budget" } dd { (limits(&run.budget)) } }
            }
        }
    }
}

fn facts(run: &RunSummary, log: &RunLog) -> Markup {
    html! {
        section {
            h2 { "Run" }
            dl {
                @if let Some(model) = &run.model { dt { "Model" } dd { (Text(model)) } }
                dt { "Mode" } dd { (mode_name(log.transcript.mode())) }
                @if let Some(goal) = &run.goal {
                    dt { "Goal" }
                    dd {
                        code { (Text(&goal.command)) }
                        @if goal.passed { ", passed" } @else { ", round " (goal.rounds) " of " (goal.max_rounds) }
                    }
                }
                @for job in &run.jobs { dt { "Job" } dd { code { (Text(&job.command)) } } }
                @if let Some(worktree) = &run.worktree { dt { "Branch" } dd { (Text(&worktree.branch)) } }
                @if let Some(landing) = &run.landed { dt { "Work" } dd { (Text(&landing.to_string())) } }
                dt { "Folder" } dd { (Text(&run.workdir.to_string_lossy())) }
                dt { "Started" } dd { (time(run.started_at * 1000)) }
                dt { "Id" } dd { code { (run.run_id) } }
            }
        }
    }
}
