//! The service as a systemd user unit.

use std::path::{Path, PathBuf};

use lev_protocol::{Error, ErrorCode};

use super::definition::TIMEOUT_SECS;
use super::{Definition, MARK, Role, Service, control, resolved};

const TARGET: &str = "default.target";
const DAEMON_LINES: &str = "\
# Only the daemon is signalled, so that commands outlast a restart.
# If no daemon comes back, their supervisors end them, with time to clean up.
KillMode=process
# A command that runs out of memory does not take the daemon with it.
OOMPolicy=continue
";

/// The unit's name, and the files that it may be in, best first.
///
/// An editor or a cron job may lack the shell's variables.
pub(super) fn name_and_files(user: &Path, stem: &str) -> (String, Vec<PathBuf>) {
    let name = format!("{stem}.service");
    let mut folders = Vec::new();
    if let Some(chosen) = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from)
        && chosen.is_absolute()
    {
        folders.push(chosen);
    }
    folders.push(user.join(".config"));
    let files = folders.iter().map(|folder| folder.join("systemd/user").join(&name)).collect();
    (name, files)
}

fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}

fn command_word(word: &str) -> String {
    let is_bare = word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_bare { word.into() } else { quoted(&word.replace('$', "$$")) }
}

fn command_line(definition: &Definition) -> String {
    let mut words = Vec::new();
    // However they are escaped, systemd refuses or misreads these in a program's path. It takes them in an argument.
    if definition.program.contains(['"', '\'', '\\', '$', '*', '?', '[']) {
        words.extend(["/bin/sh", "-c", r#"exec "$0" "$@""#]);
    }
    words.extend(definition.words());
    words.into_iter().map(command_word).collect::<Vec<_>>().join(" ")
}

/// The text of the unit's file.
pub(super) fn unit(role: Role, definition: &Definition) -> String {
    let (description, own_lines) = match role {
        Role::Daemon => ("lev, a host for LLM agents", DAEMON_LINES),
        Role::Console => ("lev's web console", ""),
        Role::Join => ("lev's link to a fleet", ""),
    };
    let command = command_line(definition);
    let mut variables = String::new();
    for (name, value) in &definition.variables {
        variables += &format!("Environment={}\n", quoted(&format!("{name}={value}")));
    }
    format!(
        "\
# {MARK} Make changes with `systemctl --user edit`.
[Unit]
Description={description}
# However often it has failed, it is started again.
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={command}
{variables}WorkingDirectory=/
Restart=on-failure
RestartSec=1
TimeoutSec={TIMEOUT_SECS}
{own_lines}
[Install]
WantedBy={TARGET}
"
    )
}

async fn systemctl(arguments: &[&str]) -> Result<String, Error> {
    control::run("systemctl", &[&["--user"], arguments].concat()).await
}

pub(super) async fn pid(service: &Service) -> Result<Option<u32>, Error> {
    let remedy = "log in directly, not through su or sudo, or run `loginctl enable-linger` and set XDG_RUNTIME_DIR";
    let no_manager = |error| control::unreachable("a systemd user manager", &error, remedy);
    let shown = systemctl(&["show", "--property=MainPID,FragmentPath", &service.name]).await.map_err(no_manager)?;
    // In a chroot, systemctl does nothing and reports success.
    let ignored = || Error::new(ErrorCode::WrongState, "systemctl ignores commands here");
    let pid = control::field(&shown, "MainPID").ok_or_else(|| no_manager(ignored()))?;
    // It may be the unit of another home, which is the default under another HOME.
    if let Some(file) = control::field(&shown, "FragmentPath").map(Path::new)
        && file.exists()
        && resolved(file) != resolved(&service.file)
    {
        let message = format!("systemd already has a {} from {}", service.name, file.display());
        return Err(Error::new(ErrorCode::WrongState, message).with_hint("remove that one, or choose another LEV_HOME"));
    }
    Ok(pid.parse().ok().filter(|pid| *pid != 0))
}

pub(super) async fn failure(service: &Service) -> Option<String> {
    let shown = systemctl(&["show", "--property=ActiveState,SubState,Result", &service.name]).await.ok()?;
    let has_failed = control::field(&shown, "ActiveState")? == "failed";
    let is_restarting = control::field(&shown, "SubState")?.starts_with("auto-restart");
    if has_failed || is_restarting { control::field(&shown, "Result").map(str::to_owned) } else { None }
}

pub(super) async fn enable(service: &Service) -> Result<(), Error> {
    // By its path, because the manager may not share this shell's XDG_CONFIG_HOME. This also reloads the unit.
    systemctl(&["enable", &service.file.to_string_lossy()]).await.map(drop)
}

pub(super) async fn remove(service: &Service) -> std::io::Result<()> {
    let is_disabled = pid(service).await.is_ok() && systemctl(&["disable", &service.name]).await.is_ok();
    let _ = std::fs::remove_file(service.file.with_file_name(format!("{TARGET}.wants")).join(&service.name));
    std::fs::remove_file(&service.file)?;
    if is_disabled {
        let _ = systemctl(&["daemon-reload"]).await;
        let _ = systemctl(&["reset-failed", &service.name]).await;
    }
    Ok(())
}

pub(super) async fn start(service: &Service) -> Result<(), Error> {
    pid(service).await?;
    // A unit with a limit on starts refuses even one that was asked for.
    let _ = systemctl(&["reset-failed", &service.name]).await;
    systemctl(&["start", &service.name]).await.map(drop)
}

pub(super) async fn stop(service: &Service) -> Result<(), Error> {
    pid(service).await?;
    systemctl(&["stop", &service.name]).await.map(drop)
}
