//! Starts runs.
//!
//! Invariant: each run of a keyed spawn is stored under that key and its own number, so a resend returns the runs that
//! exist and starts only those that do not.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lev_blueprint::{Blueprint, Seed, Source, tools};
use lev_core::{Input, Launch, Opening, Run};
use lev_protocol::{Env, Error, ErrorCode, MAX_SPAWN_COUNT, Prompt, RunId, RunSummary, Spawn, Spawned};
use lev_store::{Append, Birth, Journal, Surroundings};
use lev_tools::Workspace;

use crate::caller::Caller;
use crate::draft::{self, Draft};
use crate::opening;
use crate::world::{World, blocking, digest, now_ms};

/// Keeps each commit short enough that other runs are not held up.
const RUNS_PER_COMMIT: usize = 100;
/// The most of one file that is read into a region.
const MAX_SEED_BYTES: u64 = 1 << 20;

/// All that the runs of one spawn have in common.
struct Template {
    launch: Launch,
    blueprint: Arc<Blueprint>,
    text: Arc<str>,
    seeds: Vec<(String, String)>,
    first_turn: Option<(Prompt, Opening, Arc<Surroundings>)>,
    warnings: Vec<String>,
}

pub(crate) async fn spawn(world: &Arc<World>, caller: &Caller, request: Spawn) -> Result<Spawned, Error> {
    super::check_key(request.key.as_deref())?;
    let count = request.count.unwrap_or(1);
    if !(1..=MAX_SPAWN_COUNT).contains(&count) {
        return Err(Error::new(
            ErrorCode::BadArgument,
            format!("the count is {count}; it must be 1 to {MAX_SPAWN_COUNT}"),
        ));
    }
    let (count, key) = (count as usize, request.key.clone().map(|key| (key, fingerprint(&request))));
    let lock = key.as_ref().map(|(key, _)| BuildHasherDefault::<DefaultHasher>::default().hash_one(key) as usize);
    let _turn = match lock {
        Some(hash) => Some(world.spawn_locks[hash % world.spawn_locks.len()].lock().await),
        None => None,
    };
    let (mut run_ids, first) = earlier_runs(world, key.clone()).await?;
    if let Some(first) = first.filter(|_| run_ids.len() >= count) {
        return Ok(Spawned { run_ids, blueprint_path: first.agent_path, workdir: first.workdir, warnings: Vec::new() });
    }
    let template = Template::new(world, caller, request).await?;
    while run_ids.len() < count {
        let numbers = run_ids.len()..count.min(run_ids.len() + RUNS_PER_COMMIT);
        let births =
            numbers.map(|number| template.birth(key.clone().map(|(key, asked)| (run_key(&key, number), asked))));
        let appends: Arc<[Append]> = births.collect::<Result<_, _>>()?;
        world.store.commit(Arc::clone(&appends)).await.map_err(|error| match run_ids.len() {
            0 => error,
            started => error.with_hint(format!("{started} of the {count} runs were started; `lev ps` lists them")),
        })?;
        for append in appends.iter() {
            if append.wake_at_ms.is_some() {
                world.alarms.set(&append.summary.run_id, append.wake_at_ms);
            }
            run_ids.push(append.summary.run_id.clone());
        }
    }
    let Template { launch, warnings, .. } = template;
    Ok(Spawned { run_ids, blueprint_path: launch.origin, workdir: launch.workdir, warnings })
}

fn run_key(key: &str, number: usize) -> String {
    format!("{number}:{key}")
}

/// All that the request asks for. The environment is left out, because the journal must not tell of it.
fn fingerprint(request: &Spawn) -> String {
    digest(serde_json::json!(Spawn { env: Env::default(), ..request.clone() }).to_string().as_bytes())
}

/// The runs that were started under a key, and the first of them.
async fn earlier_runs(world: &World, key: Option<(String, String)>) -> Result<(Vec<RunId>, Option<RunSummary>), Error> {
    let Some((key, asked)) = key else { return Ok((Vec::new(), None)) };
    let read = move |journal: &Journal| {
        let (mut run_ids, mut first) = (Vec::new(), None);
        while let Some((run, stored)) = journal.spawned_under(&run_key(&key, run_ids.len()))? {
            if stored != asked {
                let message = format!("this key already started run {}, with a different request", run.run_id);
                return Err(Error::new(ErrorCode::KeyReused, message).with_hint("give each spawn a key of its own"));
            }
            run_ids.push(run.run_id.clone());
            first.get_or_insert(run);
        }
        Ok((run_ids, first))
    };
    world.store.read(read).await
}

