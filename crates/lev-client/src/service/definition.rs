//! What a service runs, whichever manager runs it.
//!
//! Invariant: it holds no secret. Keys reach the daemon from the config, or with each run.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use lev_protocol::{Error, ErrorCode, Home};

use crate::launch::{fleet_flag, kept_variables};

/// How long the manager waits for the daemon to get ready, or to exit.
pub(super) const TIMEOUT_SECS: u64 = 30;

/// The command line and the variables with which a manager starts the daemon.
pub struct Definition {
    pub(super) program: String,
    pub(super) arguments: Vec<String>,
    pub(super) variables: Vec<(&'static str, String)>,
    /// Variables that a daemon started from this shell would get, but which are not fit for a file.
    pub left_out: Vec<&'static str>,
}

/// The text, if a service's file can hold it. Neither format can hold every byte.
fn plain(text: &OsStr) -> Option<String> {
    text.to_str().filter(|text| !text.contains(char::is_control)).map(str::to_owned)
}

fn plain_path(path: &Path) -> Result<String, Error> {
    plain(path.as_os_str()).ok_or_else(|| {
        Error::new(ErrorCode::BadArgument, format!("a service cannot name the path {path:?}"))
            .with_hint("choose one that is UTF-8 and has no control characters")
    })
}

/// This binary, by a link on `PATH` if there is one: a package manager keeps the link when it moves the file.
fn own_path() -> std::io::Result<PathBuf> {
    let own = std::env::current_exe()?.canonicalize()?;
    let folders = std::env::var_os("PATH").unwrap_or_default();
    for folder in std::env::split_paths(&folders) {
        let candidate = folder.join("lev");
        if candidate.is_absolute() && candidate.canonicalize().is_ok_and(|file| file == own) {
            return Ok(candidate);
        }
    }
    Ok(own)
}

fn is_proxy_with_password(name: &str, value: &str) -> bool {
    name.to_lowercase().ends_with("_proxy") && value.contains('@')
}

impl Definition {
    /// Runs this binary for `home`, with the variables that an automatic start from here would pass on.
    pub fn new(home: &Home, socket: Option<&Path>) -> Result<Self, Error> {
        let lost = |error| {
            Error::new(ErrorCode::Internal, format!("cannot find lev's own file: {error}")).with_hint("reinstall lev")
        };
        let mut definition = Self {
            program: plain_path(&own_path().map_err(lost)?)?,
            arguments: vec!["daemon".into(), "--service".into()],
            variables: vec![("LEV_HOME", plain_path(home.own().path())?)],
            left_out: Vec::new(),
        };
        if let Some(socket) = socket {
            definition.arguments.extend(["--socket".into(), plain_path(socket)?]);
        }
        for (name, value) in kept_variables() {
            match plain(&value) {
                Some(value) if !is_proxy_with_password(name, &value) => definition.variables.push((name, value)),
                Some(_) | None => definition.left_out.push(name),
            }
        }
        Ok(definition)
    }

    /// Runs `lev web` with these flags, whose paths start from `folder`.
    pub fn of_console(home: &Home, flags: &[String], folder: &Path) -> Result<Self, Error> {
        let mut arguments = vec!["web".into(), "--service".into(), plain_path(folder)?];
        for flag in flags {
            let unfit = || {
                Error::new(ErrorCode::BadArgument, format!("a service cannot take the control characters in {flag:?}"))
            };
            arguments.push(plain(flag.as_ref()).ok_or_else(unfit)?);
        }
        Self::of_client(home, arguments)
    }

    /// Runs `lev join` for the fleet whose folder is `home`.
    pub fn of_join(home: &Home) -> Result<Self, Error> {
        Self::of_client(home, vec!["join".into(), "--service".into()])
    }

    fn of_client(home: &Home, arguments: Vec<String>) -> Result<Self, Error> {
        let arguments = [fleet_flag(home), arguments].concat();
        let mut definition = Self { arguments, ..Self::new(home, None)? };
        // A turn that a client starts runs its commands with that client's `PATH`.
        if let Some(path) = std::env::var_os("PATH") {
            definition.variables.push(("PATH", plain_path(Path::new(&path))?));
        }
        Ok(definition)
    }

    /// The program, and then its arguments.
    pub(super) fn words(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.program).chain(&self.arguments).map(String::as_str)
    }
}
