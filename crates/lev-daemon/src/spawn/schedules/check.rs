//! Checks a new schedule, so that the user hears now of whatever would keep it from starting at night.
//!
//! Invariant: its run is built by the same code, and with the same variables, as at a firing. Nothing is stored here.

use std::path::Path;

use lev_protocol::text::{excerpt, title_of};
use lev_protocol::{
    AddSchedule, Env, Error, ErrorCode, MAX_SPAWN_COUNT, RunMode, RunSummary, SCHEDULE_TAG, ScheduleStatus,
    ScheduleTerms, Spawn,
};
use lev_store::{ScheduledLaunch, StoredSchedule};

use super::{now_ms, variables};
use crate::services::Services;
use crate::services::calendar::Calendar;
use crate::services::requester::Requester;
use crate::spawn::builder::RunBuilder;
use crate::spawn::request;
use crate::spawn::worktrees::{self, WantedBy};

const MAX_NAME_CHARS: usize = 64;
/// The flags are kept only to be shown, and one of them may be a whole task.
const MAX_SHOWN_FLAG_CHARS: usize = 200;

/// A schedule that is ready to be stored.
pub(super) struct CheckedSchedule {
    pub schedule: StoredSchedule,
    pub launch: ScheduledLaunch,
    pub warnings: Vec<String>,
}

fn refused(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::BadArgument, message)
}

pub(super) async fn new_schedule(
    services: &Services,
    id: String,
    request: AddSchedule,
) -> Result<CheckedSchedule, Error> {
    let AddSchedule { name, cron, time_zone, spawn, keep_env, flags, .. } = request;
    let mut spawn = *spawn;
    check_name(&name)?;
    let calendar = Calendar::new(&cron, &time_zone)?;
    if calendar.first_after(now_ms()).is_none() {
        let message = format!("`{}` names no time in the future", excerpt(&cron, 80));
        return Err(refused(message).with_hint("check its day and its month"));
    }
    check_spawn(&spawn)?;
    settle_budget(services, &mut spawn).await?;

    let mut warnings = Vec::new();
    let callers_env = std::mem::take(&mut spawn.env);
    spawn.env = variables::kept(&callers_env, &keep_env, &mut warnings)?;
    spawn.tags.insert(SCHEDULE_TAG.into(), name.clone());
    let tried = try_out(services, &spawn).await;
    let (mut builder, run) = tried.map_err(|error| name_lost_keys(error, &callers_env))?;
    warnings.append(&mut builder.warnings);
    match &spawn.via {
        Some(agents) => {
            for agent in agents.split(',') {
                warnings.extend(warning_of_sign_in(services, agent.trim(), &callers_env)?);
            }
        }
        None => warnings.extend(warning_of_keys(&run, &callers_env)),
    }
    let mode = builder.sample()?.mode();
    if mode == RunMode::Ask && spawn.allow.is_empty() {
        let warning = "a run that asks for an approval waits for you, and later firings are skipped meanwhile; \
                       with --sandbox it works unasked";
        warnings.push(warning.into());
    }

    let terms = ScheduleTerms {
        cron,
        time_zone,
        workdir: builder.launch.workdir.clone(),
        title: spawn.task.as_deref().map(title_of),
        flags: flags.iter().map(|flag| excerpt(flag, MAX_SHOWN_FLAG_CHARS)).collect(),
        mode,
        budget: builder.launch.budget,
        variables: spawn.env.0.keys().cloned().collect(),
    };
    let named_blueprint = if builder.launch.is_named_by_user { Some(builder.launch.blueprint) } else { None };
    // The checks may have taken a while, and a time that passed during them was not missed.
    let due_at_ms = calendar.first_after(now_ms());
    Ok(CheckedSchedule {
        schedule: StoredSchedule { id, name, terms, status: ScheduleStatus::Active, due_at_ms },
        launch: ScheduledLaunch { spawn, named_blueprint },
        warnings,
    })
}

/// A name needs no quotes in a shell, so hints can hold it as it is.
fn check_name(name: &str) -> Result<(), Error> {
    let is_plain =
        name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    if is_plain && name.chars().count() <= MAX_NAME_CHARS {
        return Ok(());
    }
    let hint =
        format!("use up to {MAX_NAME_CHARS} letters, digits, `-`, `_` and `.`, and start with a letter or a digit");
    Err(refused(format!("`{}` cannot be the name of a schedule", excerpt(name, 80))).with_hint(hint))
}

