//! Starts a run: a new one, a fork, or one on a schedule.

use std::num::NonZeroU32;
use std::path::PathBuf;

use lev_client::transcript::mode_named;
use lev_client::{Client, Link};
use lev_protocol::{AddSchedule, Configure, Error, Fork, Limit, Spawn, Spawned, pages};
use serde::Deserialize;

use super::{LimitFields, Outcome, filled};
use crate::app::{Form, Path, Visit};
use crate::caps::Wishes;
use crate::pages::new_run::{OTHER_AGENT, OWN_AGENT};
use crate::refusal::Refusal;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RunFields {
    key: Option<String>,
    task: String,
    project: PathBuf,
    agent: String,
    model: String,
    mode: String,
    worktree: Option<String>,
    goal: String,
    #[serde(flatten)]
    limits: LimitFields,
    schedule: String,
    cron: String,
    time_zone: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ForkFields {
    key: Option<String>,
    task: String,
    turn: String,
    worktree: Option<String>,
}

pub async fn start(visit: Visit, Form(fields): Form<RunFields>) -> Result<Outcome, Refusal> {
    let caps = &visit.app.caps;
    if !caps.projects(&visit.app.overview.borrow()).contains(&fields.project) {
        return Err(Refusal::forbidden("this console starts runs only in the projects that its form lists"));
    }
    let mut spawn = caps.spawn(fields.project.clone(), wishes(&visit, &fields).await?)?;
    spawn.task = Some(task_of(fields.task)?);
    spawn.worktree = fields.worktree.is_some();

    // Unlike a look at a page, this is a reason to start a daemon.
    let mut client = Client::new(Link { may_start: true, ..visit.client().link().clone() });
    match (filled(fields.schedule), filled(fields.cron)) {
        (None, None) => Ok(opening(client.call(Spawn { key: fields.key, ..spawn }).await?)),
        (Some(name), Some(cron)) => {
            let schedule = AddSchedule {
                key: fields.key,
                name: name.trim().into(),
                cron,
                time_zone: fields.time_zone.trim().into(),
                spawn: Box::new(spawn),
                keep_env: Vec::new(),
                flags: Vec::new(),
            };
            let added = client.call(schedule).await.map_err(in_the_words_of_the_form)?;
            Ok(Outcome::go_to(pages::SCHEDULES.into()).with_notices(added.warnings))
        }
        _ => Err(Refusal::bad_request("a schedule needs both a name and a time; clear both to start the run now")),
    }
}

pub async fn fork(visit: Visit, Path(id): Path<String>, Form(fields): Form<ForkFields>) -> Result<Outcome, Refusal> {
    let source = visit.run(&id).await?;
    let turn = filled(fields.turn).map(|turn| turn.trim().parse::<NonZeroU32>()).transpose();
    let turn = turn.map_err(|_| Refusal::bad_request("the turn must be a number from 1 on"))?;
    let run = source.run_id.to_string();
    let settings =
        visit.call(Configure { run: run.clone(), mode: None, model: None, env: visit.app.caps.env() }).await?;
    let spawn = Spawn {
        key: fields.key,
        fork: Some(Box::new(Fork { run, turn })),
        task: Some(task_of(fields.task)?),
        worktree: fields.worktree.is_some(),
        ..visit.app.caps.fork(&source, settings.mode)?
    };
    Ok(opening(visit.call(spawn).await?))
}

async fn wishes(visit: &Visit, fields: &RunFields) -> Result<Wishes, Refusal> {
    let mut wishes = Wishes {
        model: filled(fields.model.trim().into()),
        goal: filled(fields.goal.clone()),
        budget: fields.limits.budget()?,
        ..Wishes::default()
    };
    if !fields.mode.is_empty() {
        wishes.mode = Some(mode_named(&fields.mode).ok_or_else(|| Refusal::bad_request("there is no such mode"))?);
    }
    if !fields.agent.is_empty() {
        // Any other name could be the path of a blueprint, with rights of its own.
        let choices = visit.app.choices().await?;
        let among =
            |names: Vec<String>, prefix| names.into_iter().find(|name| fields.agent.strip_prefix(prefix) == Some(name));
        wishes.agent = among(choices.agents, OWN_AGENT);
        wishes.via = among(choices.other_agents, OTHER_AGENT);
        if wishes.agent.is_none() && wishes.via.is_none() {
            return Err(Refusal::bad_request("there is no such agent; choose one from the list"));
        }
    }
    Ok(wishes)
}

fn in_the_words_of_the_form(error: Error) -> Error {
    let wants_budget = error.hint.as_ref().is_some_and(|hint| hint.contains(Limit::Cost.flag()));
    if wants_budget { error.with_hint("give it one under “Goal and budget”") } else { error }
}

fn task_of(text: String) -> Result<String, Refusal> {
    filled(text).ok_or_else(|| Refusal::bad_request("write what the agent is to do first"))
}

fn opening(spawned: Spawned) -> Outcome {
    let address = spawned.run_ids.first().map_or_else(|| "/runs".into(), pages::run);
    Outcome::go_to(address).with_notices(spawned.warnings)
}
