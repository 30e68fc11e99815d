//! Picks the model for a run, with no set-up step.

use lev_blueprint::{ModelEntry, ModelTable};
use lev_core::ModelChoice;
use lev_protocol::{Env, Error, ErrorCode};

use crate::providers::catalog::{CATALOG, Dialect};
use crate::{Endpoint, Models, ProviderConfig, replay};

pub struct Wish<'a> {
    /// `--model`. When it cannot be had, nothing takes its place.
    pub demanded: Option<&'a str>,
    pub table: &'a ModelTable,
}

#[derive(Clone)]
pub struct Chosen {
    pub model: ModelChoice,
    /// What to turn to, in order, when the model fails. No model appears twice.
    pub failovers: Vec<ModelChoice>,
    /// What the user should know about the choice.
    pub notices: Vec<String>,
}

struct Search<'a> {
    models: &'a Models,
    config: &'a ProviderConfig,
    env: &'a Env,
}

impl Models {
    pub async fn choose(&self, config: &ProviderConfig, env: &Env, wish: Wish<'_>) -> Result<Chosen, Error> {
        if let Some(source) = wish.demanded.and_then(replay::source_of) {
            return Ok(Chosen { model: replay::choice(source), failovers: Vec::new(), notices: Vec::new() });
        }
        let search = Search { models: self, config, env };
        let ((first, mut notices), later) = match wish.demanded {
            Some(name) => ((search.named(name).await.map_err(|why| no_provider(&why))?, Vec::new()), Vec::new()),
            None => {
                let mut listed = search.usable(wish.table).await?.into_iter();
                match listed.next() {
                    Some(first) => ((first, Vec::new()), listed.chain(search.last_resort(wish.table).await).collect()),
                    None => (search.stand_in(wish.table).await?, Vec::new()),
                }
            }
        };
        let model = self.sized(config, first, &mut notices).await;
        let mut failovers = Vec::<ModelChoice>::new();
        for (endpoint, id) in later {
            if !failovers.iter().chain([&model]).any(|it| it.provider == endpoint.provider && it.model == id) {
                failovers.push(self.sized(config, (endpoint, id), &mut Vec::new()).await);
            }
        }
        Ok(Chosen { model, failovers, notices })
    }
}

impl ProviderConfig {
    /// The models that the caller could pick, as far as that is known without asking any server.
    pub fn offered_models(&self, env: &Env) -> Vec<String> {
        let usable = self.providers().into_iter().filter_map(|provider| self.endpoint(provider, env).ok());
        let of = |endpoint: Endpoint| {
            let models = match self.custom.get(&endpoint.provider) {
                Some(custom) => custom.models.clone(),
                None => CATALOG.providers[&endpoint.provider]
                    .default_model
                    .clone()
                    .filter(|_| endpoint.key.is_some())
                    .into_iter()
                    .collect(),
            };
            models.into_iter().map(move |model| format!("{}/{model}", endpoint.provider))
        };
        usable.flat_map(of).collect()
    }
}

fn no_provider(why: &str) -> Error {
    Error::new(ErrorCode::NoProvider, why)
}

