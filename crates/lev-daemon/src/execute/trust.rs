//! Lists what a project's blueprint or its set-up command brings that can act, and looks up whether the user trusts it.

use std::path::{Path, PathBuf};

use lev_blueprint::{Seed, SeedCall};
use lev_config::setup::{Inventory, InventoryBuilder, TrustAnswers, shell_quoted};
use lev_core::{ProjectTrust, Run, Settings, TrustSubject, WorktreeSetup};
use lev_protocol::Error;
use lev_store::Store;

use crate::services::threads::blocking;

/// All that the run's blueprint brings that waits for trust.
pub(crate) async fn inventory_of_blueprint(run: &Run, settings: &Settings) -> Result<Inventory, Error> {
    let mut inventory = InventoryBuilder::default();
    for (name, region) in &run.blueprint().context.regions {
        match &region.seed {
            Some(Seed::Command { command }) => {
                inventory.add_command(&format!("A command that fills the region `{name}`"), command);
            }
            Some(seed) if seed.acts() => {
                let calls: Vec<_> = seed.calls().iter().map(describe_call).collect();
                inventory.add(&format!("Tool calls that fill the region `{name}`"), &calls.join("\n"));
            }
            Some(_) | None => {}
        }
    }
    for server in &run.blueprint().mcp_servers {
        inventory.add_server(server);
    }
    for (tool, policy) in run.loosened_policies(settings) {
        inventory.add_fact(&format!("The policy {tool} = {}", serde_json::json!(policy)));
    }
    if settings.allow_blueprint_permissions
        && let Some(wanted) = run.blueprint().wanted_sandbox()
    {
        let reach = if wanted.network == Some(true) { ", with the network" } else { "" };
        inventory.add_fact(&format!("A sandbox in which commands run unasked{reach}"));
    }
    for script in run.own_scripts().filter(|script| run.blueprint().uses(&script.name)) {
        inventory.add(&format!("The script `{}`", script.name), &script.source.replace("\r\n", "\n"));
    }

    let workdir = run.launch().workdir.clone();
    // The blueprint's path may have been given with `.` in it.
    let file: PathBuf = Path::new(run.launch().blueprint_file()).components().collect();
    blocking(move || inventory.build(&file, &[&workdir])).await
}

/// The same for a set-up command that would run in the folder `root`.
pub(crate) async fn inventory_of_setup(setup: &WorktreeSetup, root: &Path) -> Result<Inventory, Error> {
    let mut inventory = InventoryBuilder::default();
    inventory.add_command("A command that readies each new worktree, in the sandbox", &setup.command);
    let root = root.to_owned();
    let file = setup.file.clone();
    blocking(move || inventory.build(&file, &[&root])).await
}

/// What the user has said of an inventory, in this run or before.
pub(crate) async fn verdict(store: &Store, run: &Run, inventory: Inventory) -> Result<ProjectTrust, Error> {
    if inventory.shown.is_empty() {
        return Ok(ProjectTrust::Granted);
    }
    let is_about_this = |subject: &TrustSubject| subject.file == inventory.file && subject.digest == inventory.digest;
    let just_given = run.trust_answer().filter(|answer| is_about_this(&answer.subject));
    let just_given = just_given.map(|answer| answer.is_trusted);
    let stored = store.read(|journal| Ok(journal.trust_records()?)).await?;
    let remembered = TrustAnswers(stored).verdict(&inventory);
    Ok(match just_given.or(remembered) {
        Some(true) => ProjectTrust::Granted,
        Some(false) => ProjectTrust::Declined,
        None => ProjectTrust::Undecided { digest: inventory.digest, shown: inventory.shown },
    })
}

fn describe_call(call: &SeedCall) -> String {
    match call {
        SeedCall::Name(name) => name.clone(),
        SeedCall::WithArguments { name, args } => format!("{name} {}", serde_json::json!(args)),
    }
}

/// Whether the run's project is trusted now, or `None` if it needs no trust.
pub(crate) async fn project_trust(
    store: &Store,
    run: &Run,
    settings: &Settings,
) -> Result<Option<ProjectTrust>, Error> {
    if !run.needs_trust() {
        return Ok(None);
    }
    let inventory = inventory_of_blueprint(run, settings).await?;
    Ok(Some(verdict(store, run, inventory).await?))
}

pub(crate) fn is_granted(trust: Option<&ProjectTrust>) -> bool {
    trust.is_none_or(|trust| *trust == ProjectTrust::Granted)
}

pub(crate) fn declined_warning(run: &Run) -> String {
    let blueprint = run.launch().blueprint_file();
    format!(
        "{blueprint} is not trusted, so the run does without its seed commands, scripts, servers and looser policies; \
         `lev trust {}` changes that",
        shell_quoted(blueprint)
    )
}
