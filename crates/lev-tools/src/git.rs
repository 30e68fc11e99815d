//! Runs git for lev's own ends.
//!
//! Invariant: the caller's `GIT_` variables cannot point it at another repository.

use std::path::Path;
use std::process::{Command, Stdio};

use lev_protocol::Env;
use lev_protocol::text::excerpt;

/// These name config files, which the user may have moved.
const PASSED: [&str; 3] = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];

#[derive(Clone)]
pub(crate) struct Git<'a> {
    folder: &'a Path,
    env: &'a Env,
    settings: Vec<(&'static str, &'a Path)>,
    is_inert: bool,
}

impl<'a> Git<'a> {
    /// For asking about the config as it is.
    pub fn plain(folder: &'a Path, env: &'a Env) -> Self {
        Self { folder, env, settings: Vec::new(), is_inert: false }
    }

    /// It starts no hook and no file monitor.
    pub fn inert(folder: &'a Path, env: &'a Env) -> Self {
        Self { is_inert: true, ..Self::plain(folder, env) }
    }

    #[must_use]
    pub fn with(mut self, variable: &'static str, path: &'a Path) -> Self {
        self.settings.push((variable, path));
        self
    }

    /// The standard output, or what went wrong.
    pub fn bytes(&self, arguments: &[&str]) -> Result<Vec<u8>, String> {
        let inherited =
            self.env.0.iter().filter(|(name, _)| !name.starts_with("GIT_") || PASSED.contains(&name.as_str()));
        let mut command = Command::new("git");
        command.env_clear().envs(inherited).envs(self.settings.iter().copied()).current_dir(self.folder);
        if self.is_inert {
            command.args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"]);
        }
        let output =
            command.args(arguments).stdin(Stdio::null()).output().map_err(|it| format!("cannot run git: {it}"))?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let said = String::from_utf8_lossy(&output.stderr);
        Err(excerpt(said.lines().find_map(|line| line.strip_prefix("fatal: ")).unwrap_or(&said), 300))
    }

    /// Without the last line's end.
    pub fn text(&self, arguments: &[&str]) -> Result<String, String> {
        Ok(String::from_utf8_lossy(&self.bytes(arguments)?).trim_end_matches('\n').to_owned())
    }
}
