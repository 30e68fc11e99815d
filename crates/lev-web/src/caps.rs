//! Holds the runs that are started here to what the server's flags allow.

use std::path::{Path, PathBuf};

use lev_client::transcript::{MODES, mode_name};
use lev_protocol::{Budget, Env, Error, ErrorCode, RunMode, RunSummary, ScheduleTerms, Spawn};

use crate::html::words::limits;
use crate::overview::Overview;

/// The tag of a run that was started here.
const SOURCE_TAG: (&str, &str) = ("source", "web");

/// The server's flags.
pub struct Caps {
    /// What every run gets. Its agent, model and goal cannot be changed, its budget can only be lowered, and its `yolo`
    /// puts that mode on offer.
    pub template: Spawn,
    /// Runs start only in these. With none, they start in any project that has had a run, and in `start_folder`.
    pub folders: Vec<PathBuf>,
    pub start_folder: Option<PathBuf>,
}

/// The names that the form for a new run offers.
#[derive(Default)]
pub struct Choices {
    pub agents: Vec<String>,
    pub other_agents: Vec<String>,
    pub models: Vec<String>,
}

/// What a person asks of a new run.
#[derive(Default)]
pub struct Wishes {
    pub agent: Option<String>,
    pub via: Option<String>,
    pub model: Option<String>,
    pub mode: Option<RunMode>,
    pub goal: Option<String>,
    pub budget: Budget,
}

impl Caps {
    pub(crate) fn env(&self) -> Env {
        self.template.env.clone()
    }

    /// The folders in which a run can start, the last used first.
    pub(crate) fn projects(&self, overview: &Overview) -> Vec<PathBuf> {
        let mut projects = overview.projects();
        projects.retain(|project| self.check_folder(project).is_ok());
        let named = if self.folders.is_empty() { self.start_folder.as_slice() } else { &self.folders };
        for folder in named {
            if !projects.contains(folder) {
                projects.push(folder.clone());
            }
        }
        projects
    }

    pub(crate) fn check_folder(&self, folder: &Path) -> Result<(), Error> {
        let real = folder.canonicalize().map_err(|error| {
            Error::new(ErrorCode::BadArgument, format!("cannot work in {}: {error}", folder.display()))
        })?;
        if self.folders.is_empty() || self.folders.iter().any(|allowed| real.starts_with(allowed)) {
            return Ok(());
        }
        Err(capped(format!("this console starts no run in {}", folder.display()), "--workdir"))
    }

    pub(crate) fn modes(&self) -> Vec<RunMode> {
        let is_offered = |mode: &RunMode| match mode {
            RunMode::Ask | RunMode::Plan => true,
            RunMode::Auto => self.template.sandbox != Some(false),
            RunMode::Yolo => self.template.yolo,
        };
        MODES.into_iter().filter(is_offered).collect()
    }

    /// The agent that every run gets, if the flags name one.
    pub(crate) fn fixed_agent(&self) -> Option<&str> {
        self.template.agent.as_deref().or(self.template.via.as_deref())
    }

    /// A spawn with no task yet.
    pub(crate) fn spawn(&self, workdir: PathBuf, wishes: Wishes) -> Result<Spawn, Error> {
        self.check_folder(&workdir)?;
        let mut spawn = self.plain_spawn(workdir);
        if wishes.agent.is_some() || wishes.via.is_some() {
            if let Some(fixed) = self.fixed_agent() {
                return Err(capped(format!("this console starts only {fixed}"), "--agent"));
            }
            spawn.agent = wishes.agent;
            spawn.via = wishes.via;
        }
        if wishes.model.as_deref().is_some_and(|model| model.starts_with("replay/")) {
            return Err(capped("a recording is read from a file, which a form cannot name".into(), "--model"));
        }
        spawn.model = fixed_or(spawn.model, wishes.model, "model", "--model")?;
        spawn.until = fixed_or(spawn.until, wishes.goal, "goal", "--until")?;
        if let Some(mode) = wishes.mode {
            self.check_mode(mode)?;
        }
        spawn.mode = wishes.mode;
        self.check_budget(wishes.budget)?;
        spawn.budget = wishes.budget.over(self.template.budget);
        Ok(spawn)
    }

    /// A spawn for a fork of `source`, which is in `mode`, with no task yet.
    pub(crate) fn fork(&self, source: &RunSummary, mode: RunMode) -> Result<Spawn, Error> {
        let in_checkout = source.worktree.as_ref().and_then(|worktree| worktree.in_checkout(&source.workdir));
        self.check_folder(in_checkout.as_ref().unwrap_or(&source.workdir))?;
        if let Some(fixed) = self.fixed_agent()
            && fixed != source.agent_name
            && !Path::new(&source.agent_path).starts_with(fixed)
        {
            return Err(capped(format!("this console starts only {fixed}"), "--agent"));
        }
        // Or the flag `--sandbox` would count as the wish to be asked less.
        let mode = matches!(mode, RunMode::Ask | RunMode::Plan).then_some(mode);
        Ok(Spawn { agent: None, via: None, mode, ..self.plain_spawn(source.workdir.clone()) })
    }

    fn plain_spawn(&self, workdir: PathBuf) -> Spawn {
        let mut spawn = Spawn { workdir, yolo: false, asks_trust: true, ..self.template.clone() };
        spawn.tags.insert(SOURCE_TAG.0.into(), SOURCE_TAG.1.into());
        spawn
    }

    /// Checks that a schedule may be set going from here.
    pub(crate) fn check_schedule(&self, terms: &ScheduleTerms) -> Result<(), Error> {
        const UNLIMITED: Budget =
            Budget { max_cost_usd: Some(f64::INFINITY), max_tokens: Some(u64::MAX), max_time_ms: Some(u64::MAX) };
        self.check_folder(&terms.workdir)?;
        self.check_budget(terms.budget.over(UNLIMITED))?;
        self.check_mode(terms.mode)
    }

    fn check_mode(&self, mode: RunMode) -> Result<(), Error> {
        if self.modes().contains(&mode) {
            return Ok(());
        }
        let flag = if mode == RunMode::Yolo { "--yolo" } else { "--no-sandbox" };
        Err(capped(format!("this console starts no run in {} mode", mode_name(mode)), flag))
    }

    /// Checks a new total for the tree under `root`. A run that was started elsewhere is not held to the flags.
    pub(crate) fn check_raise(&self, root: &RunSummary, budget: Budget) -> Result<(), Error> {
        if was_started_here(root) { self.check_budget(budget) } else { Ok(()) }
    }

    fn check_budget(&self, wished: Budget) -> Result<(), Error> {
        let cap = self.template.budget;
        let Some(limit) = wished.first_above(cap) else { return Ok(()) };
        Err(capped(format!("this console gives a run at most {}", limits(&cap)), limit.flag_name()))
    }
}

fn was_started_here(run: &RunSummary) -> bool {
    run.tags.get(SOURCE_TAG.0).is_some_and(|source| source == SOURCE_TAG.1)
}

fn fixed_or(fixed: Option<String>, wished: Option<String>, what: &str, flag: &str) -> Result<Option<String>, Error> {
    match (fixed, wished) {
        (Some(fixed), Some(wished)) if fixed != wished => {
            Err(capped(format!("this console gives every run the {what} `{fixed}`"), flag))
        }
        (fixed, wished) => Ok(fixed.or(wished)),
    }
}

fn capped(message: String, flag: &str) -> Error {
    Error::new(ErrorCode::Forbidden, message).with_hint(format!("that depends on `lev web {flag}`"))
}
