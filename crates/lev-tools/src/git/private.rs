//! The git folder that a confined run has for its worktree. Everything here blocks on git or on the disk.
//!
//! In the cell it takes the place of the worktree's real git folder. It has copies of the refs, and borrows the objects.
//! So the run can commit, stash, rebase and delete branches, and the real repository gets only its own branch.
//!
//! Invariant: git outside the cell never opens this folder. Commits leave it as a pack, which is checked as a fetch
//! from a stranger would be.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use lev_process::sandbox::cell::{PrivateFolder, Protections};
use lev_protocol::text::excerpt;
use lev_protocol::{Env, Home, Worktree};
use serde::{Deserialize, Serialize};

use super::controls::copy_hooks;
use super::remote::SHA256_DIGITS;
use super::worktree::{common_dir, copy_index, git_in};
use super::{Git, checkouts, index};

/// The file in the private folder that the cell writes the run's commits to.
const PACK: &str = "lev-export.pack";
const SPARSE_PATTERNS: &str = "info/sparse-checkout";
const TIP_MARK: &str = "tip=";
/// What is in a git folder while git has detached `HEAD` for its own ends.
const UNDER_WAY: [&str; 3] = ["rebase-merge", "rebase-apply", "BISECT_LOG"];
/// The file in the folder of a cell that names its worktree.
const WORKTREE_FILE: &str = "worktree.json";
const MAX_HEAD_BYTES: u64 = 1024;
const MAX_PACKED_REFS_BYTES: u64 = 64 << 20;

/// What tells whether files have changed: the inode, size and time of each.
pub type Fingerprint = Vec<Option<(u64, u64, i64, i64)>>;

/// What each ref points at, by its full name.
type Refs = BTreeMap<String, String>;

/// The private git folder of one worktree. Every run that works there shares it.
#[derive(Clone)]
pub struct PrivateGit {
    worktree: Worktree,
    /// The folder of the cell of the worktree's own run.
    cell_folder: PathBuf,
}

/// How far the two repositories have been brought in step.
#[derive(Serialize, Deserialize)]
pub struct SyncState {
    /// The real branch that takes the run's commits. It is the worktree's own until the user has moved that.
    branch: String,
    /// The commit that both last had there.
    tip: String,
    /// The real refs, as they were last copied.
    refs: Refs,
    /// The run's own branch when it was last looked at.
    exported: Fingerprint,
}

/// A line to run in the cell, with its input.
pub struct CellCommand {
    pub line: String,
    pub input: String,
}

impl PrivateGit {
    /// The git folder that the worktree has had in the sandbox, if it has had one.
    pub fn of(home: &Home, worktree: &Worktree) -> Option<Self> {
        Self::made_in(home.cells().join(worktree.path.file_name()?))
    }

    /// Its name in the folder of a cell.
    pub const FOLDER: &str = "git";

    pub fn new(worktree: Worktree, cell_folder: PathBuf) -> Self {
        Self { worktree, cell_folder }
    }

    /// The one that has been made in the folder of a cell. It is found even when its run has been deleted.
    pub fn made_in(cell_folder: PathBuf) -> Option<Self> {
        let worktree = serde_json::from_slice(&fs::read(cell_folder.join(WORKTREE_FILE)).ok()?).ok()?;
        Some(Self { worktree, cell_folder })
    }

    pub fn worktree_path(&self) -> &Path {
        &self.worktree.path
    }

    fn folder(&self) -> PathBuf {
        self.cell_folder.join(Self::FOLDER)
    }

    fn state_file(&self) -> PathBuf {
        self.cell_folder.join("git.json")
    }

    fn own_ref(&self) -> String {
        format!("refs/heads/{}", self.worktree.branch)
    }

    fn common_dir(&self) -> &Path {
        common_dir(&self.worktree)
    }

    fn real_git<'a>(&'a self, env: &'a Env) -> Git<'a> {
        git_in(&self.worktree, env)
    }

    pub(super) fn add_to(&self, protections: &mut Protections) {
        let git_dir = &self.worktree.git_dir;
        protections.private.push(PrivateFolder { source: self.folder(), target: git_dir.clone() });
        protections.read_only.push(git_dir.join(super::submodules::FOLDER));
        protections.visible.push(git_dir.clone());
    }

    /// The variables with which lev's own commands in the cell use this folder, and start no hook.
    pub fn variables(&self) -> Vec<(String, String)> {
        let mut variables = super::harmless_variables();
        variables.push(("GIT_DIR".into(), self.worktree.git_dir.display().to_string()));
        variables.push(("GIT_WORK_TREE".into(), self.worktree.path.display().to_string()));
        variables
    }

