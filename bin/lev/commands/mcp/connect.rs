//! `lev mcp test`, `login` and `logout`: the commands that talk to a server.
//!
//! The daemon reads a login's file whenever it uses the server, so it needs no word of a login or a logout.

use std::sync::Arc;

use lev_config::ConfigFile;
use lev_process::Supervisors;
use lev_protocol::text::{counted, excerpt};
use lev_protocol::{Env, Error, ErrorCode, Home, McpServer};
use lev_tools::mcp::oauth::{self, LoginFile, Logout, PendingLogin};
use lev_tools::mcp::variables::Expander;
use lev_tools::mcp::{McpLimits, McpPool, McpTarget};
use lev_tools::secrets::Secrets;
use tokio::sync::mpsc;

use crate::terminal;

/// The server as a run in this folder would have it.
fn target(home: &Home, name: &str) -> Result<McpTarget, Error> {
    let server = super::find(home, name)?;
    let workdir = std::env::current_dir()
        .map_err(|error| Error::new(ErrorCode::BadArgument, format!("cannot work in this folder: {error}")))?;
    let env = Env::capture();
    let target = McpTarget::trusted(&server, workdir, &env, Secrets::of(&env, &[]), home);
    terminal::warn(&target.warnings());
    Ok(target)
}

pub(super) async fn test(home: &Home, name: &str) -> Result<(), Error> {
    let target = target(home, name)?;
    let binary = lev_process::tree::own_binary()
        .map_err(|error| Error::new(ErrorCode::Internal, format!("cannot find lev's own binary: {error}")))?;
    let pool = McpPool::new(Arc::new(Supervisors::new(binary, home.jobs(), Default::default)), McpLimits::default());
    let offer = pool.offer(&target).await.map_err(|why| Error::new(ErrorCode::BadConfig, why))?;

    terminal::warn(&offer.warnings);
    let product = offer.product.as_deref().unwrap_or(name).trim();
    terminal::line(&format!("{product}, MCP {}, {}", offer.protocol_version, counted(offer.tools.len(), "tool")));
    if let Some(instructions) = &offer.instructions {
        terminal::line(&format!("instructions: {}", excerpt(instructions, 100)));
    }
    if !offer.tools.is_empty() {
        let rows = offer.tools.iter().map(|tool| [tool.name.clone(), excerpt(tool.description.trim(), 70)]);
        terminal::table(["TOOL", "DESCRIPTION"], rows);
    }
    Ok(())
}

pub(super) async fn log_in(home: &Home, name: &str, may_open_browser: bool) -> Result<(), Error> {
    let failed = |why: String| Error::new(ErrorCode::BadConfig, format!("cannot log in to `{name}`: {why}"));
    let target = target(home, name)?;
    let env = Env::capture();
    let mut settings = target.server.oauth.clone().unwrap_or_default();
    let mut expander = Expander::new(&env);
    for text in settings.client_id.iter_mut().chain(&mut settings.client_secret) {
        *text = expander.text(text);
    }
    if let Some(variable) = expander.unset.first() {
        return Err(failed(format!("its `oauth` names ${{{variable}}}, which is not set")));
    }

    let login = PendingLogin::start(&target, settings).await.map_err(failed)?;
    terminal::aside(&format!("Open this page to log in to {name}:"));
    terminal::line(login.page());
    terminal::aside(
        "If the browser is on another machine, its last page will not load. Paste that page's address here.",
    );
    if may_open_browser {
        crate::browser::open(&env, login.page());
    }
    login.finish(first_typed_line()).await.map_err(failed)?;
    terminal::aside(&format!("logged in to {name}"));
    Ok(())
}

/// Reads on a thread of its own, which the command does not wait for when the browser comes back first.
fn first_typed_line() -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        if let Some(line) = std::io::stdin().lines().map_while(Result::ok).find(|line| !line.trim().is_empty()) {
            let _ = sender.blocking_send(line);
        }
    });
    receiver
}

fn login_file(home: &Home, server: &McpServer) -> Option<LoginFile> {
    let url = Expander::new(&Env::capture()).text(server.url.as_ref()?);
    Some(LoginFile::of(home, &url))
}

pub(super) async fn log_out(home: &Home, name: &str) -> Result<(), Error> {
    let server = super::find(home, name)?;
    end_login(name, login_file(home, &server)).await
}

/// Logs out of a server that has been removed, unless another one in the config has its URL.
pub(super) async fn forget_unused_login(home: &Home, removed: &McpServer) -> Result<(), Error> {
    let file = login_file(home, removed);
    let is_shared = ConfigFile::read(home)?.mcp_servers()?.iter().any(|server| login_file(home, server) == file);
    if is_shared || !file.as_ref().is_some_and(LoginFile::exists) {
        return Ok(());
    }
    end_login(&removed.name, file).await
}

async fn end_login(name: &str, file: Option<LoginFile>) -> Result<(), Error> {
    let logout = match file {
        Some(file) => oauth::log_out(&file).await.map_err(|why| Error::new(ErrorCode::Storage, why))?,
        None => Logout::WasNotLoggedIn,
    };
    terminal::line(&match logout {
        Logout::WasNotLoggedIn => format!("you were not logged in to {name}"),
        Logout::Revoked => format!("logged out of {name}"),
        Logout::Deleted => format!("logged out of {name}; its tokens are deleted, but the server has not revoked them"),
    });
    Ok(())
}
