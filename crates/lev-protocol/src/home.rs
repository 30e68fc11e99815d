//! Where lev keeps its files.

use std::path::{Path, PathBuf};

use crate::{Error, ErrorCode, RunId, check_name};

/// lev's folder, which belongs to one daemon. A fleet has one inside it, whose socket the fleet's hub serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home {
    path: PathBuf,
    fleet: Option<String>,
}

impl Home {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), fleet: None }
    }

    /// `$LEV_HOME`, else `~/.lev`.
    pub fn from_env() -> Result<Self, Error> {
        let no_home = || Error::new(ErrorCode::BadConfig, "cannot find a home folder").with_hint("set LEV_HOME");
        let path = match std::env::var_os("LEV_HOME") {
            Some(path) if !path.is_empty() => PathBuf::from(path),
            _ => std::env::home_dir().ok_or_else(no_home)?.join(".lev"),
        };
        std::path::absolute(path).map(Self::at).map_err(|_| no_home())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn fleets(&self) -> PathBuf {
        self.own().path.join("fleets")
    }

    /// The folder of the fleet that this machine knows by `name`.
    pub fn of_fleet(&self, name: &str) -> Result<Self, Error> {
        check_name("fleet", name)?;
        Ok(Self { path: self.fleets().join(name), fleet: Some(name.to_owned()) })
    }

    /// The name of the fleet whose folder this is.
    pub fn fleet(&self) -> Option<&str> {
        self.fleet.as_deref()
    }

    /// The home of this machine's own daemon.
    pub fn own(&self) -> Self {
        match (&self.fleet, self.path.ancestors().nth(2)) {
            (Some(_), Some(own)) => Self::at(own),
            _ => self.clone(),
        }
    }

    pub fn config(&self) -> PathBuf {
        self.own().path.join("config.toml")
    }

    pub fn agents(&self) -> PathBuf {
        self.own().path.join("agents")
    }

    /// Scripts that every agent can use.
    pub fn tools(&self) -> PathBuf {
        self.own().path.join("tools")
    }

    pub fn worktrees(&self) -> PathBuf {
        self.path().join("worktrees")
    }

    /// The repositories that this machine has fetched for its fleets.
    pub fn clones(&self) -> PathBuf {
        self.path.join("clones")
    }

    /// The folder of the clone that `path` lies in, with its objects and its checkouts.
    pub fn clone_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let clones = self.clones();
        path.ancestors().find(|folder| folder.parent() == Some(&clones))
    }

    /// The worktree that `path` lies in, if it is one of lev's.
    pub fn worktree_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let worktrees = self.worktrees();
        path.ancestors().find(|folder| folder.parent() == Some(&worktrees))
    }

    /// The commands and agents that are running, or whose results are not in the journal yet.
    pub fn jobs(&self) -> PathBuf {
        self.path.join("jobs")
    }

    pub fn has_jobs(&self) -> bool {
        std::fs::read_dir(self.jobs()).is_ok_and(|mut jobs| jobs.next().is_some())
    }

    pub fn cells(&self) -> PathBuf {
        self.path.join("cells")
    }

    /// The files of a run's sandbox: its `/tmp`, its caches and its git folder.
    pub fn cell(&self, run: &RunId) -> PathBuf {
        self.cells().join(run.as_str())
    }

    pub fn database(&self) -> PathBuf {
        self.path.join("world.db")
    }

    pub fn restore_points(&self) -> PathBuf {
        self.path().join("restore.db")
    }

    pub fn log(&self) -> PathBuf {
        self.path.join("daemon.log")
    }

    pub fn lock(&self) -> PathBuf {
        self.path.join("daemon.lock")
    }

    /// The socket, or a link to it when it had to be put elsewhere.
    pub fn socket(&self) -> PathBuf {
        self.path.join("control.sock")
    }

    /// The environments of unfinished runs.
    pub fn environments(&self) -> PathBuf {
        self.path.join("env")
    }

    /// The tokens of the user's logins to MCP servers.
    pub fn mcp_logins(&self) -> PathBuf {
        self.path.join("mcp-logins")
    }

    /// The web console's address, and the digests of its sign-in links and of the devices that are signed in.
    pub fn web(&self) -> PathBuf {
        self.path.join("web")
    }

    /// What was typed in chats, for the arrow keys to bring back.
    pub fn chat_history(&self) -> PathBuf {
        self.path.join("chat-history.jsonl")
    }

    /// For each project, whether its chats work in the sandbox.
    pub fn chat_projects(&self) -> PathBuf {
        self.path.join("chat-projects.json")
    }

    /// Locked while a person has the run's conversation open in its agent's own interface.
    pub fn takeover_lock(&self, run: &RunId) -> PathBuf {
        self.run(run).0.join("takeover.lock")
    }

    pub fn runs(&self) -> PathBuf {
        self.path.join("runs")
    }

    pub fn run(&self, run: &RunId) -> RunFolder {
        RunFolder(self.runs().join(run.as_str()))
    }
}

/// A run's folder under `runs/`.
#[derive(Clone, Debug)]
pub struct RunFolder(PathBuf);

impl RunFolder {
    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn meta(&self) -> PathBuf {
        self.0.join("meta.json")
    }

    pub fn final_output(&self) -> PathBuf {
        self.0.join("final_output")
    }

    pub fn stage(&self, index: usize) -> PathBuf {
        self.0.join("stages").join(index.to_string())
    }

    /// The model's replies.
    pub fn output_log(&self, stage: usize) -> PathBuf {
        self.stage(stage).join("output.log")
    }

    /// Everything that happened, for people to read.
    pub fn activity_log(&self, stage: usize) -> PathBuf {
        self.stage(stage).join("logs.log")
    }

    /// Copies of the files that came with an output.
    pub fn artifacts(&self) -> PathBuf {
        self.0.join("artifacts")
    }

    /// Whole tool results that were cut for the model.
    pub fn results(&self) -> PathBuf {
        self.0.join("results")
    }
}