    /// Makes the folder, unless it has been made.
    pub fn create(&self, env: &Env) -> Result<(), String> {
        if self.state_file().exists() {
            return Ok(());
        }
        let mut refs = real_refs(&self.real_git(env))?;
        let tip = refs.remove(&self.own_ref()).unwrap_or_else(|| self.worktree.base.clone());
        let symbolic = symbolic_refs(&self.real_git(env))?;
        self.write_files(&refs, &symbolic, &tip)
            .map_err(|error| format!("cannot make the run's git folder: {error}"))?;
        self.save(&SyncState { branch: self.own_ref(), tip, refs, exported: self.private_fingerprint() })
    }

    fn write_files(&self, refs: &Refs, symbolic: &Refs, tip: &str) -> io::Result<()> {
        let folder = self.folder();
        let common = self.common_dir();
        // No cell has had it yet, or there would be a state.
        let _ = fs::remove_dir_all(&folder);
        for part in ["objects/info", "refs/heads", "info"] {
            fs::create_dir_all(folder.join(part))?;
        }
        fs::write(folder.join("objects/info/alternates"), format!("{}\n", quoted(&common.join("objects"))))?;
        fs::write(self.cell_folder.join(WORKTREE_FILE), serde_json::to_vec(&self.worktree)?)?;
        fs::write(folder.join("HEAD"), format!("ref: {}\n", self.own_ref()))?;
        fs::write(folder.join("config"), self.config(tip))?;
        let mut packed: String = refs.iter().map(|(name, commit)| format!("{commit} {name}\n")).collect();
        packed += &format!("{tip} {}\n", self.own_ref());
        fs::write(folder.join("packed-refs"), packed)?;
        for (name, target) in symbolic {
            let file = folder.join(name);
            fs::create_dir_all(file.parent().unwrap_or(&folder))?;
            fs::write(file, format!("ref: {target}\n"))?;
        }

        copy_hooks(&common.join("hooks"), &folder.join("hooks"))?;
        for shared in ["info/exclude", "info/attributes", "shallow"] {
            if common.join(shared).is_file() {
                fs::copy(common.join(shared), folder.join(shared))?;
            }
        }
        if self.worktree.git_dir.join(SPARSE_PATTERNS).is_file() {
            fs::copy(self.worktree.git_dir.join(SPARSE_PATTERNS), folder.join(SPARSE_PATTERNS))?;
        }
        for entry in fs::read_dir(&self.worktree.git_dir)?.flatten() {
            let name = entry.file_name();
            if name == "index" || name.to_string_lossy().starts_with("sharedindex.") {
                copy_index(&entry.path(), &folder.join(name))?;
            }
        }
        Ok(())
    }

    /// The real config, less what cannot work in the cell: it has no keys to sign with, no editor and no way to change
    /// a submodule, and ends a detached `gc`. The worktree's own config is mounted beside it, if there is one.
    fn config(&self, tip: &str) -> String {
        let format = if tip.len() == SHA256_DIGITS { "sha256" } else { "sha1" };
        format!(
            "[include]\n\tpath = {}\n\tpath = config.worktree\n\
             [core]\n\trepositoryformatversion = 1\n\tbare = false\n\tworktree = {}\n\tfsmonitor = false\n\
             \teditor = true\n\
             [submodule]\n\trecurse = false\n\
             [extensions]\n\tobjectformat = {format}\n\
             [commit]\n\tgpgsign = false\n[tag]\n\tgpgsign = false\n\
             [gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n",
            quoted(&self.common_dir().join("config")),
            quoted(&self.worktree.path)
        )
    }

    pub fn load(&self) -> Result<SyncState, String> {
        let read = || Ok::<_, io::Error>(serde_json::from_slice(&fs::read(self.state_file())?)?);
        read().map_err(|error| format!("cannot read {}: {error}", self.state_file().display()))
    }

    pub fn save(&self, state: &SyncState) -> Result<(), String> {
        let write = || {
            let draft = self.state_file().with_extension("new");
            fs::write(&draft, serde_json::to_vec(state)?)?;
            File::open(&draft)?.sync_all()?;
            fs::rename(draft, self.state_file())
        };
        write().map_err(|error: io::Error| format!("cannot write {}: {error}", self.state_file().display()))
    }

    /// It changes when the run's branch may have moved in the cell.
    pub fn private_fingerprint(&self) -> Fingerprint {
        fingerprint(&self.folder(), &[&self.own_ref(), "packed-refs", "reftable/tables.list"])
    }

