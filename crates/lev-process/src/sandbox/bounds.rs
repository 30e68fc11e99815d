//! Turns a confinement's paths into what may be read and written.
//!
//! Landlock grants whole folders and cannot take a part back. So a hidden path is left out by granting its siblings,
//! and those of each folder above it, and nothing hidden can lie in a folder that may be written.
//!
//! Invariant: no path here was reached through a link that a confined command can change.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::{Confinement, credentials};
use crate::links::LinkWalk;

/// The one folder of lev's home whose subfolders may be written.
const WORKTREES: &str = "worktrees";

/// A confinement's paths, with their links resolved.
#[derive(Clone, Debug)]
pub struct Bounds {
    /// The workdir comes first. There are none for a command that may only read.
    pub(super) writable: Vec<PathBuf>,
    pub(super) readable: Vec<PathBuf>,
    pub(super) hidden: BTreeSet<PathBuf>,
    listable: BTreeSet<PathBuf>,
}

/// How much of a path may be read.
#[derive(PartialEq)]
pub(super) enum ReadRight {
    Everything,
    /// Only the names in a folder and below it.
    Names,
}

impl Bounds {
    pub(super) fn of(wanted: &Confinement) -> Result<Self, String> {
        let mut links = Vec::new();
        let lev_home = locate(&wanted.lev_home, &mut links)?;
        let socket = locate(&wanted.socket, &mut links)?;
        let home = locate(&wanted.home, &mut links)?;
        let mut writable = vec![locate(&wanted.workdir, &mut links)?];
        writable.extend(locate_each(&wanted.writable, &mut links)?);
        let readable = locate_each(&wanted.readable, &mut links)?;

        let mut hidden = BTreeSet::from_iter(locate_each(&wanted.hidden, &mut links)?);
        // The config is often a link into a repository of dotfiles.
        hidden.insert(locate(&lev_home.join("config.toml"), &mut links)?);
        hidden.insert(lev_home.clone());
        if let Some(both) = readable.iter().find(|path| hidden.contains(*path)) {
            return Err(format!("{} is hidden and cannot also be readable; name a path inside it", both.display()));
        }
        for credential in locate_each(&credentials::all_places(&home), &mut links)? {
            if !readable.contains(&credential) {
                hidden.insert(credential);
            }
        }

        let listable = BTreeSet::from_iter(wanted.listable.clone());
        let mut bounds = Self { writable, readable, hidden, listable };
        if wanted.read_only {
            // The workdir may be a worktree in lev's home, and may itself hold what is hidden.
            let unhidden = bounds.writable.drain(..).filter(|path| !bounds.hidden.contains(path));
            bounds.readable.extend(unhidden);
        }
        bounds.check_writable(&lev_home, &socket, &links)?;
        bounds.hide_linked_files()?;
        Ok(bounds)
    }

    /// Fails if a writable path holds something that the sandbox must guard.
    fn check_writable(&self, lev_home: &Path, socket: &Path, links: &[PathBuf]) -> Result<(), String> {
        let mut guarded = vec![("lev's home", lev_home), ("the control socket", socket)];
        guarded.extend(self.hidden.iter().map(|path| ("the hidden path", path.as_path())));

        for (index, root) in self.writable.iter().enumerate() {
            let (what, fix) = match index {
                0 => ("the workdir", "work in a folder that does not hold it"),
                _ => ("the writable path", "make only the folders beside it writable"),
            };
            let shown = format!("{what} {}", root.display());
            if let Some((name, path)) = guarded.iter().find(|(_, path)| path.starts_with(root)) {
                let path = path.display();
                return Err(format!("{name} {path} lies in {shown}, where the sandbox cannot guard it; {fix}"));
            }
            let is_in_worktree = root.parent().is_some_and(|parent| parent.starts_with(lev_home.join(WORKTREES)));
            if root.starts_with(lev_home) && !is_in_worktree {
                return Err(format!("{shown} is part of lev's home, which the sandbox guards; choose one outside"));
            }
            if let Some(link) = links.iter().find(|link| link.starts_with(root)) {
                return Err(format!(
                    "the link {} lies in {shown}, so a command could change where the sandbox's paths lead; \
                     name its target instead",
                    link.display()
                ));
            }
            let is_covered = self.writable.iter().any(|other| other != root && root.starts_with(other));
            if !is_covered && let Err(error) = std::fs::metadata(root) {
                return Err(format!("cannot open {shown}: {error}; create it first"));
            }
        }
        Ok(())
    }

    /// Also hides the files that links in a hidden folder lead to. Managers of dotfiles keep a folder such as `~/.aws`
    /// real and link each file in it.
    fn hide_linked_files(&mut self) -> Result<(), String> {
        let mut linked = Vec::new();
        for folder in &self.hidden {
            let is_of_the_system = credentials::OF_THE_SYSTEM.iter().any(|path| folder == Path::new(path));
            if !is_of_the_system {
                linked.extend(files_linked_from(folder)?);
            }
        }
        linked.retain(|file| !self.may_write(file) && !self.readable.contains(file));
        self.hidden.extend(linked);
        Ok(())
    }

