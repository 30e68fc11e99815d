//! Reads the rules and the hooks that hold for a run now.
//!
//! Invariant: nothing of them is kept from one step to the next, so a change holds from the next call.

use std::path::Path;
use std::sync::Arc;

use lev_config::setup::{Access, Locations, SavedRules, Settings, TrustAnswers, file_of_record, shell_quoted};
use lev_core::{Input, Ruleset, Run};
use lev_protocol::{Env, Error, Grant};
use lev_store::Store;

use crate::services::Services;
use crate::services::threads::blocking;
use crate::services::transaction::RunTransaction;

/// A collection of files may have many faults, and a run names only so many.
const MAX_TOLD_WARNINGS: usize = 5;

pub(crate) fn locations(services: &Services, run: &Run, env: &Env) -> Locations {
    Locations::of_launch(&services.home, run.launch(), env)
}

pub(crate) async fn trust_answers(store: &Store) -> Result<TrustAnswers, Error> {
    store.read(|journal| Ok(TrustAnswers(journal.trust_records()?))).await
}

/// What may be read for a run that has its rules.
pub(crate) async fn access(services: &Services, run: &Run, env: &Env) -> Result<Access, Error> {
    let answers = trust_answers(&services.store).await?;
    Ok(Access::new(locations(services, run, env), Arc::clone(run.ruleset()), answers))
}

/// What may be read in a folder, where there is no run yet.
pub(crate) async fn access_at(services: &Services, locations: Locations) -> Result<Access, Error> {
    let (settings, _) = read_settings(services, locations.clone()).await?;
    let answers = trust_answers(&services.store).await?;
    let ruleset = settings.ruleset(&answers, &Ruleset::default());
    Ok(Access::new(locations, Arc::new(ruleset), answers))
}

/// The files with rules and hooks, and the user's answers as far as those need any.
pub(crate) async fn read_settings(
    services: &Services,
    locations: Locations,
) -> Result<(Settings, TrustAnswers), Error> {
    let config = services.config.clone();
    let read = move || {
        config.reload();
        Settings::read(&locations, config.last_good().ok().as_deref())
    };
    let settings = blocking(read).await?;
    if settings.inventories().next().is_none() {
        return Ok((settings, TrustAnswers::default()));
    }
    let answers = trust_answers(&services.store).await?;
    Ok((settings, answers))
}

/// The run's rules as their files now have them.
pub(crate) async fn ruleset(services: &Services, run: &Run, env: &Env) -> Result<Arc<Ruleset>, Error> {
    let locations = locations(services, run, env);
    let (settings, answers) = read_settings(services, locations.clone()).await?;
    let mut ruleset = settings.ruleset(&answers, run.ruleset());
    // Another agent runs its own hooks, and has its own idea of trust.
    if run.is_external() {
        ruleset.hooked.clear();
        ruleset.guarding_files.clear();
        return Ok(Arc::new(ruleset));
    }
    for file in &settings.files {
        ruleset.warnings.extend_from_slice(&file.hook_problems);
    }
    for file in &settings.files {
        let Some(inventory) = &file.inventory else { continue };
        let verdict = answers.verdict(inventory);
        if verdict == Some(false) || (verdict.is_none() && !run.may_ask_about_setup()) {
            let what = if file.hooks.is_empty() { "allow rules" } else { "hooks" };
            ruleset.warnings.push(waits_for_trust(&file.path, what, &locations));
        }
    }
    ruleset.warnings.dedup();
    Ok(Arc::new(ruleset))
}

/// A copy of the run under the rules that hold now. It is never stored.
pub(crate) async fn under_fresh_rules(services: &Services, run: Run, env: &Env) -> Result<Run, Error> {
    let ruleset = ruleset(services, &run, env).await?;
    let mut transaction = RunTransaction::new(run);
    transaction.handle(Input::RulesRead(ruleset))?;
    Ok(transaction.run)
}

/// The warning that a run does without `what` a project's file brings.
pub(crate) fn waits_for_trust(file: &Path, what: &str, locations: &Locations) -> String {
    let folder = shell_quoted(&locations.workdir_in_checkout().display().to_string());
    let file = file_of_record(file);
    format!("{} is not trusted, so the run does without its {what}; `lev trust {folder}` changes that", file.display())
}

/// Those of the warnings about a set-up that the run's user has not had. A child leaves them to its root.
pub(crate) fn untold(run: &Run, told: &[String], warnings: &[String]) -> Vec<String> {
    if !run.launch().ancestors.is_empty() {
        return Vec::new();
    }
    let mut untold: Vec<_> = warnings.iter().filter(|warning| !told.contains(warning)).cloned().collect();
    if untold.len() > MAX_TOLD_WARNINGS + 1 {
        let rest = untold.split_off(MAX_TOLD_WARNINGS);
        untold.push(format!("the set-up has {} more faults, which `lev doctor` lists", rest.len()));
    }
    untold
}

/// Keeps an approval for always in the run's project.
pub(crate) async fn save_grants(services: &Services, run: &Run, grants: Vec<Grant>) -> Result<(), Error> {
    let locations = locations(services, run, &Env::default());
    blocking(move || SavedRules::change(&locations, |saved| saved.add_grants(&grants))).await?
}
