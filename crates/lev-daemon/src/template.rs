//! All that new runs of one blueprint have in common, whether a user or a parent asks for them.
//!
//! Invariant: nothing is stored here, so a spawn that is refused leaves no trace.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use lev_blueprint::{Blueprint, Seed, Source};
use lev_core::{Heritage, Input, Launch, Message, Opening, Run};
use lev_protocol::{Env, Error, ErrorCode, RunId, RunMode, Worktree};
use lev_store::{Append, Birth, Surroundings};

use crate::draft::{self, Draft};
use crate::world::{World, blocking, digest, now_ms};
use crate::{mcp, opening, sandbox, seeds, trust};

pub(crate) struct Template {
    pub launch: Launch,
    pub blueprint: Arc<Blueprint>,
    /// In place of the one that the launch implies.
    pub mode: Option<RunMode>,
    /// Each run will work elsewhere than in the launch's workdir.
    pub gets_worktree: bool,
    pub warnings: Vec<String>,
    /// What the journal keeps of the blueprint.
    stored: Arc<str>,
    /// The blueprint's, with links resolved.
    folder: Option<PathBuf>,
    seeds: Vec<(String, String)>,
    /// In place of the seeds.
    heritage: Option<Heritage>,
    first_turn: Option<(Opening, Arc<Surroundings>)>,
}

/// The config's faults are reported when a turn opens.
pub(crate) async fn agent_paths(world: &World) -> lev_config::AgentPaths {
    let loaded = crate::config::fresh(&world.config).await;
    lev_config::AgentPaths::new(&world.home, loaded.map(|(config, _)| config.agent_paths.clone()).unwrap_or_default())
}

impl Template {
    /// `agent` is a name or an absolute path.
    pub async fn read(world: &World, agent: Option<String>, workdir: PathBuf) -> Result<Self, Error> {
        let (paths, scripts) = (agent_paths(world).await, world.home.tools());
        let read = move || {
            let workdir = real_folder(&workdir)?;
            let source = paths.locate(agent.as_deref(), &workdir)?;
            let source = source.with_global_tools(&scripts);
            let (blueprint, warnings) = paths.load(&source)?;
            let (stored, folder) = (source.stored(), source.folder.and_then(|folder| folder.canonicalize().ok()));
            let is_named = agent.is_some_and(|agent| !agent.starts_with('/'));
            let is_near = folder.as_ref().is_some_and(|it| it.starts_with(&workdir) || workdir.starts_with(it));
            let launch = Launch {
                from_project: !is_named && is_near,
                agent: blueprint.agent.name.clone(),
                origin: source.origin,
                blueprint: digest(stored.as_bytes()),
                workdir,
                ..Launch::default()
            };
            Ok(Self { warnings, folder, ..Self::new(launch, Arc::new(blueprint), stored) })
        };
        blocking(read).await?
    }

    /// For a worker that runs a stage of its parent's blueprint, as the parent has it and with the parent's seeds.
    pub async fn of_stage(world: &World, parent: &Run, stage: &str) -> Result<Self, Error> {
        let Launch { agent, origin, from_project, is_named_by_user, blueprint, workdir, .. } = parent.launch().clone();
        let worker_stage = Some(stage.to_owned());
        let launch = Launch {
            agent,
            origin,
            from_project,
            is_named_by_user,
            blueprint,
            workdir,
            worker_stage,
            ..Launch::default()
        };
        Ok(Self { seeds: parent.seeds(), ..Self::like(world, parent, launch).await? })
    }

    pub async fn of_fork(world: &World, source: &Run, heritage: Heritage, workdir: PathBuf) -> Result<Self, Error> {
        let launch = Launch { workdir: blocking(move || real_folder(&workdir)).await??, ..source.launch_of_fork() };
        Ok(Self { heritage: Some(heritage), ..Self::like(world, source, launch).await? })
    }

    /// With the blueprint as `run` has it.
    async fn like(world: &World, run: &Run, launch: Launch) -> Result<Self, Error> {
        let digest = launch.blueprint.clone();
        let stored = world.store.read(move |journal| Ok(journal.blueprint(&digest)?.unwrap_or_default())).await?;
        Ok(Self::new(launch, Arc::clone(run.blueprint()), stored))
    }

    /// For a run whose turns another agent takes. Its blueprint is one stage, with nothing in it.
    pub async fn of_guest(world: &World, via: lev_core::Via, workdir: PathBuf) -> Result<Self, Error> {
        crate::config::fresh(&world.config).await?.0.other_agents.get(&via.agent)?;
        let (agent, origin) = (via.agent.clone(), format!("via:{}", via.agent));
        let source = Source::from_text(&origin, "[agent]\nname = \"guest\"\n[stages.work]\n");
        let (blueprint, stored) = (lev_blueprint::load(&source)?.0, source.stored());
        let (workdir, via) = (blocking(move || real_folder(&workdir)).await??, Some(Box::new(via)));
        let launch = Launch { agent, origin, blueprint: digest(stored.as_bytes()), workdir, via, ..Launch::default() };
        Ok(Self::new(launch, Arc::new(blueprint), stored))
    }

