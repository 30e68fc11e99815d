//! The service as a launchd agent. It has not been run against launchd itself.

use std::path::{Path, PathBuf};

use lev_protocol::Error;

use super::definition::TIMEOUT_SECS;
use super::{Definition, MARK, Service, control};

/// The agent's label, and the one file that it may be in.
pub(super) fn name_and_files(user: &Path, stem: &str) -> (String, Vec<PathBuf>) {
    let label = format!("local.{stem}");
    let file = user.join(format!("Library/LaunchAgents/{label}.plist"));
    (label, vec![file])
}

fn string(text: &str) -> String {
    format!("<string>{}</string>", text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

/// The text of the agent's property list.
pub(super) fn agent(label: &str, definition: &Definition) -> String {
    let words: String = definition.words().map(|word| format!("    {}\n", string(word))).collect();
    let mut variables = String::new();
    for (name, value) in &definition.variables {
        variables += &format!("    <key>{name}</key>{}\n", string(value));
    }
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<!-- {MARK} -->
<plist version="1.0">
<dict>
  <key>Label</key><string>{label}</string>
  <key>ProgramArguments</key>
  <array>
{words}  </array>
  <key>EnvironmentVariables</key>
  <dict>
{variables}  </dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>ExitTimeOut</key><integer>{TIMEOUT_SECS}</integer>
  <key>ProcessType</key><string>Interactive</string>
</dict>
</plist>
"#
    )
}

async fn launchctl(arguments: &[&str]) -> Result<String, Error> {
    control::run("launchctl", arguments).await
}

fn domain() -> String {
    format!("gui/{}", rustix::process::getuid().as_raw())
}

fn target(service: &Service) -> String {
    format!("{}/{}", domain(), service.name)
}

/// What launchd says of the agent, if it is loaded.
async fn loaded(service: &Service) -> Result<Option<String>, Error> {
    let no_session = |error| control::unreachable("your launchd session", &error, "log in at the Mac's own screen");
    if let Ok(facts) = launchctl(&["print", &target(service)]).await {
        return Ok(Some(facts));
    }
    launchctl(&["print", &domain()]).await.map_err(no_session)?;
    Ok(None)
}

pub(super) async fn pid(service: &Service) -> Result<Option<u32>, Error> {
    let Some(facts) = loaded(service).await? else { return Ok(None) };
    Ok(control::field(&facts, "pid").and_then(|pid| pid.parse().ok()))
}

pub(super) async fn enable(service: &Service) -> Result<(), Error> {
    launchctl(&["enable", &target(service)]).await.map(drop)
}

pub(super) async fn start(service: &Service) -> Result<(), Error> {
    match loaded(service).await? {
        Some(_) => launchctl(&["kickstart", &target(service)]).await.map(drop),
        None => launchctl(&["bootstrap", &domain(), &service.file.to_string_lossy()]).await.map(drop),
    }
}

/// Unloads the agent until the next start or login, which then reads the file anew.
pub(super) async fn stop(service: &Service) -> Result<(), Error> {
    match loaded(service).await? {
        Some(_) => launchctl(&["bootout", &target(service)]).await.map(drop),
        None => Ok(()),
    }
}
