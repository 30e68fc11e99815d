//! Prints or copies the files that came with an output.
//!
//! Invariant: a copy lands directly in the chosen folder, and replaces nothing.

use std::collections::HashSet;
use std::fs::File;
use std::io::IsTerminal;
use std::path::Path;

use lev_client::files;
use lev_protocol::{Artifact, Error, ErrorCode, Home, RunFile, RunSummary};

use crate::commands::usage;
use crate::terminal;

const MAX_NAME_BYTES: usize = 200;

/// The artifact called `name`, or without a name all of them.
pub fn select<'a>(all: &'a [Artifact], name: Option<&str>) -> Result<Vec<&'a Artifact>, Error> {
    let chosen: Vec<_> = all.iter().filter(|artifact| name.is_none_or(|name| artifact.name == name)).collect();
    match name {
        _ if !chosen.is_empty() => Ok(chosen),
        Some(name) if !all.is_empty() => {
            let error = Error::new(ErrorCode::NotFound, format!("the result has no artifact `{name}`"));
            Err(error.with_hint(format!("it has {}", names(all))))
        }
        _ => Err(Error::new(ErrorCode::NotFound, "the result has no artifacts").with_hint("leave out the flag")),
    }
}

/// Artifacts whose paths are on this machine. Those of a fleet's run are copies, which go when this is dropped.
pub struct AtHand {
    pub artifacts: Vec<Artifact>,
    _copies: Vec<tempfile::TempPath>,
}

impl AtHand {
    pub async fn get(home: Home, run: &RunSummary, chosen: Vec<&Artifact>) -> Result<Self, Error> {
        let mut artifacts: Vec<_> = chosen.into_iter().cloned().collect();
        let mut copies = Vec::new();
        if home.fleet().is_some() {
            let mut client = crate::commands::client(home, "result");
            for artifact in &mut artifacts {
                let bytes = files::read(&mut client, run, RunFile::Artifact(artifact.name.clone()), 0).await?;
                let bytes = bytes.ok_or_else(|| lost(artifact, &std::io::ErrorKind::NotFound.into()))?;
                let unsaved = |error| Error::new(ErrorCode::Storage, format!("cannot write a temporary file: {error}"));
                let copy = tempfile::NamedTempFile::new().map_err(unsaved)?.into_temp_path();
                std::fs::write(&copy, bytes).map_err(unsaved)?;
                artifact.path = copy.to_path_buf();
                copies.push(copy);
            }
        }
        Ok(Self { artifacts, _copies: copies })
    }
}

pub fn names(artifacts: &[Artifact]) -> String {
    artifacts.iter().map(|artifact| artifact.name.as_str()).collect::<Vec<_>>().join(", ")
}

fn lost(artifact: &Artifact, error: &std::io::Error) -> Error {
    files::unreadable(&artifact.path, error).with_hint("the run's folder held the only copy that lev kept")
}

pub fn print(artifact: &Artifact) -> Result<(), Error> {
    let bytes = std::fs::read(&artifact.path).map_err(|error| lost(artifact, &error))?;
    match std::str::from_utf8(&bytes) {
        _ if !std::io::stdout().is_terminal() => terminal::write_raw(&bytes),
        Ok(text) => terminal::document(text),
        Err(_) => {
            let error = usage(format!("`{}` is {}, not text", artifact.name, artifact.mime_type));
            return Err(error.with_hint("redirect the output, or add --out DIR"));
        }
    }
    Ok(())
}

pub fn copy(artifacts: &[Artifact], folder: &Path) -> Result<(), Error> {
    let mut taken = HashSet::new();
    let targets: Vec<_> = artifacts.iter().map(|artifact| folder.join(file_name(artifact, &mut taken))).collect();
    if let Some(target) = targets.iter().find(|target| target.symlink_metadata().is_ok()) {
        let error = Error::new(ErrorCode::WrongState, format!("{} exists, so nothing was written", target.display()));
        return Err(error.with_hint("remove it, or choose another folder"));
    }
    let failed =
        |path: &Path, error| Error::new(ErrorCode::Storage, format!("cannot write {}: {error}", path.display()));
    std::fs::create_dir_all(folder).map_err(|error| failed(folder, error))?;
    for (artifact, target) in artifacts.iter().zip(&targets) {
        let mut source = File::open(&artifact.path).map_err(|error| lost(artifact, &error))?;
        let mut copy = File::create_new(target).map_err(|error| failed(target, error))?;
        if let Err(error) = std::io::copy(&mut source, &mut copy) {
            let _ = std::fs::remove_file(target);
            return Err(failed(target, error));
        }
        terminal::line(&target.display().to_string());
    }
    Ok(())
}

/// A name for the copy that is not yet `taken`. The model chose the name, so it is kept from being a path, a hidden
/// file or a flag.
fn file_name(artifact: &Artifact, taken: &mut HashSet<String>) -> String {
    let mut name = artifact.name.clone();
    if Path::new(&name).extension().is_none()
        && let Some(extension) = artifact.path.extension()
    {
        name = format!("{name}.{}", extension.to_string_lossy());
    }
    let name = name.replace(|c: char| !c.is_alphanumeric() && !".-_ ".contains(c), "_");
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_BYTES))..];
    let name = name.trim_start_matches(['.', '-', '_', ' ']);
    let name = if name.is_empty() { "artifact" } else { name };

    let mut unique = name.to_owned();
    let mut number = 1;
    while !taken.insert(unique.to_lowercase()) {
        number += 1;
        unique = format!("{number}-{name}");
    }
    unique
}
