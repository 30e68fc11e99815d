//! The daemon's handle on one job, and the task that keeps in touch with its supervisor.
//!
//! Invariant: a job has an exit only when its supervisor has gone, and with that its whole tree.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::process::Child;
use tokio::sync::{mpsc, watch};

use super::folder::JobFolder;
use super::order::JobCommand;
use crate::sandbox::scratch;
use crate::supervisors::Registration;
use crate::{JobOutput, ProcessEnding, ProcessExit, tree};

/// How long a new daemon waits to hear from a supervisor. One that is slower, as when it is suspended, counts as live.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

/// A supervisor that lives, as far as is known.
pub(super) struct Supervisor {
    pub pid: u32,
    /// It is there if this daemon has started the supervisor.
    pub child: Option<Child>,
    pub connection: UnixStream,
    pub _registration: Registration,
}

impl Supervisor {
    /// Connects to the supervisor of an earlier daemon. `None` if it exits instead, as one does that got no order.
    pub async fn greet(folder: &JobFolder, pid: u32, registration: Registration) -> Option<Self> {
        let mut connection = folder.connect().ok()?;
        if let Ok(Err(_)) = tokio::time::timeout(GREETING_TIMEOUT, connection.read_u8()).await {
            return None;
        }
        Some(Self { pid, child: None, connection, _registration: registration })
    }
}

/// A command or an agent that has been started, by this daemon or an earlier one. Clones stand for the same job.
#[derive(Clone)]
pub struct Job {
    shared: Arc<Shared>,
    /// It changes with each new output, and holds the exit at last.
    progress: watch::Receiver<Option<ProcessExit>>,
}

struct Shared {
    folder: JobFolder,
    started_at: SystemTime,
    /// The supervisor reads at all times, so commands do not pile up here.
    commands: mpsc::UnboundedSender<JobCommand>,
    is_claimed: AtomicBool,
    is_timeout_held: AtomicBool,
}

impl Job {
    fn new(
        folder: JobFolder,
        commands: mpsc::UnboundedSender<JobCommand>,
        progress: watch::Receiver<Option<ProcessExit>>,
    ) -> Self {
        let shared = Shared {
            started_at: folder.started_at(),
            folder,
            commands,
            is_claimed: AtomicBool::new(false),
            is_timeout_held: AtomicBool::new(false),
        };
        Self { shared: Arc::new(shared), progress }
    }

    /// A job whose supervisor lives. One that `is_transient` is ended and removed when its last handle is dropped.
    pub(super) fn watch(folder: JobFolder, supervisor: Supervisor, is_transient: bool) -> Self {
        let (command_sender, mut commands) = mpsc::unbounded_channel();
        let (progress, receiver) = watch::channel(None);
        let job = Self::new(folder.clone(), command_sender, receiver);
        tokio::spawn(async move {
            let exit = attend(&folder, supervisor, &mut commands, &progress, is_transient).await;
            progress.send_replace(Some(exit));
            if is_transient {
                while commands.recv().await.is_some() {}
                folder.remove();
            }
        });
        job
    }

    /// A job whose supervisor has gone.
    pub(super) fn ended(folder: JobFolder) -> Self {
        let exit = folder.exit().unwrap_or(ProcessExit::new(ProcessEnding::Lost));
        Self::new(folder, mpsc::unbounded_channel().0, watch::channel(Some(exit)).1)
    }

    pub(crate) fn folder(&self) -> &Path {
        self.shared.folder.path()
    }

    /// How long ago it was started.
    pub fn age(&self) -> Duration {
        self.shared.started_at.elapsed().unwrap_or_default()
    }

    /// When it ended, unless it is running or was lost.
    pub fn exited_at(&self) -> Option<SystemTime> {
        self.shared.folder.exited_at()
    }

    /// Its output, from `offset` bytes into it.
    pub fn output(&self, offset: u64) -> JobOutput {
        JobOutput::new(self.clone(), offset)
    }

    /// How it has ended, if it has.
    pub fn exit(&self) -> Option<ProcessExit> {
        self.progress.borrow().clone()
    }

    /// Waits for its end. It is safe to cancel.
    pub async fn wait(&self) -> ProcessExit {
        let exit = self.progress.clone().wait_for(Option::is_some).await.map(|exit| exit.clone());
        exit.ok().flatten().unwrap_or(ProcessExit::new(ProcessEnding::Lost))
    }

