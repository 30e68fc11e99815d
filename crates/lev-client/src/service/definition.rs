//! What a service runs, whichever manager runs it.
//!
//! Invariant: it holds no secret. Keys reach the daemon from the config, or with each run.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use lev_protocol::{Error, ErrorCode, Home};

use crate::launch::kept_variables;

/// How long the manager waits for the daemon to get ready, or to exit.
pub(super) const PATIENCE_SECS: u64 = 30;

pub struct Definition {
    pub(super) program: String,
    pub(super) arguments: Vec<String>,
    pub(super) variables: Vec<(&'static str, String)>,
    /// Variables that a daemon started from this shell would get, but which are not fit for a file.
    pub left_out: Vec<&'static str>,
}

/// Neither format can hold every byte.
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
    let (own, folders) = (std::env::current_exe()?.canonicalize()?, std::env::var_os("PATH").unwrap_or_default());
    let mut names = std::env::split_paths(&folders).map(|folder| folder.join("lev"));
    Ok(names.find(|name| name.is_absolute() && name.canonicalize().is_ok_and(|file| file == own)).unwrap_or(own))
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
            variables: vec![("LEV_HOME", plain_path(home.path())?)],
            left_out: Vec::new(),
        };
        if let Some(socket) = socket {
            definition.arguments.extend(["--socket".into(), plain_path(socket)?]);
        }
        for (name, value) in kept_variables() {
            let has_password = |value: &String| name.to_lowercase().ends_with("_proxy") && value.contains('@');
            match plain(&value).filter(|value| !has_password(value)) {
                Some(value) => definition.variables.push((name, value)),
                None => definition.left_out.push(name),
            }
        }
        Ok(definition)
    }
}
