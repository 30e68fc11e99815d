//! Runs a manager's control program.

use std::process::Stdio;
use std::time::Duration;

use lev_protocol::text::excerpt;
use lev_protocol::{Error, ErrorCode};

/// Longer than a service is given to start or to stop.
const TIMEOUT: Duration = Duration::from_secs(super::definition::TIMEOUT_SECS + 5);

/// Runs `program` and returns what it printed. Nothing of it reaches the caller's own input or output.
pub(super) async fn run(program: &str, arguments: &[&str]) -> Result<String, Error> {
    let failed = |why: &str| Error::new(ErrorCode::WrongState, format!("{program}: {why}"));
    let mut command = tokio::process::Command::new(program);
    command.args(arguments).stdin(Stdio::null()).kill_on_drop(true);
    let output = match tokio::time::timeout(TIMEOUT, command.output()).await {
        Ok(Ok(output)) => output,
        Ok(Err(error)) if error.kind() == std::io::ErrorKind::NotFound => return Err(failed("not found on PATH")),
        Ok(Err(error)) => return Err(failed(&error.to_string())),
        Err(_) => return Err(failed(&format!("no answer within {} s", TIMEOUT.as_secs()))),
    };

    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    match String::from_utf8_lossy(&output.stderr).trim().lines().next() {
        Some(line) => Err(failed(&excerpt(line.trim_end_matches('.'), 300))),
        None => Err(failed(&output.status.to_string())),
    }
}

/// The value on the first line that reads `key=value`, with any blanks around the two.
pub(super) fn field<'a>(output: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = output.lines().filter_map(|line| line.split_once('='));
    let (_, value) = pairs.find(|(name, _)| name.trim() == key)?;
    Some(value.trim())
}

/// The error for a manager that does not answer.
pub(super) fn unreachable(whom: &str, cause: &Error, remedy: &str) -> Error {
    Error::new(ErrorCode::WrongState, format!("cannot reach {whom} ({cause})"))
        .with_hint(format!("{remedy}; lev also works without the service, and starts its daemon when it needs one"))
}
