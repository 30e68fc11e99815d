//! Makes the commits of a landing. None of them is on a branch yet.

use std::cell::Cell;

use lev_protocol::text::inert;
use lev_protocol::{Error, Land, RunId};

use super::snapshot::Snapshot;
use super::{Source, Target, failed, is_ancestor, tree_of};
use crate::git::Git;

/// The name and the address on a commit if the user has none.
const NO_IDENTITY: [(&str, &str); 2] = [("NAME", "lev"), ("EMAIL", "lev@localhost")];

/// Makes commits in the user's name, about one run.
pub(super) struct Commits<'a> {
    git: Git<'a>,
    run: RunId,
    own_branch: String,
    /// The user's message, or else the run's title.
    summary: String,
    lacks_identity: bool,
    has_made_any: Cell<bool>,
}

impl<'a> Commits<'a> {
    pub fn new(git: &Git<'a>, source: &Source, request: &Land) -> Self {
        let mut git = git.clone();
        let mut lacks_identity = false;
        for role in ["AUTHOR", "COMMITTER"] {
            for (part, _) in NO_IDENTITY {
                let variable = format!("GIT_{role}_{part}");
                if let Some(value) = request.env.get(&variable) {
                    git = git.with(&variable, value);
                }
            }
            if git.bytes(&["var", &format!("GIT_{role}_IDENT")]).is_err() {
                lacks_identity = true;
                for (part, value) in NO_IDENTITY {
                    git = git.with(&format!("GIT_{role}_{part}"), value);
                }
            }
        }

        let given = [&request.message, &source.title].into_iter().flatten().find(|text| !text.trim().is_empty());
        let summary = given.cloned().unwrap_or_else(|| format!("Work of run {}", source.run));
        Self {
            git,
            run: source.run.clone(),
            own_branch: source.worktree.branch.clone(),
            summary: inert(summary.replace("\r\n", "\n").trim()).into_owned(),
            lacks_identity,
            has_made_any: Cell::new(false),
        }
    }

    fn commit(&self, tree: &str, parents: &[&str], message: &str) -> Result<String, Error> {
        let message = format!("{message}\n\nLev-Run: {}\n", self.run);
        let mut arguments = vec!["commit-tree", "--no-gpg-sign", tree];
        arguments.extend(parents.iter().flat_map(|parent| ["-p", parent]));
        let id = self.git.bytes_from(&arguments, message.as_bytes()).map_err(failed)?;
        self.has_made_any.set(true);
        Ok(String::from_utf8_lossy(&id).trim_end().to_owned())
    }

    /// A commit with all the worktree's files. It follows the worktree's own, or takes the place of `replaced`.
    pub fn of_what_is_left(&self, snapshot: &Snapshot, replaced: Option<&str>) -> Result<String, Error> {
        if snapshot.tree == tree_of(&self.git, &snapshot.head)? {
            return Ok(snapshot.head.clone());
        }
        let Some(replaced) = replaced else { return self.commit(&snapshot.tree, &[&snapshot.head], &self.summary) };
        let parents = self.git.text(&["rev-parse", &format!("{replaced}^@")]).map_err(failed)?;
        self.commit(&snapshot.tree, &parents.lines().collect::<Vec<_>>(), &self.merge_message())
    }

    /// A commit with all the worktree's files, which follows both its own commits and the `previous` such commit.
    pub fn following(&self, snapshot: &Snapshot, previous: Option<&str>) -> Result<String, Error> {
        let Some(previous) = previous.filter(|previous| !is_ancestor(&self.git, previous, &snapshot.head)) else {
            return self.of_what_is_left(snapshot, None);
        };
        if !is_ancestor(&self.git, &snapshot.head, previous) {
            return self.commit(&snapshot.tree, &[previous, &snapshot.head], &self.summary);
        }
        if snapshot.tree == tree_of(&self.git, previous)? {
            return Ok(previous.to_owned());
        }
        self.commit(&snapshot.tree, &[previous], &self.summary)
    }

    fn merge_message(&self) -> String {
        format!("Merge branch '{}'\n\n{}", self.own_branch, self.summary)
    }

    pub fn merged(&self, tree: &str, target: &Target, work: &str) -> Result<String, Error> {
        self.commit(tree, &[&target.tip, work], &self.merge_message())
    }

    /// A commit that is only there to be merged, so that the merge starts from `parent`.
    pub fn on_top_of(&self, parent: &str, tree: &str) -> Result<String, Error> {
        self.commit(tree, &[parent], &self.summary)
    }

    /// One commit for all the work. Its message lists the run's own commits, which are those after both `starts`.
    pub fn squashed(
        &self,
        tree: &str,
        target: &Target,
        starts: [&str; 2],
        snapshot: &Snapshot,
    ) -> Result<String, Error> {
        let range = format!("{}..{}", target.tip, snapshot.head);
        let list = [
            "rev-list",
            "--reverse",
            "--no-merges",
            "--no-commit-header",
            "--format=* %s",
            &range,
            "--not",
            starts[0],
            starts[1],
            "--",
        ];
        let subjects = self.git.text(&list).map_err(failed)?;
        self.commit(tree, &[&target.tip], format!("{}\n\n{}", self.summary, inert(&subjects)).trim_end())
    }

    /// How the commits so far differ from those that the user's own git would make.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if !self.has_made_any.get() {
            return warnings;
        }
        if self.lacks_identity {
            warnings.push("git has no user.name and user.email here, so lev commits as lev <lev@localhost>".into());
        }
        if self.git.text(&["config", "--type=bool", "commit.gpgSign"]).is_ok_and(|signs| signs == "true") {
            warnings.push("lev runs no signing program, so its commits are not signed".into());
        }
        warnings
    }
}
