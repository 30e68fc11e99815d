//! Opens a page in the user's browser.

use std::process::{Command, Stdio};

use lev_protocol::Env;

/// The program that opens pages, if there is a screen for it.
pub fn program(env: &Env) -> Option<&str> {
    let has_screen = env.get("DISPLAY").or(env.get("WAYLAND_DISPLAY")).is_some();
    match env.get("BROWSER") {
        Some(browser) => Some(browser),
        None if cfg!(target_os = "macos") && env.get("SSH_CONNECTION").is_none() => Some("open"),
        None if has_screen => Some("xdg-open"),
        None => None,
    }
}

/// Starts the browser if there is one. Callers print the address too, so a failure does no harm.
pub fn open(env: &Env, page: &str) {
    let Some(program) = program(env) else { return };
    let mut browser = Command::new(program);
    let _ = browser.arg(page).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
}
