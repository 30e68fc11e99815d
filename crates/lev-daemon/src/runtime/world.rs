//! Keeps the drivers of all working runs, and delivers messages to them.
//!
//! Invariant: a run has at most one driver. A message is sent, and a driver retires, under one lock, so no message is
//! left in a mailbox that nobody reads.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use lev_core::HostVerdict;
use lev_protocol::{Error, ErrorCode, Home, Land, Landed, RunId, Undo, Undone};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::driver;
use super::message::{Command, DriverMessage, Receipt};
use crate::execute::children::{ChildCommand, ChildControl};
use crate::services::Services;
use crate::services::budgets::Budgets;
use crate::services::clock::now_ms;
use crate::services::limiter::{Limiter, Permit};
use crate::services::proxy::AskRun;
use crate::services::takeovers::Takeovers;
use crate::services::threads::{locked, panicked};
use crate::spawn::schedules::Scheduler;
use crate::spawn::spawner::Spawner;

/// The running daemon: its drivers, and all that they and the connections share.
pub(crate) struct World {
    pub services: Arc<Services>,
    pub spawner: Arc<Spawner>,
    pub scheduler: Arc<Scheduler>,
    pub limiter: Arc<Limiter>,
    pub budgets: Budgets,
    pub takeovers: Takeovers,
    /// Held while a tree is taken up, so that a repeated request waits for the first.
    pub arrivals: tokio::sync::Mutex<()>,
    pub socket_path: PathBuf,
    pub started_at: i64,
    /// Notified when a burst of work may be over.
    pub work_ended: Notify,
    pub stopping: watch::Sender<bool>,
    /// Whether the jobs end when the daemon stops. Otherwise they wait for the next one.
    pub ends_jobs: AtomicBool,
    pub(super) child_control: ChildControl,
    drivers: Mutex<HashMap<RunId, DriverHandle>>,
}

struct DriverHandle {
    /// Holds at most one command for each connection, one permit, one question about a host, one wake by a
    /// timer, and one by each child and job.
    mailbox: mpsc::UnboundedSender<DriverMessage>,
    cancel_pending: watch::Sender<bool>,
}

impl World {
    /// The caller must hold the home's lock. `descriptors` is how many all calls together may hold open.
    pub fn open(home: Home, socket_path: PathBuf, descriptors: usize) -> Result<Arc<Self>, Error> {
        let own_handle = Arc::new(OnceLock::new());
        let services = Arc::new(Services::open(home, socket_path.clone(), ask_run(Arc::clone(&own_handle)))?);
        let stopping = watch::Sender::new(false);
        Ok(Arc::new_cyclic(|world: &Weak<Self>| {
            own_handle.get_or_init(|| world.clone());
            let for_permits = world.clone();
            let deliver = move |run: &RunId, permit: Permit| {
                if let Some(world) = for_permits.upgrade() {
                    world.send(run, DriverMessage::Permit(permit));
                }
            };
            let limiter = Limiter::new(services.config.clone(), descriptors, stopping.subscribe(), Box::new(deliver));
            let spawner = Arc::new(Spawner::new(Arc::clone(&services)));
            Self {
                scheduler: Arc::new(Scheduler::new(Arc::clone(&services), Arc::clone(&spawner))),
                spawner,
                limiter: Arc::new(limiter),
                budgets: Budgets::default(),
                takeovers: Takeovers::new(services.home.clone()),
                arrivals: tokio::sync::Mutex::default(),
                socket_path,
                started_at: now_ms() / 1000,
                work_ended: Notify::new(),
                stopping,
                ends_jobs: AtomicBool::new(false),
                child_control: child_control(world.clone()),
                drivers: Mutex::default(),
                services,
            }
        }))
    }

    /// Has the run look again at what it waits for. The channel closes once it has done what it can.
    pub fn wake(self: &Arc<Self>, run: &RunId) -> oneshot::Receiver<()> {
        let (done, finished) = oneshot::channel();
        self.send(run, DriverMessage::Wake(done));
        finished
    }

    /// Has the run's driver carry out a command, and waits until that is committed.
    pub async fn execute(self: &Arc<Self>, run: &RunId, command: Command) -> Result<Receipt, Error> {
        let (done, receipt) = oneshot::channel();
        self.send(run, DriverMessage::Command(command, done));
        receipt.await.map_err(|_| panicked())?
    }

    /// Sends a command and does not wait for it. The caller may be a driver, and drivers do not wait for their
    /// siblings.
    pub fn send_command(self: &Arc<Self>, run: &RunId, command: Command) {
        let (done, _) = oneshot::channel();
        self.send(run, DriverMessage::Command(command, done));
    }

    /// Has the run's driver put its files back.
    pub async fn undo(self: &Arc<Self>, run: &RunId, request: Undo) -> Result<Undone, Error> {
        let (done, outcome) = oneshot::channel();
        self.send(run, DriverMessage::Undo(request, done));
        outcome.await.map_err(|_| panicked())?
    }

