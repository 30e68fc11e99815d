//! Lists and calls the tools of MCP servers, which runs share.
//!
//! Invariant: a call is sent at most once. When its answer is lost, the model is told that the outcome is unknown.

mod content;
mod fault;
mod http;
mod listing;
mod server;
mod stdio;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lev_process::Supervisors;
use lev_protocol::text::excerpt;
use lev_protocol::{CallResult, CallStatus, Env, McpServer, McpTool};
use rmcp::model::{CallToolRequest, CallToolRequestParams, ClientRequest};
use rmcp::service::{PeerRequestOptions, ServiceError};
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::capture::Capture;
use fault::McpFault;
use server::{ServerLease, ServerTable};

const IDLE_TIME: Duration = Duration::from_secs(60);
/// The time for starting a server and listing its tools, together.
const START_LIMIT: Duration = Duration::from_secs(10);
const CALL_LIMIT: Duration = Duration::from_secs(600);
/// How long a server that does not read gets to take a cancellation.
const CANCEL_LIMIT: Duration = Duration::from_secs(5);
const TOO_SLOW: &str = "it did not start and list its tools within 10 s; check that it works outside lev";

type McpPeer = rmcp::Peer<rmcp::RoleClient>;

/// A server's definition, and the circumstances of the run that wants it.
#[derive(Clone, Debug)]
pub struct McpTarget {
    pub server: McpServer,
    pub workdir: PathBuf,
    /// The caller's environment.
    pub env: Env,
}

/// The servers that are in use. Dropping it stops them.
pub struct McpPool {
    servers: Arc<ServerTable>,
}

impl McpPool {
    pub fn new(supervisors: Arc<Supervisors>) -> Self {
        Self::with_idle_time(supervisors, IDLE_TIME)
    }

    pub fn with_idle_time(supervisors: Arc<Supervisors>, idle_time: Duration) -> Self {
        Self { servers: Arc::new(ServerTable::new(supervisors, idle_time)) }
    }

    /// The server's tools in the order of their own names, or a warning of one line.
    pub async fn tools(&self, target: &McpTarget) -> Result<Vec<McpTool>, String> {
        let deadline = Instant::now() + START_LIMIT;
        let listed = match self.list(target, deadline).await {
            // The connection may have gone stale while it was idle, and a listing is safe to repeat.
            Err(ListingError::Stale(_)) => self.list(target, deadline).await,
            listed => listed,
        };
        listed.map_err(|(ListingError::Stale(why) | ListingError::Failed(why))| unavailable(target, &why))
    }

    async fn list(&self, target: &McpTarget, deadline: Instant) -> Result<Vec<McpTool>, ListingError> {
        let lease = self.servers.lease(target).map_err(ListingError::Failed)?;
        let peer = lease.peer().await.map_err(ListingError::Failed)?;
        if let Some(known) = lease.known_listing() {
            return known.map_err(ListingError::Failed);
        }

        let listed = match timeout_at(deadline, listing::list(&peer, &target.server.name)).await {
            Ok(Ok(tools)) => Ok(tools),
            Ok(Err(McpFault::Refused(why))) => Err(why),
            Ok(Err(fault)) => {
                let why = lease.explain(fault).await;
                if lease.was_listed() {
                    lease.retire();
                    return Err(ListingError::Stale(why));
                }
                Err(why)
            }
            Err(_) => Err(TOO_SLOW.to_owned()),
        };
        lease.remember(listed.clone());
        listed.map_err(ListingError::Failed)
    }

    /// Runs the call until it ends or `stop` completes.
    pub async fn call(
        &self,
        target: &McpTarget,
        tool: &McpTool,
        arguments: Map<String, Value>,
        capture: Capture,
        stop: impl Future<Output = ()>,
    ) -> CallResult {
        let cancelled = || CallResult::new(CallStatus::Cancelled, "the user cancelled it");
        let params = CallToolRequestParams::new(tool.own_name.clone()).with_arguments(arguments);
        let send = async {
            let lease = self.servers.lease(target)?;
            let request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
            let sent = lease.peer().await?.send_cancellable_request(request, PeerRequestOptions::no_options()).await;
            sent.map(|request| (lease, request)).map_err(|_| "it has just stopped; try again".to_owned())
        };
        let mut stop = std::pin::pin!(stop);
        let (lease, mut request) = tokio::select! {
            biased;
            () = &mut stop => return cancelled(),
            sent = send => match sent {
                Ok(sent) => sent,
                Err(why) => return CallResult::failed(unavailable(target, &why)),
            },
        };

        let given_up = tokio::select! {
            biased;
            answer = &mut request.rx => {
                let answer = answer.unwrap_or(Err(ServiceError::TransportClosed));
                return conclude(target, &lease, answer, capture).await;
            }
            () = &mut stop => cancelled(),
            () = sleep(CALL_LIMIT) => unknown(target, "it took over 10 minutes, and the call was cancelled"),
        };
        // The lease keeps the server alive until it has been told.
        tokio::spawn(async move {
            let _ = timeout(CANCEL_LIMIT, request.cancel(None)).await;
            drop(lease);
        });
        given_up
    }
}

/// Why a server's tools could not be listed.
enum ListingError {
    /// A connection that once worked no longer does.
    Stale(String),
    Failed(String),
}

/// Turns the server's answer, or the lack of one, into the call's result.
async fn conclude(
    target: &McpTarget,
    lease: &ServerLease,
    answer: Result<rmcp::model::ServerResult, ServiceError>,
    mut capture: Capture,
) -> CallResult {
    let status = match answer {
        Ok(result) => content::render(&serde_json::to_value(result).unwrap_or_default(), &mut capture),
        Err(ServiceError::McpError(error)) if !fault::is_lost_session(&error) => {
            capture.line(&error.message);
            CallStatus::Failed
        }
        Err(error) => {
            let fault = McpFault::of(&error);
            if matches!(fault, McpFault::Undelivered(_) | McpFault::Closed) {
                lease.retire();
            }
            return match fault {
                McpFault::Undelivered(why) => {
                    CallResult::failed(unavailable(target, &format!("{why}; the call did not run")))
                }
                fault => unknown(target, &lease.explain(fault).await),
            };
        }
    };
    CallResult::new(status, capture.finish())
}

fn shown(target: &McpTarget) -> String {
    format!("the MCP server `{}`", excerpt(&target.server.name, 80))
}

fn unavailable(target: &McpTarget, why: &str) -> String {
    format!("{} is not available: {why}", shown(target))
}

fn unknown(target: &McpTarget, why: &str) -> CallResult {
    CallResult::new(CallStatus::OutcomeUnknown, format!("{} gave no result: {why}", shown(target)))
}
