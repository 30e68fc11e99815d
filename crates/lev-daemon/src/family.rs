//! What passes between a run and the runs below it.
//!
//! Invariant: a parent may wait for its child's driver, and never the other way round. A child only posts word that it
//! has ended, and the parent reads the rest from the journal, as it also does after a restart.

use std::path::Path;
use std::sync::Arc;

use lev_core::{Contact, Input, Message, Outcome, Recruit, Run};
use lev_protocol::{Budget, CallResult, Error, ErrorCode, Prompt, RunId, RunStatus};
use lev_store::{Append, Journal, Surroundings};
use tokio::task::JoinSet;

use crate::driver::{Order, Receipt};
use crate::guests::delegation;
use crate::sandbox;
use crate::template::{Template, agent_paths};
use crate::world::{World, blocking};

pub(crate) async fn children(world: &World, run: RunId) -> Result<Vec<RunId>, Error> {
    world.store.read(move |journal| Ok(journal.children(&run)?)).await
}

/// Gives an order to a run and then to all below it, so that none is left to start a child that escapes it. A run
/// whose state does not suit the order is passed over; that is an error only if it suits none.
pub(crate) async fn order_tree(world: &Arc<World>, root: &RunId, order: Order) -> Result<Receipt, Error> {
    let outcome = match world.order(root, order.clone()).await {
        Err(error) if error.code != ErrorCode::WrongState => return Err(error),
        outcome => outcome,
    };
    let (mut parents, mut changed) = (vec![root.clone()], false);
    while let Some(parent) = parents.pop() {
        let mut orders = JoinSet::new();
        for child in children(world, parent).await? {
            let (world, order, id) = (Arc::clone(world), order.clone(), child.clone());
            orders.spawn(async move { world.order(&id, order).await });
            parents.push(child);
        }
        for receipt in orders.join_all().await {
            match receipt {
                Err(error) if error.code != ErrorCode::WrongState => return Err(error),
                receipt => changed |= receipt.is_ok_and(|receipt| receipt.changed),
            }
        }
    }
    match outcome {
        Err(_) if changed => Ok(Receipt::of(&world.load(root).await?, true)),
        outcome => outcome.map(|receipt| Receipt { changed: receipt.changed || changed, ..receipt }),
    }
}

/// Fails if a run of the tree that is still under way has a model whose price this budget would need.
pub(crate) async fn check_prices(world: &Arc<World>, root: &RunId, budget: Budget) -> Result<(), Error> {
    let mut waiting = Vec::from_iter(budget.max_cost_usd.map(|_| root.clone()));
    while let Some(id) = waiting.pop() {
        let run = world.load(&id).await?;
        if !run.is_between_turns() {
            run.check_prices(budget, run.model_plan().models().chain(run.model()))?;
        }
        waiting.extend(children(world, id).await?);
    }
    Ok(())
}

/// The first events of a child for each of the parent's vacancies, and what the user should be told of their agent.
pub(crate) async fn hire(
    world: &Arc<World>,
    parent: &Run,
    budget: Budget,
    surroundings: Arc<Surroundings>,
) -> Result<(Vec<Append>, Vec<String>), Error> {
    let Some((recruit, assignments)) = parent.vacancies() else { return Ok(Default::default()) };
    let mut template = match recruit {
        Recruit::Other(wanted) => {
            let birth = delegation::hire(world, parent, (wanted, &assignments[0].task), surroundings).await?;
            return Ok((vec![birth], Vec::new()));
        }
        Recruit::Stage(stage) => Template::of_stage(world, parent, stage).await?,
        Recruit::Agent(agent) => read(world, parent, agent).await?,
        Recruit::Query(query) => {
            let (paths, wanted) = (agent_paths(world).await, query.clone());
            let found = blocking(move || paths.find_by_query(&wanted)).await?;
            let missing = || Error::new(ErrorCode::NotFound, format!("no installed agent matches `{query}`"));
            read(world, parent, &found.ok_or_else(missing)?).await?
        }
    };
    sandbox::heed(&template.blueprint, None, false, &mut template.launch, &mut template.warnings);
    parent.endow(&mut template.launch);
    template.launch.budget = budget;
    template.heed_depth();
    template.mode = Some(parent.mode());
    template.seed(world, &surroundings.env).await?;
    template.open(world, surroundings).await?;
    let births = assignments.iter().map(|assignment| {
        let prompt = Prompt { text: assignment.task.clone(), images: Vec::new() };
        template.birth(template.new_id(), None, None, Some(Message { prompt, ..Message::default() }))
    });
    let births = births.collect::<Result<_, _>>()?;
    // What holds for the parent too has been said at its own spawn.
    let (model, faults) = (parent.model().map(|it| it.name()), crate::config::fresh(&world.config).await?.1);
    let is_news = |warning: &&String| {
        template.launch.worker_stage.is_none()
            && !faults.contains(warning)
            && model.as_ref().is_none_or(|it| !warning.contains(it))
    };
    let named = |warning| format!("agent `{}`: {warning}", template.launch.agent);
    Ok((births, template.warnings.iter().filter(is_news).map(named).collect()))
}

