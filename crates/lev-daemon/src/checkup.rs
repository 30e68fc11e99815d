//! What a daemon in this home would find, worked out without one.

use std::path::{Path, PathBuf};

use lev_models::{Models, ProviderConfig, ProviderReport, Wish};
use lev_protocol::{Env, Error, Home};

use crate::config::LiveConfig;
use crate::sandbox;

pub struct Checkup {
    /// What is odd about a config that loads.
    pub warnings: Vec<String>,
    pub providers: Vec<ProviderReport>,
    /// The model that an agent gets if it names none, as `provider/model`.
    pub model: Result<String, Error>,
    /// Whether `--sandbox` would work in the workdir.
    pub sandbox: Result<(), String>,
    pub is_sandbox_default: bool,
}

/// What a daemon would make of a config that has not been saved.
pub struct ConfigDraft {
    pub providers: ProviderConfig,
    /// The keys that lev does not have.
    pub unknown: Vec<lev_blueprint::toml_file::Key>,
    /// What else is odd about it.
    pub warnings: Vec<String>,
}

impl Checkup {
    /// Fails if `text` would not load from `path`.
    pub fn of_draft(path: &Path, text: &str) -> Result<ConfigDraft, String> {
        crate::config::draft(path, text)
    }
}

/// Fails only if the config does not load.
pub async fn checkup(home: &Home, workdir: &Path, env: &Env) -> Result<Checkup, Error> {
    let (config, warnings) = LiveConfig::new(home.config()).fresh().await?;
    let (models, table) = (Models::default(), Default::default());
    let (providers, chosen) = tokio::join!(
        models.survey(&config.providers, env),
        models.choose(&config.providers, env, Wish { demanded: None, table: &table })
    );
    let confinement = sandbox::by_config(&config, home, PathBuf::from(workdir), env);
    Ok(Checkup {
        warnings,
        providers,
        model: chosen.map(|chosen| chosen.model.name()),
        sandbox: lev_process::sandbox::check(&confinement),
        is_sandbox_default: config.sandbox.enabled,
    })
}
