//! Answers the client's requests, or hands them to their session.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1 as acp;
use lev_client::Client;
use lev_protocol::lines::Line;
use lev_protocol::text::excerpt;
use lev_protocol::{Delete, Env, Error, ErrorCode, Get, Home, RELEASE, RunId, RunSummary, Spawn};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::gas_city::Identity;
use crate::host::{Host, HostKind};
use crate::session::{OpenKind, Session, SessionCommand, Setting};
use crate::wire::{self, INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, Incoming, METHOD_NOT_FOUND, NOT_FOUND, Peer};
use crate::{listing, mcp_servers, prompt};

/// The agent's side of one connection, with all its sessions.
pub(crate) struct Bridge {
    home: Home,
    /// Each new session is spawned from it.
    template: Spawn,
    peer: Peer,
    /// It is known once the client has sent `initialize`.
    host: Option<Host>,
    /// The folders in which sessions have been opened.
    folders: BTreeSet<PathBuf>,
    /// A session takes each command at once, and bounds the prompts that it holds.
    sessions: HashMap<String, mpsc::UnboundedSender<SessionCommand>>,
    tasks: JoinSet<()>,
}

fn parse<T: DeserializeOwned>(params: Value) -> Result<T, acp::Error> {
    serde_json::from_value(params).map_err(|why| wire::error(INVALID_PARAMS, &format!("invalid params: {why}")))
}

fn required_string<'a>(params: &'a Value, name: &str) -> Result<&'a str, acp::Error> {
    params[name].as_str().ok_or_else(|| wire::error(INVALID_PARAMS, &format!("`{name}` must be a string")))
}

fn unknown_session(id: &str) -> acp::Error {
    let id = excerpt(id, 200);
    wire::error(NOT_FOUND, &format!("there is no open session `{id}`")).data(json!({ "sessionId": id }))
}

/// The run with exactly this id. A prefix, which the daemon would take, must not load or delete anything.
async fn find(client: &mut Client, id: &str) -> Result<Option<RunSummary>, acp::Error> {
    match client.call(Get { run: id.to_owned() }).await {
        Ok(meta) => Ok(Some(meta.summary).filter(|run| run.run_id.as_str() == id)),
        Err(error) if matches!(error.code, ErrorCode::NotFound | ErrorCode::Ambiguous) => Ok(None),
        Err(error) => Err(wire::from_lev(&error)),
    }
}

/// The run of the session that is to be loaded or resumed, which must work in the folder that the client names.
async fn find_in_folder(client: &mut Client, params: &Value) -> Result<RunSummary, acp::Error> {
    let session = required_string(params, "sessionId")?;
    let cwd = PathBuf::from(required_string(params, "cwd")?);
    let run = find(client, session).await?.ok_or_else(|| unknown_session(session))?;
    if cwd.is_absolute() && cwd.canonicalize().is_ok_and(|cwd| cwd == run.workdir) {
        return Ok(run);
    }
    let message =
        format!("the session works in {}, so it cannot be opened in {}", run.workdir.display(), cwd.display());
    Err(wire::error(INVALID_PARAMS, &message))
}

impl Bridge {
    pub fn new(home: Home, template: Spawn, peer: Peer) -> Self {
        Self {
            home,
            template,
            peer,
            host: None,
            folders: BTreeSet::new(),
            sessions: HashMap::new(),
            tasks: JoinSet::new(),
        }
    }

    pub async fn take(&mut self, line: Line) {
        while self.tasks.try_join_next().is_some() {}
        match wire::decode(line) {
            Incoming::Request { id, method, params } => {
                if let Err(mut error) = self.request(id.clone(), &method, params).await {
                    if self.host.as_ref().is_some_and(|host| host.kind == HostKind::Zed) {
                        error.data = None;
                    }
                    self.peer.reply_error(id, error).await;
                }
            }
            Incoming::Notification { method, params } => match method.as_str() {
                "session/cancel" => {
                    let _ = self.send_to_session(&params, SessionCommand::Cancel);
                }
                "$/cancel_request" => self.send_to_all(|| SessionCommand::CancelRequest(params["requestId"].clone())),
                _ => {}
            },
            Incoming::Response { id, outcome } => self.peer.resolve(&id, outcome),
            Incoming::Invalid { id, error } => self.peer.reply_error(id, error).await,
        }
    }

    pub fn interrupt(&self) {
        self.send_to_all(|| SessionCommand::Cancel);
    }

    /// Lets each session finish what it was told, and part from its run.
    pub async fn leave(self) {
        self.peer.hang_up();
        drop(self.sessions);
        self.tasks.join_all().await;
    }

    fn send_to_session(&self, params: &Value, command: SessionCommand) -> Result<(), acp::Error> {
        let id = required_string(params, "sessionId")?;
        let session = self.sessions.get(id).ok_or_else(|| unknown_session(id))?;
        session.send(command).map_err(|_| wire::error(INTERNAL_ERROR, "the session broke down; load it again"))
    }

    fn send_to_all(&self, command: impl Fn() -> SessionCommand) {
        for session in self.sessions.values() {
            let _ = session.send(command());
        }
    }

