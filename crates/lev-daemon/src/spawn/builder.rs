//! Builds the first events of new runs.
//!
//! Invariant: nothing is stored here, so a spawn that is refused leaves no trace.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use lev_blueprint::{Blueprint, Seed, Source};
use lev_config::setup::digest;
use lev_config::{AgentPaths, Config};
use lev_core::{ForkState, Input, Launch, Message, Ruleset, Run, TurnSetup, Via};
use lev_protocol::{Env, Error, ErrorCode, RunId, RunMode};
use lev_store::{Append, CallerContext, NewRun, Store};

use super::past_files::PastFiles;
use super::worktrees::PlannedWorktree;
use crate::execute::slash::SlashCall;
use crate::execute::{rules, seeds, trust, turn_setup};
use crate::services::Services;
use crate::services::clock::{now_ms, random};
use crate::services::threads::blocking;
use crate::services::transaction::RunTransaction;

/// The blueprint of a run whose turns an external agent takes. Its text is stored, and its digest with each such run.
const EXTERNAL_AGENT_BLUEPRINT: &str = "[agent]\nname = \"guest\"\n[stages.work]\n";

/// All that the new runs of one spawn have in common, whether a user or a parent asks for them.
///
/// Make one with a `for_` function and adjust its launch. Then call [`Self::load_rules`], [`Self::load_seeds`],
/// [`Self::set_up_first_turn`] if there is a message, and [`Self::build`] for each run.
pub(crate) struct RunBuilder {
    pub launch: Launch,
    pub blueprint: Arc<Blueprint>,
    /// The mode to start in, in place of the one that the launch implies.
    pub mode: Option<RunMode>,
    /// Each run will work elsewhere than in the launch's workdir.
    pub gets_worktree: bool,
    /// What a fork's worktree is to hold, if not the files of its commit.
    pub(super) past_files: Option<PastFiles>,
    pub warnings: Vec<String>,
    /// The id that the one run is to have.
    pub(super) id: Option<RunId>,
    /// What the journal keeps of the blueprint.
    blueprint_text: Arc<str>,
    /// The blueprint's folder, with links resolved.
    blueprint_folder: Option<PathBuf>,
    /// The name and first text of each seeded region.
    seeds: Vec<(String, String)>,
    /// What a fork starts with, in place of the seeds.
    fork_state: Option<ForkState>,
    ruleset: Arc<Ruleset>,
    /// The command that the first message calls.
    slash_call: Option<SlashCall>,
    first_turn: Option<(TurnSetup, Arc<CallerContext>)>,
}

/// The idempotency key of a spawn, and a hash of what was asked for under it.
#[derive(Clone)]
pub(super) struct SpawnKey {
    pub key: String,
    pub fingerprint: String,
}

impl SpawnKey {
    /// The key under which the spawn's run with this number is stored.
    pub fn for_run(&self, number: usize) -> Self {
        Self { key: format!("{number}:{}", self.key), fingerprint: self.fingerprint.clone() }
    }
}

impl RunBuilder {
    /// For runs of a blueprint. `agent` is a name or an absolute path.
    pub async fn for_blueprint(services: &Services, agent: Option<String>, workdir: PathBuf) -> Result<Self, Error> {
        let paths = services.agent_paths().await;
        let scripts = services.home.tools();
        let read = move || {
            let workdir = real_folder(&workdir)?;
            let source = paths.locate(agent.as_deref(), &workdir)?.with_global_tools(&scripts);
            let mut builder =
                Self::for_source(&paths, source, Launch { workdir: workdir.clone(), ..Launch::default() })?;

            let is_named = agent.is_some_and(|agent| !agent.starts_with('/'));
            let folder = builder.blueprint_folder.as_ref();
            let is_near_workdir = folder.is_some_and(|it| it.starts_with(&workdir) || workdir.starts_with(it));
            builder.launch.from_project = !is_named && is_near_workdir;
            Ok(builder)
        };
        blocking(read).await?
    }

    /// For runs of a blueprint that has been found. It blocks on the disk.
    pub(super) fn for_source(paths: &AgentPaths, source: Source, launch: Launch) -> Result<Self, Error> {
        let (blueprint, warnings) = paths.load(&source)?;
        let text = source.stored();
        let blueprint_folder = source.folder.and_then(|folder| folder.canonicalize().ok());
        let agent = blueprint.agent.name.clone();
        let launch = Launch { agent, origin: source.origin, blueprint: digest(text.as_bytes()), ..launch };
        Ok(Self { warnings, blueprint_folder, ..Self::new(launch, Arc::new(blueprint), text) })
    }

