//! Runs git for lev's own ends.
//!
//! Invariant: the caller's `GIT_` variables cannot point it at another repository, it is no project's own
//! `git`, and it starts no program that a config names. A run or a clone may have written any of these.

mod checkouts;
pub mod controls;
mod includes;
mod index;
pub mod landing;
pub mod notes;
pub mod private;
pub mod remote;
pub mod removal;
mod submodules;
pub mod worktree;
pub mod worktree_diff;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use lev_core::GitStatus;
use lev_process::links;
use lev_protocol::text::excerpt;
use lev_protocol::{Env, Worktree};

/// The `GIT_` variables that are passed on. They name config files, which the user may have moved.
const PASSED: [&str; 3] = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];
/// The settings that keep git from starting other programs.
const INERT_CONFIG: [(&str, &str); 6] = [
    ("core.hooksPath", "/dev/null"),
    ("core.fsmonitor", "false"),
    ("submodule.recurse", "false"),
    ("diff.submodule", "short"),
    ("maintenance.auto", "false"),
    // A clone can bring a bare repository along, config and all.
    ("safe.bareRepository", "explicit"),
];
/// A fetch of a missing object would run the config's transport and credential helpers.
const NO_FETCH: [(&str, &str); 2] = [("GIT_NO_LAZY_FETCH", "1"), ("GIT_ALLOW_PROTOCOL", "none")];
/// What takes the place of each merge driver that a config names: git's own merge of lines.
const PLAIN_MERGE: &str = "git merge-file -L lev-ours -L lev-base -L lev-theirs %A %O %B || exit 1";
/// The commands with which lev has git write the user's files.
const WRITES_FILES: [&str; 2] = ["read-tree", "checkout-index"];
/// How much of git's status goes into a prompt.
const MAX_STATUS_BYTES: usize = 600;

/// How git is to be run: in which folder, and with which variables.
#[derive(Clone)]
pub(crate) struct Git<'a> {
    folder: &'a Path,
    env: &'a Env,
    variables: Vec<(String, OsString)>,
}

/// The variables with which a command's `git` in this folder starts no hook, filter or file monitor. It blocks on git.
pub fn inert_variables(folder: &Path, env: &Env) -> Vec<(String, String)> {
    Git::plain(folder, env).inert_variables()
}

/// Whether `path` or a folder above it has a `.git`.
pub(crate) fn is_in_repository(path: &Path) -> bool {
    path.ancestors().any(|folder| folder.join(".git").exists())
}

/// The branch, and the first of the changes below `workdir`. It blocks on git.
pub fn status(workdir: &Path, worktree: Option<&Worktree>, env: &Env) -> GitStatus {
    let git = match worktree {
        Some(worktree) => Git { folder: workdir, ..worktree::git_in(worktree, env) },
        None if is_in_repository(workdir) => Git::plain(workdir, env).inert(),
        None => return GitStatus::NoRepository,
    };
    let settings = ["--no-optional-locks", "-c", "core.quotePath=false", "-c", "color.status=false"];
    // Git would look into a submodule with that repository's own config, and so with its filters.
    let command = ["status", "--short", "--branch", "--no-ahead-behind", "--ignore-submodules=dirty", "--", "."];
    let Ok(status) = git.text(&[&settings[..], &command].concat()) else { return GitStatus::Unknown };

    let mut lines = Vec::new();
    let mut bytes = 0;
    for line in status.lines() {
        bytes += line.len() + 1;
        if bytes > MAX_STATUS_BYTES {
            break;
        }
        lines.push(line.to_owned());
    }
    let left_out = status.lines().count() - lines.len();
    if left_out > 0 {
        lines.push(format!("… and {left_out} more"));
    }
    GitStatus::Short(lines.join("\n"))
}

/// The files below `folder` that git tracks although a rule would ignore them. It blocks on git.
pub fn tracked_though_ignored(folder: &Path, worktree: Option<&Worktree>, env: &Env) -> Vec<PathBuf> {
    let git = match worktree {
        Some(worktree) => worktree::git_in(worktree, env),
        None if is_in_repository(folder) => Git::plain(folder, env).inert(),
        None => return Vec::new(),
    };
    let listed = git.paths(&["ls-files", "--cached", "--ignored", "--exclude-standard", "-z"]).unwrap_or_default();
    listed.iter().map(|path| folder.join(OsStr::from_bytes(path))).collect()
}

