//! Merges a run's worktree into a branch. Everything here blocks on git.
//!
//! A [`Plan`] only adds objects to the repository. Carrying it out writes a note, updates the branch's checkout, and
//! moves the branch, in that order.
//!
//! Invariant: the note names the commit before the branch has it, so a repeat after a crash never merges twice.

mod checkout;
mod commits;
mod conflict;
mod filters;
mod inherited;
mod pushed;
mod snapshot;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use lev_protocol::text::excerpt;
use lev_protocol::{
    ChangedPath, ChangedPaths, Env, Error, ErrorCode, Home, Land, LandOutcome, Landed, RunId, Worktree,
};
use serde::{Deserialize, Serialize};

use super::index::{self, Changes};
use super::private::PrivateGit;
use super::submodules::Repository;
use super::worktree::git_in;
use super::{Git, checkouts, notes, removal};
use checkout::Overlap;
use commits::Commits;
use conflict::{Conflict, Merge};
pub use inherited::{note_users_files, users_files};
pub use pushed::{WorkSoFar, branch_has, land_pushed};
use snapshot::Snapshot;

/// The file in the worktree's git folder that holds an [`Intent`].
const INTENT_FILE: &str = "lev-landing.json";
/// How many paths an error names.
const NAMED_PATHS: usize = 5;
/// The worktree is removed once its files are commits, so those must outlast a power cut.
const DURABLE: &str = "'core.fsync=objects,reference' 'core.fsyncMethod=batch'";

/// The worktree that is to be landed.
pub struct Source {
    pub run: RunId,
    pub title: Option<String>,
    pub worktree: Worktree,
    /// The git folder of its sandbox, if it has had one.
    pub private: Option<PrivateGit>,
}

impl Source {
    pub fn new(home: &Home, run: RunId, title: Option<String>, worktree: Worktree) -> Self {
        Self { run, title, private: PrivateGit::of(home, &worktree), worktree }
    }
}

/// A merge that lev has begun to carry out.
#[derive(Serialize, Deserialize)]
struct Intent {
    branch: String,
    /// The commit that the branch is to get.
    commit: String,
    /// The worktree's files that it holds.
    tree: String,
}

/// The branch that takes the work.
struct Target {
    branch: String,
    tip: String,
    checkout: Option<Repository>,
}

/// What landing comes to.
enum Action {
    Nothing,
    /// The branch has the work since this commit.
    AlreadyMerged(String),
    /// The branch moves to this commit.
    Merge(String),
    Conflict(Conflict),
}

/// All that a landing would do, worked out from the repository as it is now.
pub struct Plan {
    source: Source,
    env: Env,
    target: Target,
    snapshot: Snapshot,
    /// A commit with all the files of the worktree.
    work: String,
    action: Action,
    /// What the merge changes on the branch.
    changes: Changes,
    overlap: Overlap,
    /// An earlier attempt may have updated some of the checkout's files.
    is_resumed: bool,
    warnings: Vec<String>,
}

fn refused(why: impl Into<String>, hint: impl Into<String>) -> Error {
    Error::new(ErrorCode::WrongState, why).with_hint(hint)
}

/// The error for a git command or a write that has failed.
fn failed(why: String) -> Error {
    Error::new(ErrorCode::Storage, why)
}

