//! The package caches that work in a cell.
//!
//! A cache that the user has becomes an overlay, with the user's files below and the run's above. Any other is an empty
//! folder of the run's, which the package manager's own variable names.
//!
//! Invariant: nothing that a run puts into a cache ever reaches the user's.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use lev_protocol::Env;
use serde::{Deserialize, Serialize};

/// What is known of one kind of cache.
struct KnownCache {
    name: &'static str,
    /// The variable that moves it.
    variable: Option<&'static str>,
    /// It is absent for one that counts only when it has been moved.
    in_home: Option<&'static str>,
    /// What the folder holds besides the cache, and an empty one must still lead to.
    settings: &'static [&'static str],
}

const fn known(name: &'static str, variable: &'static str, in_home: &'static str) -> KnownCache {
    KnownCache { name, variable: Some(variable), in_home: Some(in_home), settings: &[] }
}

const fn if_moved(name: &'static str, variable: &'static str) -> KnownCache {
    KnownCache { name, variable: Some(variable), in_home: None, settings: &[] }
}

const KNOWN: &[KnownCache] = &[
    // pip, uv, Poetry, Go's builds, Deno and many more use this one.
    known("xdg", "XDG_CACHE_HOME", ".cache"),
    known("npm", "npm_config_cache", ".npm"),
    known("pnpm", "PNPM_HOME", ".local/share/pnpm"),
    known("yarn", "YARN_GLOBAL_FOLDER", ".yarn/berry"),
    known("bun", "BUN_INSTALL_CACHE_DIR", ".bun/install/cache"),
    known("go", "GOPATH", "go"),
    known("nuget", "NUGET_PACKAGES", ".nuget/packages"),
    KnownCache { settings: &["bin", "config", "config.toml"], ..known("cargo", "CARGO_HOME", ".cargo") },
    KnownCache { settings: &["gradle.properties", "init.d"], ..known("gradle", "GRADLE_USER_HOME", ".gradle") },
    KnownCache { name: "maven", variable: None, in_home: Some(".m2"), settings: &[] },
    if_moved("pip", "PIP_CACHE_DIR"),
    if_moved("uv", "UV_CACHE_DIR"),
    if_moved("poetry", "POETRY_CACHE_DIR"),
    if_moved("yarn-classic", "YARN_CACHE_FOLDER"),
    if_moved("go-builds", "GOCACHE"),
    if_moved("go-modules", "GOMODCACHE"),
    if_moved("cargo-builds", "CARGO_TARGET_DIR"),
];

/// One of the user's caches, which need not exist.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Cache {
    pub name: String,
    pub variable: Option<String>,
    pub path: PathBuf,
    settings: Vec<String>,
}

pub(super) fn of_user(home: &Path, env: &Env) -> Vec<Cache> {
    let locate = |known: &KnownCache| {
        let moved = known.variable.and_then(|variable| env.get(variable)).map(PathBuf::from);
        Some(Cache {
            name: known.name.to_owned(),
            variable: known.variable.map(str::to_owned),
            path: moved.filter(|path| path.is_absolute()).or(known.in_home.map(|path| home.join(path)))?,
            settings: known.settings.iter().map(|name| (*name).to_owned()).collect(),
        })
    };
    KNOWN.iter().filter_map(locate).collect()
}

impl Cache {
    /// Makes the empty folder that stands in for the cache, unless the run has it already.
    pub fn create_empty(&self, folder: &Path) -> io::Result<()> {
        match std::fs::create_dir(folder) {
            Ok(()) => {}
            // A command may have put a link in its place since, so nothing more is written there.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
            Err(error) => return Err(error),
        }
        for name in self.settings.iter().filter(|name| self.path.join(name).exists()) {
            std::os::unix::fs::symlink(self.path.join(name), folder.join(name))?;
        }
        Ok(())
    }
}

/// Fills an overlay's middle layer, so that those `hidden` paths which lie in the cache do not show through it.
pub(super) fn write_whiteouts(layer: &Path, cache: &Path, hidden: &BTreeSet<PathBuf>) -> io::Result<()> {
    let _ = std::fs::remove_dir_all(layer);
    std::fs::create_dir_all(layer)?;
    let mut covered: Option<&Path> = None;
    for path in hidden.iter().filter_map(|path| path.strip_prefix(cache).ok()) {
        if covered.is_some_and(|folder| path.starts_with(folder)) {
            continue;
        }
        // In a folder that only this layer has, a whiteout would be listed as a file that cannot be opened.
        let missing = path.ancestors().take_while(|part| cache.join(part).symlink_metadata().is_err());
        let path = missing.last().unwrap_or(path);
        let whiteout = layer.join(path);
        std::fs::create_dir_all(whiteout.parent().unwrap_or(layer))?;
        crate::sandbox::kernel::create_whiteout(&whiteout)?;
        covered = Some(path);
    }
    Ok(())
}
