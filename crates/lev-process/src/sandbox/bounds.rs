//! Turns a confinement's paths into what may be read and written.
//!
//! Landlock grants whole folders and cannot take a part back. So a hidden path is left out by granting its siblings,
//! and those of each folder above it, and nothing hidden can lie in a folder that may be written.
//!
//! Invariant: no path here was reached through a link that a confined command can change.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::{Confinement, credentials};

const MAX_LINKS: usize = 40;
/// The one folder of lev's home whose subfolders may be written.
const WORKTREES: &str = "worktrees";

/// A confinement's paths, with their links resolved.
#[derive(Clone, Debug)]
pub struct Bounds {
    /// The workdir comes first.
    pub(super) writable: Vec<PathBuf>,
    readable: Vec<PathBuf>,
    hidden: BTreeSet<PathBuf>,
}

#[cfg(target_os = "linux")]
pub(super) enum Reading {
    Everything,
    /// Only the names in a folder and below it.
    Names,
}

impl Bounds {
    pub(super) fn of(wanted: &Confinement) -> Result<Self, String> {
        let mut links = Vec::new();
        let mut follow = |path: &PathBuf| locate(path, &mut links);
        let (lev_home, socket, home) = (follow(&wanted.lev_home)?, follow(&wanted.socket)?, follow(&wanted.home)?);
        let writable: Vec<_> =
            [&wanted.workdir].into_iter().chain(&wanted.writable).map(&mut follow).collect::<Result<_, _>>()?;
        let readable: Vec<_> = wanted.readable.iter().map(&mut follow).collect::<Result<_, _>>()?;
        let mut hidden: BTreeSet<_> = wanted.hidden.iter().map(&mut follow).collect::<Result<_, _>>()?;
        // The config is often a link into a repository of dotfiles.
        hidden.extend([follow(&lev_home.join("config.toml"))?, lev_home.clone()]);
        if let Some(both) = readable.iter().find(|path| hidden.contains(*path)) {
            return Err(format!("{} is hidden and cannot also be readable; name a path inside it", both.display()));
        }
        let known = credentials::IN_THE_HOME.iter().map(|name| home.join(name));
        let known = known.chain(credentials::OF_THE_SYSTEM.iter().map(PathBuf::from));
        let known: Vec<_> = known.map(|path| follow(&path)).collect::<Result<_, _>>()?;
        hidden.extend(known.into_iter().filter(|path| !readable.contains(path)));

        let mut bounds = Self { writable, readable, hidden };
        bounds.check_writable(&lev_home, &socket, &links)?;
        let mut linked = Vec::new();
        for folder in
            bounds.hidden.iter().filter(|folder| !credentials::OF_THE_SYSTEM.iter().any(|own| *folder == *own))
        {
            linked.extend(files_linked_from(folder)?);
        }
        linked.retain(|file| !bounds.may_write(file) && !bounds.readable.contains(file));
        bounds.hidden.extend(linked);
        Ok(bounds)
    }

    fn check_writable(&self, lev_home: &Path, socket: &Path, links: &[PathBuf]) -> Result<(), String> {
        for (index, root) in self.writable.iter().enumerate() {
            let (what, fix) = match index {
                0 => ("the workdir", "work in a folder that does not hold it"),
                _ => ("the writable path", "make only the folders beside it writable"),
            };
            let root_is = format!("{what} {}", root.display());
            let guarded = [("lev's home", lev_home), ("the control socket", socket)].into_iter();
            let mut guarded = guarded.chain(self.hidden.iter().map(|path| ("the hidden path", path.as_path())));
            if let Some((name, path)) = guarded.find(|(_, path)| path.starts_with(root)) {
                let path = path.display();
                return Err(format!("{name} {path} lies in {root_is}, where the sandbox cannot guard it; {fix}"));
            }
            if root.starts_with(lev_home) && !root.parent().is_some_and(|up| up.starts_with(lev_home.join(WORKTREES))) {
                return Err(format!("{root_is} is part of lev's home, which the sandbox guards; choose one outside"));
            }
            if let Some(link) = links.iter().find(|link| link.starts_with(root)) {
                return Err(format!(
                    "the link {} lies in {root_is}, so a command could change where the sandbox's paths lead; \
                     name its target instead",
                    link.display()
                ));
            }
            let covered = self.writable.iter().any(|other| other != root && root.starts_with(other));
            if let (Err(error), false) = (std::fs::metadata(root), covered) {
                return Err(format!("cannot open {root_is}: {error}; create it first"));
            }
        }
        Ok(())
    }

