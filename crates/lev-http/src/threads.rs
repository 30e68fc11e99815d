//! Threads: root runs that carry their id and owner as tags.
//!
//! Invariant: a request chooses none of a run's rights, and a thread with more rights than this server gives takes no
//! message through it.

mod rights;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::PathBuf;

use lev_client::Client;
use lev_protocol::{ErrorCode, Get, InteractionKind, List, RunId, RunSummary, Spawn};

use crate::App;
use crate::callers::Caller;
use crate::refusal::{Code, Refusal, quoted};

const ID_TAG: &str = "http.thread";
const OWNER_TAG: &str = "http.owner";
const MODEL_TAG: &str = "http.model";
/// On every thread, so that all can be listed.
const FRONT_END_TAG: (&str, &str) = ("front_end", "http");
const MAX_ID_BYTES: usize = 128;
/// How often one id can be deleted and used again.
const MAX_GENERATIONS: usize = 1000;
/// A listing reads each thread's journal, so it looks this far back for what is over.
pub const MAX_SCANNED: usize = 200;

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
    fn of(run: RunSummary) -> Option<Self> {
        Some(Self { id: run.tags.get(ID_TAG)?.clone(), owner: run.tags.get(OWNER_TAG)?.clone(), run })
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

    /// Only the owner speaks in a thread, so the owner is the requester of every call in it.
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

    fn check_options(&self, app: &App, options: &ThreadOptions) -> Result<(), Refusal> {
        let is_its_model =
            |model: &&String| [self.run.tags.get(MODEL_TAG), self.run.model.as_ref()].contains(&Some(model));
        if let Some(model) = options.model.as_ref().filter(|model| !is_its_model(model)) {
            let why = format!("this thread's model is fixed; start a new thread to use {}", quoted(model));
            return Err(Refusal::new(Code::ModelMismatch, why));
        }
        if options.workdir.is_some() && workdir(app, options.workdir.as_deref())? != self.run.workdir {
            return Err(Refusal::bad("this thread's workdir is fixed; start a new thread to use another"));
        }
        Ok(())
    }
}

/// Another caller's thread gets the same answer as one that does not exist.
pub fn not_found(id: &str) -> Refusal {
    Refusal::new(Code::ThreadNotFound, format!("you have no thread {}; GET /threads lists yours", quoted(id)))
}

pub async fn find(client: &mut Client, id: &str) -> Result<Option<Thread>, Refusal> {
    let page = client.call(List { tag: Some((ID_TAG.into(), id.into())), ..List::default() }).await?;
    Ok(page.items.into_iter().find_map(Thread::of))
}

pub async fn visible(client: &mut Client, caller: &Caller, id: &str) -> Result<Thread, Refusal> {
    find(client, id).await?.filter(|thread| thread.is_visible_to(caller)).ok_or_else(|| not_found(id))
}

/// The threads in whose tree a person is being asked.
pub async fn asking(client: &mut Client) -> Result<Vec<Thread>, Refusal> {
    let requests = client.open_requests().await?.into_iter().filter(|it| it.kind != InteractionKind::ClientTool);
    let mut wanted: Vec<RunId> = requests.map(|it| it.run_id).collect();
    let unfinished = client.runs(List { ended_within_secs: Some(0), ..List::default() }).await?;
    let mut unfinished: BTreeMap<_, _> = unfinished.into_iter().map(|run| (run.run_id.clone(), run)).collect();
    let (mut seen, mut threads) = (BTreeSet::new(), Vec::new());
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
    let (name, value) = owner.map_or(FRONT_END_TAG, |owner| (OWNER_TAG, owner));
    let (mut threads, mut page) = (Vec::new(), None);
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
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.:-".contains(&byte);
    if !(1..=MAX_ID_BYTES).contains(&id.len()) || !id.bytes().all(is_plain) || id == "." || id == ".." {
        let rule = format!("use 1 to {MAX_ID_BYTES} letters, digits or `_.:-`");
        return Err(Refusal::bad(format!("{} is not a thread id; {rule}", quoted(&id))));
    }
    let mut client = app.client(caller);
    // Racing requests share a key, so one run comes of them. A deleted run keeps its key, so the next is tried.
    for generation in 0..MAX_GENERATIONS {
        if let Some(thread) = find(&mut client, &id).await? {
            thread.require_owner(caller)?;
            thread.check_options(app, options)?;
            return Ok((thread, generation > 0));
        }
        let spawn = Spawn { key: Some(format!("http:{generation}:{id}")), ..spawn(app, caller, &id, options)? };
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

fn spawn(app: &App, caller: &Caller, id: &str, options: &ThreadOptions) -> Result<Spawn, Refusal> {
    let template = &app.options.template;
    let model = match (&template.model, &options.model) {
        (Some(fixed), Some(requested)) if fixed != requested => {
            return Err(Refusal::new(Code::ModelMismatch, "the server fixes the model; leave `model` out"));
        }
        (None, Some(requested)) if requested.trim().is_empty() => {
            return Err(Refusal::bad("`model` is empty; name one, or leave it out"));
        }
        // It would read a file, or another caller's run.
        (None, Some(requested)) if requested.trim().to_lowercase().starts_with("replay") => {
            return Err(Refusal::bad("a request cannot choose a replay; give it to `lev serve --model`"));
        }
        (fixed, requested) => fixed.clone().or(requested.clone()),
    };
    let tags = [(ID_TAG, id), (OWNER_TAG, &caller.name), FRONT_END_TAG]
        .into_iter()
        .chain(options.model.as_deref().map(|it| (MODEL_TAG, it)));
    let tags = tags.map(|(name, value)| (name, value.to_owned())).chain(rights::tags(&app.options));
    let tags = tags.filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.to_owned(), value)).collect();
    let workdir = workdir(app, options.workdir.as_deref())?;
    Ok(Spawn { workdir, model, tags, env: app.env.clone(), ..template.clone() })
}

/// A run may use all of its workdir. So a request cannot choose one in lev's home, which holds every caller's runs and
/// keys, nor in a hidden folder such as `.git`, which has protections of its own.
fn workdir(app: &App, requested: Option<&str>) -> Result<PathBuf, Refusal> {
    let root = &app.options.template.workdir;
    let Some(requested) = requested else { return Ok(root.clone()) };
    let home = app.home.path().canonicalize().ok().filter(|home| home.starts_with(root));
    let is_allowed = |path: &PathBuf| {
        let is_hidden = |name: &OsStr| name.as_encoded_bytes().starts_with(b".");
        path.is_dir()
            && path.strip_prefix(root).is_ok_and(|below| !below.iter().any(is_hidden))
            && home.as_ref().is_none_or(|home| !path.starts_with(home))
    };
    root.join(requested).canonicalize().ok().filter(is_allowed).ok_or_else(|| {
        let rule = "name a folder inside the server's --workdir that is neither hidden nor in lev's home";
        Refusal::new(Code::WorkdirNotAllowed, format!("cannot work in {}; {rule}", quoted(requested)))
    })
}
