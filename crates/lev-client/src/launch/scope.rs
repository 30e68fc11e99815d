//! Takes a new daemon out of its caller's systemd service, which would end it on stopping.

use std::path::Path;

use tokio::process::Command;

/// How `systemd-run` is found, and finds the user's manager. The daemon does not get them.
const VARIABLES: [&str; 3] = ["PATH", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"];

/// Whether the text of `/proc/PID/cgroup` puts that process in a service, or under one.
///
/// A login session is not in one, and is not left: it keeps the daemon after a logout, which the manager would not.
fn is_in_service(cgroups: &str) -> bool {
    cgroups.lines().flat_map(|line| line.split('/')).any(|unit| unit.ends_with(".service"))
}

/// A command that runs `program` in a scope of its own. `None` if that is not needed, or there is no user manager.
pub(super) fn command(program: &Path) -> Option<Command> {
    let runtime = std::env::var_os("XDG_RUNTIME_DIR")?;
    let has_manager = Path::new(&runtime).join("systemd/private").exists();
    if !has_manager || !is_in_service(&std::fs::read_to_string("/proc/self/cgroup").ok()?) {
        return None;
    }
    let mut command = Command::new("systemd-run");
    command.env_clear();
    for name in VARIABLES {
        if let Some(value) = std::env::var_os(name) {
            command.env(name, value);
        }
    }
    command.args(["--user", "--scope", "--quiet", "--collect", "--description=lev, a host for LLM agents"]);
    // Then a command that runs out of memory does not end the whole scope. Older systemd has no other way to say so.
    command.arg("--property=Delegate=yes");
    command.arg(program);
    Some(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_left_and_a_login_session_is_not() {
        assert!(is_in_service("0::/user.slice/user-1000.slice/user@1000.service/app.slice/gascity.service\n"));
        assert!(is_in_service("2:cpu:/\n1:name=systemd:/system.slice/gc.service\n0::/\n"));
        assert!(!is_in_service("0::/user.slice/user-1000.slice/session-3.scope\n"));
        assert!(!is_in_service("0::/\n"));
    }
}
