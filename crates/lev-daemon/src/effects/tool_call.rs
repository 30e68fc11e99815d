//! Starts a tool call that the journal shows as started.

use std::sync::Arc;

use lev_blueprint::tools::ToolClass;
use lev_core::{Input, Run};
use lev_protocol::{CallId, CallResult};
use lev_store::Surroundings;
use tokio::sync::oneshot;

use super::Effects;
use crate::gates::Slot;
use crate::purses::Purse;
use crate::tools::{self, Tool};
use crate::world::World;
use crate::{family, mcp, sandbox};

impl Effects {
    pub async fn call_tool(&mut self, world: &Arc<World>, run: &Run, call: CallId, slot: Option<Slot>) {
        let Some(clearance) = run.clearance(call).filter(|_| !run.is_errand(call)) else { return };
        self.kept_slot.take_if(|_| run.class_of(&clearance.call.tool) != Some(ToolClass::Reads));
        let confine = |it: Arc<Surroundings>| {
            Ok((run.runs_confined(call).then(|| sandbox::confinement(world, run, &it.env)).transpose()?, it))
        };
        let (sandbox, surroundings) = match self.env(world, run).await.and_then(confine) {
            Ok(found) => found,
            Err(error) => {
                let result = CallResult::failed(format!("the call did not start: {error}"));
                return drop(
                    self.tasks
                        .spawn(async move { (Input::CallReturned { call, result, sightings: Vec::new() }, None) }),
                );
            }
        };
        let (contact, tool) = (run.contact(call), Tool::of(run, &clearance.call.tool));
        let served =
            mcp::tool_of(run, &clearance.call).map(|it| (it.clone(), mcp::access(world, run, &surroundings, it)));
        let host = (!matches!(tool, Tool::Local))
            .then(|| tools::host(world, &surroundings.env, Arc::new(run.rights(None)), false));
        let prepared = tools::prepare(world, run, clearance, &surroundings.env, sandbox);
        let (stop, stopped) = oneshot::channel::<()>();
        let (bus, id, ancestors) = (Arc::clone(&world.bus), run.id().clone(), run.launch().ancestors.clone());
        let mut offset = 0;
        let show = move |text: &str| {
            bus.publish_output(&id, &ancestors, call, offset, text);
            offset += text.len();
        };
        let (world, busy) = (Arc::clone(world), self.purse.as_ref().map(Purse::start_clock));
        let task = self.tasks.spawn(async move {
            let _busy = busy;
            let stop = async { drop(stopped.await) };
            let secrets = prepared.secrets.clone();
            let sightings = prepared.sightings.clone();
            let mut result = match (contact, served) {
                (Some(contact), _) => {
                    Box::pin(family::contact(&world, contact, format!("{}:{call}", prepared.run), surroundings)).await
                }
                (None, Some((served, access))) => Box::pin(mcp::call(&world, access, &served, prepared, stop)).await,
                (None, None) => match host {
                    Some(host) => Box::pin(tool.run(prepared, host, stop, show)).await,
                    None => lev_tools::run(prepared, stop, show).await,
                },
            };
            drop(slot);
            // A tool masks its output, but not what it says of a failure.
            secrets.mask(&mut result.text);
            (Input::CallReturned { call, result, sightings: sightings.take() }, None)
        });
        self.tool_calls.insert(task.id(), (call, Some(stop)));
    }
}
