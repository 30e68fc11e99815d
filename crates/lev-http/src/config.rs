//! The server's settings. Whoever starts the server has read them from `[serve]` in `config.toml`, and checked them.

use std::collections::BTreeMap;

use lev_protocol::{Error, ErrorCode};

/// Who may call the server, from where, and how long it waits.
pub struct Config {
    pub tokens: Vec<TokenEntry>,
    /// For each tool, the roles of which one must approve its calls.
    pub approvals: BTreeMap<String, Vec<String>>,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
    pub public_url: Option<String>,
    pub lease_secs: f64,
    pub keep_alive_secs: f64,
    pub idle_secs: f64,
}

/// A named caller, and where its token is found.
pub struct TokenEntry {
    pub name: String,
    pub roles: Vec<String>,
    /// The value as it was written. The server refuses any but a string.
    pub token: Option<serde_json::Value>,
    pub token_env: Option<String>,
}

/// The error for a fault in the server's settings.
pub fn bad_config(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::BadConfig, message).with_hint("docs/reference/http.md describes the [serve] table")
}

impl Config {
    pub(crate) fn lease_ms(&self) -> u32 {
        (self.lease_secs * 1000.0) as u32
    }
}
