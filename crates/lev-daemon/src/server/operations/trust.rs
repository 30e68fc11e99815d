//! Requests that say which projects may act.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use lev_blueprint::BLUEPRINT_FILE;
use lev_config::ProjectConfig;
use lev_config::setup::{Inventory, Locations, Survey, TrustAnswers, digest, file_of_record};
use lev_protocol::{Env, Error, ErrorCode, Revoke, Trust, TrustRecord};
use lev_store::Store;

use crate::execute::trust;
use crate::runtime::trust::remember;
use crate::runtime::world::World;
use crate::services::Services;
use crate::services::requester::Requester;
use crate::services::threads::blocking;
use crate::spawn::builder::RunBuilder;

/// The folders in a project that hold its set-up.
const SETUP_FOLDERS: [&str; 4] = [".agents", ".claude", ".codex", ".lev"];

/// Trusts one file, or all that a run in a folder would find, as that now is. What brings nothing needs no record, and
/// gets none.
pub(crate) async fn trust(
    world: &Arc<World>,
    requester: &Requester,
    client: &str,
    request: Trust,
) -> Result<TrustRecord, Error> {
    requester.require_user("trust a project")?;
    let services = &world.services;
    let written = request.path.clone();
    let Some(named) = blocking(move || ProjectFiles::at(&written)).await? else {
        let error =
            Error::new(ErrorCode::NotFound, format!("there is no blueprint or project at {}", request.path.display()));
        return Err(error.with_hint("name a project's folder, or one of its files"));
    };

    let mut inventories = Vec::new();
    if let Some(file) = named.blueprint {
        inventories.push(inventory_of_blueprint(services, file).await?);
    }
    if let Some(folder) = named.folder {
        let mut of_setup = inventories_of_folder(services, folder).await?;
        of_setup.retain(|inventory| named.path.is_dir() || file_of_record(&inventory.file) == named.path);
        inventories.extend(of_setup);
    }
    let first_file = inventories.first().map_or(named.path.clone(), |first| file_of_record(&first.file));

    inventories.retain(|inventory| !inventory.shown.is_empty());
    remember(
        &world.services.store,
        inventories.iter().map(|inventory| inventory.record(true)).collect(),
        client.to_owned(),
        |run, command| world.send_command(&run, command),
    )
    .await?;
    Ok(match &inventories[..] {
        [] => TrustRecord { blueprint: first_file, digest: digest(b""), trusted: true, shown: String::new() },
        [only] => TrustRecord { blueprint: file_of_record(&only.file), ..only.record(true) },
        several => {
            let shown = Inventory::headed(several);
            TrustRecord { blueprint: named.path, digest: digest(shown.as_bytes()), trusted: true, shown }
        }
    })
}

/// What a path names that can be trusted.
struct ProjectFiles {
    /// The path, with the links in its folders resolved.
    path: PathBuf,
    blueprint: Option<PathBuf>,
    /// The folder whose set-up is meant, or that has the one file of a set-up which is meant.
    folder: Option<PathBuf>,
}

impl ProjectFiles {
    /// It blocks on the disk.
    fn at(written: &Path) -> Option<Self> {
        let path = written.canonicalize().ok().filter(|path| written.is_absolute() && path.to_str().is_some())?;
        if path.is_dir() {
            let blueprint = Some(path.join(BLUEPRINT_FILE)).filter(|file| file.exists());
            return Some(Self { blueprint, folder: Some(path.clone()), path });
        }
        if path.extension().is_none_or(|extension| !["json", "md"].iter().any(|known| extension == *known))
            && !path.ends_with(ProjectConfig::PATH)
        {
            return Some(Self { blueprint: Some(path.clone()), folder: None, path });
        }
        let is_setup_folder = |folder: &&Path| SETUP_FOLDERS.iter().any(|name| folder.ends_with(name));
        let folder = path.ancestors().find(is_setup_folder).unwrap_or(&path).parent().map(Path::to_owned);
        Some(Self { blueprint: None, folder, path })
    }
}

async fn inventory_of_blueprint(services: &Services, file: PathBuf) -> Result<Inventory, Error> {
    let folder = file.parent().unwrap_or(&file).to_owned();
    let run = RunBuilder::for_blueprint(services, Some(file.display().to_string()), folder).await?.sample()?;
    let settings = services.fresh_config().await?.config.settings(run.launch());
    trust::inventory_of_blueprint(&run, &settings).await
}

/// The set-up command of the folder's project, and its other set-up.
async fn inventories_of_folder(services: &Services, folder: PathBuf) -> Result<Vec<Inventory>, Error> {
    let home = services.home.clone();
    let read = move || {
        let locations = Locations::of_folder(&home, &folder, &Env::default());
        let command = ProjectConfig::read(&locations.project, &home)?.setup;
        Ok::<_, Error>((locations.project.clone(), command, Survey::of(&locations, None, &TrustAnswers::default())))
    };
    let (root, command, survey) = blocking(read).await??;
    let mut inventories = Vec::new();
    if let Some(command) = command {
        inventories.push(trust::inventory_of_setup(&command, &root).await?);
    }
    inventories.extend(survey.inventories);
    Ok(inventories)
}

/// Forgets the answers for the files at or below a path, and returns them.
pub(crate) async fn revoke(store: &Store, requester: &Requester, request: Revoke) -> Result<Vec<TrustRecord>, Error> {
    requester.require_user("revoke trust")?;
    // The project may be gone by now.
    let path = blocking(move || request.path.canonicalize().unwrap_or(request.path)).await?;
    let mut records = list(store).await?;
    records.retain(|record| path.is_absolute() && file_of_record(&record.blueprint).starts_with(&path));
    for record in &records {
        store.forget_trust(&record.blueprint).await?;
    }
    Ok(records)
}

pub(crate) async fn list(store: &Store) -> Result<Vec<TrustRecord>, Error> {
    store.read(|journal| Ok(journal.trust_records()?)).await
}