    /// For a reader that is not itself confined, so `/proc` is out too: there it would see the daemon's own secrets.
    pub fn may_read(&self, path: &Path) -> bool {
        let opened = |folder: &Path| self.readable.iter().chain(&self.writable).any(|root| root == folder);
        let closed = |folder: &Path| self.hidden.contains(folder) || folder == Path::new("/proc");
        // The nearest rule decides.
        is_plain(path) && path.ancestors().find(|folder| opened(folder) || closed(folder)).is_none_or(opened)
    }

    pub fn may_write(&self, path: &Path) -> bool {
        is_plain(path) && self.writable.iter().any(|root| path.starts_with(root))
    }

    /// Paths that together cover all that may be read. Some may be links or missing, and those grant nothing.
    #[cfg(target_os = "linux")]
    pub(super) fn readings(&self) -> Vec<(PathBuf, Reading)> {
        let (mut readings, mut open) = (Vec::new(), [&[PathBuf::from("/")], &self.readable[..]].concat());
        while let Some(path) = open.pop() {
            let below: Vec<_> = self.hidden.iter().filter(|hidden| hidden.starts_with(&path)).collect();
            if below.is_empty() {
                readings.push((path, Reading::Everything));
            } else if !self.hidden.contains(&path) {
                let listed = std::fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path());
                // A folder that cannot be listed can still be crossed on the way to the home.
                let crossed = below.iter().filter_map(|end| end.ancestors().find(|step| step.parent() == Some(&path)));
                open.extend(listed.chain(crossed.map(Path::to_owned)).collect::<BTreeSet<_>>());
                let may_be_folder = |path: &Path| path.metadata().map_or_else(|why| is_denial(&why), |it| it.is_dir());
                if !below.iter().any(|hidden| may_be_folder(hidden)) {
                    readings.push((path, Reading::Names));
                }
            }
        }
        readings
    }
}

fn is_plain(path: &Path) -> bool {
    path.is_absolute() && !path.components().any(|part| part == Component::ParentDir)
}

/// Managers of dotfiles keep a folder such as `~/.aws` real and link each file in it.
fn files_linked_from(folder: &Path) -> Result<Vec<PathBuf>, String> {
    let entries = match std::fs::read_dir(folder) {
        Ok(entries) => entries.flatten(),
        Err(error) => return not_shut(folder, &error).map(|()| Vec::new()),
    };
    let mut files = Vec::new();
    for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
        let target = walk(PathBuf::new(), &link.path(), &mut Vec::new(), MAX_LINKS)?;
        // A target that cannot be looked at may have been shut away just now.
        let may_be_file = |path: &PathBuf| path.metadata().map_or_else(|error| is_denial(&error), |it| it.is_file());
        files.extend(target.filter(may_be_file));
    }
    Ok(files)
}

fn is_denial(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
}

/// A command can change modes. It could shut a folder to keep a link in it from being seen, and open it again later.
fn not_shut(folder: &Path, error: &io::Error) -> Result<(), String> {
    let is_foreign = |folder: &Path| folder.metadata().ok().map(|it| it.uid() != rustix::process::geteuid().as_raw());
    // The nearest folder that can be looked at is the one that bars the way.
    match folder.ancestors().filter(|_| is_denial(error)).find_map(|folder| Some((folder, is_foreign(folder)?))) {
        Some((shut, false)) => {
            Err(format!("cannot look into {} to see what to hide; open it with `chmod u+rx`", shut.display()))
        }
        Some((_, true)) | None => Ok(()),
    }
}

/// Where `path` leads, though it need not exist. The links on the way are added to `links`.
fn locate(path: &Path, links: &mut Vec<PathBuf>) -> Result<PathBuf, String> {
    if !path.is_absolute() || path.to_str().is_none() {
        return Err(format!("the sandbox cannot use the path `{}`; give an absolute one in UTF-8", path.display()));
    }
    let limit = links.len() + MAX_LINKS;
    walk(PathBuf::new(), path, links, limit)?
        .ok_or_else(|| format!("the sandbox's path {} leads into a loop of links; repair it", path.display()))
}

/// Gives `None` for a loop.
fn walk(mut at: PathBuf, path: &Path, links: &mut Vec<PathBuf>, limit: usize) -> Result<Option<PathBuf>, String> {
    for component in path.components() {
        match component {
            Component::RootDir | Component::Prefix(_) => at = PathBuf::from("/"),
            Component::CurDir => {}
            Component::ParentDir => drop(at.pop()),
            Component::Normal(name) => match std::fs::read_link(at.join(name)) {
                Ok(_) if links.len() == limit => return Ok(None),
                Ok(target) => {
                    links.push(at.join(name));
                    let Some(end) = walk(at, &target, links, limit)? else { return Ok(None) };
                    at = end;
                }
                Err(error) => {
                    not_shut(&at, &error)?;
                    at.push(name);
                }
            },
        }
    }
    Ok(Some(at))
}