/// Refuses what a spawn may ask for, and a schedule may not.
fn check_spawn(spawn: &Spawn) -> Result<(), Error> {
    if spawn.task.is_none() && spawn.inputs.is_empty() {
        return Err(refused("a schedule needs a task").with_hint("say what to do with -t"));
    }
    if spawn.fork.is_some() || spawn.key.is_some() {
        return Err(refused("a schedule starts new runs under keys of its own, so its spawn takes no `fork` or `key`"));
    }
    if spawn.count.is_some_and(|count| !(1..=MAX_SPAWN_COUNT).contains(&count)) {
        return Err(refused(format!("the count must be 1 to {MAX_SPAWN_COUNT}")));
    }
    Ok(())
}

/// A spawn with no limit of its own gets the config's for good, so that no later edit leaves it without one.
async fn settle_budget(services: &Services, spawn: &mut Spawn) -> Result<(), Error> {
    if spawn.budget.is_empty() {
        spawn.budget = services.fresh_config().await?.config.budget;
    }
    if spawn.budget.is_empty() {
        return Err(refused("a schedule needs a budget, since no one watches its runs")
            .with_hint("add --max-cost USD, --max-tokens N or --max-time DURATION to the run's flags"));
    }
    Ok(())
}

/// Does all that a firing does before it stores its run, and returns how that run would begin.
async fn try_out(services: &Services, spawn: &Spawn) -> Result<(RunBuilder, RunSummary), Error> {
    let mut prepared = request::prepare(services, &Requester::User, spawn.clone()).await?;
    let builder = &mut prepared.builder;
    if builder.gets_worktree {
        let source =
            worktrees::find_source(&services.home, &builder.launch.workdir, &spawn.env, WantedBy::Flag).await?;
        builder.warnings.extend(source.checkout.warnings);
        if builder.launch.sandbox {
            services.sandbox.require(&builder.launch.workdir, &spawn.env).await?;
        }
    }
    let run = builder.build(builder.new_id(), None, None, prepared.first_message)?.summary;
    Ok((prepared.builder, run))
}

/// The usual hint on a missing provider is to set a variable, which is of no use to a schedule.
pub(super) fn with_hint_for_schedule(error: Error) -> Error {
    if error.code != ErrorCode::NoProvider {
        return error;
    }
    error.with_hint(
        "a schedule takes its keys only from config.toml, where `lev setup` puts one; a local server must be up",
    )
}

/// The variables in which the caller has a provider's key.
fn key_variables(env: &Env) -> Vec<&'static str> {
    lev_models::provider_secret_variables().filter(|name| env.get(name).is_some()).collect()
}

fn name_lost_keys(error: Error, callers_env: &Env) -> Error {
    let mut error = with_hint_for_schedule(error);
    let keys = key_variables(callers_env);
    if error.code == ErrorCode::NoProvider && !keys.is_empty() {
        error.message += &format!(" (a schedule does not keep {})", keys.join(" or "));
    }
    error
}

/// Without the shell's keys, the runs may get another model than `lev run` would choose.
fn warning_of_keys(run: &RunSummary, callers_env: &Env) -> Option<String> {
    let keys = key_variables(callers_env);
    if keys.is_empty() {
        return None;
    }
    let model = run.model.as_ref()?;
    Some(format!("a schedule does not keep {}; with the config alone, its runs use {model}", keys.join(" or ")))
}

/// Another agent gets no key from a schedule. Whether it is signed in, only the agent itself can tell.
fn warning_of_sign_in(services: &Services, agent: &str, callers_env: &Env) -> Result<Option<String>, Error> {
    let adapter = services.config.last_good()?.other_agents.get(agent)?;
    if let Some(key) = adapter.keys.iter().find(|name| callers_env.get(name).is_some()) {
        return Ok(Some(format!("a schedule does not keep {key}, so {agent} needs a sign-in of its own")));
    }
    let home = Path::new(callers_env.get("HOME").unwrap_or_default());
    if adapter.state.is_empty() || adapter.state.iter().any(|entry| home.join(entry).exists()) {
        return Ok(None);
    }
    Ok(Some(format!("{agent} needs a sign-in of its own, and has no files in your home folder yet")))
}
