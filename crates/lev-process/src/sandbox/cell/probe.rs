//! Finds out whether this system can have cells, by making one and running a command in it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lev_protocol::{Env, JobName, RunId};

use super::{Cell, CellSpec, Protections};
use crate::sandbox::Confinement;
use crate::sandbox::scratch::Scratch;
use crate::{JobSpec, Owner, ProcessEnding, Program, Supervisors, links, tree};

/// Where programs are looked for when the caller has no `PATH`.
const DEFAULT_PATH: &str = "/usr/bin:/bin";
const APPARMOR_SWITCH: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
const APPARMOR_FIX: &str = "load the distribution's profile for it: `sudo apt install apparmor-profiles && sudo install \
                            -m 644 /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && sudo \
                            apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`";

/// Why there can be no cell, or what one lacks.
#[derive(Clone, Debug)]
pub struct MissingCell {
    pub cause: String,
    pub fix: String,
}

/// The system's bubblewrap on the caller's `PATH`. One that confined commands could have written is passed over. It
/// blocks on the disk.
pub fn find_bubblewrap(confinement: &Confinement, env: &Env) -> Result<PathBuf, MissingCell> {
    let worktrees = lev_protocol::Home::at(&confinement.lev_home).worktrees();
    let is_writable = |path: &Path| {
        [&confinement.workdir, &worktrees].into_iter().chain(&confinement.writable).any(|root| path.starts_with(root))
    };
    let real_program = |folder: &str| {
        let named = Path::new(folder).join("bwrap");
        let is_program = named.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
        if !named.is_absolute() || !is_program || is_writable(&named) {
            return None;
        }
        links::resolve(Path::new("/"), &named).filter(|real| !is_writable(real))
    };
    env.get("PATH").unwrap_or(DEFAULT_PATH).split(':').find_map(real_program).ok_or_else(|| MissingCell {
        cause: "bubblewrap is not installed".into(),
        fix: "install the package `bubblewrap`, so that `bwrap` is on PATH".into(),
    })
}

/// Makes a cell in a temporary folder under `folder`, and has a command join it. Returns what that cell lacks.
pub async fn probe(bubblewrap: &Path, folder: &Path) -> Result<Option<MissingCell>, MissingCell> {
    try_cell(bubblewrap, folder).await.map_err(|why| {
        let is_restricted = std::fs::read_to_string(APPARMOR_SWITCH).is_ok_and(|switch| switch.trim() == "1");
        let fix = if is_restricted {
            APPARMOR_FIX
        } else {
            "let this user make user namespaces; in a container, that takes a seccomp profile which allows them"
        };
        MissingCell { cause: format!("{} cannot make namespaces here ({why})", bubblewrap.display()), fix: fix.into() }
    })
}

async fn try_cell(bubblewrap: &Path, folder: &Path) -> Result<Option<MissingCell>, String> {
    let failed = |error: std::io::Error| error.to_string();
    let scratch = Scratch::create(folder).map_err(failed)?;
    let [workdir, home, users_home] = ["work", "home", "user"].map(|name| scratch.path.join(name));
    std::fs::create_dir_all(users_home.join(".cache")).map_err(failed)?;
    std::fs::create_dir(&workdir).map_err(failed)?;
    let confinement = Confinement {
        workdir: workdir.clone(),
        lev_home: home.clone(),
        socket: home.clone(),
        home: users_home,
        ..Confinement::default()
    };

    let supervisors = Supervisors::new(tree::own_binary().map_err(failed)?, home.join("jobs"), || Duration::ZERO);
    let run = RunId("probe".into());
    let spec = CellSpec::new(bubblewrap.to_owned(), home.join("cell"), &confinement, &Env::default())?;
    let cell = Cell::start(&supervisors, &run, spec, Protections::default()).await?;

    let command = JobSpec {
        program: Program::Shell { line: "true".into(), has_input: false },
        workdir,
        env: [("PATH".to_owned(), DEFAULT_PATH.to_owned())].into(),
        timeout: Some(super::START_TIMEOUT),
        confinement: Some(Box::new(Confinement { cell: Some(cell.entry().clone()), ..confinement })),
    };
    let ending = match supervisors.start_transient_job(Owner::Shared, command).await {
        Ok(job) => job.wait().await.ending,
        Err(error) => ProcessEnding::NotStarted(error.to_string()),
    };
    supervisors.remove_job(&run, JobName::Cell).await;
    match ending {
        ProcessEnding::Exited(0) => Ok(cell.missing_caches()),
        ProcessEnding::NotStarted(why) => Err(why),
        other => Err(format!("a trial command ended with {other:?}")),
    }
}
