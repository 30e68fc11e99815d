//! Tools that a client declares and carries out.
//!
//! Invariant: a call is a request like any other, so it is stored before the client hears of it, outlasts the client's
//! connection and a restart, and takes one result. When its lease ends it is not made again.

use lev_protocol::text::excerpt;
use lev_protocol::{CallPreview, CallResult, ClientTool, Error, ErrorCode, Interaction, InteractionKind, McpTool};

use crate::{Event, Run, Tick, ToolCall};

const DEFAULT_LEASE_MS: u32 = 30 * 60_000;
const MAX_CLIENT_TOOLS: usize = 128;

impl Run {
    pub fn client_tools(&self) -> &[ClientTool] {
        &self.turn.settings.client_tools
    }

    /// One of them may take the name of a built-in tool, which it then replaces. No other name may be taken twice.
    pub(crate) fn check_client_tools(&self, tools: &[ClientTool], served: &[McpTool]) -> Result<(), Error> {
        if tools.len() > MAX_CLIENT_TOOLS {
            return Err(Error::new(
                ErrorCode::TooLarge,
                format!("a turn has a limit of {MAX_CLIENT_TOOLS} client tools"),
            ));
        }
        for (position, ClientTool { name, parameters, .. }) in tools.iter().enumerate() {
            let is_portable = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
            let why = if !(1..64).contains(&name.len()) || !name.chars().all(is_portable) {
                "a name is 1 to 63 letters, digits, `_` or `-`"
            } else if tools[..position].iter().any(|it| it.name == *name) || served.iter().any(|it| it.name == *name) {
                "another tool has that name"
            } else if !parameters.is_object() && !parameters.is_null() {
                "its `parameters` is not a JSON Schema"
            } else {
                continue;
            };
            return Err(Error::new(
                ErrorCode::BadArgument,
                format!("cannot take the tool `{}`: {why}", excerpt(name, 80)),
            ));
        }
        Ok(())
    }

    pub(crate) fn is_client_tool(&self, tool: &str) -> bool {
        self.client_tools().iter().any(|it| it.name == tool)
    }

    /// `None` if the tool is not a client's.
    pub(crate) fn hand_to_client(&self, call: &ToolCall, tick: Tick) -> Option<Vec<Event>> {
        if let Err(why) = self.is_client_tool(&call.tool).then(|| call.fields())? {
            return Some(vec![Event::finished(call, CallResult::failed(why))]);
        }
        let preview = CallPreview { title: call.tool.clone(), ..CallPreview::default() };
        let prompt = format!("The client is to run {}", call.tool);
        let request = Interaction {
            expires_at_ms: Some(tick.now_ms + i64::from(self.turn.settings.lease_ms.unwrap_or(DEFAULT_LEASE_MS))),
            ..self.request(Some(call), InteractionKind::ClientTool, prompt, &preview, tick)
        };
        let (call, tool) = (call.id, call.tool.clone());
        let proposed = Event::CallProposed { call, tool, preview, cleared: false, stamp: None, confined: false };
        Some(vec![proposed, Event::RequestOpened(Box::new(request))])
    }
}
