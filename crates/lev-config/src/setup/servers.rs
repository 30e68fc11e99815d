//! The MCP servers in a project's `.mcp.json`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use lev_protocol::text::excerpt;
use lev_protocol::{McpOAuth, McpServer};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::text::{problem, read_json};
use super::trust::InventoryBuilder;
use super::{Inventory, Locations, digest};

/// What one `.mcp.json` has.
pub struct ServerFile {
    pub path: PathBuf,
    pub servers: Vec<McpServer>,
    pub problems: Vec<String>,
}

#[derive(Deserialize)]
struct Written {
    #[serde(rename = "mcpServers", alias = "servers")]
    servers: Option<Map<String, Value>>,
    /// A plugin's file lists its servers at the top.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    transport: Option<String>,
    command: Option<String>,
    args: Option<Vec<Word>>,
    env: Option<BTreeMap<String, Word>>,
    url: Option<String>,
    headers: Option<BTreeMap<String, Word>>,
    oauth: Option<Login>,
    #[serde(default)]
    disabled: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Login {
    client_id: Option<String>,
    callback_port: Option<u16>,
}

/// A text. People write a port or a switch without quotes.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a text")]
enum Word {
    Text(String),
    Number(serde_json::Number),
    Flag(bool),
}

impl From<Word> for String {
    fn from(word: Word) -> Self {
        match word {
            Word::Text(text) => text,
            Word::Number(number) => number.to_string(),
            Word::Flag(flag) => flag.to_string(),
        }
    }
}

impl Entry {
    fn into_server(self, name: &str) -> Result<McpServer, String> {
        if self.command.is_none() && self.url.is_none() {
            return Err("it has neither a `command` nor a `url`".into());
        }
        let texts = |words: Option<BTreeMap<String, Word>>| {
            words.unwrap_or_default().into_iter().map(|(name, word)| (name, word.into())).collect()
        };
        let as_oauth =
            |Login { client_id, callback_port }| McpOAuth { client_id, callback_port, ..McpOAuth::default() };
        Ok(McpServer {
            name: name.to_owned(),
            transport: self.transport.map(|kind| if kind == "streamable-http" { "http".into() } else { kind }),
            command: self.command,
            args: self.args.unwrap_or_default().into_iter().map(Into::into).collect(),
            env: texts(self.env),
            url: self.url,
            headers: texts(self.headers),
            startup_timeout_sec: None,
            oauth: self.oauth.map(as_oauth),
        })
    }
}

impl ServerFile {
    /// The files from the project's root down to the workdir.
    pub fn all(locations: &Locations) -> Vec<Self> {
        locations.folders().iter().filter_map(|folder| Self::read(&folder.join(".mcp.json"))).collect()
    }

    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Option<Self> {
        let mut file = Self { path: path.to_owned(), servers: Vec::new(), problems: Vec::new() };
        let Written { servers, mut rest } = match read_json(path) {
            Ok(written) => written?,
            Err(why) => return Some(Self { problems: vec![problem(path, why)], ..file }),
        };
        rest.retain(|_, entry| entry.is_object());
        for (name, entry) in servers.unwrap_or(rest) {
            let server = match Entry::deserialize(entry) {
                Ok(entry) if entry.disabled => continue,
                Ok(entry) => entry.into_server(&name),
                Err(error) => Err(error.to_string()),
            };
            match server {
                Ok(server) => file.servers.push(server),
                Err(why) => {
                    file.problems.push(problem(path, format!("cannot use the server `{}`: {why}", excerpt(&name, 80))))
                }
            }
        }
        Some(file)
    }

    /// The project's folder that it lies in.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// It stands for the servers' definitions, and not for the files that they name.
    pub fn digest(&self) -> String {
        digest(serde_json::json!(self.servers).to_string().as_bytes())
    }

    pub fn inventory(&self, locations: &Locations) -> Inventory {
        let mut inventory = InventoryBuilder::default();
        for server in &self.servers {
            inventory.add_server(server);
        }
        inventory.build(&self.path, &[&locations.in_own_tree(self.folder()), self.folder()])
    }
}
