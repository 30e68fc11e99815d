//! Starts, finds and discards the runs behind chats.
//!
//! A chat's run is spawned without a task when the chat opens, so that the daemon checks the flags and names the model
//! before anything is typed. Its tags say that it is a chat, and how it was started.

use std::collections::BTreeMap;
use std::path::Path;

use lev_client::Client;
use lev_protocol::{
    Commands, Configure, Delete, Env, Error, ErrorCode, Get, List, Options, RunId, RunStatus, RunSummary, SlashCommand,
    Spawn,
};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

/// The tag whose value is the folder in which the chat was opened.
const FOLDER_TAG: &str = "lev.chat";
const AGENT_TAG: &str = "lev.chat.agent";
const VIA_TAG: &str = "lev.chat.via";
/// The tag whose value is the id of the process that started the chat.
const PROCESS_TAG: &str = "lev.chat.pid";
/// It keeps a tag within the daemon's limit.
const MAX_VALUE_BYTES: usize = 480;

/// A chat's run, with what the chat needs to know before its first event.
pub struct Session {
    pub run: RunSummary,
    pub options: Options,
    /// The user's and the project's own commands.
    pub commands: Vec<SlashCommand>,
    pub warnings: Vec<String>,
}

impl Session {
    pub async fn of(client: &mut Client, run: RunSummary) -> Result<Self, Error> {
        let options = client.call(configure(&run.run_id)).await?;
        let mut session = Self { run, options, commands: Vec::new(), warnings: Vec::new() };
        match list_commands(client, &session.run.workdir).await {
            Ok(commands) => session.commands = commands,
            Err(error) => session.warnings.push(format!("cannot list your commands: {}", error.sentence())),
        }
        Ok(session)
    }

    /// Spawns a run that waits for its first message. It fails, and leaves no run, if there is no model to talk to.
    pub async fn start(client: &mut Client, template: &Spawn) -> Result<Self, Error> {
        let spawned = client.call(Spawn { tags: tags_of(template), asks_trust: true, ..template.clone() }).await?;
        let run = &spawned.run_ids[0];
        match Self::of_new(client, run, template).await {
            Ok(mut session) => {
                session.warnings.extend(spawned.warnings);
                Ok(session)
            }
            Err(error) => {
                let _ = discard_if_unused(client, run).await;
                Err(error)
            }
        }
    }

    async fn of_new(client: &mut Client, run: &RunId, template: &Spawn) -> Result<Self, Error> {
        let summary = client.call(Get { run: run.to_string() }).await?.summary;
        let session = Self::of(client, summary).await?;
        if session.options.model.is_some() || template.via.is_some() {
            return Ok(session);
        }
        // To choose the model that was named brings out what is wrong with it.
        if template.model.is_some() {
            client.call(Configure { model: template.model.clone(), ..configure(run) }).await?;
        }
        if session.options.models.is_empty() {
            let error = Error::new(ErrorCode::NoProvider, "no model provider is set up");
            return Err(error.with_hint("`lev setup` chooses one; `lev --via claude` chats through an agent CLI"));
        }
        let error = Error::new(ErrorCode::NoProvider, "the default model cannot be used");
        Err(error.with_hint("`lev doctor` says why, and `lev setup` chooses another"))
    }
}

/// A request for the run's options, which changes none of them.
pub fn configure(run: &RunId) -> Configure {
    Configure { run: run.to_string(), mode: None, model: None, env: Env::capture() }
}

pub async fn list_commands(client: &mut Client, workdir: &Path) -> Result<Vec<SlashCommand>, Error> {
    client.call(Commands { workdir: workdir.to_owned(), env: Env::capture() }).await
}

/// Deletes a run that has never had a message, and returns whether it did.
pub async fn discard_if_unused(client: &mut Client, run: &RunId) -> Result<bool, Error> {
    let status = client.call(Get { run: run.to_string() }).await?.summary.status;
    if status != RunStatus::Starting {
        return Ok(false);
    }
    client.call(Delete { run: run.to_string() }).await?;
    Ok(true)
}

/// Deletes the unused runs that earlier chats in this folder could not, because they were killed or had no daemon.
pub async fn discard_abandoned(client: &mut Client, folder: &Path) -> Result<(), Error> {
    for chat in chats_in(client, folder).await? {
        let has_ended = process_of(&chat).is_some_and(|process| test_kill_process(process) == Err(Errno::SRCH));
        if has_ended && chat.status == RunStatus::Starting {
            // Another chat may be doing the same.
            let _ = discard_if_unused(client, &chat.run_id).await;
        }
    }
    Ok(())
}

/// The process that started a chat.
fn process_of(chat: &RunSummary) -> Option<Pid> {
    let id: i32 = chat.tags.get(PROCESS_TAG)?.parse().ok()?;
    if id > 0 { Pid::from_raw(id) } else { None }
}

/// The chats that were opened in this folder, the newest first.
async fn chats_in(client: &mut Client, folder: &Path) -> Result<Vec<RunSummary>, Error> {
    client.runs(List { tag: Some((FOLDER_TAG.into(), folder_tag(folder))), ..List::default() }).await
}

/// The end of the folder's path, which for all but the longest is the whole.
fn folder_tag(folder: &Path) -> String {
    let path = folder.display().to_string();
    path[path.ceil_char_boundary(path.len().saturating_sub(MAX_VALUE_BYTES))..].to_owned()
}

fn tags_of(template: &Spawn) -> BTreeMap<String, String> {
    let mut tags = BTreeMap::from([(FOLDER_TAG.to_owned(), folder_tag(&template.workdir))]);
    tags.insert(PROCESS_TAG.to_owned(), std::process::id().to_string());
    for (name, value) in [(AGENT_TAG, &template.agent), (VIA_TAG, &template.via)] {
        if let Some(value) = value
            && value.len() <= MAX_VALUE_BYTES
        {
            tags.insert(name.to_owned(), value.clone());
        }
    }
    tags
}

pub fn is_chat(run: &RunSummary) -> bool {
    run.tags.contains_key(FOLDER_TAG)
}

/// The spawn for another chat like this one. Its rights are those of any new chat in the project.
pub fn template_of(run: &RunSummary) -> Spawn {
    let workdir = match (&run.worktree, run.tags.get(FOLDER_TAG)) {
        (Some(_), Some(folder)) if Path::new(folder).is_absolute() => folder.into(),
        (Some(worktree), _) => worktree.repository.clone(),
        (None, _) => run.workdir.clone(),
    };
    Spawn {
        agent: run.tags.get(AGENT_TAG).cloned(),
        via: run.tags.get(VIA_TAG).cloned(),
        workdir,
        worktree: run.worktree.is_some(),
        budget: run.budget,
        env: Env::capture(),
        ..Spawn::default()
    }
}

/// The chat in this folder in which something was said last.
pub async fn last_in(client: &mut Client, folder: &Path) -> Result<RunSummary, Error> {
    let mut chats = chats_in(client, folder).await?;
    chats.retain(|chat| chat.status != RunStatus::Starting);
    // Of several in the same second, the one that was started last is taken.
    chats.into_iter().rev().max_by_key(|chat| chat.updated_at).ok_or_else(|| {
        Error::new(ErrorCode::NotFound, format!("there is no chat to continue in {}", folder.display()))
            .with_hint("`lev` starts one")
    })
}
