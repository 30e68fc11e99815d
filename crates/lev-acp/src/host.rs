//! What the client said of itself, and how its requests differ from the schema's.

use lev_client::Link;
use lev_protocol::{CallKind, Home, McpServer, READ_TEXT_FILE, WRITE_TEXT_FILE};
use serde_json::{Value, json};

/// Later sources of Zed escape an edit's title themselves.
const LAST_ZED_WITH_MARKDOWN_EDIT_TITLES: [u32; 2] = [0, 226];

/// The hosts whose ways are known, by the name that they give.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HostKind {
    /// It takes lines of any length, reads titles as Markdown, and shows an error's data to the user.
    Zed,
    /// It keeps a buffer of plain lines, ignores errors, and restarts an agent that is silent for long.
    GasCity,
    Other,
}

#[derive(Clone)]
pub(crate) struct Host {
    pub link: Link,
    pub kind: HostKind,
    /// Major and minor.
    version: Vec<u32>,
    /// A host that states no capabilities may never answer a request, so it is sent none.
    pub answers_requests: bool,
    pub shows_forms: bool,
    /// It can show the live output of a command that it did not start.
    pub shows_terminals: bool,
    /// The client-side tools that it can back.
    pub file_tools: Vec<String>,
    /// Gas City before it sent a protocol version.
    pub is_early: bool,
}

impl Host {
    /// From the parameters of `initialize`.
    pub fn new(home: Home, hello: &Value) -> Self {
        let (name, can) = (hello["clientInfo"]["name"].as_str(), &hello["clientCapabilities"]);
        let kind = match name {
            Some("zed") => HostKind::Zed,
            Some("gc") => HostKind::GasCity,
            Some(_) | None => HostKind::Other,
        };
        let version = hello["clientInfo"]["version"].as_str().unwrap_or_default();
        let backed = [("readTextFile", READ_TEXT_FILE), ("writeTextFile", WRITE_TEXT_FILE)];
        Self {
            link: Link { home, name: format!("{} (ACP)", name.unwrap_or("an editor")), may_start: true },
            answers_requests: can.as_object().is_some_and(|can| !(kind == HostKind::GasCity && can.is_empty())),
            shows_forms: can["elicitation"]["form"].is_object(),
            shows_terminals: can["_meta"]["terminal_output"] == true,
            file_tools: backed
                .iter()
                .filter(|(flag, _)| can["fs"][flag] == true)
                .map(|(_, tool)| (*tool).into())
                .collect(),
            kind,
            version: version.split('.').take(2).map_while(|number| number.parse().ok()).collect(),
            is_early: hello["protocolVersion"].is_null(),
        }
    }

    pub fn is_gas_city(&self) -> bool {
        self.kind == HostKind::GasCity
    }

    /// Some clients' readers stop for good at a line of over 64 KiB, and a client cannot say whether it is one of them.
    pub fn takes_long_lines(&self) -> bool {
        self.kind == HostKind::Zed
    }

    /// Whether the title of such a call is read as Markdown.
    pub fn has_markdown_title(&self, call: CallKind) -> bool {
        let is_markdown_in_zed = match call {
            CallKind::Execute => false,
            CallKind::Edit => self.version[..] <= LAST_ZED_WITH_MARKDOWN_EDIT_TITLES[..],
            CallKind::Read | CallKind::Search | CallKind::Other => true,
        };
        self.kind == HostKind::Zed && is_markdown_in_zed
    }

    /// Fills in what real hosts leave out, so that the schema's types can read the rest.
    pub fn normalise(&self, params: &mut Value) {
        let Some(fields) = params.as_object_mut() else { return };
        fields.entry("mcpServers").or_insert(json!([]));
        if self.is_early {
            fields.entry("cwd").or_insert_with(|| json!(std::env::current_dir().unwrap_or_default().to_string_lossy()));
            let messages = fields.remove("messages").unwrap_or_default();
            let blocks = messages.as_array().into_iter().flatten().filter_map(|message| message["content"].as_array());
            fields.entry("prompt").or_insert_with(|| blocks.flatten().cloned().collect());
        }
        for block in fields.get_mut("prompt").and_then(Value::as_array_mut).into_iter().flatten() {
            if block["type"] == "text" && block["text"].is_null() {
                block["text"] = json!("");
            }
        }
    }
}

/// Read by hand, because the schema's type drops an entry that it does not understand, and that deserves a warning.
pub(crate) fn mcp_servers(params: &Value) -> Vec<McpServer> {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let pairs = |value| list(value).iter().filter_map(|pair| text(&pair["name"]).zip(text(&pair["value"]))).collect();
    let servers = params["mcpServers"].as_array().into_iter().flatten().map(|server| McpServer {
        name: text(&server["name"]).unwrap_or_else(|| "unnamed".into()),
        transport: text(&server["type"]),
        command: text(&server["command"]),
        args: list(&server["args"]).iter().filter_map(text).collect(),
        env: pairs(&server["env"]),
        url: text(&server["url"]),
        headers: pairs(&server["headers"]),
    });
    servers.collect()
}