impl Search<'_> {
    /// `override_model`, then every entry of the table that can be had.
    async fn usable(&self, table: &ModelTable) -> Result<Vec<(Endpoint, String)>, Error> {
        let mut usable = Vec::new();
        if let Some(name) = self.config.override_model.as_ref().filter(|_| table.allow_user_default != Some(false)) {
            let found = self.named(name).await;
            usable.push(found.map_err(|why| no_provider(&format!("cannot use override_model: {why}")))?);
        }
        for entry in &table.models {
            usable.extend(match entry {
                ModelEntry::Pinned { provider, model } => self.at(provider, model).await.ok(),
                ModelEntry::Name(name) => self.served(name).await,
            });
        }
        Ok(usable)
    }

    async fn last_resort(&self, table: &ModelTable) -> Option<(Endpoint, String)> {
        let name = self.config.fallback_model.as_ref().filter(|_| table.allow_user_default != Some(false))?;
        self.named(name).await.ok()
    }

    /// For a table of which nothing can be had.
    async fn stand_in(&self, table: &ModelTable) -> Result<((Endpoint, String), Vec<String>), Error> {
        if table.allow_user_default == Some(false) && !table.models.is_empty() {
            let error = no_provider("none of the blueprint's models is reachable, and it allows no other");
            return Err(error.with_hint("set the key of one of its providers, or choose a model with -m"));
        }
        let (found, mut notices) = self.users_default().await?;
        if !table.models.is_empty() {
            let (provider, model) = (&found.0.provider, &found.1);
            notices.push(format!("none of the blueprint's models is reachable, so {provider}/{model} is used"));
        }
        Ok((found, notices))
    }

    async fn users_default(&self) -> Result<((Endpoint, String), Vec<String>), Error> {
        let mut notices = Vec::new();
        if let Some(name) = &self.config.fallback_model {
            match self.named(name).await {
                Ok(found) => return Ok((found, notices)),
                Err(why) => notices.push(format!("cannot use fallback_model: {why}")),
            }
        }
        self.first_provider(notices).await
    }

    async fn first_provider(&self, mut notices: Vec<String>) -> Result<((Endpoint, String), Vec<String>), Error> {
        for provider in self.config.providers() {
            match self.default_of(provider).await {
                Ok(found) => return Ok((found, notices)),
                Err(why) if self.was_chosen(provider) => notices.push(why),
                Err(_) => {}
            }
        }
        let keys: Vec<_> = CATALOG.providers.values().filter_map(|known| known.key_variable.as_deref()).collect();
        let hint = format!(
            "run `lev setup`; or set one of {}; or start Ollama or llama-server; or add [model_providers.NAME] with a base_url to config.toml",
            keys.join(", ")
        );
        notices.insert(0, "no model provider is set up".into());
        Err(no_provider(&notices.join(": ")).with_hint(hint))
    }

    fn was_chosen(&self, provider: &str) -> bool {
        self.config.default_provider.as_deref() == Some(provider) || self.config.custom.contains_key(provider)
    }

    async fn default_of(&self, provider: &str) -> Result<(Endpoint, String), String> {
        let endpoint = self.config.endpoint(provider, self.env)?;
        let fixed = match self.config.custom.get(provider) {
            Some(custom) => custom.models.first(),
            // Without a key this is not the provider itself, so its default model means nothing there.
            None => CATALOG.providers[provider].default_model.as_ref().filter(|_| endpoint.key.is_some()),
        };
        let model = match fixed {
            Some(model) => model.clone(),
            None => {
                let mut listed = self.models.listed(&endpoint).await?.into_iter();
                listed.find(|model| !model.contains("embed")).ok_or(format!("{} has no model", endpoint.label()))?
            }
        };
        Ok((endpoint, model))
    }

    /// A local server counts only while it answers.
    async fn at(&self, provider: &str, model: &str) -> Result<(Endpoint, String), String> {
        let endpoint = self.config.endpoint(provider, self.env)?;
        if endpoint.dialect.is_local() {
            let listed = self.models.listed(&endpoint).await?;
            if endpoint.dialect == Dialect::Ollama && !lists(&listed, model) {
                return Err(format!("{} has no model `{model}`; fetch it with `ollama pull`", endpoint.label()));
            }
        }
        Ok((endpoint, model.to_owned()))
    }

    /// The first usable provider that is known to have a model of this name.
    async fn served(&self, name: &str) -> Option<(Endpoint, String)> {
        let providers = self.config.providers();
        let usable = || providers.iter().filter_map(|provider| self.config.endpoint(provider, self.env).ok());
        let declares = |endpoint: &Endpoint| match self.config.custom.get(&endpoint.provider) {
            Some(custom) => lists(&custom.models, name),
            None => CATALOG.providers[&endpoint.provider].serves.iter().any(|prefix| name.starts_with(prefix)),
        };
        if let Some(endpoint) = usable().find(declares) {
            return Some((endpoint, name.to_owned()));
        }
        if let Some((provider, model)) = name.split_once('/') {
            return self.at(provider, model).await.ok();
        }
        for endpoint in usable().filter(|endpoint| endpoint.dialect.is_local()) {
            if self.models.listed(&endpoint).await.is_ok_and(|listed| lists(&listed, name)) {
                return Some((endpoint, name.to_owned()));
            }
        }
        None
    }

    /// A model that the user named, as `provider/id` or as a bare id.
    async fn named(&self, name: &str) -> Result<(Endpoint, String), String> {
        let declared = self.config.custom.values().any(|custom| lists(&custom.models, name));
        match name.split_once('/') {
            _ if name.trim().is_empty() || name.ends_with('/') => {
                return Err(format!("`{name}` is not a model's name"));
            }
            Some((provider, model)) if !declared => return self.at(provider, model).await,
            _ => {}
        }
        let default = self.config.default_provider.as_deref();
        let maker = CATALOG.providers.iter().find(|(_, known)| known.serves.iter().any(|it| name.starts_with(it)));
        // A provider of the user's own may serve any name, so there is no need to look further.
        if let Some(own) = default.filter(|own| self.config.custom.contains_key(*own) && maker.is_none() && !declared) {
            return self.at(own, name).await;
        }
        match (self.served(name).await, default, maker) {
            (Some(found), _, _) => Ok(found),
            (None, Some(provider), _) => self.at(provider, name).await,
            (None, None, Some((provider, _))) => self.at(provider, name).await,
            (None, None, None) => {
                let ((endpoint, _), _) = self.first_provider(Vec::new()).await.map_err(|error| error.sentence())?;
                self.at(&endpoint.provider, name).await
            }
        }
    }
}

fn lists(models: &[String], name: &str) -> bool {
    models.iter().any(|model| model == name || model.strip_suffix(":latest") == Some(name))
}
