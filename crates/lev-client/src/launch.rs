//! Starts a daemon that belongs to no terminal, editor or host.
//!
//! An installed [service](crate::service) does that if it can. Otherwise a client runs `lev __launch`, which starts a
//! session, starts `lev daemon` in it and exits. So the daemon is nobody's child and can never gain a terminal. It
//! reports on its standard output, a pipe to the client, and closes it. Where the client is in a systemd
//! service, all this happens in a [`scope`] of its own.
//!
//! Invariant: the daemon gets none of the caller's descriptors, and of its variables only those listed here. Hosts end
//! whatever carries their marks.

mod scope;

use std::ffi::OsString;
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use lev_protocol::{Env, Error, ErrorCode, Home};
use tokio::process::Command;

use crate::service::Service;
use crate::warnings;

/// The hidden subcommand of `lev` that calls [`detach`].
pub const SUBCOMMAND: &str = "__launch";
const START_TIMEOUT: Duration = Duration::from_secs(60);
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
/// What the daemon needs to find its files and keep its log.
const KEPT_VARIABLES: &[&str] = &["HOME", "LANG", "TZ", "LEV_LOG"];

/// Starts a daemon, and returns once the home is served, whether by this one or by one that another client started.
pub async fn start(home: &Home, socket: Option<&Path>) -> Result<(), Error> {
    let Some(service) = Service::installed(home) else { return start_detached(home, socket).await };
    let (why, remedy) = match socket {
        Some(_) => ("it has a socket of its own".into(), "`lev daemon install --socket PATH` gives the service one"),
        None => match service.start().await {
            Ok(()) => return Ok(()),
            Err(error) => (error.message, "once that is mended, `lev daemon restart` hands it over"),
        },
    };
    // If the fault is the daemon's own, this gets to hear what it is.
    start_detached(home, socket).await?;
    warnings::give(format!("the daemon was started outside {}: {why}; {remedy}", service.name()));
    Ok(())
}

fn failed(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::NoDaemon, format!("cannot start the daemon: {why}"))
}

async fn start_detached(home: &Home, socket: Option<&Path>) -> Result<(), Error> {
    let program = program().map_err(failed)?;
    let scoped = scope::command(&program);
    let needs_scope = scoped.is_some();
    if let Some(scoped) = scoped
        && launch(scoped, home, socket).await.is_ok()
    {
        return Ok(());
    }

    let mut direct = Command::new(program);
    direct.env_clear();
    launch(direct, home, socket).await?;
    if needs_scope {
        let warning = "systemd-run could not take the daemon out of the service that started it, so it ends with that \
                       service; `lev daemon install` gives it its own";
        warnings::give(warning.into());
    }
    Ok(())
}

/// Runs `lev __launch` and waits for the daemon's report. `launcher` runs this program, and gets its arguments here.
async fn launch(mut launcher: Command, home: &Home, socket: Option<&Path>) -> Result<(), Error> {
    let see_log = format!("see {}", home.log().display());
    let log = open_log(home).map_err(|error| failed(error).with_hint("LEV_HOME chooses lev's folder"))?;
    let launcher = launcher
        .args(fleet_flag(home))
        .arg(SUBCOMMAND)
        .args(socket)
        .envs(kept_variables())
        .env("LEV_HOME", home.own().path())
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(log)
        .spawn()
        .map_err(failed)?;

    let Ok(output) = tokio::time::timeout(START_TIMEOUT, launcher.wait_with_output()).await else {
        return Err(failed("it did not get ready").with_hint(see_log));
    };
    let output = output.map_err(failed)?;
    match serde_json::from_slice::<Result<(), Error>>(&output.stdout) {
        Ok(Ok(())) => Ok(()),
        // Another daemon has the home already.
        Ok(Err(error)) if error.code == ErrorCode::WrongState => Ok(()),
        // What keeps a hub from starting is about its database.
        Ok(Err(error)) if home.fleet().is_some() => Err(error),
        Ok(Err(error)) => Err(Error { hint: error.hint.clone(), ..failed(&error) }),
        Err(_) => Err(failed("it exited").with_hint(see_log)),
    }
}

/// The words after `lev` that choose this home's fleet, if it is a fleet's.
pub(crate) fn fleet_flag(home: &Home) -> Vec<String> {
    home.fleet().map(|name| vec!["--fleet".into(), name.into()]).unwrap_or_default()
}

/// Those of [`KEPT_VARIABLES`] and [`Env::NETWORK_VARIABLES`] that this process has.
pub(crate) fn kept_variables() -> impl Iterator<Item = (&'static str, OsString)> {
    let names = KEPT_VARIABLES.iter().chain(Env::NETWORK_VARIABLES);
    names.filter_map(|name| Some((*name, std::env::var_os(name)?)))
}

/// This program's file. After an upgrade has replaced it, that is the new release.
fn program() -> std::io::Result<PathBuf> {
    let own = std::env::current_exe()?;
    // Linux adds this to the path of a file that is no longer the one under that name.
    match own.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map(PathBuf::from) {
        Some(replaced) if replaced.exists() => Ok(replaced),
        Some(_) => Ok("/proc/self/exe".into()),
        None => Ok(own),
    }
}

/// Opens `daemon.log` for appending. It creates the home if need be.
pub fn open_log(home: &Home) -> std::io::Result<std::fs::File> {
    let with_path =
        |error: std::io::Error| std::io::Error::new(error.kind(), format!("{}: {error}", home.log().display()));
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(home.path()).map_err(with_path)?;
    OpenOptions::new().append(true).create(true).mode(0o600).open(home.log()).map_err(with_path)
}

/// Starts the daemon in a new session, which is all that `lev __launch` does. The caller must be the only thread.
pub fn detach(home: &Home, socket: Option<&Path>) -> std::io::Result<()> {
    rustix::process::setsid()?;
    close_fds::set_fds_cloexec(3, &[]);
    let mut daemon = std::process::Command::new(program()?);
    daemon.args(fleet_flag(home)).args(["daemon", "--detached"]);
    // `systemd-run` needs variables of its own, and adds more.
    daemon.env_clear().envs(kept_variables());
    daemon.env("LEV_HOME", home.own().path());
    if let Some(socket) = socket {
        daemon.arg("--socket").arg(socket);
    }
    daemon.spawn().map(drop)
}

/// Tells the client that started this daemon how it went, and lets go of the pipe.
pub fn report(outcome: Result<(), &Error>) {
    let _ = serde_json::to_writer(std::io::stdout(), &outcome);
    let _ = std::io::stdout().flush();
    if let Ok(nowhere) = OpenOptions::new().write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdout(nowhere);
    }
}

/// Waits until the home's lock is free, or a new daemon has taken it.
pub(crate) async fn wait_for_exit(home: &Home) -> Result<(), Error> {
    let Ok(lock) = std::fs::File::open(home.lock()) else { return Ok(()) };
    let deadline = Instant::now() + STOP_TIMEOUT;
    let mut was_down = false;
    while lock.try_lock_shared().is_err() {
        let is_up = home.socket().exists();
        if is_up && was_down {
            break;
        }
        was_down |= !is_up;
        if Instant::now() > deadline {
            return Err(Error::new(ErrorCode::Internal, "the daemon has not exited").with_hint("see daemon.log"));
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    Ok(())
}
