//! Where each provider is and how to sign in to it: from the config, else from the caller's environment.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};
use lev_protocol::Env;
use reqwest::Url;
use serde::Deserialize;

use crate::Capabilities;
use crate::formats::ollama;
use crate::providers::catalog::{CATALOG, CatalogEntry, Dialect};

/// A shorter word in a key or a header, such as `Bearer`, is not taken for a secret.
const MIN_SECRET_BYTES: usize = 8;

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
    /// The API keys, by the name of a built-in provider.
    pub keys: BTreeMap<&'static str, String>,
    pub base_urls: BTreeMap<&'static str, String>,
    pub custom: IndexMap<String, CustomProvider>,
    pub capabilities: BTreeMap<String, Capabilities>,
}

/// A provider that the user describes under `[model_providers]`.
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
    /// Why lev cannot call the provider, if it cannot.
    pub fn fault(&self) -> Option<String> {
        self.address().err()
    }

    fn address(&self) -> Result<(Dialect, Url), String> {
        let (default_kind, _) = KINDS[0];
        let kind = self.kind.as_deref().unwrap_or(default_kind);
        let Some((_, dialect)) = KINDS.into_iter().find(|(name, _)| *name == kind) else {
            let names = KINDS.map(|(name, _)| format!("\"{name}\""));
            return Err(format!("its `kind` is not one of {}", names.join(", ")));
        };
        let written = self.base_url.as_deref().ok_or("it has no `base_url`")?;
        Ok((dialect, base_url(written, dialect)?))
    }
}

/// All that is needed to call a provider. It has no `Debug`, because it holds the key.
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
        let mut queries = Vec::from_iter(self.base_url.query());
        let mut path = route;
        if let Some((before_query, query)) = route.split_once('?') {
            path = before_query;
            queries.push(query);
        }

        let mut url = self.base_url.clone();
        url.set_path(&format!("{}/{path}", self.base_url.path().trim_end_matches('/')));
        if !queries.is_empty() {
            url.set_query(Some(&queries.join("&")));
        }
        url
    }

    /// Names the server without a path or a password.
    pub(crate) fn label(&self) -> String {
        format!("{} at {}", self.provider, self.base_url.origin().ascii_serialization())
    }

    /// Takes the key and the headers' values out of `text`, because servers quote the key that they reject.
    pub(crate) fn redact(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for value in self.key.iter().chain(self.headers.values()) {
            for secret in value.split(' ').filter(|word| word.len() >= MIN_SECRET_BYTES) {
                text = text.replace(secret, "[key]");
            }
        }
        text
    }
}

impl ProviderConfig {
    /// Every provider in the order of trying: those that the config names, those that it sets up, and then the rest.
    pub(crate) fn providers(&self) -> Vec<&str> {
        let built_in = || CATALOG.providers.keys().map(String::as_str);
        let is_set_up = |name: &&str| self.keys.contains_key(name) || self.base_urls.contains_key(name);

        let mut providers: IndexSet<&str> = self.named_providers().collect();
        providers.extend(built_in().filter(is_set_up));
        providers.extend(built_in());
        providers.into_iter().collect()
    }

    /// The providers that the config asks for by name, or describes.
    pub(crate) fn named_providers(&self) -> impl Iterator<Item = &str> {
        self.default_provider.iter().chain(&self.provider_order).chain(self.custom.keys()).map(String::as_str)
    }

    /// The provider's entry in the catalog, unless the config describes one of the same name.
    pub(crate) fn built_in(&self, provider: &str) -> Option<&'static CatalogEntry> {
        if self.custom.contains_key(provider) { None } else { CATALOG.providers.get(provider) }
    }

    fn knows(&self, provider: &str) -> bool {
        self.custom.contains_key(provider) || CATALOG.providers.contains_key(provider)
    }

    /// Why lev cannot call the provider at the address, or in the format, that the config itself gives it.
    pub fn fault(&self, provider: &str) -> Option<String> {
        if let Some(custom) = self.custom.get(provider) {
            return custom.fault();
        }
        let written = self.base_urls.get(provider)?;
        base_url(written, CATALOG.providers.get(provider)?.dialect).err()
    }

    /// The provider's scheme, host and port. Any other part of its address may hold a credential.
    pub fn origin(&self, provider: &str, env: &Env) -> Option<String> {
        let (_, url) = self.address(provider, env).ok()?;
        Some(url.origin().ascii_serialization())
    }

    /// Finds how to call the provider. The error says what to set.
    pub fn endpoint(&self, provider: &str, env: &Env) -> Result<Endpoint, String> {
        let (dialect, base_url) = self.address(provider, env)?;
        let (configured_key, headers) = match self.custom.get(provider) {
            Some(custom) => (custom.api_key.as_ref(), custom.headers.clone()),
            None => (self.keys.get(provider), BTreeMap::new()),
        };

        let mut key = configured_key.map(|key| key.trim()).filter(|key| !key.is_empty());
        if key.is_none()
            && let Some(entry) = self.built_in(provider)
            && let Some(variable) = &entry.key_variable
        {
            key = env.get(variable);
            // A server of the user's own that speaks OpenAI's format often takes no key.
            if key.is_none() && dialect != Dialect::Openai {
                return Err(format!("{provider} has no key; set {variable}, or {provider}_api_key in config.toml"));
            }
        }
        Ok(Endpoint { provider: provider.to_owned(), dialect, base_url, key: key.map(str::to_owned), headers })
    }

    pub(crate) fn address(&self, provider: &str, env: &Env) -> Result<(Dialect, Url), String> {
        if let Some(custom) = self.custom.get(provider) {
            return custom.address().map_err(|fault| format!("cannot use [model_providers.{provider}]: {fault}"));
        }
        let Some(entry) = CATALOG.providers.get(provider) else {
            let names: Vec<_> = self.providers().into_iter().filter(|name| self.knows(name)).collect();
            return Err(format!("there is no provider `{provider}`; there are {}", names.join(", ")));
        };
        let written = self.users_url(provider, entry, env).unwrap_or(&entry.base_url);
        let url = base_url(written, entry.dialect)
            .map_err(|fault| format!("cannot use {provider}: {fault}; check config.toml and {}", entry.url_variable))?;
        Ok((dialect_at(&url, entry.dialect), url))
    }

    /// The address that the config or the environment gives a built-in provider.
    pub(crate) fn users_url<'a>(&'a self, provider: &str, entry: &CatalogEntry, env: &'a Env) -> Option<&'a str> {
        self.base_urls.get(provider).map(String::as_str).or(env.get(&entry.url_variable))
    }
}

/// The dialect of a built-in provider at `url`. It is Chat Completions where the `usual` one is not to be expected.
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
    let is_bare_host = dialect == Dialect::Ollama && !written.contains("://");
    let with_scheme = if is_bare_host { format!("http://{written}") } else { written.to_owned() };
    let mut url = match Url::parse(&with_scheme) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => url,
        _ => return Err("its base URL does not start with http:// or https://".into()),
    };
    if is_bare_host && url.port().is_none() {
        let _ = url.set_port(Some(ollama::DEFAULT_PORT));
    }

    let path = url.path().trim_end_matches('/');
    let always_has_v1 = matches!(dialect, Dialect::Anthropic | Dialect::Ollama);
    if path.is_empty() && dialect == Dialect::Gemini {
        url.set_path("/v1beta");
    } else if path.is_empty() || (always_has_v1 && !path.ends_with("/v1")) {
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
