//! Requests that list, try and change the rules of a project, and that list its commands.

pub(crate) mod suggest;

use std::path::{Path, PathBuf};

use lev_blueprint::tools::{READ_FILE, SHELL, WEB_FETCH, WRITE_FILE};
use lev_config::setup::{Locations, Prompts, SavedRules, digest, parse_rule};
use lev_core::{Review, Rule, Run, ToolCall};
use lev_protocol::text::excerpt;
use lev_protocol::{
    AddRule, Commands, Env, Error, ErrorCode, Grant, ListedRule, Policy, RevokeRule, RuleListing, RuleVerdict, Rules,
    SlashCommand, TestRule, TriedCall,
};
use serde_json::json;

use crate::execute::{rules, tools};
use crate::services::Services;
use crate::services::requester::Requester;
use crate::services::threads::blocking;
use crate::spawn::builder::{RunBuilder, real_folder};

const ID_CHARS: usize = 6;

async fn locations_of(services: &Services, workdir: PathBuf, env: Env) -> Result<Locations, Error> {
    let home = services.home.clone();
    blocking(move || Ok(Locations::of_folder(&home, &real_folder(&workdir)?, &env))).await?
}

/// A run of the default agent in this folder, in the mode `ask`. It is never stored.
async fn sample_run(services: &Services, workdir: PathBuf, env: &Env) -> Result<Run, Error> {
    let run = RunBuilder::for_blueprint(services, Some("coder".into()), workdir).await?.sample()?;
    let settings = services.fresh_config().await?.config.settings(run.launch());
    rules::under_fresh_rules(services, run.preview_turn("", settings), env).await
}

/// The id of what is saved, which stays the same while other entries come and go.
fn id_of(entry: &serde_json::Value) -> String {
    digest(entry.to_string().as_bytes())[..ID_CHARS].to_owned()
}

fn listed_rule(policy: Policy, text: &str, file: &Path, saved_file: &Path) -> ListedRule {
    let id = if file == saved_file { Some(id_of(&json!([policy, text]))) } else { None };
    ListedRule { id, policy, rule: text.to_owned(), file: file.to_owned(), waits_for_trust: false }
}

fn listed_grant(grant: &Grant, saved_file: &Path) -> ListedRule {
    let rule = match grant {
        Grant::Exact(line) => format!("exactly `{line}`"),
        Grant::OutsideSandbox(line) => format!("exactly `{line}` outside the sandbox"),
        Grant::Tool(_) | Grant::Program(_) | Grant::Redirects | Grant::Host(_) => grant.to_string(),
    };
    let id = Some(id_of(&json!(grant)));
    ListedRule { id, policy: Policy::Allow, rule, file: saved_file.to_owned(), waits_for_trust: false }
}

pub(crate) async fn list(services: &Services, Rules { workdir, env }: Rules) -> Result<RuleListing, Error> {
    let locations = locations_of(services, workdir, env).await?;
    let (settings, answers) = rules::read_settings(services, locations.clone()).await?;
    let saved_file = SavedRules::path(&locations);
    let mut rules: Vec<_> = settings.grants.iter().map(|grant| listed_grant(grant, &saved_file)).collect();
    let mut warnings = services.config.loaded()?.warnings;
    for file in settings.files {
        let is_trusted = answers.permits(file.inventory.as_ref());
        for rule in &file.rules {
            let listed = listed_rule(rule.policy, &rule.text, &rule.file, &saved_file);
            rules.push(ListedRule { waits_for_trust: !is_trusted && !rule.restricts(), ..listed });
        }
        warnings.extend(file.problems);
    }
    rules.sort_by_key(|rule| std::cmp::Reverse(rule.policy));
    Ok(RuleListing { project: locations.project, rules, warnings })
}

