//! `lev serve`.

use std::path::{Path, PathBuf};

use lev_blueprint::{BLUEPRINT_FILE, Source};
use lev_config::{ServeTable, TokenTable};
use lev_http::{Options, Server, TokenEntry};
use lev_protocol::{Error, Home, Spawn};

use super::catalog::AgentCatalog;
use super::{ListenFlags, RunFlags};
use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// An agent's name, folder or file [default: the workdir's agent.leviath, else the bundled coder]
    #[arg(long, conflicts_with = "via")]
    agent: Option<String>,
    /// The port to listen on. 0 takes any free one
    #[arg(long, default_value_t = 3000)]
    port: u16,
    #[command(flatten)]
    listen_flags: ListenFlags,
    /// Where threads work. A request can choose only a folder inside it
    #[arg(long, value_name = "DIR", default_value = ".")]
    workdir: PathBuf,
    #[command(flatten)]
    run_flags: RunFlags,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let Arguments { agent, port, listen_flags, workdir, run_flags } = arguments;
    let workdir = super::real_workdir(&workdir)?;
    // The agent is settled here, or a request would choose one by choosing a folder.
    let own_blueprint = workdir.join(BLUEPRINT_FILE);
    let agent_found = agent.is_none() && run_flags.via.is_none() && own_blueprint.exists();
    let agent = if run_flags.via.is_some() {
        None
    } else if agent_found {
        Some(own_blueprint.display().to_string())
    } else {
        Some(agent.unwrap_or_else(|| "coder".into()))
    };
    let template = Spawn { workdir, agent_found, ..run_flags.into_spawn(agent)? };
    let (agent_name, agent_description) = match &template.via {
        Some(other) => (other.clone(), format!("{other}, hosted by lev")),
        None => describe(&home, template.agent.as_deref().unwrap_or_default())?,
    };

    let config = read_config(&home)?;
    let endpoint = listen_flags.endpoint(port);
    let server = Server::bind(home, Options { endpoint, template, agent_name, agent_description }, config).await?;
    if let Some(path) = &server.token_file {
        terminal::aside(&format!("the token is in {}", path.display()));
    }
    terminal::line(&format!("listening on {}://{}", server.listener.scheme(), server.listener.address));
    server.run().await
}

/// Reads `[serve]` for the server, which as a front end does not read the config itself.
fn read_config(home: &Home) -> Result<lev_http::Config, Error> {
    let ServeTable {
        tokens,
        approvals,
        allowed_hosts,
        allowed_origins,
        public_url,
        lease_secs,
        keep_alive_secs,
        idle_secs,
    } = ServeTable::read(home).map_err(lev_http::bad_config)?;
    let entry = |TokenTable { name, roles, token, token_env }| TokenEntry { name, roles, token, token_env };
    let tokens = tokens.into_iter().map(entry).collect();
    Ok(lev_http::Config {
        tokens,
        approvals,
        allowed_hosts,
        allowed_origins,
        public_url,
        lease_secs,
        keep_alive_secs,
        idle_secs,
    })
}

/// A blueprint's name and description. One that does not load stops the server before it listens.
fn describe(home: &Home, agent: &str) -> Result<(String, String), Error> {
    let path = Path::new(agent);
    let source = if path.is_absolute() { Source::read(path)? } else { AgentCatalog::read(home).source(agent)? };
    let (blueprint, _) = lev_blueprint::load(&source.with_global_tools(&home.tools()))?;
    Ok((blueprint.agent.name, blueprint.agent.description))
}