impl Template {
    async fn new(world: &Arc<World>, caller: &Caller, request: Spawn) -> Result<Self, Error> {
        // Without a task no turn opens yet, and the config's faults are reported when one does.
        let config = world.config.fresh().await.ok();
        let own =
            [world.home.agents()].into_iter().chain(config.iter().flat_map(|(it, _)| it.agent_paths.clone())).collect();
        let (agent, workdir, lev_home) = (request.agent, request.workdir, world.home.path().to_owned());
        let mut template = blocking(move || Self::read(agent.as_deref(), &workdir, own, &lev_home)).await??;

        let allow: Vec<String> = request.allow.iter().map(|tool| tools::canonical(tool).to_owned()).collect();
        let unknown = allow.iter().filter(|tool| !tools::may_exist(tool));
        template
            .warnings
            .extend(unknown.map(|tool| format!("--allow has no effect: {}", tools::describe_unknown(tool))));
        let launch = &mut template.launch;
        (launch.model, launch.yolo, launch.allow) = (request.model, request.yolo, allow);
        launch.no_seed_commands = request.no_seed_commands;
        launch.max_depth = request.max_depth.unwrap_or(template.blueprint.agent.max_child_depth);
        let env = caller.confine(world, launch).await?.unwrap_or(request.env);

        if let Some(text) = request.task {
            let prompt = Prompt { text, images: Vec::new() };
            if prompt.is_blank() {
                return Err(Error::new(ErrorCode::BadArgument, "the task is empty").with_hint("say what to do with -t"));
            }
            let surroundings = Surroundings { env, mcp_servers: Vec::new() };
            let run = template.newborn().run;
            let mut opening = opening::for_turn(world, &run, &surroundings.env, &mut template.warnings).await?;
            opening.tools = crate::mcp::list(world, &run, &surroundings, &mut template.warnings).await;
            template.first_turn = Some((prompt, opening, Arc::new(surroundings)));
        }
        Ok(template)
    }

    /// Reads the blueprint and the files that it seeds its regions with.
    fn read(agent: Option<&str>, workdir: &Path, own: Vec<PathBuf>, lev_home: &Path) -> Result<Self, Error> {
        let workdir = real_folder(workdir)?;
        let others: Vec<_> = std::env::home_dir().map(|home| home.join(".leviath/agents")).into_iter().collect();
        let source = lev_blueprint::locate(agent, &workdir, &own, &others)?;
        let (blueprint, mut warnings) = lev_blueprint::parse(&source.origin, &source.text)?;
        let workspace = Workspace {
            workdir: workdir.clone(),
            lev_home: lev_home.to_owned(),
            results: PathBuf::new(),
            client: None,
        };
        let seeds = seeds(&blueprint, &source, &workspace, &mut warnings)?;
        let folder = source.folder.as_ref().and_then(|folder| folder.canonicalize().ok());
        let is_named = agent.is_some_and(|agent| !agent.starts_with('/'));
        let launch = Launch {
            from_project: !is_named
                && folder.is_some_and(|folder| folder.starts_with(&workdir) || workdir.starts_with(folder)),
            agent: blueprint.agent.name.clone(),
            origin: source.origin,
            blueprint: digest(source.text.as_bytes()),
            workdir,
            ..Launch::default()
        };
        Ok(Self { launch, blueprint: Arc::new(blueprint), text: source.text.into(), seeds, first_turn: None, warnings })
    }

    fn newborn(&self) -> Draft {
        let at_ms = now_ms();
        let id = RunId::new(&self.launch.agent, at_ms / 1000, draft::random());
        let mut draft = Draft::new(Run::new(id, Arc::clone(&self.blueprint)));
        draft.record(draft.run.spawn(self.launch.clone(), &self.seeds), at_ms);
        draft
    }

    fn birth(&self, key: Option<(String, String)>) -> Result<Append, Error> {
        let mut draft = self.newborn();
        if let Some((prompt, opening, _)) = &self.first_turn {
            draft.feed(Input::Message {
                key: None,
                prompt: prompt.clone(),
                inputs: Default::default(),
                opening: Some(opening.clone()),
            })?;
            draft.proceed();
        }
        let birth =
            Birth { key, blueprint_digest: self.launch.blueprint.clone(), blueprint_text: Arc::clone(&self.text) };
        Ok(draft.take_append(self.first_turn.as_ref().map(|(_, _, env)| Arc::clone(env)), Some(birth)))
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

/// Each seeded region and its text. A file that is missing is passed over, unless its region is required.
fn seeds(
    blueprint: &Blueprint,
    source: &Source,
    workspace: &Workspace,
    warnings: &mut Vec<String>,
) -> Result<Vec<(String, String)>, Error> {
    let own_folder = source.folder.as_ref().and_then(|folder| folder.canonicalize().ok());
    let own_folder = own_folder.map(|workdir| Workspace { workdir, ..workspace.clone() });
    let mut seeds = Vec::new();
    for (name, region) in &blueprint.context.regions {
        let mut text = String::new();
        match &region.seed {
            Some(Seed::Literal { literal }) => text.clone_from(literal),
            Some(Seed::Files { files }) => {
                for file in files {
                    let beside = file.strip_prefix("blueprint:").zip(own_folder.as_ref());
                    let (path, folder) = beside.unwrap_or((file, workspace));
                    let unread = |error| format!("cannot read {file} into region `{name}`: {error}");
                    match folder.read_seed(path, MAX_SEED_BYTES) {
                        Ok(content) => text += &format!("--- {path} ---\n{}\n", content.trim_end()),
                        Err(error) if region.required => {
                            return Err(Error::new(ErrorCode::BadBlueprint, unread(error)));
                        }
                        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                        Err(error) => warnings.push(unread(error)),
                    }
                }
            }
            _ => {}
        }
        seeds.extend((!text.is_empty()).then(|| (name.clone(), text)));
    }
    Ok(seeds)
}
