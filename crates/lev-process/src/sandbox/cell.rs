//! A cell: the mount, network and IPC namespaces that a run's confined commands share.
//!
//! The system's bubblewrap makes them and starts a [keeper], which holds them open. A command joins the keeper's
//! namespaces, and then confines itself with Landlock and seccomp as it would without them. There is no PID namespace,
//! so supervisors end and trace commands in a cell as they do any other.
//!
//! Invariant: a cell only takes rights away or makes them private. What is hidden stays hidden by Landlock or is not
//! mounted at all, because a mount that covers a file is lost when that file is replaced.

mod caches;
pub(crate) mod keeper;
mod mounts;
mod probe;
mod sockets;
mod stand_ins;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use lev_protocol::text::excerpt;
use lev_protocol::{Env, JobName, RunId};
use serde::{Deserialize, Serialize};

use super::Confinement;
use crate::jobs::folder::JobFolder;
use crate::{Job, JobSpec, OutputPiece, Program, Supervisors};
use caches::Cache;
use keeper::{KeeperIdentity, KeeperRequest};
use mounts::{MountPlan, Overlays};
pub use probe::{MissingCell, find_bubblewrap, probe};
use sockets::HostSocket;

/// The folder for temporary files, as commands in a cell see it.
pub const TMP: &str = "/tmp";
/// Where commands reach the daemon's proxy, on the cell's own loopback. The port is below those given out at random.
pub const PROXY_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 18128);
/// The system's folders that a cell has its own of.
const PRIVATE_ROOTS: [&str; 2] = [TMP, "/run"];
const START_TIMEOUT: Duration = Duration::from_secs(30);
const PROXY_VARIABLES: [&str; 3] = ["http_proxy", "https_proxy", "all_proxy"];
/// Even `npm test` looks for a newer npm, and the run would wait for the user to allow that host.
const NO_UPDATE_CHECKS: [(&str, &str); 4] = [
    ("npm_config_update_notifier", "false"),
    ("NO_UPDATE_NOTIFIER", "1"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("DENO_NO_UPDATE_CHECK", "1"),
];

/// What decides whether a run can go on using the cell that it has.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct CellSpec {
    bubblewrap: PathBuf,
    /// Where the cell keeps its files, which outlast it.
    folder: PathBuf,
    confinement: Confinement,
    caches: Vec<Cache>,
    sockets: Vec<HostSocket>,
}

/// The parts of the writable paths that commands must not change as they are, and what else they need to see.
#[derive(Default)]
pub struct Protections {
    pub read_only: Vec<PathBuf>,
    pub private: Vec<PrivateFolder>,
    /// It is shown although it may lie under `/tmp`.
    pub visible: Vec<PathBuf>,
}

/// A folder of the run's own, which takes the place of `target`.
pub struct PrivateFolder {
    pub source: PathBuf,
    pub target: PathBuf,
}

/// What a command needs in order to enter a cell.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CellEntry {
    pub(super) keeper: KeeperIdentity,
    pub(super) has_user_namespace: bool,
    pub(super) has_own_network: bool,
    /// The run's own [`TMP`], by its path outside.
    pub(super) tmp: Option<PathBuf>,
    /// The same for the run's other folders that are mounted in the cell.
    pub(super) private_folders: Vec<PathBuf>,
    /// The same for what stands in for hidden files.
    pub(super) stand_ins: PathBuf,
    /// The caches that are overlays, by their paths inside.
    pub(super) overlays: Vec<PathBuf>,
    /// The variables that name the other caches.
    cache_variables: BTreeMap<String, String>,
}

/// A cell whose keeper has been started.
#[derive(Clone)]
pub struct Cell {
    job: Job,
    note: CellNote,
    /// Why its caches have started empty, if they should have been overlays.
    overlay_fault: Option<String>,
}

/// What the next daemon needs to take a cell up.
#[derive(Clone, Serialize, Deserialize)]
struct CellNote {
    spec: CellSpec,
    entry: CellEntry,
}

impl CellSpec {
    /// The cell for commands with this confinement and environment. It blocks on the disk.
    pub fn new(bubblewrap: PathBuf, folder: PathBuf, confinement: &Confinement, env: &Env) -> Result<Self, String> {
        let confinement = Confinement { read_only: false, cell: None, ..confinement.clone() };
        let sockets = sockets::within_reach(&confinement)?;
        Ok(Self { bubblewrap, folder, caches: caches::of_user(&confinement.home, env), confinement, sockets })
    }

