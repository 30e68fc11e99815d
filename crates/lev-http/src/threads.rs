//! Finds and creates threads. A thread is a root run that carries its id and owner as tags.
//!
//! Invariant: a request chooses none of a run's rights, and a thread with more rights than this server gives takes no
//! message through it.

mod rights;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use lev_client::Client;
use lev_protocol::{ErrorCode, Get, InteractionKind, List, RunId, RunSummary, Spawn};

use crate::App;
use crate::callers::Caller;
use crate::refusal::{Code, Refusal, quoted};

const ID_TAG: &str = "http.thread";
const OWNER_TAG: &str = "http.owner";
const MODEL_TAG: &str = "http.model";
/// The tag that every thread has, so that all can be listed.
const FRONT_END_TAG: (&str, &str) = ("front_end", "http");
const MAX_ID_BYTES: usize = 128;
/// How often one id can be deleted and used again.
const MAX_GENERATIONS: usize = 1000;
/// How many of the newest threads a listing searches for what is over. It has to read the journal of each.
pub const MAX_SCANNED: usize = 200;

/// A conversation that one caller owns, and the root run that holds it.
#[derive(Clone)]
pub struct Thread {
    pub id: String,
    pub owner: String,
    pub run: RunSummary,
}

/// What a request may choose for a thread. The first request fixes it.
#[derive(Default)]
pub struct ThreadOptions {
    pub id: Option<String>,
    pub workdir: Option<String>,
    pub model: Option<String>,
}

impl Thread {
    /// Returns `None` for a run that is not a thread.
    fn of(run: RunSummary) -> Option<Self> {
        let id = run.tags.get(ID_TAG)?.clone();
        let owner = run.tags.get(OWNER_TAG)?.clone();
        Some(Self { id, owner, run })
    }

    pub fn run_id(&self) -> String {
        self.run.run_id.to_string()
    }

    pub fn is_owned_by(&self, caller: &Caller) -> bool {
        self.owner == caller.name
    }

    pub fn is_visible_to(&self, caller: &Caller) -> bool {
        self.is_owned_by(caller) || caller.is_operator()
    }

    /// Refuses any caller but the owner. Only the owner writes to a thread, and so is the requester of every call in
    /// it.
    pub fn require_owner(&self, caller: &Caller) -> Result<(), Refusal> {
        if self.is_owned_by(caller) {
            Ok(())
        } else if caller.is_operator() {
            Err(Refusal::new(Code::Forbidden, format!("only `{}` can write to this thread", self.owner)))
        } else {
            Err(not_found(&self.id))
        }
    }

    /// Whether the request that made the thread chose its model.
    pub fn has_own_model(&self) -> bool {
        self.run.tags.contains_key(MODEL_TAG)
    }

    pub fn check_rights(&self, app: &App) -> Result<(), Refusal> {
        if rights::are_given(&self.run, &app.options) {
            return Ok(());
        }
        let why = "this thread has an agent, rights or a workdir that this server does not give; start a new thread";
        Err(Refusal::new(Code::RightsChanged, why))
    }

    /// Whether the thread's model goes by this name, as it was requested or as the daemon resolved it.
    fn has_model(&self, model: &String) -> bool {
        self.run.tags.get(MODEL_TAG) == Some(model) || self.run.model.as_ref() == Some(model)
    }

    /// Refuses options that differ from those that the thread was created with.
    fn check_options(&self, app: &App, options: &ThreadOptions) -> Result<(), Refusal> {
        if let Some(model) = &options.model
            && !self.has_model(model)
        {
            let why = format!("this thread's model is fixed; start a new thread to use {}", quoted(model));
            return Err(Refusal::new(Code::ModelMismatch, why));
        }
        if options.workdir.is_some() && workdir(app, options.workdir.as_deref())? != self.run.workdir {
            return Err(Refusal::bad("this thread's workdir is fixed; start a new thread to use another"));
        }
        Ok(())
    }
}

