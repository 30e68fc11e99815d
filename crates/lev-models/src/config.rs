//! Where each provider is and how to sign in to it: from the config, else from the caller's environment.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use lev_protocol::Env;
use reqwest::Url;
use serde::Deserialize;

use crate::catalog::{CATALOG, Dialect, Known};

/// The part of `config.toml` that is about models. It has no `Debug`, because it holds keys.
#[derive(Default)]
pub struct ProviderConfig {
    pub default_provider: Option<String>,
    pub override_model: Option<String>,
    pub fallback_model: Option<String>,
    pub provider_order: Vec<String>,
    /// By the name of a known provider.
    pub keys: BTreeMap<&'static str, String>,
    pub base_urls: BTreeMap<&'static str, String>,
    pub custom: IndexMap<String, CustomProvider>,
    pub capabilities: BTreeMap<String, Capabilities>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CustomProvider {
    pub kind: Option<String>,
    pub base_url: Option<String>,
    pub api_key: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub models: Vec<String>,
}

impl CustomProvider {
    /// Why lev cannot call it.
    pub fn fault(&self) -> Option<String> {
        if self.kind.as_deref().is_some_and(|kind| kind != "openai-compatible") {
            return Some("its `kind` is not \"openai-compatible\"".into());
        }
        match &self.base_url {
            Some(url) => base_url(url, Dialect::Compatible).err(),
            None => Some("it has no `base_url`".into()),
        }
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    pub max_context_tokens: Option<std::num::NonZeroU64>,
    pub max_output_tokens: Option<std::num::NonZeroU64>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub(crate) provider: String,
    pub(crate) dialect: Dialect,
    pub(crate) base_url: Url,
    pub(crate) key: Option<String>,
    pub(crate) headers: BTreeMap<String, String>,
}

impl Endpoint {
    /// The address of `route` under the base, with the base's query kept.
    pub(crate) fn url(&self, route: &str) -> Url {
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}/{route}", self.base_url.path().trim_end_matches('/')));
        url
    }

    /// Names the server without a path or a password.
    pub(crate) fn label(&self) -> String {
        format!("{} at {}", self.provider, self.base_url.origin().ascii_serialization())
    }

    /// Servers quote the key that they reject.
    pub(crate) fn redact(&self, text: &str) -> String {
        let secrets = self.key.iter().chain(self.headers.values()).flat_map(|value| value.split(' '));
        secrets.filter(|secret| secret.len() >= 8).fold(text.to_owned(), |text, secret| text.replace(secret, "[key]"))
    }
}

impl ProviderConfig {
    /// Every provider, the user's own first.
    pub(crate) fn providers(&self) -> Vec<&str> {
        let configured = self.keys.keys().chain(self.base_urls.keys()).copied().collect::<Vec<_>>();
        let known = || CATALOG.providers.keys().map(String::as_str);
        let preferred = self.default_provider.iter().chain(&self.provider_order).chain(self.custom.keys());
        let all = preferred.map(String::as_str).chain(known().filter(|name| configured.contains(name))).chain(known());
        all.collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    pub(crate) fn knows(&self, provider: &str) -> bool {
        self.custom.contains_key(provider) || CATALOG.providers.contains_key(provider)
    }

    /// The error says what to set.
    pub fn endpoint(&self, provider: &str, env: &Env) -> Result<Endpoint, String> {
        if let Some(custom) = self.custom.get(provider) {
            if let Some(fault) = custom.fault() {
                return Err(format!("cannot use [model_providers.{provider}]: {fault}"));
            }
            return Ok(Endpoint {
                provider: provider.to_owned(),
                dialect: Dialect::Compatible,
                base_url: base_url(custom.base_url.as_deref().unwrap_or_default(), Dialect::Compatible)?,
                key: custom.api_key.as_deref().map(str::trim).filter(|key| !key.is_empty()).map(str::to_owned),
                headers: custom.headers.clone(),
            });
        }
        match CATALOG.providers.get(provider) {
            Some(known) => self.known_endpoint(provider, known, env),
            None => {
                let names: Vec<_> = self.providers().into_iter().filter(|name| self.knows(name)).collect();
                Err(format!("there is no provider `{provider}`; there are {}", names.join(", ")))
            }
        }
    }

    fn known_endpoint(&self, provider: &str, known: &Known, env: &Env) -> Result<Endpoint, String> {
        let own_url = self.base_urls.get(provider).map(String::as_str).or(env.get(&known.url_variable));
        let own_key = self.keys.get(provider).map(|key| key.trim()).filter(|key| !key.is_empty());
        let key = own_key.or_else(|| env.get(known.key_variable.as_ref()?));
        // A server of the user's own that speaks OpenAI's format often takes no key.
        let keyless = known.dialect == Dialect::Openai && own_url.is_some();
        if let Some(variable) = known.key_variable.as_ref().filter(|_| key.is_none() && !keyless) {
            return Err(format!("{provider} has no key; set {variable}, or {provider}_api_key in config.toml"));
        }
        let base_url = base_url(own_url.unwrap_or(&known.base_url), known.dialect)
            .map_err(|fault| format!("cannot use {provider}: {fault}; check config.toml and {}", known.url_variable))?;
        let (provider, key) = (provider.to_owned(), key.map(str::to_owned));
        Ok(Endpoint { provider, dialect: known.dialect, base_url, key, headers: BTreeMap::new() })
    }
}

/// Takes an address the way that the provider's own tools do.
fn base_url(written: &str, dialect: Dialect) -> Result<Url, String> {
    let written = written.trim();
    let bare_host = dialect == Dialect::Ollama && !written.contains("://");
    let parsed = Url::parse(&if bare_host { format!("http://{written}") } else { written.to_owned() });
    let mut url = parsed
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("its base URL does not start with http:// or https://")?;
    if bare_host && url.port().is_none() {
        let _ = url.set_port(Some(11434));
    }
    let path = url.path().trim_end_matches('/');
    if path.is_empty() || (dialect == Dialect::Anthropic && !path.ends_with("/v1")) {
        url.set_path(&format!("{path}/v1"));
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_taken_as_people_write_them() {
        let url = |written, dialect| base_url(written, dialect).map(String::from);
        assert_eq!(url("box", Dialect::Ollama).unwrap(), "http://box:11434/v1");
        assert_eq!(url("https://gate.example/a/", Dialect::Anthropic).unwrap(), "https://gate.example/a/v1");
        assert_eq!(url("http://localhost:1/x", Dialect::Compatible).unwrap(), "http://localhost:1/x");
        assert!(url("localhost:8080", Dialect::Compatible).is_err());
    }

    #[test]
    fn the_config_key_comes_before_the_callers() {
        let env = Env([("OPENAI_API_KEY".to_owned(), "caller".to_owned())].into());
        let config = ProviderConfig { keys: [("openai", "config".to_owned())].into(), ..Default::default() };
        assert_eq!(config.endpoint("openai", &env).unwrap().key.unwrap(), "config");
        assert_eq!(ProviderConfig::default().endpoint("openai", &env).unwrap().key.unwrap(), "caller");
    }
}