    /// It changes when the real branch may have moved, and mostly when another has, or after a fetch.
    pub fn real_fingerprint(&self) -> Fingerprint {
        let names = [&self.own_ref(), "packed-refs", "reftable/tables.list", "refs/heads", "refs/tags", "FETCH_HEAD"];
        [fingerprint(self.common_dir(), &names), fingerprint(&self.worktree.git_dir, &["FETCH_HEAD"])].concat()
    }

    /// A warning, if the run has left its own branch.
    pub fn warning_of_other_branch(&self) -> Option<String> {
        let head = io::read_to_string(self.open("HEAD").ok()?.take(MAX_HEAD_BYTES)).ok()?;
        let own = &self.worktree.branch;
        let place = match head.trim().strip_prefix("ref: refs/heads/") {
            // With the reftable format, this file names no real branch.
            Some(branch) if branch == own || branch == ".invalid" => return None,
            Some(branch) => excerpt(branch, 80),
            None if UNDER_WAY.iter().any(|name| self.folder().join(name).exists()) => return None,
            None => "a detached HEAD".into(),
        };
        Some(format!("commits on {place} stay in the sandbox; only those on {own} are kept"))
    }

    /// Whether the run has stored anything in it, as a commit or a stash does.
    pub fn has_objects(&self) -> bool {
        let folders = fs::read_dir(self.folder().join("objects")).into_iter().flatten().flatten();
        let mut folders = folders.filter(|folder| folder.file_name() != "info");
        folders.any(|folder| fs::read_dir(folder.path()).is_ok_and(|mut files| files.next().is_some()))
    }

