//! Runs a manager's control program.

use std::process::Stdio;
use std::time::Duration;

use lev_protocol::text::excerpt;
use lev_protocol::{Error, ErrorCode};

/// Longer than a service is given to start or to stop.
const TIMEOUT: Duration = Duration::from_secs(super::definition::PATIENCE_SECS + 5);

/// Returns what it printed. Nothing of it reaches the caller's own input or output.
pub(super) async fn run(program: &str, arguments: &[&str]) -> Result<String, Error> {
    let failed = |why: &str| Error::new(ErrorCode::WrongState, format!("{program}: {why}"));
    let mut command = tokio::process::Command::new(program);
    let output =
        tokio::time::timeout(TIMEOUT, command.args(arguments).stdin(Stdio::null()).kill_on_drop(true).output());
    match output.await {
        Err(_) => Err(failed(&format!("no answer within {} s", TIMEOUT.as_secs()))),
        Ok(Err(error)) if error.kind() == std::io::ErrorKind::NotFound => Err(failed("not found on PATH")),
        Ok(Err(error)) => Err(failed(&error.to_string())),
        Ok(Ok(output)) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Ok(Ok(output)) => Err(match String::from_utf8_lossy(&output.stderr).trim().lines().next() {
            Some(line) => failed(&excerpt(line.trim_end_matches('.'), 300)),
            None => failed(&output.status.to_string()),
        }),
    }
}

/// The value on the first line that reads `key=value`, with any blanks around the two.
pub(super) fn field<'a>(output: &'a str, key: &str) -> Option<&'a str> {
    let pairs = output.lines().filter_map(|line| line.split_once('='));
    pairs.filter(|(name, _)| name.trim() == key).map(|(_, value)| value.trim()).next()
}

pub(super) fn unreachable(whom: &str, cause: &Error, remedy: &str) -> Error {
    Error::new(ErrorCode::WrongState, format!("cannot reach {whom} ({cause})"))
        .with_hint(format!("{remedy}; lev also works without the service, and starts its daemon when it needs one"))
}
