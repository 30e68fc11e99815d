//! `lev list`.

use lev_blueprint::{AgentLocation, Installed};
use lev_protocol::text::excerpt;
use lev_protocol::{Error, Home};
use serde_json::{Value, json};

use super::catalog::AgentCatalog;
use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// Which to list
    #[arg(long, value_enum, default_value_t)]
    filter: Filter,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Filter {
    /// Both kinds
    #[default]
    All,
    /// Those in your own folders
    Agents,
    /// Those that come with lev
    Blueprints,
}

pub fn main(home: &Home, arguments: &Arguments) -> Result<(), Error> {
    let catalog = AgentCatalog::read(home);
    let is_wanted = |agent: &&Installed| match arguments.filter {
        Filter::All => true,
        Filter::Agents => agent.source != AgentLocation::Bundled,
        Filter::Blueprints => agent.source == AgentLocation::Bundled,
    };
    let agents: Vec<_> = catalog.agents.iter().filter(is_wanted).collect();
    if arguments.json {
        let agents: Value = agents.into_iter().map(object).collect();
        let folders: Value = catalog.paths.folders().map(|folder| folder.to_string_lossy()).collect();
        terminal::json(&json!({ "agents": agents, "search_paths": folders }));
    } else if agents.is_empty() {
        terminal::aside("no such agents; `lev create` starts one, and `lev add` installs it");
    } else {
        terminal::table(["NAME", "VERSION", "SOURCE", "DESCRIPTION"], agents.into_iter().map(row));
    }
    Ok(())
}

/// An agent as JSON. This does not use `Serialize`, which fails on a path that is not UTF-8.
fn object(agent: &Installed) -> Value {
    let mut object = json!({
        "name": agent.name, "version": agent.version, "description": agent.description, "source": agent.source,
        "path": agent.path.as_ref().map(|path| path.to_string_lossy()),
    });
    if let Some(error) = &agent.error {
        object["error"] = json!(error);
    }
    object
}

fn row(agent: &Installed) -> [String; 4] {
    let description = match agent.error {
        Some(_) => format!("does not load; `lev validate {}` says why", super::shell_word(&agent.name)),
        None => excerpt(&agent.description, 80),
    };
    [agent.name.clone(), excerpt(&agent.version, 20), agent.source.as_str().into(), description]
}