    /// The merge, rebase or the like that the run is in the middle of.
    pub(super) fn unfinished_operation(&self) -> Option<&'static str> {
        checkouts::unfinished_operation(&self.folder())
    }

    /// Names a stash or a branch whose commit the real repository lacks.
    pub(super) fn work_only_here(&self, env: &Env) -> Option<String> {
        let read = |name: &str, limit| io::read_to_string(self.open(name).ok()?.take(limit)).ok();
        let packed = read("packed-refs", MAX_PACKED_REFS_BYTES).unwrap_or_default();
        let packed = packed.lines().filter_map(|line| line.split_once(' '));
        let mut refs: Refs = packed.map(|(commit, name)| (name.to_owned(), commit.to_owned())).collect();
        let folder = self.folder();
        for entry in walkdir::WalkDir::new(folder.join("refs")).follow_root_links(false).into_iter().flatten() {
            let name = entry.path().strip_prefix(&folder).ok()?.to_string_lossy().into_owned();
            if let Some(commit) = read(&name, MAX_HEAD_BYTES) {
                refs.insert(name, commit.trim().to_owned());
            }
        }
        refs.retain(|name, commit| {
            let is_work = name == "refs/stash" || name.starts_with("refs/heads/");
            is_work && commit.len() == self.worktree.base.len() && commit.bytes().all(|byte| byte.is_ascii_hexdigit())
        });

        let commits: String = refs.values().map(|commit| format!("{commit}\n")).collect();
        let found = self.real_git(env).bytes_from(&["cat-file", "--batch-check"], commits.as_bytes()).ok()?;
        let found = String::from_utf8_lossy(&found);
        let (name, _) = refs.keys().zip(found.lines()).find(|(_, line)| line.ends_with(" missing"))?;
        let what = match name.strip_prefix("refs/heads/") {
            Some(branch) => format!("a commit on {}", excerpt(branch, 80)),
            None => "a stash".into(),
        };
        Some(format!("{what} is only in the sandbox's git folder, {}", folder.display()))
    }

    /// The command that prints the run's tip and packs its new commits, if its branch may have moved. Its output goes
    /// to [`Self::import`].
    pub fn export_command(&self, state: &mut SyncState) -> Option<CellCommand> {
        let fingerprint = self.private_fingerprint();
        if std::mem::replace(&mut state.exported, fingerprint) == state.exported {
            return None;
        }
        let line = format!(
            r#"tip=$(git rev-parse --quiet --verify '{}^{{commit}}') || exit 0
rm -f "$GIT_DIR/{PACK}" && printf '%s\n^%s\n' "$tip" {} | git pack-objects --quiet --revs --local --stdout >"$GIT_DIR/{PACK}" && echo "{TIP_MARK}$tip""#,
            self.own_ref(),
            state.tip
        );
        Some(CellCommand { line, input: String::new() })
    }

    /// Brings the exported commits into the real repository. Returns what the user should know of that.
    pub fn import(&self, state: &mut SyncState, printed: &str, env: &Env) -> Result<Vec<String>, String> {
        let is_commit_id =
            |tip: &&str| tip.len() == state.tip.len() && tip.bytes().all(|byte| byte.is_ascii_hexdigit());
        // There is no tip if the run has deleted its branch, and the real one then stays.
        let tip = printed.lines().find_map(|line| line.strip_prefix(TIP_MARK)).filter(is_commit_id);
        let Some(tip) = tip.filter(|tip| *tip != state.tip) else { return Ok(Vec::new()) };

        let git = self.real_git(env);
        git.bytes_with_input(&["unpack-objects", "-q", "--strict"], self.open(PACK)?.into())?;
        git.bytes(&["rev-list", "--quiet", "--objects", tip, "--not", "--all"])?;

        let refs = real_refs(&git)?;
        let mut notices = Vec::new();
        let mut old = refs.get(&state.branch).cloned().unwrap_or_default();
        if old != state.tip && old != tip {
            let mut spare_names = (2..).map(|number| format!("{}-{number}", self.own_ref()));
            let spare = spare_names.find(|name| !refs.contains_key(name)).unwrap_or_default();
            let [moved, new] = [&state.branch, &spare].map(|name| name.trim_start_matches("refs/heads/"));
            notices
                .push(format!("the branch {moved} was moved outside the sandbox, so the run's commits are on {new}"));
            state.branch = spare;
            old = String::new();
        }
        // The index comes first. If it is locked, the branch stays too, and both are tried again.
        if state.branch == self.own_ref() {
            notices.extend(index::follow(&git, &self.worktree.path, &state.tip, tip)?);
        }
        git.bytes(&["update-ref", "-m", "lev: commits from the sandbox", &state.branch, tip, &old])?;
        state.tip = tip.to_owned();
        Ok(notices)
    }

    /// Opens a file of the private folder. A command may have put a link or a pipe in its place.
    fn open(&self, name: &str) -> Result<File, String> {
        let flags = rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK;
        let file = File::options().read(true).custom_flags(flags.bits().cast_signed()).open(self.folder().join(name));
        match file.and_then(|file| Ok((file.metadata()?.is_file(), file))) {
            Ok((true, file)) => Ok(file),
            Ok((false, _)) => Err(format!("{name} is not a file")),
            Err(error) => Err(format!("cannot open {name}: {error}")),
        }
    }

    /// The command that copies the real refs which have changed, if any have. That includes the run's own branch, when
    /// the user has committed in the worktree and the run has not. Once it has run, save `state`.
    pub fn refresh_command(&self, state: &mut SyncState, env: &Env) -> Result<Option<CellCommand>, String> {
        let mut refs = real_refs(&self.real_git(env))?;
        let real_tip = refs.remove(&self.own_ref());
        let changed = refs.iter().filter(|(name, commit)| state.refs.get(*name) != Some(commit));
        let input: String = changed.map(|(name, commit)| format!("update {name} {commit}\n")).collect();
        state.refs = refs;

        // A ref of the run's own may stand in the way of a copy, which is the run's affair.
        let mut line = "git update-ref --stdin; true".to_owned();
        match real_tip {
            Some(tip) if state.branch == self.own_ref() && tip != state.tip => {
                line += &format!(" && git update-ref '{}' {tip} {} && git reset --quiet", self.own_ref(), state.tip);
                state.tip = tip;
            }
            Some(_) | None if input.is_empty() => return Ok(None),
            Some(_) | None => {}
        }
        Ok(Some(CellCommand { line, input }))
    }
}

fn fingerprint(folder: &Path, names: &[&str]) -> Fingerprint {
    let of = |name: &&str| {
        let file = folder.join(name).symlink_metadata().ok()?;
        Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
    };
    names.iter().map(of).collect()
}

/// The refs that name an object themselves.
fn real_refs(git: &Git<'_>) -> Result<Refs, String> {
    list_refs(git, "%(if)%(symref)%(then)%(else)%(refname) %(objectname)%(end)")
}

/// The refs that name another, as `origin/HEAD` names the default branch.
fn symbolic_refs(git: &Git<'_>) -> Result<Refs, String> {
    list_refs(git, "%(if)%(symref)%(then)%(refname) %(symref)%(end)")
}

/// The branches, tags and remote branches for which `format` gives two words. The stash is the user's own.
fn list_refs(git: &Git<'_>, format: &str) -> Result<Refs, String> {
    let listing = git.text(&["for-each-ref", "--format", format, "refs/heads", "refs/tags", "refs/remotes"])?;
    let pairs = listing.lines().filter_map(|line| line.split_once(' '));
    Ok(pairs.map(|(name, target)| (name.to_owned(), target.to_owned())).collect())
}

/// A path as git's config and its list of alternates take it.
fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.display().to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}
