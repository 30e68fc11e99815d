//! The one change to a run that is made with no daemon running.

use std::path::PathBuf;

use lev_core::Input;
use lev_protocol::{Changed, Error, Home, RunStatus};

use super::socket;
use crate::services::Services;
use crate::services::transaction::RunTransaction;

/// Cancels a run and all below it in the journal, so that the next daemon does not take them up.
pub async fn cancel_offline(home: &Home, run: String) -> Result<Changed, Error> {
    let (home, _lock) = socket::lock(home).await?;
    let services = Services::open(home, PathBuf::new())?;
    let run_id = services.runs.find(run).await?;

    let mut status = RunStatus::Cancelled;
    let mut appends = Vec::new();
    let mut waiting = vec![run_id.clone()];
    while let Some(id) = waiting.pop() {
        let mut transaction = RunTransaction::new(services.runs.load(&id).await?);
        transaction.handle(Input::Recover)?;
        if transaction.handle(Input::Cancel { partial: String::new() })? {
            transaction.advance();
            appends.push(transaction.take_append(None, None));
        }
        if id == run_id {
            status = transaction.run.status();
        }
        waiting.extend(services.runs.children(id).await?);
    }

    let changed = !appends.is_empty();
    if changed {
        services.store.commit(appends.into()).await?;
    }
    services.store.close().await;
    Ok(Changed { run_id, status, changed })
}
