//! Who is on the other end of a connection, and what they may ask.
//!
//! Invariant: a command of a run cannot answer a request, and cannot get more done through another run than its own
//! run may do. A command can leave its process tree through the user's own services, so this stops accidents, not
//! attacks.

use std::sync::Arc;

use lev_protocol::{Env, Error, ErrorCode, RunId, RunMode};

use crate::template::Template;
use crate::world::World;

pub(crate) enum Caller {
    User,
    /// A descendant of one of this run's commands.
    Agent(RunId),
    /// An MCP server, which serves many runs, or a process that was gone before it could be traced.
    Untraced,
}

fn forbidden(message: String) -> Error {
    Error::new(ErrorCode::Forbidden, message).with_hint("a person can do this from their own terminal")
}

impl Caller {
    pub fn of(world: &World, pid: Option<i32>) -> Self {
        match pid.map(u32::try_from) {
            // It is outside our namespace, which no descendant is.
            Some(Ok(0)) => Self::User,
            Some(Ok(pid)) => match world.supervisors.run_of(pid) {
                Ok(None) => Self::User,
                Ok(Some(run)) => Self::Agent(run),
                Err(_) => Self::Untraced,
            },
            Some(Err(_)) | None => Self::Untraced,
        }
    }

    /// The run that the caller acts for.
    fn run(&self, verb: &str) -> Result<Option<&RunId>, Error> {
        match self {
            Self::User => Ok(None),
            Self::Agent(run) => Ok(Some(run)),
            Self::Untraced => {
                Err(forbidden(format!("an MCP server, or a process that exits before the reply, cannot {verb}")))
            }
        }
    }

    pub fn require_user(&self, verb: &str) -> Result<(), Error> {
        self.run(verb)?.map_or(Ok(()), |run| Err(forbidden(format!("a command of run {run} cannot {verb}"))))
    }

    /// An agent may steer only the runs below its own. Returns that agent's run.
    pub async fn require_authority(&self, world: &Arc<World>, target: &RunId) -> Result<Option<&RunId>, Error> {
        let Some(run) = self.run("steer a run")? else { return Ok(None) };
        if world.load(target).await?.launch().ancestors.contains(run) {
            return Ok(Some(run));
        }
        Err(forbidden(format!("a command of run {run} can steer only runs that it started, and {target} is not one")))
    }

    /// Makes a run that an agent spawns its child. The child gets the parent's environment, which is returned, and not
    /// the command's: that one lacks the keys, and could point them at another server.
    pub async fn confine(&self, world: &Arc<World>, template: &mut Template) -> Result<Option<Env>, Error> {
        let Some(id) = self.run("start a run")? else { return Ok(None) };
        let parent = world.load(id).await?;
        let (own, launch) = (parent.launch(), &mut template.launch);
        let is_yolo = parent.mode() == RunMode::Yolo;
        let wider = if launch.yolo && !is_yolo {
            Some("--yolo".into())
        } else if let Some(tool) = launch.allow.iter().find(|tool| !is_yolo && !own.allow.contains(tool)) {
            Some(format!("--allow {tool}"))
        } else if !world.workspace(&parent).holds(&launch.workdir) {
            Some(format!("the workdir {}", launch.workdir.display()))
        } else {
            (own.ancestors.len() >= own.max_depth).then(|| format!("a depth of more than {}", own.max_depth))
        };
        if let Some(right) = wider {
            return Err(forbidden(format!(
                "a command of run {id} cannot start a run with wider rights than its own: {right}"
            )));
        }
        parent.confine(launch);
        // A sandbox lets commands run unasked, which the parent may not be able to do.
        template.mode = template.mode.filter(|_| matches!(parent.mode(), RunMode::Auto | RunMode::Yolo));
        template.heed_depth();
        world.store.environment(id).await.map(|surroundings| Some(surroundings.env))
    }
}
