//! Requests that say which projects may act.

use std::sync::Arc;

use lev_blueprint::BLUEPRINT_FILE;
use lev_protocol::{Error, ErrorCode, Revoke, Trust, TrustRecord};

use crate::caller::Caller;
use crate::template::Template;
use crate::trust::{self, Inventory};
use crate::world::{World, blocking};

/// A blueprint that brings nothing needs no record, and gets none.
pub(crate) async fn trust(
    world: &Arc<World>,
    caller: &Caller,
    client: &str,
    request: Trust,
) -> Result<TrustRecord, Error> {
    caller.require_user("trust a project")?;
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
    let run = Template::read(world, Some(file), folder).await?.sample()?;
    let settings = crate::config::fresh(&world.config).await?.0.settings(run.launch());
    let Inventory { shown, digest } = Inventory::of(&run, &settings).await?;
    let record = TrustRecord { blueprint: trust::blueprint_of(&run), digest, trusted: true, shown };
    if !record.shown.is_empty() {
        trust::remember(world, record.clone(), client.to_owned()).await?;
    }
    Ok(record)
}

/// Returns the records that went.
pub(crate) async fn revoke(world: &World, caller: &Caller, request: Revoke) -> Result<Vec<TrustRecord>, Error> {
    caller.require_user("revoke trust")?;
    // The project may be gone by now.
    let path = blocking(move || request.path.canonicalize().unwrap_or(request.path)).await?;
    let mut records = list(world).await?;
    records.retain(|record| path.is_absolute() && record.blueprint.starts_with(&path));
    for record in &records {
        world.store.forget_trust(&record.blueprint).await?;
    }
    Ok(records)
}

pub(crate) async fn list(world: &World) -> Result<Vec<TrustRecord>, Error> {
    world.store.read(|journal| Ok(journal.trust_records()?)).await
}
