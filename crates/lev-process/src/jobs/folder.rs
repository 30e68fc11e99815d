//! A job's identity on disk: the folder `jobs/RUN.NAME` in lev's home.
//!
//! | File | Written by | Holds |
//! |---|---|---|
//! | `boot` | The daemon, when it reserves the job | The id of the machine's boot |
//! | `note` | The daemon, then too | What the next daemon needs to go on with it, if anything |
//! | `sock`, `pid` | The daemon, before the supervisor gets its order | The supervisor's socket and pid |
//! | `out`, `out.N` | The supervisor, before the program starts | The [output](super::spool) |
//! | `exit` | The supervisor, when the whole tree has ended | A [`ProcessExit`] |
//!
//! Invariant: the folder is locked from before its supervisor starts until that exits, and `pid` counts only while it
//! is. Nothing here is synced, so a missing `out` proves that nothing has run only in the boot that made the folder.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use lev_protocol::{JobName, RunId};

use super::spool;
use crate::{Owner, ProcessExit};

const BOOT: &str = "boot";
const NOTE: &str = "note";
const SOCKET: &str = "sock";
const PID: &str = "pid";
const EXIT: &str = "exit";
/// The run of a transient job, whose folder's name does not tell it. It is empty for the user's own command.
const OWNER: &str = "owner";

/// It is empty on a system that does not tell.
static BOOT_ID: LazyLock<String> =
    LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default());

#[derive(Clone)]
pub(crate) struct JobFolder(PathBuf);

impl JobFolder {
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn all_in(jobs_folder: &Path) -> Vec<Self> {
        fs::read_dir(jobs_folder).into_iter().flatten().flatten().map(|entry| Self(entry.path())).collect()
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn lev_home(&self) -> Option<&Path> {
        self.0.ancestors().nth(2)
    }

    /// The job's run and name. A transient job has none.
    pub fn identity(&self) -> Option<(RunId, JobName)> {
        let (run, name) = self.0.file_name()?.to_str()?.split_once('.')?;
        Some((RunId(run.into()), name.parse().ok()?))
    }

    pub fn owner(&self) -> Owner {
        if let Some((run, _)) = self.identity() {
            return Owner::Run(run);
        }
        match fs::read_to_string(self.0.join(OWNER)) {
            Ok(run) if run.is_empty() => Owner::User,
            Ok(run) => Owner::Run(RunId(run.into())),
            Err(_) => Owner::Shared,
        }
    }

    pub fn write_owner(&self, owner: &Owner) -> io::Result<()> {
        match owner {
            Owner::Run(run) => fs::write(self.0.join(OWNER), run.as_str()),
            Owner::User => fs::write(self.0.join(OWNER), ""),
            Owner::Shared => Ok(()),
        }
    }

    pub fn create(&self, note: Option<&[u8]>) -> io::Result<()> {
        DirBuilder::new().mode(0o700).recursive(true).create(&self.0)?;
        if let Some(note) = note {
            fs::write(self.0.join(NOTE), note)?;
        }
        fs::write(self.0.join(BOOT), BOOT_ID.as_bytes())
    }

    pub fn remove(&self) {
        // Without `boot`, what a crash leaves of the folder cannot pass for an unused one.
        let _ = fs::remove_file(self.0.join(BOOT));
        let _ = fs::remove_dir_all(&self.0);
    }

    pub fn note(&self) -> io::Result<Vec<u8>> {
        fs::read(self.0.join(NOTE))
    }

    /// Whether it is certain that no program has started here. Ask only when no supervisor lives.
    pub fn is_unused(&self) -> bool {
        let is_same_boot = !BOOT_ID.is_empty() && fs::read_to_string(self.0.join(BOOT)).is_ok_and(|id| id == *BOOT_ID);
        is_same_boot && matches!(spool::segment_path(&self.0, 0).try_exists(), Ok(false))
    }

    /// Waits for the lock. Only a supervisor that got no order, and so is about to exit, can have it.
    pub fn lock(&self) -> io::Result<File> {
        let handle = File::open(&self.0)?;
        handle.lock()?;
        Ok(handle)
    }

    pub fn write_pid(&self, pid: u32) -> io::Result<()> {
        fs::write(self.0.join(PID), pid.to_string())
    }

    /// The supervisor's pid, if one holds the lock.
    pub fn live_pid(&self) -> Option<u32> {
        match File::open(&self.0).ok()?.try_lock_shared() {
            Err(TryLockError::WouldBlock) => fs::read_to_string(self.0.join(PID)).ok()?.parse().ok(),
            Ok(()) | Err(TryLockError::Error(_)) => None,
        }
    }

    pub fn started_at(&self) -> SystemTime {
        fs::metadata(self.0.join(PID)).and_then(|file| file.modified()).unwrap_or_else(|_| SystemTime::now())
    }

    /// When the supervisor wrote the exit, if it has.
    pub fn exited_at(&self) -> Option<SystemTime> {
        fs::metadata(self.0.join(EXIT)).and_then(|file| file.modified()).ok()
    }

    pub fn listen(&self) -> io::Result<UnixListener> {
        self.listen_at(SOCKET)
    }

    pub fn connect(&self) -> io::Result<tokio::net::UnixStream> {
        let stream = self.connect_to(SOCKET)?;
        stream.set_nonblocking(true)?;
        tokio::net::UnixStream::from_std(stream)
    }

    pub fn listen_at(&self, name: &str) -> io::Result<UnixListener> {
        let _ = fs::remove_file(self.0.join(name));
        self.with_short_path(name, UnixListener::bind)
    }

    pub fn connect_to(&self, name: &str) -> io::Result<UnixStream> {
        self.with_short_path(name, UnixStream::connect)
    }

    /// A socket's path has a limit of about 100 bytes, so on Linux it is named through a descriptor of the folder.
    fn with_short_path<T>(&self, name: &str, use_it: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
        if !cfg!(target_os = "linux") {
            return use_it(self.0.join(name));
        }
        let handle = File::open(&self.0)?;
        use_it(format!("/proc/self/fd/{}/{name}", std::os::fd::AsRawFd::as_raw_fd(&handle)).into())
    }

    pub fn write_exit(&self, exit: &ProcessExit) -> io::Result<()> {
        let draft = self.0.join("exit.new");
        fs::write(&draft, serde_json::to_vec(exit)?)?;
        fs::rename(draft, self.0.join(EXIT))
    }

    pub fn exit(&self) -> Option<ProcessExit> {
        serde_json::from_slice(&fs::read(self.0.join(EXIT)).ok()?).ok()
    }
}
