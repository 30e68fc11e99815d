//! Requests that say which projects may act.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use lev_blueprint::BLUEPRINT_FILE;
use lev_config::ProjectConfig;
use lev_protocol::{Error, ErrorCode, Revoke, Trust, TrustRecord};
use lev_store::Store;

use crate::execute::trust::{TrustInventory, blueprint_of};
use crate::runtime::trust::remember;
use crate::runtime::world::World;
use crate::services::Services;
use crate::services::requester::Requester;
use crate::services::threads::blocking;
use crate::spawn::builder::RunBuilder;

/// Trusts a blueprint, a project's config, or both of a folder, as they now are. What brings nothing needs no record,
/// and gets none.
pub(crate) async fn trust(
    world: &Arc<World>,
    requester: &Requester,
    client: &str,
    request: Trust,
) -> Result<TrustRecord, Error> {
    requester.require_user("trust a project")?;
    let services = &world.services;
    let written = request.path.clone();
    let ProjectFiles { blueprint, config_root } = blocking(move || ProjectFiles::at(&written)).await?;

    let mut records = Vec::new();
    if let Some(file) = blueprint {
        records.push(record_of_blueprint(services, file).await?);
    }
    if let Some(root) = config_root {
        records.push(record_of_config(services, root).await?);
    }
    let Some(first) = records.first().cloned() else {
        let error = Error::new(ErrorCode::NotFound, format!("there is no blueprint at {}", request.path.display()));
        let hint = format!("name a folder with an {BLUEPRINT_FILE} or a {}; others need no trust", ProjectConfig::PATH);
        return Err(error.with_hint(hint));
    };

    records.retain(|record| !record.shown.is_empty());
    for record in &records {
        remember(world, record.clone(), client.to_owned()).await?;
    }
    let shown: Vec<_> = records.iter().map(|record| record.shown.as_str()).collect();
    Ok(TrustRecord { shown: shown.join("\n\n"), ..records.first().cloned().unwrap_or(first) })
}

/// What a path names that can be trusted.
#[derive(Default)]
struct ProjectFiles {
    blueprint: Option<PathBuf>,
    /// The folder that has a project's config.
    config_root: Option<PathBuf>,
}

impl ProjectFiles {
    /// It blocks on the disk.
    fn at(written: &Path) -> Self {
        let path = match written.canonicalize() {
            Ok(path) if written.is_absolute() && path.to_str().is_some() => path,
            Ok(_) | Err(_) => return Self::default(),
        };
        if path.is_dir() {
            let blueprint = Some(path.join(BLUEPRINT_FILE)).filter(|file| file.exists());
            return Self { blueprint, config_root: Some(path).filter(|root| root.join(ProjectConfig::PATH).exists()) };
        }
        if path.ends_with(ProjectConfig::PATH) {
            return Self { blueprint: None, config_root: path.ancestors().nth(2).map(Path::to_owned) };
        }
        Self { blueprint: Some(path), config_root: None }
    }
}

async fn record_of_blueprint(services: &Services, file: PathBuf) -> Result<TrustRecord, Error> {
    let folder = file.parent().unwrap_or(&file).to_owned();
    let run = RunBuilder::for_blueprint(services, Some(file.display().to_string()), folder).await?.sample()?;
    let settings = services.fresh_config().await?.config.settings(run.launch());
    let TrustInventory { shown, digest } = TrustInventory::of(&run, &settings).await?;
    Ok(TrustRecord { blueprint: blueprint_of(&run), digest, trusted: true, shown })
}

async fn record_of_config(services: &Services, root: PathBuf) -> Result<TrustRecord, Error> {
    let mut record = TrustRecord {
        blueprint: root.join(ProjectConfig::PATH),
        digest: String::new(),
        trusted: true,
        shown: String::new(),
    };
    let home = services.home.clone();
    let folder = root.clone();
    if let Some(setup) = blocking(move || ProjectConfig::read(&folder, &home)).await??.setup {
        let inventory = TrustInventory::of_setup(&setup, &root).await?;
        record.shown = inventory.shown;
        record.digest = inventory.digest;
    }
    Ok(record)
}

/// Forgets the answers for the blueprints below a path, and returns them.
pub(crate) async fn revoke(store: &Store, requester: &Requester, request: Revoke) -> Result<Vec<TrustRecord>, Error> {
    requester.require_user("revoke trust")?;
    // The project may be gone by now.
    let path = blocking(move || request.path.canonicalize().unwrap_or(request.path)).await?;
    let mut records = list(store).await?;
    records.retain(|record| path.is_absolute() && record.blueprint.starts_with(&path));
    for record in &records {
        store.forget_trust(&record.blueprint).await?;
    }
    Ok(records)
}

pub(crate) async fn list(store: &Store) -> Result<Vec<TrustRecord>, Error> {
    store.read(|journal| Ok(journal.trust_records()?)).await
}
