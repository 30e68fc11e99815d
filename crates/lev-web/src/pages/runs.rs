//! The list of runs, as trees under their projects, and the search through them.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::response::Response;
use lev_client::project_name;
use lev_protocol::text::counted;
use lev_protocol::{RunId, RunSummary, Search, SearchResults, Snippet, dollars, pages};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use crate::app::{Query, Visit};
use crate::html::layout::{Section, View, empty, until_loaded};
use crate::html::words::{Standing, Text, caveats, sentence, time, title_of};
use crate::live::{self, Page};
use crate::overview::Overview;
use crate::refusal::Refusal;

const RUNS_PER_PAGE: usize = 100;
const MAX_CHILDREN: usize = 20;
const MAX_DEPTH: usize = 4;
const MAX_HITS: u32 = 50;

/// An empty field leaves nothing out.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    q: String,
    project: String,
    status: String,
    /// Only the children of this run are listed.
    under: String,
    skip: usize,
}

struct RunList {
    filter: Filter,
    standing: Option<Standing>,
    /// What the daemon has found in the transcripts. It is asked once for each connection.
    found: Option<Result<SearchResults, Refusal>>,
}

pub async fn list(visit: Visit, Query(filter): Query<Filter>) -> Result<Response, Refusal> {
    let standing = Standing::ALL.into_iter().find(|standing| standing.name() == filter.status);
    if standing.is_none() && !filter.status.is_empty() {
        let names = Standing::ALL.map(Standing::name).join(", ");
        return Err(Refusal::bad_request(format!("that is no status; use one of {names}")));
    }
    live::respond(visit, RunList { filter, standing, found: None }).await
}

impl Page for RunList {
    const PACE: Duration = Duration::from_millis(200);

    async fn render(&mut self, visit: &Visit) -> Result<View, Refusal> {
        if !self.filter.q.trim().is_empty() && !matches!(self.found, Some(Ok(_))) {
            let search = Search { text: self.filter.q.clone(), limit: Some(MAX_HITS) };
            self.found = Some(visit.call(search).await.map_err(Refusal::from));
        }
        let overview = visit.app.overview.borrow();
        let rows = Rows { overview: &overview, waiting: overview.waiting_trees(), list: self };
        let main = html! {
            header.heading { h1 { "Runs" } a.button href="/new" { "New run" } }
            (self.form(&overview.projects()))
            div #runs { (until_loaded(&overview).unwrap_or_else(|| rows.render())) }
        };
        Ok(View::new("Runs", Some(Section::Runs), main))
    }
}

impl RunList {
    fn form(&self, projects: &[PathBuf]) -> Markup {
        html! {
            form.filters #filters role="search" action="/runs" data-filter {
                label.wide {
                    "Search" input type="search" name="q" value=(self.filter.q) placeholder="Titles and transcripts";
                }
                label {
                    "Project"
                    select name="project" {
                        option value="" { "All" }
                        @for project in projects {
                            @let path = project.to_string_lossy();
                            option value=(path) selected[path == self.filter.project] { (Text(&project_name(project))) }
                        }
                    }
                }
                label {
                    "Status"
                    select name="status" {
                        option value="" { "All" }
                        @for standing in Standing::ALL {
                            option value=(standing.name()) selected[self.standing == Some(standing)] {
                                (standing.label())
                            }
                        }
                    }
                }
            }
        }
    }

    fn snippet_of(&self, run: &RunId) -> Option<&Snippet> {
        let found = self.found.as_ref()?.as_ref().ok()?;
        found.hits.iter().find(|hit| hit.run_id == *run).map(|hit| &hit.snippet)
    }

    fn address_from(&self, skip: usize) -> String {
        format!("/runs?{}", serde_urlencoded::to_string(Filter { skip, ..self.filter.clone() }).unwrap_or_default())
    }
}

/// One rendering of the list.
struct Rows<'a> {
    overview: &'a Overview,
    waiting: HashSet<RunId>,
    list: &'a RunList,
}

