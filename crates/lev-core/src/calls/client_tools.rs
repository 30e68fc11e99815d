//! Tools that a client declares and carries out.
//!
//! Invariant: a call is a request like any other, so it is stored before the client hears of it, outlasts the client's
//! connection and a restart, and takes one result. When its lease ends it is not made again. Calls that stand together
//! in a reply are handed out in one commit, share a lease, and take their results in any order.

use lev_protocol::{CallResult, ClientTool, Error, InteractionKind, McpTool};

use super::schedule::titled;
use crate::run::phase::{PendingCall, Progress};
use crate::{Event, Run, Tick, ToolCall, ToolKind};

const DEFAULT_LEASE_MS: u32 = 30 * 60_000;

/// A client's tool may take the name of a built-in tool or a script, which it then replaces, but not an MCP tool's.
pub(crate) fn check_names(tools: &[ClientTool], mcp_tools: &[McpTool]) -> Result<(), Error> {
    ClientTool::check_all(tools, |name| mcp_tools.iter().any(|tool| tool.name == name))
}

impl Run {
    pub(crate) fn is_client_tool(&self, name: &str) -> bool {
        matches!(self.resolve(name), ToolKind::Client(_))
    }

    /// The next of the client's calls at the start of `pending` that the client has not been given yet.
    pub(super) fn next_for_client<'a>(&self, pending: &'a [PendingCall]) -> Option<&'a ToolCall> {
        let mut together = pending.iter().take_while(|pending| self.is_client_tool(&pending.call.tool));
        let next = together.find(|pending| pending.progress == Progress::Unreviewed)?;
        Some(&next.call)
    }

    pub(super) fn hand_to_client(&self, call: &ToolCall, tick: Tick) -> Vec<Event> {
        if let Err(why) = call.fields() {
            return vec![Event::finished(call, CallResult::failed(why))];
        }
        let preview = titled(&call.tool);
        let prompt = format!("The client is to run {}", call.tool);
        let mut request = self.new_request(Some(call), InteractionKind::ClientTool, prompt, &preview, tick);
        request.expires_at_ms = match self.open_request() {
            Some(first) => first.expires_at_ms,
            None => Some(tick.now_ms + i64::from(self.settings().lease_ms.unwrap_or(DEFAULT_LEASE_MS))),
        };
        vec![Event::proposed(call, preview), Event::RequestOpened(Box::new(request))]
    }
}