    /// A run as one of these would begin.
    pub fn sample(&self) -> Result<Run, Error> {
        Ok(self.newborn(self.new_id(), self.launch.clone())?.run)
    }

    fn new(launch: Launch, blueprint: Arc<Blueprint>, stored: String) -> Self {
        let (warnings, seeds, stored) = (Vec::new(), Vec::new(), stored.into());
        Self {
            launch,
            blueprint,
            mode: None,
            gets_worktree: false,
            warnings,
            stored,
            folder: None,
            seeds,
            heritage: None,
            first_turn: None,
        }
    }

    /// For a child, whose blueprint may allow fewer levels below it than its parent does.
    pub fn heed_depth(&mut self) {
        let own = self.blueprint.agent.max_child_depth.filter(|_| self.launch.worker_stage.is_none());
        let own = own.map_or(usize::MAX, |levels| levels.saturating_add(self.launch.ancestors.len()));
        self.launch.max_depth = self.launch.max_depth.min(own);
    }

    /// The launch must be final, because seeds have the run's rights and its sandbox.
    pub async fn seed(&mut self, world: &Arc<World>, env: &Env) -> Result<(), Error> {
        let run = self.newborn(self.new_id(), self.launch.clone())?.run;
        if run.is_confined() && !self.gets_worktree {
            sandbox::require(world, &self.launch.workdir, env).await?;
        }
        if self.launch.worker_stage.is_none() && self.heritage.is_none() {
            let is_trusted = self.is_trusted(world).await?;
            let wanted = |seed: &Seed| is_trusted || !seed.acts();
            self.seeds = seeds::gather(world, &run, self.folder.as_deref(), env, wanted, &mut self.warnings).await?;
            let mut all_seeds = self.blueprint.context.regions.values().flat_map(|region| &region.seed);
            self.launch.owes_seeds = !all_seeds.all(wanted);
        }
        Ok(())
    }

    /// Whether what the blueprint brings may act at once.
    pub async fn is_trusted(&self, world: &World) -> Result<bool, Error> {
        let run = self.sample()?;
        let settings = world.config.last_good()?.settings(&self.launch);
        Ok(trust::is_granted(trust::standing(world, &run, &settings).await?.as_ref()))
    }

    /// Settles what the first turn starts with.
    pub async fn open(&mut self, world: &World, surroundings: Arc<Surroundings>) -> Result<(), Error> {
        let run = self.newborn(self.new_id(), self.launch.clone())?.run;
        let mut opening = opening::for_turn(world, &run, &surroundings.env, &mut self.warnings).await?;
        opening.tools = mcp::list(world, &run, &surroundings, &opening.settings, &mut self.warnings).await;
        self.first_turn = Some((opening, surroundings));
        Ok(())
    }

    pub fn new_id(&self) -> RunId {
        RunId::new(&self.launch.agent, now_ms() / 1000, draft::random())
    }

    fn newborn(&self, id: RunId, launch: Launch) -> Result<Draft, Error> {
        let mut draft = Draft::new(Run::new(id, Arc::clone(&self.blueprint)));
        let events = match &self.heritage {
            Some(heritage) => draft.run.spawn_fork(launch, heritage),
            None => draft.run.spawn(launch, &self.seeds),
        };
        draft.record(events, now_ms());
        draft.feed(Input::Configure { mode: self.mode, model: None })?;
        Ok(draft)
    }

    /// The first events of a new run. A worktree comes with the workdir in it, and a message needs [`Self::open`] first.
    pub fn birth(
        &self,
        id: RunId,
        key: Option<(String, String)>,
        worktree: Option<(Worktree, PathBuf)>,
        message: Option<Message>,
    ) -> Result<Append, Error> {
        let mut launch = self.launch.clone();
        if let Some((worktree, workdir)) = worktree {
            (launch.worktree, launch.workdir) = (Some(Box::new(worktree)), workdir);
        }
        let mut draft = self.newborn(id, launch)?;
        let (opening, surroundings) = self.first_turn.clone().unzip();
        if let Some(message) = message {
            draft.feed(Input::Message(message, opening))?;
            draft.proceed();
        }
        let birth =
            Birth { key, blueprint_digest: self.launch.blueprint.clone(), blueprint_text: Arc::clone(&self.stored) };
        Ok(draft.take_append(surroundings, Some(birth)))
    }
}

fn real_folder(workdir: &Path) -> Result<PathBuf, Error> {
    let why = match std::fs::canonicalize(workdir) {
        _ if !workdir.is_absolute() => "the path is not absolute".into(),
        Ok(real) if real.to_str().is_none() => "its path is not UTF-8".into(),
        Ok(real) if real.is_dir() => return Ok(real),
        Ok(_) => "it is not a folder".into(),
        Err(error) => error.to_string(),
    };
    let error = Error::new(ErrorCode::BadArgument, format!("cannot work in {}: {why}", workdir.display()));
    Err(error.with_hint("give the path of a folder that exists"))
}
