//! What the client said of itself, and how its requests differ from the schema's.

use lev_client::Link;
use lev_protocol::{Home, McpServer, READ_TEXT_FILE, WRITE_TEXT_FILE};
use serde_json::{Value, json};

#[derive(Clone)]
pub(crate) struct Host {
    pub link: Link,
    /// A host that states no capabilities may never answer a request, so it is sent none.
    pub answers_requests: bool,
    pub shows_forms: bool,
    /// It can show the live output of a command that it did not start.
    pub shows_terminals: bool,
    /// The client-side tools that it can back.
    pub file_tools: Vec<String>,
    /// It keeps a buffer of lines, ignores errors, and restarts an agent that is silent for long.
    pub is_gas_city: bool,
    /// Gas City before it sent a protocol version.
    pub is_early: bool,
}

impl Host {
    /// From the parameters of `initialize`.
    pub fn new(home: Home, hello: &Value) -> Self {
        let (name, can) = (hello["clientInfo"]["name"].as_str(), &hello["clientCapabilities"]);
        let is_gas_city = name == Some("gc");
        let backed = [("readTextFile", READ_TEXT_FILE), ("writeTextFile", WRITE_TEXT_FILE)];
        Self {
            link: Link { home, name: format!("{} (ACP)", name.unwrap_or("an editor")), may_start: true },
            answers_requests: can.as_object().is_some_and(|can| !(is_gas_city && can.is_empty())),
            shows_forms: can["elicitation"]["form"].is_object(),
            shows_terminals: can["_meta"]["terminal_output"] == true,
            file_tools: backed
                .iter()
                .filter(|(flag, _)| can["fs"][flag] == true)
                .map(|(_, tool)| (*tool).into())
                .collect(),
            is_gas_city,
            is_early: hello["protocolVersion"].is_null(),
        }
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