    /// Whether lev may read this path for a confined run. `/proc` is out, because it shows the daemon's own secrets.
    pub fn may_read(&self, path: &Path) -> bool {
        if !is_normalised(path) {
            return false;
        }
        // The nearest rule decides.
        for folder in path.ancestors() {
            if self.readable.iter().chain(&self.writable).any(|root| root == folder) {
                return true;
            }
            if self.hidden.contains(folder) || folder == Path::new("/proc") {
                return false;
            }
        }
        true
    }

    pub fn may_write(&self, path: &Path) -> bool {
        is_normalised(path) && self.writable.iter().any(|root| path.starts_with(root))
    }

    /// Paths that together cover all that may be read, apart from the folders that are `left_out`. Some may be links or
    /// missing, and those grant nothing.
    #[cfg(target_os = "linux")]
    pub(super) fn read_rights(&self, left_out: &[&Path]) -> Vec<(PathBuf, ReadRight)> {
        let mut roots = vec![PathBuf::from("/")];
        roots.extend_from_slice(&self.readable);
        self.read_rights_below(roots, left_out)
    }

    /// The same for what lies in `roots`, none of which is inside a hidden folder unless it is readable.
    pub(super) fn read_rights_below(&self, roots: Vec<PathBuf>, left_out: &[&Path]) -> Vec<(PathBuf, ReadRight)> {
        let mut rights = Vec::new();
        let mut waiting = roots;
        while let Some(path) = waiting.pop() {
            if left_out.contains(&path.as_path()) {
                continue;
            }
            // In the order of paths, what lies in a folder comes straight after it.
            let from_here = self.hidden.range(path.clone()..);
            let hidden_below: Vec<_> = from_here.take_while(|hidden| hidden.starts_with(&path)).collect();
            if hidden_below.is_empty() {
                rights.push((path, ReadRight::Everything));
                continue;
            }
            if self.hidden.contains(&path) {
                continue;
            }

            let entries = std::fs::read_dir(&path).into_iter().flatten().flatten();
            let mut children: BTreeSet<_> = entries.map(|entry| entry.path()).collect();
            // A folder that cannot be listed can still be crossed on the way to the home.
            for hidden in &hidden_below {
                if let Some(child) = hidden.ancestors().find(|step| step.parent() == Some(&path)) {
                    children.insert(child.to_owned());
                }
            }
            waiting.extend(children);

            // The right to list a folder also holds for those below it.
            if !hidden_below.iter().any(|hidden| may_be(hidden, Metadata::is_dir) && !self.listable.contains(*hidden)) {
                rights.push((path, ReadRight::Names));
            }
        }
        rights
    }
}

fn is_normalised(path: &Path) -> bool {
    path.is_absolute() && !path.components().any(|part| part == Component::ParentDir)
}

/// Whether the path is of this kind, or cannot be looked at. It may have been locked away just now.
fn may_be(path: &Path, is_kind: fn(&Metadata) -> bool) -> bool {
    match path.metadata() {
        Ok(metadata) => is_kind(&metadata),
        Err(error) => error.kind() == ErrorKind::PermissionDenied,
    }
}

fn files_linked_from(folder: &Path) -> Result<Vec<PathBuf>, String> {
    let entries = match std::fs::read_dir(folder) {
        Ok(entries) => entries.flatten(),
        Err(error) => {
            if error.kind() == ErrorKind::PermissionDenied {
                check_denied_folder(folder)?;
            }
            return Ok(Vec::new());
        }
    };
    let mut files = Vec::new();
    for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
        if let Some(target) = follow(&link.path(), &mut Vec::new())?
            && may_be(&target, Metadata::is_file)
        {
            files.push(target);
        }
    }
    Ok(files)
}

/// Fails if it is the user's own folder that lev may not look into.
///
/// A command can change modes. It could shut a folder to keep a link in it from being seen, and open it again later.
fn check_denied_folder(denied: &Path) -> Result<(), String> {
    // The nearest folder that can be looked at is the one that bars the way.
    for folder in denied.ancestors() {
        let Ok(metadata) = folder.metadata() else { continue };
        if metadata.uid() == rustix::process::geteuid().as_raw() {
            return Err(format!(
                "cannot look into {} to see what to hide; open it with `chmod u+rx`",
                folder.display()
            ));
        }
        break;
    }
    Ok(())
}

fn locate_each(paths: &[PathBuf], links: &mut Vec<PathBuf>) -> Result<Vec<PathBuf>, String> {
    paths.iter().map(|path| locate(path, links)).collect()
}

/// Where one of the sandbox's paths leads, though it need not exist. The links on the way are added to `links`.
fn locate(path: &Path, links: &mut Vec<PathBuf>) -> Result<PathBuf, String> {
    if !path.is_absolute() || path.to_str().is_none() {
        return Err(format!("the sandbox cannot use the path `{}`; give an absolute one in UTF-8", path.display()));
    }
    follow(path, links)?
        .ok_or_else(|| format!("the sandbox's path {} leads into a loop of links; repair it", path.display()))
}

/// Like [`locate`], for any absolute path. It gives `None` for a loop.
fn follow(path: &Path, links: &mut Vec<PathBuf>) -> Result<Option<PathBuf>, String> {
    let mut walk = LinkWalk::default();
    let target = walk.follow(PathBuf::new(), path);
    for folder in &walk.denied {
        check_denied_folder(folder)?;
    }
    links.extend(walk.links);
    Ok(target)
}
