//! Answers the client's requests, or hands them to their session.

use std::collections::HashMap;

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1 as acp;
use lev_client::{Client, Link};
use lev_protocol::lines::Line;
use lev_protocol::text::excerpt;
use lev_protocol::{Home, RELEASE, Spawn};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::session::{Command, Session};
use crate::wire::{self, INVALID_PARAMS, INVALID_REQUEST, Incoming, METHOD_NOT_FOUND, NOT_FOUND, Peer};

/// What the client said of itself.
#[derive(Clone)]
pub(crate) struct Host {
    pub link: Link,
    /// A host that states no capabilities may never answer a request, so it is sent none.
    pub answers_requests: bool,
}

pub(crate) struct Bridge {
    home: Home,
    template: Spawn,
    peer: Peer,
    host: Option<Host>,
    /// A session takes each command at once, and bounds the prompts that it holds.
    sessions: HashMap<String, mpsc::UnboundedSender<Command>>,
    tasks: JoinSet<()>,
}

fn typed<T: DeserializeOwned>(params: Value) -> Result<T, acp::Error> {
    serde_json::from_value(params).map_err(|why| wire::error(INVALID_PARAMS, &format!("invalid params: {why}")))
}

impl Bridge {
    pub fn new(home: Home, template: Spawn, peer: Peer) -> Self {
        Self { home, template, peer, host: None, sessions: HashMap::new(), tasks: JoinSet::new() }
    }

    pub async fn take(&mut self, line: Line) {
        match wire::decode(line) {
            Incoming::Request { id, method, params } => {
                if let Err(error) = self.request(id.clone(), &method, params).await {
                    self.peer.reply(id, Err::<(), _>(error)).await;
                }
            }
            Incoming::Notification { method, params } => {
                if let Some(session) = self.session(&params).ok().filter(|_| method == "session/cancel") {
                    let _ = session.send(Command::Cancel);
                }
            }
            Incoming::Response { id, result } => self.peer.resolve(&id, result),
            Incoming::Invalid { id, error } => self.peer.reply(id, Err::<(), _>(error)).await,
        }
    }

    /// Unless this fails, the request has been answered or will be.
    async fn request(&mut self, id: Value, method: &str, params: Value) -> Result<(), acp::Error> {
        match (method, self.host.clone()) {
            ("initialize", _) => {
                let welcome = self.initialize(&params);
                self.peer.reply(id, Ok(welcome)).await;
            }
            ("session/new", Some(host)) => self.new_session(id, host, params).await?,
            ("session/prompt", Some(_)) => {
                let session = self.session(&params)?;
                let prompt = crate::prompt::read(typed::<acp::PromptRequest>(params)?.prompt)?;
                session
                    .send(Command::Prompt { id, prompt })
                    .map_err(|_| wire::error(wire::INTERNAL_ERROR, "the session broke down"))?;
            }
            ("session/new" | "session/prompt", None) => {
                return Err(wire::error(INVALID_REQUEST, "`initialize` must come first"));
            }
            _ => return Err(wire::error(METHOD_NOT_FOUND, &format!("there is no method `{}`", excerpt(method, 100)))),
        }
        Ok(())
    }

    /// Version 1 is the answer to any version.
    fn initialize(&mut self, params: &Value) -> acp::InitializeResponse {
        let name = format!("{} (ACP)", params["clientInfo"]["name"].as_str().unwrap_or("an editor"));
        let link = Link { home: self.home.clone(), name, may_start: true };
        self.host = Some(Host { link, answers_requests: params["clientCapabilities"].is_object() });
        let prompts = acp::PromptCapabilities::new().image(true).embedded_context(true);
        acp::InitializeResponse::new(ProtocolVersion::V1)
            .agent_capabilities(acp::AgentCapabilities::new().prompt_capabilities(prompts))
            .agent_info(acp::Implementation::new("lev", RELEASE))
    }

    async fn new_session(&mut self, id: Value, host: Host, mut params: Value) -> Result<(), acp::Error> {
        if let Some(fields) = params.as_object_mut() {
            fields.entry("mcpServers").or_insert(json!([]));
        }
        let request: acp::NewSessionRequest = typed(params)?;
        let mut client = Client::new(host.link.clone());
        let spawned = client.call(Spawn { workdir: request.cwd, ..self.template.clone() }).await;
        let mut spawned = spawned.map_err(|error| wire::from_lev(&error))?;
        if !request.mcp_servers.is_empty() {
            spawned.warnings.push("lev does not connect to MCP servers, so their tools are not offered".into());
        }
        let run = spawned.run_ids.swap_remove(0);
        self.peer.reply(id, Ok(acp::NewSessionResponse::new(run.to_string()))).await;
        let (commands, incoming) = mpsc::unbounded_channel();
        self.sessions.insert(run.to_string(), commands);
        self.tasks.spawn(Session::new(run, client, host, self.peer.clone(), spawned.warnings).serve(incoming));
        Ok(())
    }

    fn session(&self, params: &Value) -> Result<&mpsc::UnboundedSender<Command>, acp::Error> {
        let id = params["sessionId"].as_str().ok_or_else(|| wire::error(INVALID_PARAMS, "`sessionId` is missing"))?;
        self.sessions.get(id).ok_or_else(|| {
            let id = excerpt(id, 200);
            wire::error(NOT_FOUND, &format!("no session `{id}` is open")).data(json!({ "sessionId": id }))
        })
    }
}
