//! Lends a conversation to a person, in its agent's own terminal interface.
//!
//! Invariant: no turn starts while the run's takeover file is locked. The lock is the client's, so it outlasts a restart
//! of the daemon and ends with its holder.

use std::collections::HashSet;
use std::fs::{File, TryLockError};
use std::sync::{Arc, Mutex};

use lev_protocol::{Env, Error, ErrorCode, Handover, RunId, Takeover};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::{adapter, environment, refused};
use crate::caller::Caller;
use crate::driver::{Mail, Order};
use crate::world::{World, blocking, locked};

/// The runs for which a thread waits on the lock.
#[derive(Default)]
pub(crate) struct Takeovers(Mutex<HashSet<RunId>>);

pub(crate) enum Custody {
    Free,
    /// The run will be woken. `is_news` the first time that this is found.
    Taken {
        is_news: bool,
    },
}

/// The run's takeover file, if a client has locked it.
pub(crate) fn held_lock(world: &World, run: &RunId) -> Option<File> {
    let file = File::open(world.home.takeover_lock(run)).ok()?;
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)).then_some(file)
}

pub(crate) fn custody(world: &Arc<World>, run: &RunId) -> Custody {
    let Some(file) = held_lock(world, run) else { return Custody::Free };
    let is_news = locked(&world.takeovers.0).insert(run.clone());
    if is_news {
        let (world, run, runtime) = (Arc::clone(world), run.clone(), Handle::current());
        // A person may take hours, which no thread of the runtime's pool can spare.
        std::thread::spawn(move || {
            let _ = file.lock_shared();
            drop(file);
            locked(&world.takeovers.0).remove(&run);
            // Mail, because the driver that has just found the lock held is about to clear its alarm.
            let _inside = runtime.enter();
            world.post(&run, Mail::Alarm(oneshot::channel().0));
        });
    }
    Custody::Taken { is_news }
}

pub(crate) async fn hand_over(world: &Arc<World>, caller: &Caller, request: Takeover) -> Result<Handover, Error> {
    caller.require_user("take over a run")?;
    let id = world.find_run(request.run).await?;
    // An order that changes nothing, after which the journal shows any turn that began before the lock was taken.
    world.order(&id, Order::Configure { mode: None, model: None, env: Env::default() }).await?;
    let (run, _) = (world.load(&id).await?, crate::config::fresh(&world.config).await?);
    let adapter = adapter(world, &run)?;
    let name = adapter.name.clone();
    let not_now = |why: &str, hint: String| {
        Error::new(ErrorCode::WrongState, format!("cannot take over run {id}: {name} {why}")).with_hint(hint)
    };
    if run.is_guest_running() {
        return Err(not_now("is in the middle of a turn", format!("wait for it, or end it with `lev cancel {id}`")));
    }
    let no_session = || not_now("has no conversation for it", format!("`lev msg {id} TEXT` starts one"));
    let args = adapter.takeover_args(run.guest_session().ok_or_else(no_session)?).ok_or_else(|| {
        refused(format!("lev knows no terminal interface of {name}"))
            .with_hint(format!("set `takeover` under [other_agents.{name}] in config.toml"))
    })?;
    let (env, workdir) = (environment(world, &run, &adapter, &request.env), run.launch().workdir.clone());
    blocking(move || Ok(Handover { program: adapter.program(&env)?, args, workdir, env })).await?
}