/// A model chooses `agent`, so a path must lie in the workdir.
async fn read(world: &Arc<World>, parent: &Run, agent: &str) -> Result<Template, Error> {
    let workdir = parent.launch().workdir.clone();
    if !agent.contains('/') && !agent.starts_with('.') && !agent.ends_with(".leviath") {
        return Template::read(world, Some(agent.to_owned()), workdir).await;
    }
    let written = workdir.join(agent);
    let resolve = move || {
        let file = if written.is_dir() { written.join(lev_blueprint::BLUEPRINT_FILE) } else { written };
        file.canonicalize().ok()
    };
    let path = blocking(resolve).await?.filter(|path| world.workspace(parent).holds(path));
    let missing = || Error::new(ErrorCode::NotFound, format!("there is no blueprint at {agent} in the working folder"));
    Template::read(world, Some(path.as_deref().and_then(Path::to_str).ok_or_else(missing)?.to_owned()), workdir).await
}

/// A report on each of these children that has ended.
pub(crate) async fn news(world: &Arc<World>, awaited: Vec<RunId>) -> Result<Vec<Input>, Error> {
    let ended = move |journal: &Journal| {
        let mut ended = Vec::new();
        for child in awaited {
            let summary = journal.summary(&child)?;
            ended.extend(summary.is_none_or(|summary| summary.status.is_finished()).then_some(child));
        }
        Ok(ended)
    };
    let mut reports = Vec::new();
    for child in world.store.read(ended).await? {
        let outcome = outcome(world, &child).await?;
        // A message may have started it again meanwhile.
        reports.extend(outcome.status.is_finished().then_some(Input::ChildEnded { child, outcome }));
    }
    Ok(reports)
}

async fn outcome(world: &Arc<World>, child: &RunId) -> Result<Outcome, Error> {
    let run = world.load(child).await?;
    Ok(if run.is_deleted() {
        Outcome { status: RunStatus::Cancelled, text: "it was deleted".into() }
    } else {
        run.outcome()
    })
}

/// `key` makes a message safe to send again.
pub(crate) async fn contact(
    world: &Arc<World>,
    (child, contact): (RunId, Contact),
    key: String,
    surroundings: Arc<Surroundings>,
) -> CallResult {
    let text = match contact {
        Contact::Check => outcome(world, &child).await.map(|outcome| outcome.describe(&child)),
        Contact::Kill => order_tree(world, &child, Order::Cancel).await.map(|receipt| match receipt.changed {
            true => format!("agent {child} is cancelled"),
            false => format!("agent {child} had already ended: {}", receipt.status),
        }),
        Contact::Tell { message, region } => {
            let pointer = region.as_ref().map(|region| format!("I have added something to your region `{region}`."));
            let prompt = Prompt { text: pointer.unwrap_or_else(|| message.clone()), images: Vec::new() };
            let deposit = region.map(|region| (region, message));
            let message = Message { key: Some(key), prompt, deposit, ..Message::default() };
            world.order(&child, Order::Message(message, surroundings)).await.map(|_| format!("sent to agent {child}"))
        }
    };
    text.map_or_else(|error| CallResult::failed(error.message), CallResult::completed)
}