    /// Has the run's driver merge its worktree.
    pub async fn land(self: &Arc<Self>, run: &RunId, request: Land) -> Result<Landed, Error> {
        let (done, outcome) = oneshot::channel();
        self.send(run, DriverMessage::Land(Box::new(request), done));
        outcome.await.map_err(|_| panicked())?
    }

    /// Gives a command to a run and then to all below it, so that none is left to start a child that escapes it. A run
    /// whose state does not suit the command is passed over. That is an error only if it suits none.
    pub async fn execute_on_tree(self: &Arc<Self>, root: &RunId, command: Command) -> Result<Receipt, Error> {
        let at_root = match self.execute(root, command.clone()).await {
            Err(error) if error.code != ErrorCode::WrongState => return Err(error),
            outcome => outcome,
        };
        let changed_below = self.execute_below(root, command).await?;
        match at_root {
            Ok(receipt) => Ok(Receipt { changed: receipt.changed || changed_below, ..receipt }),
            Err(_) if changed_below => Ok(Receipt::of(&self.services.runs.load(root).await?, true)),
            Err(error) => Err(error),
        }
    }

    /// Returns whether any descendant has changed. Siblings get the command at the same time.
    async fn execute_below(self: &Arc<Self>, root: &RunId, command: Command) -> Result<bool, Error> {
        let mut parents = vec![root.clone()];
        let mut changed = false;
        while let Some(parent) = parents.pop() {
            let mut siblings = JoinSet::new();
            for child in self.services.runs.children(parent).await? {
                parents.push(child.clone());
                let world = Arc::clone(self);
                let command = command.clone();
                siblings.spawn(async move { world.execute(&child, command).await });
            }
            for outcome in siblings.join_all().await {
                match outcome {
                    Ok(receipt) => changed |= receipt.changed,
                    Err(error) if error.code == ErrorCode::WrongState => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(changed)
    }

    /// What keeps runs from going on or from starting.
    pub async fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.services.store.trouble());
        warnings.extend(self.scheduler.warnings().await);
        warnings
    }

    /// The number of runs that have a driver.
    pub fn live_runs(&self) -> usize {
        locked(&self.drivers).len()
    }

    /// Hands a message to the run's driver, and starts one if there is none.
    fn send(self: &Arc<Self>, run: &RunId, mut message: DriverMessage) {
        let mut drivers = locked(&self.drivers);
        if let Some(DriverHandle { mailbox, cancel_pending }) = drivers.get(run) {
            if let DriverMessage::Command(Command::Cancel, _) = message {
                cancel_pending.send_replace(true);
            }
            match mailbox.send(message) {
                Ok(()) => return,
                // That driver panicked again as it failed its run. A new one recovers the run as after a crash.
                Err(unsent) => message = unsent.0,
            }
        }
        let (sender, mailbox) = mpsc::unbounded_channel();
        let cancel_pending = watch::Sender::new(false);
        drivers.insert(run.clone(), DriverHandle { mailbox: sender, cancel_pending: cancel_pending.clone() });
        drop(drivers);
        tokio::spawn(driver::drive(Arc::clone(self), run.clone(), message, mailbox, cancel_pending));
    }

    /// Lets a driver go, unless a message has come for it. Returns whether it may end.
    pub(super) fn retire(&self, run: &RunId, mailbox: &mpsc::UnboundedReceiver<DriverMessage>) -> bool {
        let mut drivers = locked(&self.drivers);
        let has_retired = mailbox.is_empty() && drivers.remove(run).is_some();
        self.work_ended.notify_one();
        has_retired
    }
}

/// The handle by which a parent's tools reach its children.
fn child_control(world: Weak<World>) -> ChildControl {
    Arc::new(move |child, command| {
        let world = world.upgrade();
        Box::pin(async move {
            let world = world.ok_or_else(panicked)?;
            let receipt = match command {
                ChildCommand::Cancel => world.execute_on_tree(&child, Command::Cancel).await?,
                ChildCommand::Message(message, caller) => {
                    world.execute(&child, Command::Message(*message, caller)).await?
                }
            };
            Ok(receipt.into_changed(child))
        })
    })
}

/// The handle by which a proxy reaches its run. `world` is set once the world is open.
fn ask_run(world: Arc<OnceLock<Weak<World>>>) -> AskRun {
    Arc::new(move |run, host| {
        let (done, verdict) = oneshot::channel();
        if let Some(world) = world.get().and_then(Weak::upgrade) {
            world.send(&run, DriverMessage::HostWanted(host, done));
        }
        Box::pin(async { verdict.await.unwrap_or(HostVerdict::Refused("lev cannot ask about it now".into())) })
    })
}
