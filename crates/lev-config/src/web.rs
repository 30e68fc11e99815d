//! The `[web]` table, which says where other devices reach the web console.

use lev_blueprint::toml_file::{self, Document};
use lev_protocol::Home;
use reqwest::Url;
use serde::Deserialize;

pub(crate) const PUBLIC_URL: [&str; 2] = ["web", "public_url"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WebTable {
    public_url: Option<String>,
}

impl WebTable {
    /// The `public_url` as an origin, such as `https://lev.example.com`, with no slash at the end.
    pub fn origin(&self) -> Result<Option<String>, String> {
        let Some(text) = &self.public_url else { return Ok(None) };
        let example = "write it like \"https://lev.example.com\"";
        let url = Url::parse(text.trim()).map_err(|_| format!("`public_url` is not a web address; {example}"))?;
        let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        if url.scheme() != "https" && !(url.scheme() == "http" && is_local) {
            return Err(format!("`public_url` needs https, unless its host is localhost; {example}"));
        }
        let origin = url.origin().ascii_serialization();
        if url.as_str() != format!("{origin}/") {
            return Err(format!("`public_url` can have only a host and a port, and no path; {example}"));
        }
        Ok(Some(origin))
    }
}

/// The origin at which other devices reach the console. Only `[web]` is decoded, so a fault elsewhere does no harm.
pub fn console_url(home: &Home) -> Result<Option<String>, String> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct File {
        web: WebTable,
    }

    let path = home.config();
    if matches!(path.try_exists(), Ok(false)) {
        return Ok(None);
    }
    let name = path.display().to_string();
    let text = toml_file::read(&path)?;
    let document = Document::parse(&name, &text)?;
    let (file, unknown) = document.decode::<File>()?;
    if let Some(key) = unknown.iter().find(|key| key.len() > 1 && key[0] == "web") {
        return Err(document.at(key, format!("unknown key `{}`; [web] has only `public_url`", key.join("."))));
    }
    file.web.origin().map_err(|why| document.at(&PUBLIC_URL, why))
}
