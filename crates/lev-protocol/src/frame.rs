//! What the daemon sends on the control socket.

use serde::{Deserialize, Serialize};

use crate::{ClientCall, Cursor, Error};

/// One line from the daemon. Exactly one field besides `id` is set; a line with none that a client knows is skipped.
#[derive(Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "Reply: Deserialize<'de>, Event: Deserialize<'de>"))]
pub struct Frame<Reply, Event> {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<serde_json::Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ok: Option<Reply>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<Event>,
    /// The subscription has delivered the past, up to this cursor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caught_up: Option<Cursor>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_call: Option<ClientCall>,
    /// The daemon was asked to stop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopping: Option<bool>,
}

impl<Reply, Event> Default for Frame<Reply, Event> {
    fn default() -> Self {
        Self { id: None, ok: None, error: None, event: None, caught_up: None, client_call: None, stopping: None }
    }
}