/// The commit that was checked out just before a Unix time, by the reflog. It blocks on git.
pub fn head_before(workdir: &Path, seconds: i64, env: &Env) -> Option<String> {
    // The reflog counts whole seconds, and a commit that is too old is the harmless mistake.
    let revision = format!("HEAD@{{{}}}", seconds - 1);
    Git::plain(workdir, env).inert().text(&["rev-parse", "--verify", "--quiet", &revision]).ok()
}

/// The variables with which a command's `git` starts no hook or file monitor, fetches nothing and refreshes no index.
pub(crate) fn harmless_variables() -> Vec<(String, String)> {
    let config = INERT_CONFIG.map(|(key, value)| (key.to_owned(), value));
    let mut variables = config_variables(config.len().to_string(), config.into());
    variables.push(("GIT_OPTIONAL_LOCKS".into(), "0".into()));
    variables
}

fn config_variables(count: String, config: Vec<(String, &str)>) -> Vec<(String, String)> {
    let mut variables = vec![("GIT_CONFIG_COUNT".to_owned(), count)];
    for (number, (key, value)) in config.into_iter().enumerate() {
        variables.push((format!("GIT_CONFIG_KEY_{number}"), key));
        variables.push((format!("GIT_CONFIG_VALUE_{number}"), value.to_owned()));
    }
    variables.extend(NO_FETCH.map(|(name, value)| (name.to_owned(), value.to_owned())));
    variables
}

/// The subsections of `section` that these keys name.
fn subsections_in(keys: &str, section: &str) -> BTreeSet<String> {
    let name = |key: &str| {
        let (subsection, _setting) = key.strip_prefix(section)?.strip_prefix('.')?.rsplit_once('.')?;
        Some(subsection.to_owned())
    };
    keys.split('\0').filter_map(name).collect()
}

impl<'a> Git<'a> {
    /// Git with the config as it is. Use it only to ask about the config, which runs nothing.
    pub fn plain(folder: &'a Path, env: &'a Env) -> Self {
        Self { folder, env, variables: Vec::new() }
    }

    /// An inert git for this work tree and this git folder, whatever a `.git` file says.
    fn pinned(work_tree: &'a Path, git_dir: &Path, env: &'a Env) -> Self {
        Self::plain(work_tree, env).with("GIT_DIR", git_dir).with("GIT_WORK_TREE", work_tree).inert()
    }

    /// Turns off the hooks, filters, merge drivers and file monitor of the repository that it points at by now.
    #[must_use]
    pub fn inert(mut self) -> Self {
        let variables = self.inert_variables();
        self.variables.extend(variables.into_iter().map(|(name, value)| (name, value.into())));
        self
    }

    #[must_use]
    pub fn with(mut self, variable: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((variable.to_owned(), value.as_ref().to_owned()));
        self
    }

    /// The same git, no longer inert. Use it only to ask about the config.
    fn with_real_config(&self) -> Self {
        let mut git = self.clone();
        git.variables.retain(|(name, _)| !name.starts_with("GIT_CONFIG_"));
        git
    }

    /// The names of the config's subsections in `section`, such as `lfs` for `filter`.
    pub fn subsections(&self, section: &str) -> BTreeSet<String> {
        subsections_in(&self.config_keys(section), section)
    }

    /// The config's keys in the sections that this regular expression matches, each ended by a zero byte.
    fn config_keys(&self, sections: &str) -> String {
        let pattern = format!("^({sections})\\.");
        let keys = self.bytes(&["config", "--null", "--name-only", "--get-regexp", &pattern]).unwrap_or_default();
        String::from_utf8_lossy(&keys).into_owned()
    }

    fn inert_variables(&self) -> Vec<(String, String)> {
        let mut config: Vec<(String, &str)> = INERT_CONFIG.map(|(key, value)| (key.to_owned(), value)).into();
        let keys = self.config_keys("filter|hook|merge");
        for filter in subsections_in(&keys, "filter") {
            config.extend(["clean", "smudge", "process"].map(|key| (format!("filter.{filter}.{key}"), "")));
            config.push((format!("filter.{filter}.required"), "false"));
        }
        for hook in subsections_in(&keys, "hook") {
            config.push((format!("hook.{hook}.enabled"), "false"));
        }
        for driver in subsections_in(&keys, "merge") {
            config.push((format!("merge.{driver}.driver"), PLAIN_MERGE));
        }
        // A filter whose name is not UTF-8 cannot be named here. With a count that is no number, git does nothing.
        let can_name_all = !keys.contains('\u{fffd}');
        let count = if can_name_all { config.len().to_string() } else { "a filter's name is not UTF-8".into() };
        config_variables(count, config)
    }

