//! Tools that a client declares and carries out.
//!
//! Invariant: a call is a request like any other, so it is stored before the client hears of it, outlasts the client's
//! connection and a restart, and takes one result. When its lease ends it is not made again. Calls that stand together
//! in a reply are handed out in one commit, share a lease, and take their results in any order.

use lev_protocol::{CallPreview, CallResult, ClientTool, Error, Interaction, InteractionKind, McpTool};

use crate::run::{Pending, Progress};
use crate::{Event, Run, Tick, ToolCall};

const DEFAULT_LEASE_MS: u32 = 30 * 60_000;

impl Run {
    pub fn client_tools(&self) -> &[ClientTool] {
        &self.turn.settings.client_tools
    }

    /// One of them may take the name of a built-in tool, which it then replaces. No other name may be taken twice.
    pub(crate) fn check_client_tools(&self, tools: &[ClientTool], served: &[McpTool]) -> Result<(), Error> {
        ClientTool::check_all(tools, |name| served.iter().any(|it| it.name == name))
    }

    pub(crate) fn is_client_tool(&self, tool: &str) -> bool {
        self.client_tools().iter().any(|it| it.name == tool)
    }

    /// The next of the client's calls at the start of `pending` that it does not have yet.
    pub(crate) fn next_for_client<'a>(&self, pending: &'a [Pending]) -> Option<&'a ToolCall> {
        let mut together = pending.iter().take_while(|it| self.is_client_tool(&it.call.tool));
        together.find(|it| it.progress == Progress::Unreviewed).map(|it| &it.call)
    }

    /// `None` if the tool is not a client's.
    pub(crate) fn hand_to_client(&self, call: &ToolCall, tick: Tick) -> Option<Vec<Event>> {
        if !self.is_client_tool(&call.tool) {
            return None;
        }
        if let Err(why) = call.fields() {
            return Some(vec![Event::finished(call, CallResult::failed(why))]);
        }
        let preview = CallPreview { title: call.tool.clone(), ..CallPreview::default() };
        let prompt = format!("The client is to run {}", call.tool);
        let lease_end_ms = tick.now_ms + i64::from(self.turn.settings.lease_ms.unwrap_or(DEFAULT_LEASE_MS));
        let request = Interaction {
            expires_at_ms: self.open_request().map_or(Some(lease_end_ms), |first| first.expires_at_ms),
            ..self.request(Some(call), InteractionKind::ClientTool, prompt, &preview, tick)
        };
        let (call, tool) = (call.id, call.tool.clone());
        let proposed = Event::CallProposed { call, tool, preview, cleared: false, stamp: None, confined: false };
        Some(vec![proposed, Event::RequestOpened(Box::new(request))])
    }
}
