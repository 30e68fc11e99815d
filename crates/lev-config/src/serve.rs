//! The `[serve]` table of `config.toml`.
//!
//! Invariant: an unknown key is an error, so that a restriction is never dropped in silence.

use std::collections::BTreeMap;

use http::Uri;
use lev_blueprint::toml_file::{self, Document};
use lev_blueprint::tools;
use lev_protocol::Home;
use serde::Deserialize;

const MAX_NAME_BYTES: usize = 64;
const WEEK_SECS: f64 = 7.0 * 24.0 * 3600.0;

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    serve: ServeTable,
}

/// The settings of `lev serve`.
#[derive(Deserialize)]
#[serde(default)]
pub struct ServeTable {
    pub tokens: Vec<TokenTable>,
    /// For each tool, the roles of which one must approve its calls.
    pub approvals: BTreeMap<String, Vec<String>>,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
    pub public_url: Option<String>,
    pub lease_secs: f64,
    pub keep_alive_secs: f64,
    pub idle_secs: f64,
}

impl Default for ServeTable {
    fn default() -> Self {
        Self {
            tokens: Vec::new(),
            approvals: BTreeMap::new(),
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            public_url: None,
            lease_secs: 1800.0,
            keep_alive_secs: 15.0,
            idle_secs: 120.0,
        }
    }
}

/// One entry of `[[serve.tokens]]`.
#[derive(Deserialize)]
pub struct TokenTable {
    pub name: String,
    #[serde(default)]
    pub roles: Vec<String>,
    /// Any type is taken and checked later, because the parser's complaint would quote the value.
    pub token: Option<serde_json::Value>,
    pub token_env: Option<String>,
}

impl ServeTable {
    /// Decodes only `[serve]`, so a wrong value elsewhere in the config does no harm.
    pub fn read(home: &Home) -> Result<Self, String> {
        let path = home.config();
        if matches!(path.try_exists(), Ok(false)) {
            return Ok(Self::default());
        }
        let name = path.display().to_string();
        let text = toml_file::read(&path)?;
        let document = Document::parse(&name, &text)?;
        let (File { serve: mut table }, unknown) = document.decode().map_err(without_quoted_string)?;

        if let Some(key) = unknown.iter().find(|key| key.len() > 1 && key[0] == "serve") {
            return Err(document.at(key, format!("unknown key `{}`", key.join("."))));
        }
        table.check().map_err(|(key, why)| document.at(&["serve", key], why))?;

        table.approvals =
            table.approvals.into_iter().map(|(tool, roles)| (tools::canonical(&tool).to_owned(), roles)).collect();
        if let Some(url) = table.public_url.as_deref().and_then(web_address)
            && let Some(host) = url.host()
        {
            table.allowed_hosts.push(host.to_owned());
        }
        Ok(table)
    }

    /// An error holds the key that is wrong, and why.
    fn check(&self) -> Result<(), (&'static str, String)> {
        if let Some(entry) = self.tokens.iter().find(|it| !(1..=MAX_NAME_BYTES).contains(&it.name.len())) {
            return Err(("tokens", format!("the name `{}` is not 1 to {MAX_NAME_BYTES} bytes long", entry.name)));
        }
        for (tool, roles) in &self.approvals {
            if roles.is_empty() {
                return Err(("approvals", format!("`{tool}` lists no role, so nobody could approve it")));
            }
            if tools::never_asks(tool) {
                return Err(("approvals", format!("`{tool}` only speaks to the user, and is never approved")));
            }
            if !tools::may_exist(tools::canonical(tool))
                && let Some(meant) = tools::typo_for(tool)
            {
                return Err(("approvals", format!("there is no tool `{tool}`; did you mean `{meant}`?")));
            }
        }
        let is_origin = |text: &&String| web_address(text).is_some_and(|url| url.path() == "/") && !text.ends_with('/');
        if let Some(origin) = self.allowed_origins.iter().find(|it| !is_origin(it)) {
            return Err(("allowed_origins", format!("`{origin}` is not an origin, such as https://app.example.com")));
        }
        if let Some(host) = self.allowed_hosts.iter().find(|it| it.is_empty() || it.contains([':', '/', '*'])) {
            return Err(("allowed_hosts", format!("`{host}` is not a host name; give no scheme, port or wildcard")));
        }
        if self.public_url.as_deref().is_some_and(|url| web_address(url).is_none()) {
            return Err(("public_url", "`public_url` is not an http or https URL".into()));
        }
        let times =
            [("lease_secs", self.lease_secs), ("keep_alive_secs", self.keep_alive_secs), ("idle_secs", self.idle_secs)];
        for (key, secs) in times {
            if !(0.01..=WEEK_SECS).contains(&secs) {
                return Err((key, format!("`{key}` is {secs}; it must be 0.01 to {WEEK_SECS}")));
            }
        }
        Ok(())
    }
}

/// The parser's complaint about a string in the wrong place quotes it, and in this table it may be a token.
fn without_quoted_string(complaint: String) -> String {
    match (complaint.find("string \""), complaint.rfind('"')) {
        (Some(start), Some(end)) => format!("{}a string{}", &complaint[..start], &complaint[end + 1..]),
        _ => complaint,
    }
}

fn web_address(text: &str) -> Option<Uri> {
    text.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
}