    /// For workers that run a stage of their parent's blueprint, as the parent has it and with the parent's seeds.
    pub(super) async fn for_stage(store: &Store, parent: &Run, stage: &str) -> Result<Self, Error> {
        let parents = parent.launch();
        let launch = Launch {
            agent: parents.agent.clone(),
            origin: parents.origin.clone(),
            moved_origin: parents.moved_origin.clone(),
            from_project: parents.from_project,
            is_named_by_user: parents.is_named_by_user,
            blueprint: parents.blueprint.clone(),
            workdir: parents.workdir.clone(),
            worker_stage: Some(stage.to_owned()),
            ..Launch::default()
        };
        let builder = Self::with_blueprint_of(store, parent, launch).await?;
        Ok(Self { seeds: parent.worker_seeds(), ..builder })
    }

    pub(super) async fn for_fork(
        store: &Store,
        source: &Run,
        state: ForkState,
        workdir: PathBuf,
    ) -> Result<Self, Error> {
        let workdir = blocking(move || real_folder(&workdir)).await??;
        let launch = Launch { workdir, ..source.launch_of_fork() };
        let builder = Self::with_blueprint_of(store, source, launch).await?;
        Ok(Self { fork_state: Some(state), ..builder })
    }

    /// For a run whose turns an external agent takes. It fails if the config knows no such agent.
    pub(super) async fn for_external_agent(services: &Services, via: Via, workdir: PathBuf) -> Result<Self, Error> {
        services.fresh_config().await?.config.other_agents.get(&via.agent)?;
        let origin = format!("via:{}", via.agent);
        let source = Source::from_text(&origin, EXTERNAL_AGENT_BLUEPRINT);
        let (blueprint, _) = lev_blueprint::load(&source)?;
        let text = source.stored();
        let workdir = blocking(move || real_folder(&workdir)).await??;
        let launch = Launch {
            agent: via.agent.clone(),
            origin,
            blueprint: digest(text.as_bytes()),
            workdir,
            via: Some(Box::new(via)),
            ..Launch::default()
        };
        Ok(Self::new(launch, Arc::new(blueprint), text))
    }

    async fn with_blueprint_of(store: &Store, run: &Run, launch: Launch) -> Result<Self, Error> {
        let digest = launch.blueprint.clone();
        let text = store.read(move |journal| Ok(journal.blueprint(&digest)?.unwrap_or_default())).await?;
        Ok(Self::new(launch, Arc::clone(run.blueprint()), text))
    }

    fn new(launch: Launch, blueprint: Arc<Blueprint>, blueprint_text: String) -> Self {
        Self {
            launch,
            blueprint,
            mode: None,
            gets_worktree: false,
            warnings: Vec::new(),
            id: None,
            blueprint_text: blueprint_text.into(),
            blueprint_folder: None,
            seeds: Vec::new(),
            fork_state: None,
            past_files: None,
            ruleset: Arc::default(),
            slash_call: None,
            first_turn: None,
        }
    }

    /// A run as one of these would begin. It is never stored, and serves to ask what such a run would do.
    pub fn sample(&self) -> Result<Run, Error> {
        Ok(self.begin(self.new_id(), self.launch.clone())?.run)
    }

    /// Gives the launch the sandbox that its blueprint asks for. Returns whether that lets it run commands unasked.
    ///
    /// Only the user opens the network, or lets a project's own blueprint run commands unasked. A child gets no
    /// `config`, since its parent's rights count and not the config's.
    pub(super) fn apply_blueprint_sandbox(&mut self, config: Option<&Config>, is_trusted: bool) -> bool {
        let Some(wanted) = self.blueprint.wanted_sandbox() else { return false };
        let launch = &mut self.launch;
        let may_loosen = is_trusted && config.is_some_and(|config| config.settings(launch).allow_blueprint_permissions);
        let has_network = launch.network.unwrap_or(config.is_some_and(|config| config.sandbox.network));

        launch.sandbox = true;
        match wanted.network {
            Some(false) => launch.network = Some(false),
            Some(true) if may_loosen => launch.network = Some(true),
            Some(true) if !has_network => {
                let warning = "the blueprint's sandbox has no network until you grant it with --sandbox-network";
                self.warnings.push(warning.into());
            }
            Some(true) | None => {}
        }
        may_loosen || !launch.from_project
    }

    /// Lowers a child's depth limit, if its blueprint allows fewer levels below it than its parent does.
    pub(super) fn limit_depth(&mut self) {
        // A stage's worker shares its parent's blueprint, whose limit has been counted.
        if self.launch.worker_stage.is_some() {
            return;
        }
        if let Some(levels) = self.blueprint.agent.max_child_depth {
            self.launch.max_depth = self.launch.max_depth.min(levels.saturating_add(self.launch.ancestors.len()));
        }
    }

    /// Settles which project the runs belong to, and reads its rules.
    pub(super) async fn load_rules(&mut self, services: &Services, env: &Env) -> Result<(), Error> {
        let run = self.sample()?;
        self.launch.project = Some(rules::locations(services, &run, env).project);
        self.ruleset = rules::ruleset(services, &run, env).await?;
        self.warnings.extend(rules::untold(&run, &[], &self.ruleset.warnings));
        Ok(())
    }