/// The first few of these paths, for an error.
fn named<'a>(paths: impl IntoIterator<Item = &'a Vec<u8>>) -> String {
    let mut paths = paths.into_iter();
    let name = |path: &Vec<u8>| excerpt(&String::from_utf8_lossy(path), 120);
    let names: Vec<_> = paths.by_ref().take(NAMED_PATHS).map(name).collect();
    match paths.count() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

/// A path as it must be typed in a shell.
fn shell_word(path: &Path) -> String {
    let path = path.to_string_lossy();
    shlex::try_quote(&path).unwrap_or(path.clone()).into_owned()
}

fn is_ancestor(git: &Git<'_>, ancestor: &str, commit: &str) -> bool {
    git.bytes(&["merge-base", "--is-ancestor", ancestor, commit]).is_ok()
}

fn tree_of(git: &Git<'_>, commit: &str) -> Result<String, Error> {
    git.text(&["rev-parse", "--verify", &format!("{commit}^{{tree}}")]).map_err(failed)
}

fn changes_between(git: &Git<'_>, old: &str, new: &str) -> Result<Changes, Error> {
    index::changes(git, &["diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new])
        .map_err(failed)
}

fn durable_git<'a>(worktree: &'a Worktree, env: &'a Env) -> Git<'a> {
    git_in(worktree, env).with("GIT_CONFIG_PARAMETERS", DURABLE)
}

impl Target {
    fn find(git: &Git<'_>, worktree: &Worktree, branch: Option<&String>, env: &Env) -> Result<Self, Error> {
        let name_it = "name a branch with --into";
        let Some(branch) = branch else {
            return Err(refused("lev knows of no branch that its worktree came from", name_it));
        };
        if *branch == worktree.branch {
            return Err(Error::new(ErrorCode::BadArgument, format!("{branch} is its own branch")).with_hint(name_it));
        }
        // Unlike `rev-parse`, this takes no expression such as `main~1`.
        let full_name = format!("refs/heads/{branch}");
        let Ok(tip) = git.text(&["show-ref", "--verify", "--hash", &full_name]) else {
            let message = format!("the repository has no branch `{}`", excerpt(branch, 80));
            return Err(Error::new(ErrorCode::BadArgument, message).with_hint("name one that it has with --into"));
        };
        if let Ok(real) = git.text(&["symbolic-ref", "--quiet", "--short", &full_name]) {
            return Err(refused(format!("{branch} only stands for {real}"), name_it));
        }

        let mut checkouts = checkouts::of_branch(worktree, &full_name, env).map_err(failed)?;
        if checkouts.iter().any(|checkout| checkout.git_dir == worktree.git_dir) {
            return Err(refused(format!("its worktree has {branch} checked out"), "name another branch with --into"));
        }
        if checkouts.len() > 1 {
            let hint = "switch all but one to other branches; `git worktree list` shows them";
            return Err(refused(format!("{branch} is checked out in several places"), hint));
        }
        Ok(Self { branch: branch.clone(), tip, checkout: checkouts.pop() })
    }

    fn full_name(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }
}

impl Plan {
    /// Works out the landing. It fails if that could not be carried out.
    pub fn new(source: Source, request: &Land) -> Result<Self, Error> {
        let env = &request.env;
        let worktree = source.worktree.clone();
        if !worktree.git_dir.is_dir() {
            let why = format!("its repository has no {} any more", worktree.git_dir.display());
            return Err(refused(why, format!("the files are still in {}", worktree.path.display())));
        }
        let git = durable_git(&worktree, env);
        let intent: Option<Intent> = notes::read(&worktree.git_dir.join(INTENT_FILE));
        let begun_on = intent.as_ref().map(|intent| &intent.branch);
        let branch = request.into.as_ref().or(begun_on).or(worktree.from_branch.as_ref());
        let target = Target::find(&git, &worktree, branch, env)?;
        let intent = intent.filter(|intent| intent.branch == target.branch);

        let snapshot = Snapshot::take(&git, &source, &target.tip, env)?;
        let commits = Commits::new(&git, &source, request);
        let work = commits.of_what_is_left(&snapshot, conflict::commit_to_replace(&worktree, &snapshot))?;
        let mut plan = Self {
            source,
            env: env.clone(),
            target,
            snapshot,
            work,
            action: Action::Nothing,
            changes: Changes::new(),
            overlap: Overlap::default(),
            is_resumed: intent.is_some(),
            warnings: Vec::new(),
        };
        plan.action = plan.choose_action(&git, &commits, intent, request)?;
        if let Action::Merge(commit) = &plan.action {
            plan.changes = changes_between(&git, &plan.target.tip, commit)?;
            plan.warnings = commits.warnings();
            plan.warnings.extend(plan.warning_of_base(&git, commit));
            plan.check_target()?;
        }
        if matches!(plan.action, Action::Merge(_) | Action::AlreadyMerged(_)) && plan.snapshot.left_out.is_none() {
            plan.warnings.extend(snapshot::warning_of_ignored_files(&git)?);
            let own_branch = format!("refs/heads/{}", worktree.branch);
            if git.bytes(&["show-ref", "--verify", &own_branch]).is_ok()
                && !is_ancestor(&git, &own_branch, &plan.snapshot.head)
            {
                plan.warnings.push(format!(
                    "the run has left its branch, so {} stays with commits that do not land",
                    worktree.branch
                ));
            }
        }
        Ok(plan)
    }

    fn choose_action(
        &self,
        git: &Git<'_>,
        commits: &Commits<'_>,
        intent: Option<Intent>,
        request: &Land,
    ) -> Result<Action, Error> {
        let Self { source, target, snapshot, work, .. } = self;
        if let Some(intent) = intent
            && intent.tree == snapshot.tree
            && is_ancestor(git, &intent.commit, &target.tip)
        {
            return Ok(Action::AlreadyMerged(intent.commit));
        }
        if let Some(unresolved) = Conflict::left_in(git, &source.worktree, snapshot)? {
            return Ok(Action::Conflict(unresolved));
        }
        if snapshot.tree == tree_of(git, &source.worktree.base)? {
            return Ok(Action::Nothing);
        }

        let is_fast_forward = is_ancestor(git, &target.tip, work);
        let own_start = self.start_of_own_changes(git, request);
        let merge = match &own_start {
            Some(start) => {
                let tip = commits.on_top_of(start, &tree_of(git, &target.tip)?)?;
                conflict::merge(git, &Target { branch: target.branch.clone(), tip, checkout: None }, work)?
            }
            None if is_fast_forward => Merge::Clean(snapshot.tree.clone()),
            None => conflict::merge(git, target, work)?,
        };
        let tree = match merge {
            Merge::Clean(tree) => tree,
            Merge::Conflict(conflict) => return Ok(Action::Conflict(conflict)),
        };
        if tree == tree_of(git, &target.tip)? {
            return Ok(Action::AlreadyMerged(target.tip.clone()));
        }
        Ok(Action::Merge(if request.squash || own_start.is_some() || snapshot.has_committed_users_files {
            let base = &source.worktree.base;
            commits.squashed(&tree, target, [base, own_start.as_ref().unwrap_or(base)], snapshot)?
        } else if is_fast_forward {
            work.clone()
        } else {
            commits.merged(&tree, target, work)?
        }))
    }

    /// The commit from which only the run's changes are to be taken, if its work rests on commits that the branch
    /// lacks. A branch that has been reset or rebased must not get those back, nor may a squash hide them.
    fn start_of_own_changes(&self, git: &Git<'_>, request: &Land) -> Option<String> {
        if request.into.is_some() && !request.squash {
            return None;
        }
        let worktree = &self.source.worktree;
        let mut starts: Vec<_> =
            [Some(worktree.base.clone()), conflict::merged_tip(worktree)].into_iter().flatten().collect();
        starts.retain(|start| is_ancestor(git, start, &self.work));
        if starts.iter().all(|start| is_ancestor(git, start, &self.target.tip)) { None } else { starts.pop() }
    }

    /// Says what becomes of the commit where the run began, if the branch lacks it. `commit` is the branch's new one.
    fn warning_of_base(&self, git: &Git<'_>, commit: &str) -> Option<String> {
        let base = &self.source.worktree.base;
        if is_ancestor(git, base, &self.target.tip) || !is_ancestor(git, base, &self.work) {
            return None;
        }
        let fate = if is_ancestor(git, base, commit) { "that too" } else { "only the run's changes, as one commit" };
        Some(format!("{} lacks {base:.10}, where the run began, and gets {fate}", self.target.branch))
    }

    /// Fails if the merge would touch uncommitted work in the branch's checkout, or needs a filter there.
    fn check_target(&mut self) -> Result<(), Error> {
        let Self { source, target, .. } = self;
        let Some(place) = &target.checkout else { return Ok(()) };
        let folder = place.work_tree.display();
        if let Some(operation) = checkouts::unfinished_operation(&place.git_dir) {
            let why = format!("{folder} is in the middle of a {operation} on {}", target.branch);
            return Err(refused(why, "finish or abort that first"));
        }
        self.warnings.extend(filters::check_checkout(place, &self.changes, &source.worktree, &self.env)?);

        self.overlap = checkout::overlap(place, &target.tip, &self.changes, self.is_resumed, &self.env)?;
        if !self.overlap.work.is_empty() {
            let why = format!("it would overwrite uncommitted work in {folder}: {}", named(&self.overlap.work));
            return Err(refused(why, "commit, stash or move that first; nothing has changed"));
        }
        Ok(())
    }

    /// The folder whose files the merge updates.
    pub fn checkout(&self) -> Option<&Path> {
        self.target.checkout.as_ref().map(|checkout| checkout.work_tree.as_path())
    }

    /// What carrying it out does.
    pub fn preview(&self) -> Landed {
        let (outcome, commit) = match &self.action {
            Action::Nothing => (LandOutcome::NoChanges, None),
            Action::AlreadyMerged(commit) => (LandOutcome::AlreadyMerged, Some(commit.clone())),
            Action::Merge(_) => (LandOutcome::Merged, None),
            Action::Conflict(_) => (LandOutcome::Conflict, None),
        };
        let changed = |(path, change): (&Vec<u8>, &index::Change)| ChangedPath {
            path: String::from_utf8_lossy(path).into_owned(),
            change: change.kind(),
        };
        Landed {
            run_id: self.source.run.clone(),
            outcome,
            branch: self.target.branch.clone(),
            commit,
            changes: self.changes.iter().map(changed).collect::<ChangedPaths>(),
            conflicts: if let Action::Conflict(conflict) = &self.action { conflict.words() } else { Vec::new() },
            instructions: None,
            kept_because: self.snapshot.left_out.clone(),
            stamp: format!("{:.16}{:.16}{:.16}", self.target.tip, self.snapshot.head, self.snapshot.tree),
            warnings: self.warnings.clone(),
        }
    }

    fn intent_file(&self) -> PathBuf {
        self.source.worktree.git_dir.join(INTENT_FILE)
    }

    /// Moves the branch, and its checkout with it. Returns the commit with which the branch has the work, if any.
    pub fn merge(&self) -> Result<Option<String>, Error> {
        let commit = match &self.action {
            Action::Merge(commit) => commit,
            Action::AlreadyMerged(commit) => return Ok(Some(commit.clone())),
            Action::Nothing | Action::Conflict(_) => return Ok(None),
        };
        let Self { target, env, .. } = self;
        let intent = Intent { branch: target.branch.clone(), commit: commit.clone(), tree: self.snapshot.tree.clone() };
        notes::write(&self.intent_file(), &intent).map_err(failed)?;

        if let Err(error) = self.move_branch(commit) {
            let has_written = |place| checkout::has_any_of(place, &self.changes, env);
            if !target.checkout.as_ref().is_some_and(has_written) {
                let _ = std::fs::remove_file(self.intent_file());
            }
            return Err(error.with_hint("see to that, and land it again"));
        }
        Ok(Some(commit.clone()))
    }

    /// The files go first: were the branch ahead of them, the user's next commit would take the work back.
    fn move_branch(&self, commit: &str) -> Result<(), Error> {
        let Self { source, target, env, .. } = self;
        let git = match &target.checkout {
            Some(place) => place.git(env).with("GIT_CONFIG_PARAMETERS", DURABLE),
            None => durable_git(&source.worktree, env),
        };
        if let Some(place) = &target.checkout {
            if self.is_resumed {
                checkout::stage_what_has_arrived(place, &self.changes, env)?;
            }
            checkout::restore_pointers(&git, &self.overlap.filled_in_pointers)?;
            checkout::move_files(&git, &target.tip, commit)?;
        }

        let reason = format!("lev land {}", source.run);
        let Err(why) = git.bytes(&["update-ref", "-m", &reason, &target.full_name(), commit, &target.tip]) else {
            return Ok(());
        };
        // If the branch has moved meanwhile, its new commit may hold these very files.
        let has_stayed = git.text(&["rev-parse", "--verify", &target.full_name()]).is_ok_and(|tip| tip == target.tip);
        if has_stayed && target.checkout.is_some() {
            checkout::move_files(&git, commit, &target.tip)?;
        }
        Err(failed(format!("git cannot move {}: {why}", target.branch)))
    }

    /// After the merge, removes the worktree and its branch. One that holds more than was merged gets its commit and
    /// stays.
    pub fn clean_up(&self) -> Result<(), Error> {
        let Self { source, snapshot, env, .. } = self;
        let git = git_in(&source.worktree, env);
        if snapshot.left_out.is_some() {
            return self.commit_in_worktree(&git);
        }
        // If the run has left its branch, that may hold commits which were not merged.
        let tip = git.text(&["rev-parse", "--verify", "--quiet", &format!("refs/heads/{}", source.worktree.branch)]);
        let merged_tip = tip.ok().filter(|tip| is_ancestor(&git, tip, &snapshot.head));
        removal::remove(&source.worktree, merged_tip, env).map_err(failed)
    }

    /// Moves the worktree's branch and index to the commit of all its files.
    fn commit_in_worktree(&self, git: &Git<'_>) -> Result<(), Error> {
        if self.work != self.snapshot.head {
            git.bytes(&["reset", "--quiet", &self.work, "--"]).map_err(failed)?;
        }
        Ok(())
    }

    /// Puts the conflict, if there is one, in the worktree's files. Returns the message that asks the run to resolve
    /// it.
    pub fn put_conflict_in_worktree(&self, request: &Land) -> Result<Option<String>, Error> {
        let Action::Conflict(conflict) = &self.action else { return Ok(None) };
        let Self { source, target, work, env, .. } = self;
        if let Some(tree) = conflict.marked_tree() {
            let git = durable_git(&source.worktree, env);
            let marked = Commits::new(&git, source, request).merged(tree, target, work)?;
            self.commit_in_worktree(&git)?;
            conflict.note(&source.worktree, &marked, &target.tip)?;
            inherited::clear_away(&source.worktree, &changes_between(&git, work, &marked)?).map_err(failed)?;
            checkout::move_files(&git, work, &marked)?;
            git.bytes(&["update-ref", "-m", "lev: a conflict to resolve", "HEAD", &marked, work]).map_err(failed)?;
        }
        Ok(Some(conflict.instructions(&target.branch, &source.worktree)))
    }
}
