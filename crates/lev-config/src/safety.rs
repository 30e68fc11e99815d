//! The tables of `config.toml` for runs that are left alone: the sandbox, the budget and notifications.
//!
//! Invariant: an unknown key here is an error, not a warning, because a slip would leave a run unguarded.

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use lev_protocol::{Budget, HostPattern};
use serde::Deserialize;

const MAX_LINGER: Duration = Duration::from_secs(24 * 3600);

/// The `[sandbox]` table. In a loaded config its paths are absolute.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxConfig {
    pub enabled: bool,
    pub network: bool,
    pub allow_hosts: Vec<HostPattern>,
    pub writable: Vec<PathBuf>,
    pub readable: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number of seconds, or a duration such as \"5m\"")]
enum WrittenDuration {
    Seconds(u32),
    Text(String),
}

/// How long a job goes on with no daemon.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "WrittenDuration")]
pub(crate) struct Linger(pub Duration);

impl Default for Linger {
    fn default() -> Self {
        Self(Duration::from_secs(60))
    }
}

impl TryFrom<WrittenDuration> for Linger {
    type Error = String;

    fn try_from(written: WrittenDuration) -> Result<Self, String> {
        let duration = match written {
            WrittenDuration::Seconds(secs) => Duration::from_secs(secs.into()),
            WrittenDuration::Text(text) => humantime::parse_duration(&text)
                .map_err(|why| format!("`linger` is not a duration such as \"5m\": {why}"))?,
        };
        if duration > MAX_LINGER {
            return Err("`linger` is over the limit of 24 hours".into());
        }
        Ok(Self(duration))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenBudget {
    max_cost: Option<f64>,
    max_tokens: Option<u64>,
    max_time: Option<String>,
}

/// The `[budget]` table, which holds for each run that is given no limits of its own.
#[derive(Default, Deserialize)]
#[serde(try_from = "WrittenBudget")]
pub(crate) struct DefaultBudget(pub Budget);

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

/// The `[notify]` table, which says whom to tell when a run waits or ends.
#[derive(Default, Deserialize)]
#[serde(try_from = "WrittenNotify")]
pub struct NotifyConfig {
    /// A shell line.
    pub command: Option<String>,
    pub webhook: Option<Webhook>,
}

/// An address to post notifications to, and the key that signs them.
pub struct Webhook {
    pub url: reqwest::Url,
    pub key: Vec<u8>,
}

impl TryFrom<WrittenNotify> for NotifyConfig {
    type Error = String;

    fn try_from(WrittenNotify { command, webhook_url, webhook_secret }: WrittenNotify) -> Result<Self, String> {
        let webhook = webhook_url.map(|url| Webhook::new(&url, &webhook_secret.unwrap_or_default())).transpose()?;
        Ok(Self { command: command.filter(|line| !line.trim().is_empty()), webhook })
    }
}

impl Webhook {
    /// Its errors show neither value, since a URL can be a secret too.
    fn new(url: &str, secret: &str) -> Result<Self, String> {
        let url = match reqwest::Url::parse(url) {
            Ok(url) if ["http", "https"].contains(&url.scheme()) => url,
            _ => return Err("`webhook_url` is not an http or https URL".into()),
        };
        let key = match secret.strip_prefix("whsec_") {
            Some(encoded) => base64::prelude::BASE64_STANDARD.decode(encoded).unwrap_or_default(),
            None => secret.into(),
        };
        if key.is_empty() {
            let why = "a webhook needs a `webhook_secret` to sign with: any text, or `whsec_` and a key in Base64";
            return Err(why.into());
        }
        Ok(Self { url, key })
    }
}
