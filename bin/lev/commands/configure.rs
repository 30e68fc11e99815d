//! `lev mode` and `lev model`, and the flag that gives a new run its mode.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use lev_client::transcript::{MODES, mode_meaning, mode_name, mode_named};
use lev_protocol::{Configure, Env, Error, Get, Home, Options, RunId, RunMode};
use serde_json::json;

use crate::terminal::{self, DIM};

#[derive(clap::Args)]
pub struct ModeFlag {
    /// The mode to start in [default: ask, or auto with the sandbox]
    #[arg(long, value_parser = mode_parser(), conflicts_with = "yolo")]
    pub mode: Option<RunMode>,
}

#[derive(clap::Args)]
pub struct ModeArguments {
    /// The run
    id: String,
    /// Its new mode, and that of the runs below it [default: print the present one and the choices]
    #[arg(value_parser = mode_parser())]
    mode: Option<RunMode>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ModelArguments {
    /// The run
    id: String,
    /// Its new model, as [provider/]id [default: print the present one and the choices]
    model: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn mode_parser() -> impl TypedValueParser<Value = RunMode> {
    PossibleValuesParser::new(MODES.map(|mode| PossibleValue::new(mode_name(mode))))
        .map(|name| mode_named(&name).expect("the parser takes only the names of modes"))
}

pub async fn mode(home: Home, arguments: ModeArguments) -> Result<(), Error> {
    let request = Configure { run: arguments.id, mode: arguments.mode, model: None, env: Env::capture() };
    let (run, options) = configure(home, "mode", request).await?;
    if arguments.json {
        terminal::json(&json!({ "run_id": run, "mode": options.mode, "modes": MODES }));
        return Ok(());
    }

    terminal::line(&format!("the mode of {run} is {}", mode_name(options.mode)));
    if arguments.mode.is_none() {
        for mode in MODES {
            terminal::line(&format!("{} {:4}  {}", mark(mode == options.mode), mode_name(mode), mode_meaning(mode)));
        }
        terminal::write(DIM, &format!("`lev mode {run} MODE` changes it\n"));
    }
    Ok(())
}

pub async fn model(home: Home, arguments: ModelArguments) -> Result<(), Error> {
    let lists_choices = arguments.model.is_none();
    let request = Configure { run: arguments.id, mode: None, model: arguments.model, env: Env::capture() };
    let (run, options) = configure(home, "model", request).await?;
    if arguments.json {
        terminal::json(&json!({ "run_id": run, "model": options.model, "models": options.models }));
        return Ok(());
    }

    match &options.model {
        Some(model) => terminal::line(&format!("the model of {run} is {model}")),
        None => terminal::line(&format!("{run} has no model yet; `lev setup` adds a provider")),
    }
    if lists_choices {
        for model in &options.models {
            terminal::line(&format!("{} {model}", mark(Some(model) == options.model.as_ref())));
        }
        terminal::write(DIM, &format!("`lev model {run} MODEL` changes it, also to one that is not listed\n"));
    }
    Ok(())
}

/// Makes the request, and returns the run's whole id with the reply.
async fn configure(home: Home, command: &str, request: Configure) -> Result<(RunId, Options), Error> {
    let mut client = super::starting_client(home, command);
    let run = client.call(Get { run: request.run.clone() }).await?.summary.run_id;
    let options = client.call(Configure { run: run.to_string(), ..request }).await?;
    Ok((run, options))
}

/// What stands before a choice in a list.
fn mark(is_present: bool) -> char {
    if is_present { '*' } else { ' ' }
}