    /// Runs git, and gives its standard output or what went wrong.
    pub fn bytes(&self, arguments: &[&str]) -> Result<Vec<u8>, String> {
        self.bytes_with_input(arguments, Stdio::null())
    }

    /// The paths that git lists, each ended by a zero byte.
    fn paths(&self, arguments: &[&str]) -> Result<Vec<Vec<u8>>, String> {
        let listing = self.bytes(arguments)?;
        Ok(listing.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(<[u8]>::to_vec).collect())
    }

    /// Runs git with these paths as its input, each ended by a zero byte. With no paths, it is not run.
    fn with_paths(&self, arguments: &[&str], paths: &[impl AsRef<[u8]>]) -> Result<Vec<u8>, String> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let input: Vec<_> = paths.iter().flat_map(|path| [path.as_ref(), b"\0"]).collect();
        self.bytes_from(arguments, &input.concat())
    }

    /// Runs git with this input.
    fn bytes_from(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>, String> {
        let write_input = || {
            let mut file = tempfile::tempfile()?;
            file.write_all(input)?;
            file.rewind()?;
            Ok(file)
        };
        let file = write_input().map_err(|error: std::io::Error| format!("cannot write a temporary file: {error}"))?;
        self.bytes_with_input(arguments, file.into())
    }

    pub fn bytes_with_input(&self, arguments: &[&str], input: Stdio) -> Result<Vec<u8>, String> {
        let output = self.run(arguments, input)?;
        if output.status.success() { Ok(output.stdout) } else { Err(Self::complaint(&output)) }
    }

    /// Runs git, for a caller to whom its exit status means more than failure.
    fn output(&self, arguments: &[&str]) -> Result<Output, String> {
        self.run(arguments, Stdio::null())
    }

    /// What git has said went wrong.
    fn complaint(output: &Output) -> String {
        let said = String::from_utf8_lossy(&output.stderr);
        excerpt(said.lines().find_map(|line| line.strip_prefix("fatal: ")).unwrap_or(&said), 300)
    }

    fn run(&self, arguments: &[&str], input: Stdio) -> Result<Output, String> {
        self.command(arguments).stdin(input).output().map_err(|error| format!("cannot run git: {error}"))
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let inherited =
            self.env.0.iter().filter(|(name, _)| !name.starts_with("GIT_") || PASSED.contains(&name.as_str()));
        let mut command = Command::new("git");
        // The daemon's own umask is that of whoever started it, and only a new process can be given another.
        if let Some(mask) = self.env.umask()
            && arguments.first().is_some_and(|name| WRITES_FILES.contains(name))
        {
            command = Command::new("/bin/sh");
            command.args(["-c", r#"umask "$0" && exec git "$@""#, &format!("{mask:o}")]);
        }
        command.env_clear().envs(inherited).envs(self.variables.iter().cloned()).current_dir(self.folder);
        if let Some(path) = self.env.get("PATH") {
            command.env("PATH", self.outside_projects(path));
        }
        command.args(arguments);
        command
    }

    /// A `PATH` without the folders of projects, such as `.venv/bin`, where a confined run can put a `git`.
    fn outside_projects(&self, path: &str) -> String {
        // A home folder may be a repository too, and no confined run works there.
        let home = self.env.get("HOME").and_then(|home| links::resolve(Path::new("/"), Path::new(home)));
        let is_project = |folder: &Path| {
            let may_be_workdir = folder.parent().is_some() && Some(folder) != home.as_deref();
            may_be_workdir && (folder == self.folder || folder.join(".git").exists())
        };
        let is_outside = |entry: &&str| {
            let program = Path::new(entry).join("git");
            let mut places = links::on_the_way(self.folder, &program);
            places.extend(links::resolve(self.folder, &program));
            program.is_absolute() && !places.iter().flat_map(|place| place.ancestors()).any(is_project)
        };
        let entries: Vec<_> = path.split(':').filter(is_outside).collect();
        // An empty one would stand for the current folder.
        if entries.is_empty() { "/dev/null".into() } else { entries.join(":") }
    }

    /// Like [`Self::bytes`], as text without the last line's end.
    pub fn text(&self, arguments: &[&str]) -> Result<String, String> {
        Ok(String::from_utf8_lossy(&self.bytes(arguments)?).trim_end_matches('\n').to_owned())
    }
}
