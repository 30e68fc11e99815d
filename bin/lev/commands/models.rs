//! `lev models`.

use lev_config::Diagnostics;
use lev_models::Reachability;
use lev_protocol::{Env, Error, Home};
use serde_json::json;

use super::one_line;
use crate::terminal;

#[derive(clap::Args)]
#[command(after_help = "Prices are US dollars for a million tokens. No tokens are spent.")]
pub struct Arguments {
    /// Only models whose name holds this text. `list` means all
    filter: Option<String>,
    /// Print each provider and its models as JSON
    #[arg(long)]
    json: bool,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let mut diagnostics = Diagnostics::gather(&home, &super::absolute(".".as_ref())?, &Env::capture()).await?;
    let filter = arguments.filter.filter(|filter| filter != "list").unwrap_or_default().to_lowercase();
    for report in &mut diagnostics.providers {
        report.models.retain(|model| model.name().to_lowercase().contains(&filter));
    }
    if arguments.json {
        terminal::json(&json!({ "default": diagnostics.model.ok(), "providers": diagnostics.providers }));
        return Ok(());
    }
    for report in diagnostics.providers.iter().filter(|report| report.state != Reachability::NotSetUp) {
        let said: Vec<_> = report.detail.iter().chain(&report.fix).map(String::as_str).collect();
        if !said.is_empty() {
            terminal::warn(&[one_line(&said.join("; "))]);
        }
    }
    let models: Vec<_> = diagnostics.providers.iter().flat_map(|report| &report.models).collect();
    if models.is_empty() {
        // With no provider at all, the error about the default model says what to do.
        diagnostics.model?;
        terminal::line("no such model is reachable");
        return Ok(());
    }
    let rows = models.into_iter().map(|model| {
        let mark = if diagnostics.model.as_ref().is_ok_and(|name| *name == model.name()) { "*" } else { " " };
        let (input, output) = match model.price {
            Some(price) => (price.input.to_string(), price.output.to_string()),
            None => ("unknown".into(), "unknown".into()),
        };
        [format!("{mark} {}", one_line(&model.name())), model.window_tokens.to_string(), input, output]
    });
    terminal::table(["  MODEL", "WINDOW", "$ IN", "$ OUT"], rows);
    Ok(())
}
