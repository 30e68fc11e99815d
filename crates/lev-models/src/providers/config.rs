//! Where each provider is and how to sign in to it: from the config, else from the caller's environment.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use lev_protocol::Env;
use reqwest::Url;
use serde::Deserialize;

use crate::Capabilities;
use crate::providers::catalog::{CATALOG, Dialect, Known};

/// The values of a provider's `kind`, the default first.
const KINDS: [(&str, Dialect); 5] = [
    ("openai-compatible", Dialect::Compatible),
    ("openai-responses", Dialect::Responses),
    ("anthropic", Dialect::Anthropic),
    ("gemini", Dialect::Gemini),
    ("ollama", Dialect::Ollama),
];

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
        self.address().err()
    }

    fn address(&self) -> Result<(Dialect, Url), String> {
        let kind = self.kind.as_deref().unwrap_or(KINDS[0].0);
        let Some((_, dialect)) = KINDS.into_iter().find(|(name, _)| *name == kind) else {
            return Err(format!(
                "its `kind` is not one of {}",
                KINDS.map(|(name, _)| format!("\"{name}\"")).join(", ")
            ));
        };
        Ok((dialect, base_url(self.base_url.as_deref().ok_or("it has no `base_url`")?, dialect)?))
    }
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
    /// The address of `route`, which may have a query, under the base, with the base's query kept.
    pub(crate) fn url(&self, route: &str) -> Url {
        let (path, query) = route.split_once('?').map_or((route, None), |(path, query)| (path, Some(query)));
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}/{path}", self.base_url.path().trim_end_matches('/')));
        let queries: Vec<_> = self.base_url.query().into_iter().chain(query).collect();
        url.set_query((!queries.is_empty()).then(|| queries.join("&")).as_deref());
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

    /// Why lev cannot call the provider at the address, or in the format, that the config itself gives it.
    pub fn fault(&self, provider: &str) -> Option<String> {
        match self.custom.get(provider) {
            Some(custom) => custom.fault(),
            None => base_url(self.base_urls.get(provider)?, CATALOG.providers.get(provider)?.dialect).err(),
        }
    }

    /// The provider's scheme, host and port. Any other part of its address may hold a credential.
    pub fn origin(&self, provider: &str, env: &Env) -> Option<String> {
        Some(self.address(provider, env).ok()?.1.origin().ascii_serialization())
    }

    /// The error says what to set.
    pub fn endpoint(&self, provider: &str, env: &Env) -> Result<Endpoint, String> {
        let (dialect, base_url) = self.address(provider, env)?;
        let custom = self.custom.get(provider);
        let variable =
            CATALOG.providers.get(provider).filter(|_| custom.is_none()).and_then(|it| it.key_variable.as_ref());
        let own_key = custom.map_or(self.keys.get(provider), |custom| custom.api_key.as_ref());
        let key = own_key.map(|key| key.trim()).filter(|key| !key.is_empty()).or_else(|| env.get(variable?));
        // A server of the user's own that speaks OpenAI's format often takes no key.
        if let Some(variable) = variable.filter(|_| key.is_none() && dialect != Dialect::Openai) {
            return Err(format!("{provider} has no key; set {variable}, or {provider}_api_key in config.toml"));
        }
        let headers = custom.map(|custom| custom.headers.clone()).unwrap_or_default();
        Ok(Endpoint { provider: provider.to_owned(), dialect, base_url, key: key.map(str::to_owned), headers })
    }

    pub(crate) fn address(&self, provider: &str, env: &Env) -> Result<(Dialect, Url), String> {
        if let Some(custom) = self.custom.get(provider) {
            return custom.address().map_err(|fault| format!("cannot use [model_providers.{provider}]: {fault}"));
        }
        let Some(known) = CATALOG.providers.get(provider) else {
            let names: Vec<_> = self.providers().into_iter().filter(|name| self.knows(name)).collect();
            return Err(format!("there is no provider `{provider}`; there are {}", names.join(", ")));
        };
        let url = base_url(self.own_url(provider, known, env).unwrap_or(&known.base_url), known.dialect)
            .map_err(|fault| format!("cannot use {provider}: {fault}; check config.toml and {}", known.url_variable))?;
        Ok((dialect_at(&url, known.dialect), url))
    }

    pub(crate) fn own_url<'a>(&'a self, provider: &str, known: &Known, env: &'a Env) -> Option<&'a str> {
        self.base_urls.get(provider).map(String::as_str).or(env.get(&known.url_variable))
    }
}

/// A known provider speaks Chat Completions at an address where its `usual` dialect is not to be expected.
fn dialect_at(url: &Url, usual: Dialect) -> Dialect {
    let is_openai = url.host_str().is_some_and(|host| host == "api.openai.com" || host.ends_with(".api.openai.com"));
    if usual == Dialect::Responses && !is_openai {
        Dialect::Openai
    } else if usual == Dialect::Gemini && url.path().trim_end_matches('/').ends_with("/openai") {
        Dialect::Compatible
    } else {
        usual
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
    if path.is_empty() && dialect == Dialect::Gemini {
        url.set_path("/v1beta");
    } else if path.is_empty() || (matches!(dialect, Dialect::Anthropic | Dialect::Ollama) && !path.ends_with("/v1")) {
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
    fn the_address_of_a_known_provider_settles_its_format() {
        let dialect = |provider: &'static str, url: Option<&str>| {
            let base_urls = url.map(|url| (provider, url.to_owned())).into_iter().collect();
            let config =
                ProviderConfig { keys: [(provider, "key".to_owned())].into(), base_urls, ..Default::default() };
            config.endpoint(provider, &Env(Default::default())).unwrap().dialect
        };
        assert_eq!(dialect("openai", None), Dialect::Responses);
        assert_eq!(dialect("openai", Some("https://eu.api.openai.com/v1/")), Dialect::Responses);
        assert_eq!(dialect("openai", Some("https://gate.example/v1")), Dialect::Openai);
        assert_eq!(dialect("google", None), Dialect::Gemini);
        assert_eq!(dialect("google", Some("https://gate.example/v1beta/openai/")), Dialect::Compatible);
    }

    #[test]
    fn the_config_key_comes_before_the_callers() {
        let env = Env([("OPENAI_API_KEY".to_owned(), "caller".to_owned())].into());
        let config = ProviderConfig { keys: [("openai", "config".to_owned())].into(), ..Default::default() };
        assert_eq!(config.endpoint("openai", &env).unwrap().key.unwrap(), "config");
        assert_eq!(ProviderConfig::default().endpoint("openai", &env).unwrap().key.unwrap(), "caller");
    }
}
