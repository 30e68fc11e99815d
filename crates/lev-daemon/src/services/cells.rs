//! Keeps the cell of each run that has one, with its proxy and its private git folder.
//!
//! A cell starts with a run's first confined command, and ends when the run waits with no job left. Its files stay.
//!
//! Invariant: a cell in which a job runs is never replaced, because the run's commands would no longer share a network.

pub(crate) mod files;
mod git;
mod support;

use std::collections::HashMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Mutex};

use lev_config::LiveConfig;
use lev_process::Supervisors;
use lev_process::sandbox::Confinement;
use lev_process::sandbox::cell::{Cell, CellSpec, MissingCell};
use lev_protocol::{Env, Home, JobName, RunId};
use lev_store::Store;
use tokio::net::TcpStream;

use super::proxy::{AskRun, HostRules, Proxy};
use super::threads::{blocking, locked};
use git::{GitSync, GitSyncs};
use support::CellSupport;

/// A run's place in the table. It is locked while its cell starts, ends or is brought in step with git.
type Slot = Arc<tokio::sync::Mutex<Option<LiveCell>>>;

/// The cells of all runs.
pub(crate) struct Cells {
    home: Home,
    config: LiveConfig,
    supervisors: Arc<Supervisors>,
    ask_run: AskRun,
    support: CellSupport,
    git_syncs: GitSyncs,
    slots: Mutex<HashMap<RunId, Slot>>,
    /// The proxy of each cell. It is apart from the slots, so that a driver reaches it without waiting.
    proxies: Mutex<HashMap<RunId, Proxy>>,
}

/// The cell that a command needs.
#[derive(Clone)]
pub(crate) struct CellOrder {
    pub run: RunId,
    pub confinement: Confinement,
    /// The caller's whole environment.
    pub env: Env,
    pub hosts: HostRules,
}

struct LiveCell {
    cell: Cell,
    /// It is there in one of lev's worktrees.
    git: Option<Arc<GitSync>>,
    /// The order of its latest command.
    order: CellOrder,
    /// What the model and the user have yet to be told.
    notes: Vec<String>,
}

impl Cells {
    pub fn new(
        home: Home,
        config: LiveConfig,
        store: Arc<Store>,
        supervisors: Arc<Supervisors>,
        ask_run: AskRun,
    ) -> Self {
        Self {
            support: CellSupport::new(home.clone()),
            git_syncs: GitSyncs::new(home.clone(), store, Arc::clone(&supervisors)),
            slots: Mutex::default(),
            proxies: Mutex::default(),
            home,
            config,
            supervisors,
            ask_run,
        }
    }

    /// Whether commands with this confinement can have a cell here.
    pub async fn check_support(&self, confinement: &Confinement, env: &Env) -> Result<(), MissingCell> {
        self.support.bubblewrap(confinement, env).await.map(drop)
    }

    /// Whether this daemon has started or taken up a cell for the run.
    pub fn has(&self, run: &RunId) -> bool {
        locked(&self.slots).contains_key(run)
    }

    fn slot(&self, run: &RunId) -> Option<Slot> {
        locked(&self.slots).get(run).cloned()
    }

    /// Returns the order's confinement, placed in the run's cell. That is started or taken up if need be.
    pub async fn enter(&self, order: CellOrder) -> Result<Confinement, String> {
        let slot = Arc::clone(locked(&self.slots).entry(order.run.clone()).or_default());
        let mut slot = slot.lock().await;
        if slot.is_none()
            && let Some(cell) = Cell::adopt(&self.supervisors, &order.run).await
        {
            let git = self.git_syncs.of(&order.confinement.workdir).await?;
            *slot = Some(self.attach(cell, git, &order).await?);
        }

        let wanted = self.spec_for(&order).await?;
        let is_fit = match slot.as_ref() {
            Some(live) => self.is_fit(&live.cell, &wanted, &order.run)?,
            None => false,
        };
        let live = match slot.take() {
            Some(live) if is_fit => live,
            Some(_) | None => self.start(wanted, &order).await?,
        };
        let live = slot.insert(live);

        if let Some(proxy) = self.proxy(&order.run) {
            proxy.update(&live.cell, order.hosts.clone()).await;
        }
        live.order = order;
        if let Some(git) = &live.git {
            let is_new_cell = !is_fit;
            live.notes.extend(git.before_command(&live.confinement(), &live.order, is_new_cell).await);
        }
        Ok(live.confinement())
    }

    async fn spec_for(&self, order: &CellOrder) -> Result<CellSpec, String> {
        let CellOrder { run, confinement, env, .. } = order.clone();
        let bubblewrap = self.support.bubblewrap(&confinement, &env).await.map_err(|missing| missing.cause)?;
        let folder = self.home.cell(&run);
        let results = self.home.run(&run).results();
        let describe = move || {
            // A folder can be shown in a cell only if it is there when that starts.
            std::fs::create_dir_all(&results)
                .map_err(|error| format!("cannot create {}: {error}", results.display()))?;
            CellSpec::new(bubblewrap, folder, &confinement, &env)
        };
        blocking(describe).await.map_err(|error| error.message)?
    }

