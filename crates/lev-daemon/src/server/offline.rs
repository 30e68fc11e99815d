//! What is done with no daemon running: cancelling a run, and ending the jobs that a daemon has left.

use std::path::PathBuf;
use std::sync::Arc;

use lev_config::LiveConfig;
use lev_core::{FoundJobs, HostVerdict, Input};
use lev_protocol::{Changed, Error, ErrorCode, Home, RunStatus};

use crate::services::transaction::RunTransaction;
use crate::services::{Services, supervisors};

/// Ends the jobs that are waiting for a daemon.
pub async fn end_jobs_offline(home: &Home) -> Result<(), Error> {
    if !home.has_jobs() {
        return Ok(());
    }
    let (home, _lock) = match lev_socket::place::lock(home).await {
        // Another client has started a daemon already, and the jobs are its own now.
        Err(error) if error.code == ErrorCode::WrongState => return Ok(()),
        locked => locked?,
    };
    let supervisors = supervisors(&home, LiveConfig::new(home.config()))?;
    supervisors.adopt_jobs().await;
    supervisors.end_all_jobs().await;
    Ok(())
}

/// Cancels a run and all below it in the journal, so that the next daemon does not take them up.
pub async fn cancel_offline(home: &Home, run: String) -> Result<Changed, Error> {
    let (home, _lock) = lev_socket::place::lock(home).await?;
    let services = Services::open(home, PathBuf::new(), Arc::new(|_, _| Box::pin(async { HostVerdict::Undecided })))?;
    let run_id = services.runs.find(run).await?;
    services.supervisors.adopt_jobs().await;

    let mut status = RunStatus::Cancelled;
    let mut appends = Vec::new();
    let mut waiting = vec![run_id.clone()];
    while let Some(id) = waiting.pop() {
        let mut transaction = RunTransaction::new(services.runs.load(&id).await?);
        services.supervisors.remove_jobs(&id).await;
        transaction.handle(Input::Recover(FoundJobs::default()))?;
        transaction.handle(Input::Cancel { partial: String::new() })?;
        if !transaction.is_committed() {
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