    /// Looks for the command that the user's first message calls.
    pub(super) async fn find_command(&mut self, services: &Services, env: &Env, message: &str) -> Result<(), Error> {
        self.slash_call = SlashCall::find(services, &self.sample()?, env, message, &mut self.warnings).await?;
        Ok(())
    }

    /// Reads the blueprint's seeds. The launch must be final, because seeds have the run's rights and its sandbox.
    pub(super) async fn load_seeds(&mut self, services: &Services, env: &Env) -> Result<(), Error> {
        let run = self.sample()?;
        if run.is_confined() && !self.gets_worktree {
            services.sandbox.require(&self.launch.workdir, env).await?;
        }
        let inherits_regions = self.launch.worker_stage.is_some() || self.fork_state.is_some();
        if inherits_regions {
            return Ok(());
        }

        let is_trusted = self.is_trusted(services).await?;
        let may_load = |seed: &Seed| is_trusted || !seed.acts();
        let folder = self.blueprint_folder.as_deref();
        self.seeds = seeds::load(services, &run, folder, env, may_load, &mut self.warnings).await?;
        let mut all_seeds = self.blueprint.context.regions.values().flat_map(|region| &region.seed);
        self.launch.has_deferred_seeds = !all_seeds.all(may_load);
        Ok(())
    }

    /// Whether what the blueprint brings may act at once.
    pub(super) async fn is_trusted(&self, services: &Services) -> Result<bool, Error> {
        let run = self.sample()?;
        let settings = services.config.last_good()?.settings(&self.launch);
        let trust = trust::project_trust(&services.store, &run, &settings).await?;
        Ok(trust::is_granted(trust.as_ref()))
    }

    /// Settles what the first turn starts with.
    pub(super) async fn set_up_first_turn(
        &mut self,
        services: &Services,
        caller: Arc<CallerContext>,
    ) -> Result<(), Error> {
        let run = self.sample()?;
        let setup = turn_setup::with_fresh_tools(services, &run, &caller, &mut self.warnings).await?;
        self.first_turn = Some((setup, caller));
        Ok(())
    }

    /// Whether an MCP server offers this tool in the first turn. Until that is set up, any may.
    pub(super) fn may_have_mcp_tool(&self, name: &str) -> bool {
        self.first_turn.as_ref().is_none_or(|(setup, _)| setup.mcp.tools.iter().any(|tool| tool.name == name))
    }

    pub(super) fn new_id(&self) -> RunId {
        self.id.clone().unwrap_or_else(|| RunId::new(&self.launch.agent, now_ms() / 1000, random()))
    }

    /// The first events of one new run. A message needs [`Self::set_up_first_turn`] first.
    pub(super) fn build(
        &self,
        id: RunId,
        key: Option<SpawnKey>,
        worktree: Option<PlannedWorktree>,
        message: Option<Message>,
    ) -> Result<Append, Error> {
        let mut launch = self.launch.clone();
        if let Some(PlannedWorktree { worktree, workdir, setup }) = worktree {
            // The repository may be another of lev's worktrees, whose project then stays.
            if launch.project.as_ref().is_none_or(|project| project.starts_with(&worktree.repository)) {
                launch.project = Some(worktree.repository.clone());
            }
            launch.setup = setup.map(Box::new);
            launch.worktree = Some(Box::new(worktree));
            launch.workdir = workdir;
        }
        let mut transaction = self.begin(id, launch)?;
        let (setup, caller) = self.first_turn.clone().unzip();
        if let Some(mut message) = message {
            message.expansion = self.slash_call.as_ref().map(|call| call.expand(&transaction.run));
            transaction.handle(Input::Message(message, setup))?;
            transaction.advance();
        }
        let new_run = NewRun {
            key: key.map(|SpawnKey { key, fingerprint }| (key, fingerprint)),
            blueprint_digest: self.launch.blueprint.clone(),
            blueprint_text: Arc::clone(&self.blueprint_text),
            has_moved_in: false,
        };
        Ok(transaction.take_append(caller, Some(new_run)))
    }

    /// A run that has been spawned and has had no message.
    fn begin(&self, id: RunId, launch: Launch) -> Result<RunTransaction, Error> {
        let mut transaction = RunTransaction::new(Run::new(id, Arc::clone(&self.blueprint)));
        let events = match &self.fork_state {
            Some(state) => transaction.run.spawn_fork(launch, state),
            None => transaction.run.spawn(launch, &self.seeds),
        };
        transaction.record(events, now_ms());
        transaction.handle(Input::Configure { mode: self.mode, model: None })?;
        transaction.handle(Input::RulesRead(Arc::clone(&self.ruleset)))?;
        Ok(transaction)
    }
}

/// The workdir with its links resolved. It blocks on the disk.
pub(crate) fn real_folder(workdir: &Path) -> Result<PathBuf, Error> {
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