pub(crate) async fn add(services: &Services, requester: &Requester, request: AddRule) -> Result<ListedRule, Error> {
    requester.require_user("add a rule")?;
    let AddRule { workdir, policy, rule, env } = request;
    let locations = locations_of(services, workdir, env).await?;
    blocking(move || {
        let saved_file = SavedRules::path(&locations);
        let parsed = parse_rule(policy, &rule, &saved_file, &locations);
        let Rule { text, file, .. } = parsed.map_err(|why| Error::new(ErrorCode::BadArgument, why))?;
        lev_config::setup::check_tool_of(&text).map_err(|why| Error::new(ErrorCode::BadArgument, why))?;
        SavedRules::change(&locations, |saved| {
            let list = saved.rules.list_mut(policy);
            if !list.contains(&text) {
                list.push(text.clone());
            }
        })?;
        Ok(listed_rule(policy, &text, &file, &saved_file))
    })
    .await?
}

pub(crate) async fn revoke(
    services: &Services,
    requester: &Requester,
    request: RevokeRule,
) -> Result<Vec<ListedRule>, Error> {
    requester.require_user("revoke a rule")?;
    let locations = locations_of(services, request.workdir, request.env).await?;
    let wanted = request.rule.clone();
    let revoked =
        blocking(move || SavedRules::change(&locations, |saved| take_out(saved, wanted.as_deref(), &locations)))
            .await??;
    match request.rule {
        Some(rule) if revoked.is_empty() => {
            let message = format!("lev has saved no rule `{}` for this project", excerpt(&rule, 80));
            let hint = "`lev rules` lists the ids; a rule that has none is removed from the file that it stands in";
            Err(Error::new(ErrorCode::NotFound, message).with_hint(hint))
        }
        Some(_) | None => Ok(revoked),
    }
}

/// Removes the entries with this id or text, or with none all, and returns them.
fn take_out(saved: &mut SavedRules, wanted: Option<&str>, locations: &Locations) -> Vec<ListedRule> {
    let mut removed = Vec::new();
    let mut stays = |listed: ListedRule| {
        let is_wanted = wanted.is_none_or(|wanted| listed.id.as_deref() == Some(wanted) || listed.rule == wanted);
        if is_wanted {
            removed.push(listed);
        }
        !is_wanted
    };
    let file = SavedRules::path(locations);
    saved.grants.retain(|grant| stays(listed_grant(grant, &file)));
    for policy in [Policy::Deny, Policy::Ask, Policy::Allow] {
        saved.rules.list_mut(policy).retain(|text| stays(listed_rule(policy, text, &file, &file)));
    }
    removed
}

pub(crate) async fn test(services: &Services, TestRule { workdir, call, env }: TestRule) -> Result<RuleVerdict, Error> {
    let run = sample_run(services, workdir, &env).await?;
    let (tool, arguments) = match call {
        TriedCall::Command(command) => (SHELL, json!({ "command": command })),
        TriedCall::Read(path) => (READ_FILE, json!({ "path": path })),
        TriedCall::Edit(path) => (WRITE_FILE, json!({ "path": path, "content": "\n", "append": true })),
        TriedCall::Fetch(url) => (WEB_FETCH, json!({ "url": url })),
    };
    let call = ToolCall::new(tool, arguments.to_string());
    let action = match tools::review_own_tool(services, &run, &env, run.resolve(tool), call).await {
        Review::Action(action) => action,
        Review::Invalid(why) => return Err(Error::new(ErrorCode::BadArgument, format!("no such call can run: {why}"))),
        Review::Question { .. } | Review::Output(..) | Review::Plan(_) | Review::Skill(_) => {
            return Err(Error::new(ErrorCode::Internal, format!("the review of {tool} has found no action")));
        }
    };
    let explanation = run.explain(tool, &action);
    let saved_file = SavedRules::path(&rules::locations(services, &run, &env));
    let rules =
        explanation.rules.iter().map(|rule| listed_rule(rule.policy, &rule.text, &rule.file, &saved_file)).collect();
    Ok(RuleVerdict {
        policy: explanation.policy,
        rules,
        reasons: explanation.reasons,
        warnings: run.ruleset().warnings.clone(),
    })
}

pub(crate) async fn commands(
    services: &Services,
    Commands { workdir, env }: Commands,
) -> Result<Vec<SlashCommand>, Error> {
    let locations = locations_of(services, workdir, env).await?;
    let access = rules::access_at(services, locations).await?;
    blocking(move || Prompts::all(&access).slash_commands()).await
}
