//! Asks every provider whether it can be used, and which models it has.
//!
//! Invariant: no tokens are spent, and a hosted provider that has no key is not contacted.

use std::pin::Pin;
use std::task::Poll;

use indexmap::IndexMap;
use lev_core::ModelChoice;
use lev_protocol::Env;
use serde::Serialize;

use crate::providers::catalog::{CATALOG, Dialect};
use crate::providers::probes::{Fault, Listed, Unanswered};
use crate::selection::sizing::Sizing;
use crate::{Endpoint, Models, ProviderConfig};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ProviderReport {
    pub provider: String,
    /// Scheme, host and port, since any other part may hold a credential. Empty when it is not valid.
    pub address: String,
    pub state: Reach,
    /// The cause. A reachable provider has one too when something about it deserves a warning.
    pub detail: Option<String>,
    pub fix: Option<String>,
    pub models: Vec<ModelChoice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    Reachable,
    NotSetUp,
    Failed,
}

impl ProviderReport {
    fn with(self, state: Reach, detail: String, fix: impl Into<String>) -> Self {
        Self { state, detail: Some(detail), fix: Some(fix.into()), ..self }
    }
}

impl ProviderConfig {
    /// Whether this is a local server that is looked for only on the off chance. Its port may belong to something else.
    fn may_be_absent(&self, provider: &str, env: &Env) -> bool {
        let is_named =
            self.default_provider.iter().chain(&self.provider_order).chain(self.custom.keys()).any(|it| it == provider);
        let known = CATALOG.providers.get(provider).filter(|_| !is_named);
        known.is_some_and(|known| known.dialect.is_local() && self.own_url(provider, known, env).is_none())
    }
}

impl Models {
    /// One report for each provider, in the order in which they are tried.
    pub async fn survey(&self, config: &ProviderConfig, env: &Env) -> Vec<ProviderReport> {
        all(config.providers().into_iter().map(|provider| self.report(config, env, provider))).await
    }

    pub(super) async fn report(&self, config: &ProviderConfig, env: &Env, provider: &str) -> ProviderReport {
        let address = config.address(provider, env);
        let report = ProviderReport {
            provider: provider.to_owned(),
            address: config.origin(provider, env).unwrap_or_default(),
            state: Reach::Reachable,
            detail: None,
            fix: None,
            models: Vec::new(),
        };
        let (custom, known) = (config.custom.get(provider), CATALOG.providers.get(provider));
        let known = known.filter(|_| custom.is_none());
        let address_setting = match known {
            Some(known) => format!("{}_base_url in config.toml and {}", provider.replace('-', "_"), known.url_variable),
            None if custom.is_some() => format!("[model_providers.{provider}] in config.toml"),
            None => "default_provider and provider_order in config.toml".into(),
        };
        let key_setting = match known.and_then(|known| known.key_variable.as_ref()) {
            Some(variable) => format!("{variable}, or {provider}_api_key in config.toml"),
            None => format!("api_key under [model_providers.{provider}] in config.toml"),
        };
        let endpoint = match (address, config.endpoint(provider, env)) {
            (_, Ok(endpoint)) => endpoint,
            (Err(why), _) => return report.with(Reach::Failed, why, format!("check {address_setting}")),
            (Ok(_), Err(_)) => {
                return report.with(Reach::NotSetUp, format!("{provider} has no key"), format!("set {key_setting}"));
            }
        };
        let declared = custom.map_or(&[][..], |custom| &custom.models);
        let (listed, warning) = match self.signed_in_listing(&endpoint).await {
            Ok(listed) => (listed, self.shortcoming(&endpoint).await),
            // Such a server is there, and the config says what it has.
            Err(Unanswered { fault: Fault::NoRoute, why }) if !declared.is_empty() => {
                (Vec::new(), Some((why, "if calls fail too, check the path of its base_url")))
            }
            Err(Unanswered { fault, why }) => {
                if config.may_be_absent(provider, env) {
                    return report.with(Reach::NotSetUp, why, format!("start {provider}, or check {address_setting}"));
                }
                let fix = match fault {
                    Fault::Key => format!("set a valid key in {key_setting}"),
                    Fault::Silent => format!("see that the server is up and within reach, and check {address_setting}"),
                    Fault::NoRoute => format!("check {address_setting}"),
                    Fault::Refused => "try again later, or look at the server's log or your account".into(),
                };
                return report.with(Reach::Failed, why, fix);
            }
        };
        let models = self.described(config, &endpoint, declared, listed).await;
        let empty = (models.is_empty() && endpoint.dialect == Dialect::Ollama)
            .then(|| (format!("{} has no model", endpoint.label()), "fetch one with `ollama pull`"));
        let report = ProviderReport { models, ..report };
        match empty.or(warning) {
            Some((what, fix)) => report.with(Reach::Reachable, what, fix),
            None => report,
        }
    }

    async fn signed_in_listing(&self, endpoint: &Endpoint) -> Result<Vec<Listed>, Unanswered> {
        // OpenRouter lists its models to anyone, so the key takes a question of its own.
        let key =
            async { (endpoint.dialect == Dialect::Openrouter).then_some(self.probe(endpoint, "key"))?.await.err() };
        match tokio::join!(self.listing(endpoint), key) {
            (_, Some(refusal)) if refusal.fault == Fault::Key => Err(refusal),
            (listed, _) => listed,
        }
    }

    /// Each as a run would get it.
    async fn described(
        &self,
        config: &ProviderConfig,
        endpoint: &Endpoint,
        declared: &[String],
        listed: Vec<Listed>,
    ) -> Vec<ModelChoice> {
        let mut windows: IndexMap<_, _> = declared.iter().map(|model| (model.clone(), None)).collect();
        windows.extend(listed.into_iter().filter(Listed::may_chat).map(|it| (it.model, it.window_tokens)));
        let mut models = Vec::new();
        for (model, mut served) in windows {
            if endpoint.dialect.is_local() {
                served = self.served_window(endpoint, &model, &mut Vec::new()).await;
            }
            models.push(Sizing::new(config, endpoint, model).settle(served));
        }
        models
    }
}

/// Runs the futures side by side, and keeps their order.
async fn all<F: Future>(futures: impl Iterator<Item = F>) -> Vec<F::Output> {
    let mut slots: Vec<(Pin<Box<F>>, _)> = futures.map(|future| (Box::pin(future), None)).collect();
    std::future::poll_fn(|context| {
        for (future, output) in slots.iter_mut().filter(|(_, output)| output.is_none()) {
            if let Poll::Ready(ready) = future.as_mut().poll(context) {
                *output = Some(ready);
            }
        }
        if slots.iter().all(|(_, output)| output.is_some()) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    slots.into_iter().filter_map(|(_, output)| output).collect()
}

#[cfg(test)]
mod tests;
