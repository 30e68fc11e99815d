//! Proposes allow rules from the approvals in the journal.
//!
//! Invariant: what a rule would have done is found by judging the past calls under it, as a run would.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use lev_blueprint::tools::{self, EDIT_FILE, SHELL, WEB_FETCH, WEB_SEARCH};
use lev_config::setup::{Locations, SavedRules, parse_rule};
use lev_core::{Action, Event, Review, Run, ToolCall};
use lev_protocol::{
    Answer, CallKind, Error, Grant, Interaction, InteractionKind, Policy, Settlement, SuggestRules, Suggestion,
};
use lev_tools::Workspace;
use lev_tools::files::Hints;
use serde_json::json;

use crate::execute::rules;
use crate::services::Services;
use crate::services::threads::blocking;

/// How many of the project's latest requests are looked at.
const MAX_REQUESTS: usize = 2000;
/// How many sets of rules are tried, and how many of those are proposed.
const MAX_CANDIDATES: usize = 60;
const MAX_SUGGESTIONS: usize = 20;
const EDIT_RULE: &str = "Edit";

/// A call that the user has been asked about, once or more.
struct PastCall {
    tool: String,
    action: Action,
    approvals: usize,
    /// The calls of this kind that the user has denied, as they were shown.
    denials: Vec<String>,
}

pub(crate) async fn suggest(services: &Services, request: SuggestRules) -> Result<Vec<Suggestion>, Error> {
    let run = super::sample_run(services, request.workdir, &request.env).await?;
    let locations = rules::locations(services, &run, &request.env);
    let project = locations.project.clone();
    let settled = services.store.read(move |journal| Ok(journal.settled_requests_in(&project, MAX_REQUESTS)?)).await?;
    let workspace = Workspace { editor: None, ..services.workspaces.of(&run) };
    blocking(move || propose(&run, &locations, past_calls(&workspace, settled))).await
}

fn past_calls(workspace: &Workspace, settled: Vec<(Interaction, Settlement)>) -> Vec<PastCall> {
    let mut calls = IndexMap::<(String, String), Option<PastCall>>::new();
    for (request, settlement) in settled {
        let Some(call) = tried_call(&request) else { continue };
        let key = (call.tool.clone(), call.arguments.clone());
        let Some(past) = calls.entry(key).or_insert_with(|| review(workspace, call)) else { continue };
        match settlement {
            Settlement::Answered { answer: Answer::Approve { .. }, .. } => past.approvals += 1,
            Settlement::Answered { answer: Answer::Deny { .. }, .. } => past.denials.push(request.preview.title),
            Settlement::Answered { .. } | Settlement::Expired | Settlement::Cancelled => {}
        }
    }
    calls.into_values().flatten().collect()
}

/// The request's call, with only what rules look at. `None` if no rule could have spared the question.
fn tried_call(request: &Interaction) -> Option<ToolCall> {
    let is_ordinary = request.caution.is_none() && request.outside.is_empty();
    if request.kind != InteractionKind::ToolApproval || !request.has_call() || !is_ordinary {
        return None;
    }
    let (tool, arguments) = match (request.preview.kind, request.tool.as_str()) {
        (_, tools::WRITE_JOB | tools::DELEGATE) => return None,
        (CallKind::Execute, _) => (SHELL, json!({ "command": request.preview.title })),
        (CallKind::Edit, _) => (EDIT_FILE, json!({})),
        (_, WEB_FETCH) => (WEB_FETCH, json!({ "url": request.arguments["url"] })),
        (_, tool) if tool == WEB_SEARCH || tool.contains("__") => (tool.trim_start_matches("mcp__"), json!({})),
        (CallKind::Read | CallKind::Search | CallKind::Other, _) => return None,
    };
    Some(ToolCall::new(tool, arguments.to_string()))
}

fn review(workspace: &Workspace, call: ToolCall) -> Option<PastCall> {
    let review = match call.tool.as_str() {
        SHELL => lev_tools::review(workspace, &Hints::default(), &call),
        WEB_FETCH => lev_tools::web::review(&call),
        _ => Review::Action(Action::default()),
    };
    let Review::Action(action) = review else { return None };
    Some(PastCall { tool: call.tool, action, approvals: 0, denials: Vec::new() })
}

fn propose(run: &Run, locations: &Locations, mut calls: Vec<PastCall>) -> Vec<Suggestion> {
    calls.retain(|call| run.explain(&call.tool, &call.action).policy == Policy::Ask);
    let mut approvals_by_rules = BTreeMap::<Vec<String>, usize>::new();
    for call in calls.iter().filter(|call| call.approvals > 0) {
        if let Some(rules) = rules_for(run, call) {
            *approvals_by_rules.entry(rules).or_default() += call.approvals;
        }
    }
    let mut candidates = Vec::from_iter(approvals_by_rules);
    candidates.sort_by_key(|(_, approvals)| std::cmp::Reverse(*approvals));
    candidates.truncate(MAX_CANDIDATES);

    let tried = candidates.into_iter().filter_map(|(rules, _)| try_rules(run, locations, rules, &calls));
    let mut suggestions: Vec<_> = tried.filter(|suggestion| suggestion.saved > 0).collect();
    suggestions.sort_by_key(|suggestion| (std::cmp::Reverse(suggestion.saved), suggestion.rules.len()));
    suggestions.truncate(MAX_SUGGESTIONS);
    suggestions
}

/// The rules that stand for the grants which a call lacks.
fn rules_for(run: &Run, call: &PastCall) -> Option<Vec<String>> {
    let mut rules = Vec::new();
    for grant in run.explain(&call.tool, &call.action).missing {
        rules.push(match grant {
            Grant::Program(program) if !program.contains('*') => format!("Bash({program} *)"),
            // One approval of a very line shows no habit.
            Grant::Exact(line) if call.approvals > 1 && !line.contains(['*', '\n']) => format!("Bash({line})"),
            Grant::Tool(tool) if tool == WEB_FETCH => format!("WebFetch(domain:{})", call.action.reach.host.as_ref()?),
            Grant::Tool(tool) if tool == WEB_SEARCH => "WebSearch".to_owned(),
            Grant::Tool(tool) if tool.contains("__") => format!("mcp__{tool}"),
            Grant::Tool(_) | Grant::Redirects => EDIT_RULE.to_owned(),
            Grant::Program(_) | Grant::Exact(_) | Grant::OutsideSandbox(_) | Grant::Host(_) => return None,
        });
    }
    rules.sort();
    rules.dedup();
    if rules.is_empty() { None } else { Some(rules) }
}

fn try_rules(run: &Run, locations: &Locations, texts: Vec<String>, calls: &[PastCall]) -> Option<Suggestion> {
    let file = SavedRules::path(locations);
    let rules: Result<Vec<_>, _> = texts.iter().map(|text| parse_rule(Policy::Allow, text, &file, locations)).collect();
    let mut run = run.clone();
    run.apply(&Event::TurnRulesAdded { rules: rules.ok()? }, run.updated_at_ms());

    let mut suggestion = Suggestion { rules: texts, saved: 0, let_through: Vec::new() };
    for call in calls.iter().filter(|call| run.explain(&call.tool, &call.action).policy == Policy::Allow) {
        suggestion.saved += call.approvals;
        suggestion.let_through.extend_from_slice(&call.denials);
    }
    suggestion.let_through.sort();
    suggestion.let_through.dedup();
    Some(suggestion)
}
