//! The top of each of a run's pages: what it is, what can be done to it, and its tabs.

use lev_protocol::{RunStatus, RunSummary, pages};
use maud::{Markup, html};

use crate::html::words::{Standing, Text, caveats, project_of, title_of};
use crate::overview::Overview;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tab {
    Transcript,
    Changes,
    Details,
}

const TABS: [(Tab, &str, &str); 3] =
    [(Tab::Transcript, "", "Transcript"), (Tab::Changes, "/changes", "Changes"), (Tab::Details, "/details", "Details")];

pub fn render(run: &RunSummary, overview: &Overview, current: Tab) -> Markup {
    let address = pages::run(&run.run_id);
    let standing = Standing::of(run.status, overview.waiting_trees().contains(&run.run_id));
    html! {
        header.run-header #run-header {
            h1 { (title_of(run)) }
            p.facts {
                span.badges { (standing) (caveats(run)) }
                span { (project_of(run)) }
                span { (Text(&run.agent_name)) }
                @if let Some(machine) = &run.machine { span { "on " (Text(machine)) } }
                @if let Some(parent) = overview.parent_of(run) {
                    span { "under " a href=(pages::run(&parent.run_id)) { (title_of(parent)) } }
                }
            }
            nav.tabs aria-label="This run" {
                @for (tab, path, name) in TABS {
                    a href={ (address) (path) } aria-current=[(tab == current).then_some("page")] { (name) }
                }
            }
            details.menu {
                summary.button { "Actions" }
                div.popup { (steering(run, &address)) (fork(run, &address)) }
            }
        }
    }
}

fn steering(run: &RunSummary, address: &str) -> Markup {
    html! {
        @if !run.status.is_finished() {
            form.buttons #steering method="post" {
                @if run.status == RunStatus::Paused {
                    button #resume formaction={ (address) "/resume" } { "Resume" }
                } @else {
                    button #pause formaction={ (address) "/pause" } { "Pause" }
                }
                button.danger #cancel formaction={ (address) "/cancel" }
                    data-confirm="Cancel this run, and all below it?" { "Cancel the run" }
            }
        }
    }
}

fn fork(run: &RunSummary, address: &str) -> Markup {
    html! {
        form #fork method="post" action={ (address) "/fork" } data-draft={ "fork-" (run.run_id) } {
            label { "Fork it, with this message" textarea name="task" rows="2" required {} }
            label { "After turn" input name="turn" type="number" min="1" placeholder="the last"; }
            label.check { input type="checkbox" name="worktree" checked[run.worktree.is_some()]; "In its own worktree" }
            div.buttons { button { "Fork" } }
        }
    }
}
