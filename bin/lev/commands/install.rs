//! `lev add` and `lev remove`: keep the agents in the home, with no daemon.
//!
//! Invariant: an agent appears and disappears whole, by one rename, and nothing outside the home's `agents` changes.

mod contents;

use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use lev_blueprint::{Agent, AgentLocation, BLUEPRINT_FILE, Installed};
use lev_protocol::{Error, ErrorCode, Home};
use tempfile::TempDir;

use super::catalog::{AgentCatalog, check_name};
use super::{one_line, shell_word, usage, validate};
use crate::terminal;
use contents::Contents;

#[derive(clap::Args)]
pub struct AddArguments {
    /// The agent's folder
    path: PathBuf,
    /// The name to run it by, in place of the one in its blueprint
    #[arg(long)]
    name: Option<String>,
}

#[derive(clap::Args)]
pub struct RemoveArguments {
    /// The agent, as `lev list` shows it
    name: String,
}

pub fn add(home: &Home, arguments: &AddArguments) -> Result<(), Error> {
    let folder = folder_of(&arguments.path)?;
    let source = validate::read(folder)?;
    let catalog = AgentCatalog::read(home);
    let origin = source.origin.clone();
    let report = catalog.examine(source);
    validate::show(&report.findings);
    validate::verdict(&origin, &report.findings, false).map_err(|error| error.with_hint("nothing was installed"))?;
    let agent = report.blueprint.expect("only an error withholds the blueprint").agent;

    let real = folder.canonicalize().map_err(|error| failed("read", folder, &error))?;
    let name = match &arguments.name {
        Some(name) => name.clone(),
        None if agent.name == Agent::default().name => real.file_name().unwrap_or_default().to_string_lossy().into(),
        None => agent.name,
    };
    check_name(&name).map_err(|error| error.with_hint("give another with --name"))?;
    let target = home.agents().join(&name);
    let typed = shell_word(&name);
    let taken = || {
        let hint = if target.canonicalize().is_ok_and(|installed| installed == real) {
            "this is the installed copy, so edits to it already count".into()
        } else if target.join(BLUEPRINT_FILE).exists() {
            format!("run `lev remove {typed}` first to replace it, or give another name with --name")
        } else {
            "that is no agent; move it away, or give another name with --name".into()
        };
        Error::new(ErrorCode::WrongState, format!("the name `{name}` is taken by {}", target.display())).with_hint(hint)
    };
    if target.symlink_metadata().is_ok() {
        return Err(taken());
    }

    let contents = Contents::of(&real)?;
    let staging = staging(home)?;
    let copy = staging.path().join(&name);
    contents.copy_to(&copy)?;
    std::fs::rename(&copy, &target).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty => taken(),
        _ => failed("write", &target, &error),
    })?;

    terminal::line(&one_line(&format!("added {name} {} as {}", agent.version, target.display())));
    if let Ok(hidden) = catalog.named(&name) {
        terminal::line(&format!("it takes the place of {}, until you remove it", described(hidden)));
    }
    Ok(())
}

pub fn remove(home: &Home, arguments: &RemoveArguments) -> Result<(), Error> {
    let name = &arguments.name;
    let catalog = AgentCatalog::read(home);
    // Only a name that was read from an agent path gets past this, so it is one folder there.
    let agent = catalog.named(name)?;
    let not_ours =
        |whose: &str| Error::new(ErrorCode::WrongState, format!("cannot remove {}: {whose}", described(agent)));
    match agent.source {
        AgentLocation::Installed => {}
        AgentLocation::Bundled => {
            return Err(not_ours("it is part of lev").with_hint("to replace it, `lev add` an agent of the same name"));
        }
        AgentLocation::Configured => {
            let hint = "delete that folder yourself, or take its parent out of `agent_paths` in the config";
            return Err(not_ours("lev did not install it").with_hint(hint));
        }
        AgentLocation::Leviath => {
            return Err(not_ours("it belongs to Leviath").with_hint("remove it with Leviath, or delete that folder"));
        }
    }
    // Of a link, only the link goes.
    let target = home.agents().join(name);
    let staging = staging(home)?;
    let leftover = staging.path().to_owned();
    std::fs::rename(&target, leftover.join(name)).map_err(|error| failed("remove", &target, &error))?;
    if let Err(error) = staging.close() {
        terminal::warn(&[format!("some of its files are left in {}: {error}", leftover.display())]);
    }
    terminal::line(&one_line(&format!("removed {}", target.display())));
    if let Ok(revealed) = catalog.reread().named(name) {
        terminal::line(&format!("the name now means {}", described(revealed)));
    }
    Ok(())
}

fn folder_of(path: &Path) -> Result<&Path, Error> {
    if path.metadata().map_err(|error| failed("read", path, &error))?.is_dir() {
        return Ok(path);
    }
    if !path.ends_with(BLUEPRINT_FILE) {
        let error = usage(format!("{} is not an agent's folder", path.display()));
        return Err(error.with_hint(format!("give a folder that holds an {BLUEPRINT_FILE}")));
    }
    Ok(path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new(".")))
}

/// A folder beside the agents, so that a rename reaches them. Its leading dot keeps it from being taken for one.
fn staging(home: &Home) -> Result<TempDir, Error> {
    let agents = home.agents();
    let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&agents);
    let staging = created.and_then(|()| tempfile::Builder::new().prefix(".staging-").tempdir_in(&agents));
    staging.map_err(|error| failed("write", &agents, &error))
}

fn described(agent: &Installed) -> String {
    one_line(&match &agent.path {
        Some(path) => format!("the agent in {}", path.display()),
        None => format!("the bundled `{}`", agent.name),
    })
}

fn failed(verb: &str, path: &Path, error: &std::io::Error) -> Error {
    Error::new(ErrorCode::Storage, format!("cannot {verb} {}: {error}", path.display()))
}