    /// Whether a cell that was made for this spec does all that `wanted` asks for.
    pub fn covers(&self, wanted: &Self) -> bool {
        let masks_every_socket = wanted.sockets.iter().all(|socket| self.sockets.contains(socket));
        masks_every_socket && self.confinement == wanted.confinement && self.caches == wanted.caches
    }

    pub fn confinement(&self) -> &Confinement {
        &self.confinement
    }
}

impl CellEntry {
    /// The system's folders that this cell has its own of.
    pub(super) fn own_roots(&self) -> Vec<&'static Path> {
        PRIVATE_ROOTS.into_iter().filter(|root| *root != TMP || self.tmp.is_some()).map(Path::new).collect()
    }

    /// Points a command at the cell's caches and proxy.
    pub(crate) fn adjust_environment(&self, env: &mut BTreeMap<String, String>) {
        env.extend(self.cache_variables.clone());
        // It names a folder that the cell does not have.
        env.remove("XDG_RUNTIME_DIR");
        if !self.has_own_network {
            return;
        }
        let mut set = |name: &str, value: &str| {
            env.insert(name.to_owned(), value.to_owned());
            env.insert(name.to_uppercase(), value.to_owned());
        };
        for name in PROXY_VARIABLES {
            set(name, &format!("http://{PROXY_ADDRESS}"));
        }
        set("no_proxy", "localhost,127.0.0.1,::1,0.0.0.0");
        // Without these, Node's own `fetch` and Yarn pay the others no heed.
        env.insert("NODE_USE_ENV_PROXY".into(), "1".into());
        env.insert("YARN_HTTP_PROXY".into(), format!("http://{PROXY_ADDRESS}"));
        env.insert("YARN_HTTPS_PROXY".into(), format!("http://{PROXY_ADDRESS}"));
        for (name, value) in NO_UPDATE_CHECKS {
            env.entry(name.into()).or_insert_with(|| value.into());
        }
    }
}

impl Cell {
    /// Starts the run's cell. Where bubblewrap or the file system has no overlays, the caches start empty.
    pub async fn start(
        supervisors: &Supervisors,
        run: &RunId,
        spec: CellSpec,
        protections: Protections,
    ) -> Result<Self, String> {
        let protections = Arc::new(protections);
        let attempt = async |overlays| {
            let planned = spec.clone();
            let protections = Arc::clone(&protections);
            let planning = tokio::task::spawn_blocking(move || MountPlan::prepare(&planned, &protections, overlays));
            let plan = planning.await.map_err(|error| error.to_string())??;
            let launched = Self::launch(supervisors, run, spec.clone(), plan).await;
            if launched.is_err() {
                supervisors.remove_job(run, JobName::Cell).await;
            }
            launched
        };
        match attempt(Overlays::Wanted).await {
            Ok(cell) => Ok(cell),
            Err(why) => Ok(Self { overlay_fault: Some(why), ..attempt(Overlays::Off).await? }),
        }
    }

    /// What is missing, if the user's package caches could not be shown in it.
    pub fn missing_caches(&self) -> Option<MissingCell> {
        Some(MissingCell {
            cause: format!(
                "the sandbox's package caches start empty, for want of overlays ({})",
                self.overlay_fault.as_ref()?
            ),
            fix: "use bubblewrap 0.11 or later, and keep lev's home on a local file system".into(),
        })
    }

    async fn launch(supervisors: &Supervisors, run: &RunId, spec: CellSpec, plan: MountPlan) -> Result<Self, String> {
        let program = Program::Cell { bubblewrap: spec.bubblewrap.clone(), args: plan.args };
        let env = BTreeMap::from([("HOME".to_owned(), spec.confinement.home.display().to_string())]);
        let job_spec = JobSpec { program, workdir: "/".into(), env, timeout: None, confinement: None };
        let note = CellNote { spec, entry: plan.entry };

        let start = async {
            supervisors.reserve(run, JobName::Cell, Some(&serde_json::to_vec(&note)?))?;
            supervisors.start_job(run, JobName::Cell, job_spec).await
        };
        let job = start.await.map_err(|error: io::Error| format!("cannot start bubblewrap: {error}"))?;
        Self::once_ready(job, note).await
    }

