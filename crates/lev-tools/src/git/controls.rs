//! Finds the files that decide what git runs, and keeps a run's cell from changing them. It blocks on git.
//!
//! Read-only hooks and config would not be enough: a new `commondir` file makes git read another config. So the whole
//! git folder is read-only.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use lev_process::links;
use lev_process::sandbox::cell::{PrivateFolder, Protections};
use lev_protocol::Env;

use super::Git;
use super::private::PrivateGit;
use super::submodules::GITLINK_MODE;

/// A file in the cell's folder. It says that the workdir was no repository when the run's first cell started.
const BEGAN_WITHOUT_REPOSITORY: &str = "began-without-repository";

const PLACEHOLDER: &str =
    "# Git's config includes this file. lev has made it, so that a command in its sandbox cannot.\n";

/// Where a repository really keeps its hooks and config, which links, includes and `core.hooksPath` can move.
#[derive(Default)]
pub(crate) struct GitControls {
    hooks: Option<PathBuf>,
    /// Git's folders, and every file of its config.
    others: Vec<PathBuf>,
}

impl GitControls {
    /// It is empty outside a repository. Links are resolved.
    pub fn of(workdir: &Path, env: &Env) -> Self {
        if repository_roots(workdir).next().is_none() {
            return Self::default();
        }
        let git = Git::plain(workdir, env);
        let places = ["rev-parse", "--git-path", "hooks", "--git-dir", "--git-common-dir", "--git-path", "config"];
        let places = git.text(&places).unwrap_or_default();
        let mut places = places.lines().map(PathBuf::from);
        let hooks = places.next();
        let mut others: Vec<_> = places.collect();

        // Each entry is its file, then its key and its value.
        let listing = git.text(&["config", "--includes", "--list", "--show-origin", "-z"]).unwrap_or_default();
        let mut fields = listing.split('\0');
        while let (Some(origin), Some(entry)) = (fields.next(), fields.next()) {
            let Some(file) = origin.strip_prefix("file:").map(Path::new) else { continue };
            others.push(file.to_owned());
            // A file that is included need not exist yet.
            if let Some((key, included)) = entry.split_once('\n')
                && key.starts_with("include")
                && key.ends_with(".path")
                && let Some(folder) = file.parent()
            {
                others.extend(included_file(folder, included, env));
            }
        }
        others.dedup();
        let resolve = |path: &PathBuf| links::resolve(workdir, path);
        Self { hooks: hooks.as_ref().and_then(resolve), others: others.iter().filter_map(resolve).collect() }
    }

    pub fn holds(&self, path: &Path) -> bool {
        self.hooks.iter().chain(&self.others).any(|control| path.starts_with(control))
    }
}

/// The file that `path` names in a config that lies in `folder`. `None` for one in another user's home or in git's own
/// installation, where no project lies.
fn included_file(folder: &Path, path: &str, env: &Env) -> Option<PathBuf> {
    if let Some(in_home) = path.strip_prefix("~/") {
        return Some(Path::new(env.get("HOME")?).join(in_home));
    }
    if path.starts_with('~') || path.starts_with("%(prefix)") { None } else { Some(folder.join(path)) }
}

/// The folders from `workdir` upwards that have a `.git`.
fn repository_roots(workdir: &Path) -> impl Iterator<Item = &Path> {
    workdir.ancestors().filter(|folder| folder.join(".git").symlink_metadata().is_ok())
}

/// What the cell with this `folder` must keep its commands from changing. `private` is given in one of lev's worktrees.
pub fn protections(workdir: &Path, folder: &Path, private: Option<&PrivateGit>, env: &Env) -> io::Result<Protections> {
    let marker = folder.join(BEGAN_WITHOUT_REPOSITORY);
    if repository_roots(workdir).next() != Some(workdir) {
        std::fs::write(&marker, "")?;
    }
    // Nothing in a repository that the run has made is the user's. The ones around it still are.
    let is_the_runs = |root: &Path| root == workdir && marker.exists();

    let project = private.map_or(workdir, PrivateGit::worktree_path);
    let mut protections = Protections::default();
    for root in repository_roots(workdir).filter(|root| !is_the_runs(root)) {
        let own_hooks = folder.join(format!("hooks-{}", root.components().count()));
        protect_repository(root, project, own_hooks, env, &mut protections)?;
    }
    if let Some(private) = private {
        private.add_to(&mut protections);
    }
    Ok(protections)
}