    /// Carries out a request. Unless this fails, the request has been answered or will be.
    async fn request(&mut self, id: Value, method: &str, mut params: Value) -> Result<(), acp::Error> {
        if method == "initialize" {
            self.host = Some(Host::new(self.home.clone(), &params));
            self.peer.reply(id, Ok(initialize_response())).await;
            return Ok(());
        }
        let no_method = || wire::error(METHOD_NOT_FOUND, &format!("there is no method `{}`", excerpt(method, 100)));
        let verb = method.strip_prefix("session/").ok_or_else(no_method)?;
        let host = self.host.clone().ok_or_else(|| wire::error(INVALID_REQUEST, "`initialize` must come first"))?;
        let mut client = Client::new(host.link.clone());
        if verb != "list" {
            host.normalise(&mut params);
        }

        match verb {
            "new" => {
                let spawn = Spawn {
                    workdir: required_string(&params, "cwd")?.into(),
                    asks_trust: !host.is_gas_city(),
                    ..self.template.clone()
                };
                let started = self.start(&mut client, &host, spawn).await;
                let (run, kind) = started.map_err(|error| wire::from_lev(&error))?;
                let command = SessionCommand::Open { id, kind, mcp_servers: mcp_servers::read(&params) };
                self.open(run, client, host, command);
            }
            "load" | "resume" => {
                let run = find_in_folder(&mut client, &params).await?;
                self.folders.insert(run.workdir);
                let kind = if verb == "load" { OpenKind::Load } else { OpenKind::Resume };
                let command = SessionCommand::Open { id, kind, mcp_servers: mcp_servers::read(&params) };
                self.open(run.run_id, client, host, command);
            }
            "prompt" => {
                let input = prompt::read(parse::<acp::PromptRequest>(params.clone())?.prompt)?;
                self.send_to_session(&params, SessionCommand::Prompt { id, input })?;
            }
            "set_mode" => {
                let mode = required_string(&params, "modeId")?.into();
                self.send_to_session(&params, SessionCommand::Set(id, Setting::Mode(mode)))?;
            }
            "set_config_option" => {
                let option = required_string(&params, "configId")?.into();
                let value = required_string(&params, "value")?.into();
                self.send_to_session(&params, SessionCommand::Set(id, Setting::Option { option, value }))?;
            }
            "list" => {
                let request: acp::ListSessionsRequest = parse(params)?;
                let folders = self.listed_folders(&host, request.cwd);
                let is_open = |run: &RunId| self.sessions.contains_key(run.as_str());
                let page = listing::page(&mut client, folders, request.cursor.as_deref(), is_open).await?;
                self.peer.reply(id, Ok(page)).await;
            }
            "close" | "delete" => {
                self.close(id, required_string(&params, "sessionId")?.to_owned(), client, verb == "delete")
            }
            _ => return Err(no_method()),
        }
        Ok(())
    }

    /// Makes the run of a new session, unless Gas City has restarted a session that has one.
    async fn start(&mut self, client: &mut Client, host: &Host, mut spawn: Spawn) -> Result<(RunId, OpenKind), Error> {
        if host.is_gas_city()
            && self.folders.is_empty()
            && let Some(identity) = Identity::of(&spawn, &Env::capture())
        {
            if let Some(run) = identity.take_over(client).await? {
                self.folders.insert(run.workdir);
                return Ok((run.run_id, OpenKind::Restart));
            }
            spawn.tags = identity.tags();
        }
        let mut spawned = client.call(spawn).await?;
        self.folders.insert(spawned.workdir);
        Ok((spawned.run_ids.swap_remove(0), OpenKind::New { warnings: spawned.warnings }))
    }

    /// The folders whose runs are listed, or `None` for all.
    fn listed_folders(&self, host: &Host, cwd: Option<PathBuf>) -> Option<BTreeSet<PathBuf>> {
        match cwd {
            Some(cwd) => Some(BTreeSet::from([cwd.canonicalize().unwrap_or(cwd)])),
            None if host.kind != HostKind::Zed => None,
            // Zed names no folder, and can open only the runs of its project. It starts the bridge there.
            None if self.folders.is_empty() => Some(std::env::current_dir().into_iter().collect()),
            None => Some(self.folders.clone()),
        }
    }

    /// Gives `command` to the run's session, which is started first if need be.
    fn open(&mut self, run: RunId, client: Client, host: Host, command: SessionCommand) {
        if let Some(session) = self.sessions.get(run.as_str())
            && !session.is_closed()
        {
            let _ = session.send(command);
            return;
        }
        let (session, commands) = mpsc::unbounded_channel();
        let _ = session.send(command);
        self.sessions.insert(run.to_string(), session);
        self.tasks.spawn(Session::new(run, client, host, self.peer.clone(), commands).serve());
    }

    /// Closes a session, and with `deletes` deletes its run. Either succeeds for what is not there.
    fn close(&mut self, id: Value, session: String, mut client: Client, deletes: bool) {
        let open = self.sessions.remove(&session);
        let peer = self.peer.clone();
        let closing = async move {
            if let Some(open) = open {
                let _ = open.send(SessionCommand::Close);
                open.closed().await;
            }
            if deletes
                && find(&mut client, &session).await?.is_some()
                && let Err(error) = client.call(Delete { run: session }).await
                && error.code != ErrorCode::NotFound
            {
                return Err(wire::from_lev(&error));
            }
            Ok(json!({}))
        };
        self.tasks.spawn(async move { peer.reply(id, closing.await).await });
    }
}

/// What lev can do. Version 1 is the answer to any version.
fn initialize_response() -> acp::InitializeResponse {
    let sessions = acp::SessionCapabilities::new()
        .list(acp::SessionListCapabilities::new())
        .resume(acp::SessionResumeCapabilities::new())
        .close(acp::SessionCloseCapabilities::new())
        .delete(acp::SessionDeleteCapabilities::new());
    let capabilities = acp::AgentCapabilities::new()
        .load_session(true)
        .session_capabilities(sessions)
        .mcp_capabilities(acp::McpCapabilities::new().http(true))
        .prompt_capabilities(acp::PromptCapabilities::new().image(true).embedded_context(true));
    acp::InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(capabilities)
        .agent_info(acp::Implementation::new("lev", RELEASE))
}
