//! What the client said of itself, and how its requests differ from the schema's.

use lev_client::Link;
use lev_protocol::{CallKind, Home, READ_TEXT_FILE, WRITE_TEXT_FILE};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::lenient;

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

/// The parameters of `initialize`, as far as lev reads them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Initialize {
    protocol_version: Value,
    #[serde(deserialize_with = "lenient::object")]
    client_info: ClientInfo,
    /// It is read as [`Capabilities`], but whether it is absent or empty matters too.
    client_capabilities: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClientInfo {
    #[serde(deserialize_with = "lenient::or_default")]
    name: Option<String>,
    #[serde(deserialize_with = "lenient::or_default")]
    version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Capabilities {
    #[serde(deserialize_with = "lenient::object")]
    fs: FileCapabilities,
    #[serde(deserialize_with = "lenient::object")]
    elicitation: Elicitation,
    #[serde(rename = "_meta", deserialize_with = "lenient::object")]
    extensions: Extensions,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FileCapabilities {
    #[serde(deserialize_with = "lenient::or_default")]
    read_text_file: bool,
    #[serde(deserialize_with = "lenient::or_default")]
    write_text_file: bool,
}

#[derive(Default, Deserialize)]
struct Elicitation {
    form: Option<Map<String, Value>>,
}

#[derive(Default, Deserialize)]
struct Extensions {
    terminal_output: bool,
}

/// A message in the `session/prompt` of early Gas City, which has `messages` in place of `prompt`.
#[derive(Default, Deserialize)]
struct EarlyMessage {
    content: Vec<Value>,
}

/// The program at the other end, such as an editor, and what it can do.
#[derive(Clone)]
pub(crate) struct Host {
    pub link: Link,
    pub kind: HostKind,
    /// The major and the minor number of its version, as far as they can be read.
    version: Vec<u32>,
    /// A host that states no capabilities may never answer a request, so it is sent none.
    pub answers_requests: bool,
    pub shows_forms: bool,
    /// It can show the live output of a command that it did not start.
    pub shows_terminals: bool,
    /// The client-side tools that it can back.
    pub file_tools: Vec<String>,
    /// It speaks the dialect of early Gas City, which sends no protocol version.
    pub is_early: bool,
}

impl Host {
    /// Reads the parameters of `initialize`.
    pub fn new(home: Home, params: &Value) -> Self {
        let Initialize { protocol_version, client_info, client_capabilities } = lenient::from_object(params);
        let name = client_info.name.as_deref();
        let kind = match name {
            Some("zed") => HostKind::Zed,
            Some("gc") => HostKind::GasCity,
            Some(_) | None => HostKind::Other,
        };
        let answers_requests = match client_capabilities.as_object() {
            Some(stated) if kind == HostKind::GasCity => !stated.is_empty(),
            Some(_) => true,
            None => false,
        };

        let capabilities: Capabilities = lenient::from_object(&client_capabilities);
        let mut file_tools = Vec::new();
        if capabilities.fs.read_text_file {
            file_tools.push(READ_TEXT_FILE.into());
        }
        if capabilities.fs.write_text_file {
            file_tools.push(WRITE_TEXT_FILE.into());
        }

        Self {
            link: Link { home, name: format!("{} (ACP)", name.unwrap_or("an editor")), may_start: true },
            kind,
            version: client_info.version.split('.').take(2).map_while(|number| number.parse().ok()).collect(),
            answers_requests,
            shows_forms: capabilities.elicitation.form.is_some(),
            shows_terminals: capabilities.extensions.terminal_output,
            file_tools,
            is_early: protocol_version.is_null(),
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
            translate_early_dialect(fields);
        }
        let Some(Value::Array(blocks)) = fields.get_mut("prompt") else { return };
        for block in blocks {
            if block["type"] == "text" && block["text"].is_null() {
                block["text"] = json!("");
            }
        }
    }
}

fn translate_early_dialect(params: &mut Map<String, Value>) {
    params.entry("cwd").or_insert_with(|| json!(std::env::current_dir().unwrap_or_default().to_string_lossy()));
    let mut blocks = Vec::new();
    if let Some(Value::Array(messages)) = params.remove("messages") {
        for message in &messages {
            blocks.extend(lenient::from_object::<EarlyMessage>(message).content);
        }
    }
    params.entry("prompt").or_insert(Value::Array(blocks));
}