/// The refusal for a thread that does not exist. Another caller's thread gets the same one.
pub fn not_found(id: &str) -> Refusal {
    Refusal::new(Code::ThreadNotFound, format!("you have no thread {}; GET /threads lists yours", quoted(id)))
}

pub async fn find(client: &mut Client, id: &str) -> Result<Option<Thread>, Refusal> {
    let page = client.call(List { tag: Some((ID_TAG.into(), id.into())), ..List::default() }).await?;
    Ok(page.items.into_iter().find_map(Thread::of))
}

/// Finds a thread that the caller may see.
pub async fn visible(client: &mut Client, caller: &Caller, id: &str) -> Result<Thread, Refusal> {
    match find(client, id).await? {
        Some(thread) if thread.is_visible_to(caller) => Ok(thread),
        _ => Err(not_found(id)),
    }
}

/// The threads in whose tree a person is being asked.
pub async fn asking(client: &mut Client) -> Result<Vec<Thread>, Refusal> {
    let requests = client.open_requests().await?.into_iter().filter(|it| it.kind != InteractionKind::ClientTool);
    let mut wanted: Vec<RunId> = requests.map(|it| it.run_id).collect();
    let unfinished = client.runs(List { ended_within_secs: Some(0), ..List::default() }).await?;
    let mut unfinished: BTreeMap<_, _> = unfinished.into_iter().map(|run| (run.run_id.clone(), run)).collect();
    let mut seen = BTreeSet::new();
    let mut threads = Vec::new();
    while let Some(id) = wanted.pop() {
        if !seen.insert(id.clone()) {
            continue;
        }
        let run = match unfinished.remove(&id) {
            Some(run) => run,
            // A child can outlast its parent's turn.
            None => match client.call(Get { run: id.to_string() }).await {
                Err(error) if error.code == ErrorCode::NotFound => continue,
                meta => meta?.summary,
            },
        };
        match run.parent_run_id.clone() {
            Some(parent) => wanted.push(parent),
            None => threads.extend(Thread::of(run)),
        }
    }
    Ok(threads)
}

/// The newest `count` threads of one owner, or of all.
pub async fn newest(client: &mut Client, owner: Option<&str>, count: usize) -> Result<Vec<Thread>, Refusal> {
    let (name, value) = match owner {
        Some(owner) => (OWNER_TAG, owner),
        None => FRONT_END_TAG,
    };
    let mut threads = Vec::new();
    let mut page = None;
    loop {
        let listed = client.call(List { tag: Some((name.into(), value.into())), page, ..List::default() }).await?;
        threads.extend(listed.items.into_iter().filter_map(Thread::of));
        page = listed.next_page;
        if page.is_none() || threads.len() >= count {
            threads.truncate(count);
            return Ok(threads);
        }
    }
}

/// The caller's thread of that id, and whether it had to be made.
pub async fn find_or_create(app: &App, caller: &Caller, options: &ThreadOptions) -> Result<(Thread, bool), Refusal> {
    let id = options.id.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    check_thread_id(&id)?;
    let mut client = app.client(caller);
    // Racing requests share a key, so one run comes of them. A deleted run keeps its key, so the next is tried.
    for generation in 0..MAX_GENERATIONS {
        if let Some(thread) = find(&mut client, &id).await? {
            thread.require_owner(caller)?;
            thread.check_options(app, options)?;
            return Ok((thread, generation > 0));
        }
        let mut spawn = spawn_request(app, caller, &id, options)?;
        spawn.key = Some(format!("http:{generation}:{id}"));
        match client.call(spawn).await {
            // What a request chooses has been checked, so the rest is the server's doing.
            Err(error) if matches!(error.code, ErrorCode::NotFound | ErrorCode::BadArgument) => {
                return Err(Refusal::new(Code::NotConfigured, error.sentence()));
            }
            Err(error) if error.code != ErrorCode::KeyReused => return Err(error.into()),
            _ => {}
        }
    }
    Err(Refusal::new(Code::IdReused, format!("thread {} was deleted too often; choose another id", quoted(&id))))
}

