//! The tables of `config.toml` for runs that are left alone: the sandbox, the budget and notifications.
//!
//! Invariant: an unknown key here is an error, not a warning, because a slip would leave a run unguarded.

use std::path::PathBuf;

use base64::Engine;
use lev_protocol::Budget;
use serde::Deserialize;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Sandbox {
    pub enabled: bool,
    pub network: bool,
    pub writable: Vec<PathBuf>,
    pub readable: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenBudget {
    max_cost: Option<f64>,
    max_tokens: Option<u64>,
    max_time: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(try_from = "WrittenBudget")]
pub(super) struct DefaultBudget(pub Budget);

impl TryFrom<WrittenBudget> for DefaultBudget {
    type Error = String;

    fn try_from(WrittenBudget { max_cost, max_tokens, max_time }: WrittenBudget) -> Result<Self, String> {
        let max_time = max_time.map(|text| humantime::parse_duration(&text)).transpose();
        let max_time = max_time.map_err(|why| format!("`max_time` is not a duration such as \"90m\": {why}"))?;
        let max_time_ms = max_time.map(|time| u64::try_from(time.as_millis()).unwrap_or(u64::MAX));
        Budget { max_cost_usd: max_cost, max_tokens, max_time_ms }.check().map(Self).map_err(|error| error.message)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenNotify {
    command: Option<String>,
    webhook_url: Option<String>,
    webhook_secret: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(try_from = "WrittenNotify")]
pub(crate) struct Notify {
    /// A shell line.
    pub command: Option<String>,
    pub webhook: Option<Webhook>,
}

pub(crate) struct Webhook {
    pub url: reqwest::Url,
    pub key: Vec<u8>,
}

impl TryFrom<WrittenNotify> for Notify {
    type Error = String;

    fn try_from(WrittenNotify { command, webhook_url, webhook_secret }: WrittenNotify) -> Result<Self, String> {
        let webhook = webhook_url.map(|url| Webhook::new(&url, &webhook_secret.unwrap_or_default())).transpose()?;
        Ok(Self { command: command.filter(|line| !line.trim().is_empty()), webhook })
    }
}

impl Webhook {
    /// Its errors show neither value, since a URL can be a secret too.
    fn new(url: &str, secret: &str) -> Result<Self, String> {
        let url = reqwest::Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let key = match secret.strip_prefix("whsec_") {
            Some(encoded) => base64::prelude::BASE64_STANDARD.decode(encoded).ok(),
            None => Some(secret.into()),
        };
        Ok(Self {
            url: url.ok_or("`webhook_url` is not an http or https URL")?,
            key: key
                .filter(|key| !key.is_empty())
                .ok_or("a webhook needs a `webhook_secret` to sign with: any text, or `whsec_` and a key in Base64")?,
        })
    }
}
