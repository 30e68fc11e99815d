//! Requests that say which projects may act.

use std::sync::Arc;

use lev_blueprint::BLUEPRINT_FILE;
use lev_protocol::{Error, ErrorCode, Revoke, Trust, TrustRecord};
use lev_store::Store;

use crate::execute::trust::{TrustInventory, blueprint_of};
use crate::runtime::trust::remember;
use crate::runtime::world::World;
use crate::services::requester::Requester;
use crate::services::threads::blocking;
use crate::spawn::builder::RunBuilder;

/// Trusts a blueprint as it now is. One that brings nothing needs no record, and gets none.
pub(crate) async fn trust(
    world: &Arc<World>,
    requester: &Requester,
    client: &str,
    request: Trust,
) -> Result<TrustRecord, Error> {
    requester.require_user("trust a project")?;
    let written = request.path.clone();
    let found = blocking(move || {
        let path = written.canonicalize().ok()?;
        let file = if path.is_dir() { path.join(BLUEPRINT_FILE) } else { path };
        if !written.is_absolute() || !file.exists() {
            return None;
        }
        Some((file.parent()?.to_owned(), file.to_str()?.to_owned()))
    });
    let Some((folder, file)) = found.await? else {
        let error = Error::new(ErrorCode::NotFound, format!("there is no blueprint at {}", request.path.display()));
        return Err(error.with_hint(format!("name a folder that holds an {BLUEPRINT_FILE}; others need no trust")));
    };

    let run = RunBuilder::for_blueprint(&world.services, Some(file), folder).await?.sample()?;
    let settings = world.services.fresh_config().await?.config.settings(run.launch());
    let TrustInventory { shown, digest } = TrustInventory::of(&run, &settings).await?;
    let record = TrustRecord { blueprint: blueprint_of(&run), digest, trusted: true, shown };
    if !record.shown.is_empty() {
        remember(world, record.clone(), client.to_owned()).await?;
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