    /// Whether the next command is to run in this cell. Landlock applies a narrower confinement in any cell.
    fn is_fit(&self, cell: &Cell, wanted: &CellSpec, run: &RunId) -> Result<bool, String> {
        if !cell.is_running() {
            return Ok(false);
        }
        if !self.is_busy(run) {
            return Ok(cell.spec().covers(wanted));
        }
        if cell.spec().confinement().network != wanted.confinement().network {
            return Err("the sandbox's network setting has changed; stop the run's jobs first".into());
        }
        Ok(true)
    }

    /// Whether a command or an agent of the run is running.
    fn is_busy(&self, run: &RunId) -> bool {
        let is_running = |name: JobName| self.supervisors.running_job(run, name).is_some();
        self.supervisors.job_names(run).into_iter().any(|name| name != JobName::Cell && is_running(name))
    }

    /// Starts a cell in place of any that the run has.
    async fn start(&self, spec: CellSpec, order: &CellOrder) -> Result<LiveCell, String> {
        self.end(&order.run).await;
        let git = self.git_syncs.of(&order.confinement.workdir).await?;
        let mut protections = git::protections(git.as_deref(), order, self.home.cell(&order.run)).await?;
        // A command must not take back the rules that it is under. Those of a worktree are in the user's checkout.
        let workdir = &order.confinement.workdir;
        if self.home.worktree_of(workdir).is_none() {
            let settings = lev_tools::SETTINGS_FILES.iter().filter_map(|file| workdir.join(file).canonicalize().ok());
            protections.read_only.extend(settings);
        }
        let cell = Cell::start(&self.supervisors, &order.run, spec, protections).await?;
        self.attach(cell, git, order).await
    }

    /// Gives a running cell its proxy.
    async fn attach(&self, cell: Cell, git: Option<Arc<GitSync>>, order: &CellOrder) -> Result<LiveCell, String> {
        if cell.has_own_network() {
            let ask_run = Arc::clone(&self.ask_run);
            let proxy = Proxy::start(&cell, order.run.clone(), self.config.clone(), order.hosts.clone(), ask_run).await;
            let proxy = proxy.map_err(|error| format!("cannot start the sandbox's proxy: {error}"))?;
            locked(&self.proxies).insert(order.run.clone(), proxy);
        }
        let notes = Vec::from_iter(cell.missing_caches().map(|missing| missing.cause));
        Ok(LiveCell { cell, git, order: order.clone(), notes })
    }

    async fn end(&self, run: &RunId) {
        locked(&self.proxies).remove(run);
        self.supervisors.remove_job(run, JobName::Cell).await;
    }

    fn proxy(&self, run: &RunId) -> Option<Proxy> {
        locked(&self.proxies).get(run).cloned()
    }

    /// Brings the run's new commits out of its cell. Returns what the model and the user should know of the cell.
    pub async fn after_command(&self, run: &RunId) -> Vec<String> {
        let Some(slot) = self.slot(run) else { return Vec::new() };
        let Some(live) = &mut *slot.lock().await else { return Vec::new() };
        let mut notes = std::mem::take(&mut live.notes);
        if let Some(proxy) = self.proxy(run) {
            notes.extend(proxy.take_notes());
        }
        if let Some(git) = &live.git {
            notes.extend(git.after_command(&live.confinement(), &live.order).await);
        }
        notes
    }

    /// Has the connections that wait for the user's answer ask their run again.
    pub fn recheck_hosts(&self, run: &RunId) {
        if let Some(proxy) = self.proxy(run) {
            proxy.recheck();
        }
    }

    /// Ends the run's cell unless a job runs in it. Only its driver may call this, with no call in flight.
    pub async fn release(&self, run: &RunId) {
        if self.supervisors.job_names(run).is_empty() && !self.has(run) || self.is_busy(run) {
            return;
        }
        locked(&self.slots).remove(run);
        self.end(run).await;
    }

    /// Connects to a server on the cell's own loopback, if the run has one there.
    pub async fn connect(&self, run: &RunId, port: u16) -> Option<TcpStream> {
        let cell = self.slot(run)?.lock().await.as_ref()?.cell.clone();
        if !cell.has_own_network() {
            return None;
        }
        match cell.connect((Ipv4Addr::LOCALHOST, port).into()).await {
            Ok(stream) => Some(stream),
            Err(_) => cell.connect((Ipv6Addr::LOCALHOST, port).into()).await.ok(),
        }
    }
}

impl LiveCell {
    fn confinement(&self) -> Confinement {
        Confinement { cell: Some(self.cell.entry().clone()), ..self.order.confinement.clone() }
    }
}