impl Rows<'_> {
    fn standing(&self, run: &RunSummary) -> Standing {
        Standing::of(run.status, self.waiting.contains(&run.run_id))
    }

    /// The runs that pass the filter. Those that are not finished come first, and then the latest.
    fn matching(&self) -> Vec<&RunSummary> {
        let filter = &self.list.filter;
        let words = filter.q.trim().to_lowercase();
        let mut runs: Vec<&RunSummary> = if !words.is_empty() {
            let is_named = |run: &RunSummary| {
                run.run_id.as_str().contains(&words)
                    || run.title.iter().any(|title| title.to_lowercase().contains(&words))
            };
            let is_found = |run: &&RunSummary| is_named(run) || self.list.snippet_of(&run.run_id).is_some();
            self.overview.runs().map(|run| &**run).filter(is_found).collect()
        } else if !filter.under.is_empty() {
            self.overview.children_of(&RunId(filter.under.as_str().into())).into_iter().map(|run| &**run).collect()
        } else {
            self.overview.roots().map(|run| &**run).collect()
        };
        runs.retain(|run| filter.project.is_empty() || run.project_root() == Path::new(&filter.project));
        runs.retain(|run| self.list.standing.is_none_or(|wanted| self.standing(run) == wanted));
        // A run at work keeps its place, so that none moves away under a finger.
        runs.sort_by_cached_key(|run| {
            let since = if run.status.is_finished() { run.updated_at } else { run.started_at };
            (self.standing(run).min(Standing::Failed), Reverse(since), &run.run_id)
        });
        runs
    }

    fn render(&self) -> Markup {
        let runs = self.matching();
        let skip = self.list.filter.skip.min(runs.len());
        let end = runs.len().min(skip + RUNS_PER_PAGE);
        let mut projects: Vec<(&Path, Vec<&RunSummary>)> = Vec::new();
        for run in &runs[skip..end] {
            match projects.iter_mut().find(|(project, _)| *project == run.project_root()) {
                Some((_, listed)) => listed.push(run),
                None => projects.push((run.project_root(), vec![run])),
            }
        }
        html! {
            (self.search_remarks())
            @for (project, listed) in projects {
                section.project-runs {
                    h2 { (Text(&project_name(project))) " " span.path { (Text(&project.to_string_lossy())) } }
                    ul.runs { @for run in listed { (self.tree(run, 0)) } }
                }
            }
            @if self.overview.runs().next().is_none() {
                (empty("No runs yet", html! {
                    p { "Runs show here however they were started." }
                    a.button href="/new" { "Start a run" }
                }))
            } @else if runs.is_empty() {
                (empty("No run matches", html! { a.button href="/runs" { "Show all runs" } }))
            } @else if runs.len() > RUNS_PER_PAGE {
                nav.pager aria-label="Pages" {
                    @if skip > 0 {
                        a.button href=(self.list.address_from(skip.saturating_sub(RUNS_PER_PAGE))) { "Newer" }
                    }
                    span.quiet { (end.min(skip + 1)) " to " (end) " of " (runs.len()) }
                    @if end < runs.len() { a.button href=(self.list.address_from(end)) { "Older" } }
                }
            }
        }
    }

    fn search_remarks(&self) -> Markup {
        html! {
            @match &self.list.found {
                Some(Ok(found)) => {
                    @for warning in &found.warnings { p.quiet { (Text(&sentence(warning))) } }
                    @if found.has_more { p.quiet { "Older transcripts match too. More words narrow the search." } }
                }
                Some(Err(refusal)) => p.caution { "Only titles were searched: " (Text(&refusal.message)) },
                None => {}
            }
        }
    }

    fn tree(&self, run: &RunSummary, depth: usize) -> Markup {
        let is_search = self.list.found.is_some();
        let children = if is_search { Vec::new() } else { self.overview.children_of(&run.run_id) };
        let listed = if depth < MAX_DEPTH { children.len().min(MAX_CHILDREN) } else { 0 };
        html! {
            li id={ "run-" (run.run_id) } {
                (self.row(run))
                @if !children.is_empty() {
                    details open[!run.status.is_finished()] {
                        summary { (counted(children.len(), "sub-agent")) }
                        ul.runs { @for child in &children[..listed] { (self.tree(child, depth + 1)) } }
                        @if listed < children.len() { a.more href={ "/runs?under=" (run.run_id) } { "List them all" } }
                    }
                }
            }
        }
    }

    fn row(&self, run: &RunSummary) -> Markup {
        html! {
            a.run href=(pages::run(&run.run_id)) {
                span.title { (title_of(run)) }
                span.badges { (caveats(run)) (self.standing(run)) }
                span.facts {
                    span { (Text(&run.agent_name)) }
                    @if !run.status.is_finished() && run.num_stages > 1 { span { (Text(&run.current_stage)) } }
                    @if let Some(cost) = run.cost_usd.filter(|cost| *cost > 0.0) { span { (dollars(cost)) } }
                    (time(run.updated_at * 1000))
                }
                @if let Some(snippet) = self.list.snippet_of(&run.run_id) { span.snippet { (marked(snippet)) } }
            }
        }
    }
}

fn marked(snippet: &Snippet) -> Markup {
    let part = |start: usize, end: usize| Text(snippet.text.get(start..end).unwrap_or_default());
    let ends = std::iter::once(0).chain(snippet.matches.iter().map(|found| found.end));
    html! {
        @for (last_end, found) in ends.zip(&snippet.matches) {
            (part(last_end, found.start)) mark { (part(found.start, found.end)) }
        }
        (part(snippet.matches.last().map_or(0, |found| found.end), snippet.text.len()))
    }
}