    /// Returns true to the first caller alone, who thereby takes on to see to the job's end.
    pub fn claim(&self) -> bool {
        !self.shared.is_claimed.swap(true, Ordering::Relaxed)
    }

    /// Asks for its end. What it prints until then can still be read.
    pub fn stop(&self) {
        self.send(JobCommand::Stop);
    }

    pub(super) fn shut_down(&self) {
        self.send(JobCommand::ShutDown);
    }

    /// Suspends its whole tree, or lets it go on.
    pub fn set_frozen(&self, is_frozen: bool) {
        self.send(JobCommand::Freeze(is_frozen));
    }

    /// Stops the clock of its timeout, or lets it go on. The clock also goes on when the daemon dies.
    pub fn hold_timeout(&self, is_held: bool) {
        if self.shared.is_timeout_held.swap(is_held, Ordering::Relaxed) != is_held {
            self.send(JobCommand::HoldTimeout(is_held));
        }
    }

    /// Writes to its input, unless that has been done under this `key`, by whichever daemon.
    pub fn write(&self, key: String, text: String) {
        self.send(JobCommand::Input { key, text });
    }

    pub fn close_input(&self) {
        self.send(JobCommand::CloseInput);
    }

    fn send(&self, command: JobCommand) {
        // A supervisor that has gone has left nothing to command.
        let _ = self.shared.commands.send(command);
    }

    /// Returns whether the job has ended. [`Self::progress`] waits for what happens after this call.
    pub(super) fn note_progress(&mut self) -> bool {
        let has_lost_its_task = self.progress.has_changed().is_err();
        self.progress.borrow_and_update().is_some() || has_lost_its_task
    }

    pub(super) async fn progress(&mut self) {
        let _ = self.progress.changed().await;
    }
}

/// Passes commands to the supervisor and its news to `progress`, until it has gone. Returns how the job has ended.
async fn attend(
    folder: &JobFolder,
    mut supervisor: Supervisor,
    commands: &mut mpsc::UnboundedReceiver<JobCommand>,
    progress: &watch::Sender<Option<ProcessExit>>,
    is_transient: bool,
) -> ProcessExit {
    let (reader, writer) = supervisor.connection.split();
    let reported = tokio::select! {
        reported = read_news(reader, progress) => reported,
        never = send_commands(writer, commands, is_transient) => match never {},
    };
    // The report over the socket also arrives when the disk is full.
    let exit = reported.or_else(|| folder.exit()).unwrap_or(ProcessExit::new(ProcessEnding::Lost));
    if exit.ending == ProcessEnding::Lost {
        // While a process of its session lives, the supervisor's pid can name no other session.
        tree::kill_session(supervisor.pid);
        let folder = folder.clone();
        let _ = tokio::task::spawn_blocking(move || folder.lev_home().map(scratch::sweep)).await;
    }
    if let Some(child) = &mut supervisor.child {
        let _ = child.wait().await;
    }
    exit
}

/// Reads until the connection closes, and returns the exit if the supervisor has sent it.
async fn read_news(mut reader: ReadHalf<'_>, progress: &watch::Sender<Option<ProcessExit>>) -> Option<ProcessExit> {
    let mut report = Vec::new();
    while reader.read_buf(&mut report).await.is_ok_and(|count| count > 0) {
        report.retain(|byte| *byte != b'\n');
        progress.send_replace(None);
    }
    serde_json::from_slice(&report).ok()
}

async fn send_commands(
    mut writer: WriteHalf<'_>,
    commands: &mut mpsc::UnboundedReceiver<JobCommand>,
    is_transient: bool,
) -> std::convert::Infallible {
    while let Some(command) = commands.recv().await {
        send_command(&mut writer, &command).await;
    }
    // No handle is left. Any other job waits for the next daemon.
    if is_transient {
        send_command(&mut writer, &JobCommand::Stop).await;
    }
    std::future::pending().await
}

async fn send_command(writer: &mut WriteHalf<'_>, command: &JobCommand) {
    let mut line = serde_json::to_vec(command).expect("a command is plain data");
    line.push(b'\n');
    // A supervisor that has gone is noticed by the reader.
    let _ = writer.write_all(&line).await;
}