    /// The run's cell, if an earlier daemon has left it running.
    pub async fn adopt(supervisors: &Supervisors, run: &RunId) -> Option<Self> {
        let job = supervisors.running_job(run, JobName::Cell)?;
        let note = serde_json::from_slice(&supervisors.note(run, JobName::Cell).ok()?).ok()?;
        Self::once_ready(job, note).await.ok()
    }

    /// Waits for the line in which the keeper says who it is. All else that is printed is bubblewrap's complaint.
    async fn once_ready(job: Job, mut note: CellNote) -> Result<Self, String> {
        let mut output = job.output(0);
        let mut printed = Vec::new();
        let deadline = tokio::time::Instant::now() + START_TIMEOUT;
        while let Ok(Some(OutputPiece::Bytes(bytes))) = tokio::time::timeout_at(deadline, output.next()).await {
            printed.extend(bytes);
            if let Some(keeper) = printed.split(|byte| *byte == b'\n').find_map(|it| serde_json::from_slice(it).ok()) {
                note.entry.keeper = keeper;
                return Ok(Self { job, note, overlay_fault: None });
            }
        }
        let complaint = excerpt(&String::from_utf8_lossy(&printed), 300);
        if complaint.is_empty() { Err("bubblewrap did not start the sandbox".into()) } else { Err(complaint) }
    }

    pub fn is_running(&self) -> bool {
        self.job.exit().is_none()
    }

    pub fn spec(&self) -> &CellSpec {
        &self.note.spec
    }

    pub fn entry(&self) -> &CellEntry {
        &self.note.entry
    }

    pub fn has_own_network(&self) -> bool {
        self.note.entry.has_own_network
    }

    /// A socket that listens at this address in the cell. The keeper holds it too, so it outlasts the daemon.
    pub async fn listen(&self, address: SocketAddr) -> io::Result<tokio::net::TcpListener> {
        tokio::net::TcpListener::from_std(self.ask_keeper(KeeperRequest::Listen(address)).await?.into())
    }

    /// Connects to a server in the cell.
    pub async fn connect(&self, address: SocketAddr) -> io::Result<tokio::net::TcpStream> {
        let socket = self.ask_keeper(KeeperRequest::Socket { is_ipv6: address.is_ipv6() }).await?;
        tokio::net::TcpSocket::from_std_stream(socket.into()).connect(address).await
    }

    async fn ask_keeper(&self, request: KeeperRequest) -> io::Result<std::os::fd::OwnedFd> {
        let folder = JobFolder::at(self.job.folder().to_owned());
        tokio::task::spawn_blocking(move || keeper::ask(&folder.connect_to(keeper::SOCKET)?, &request)).await?
    }
}

/// The folder that commands in the cell with this `folder` see as [`TMP`].
pub fn private_tmp(folder: &Path) -> PathBuf {
    folder.join("tmp")
}

/// The entry directly in one of [`PRIVATE_ROOTS`] that `path` lies in, such as `/tmp/a` for `/tmp/a/b`.
fn top_entry(path: &Path) -> Option<&Path> {
    path.ancestors().find(|entry| entry.parent().is_some_and(|root| PRIVATE_ROOTS.map(Path::new).contains(&root)))
}

impl Confinement {
    /// The entries of the system's `/tmp` and `/run` that a cell still shows, because the run's own paths lie in them.
    pub fn shown_entries(&self) -> Vec<PathBuf> {
        let own = [&self.workdir, &self.home].into_iter().chain(&self.writable).chain(&self.readable);
        let mut entries: Vec<_> = own.chain(&self.visible).filter_map(|path| top_entry(path)).collect();
        entries.sort();
        entries.dedup();
        entries.into_iter().map(Path::to_owned).collect()
    }

    /// Whether commands in a cell get the system's own `/tmp`, because the user has made it writable.
    pub fn shares_tmp(&self) -> bool {
        self.workdir == Path::new(TMP) || self.writable.iter().any(|path| path == Path::new(TMP))
    }
}

/// Whether a cell would not show this path unless it is named in [`Confinement::visible`].
pub fn is_out_of_sight(path: &Path) -> bool {
    top_entry(path).is_some()
}