/// `project` is the folder that commands can write, and `own_hooks` the place for hooks of the run's own.
fn protect_repository(
    root: &Path,
    project: &Path,
    own_hooks: PathBuf,
    env: &Env,
    protections: &mut Protections,
) -> io::Result<()> {
    let dot_git = root.join(".git");
    if dot_git.is_symlink() && dot_git.starts_with(project) {
        let why = format!(
            "{} is a link, which a command could replace; make it a file that says `gitdir: PATH`",
            dot_git.display()
        );
        return Err(io::Error::other(why));
    }
    let GitControls { hooks, others } = GitControls::of(root, env);
    // Only a file that is there can be made read-only.
    for included in others.iter().filter(|path| path.starts_with(project) && !path.starts_with(&dot_git)) {
        if !included.exists() {
            std::fs::create_dir_all(included.parent().unwrap_or(project))?;
            std::fs::File::create_new(included)?.write_all(PLACEHOLDER.as_bytes())?;
        }
    }
    protections.visible.extend_from_slice(&others);
    protections.read_only.extend(others);
    protections.read_only.push(dot_git);
    protections.read_only.extend(submodule_entries(root, env));

    let Some(hooks) = hooks else { return Ok(()) };
    let is_guarded = protections.read_only.iter().any(|path| hooks.starts_with(path));
    let generated = if hooks.starts_with(project) && !is_guarded { generated_part(&hooks) } else { None };
    if generated.as_ref() != Some(&hooks) {
        protections.read_only.push(hooks);
    }
    if let Some(target) = generated {
        std::fs::create_dir_all(&target)?;
        copy_hooks(&target, &own_hooks)?;
        protections.private.push(PrivateFolder { source: own_hooks, target });
    }
    Ok(())
}

/// The part of a hooks folder that tools such as husky fill during an install. They fail if they cannot.
fn generated_part(hooks: &Path) -> Option<PathBuf> {
    let has_hooks = std::fs::read_dir(hooks).is_ok_and(|mut entries| entries.next().is_some());
    if !has_hooks || hooks.ends_with(".husky/_") {
        return Some(hooks.to_owned());
    }
    // Before version 9, husky has git run the project's own hooks, which read a script from here.
    let helpers = hooks.join("_");
    let can_be_folder = helpers.symlink_metadata().map_or(true, |found| found.is_dir());
    if hooks.ends_with(".husky") && can_be_folder { Some(helpers) } else { None }
}

/// Gives a run hooks of its own, unless it has them. They start as the user's, and an install can replace them.
pub(super) fn copy_hooks(hooks: &Path, copy: &Path) -> io::Result<()> {
    match std::fs::create_dir(copy) {
        // A command may have put links there since, so nothing more is written.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
        created => created?,
    }
    for entry in std::fs::read_dir(hooks).into_iter().flatten().flatten() {
        let target = copy.join(entry.file_name());
        // A link may lead to a hidden file, so it is followed only in the cell.
        let is_copied = entry.file_type()?.is_file() && std::fs::copy(entry.path(), &target).is_ok();
        if !is_copied {
            std::os::unix::fs::symlink(entry.path(), target)?;
        }
    }
    Ok(())
}

/// The `.git` of each submodule, or its whole folder if it has none yet. The user's git follows them to a config.
///
/// The index names them, since a command can change `.gitmodules`.
fn submodule_entries(root: &Path, env: &Env) -> Vec<PathBuf> {
    let query = ["-c", "core.fsmonitor=false", "ls-files", "--stage", "-z"];
    let listing = Git::plain(root, env).bytes(&query).unwrap_or_default();
    let mut entries = Vec::new();
    for line in listing.split(|byte| *byte == 0).filter(|line| line.starts_with(GITLINK_MODE.as_bytes())) {
        let Some((_, path)) = line.split_once_str("\t") else { continue };
        let folder = root.join(OsStr::from_bytes(path));
        // Git does not follow a link to a submodule either.
        if links::resolve(root, &folder).as_ref() != Some(&folder) || !folder.starts_with(root) || folder == root {
            continue;
        }
        if folder.join(".git").exists() {
            entries.extend(submodule_entries(&folder, env));
            entries.push(folder.join(".git"));
        } else {
            entries.push(folder);
        }
    }
    entries
}
