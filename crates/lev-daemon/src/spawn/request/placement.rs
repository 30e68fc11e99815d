//! Checks the fields of a spawn with which a fleet places a run.

use lev_protocol::text::excerpt;
use lev_protocol::{Error, RunId, Spawn};
use lev_tools::git::remote::check_commit;

use super::refused;
use crate::services::Services;
use crate::services::requester::Requester;

pub(super) async fn check(services: &Services, requester: &Requester, request: &Spawn) -> Result<(), Error> {
    if request.pool.is_some() || request.profile.is_some() || request.repo.is_some() || request.no_repo {
        let error = refused("--pool, --profile and --no-repo are for the runs of a fleet");
        return Err(error.with_hint("put `--fleet NAME` right after `lev`, or leave them out"));
    }
    for commit in request.commit.iter().chain(&request.base) {
        check_commit(commit)?;
        if !request.worktree {
            return Err(refused("`commit` and `base` need `worktree`"));
        }
    }

    let Some(id) = request.run_id.clone() else { return Ok(()) };
    requester.require_user("choose a run's id")?;
    if !id.is_well_formed() {
        let error = refused(format!("`{}` cannot be a run's id", excerpt(id.as_str(), 80)));
        return Err(error.with_hint(format!("give one like {}", RunId::new("coder", 1_700_000_000, 0xc0ffee))));
    }
    if request.count.is_some_and(|count| count > 1) {
        return Err(refused("`run_id` names one run, so it cannot go with `count`"));
    }
    let taken = refused(format!("a run has had the id {id} already"));
    if services.store.read(move |journal| Ok(journal.has_had(&id)?)).await? {
        return Err(taken);
    }
    Ok(())
}
