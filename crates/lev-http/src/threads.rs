//! Threads: root runs that carry their id and owner as tags.
//!
//! Invariant: a request chooses none of a run's rights, and a thread with more rights than this server gives takes no
//! message through it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use lev_client::Client;
use lev_protocol::{ErrorCode, Get, List, RunId, RunSummary, Spawn};
use sha2::{Digest, Sha256};

use crate::App;
use crate::callers::Caller;
use crate::refusal::{Code, Refusal, quoted};

const ID: &str = "http.thread";
const OWNER: &str = "http.owner";
const MODEL: &str = "http.model";
const LIBERTIES: &str = "http.liberties";
const RESTRAINTS: &str = "http.restraints";
/// On every thread, so that all can be listed.
const MARK: (&str, &str) = ("front_end", "http");
const MAX_ID_BYTES: usize = 128;
/// How often one id can be deleted and used again.
const MAX_GENERATIONS: usize = 1000;

#[derive(Clone)]
pub struct Thread {
    pub id: String,
    pub owner: String,
    pub run: RunSummary,
}

/// What a request may choose for a thread. The first request fixes it.
#[derive(Default)]
pub struct Wishes {
    pub id: Option<String>,
    pub workdir: Option<String>,
    pub model: Option<String>,
}

impl Thread {
    fn of(run: RunSummary) -> Option<Self> {
        Some(Self { id: run.tags.get(ID)?.clone(), owner: run.tags.get(OWNER)?.clone(), run })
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

    pub fn check_rights(&self, app: &App) -> Result<(), Refusal> {
        let template = &app.options.template;
        let tag = |name| self.run.tags.get(name).map_or("", String::as_str);
        let within = |some: &str, all: &str| some.split_whitespace().all(|it| all.contains(it));
        let (liberties, restraints) = rights(template);
        if within(tag(LIBERTIES), &liberties)
            && within(&restraints, tag(RESTRAINTS))
            && self.run.workdir.starts_with(&template.workdir)
        {
            return Ok(());
        }
        let why = "this thread was started with rights or a workdir that this server does not give; start a new thread";
        Err(Refusal::new(Code::RightsChanged, why))
    }

    fn check_wishes(&self, app: &App, wishes: &Wishes) -> Result<(), Refusal> {
        let is_its_model = |model: &&String| [self.run.tags.get(MODEL), self.run.model.as_ref()].contains(&Some(model));
        if let Some(model) = wishes.model.as_ref().filter(|model| !is_its_model(model)) {
            let why = format!("this thread's model is fixed; start a new thread to use {}", quoted(model));
            return Err(Refusal::new(Code::ModelMismatch, why));
        }
        if wishes.workdir.is_some() && workdir(app, wishes.workdir.as_deref())? != self.run.workdir {
            return Err(Refusal::bad("this thread's workdir is fixed; start a new thread to use another"));
        }
        Ok(())
    }
}

/// What a spawn lets through and what it holds back, each as short digests that fit a tag.
fn rights(spawn: &Spawn) -> (String, String) {
    let list = |flags: &[(&str, bool)], tools: &[String]| {
        let names = flags.iter().filter(|flag| flag.1).map(|flag| flag.0).chain(tools.iter().map(String::as_str));
        let digest = |name| Sha256::digest(name)[..3].iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        names.map(digest).collect::<Vec<_>>().join(" ")
    };
    let (sandbox, no_sandbox) = (spawn.sandbox == Some(true), spawn.sandbox == Some(false));
    let liberties = [
        ("--yolo", spawn.yolo),
        ("--sandbox", sandbox),
        ("--no-sandbox", no_sandbox),
        ("--sandbox-network", spawn.sandbox_network),
    ];
    (list(&liberties, &spawn.allow), list(&[("--sandbox", sandbox)], &spawn.always_ask))
}

/// Another caller's thread gets the same answer as one that does not exist.
pub fn not_found(id: &str) -> Refusal {
    Refusal::new(Code::ThreadNotFound, format!("you have no thread {}; GET /threads lists yours", quoted(id)))
}

pub async fn find(client: &mut Client, id: &str) -> Result<Option<Thread>, Refusal> {
    let page = client.call(List { tag: Some((ID.into(), id.into())), ..List::default() }).await?;
    Ok(page.items.into_iter().find_map(Thread::of))
}

pub async fn visible(client: &mut Client, caller: &Caller, id: &str) -> Result<Thread, Refusal> {
    find(client, id).await?.filter(|thread| thread.is_visible_to(caller)).ok_or_else(|| not_found(id))
}

/// The thread that a run, or its root, is.
pub async fn above(client: &mut Client, mut run: RunId) -> Result<Option<Thread>, Refusal> {
    loop {
        let summary = match client.call(Get { run: run.to_string() }).await {
            Err(error) if error.code == ErrorCode::NotFound => return Ok(None),
            outcome => outcome?.summary,
        };
        match summary.parent_run_id.clone() {
            Some(parent) => run = parent,
            None => return Ok(Thread::of(summary)),
        }
    }
}

/// The newest `count` threads of one owner, or of all.
pub async fn newest(client: &mut Client, owner: Option<&str>, count: usize) -> Result<Vec<Thread>, Refusal> {
    let (name, value) = owner.map_or(MARK, |owner| (OWNER, owner));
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
pub async fn find_or_make(app: &App, caller: &Caller, wishes: &Wishes) -> Result<(Thread, bool), Refusal> {
    let id = wishes.id.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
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
            thread.check_wishes(app, wishes)?;
            return Ok((thread, generation > 0));
        }
        let spawn = Spawn { key: Some(format!("http:{generation}:{id}")), ..spawn(app, caller, &id, wishes)? };
        match client.call(spawn).await {
            Err(error) if error.code != ErrorCode::KeyReused => return Err(error.into()),
            _ => {}
        }
    }
    Err(Refusal::new(Code::IdReused, format!("thread {} was deleted too often; choose another id", quoted(&id))))
}

fn spawn(app: &App, caller: &Caller, id: &str, wishes: &Wishes) -> Result<Spawn, Refusal> {
    let template = &app.options.template;
    let model = match (&template.model, &wishes.model) {
        (Some(fixed), Some(wished)) if fixed != wished => {
            return Err(Refusal::new(Code::ModelMismatch, "the server fixes the model; leave `model` out"));
        }
        // It would read a file, or another caller's run.
        (None, Some(wished)) if wished.trim().to_lowercase().starts_with("replay") => {
            return Err(Refusal::bad("a request cannot choose a replay; give it to `lev serve --model`"));
        }
        (fixed, wished) => fixed.clone().or(wished.clone()),
    };
    let (liberties, restraints) = rights(template);
    let tags = [(ID, id), (OWNER, &caller.name), MARK, (LIBERTIES, &liberties), (RESTRAINTS, &restraints)];
    let tags = tags.into_iter().chain(wishes.model.as_deref().map(|model| (MODEL, model)));
    let tags: BTreeMap<_, _> =
        tags.filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    let workdir = workdir(app, wishes.workdir.as_deref())?;
    Ok(Spawn { workdir, model, tags, env: app.env.clone(), ..template.clone() })
}

fn workdir(app: &App, wished: Option<&str>) -> Result<PathBuf, Refusal> {
    let root = &app.options.template.workdir;
    let Some(wished) = wished else { return Ok(root.clone()) };
    root.join(wished).canonicalize().ok().filter(|path| path.starts_with(root) && path.is_dir()).ok_or_else(|| {
        let why = format!("{} is not a folder inside the server's --workdir; name one that is", quoted(wished));
        Refusal::new(Code::WorkdirNotAllowed, why)
    })
}
