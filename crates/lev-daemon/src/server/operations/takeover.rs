//! The request that lends a conversation to a person, in its external agent's own terminal interface.

use std::sync::Arc;

use lev_protocol::{Env, Error, ErrorCode, Handover, Takeover};

use crate::execute::external;
use crate::runtime::message::Command;
use crate::runtime::world::World;
use crate::services::requester::Requester;
use crate::services::threads::blocking;

/// Says how to start the agent's interface. The client has locked the run's takeover file before it asks.
pub(crate) async fn hand_over(world: &Arc<World>, requester: &Requester, request: Takeover) -> Result<Handover, Error> {
    requester.require_user("take over a run")?;
    let services = &world.services;
    let id = services.runs.find(request.run).await?;
    // A command that changes nothing, after which the journal shows any turn that began before the lock was taken.
    world.execute(&id, Command::Configure { mode: None, model: None, env: Env::default() }).await?;
    let run = services.runs.load(&id).await?;
    services.fresh_config().await?;

    let adapter = external::adapter(&services.config, &run)?;
    let name = adapter.name.clone();
    let not_now = |why: &str, hint: String| {
        Error::new(ErrorCode::WrongState, format!("cannot take over run {id}: {name} {why}")).with_hint(hint)
    };
    if run.external().is_running() {
        return Err(not_now("is in the middle of a turn", format!("wait for it, or end it with `lev cancel {id}`")));
    }
    let Some(session) = run.external().session() else {
        return Err(not_now("has no conversation for it", format!("`lev msg {id} TEXT` starts one")));
    };
    let Some(args) = adapter.takeover_args(session) else {
        return Err(Error::new(ErrorCode::BadArgument, format!("lev knows no terminal interface of {name}"))
            .with_hint(format!("set `takeover` under [other_agents.{name}] in config.toml")));
    };

    let env = external::environment(&services.config, &run, &adapter, &request.env);
    let workdir = run.launch().workdir.clone();
    blocking(move || Ok(Handover { program: adapter.program(&env)?, args, workdir, env })).await?
}