fn check_thread_id(id: &str) -> Result<(), Refusal> {
    let has_valid_length = (1..=MAX_ID_BYTES).contains(&id.len());
    let has_valid_bytes = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.:-".contains(&byte));
    if !has_valid_length || !has_valid_bytes || id == "." || id == ".." {
        let rule = format!("use 1 to {MAX_ID_BYTES} letters, digits or `_.:-`");
        return Err(Refusal::bad(format!("{} is not a thread id; {rule}", quoted(id))));
    }
    Ok(())
}

/// The request that creates the root run of a new thread.
fn spawn_request(app: &App, caller: &Caller, id: &str, options: &ThreadOptions) -> Result<Spawn, Refusal> {
    let template = &app.options.template;
    let model = choose_model(template.model.as_deref(), options.model.as_deref())?;
    let workdir = workdir(app, options.workdir.as_deref())?;
    let tags = tags(app, caller, id, options);
    Ok(Spawn { workdir, model, tags, env: app.env.clone(), ..template.clone() })
}

/// The model of a new thread: the one that the server fixes, or else the one that the request names.
fn choose_model(fixed: Option<&str>, requested: Option<&str>) -> Result<Option<String>, Refusal> {
    match (fixed, requested) {
        (Some(fixed), Some(requested)) if fixed != requested => {
            Err(Refusal::new(Code::ModelMismatch, "the server fixes the model; leave `model` out"))
        }
        (None, Some(requested)) if requested.trim().is_empty() => {
            Err(Refusal::bad("`model` is empty; name one, or leave it out"))
        }
        // It would read a file, or another caller's run.
        (None, Some(requested)) if requested.trim().to_lowercase().starts_with("replay") => {
            Err(Refusal::bad("a request cannot choose a replay; give it to `lev serve --model`"))
        }
        _ => Ok(fixed.or(requested).map(str::to_owned)),
    }
}

/// The tags of a new thread's run. One with an empty value is left out.
fn tags(app: &App, caller: &Caller, id: &str, options: &ThreadOptions) -> BTreeMap<String, String> {
    let (front_end_tag, front_end) = FRONT_END_TAG;
    let mut tags = BTreeMap::new();
    tags.insert(ID_TAG.to_owned(), id.to_owned());
    tags.insert(OWNER_TAG.to_owned(), caller.name.clone());
    tags.insert(front_end_tag.to_owned(), front_end.to_owned());
    if let Some(model) = &options.model {
        tags.insert(MODEL_TAG.to_owned(), model.clone());
    }
    for (name, value) in rights::tags(&app.options) {
        tags.insert(name.to_owned(), value);
    }
    tags.retain(|_, value| !value.is_empty());
    tags
}

/// The workdir that a request names, or else the server's.
fn workdir(app: &App, requested: Option<&str>) -> Result<PathBuf, Refusal> {
    let root = &app.options.template.workdir;
    let Some(requested) = requested else { return Ok(root.clone()) };
    if let Ok(path) = root.join(requested).canonicalize()
        && is_allowed_workdir(app, &path)
    {
        return Ok(path);
    }
    let rule = "name a folder inside the server's --workdir that is neither hidden nor in lev's home";
    Err(Refusal::new(Code::WorkdirNotAllowed, format!("cannot work in {}; {rule}", quoted(requested))))
}

/// Whether a request may choose this canonical path as a workdir.
///
/// A run may use all of its workdir. So a request cannot choose one in lev's home, which holds every caller's runs and
/// keys, nor in a hidden folder such as `.git`, which has protections of its own.
fn is_allowed_workdir(app: &App, path: &Path) -> bool {
    let root = &app.options.template.workdir;
    let Ok(below_root) = path.strip_prefix(root) else { return false };
    let is_hidden = below_root.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_in_home = match app.home.path().canonicalize() {
        Ok(home) => home.starts_with(root) && path.starts_with(&home),
        Err(_) => false,
    };
    path.is_dir() && !is_hidden && !is_in_home
}
