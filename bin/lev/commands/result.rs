//! `lev result`.

mod artifacts;

use std::io::IsTerminal;
use std::path::PathBuf;

use lev_client::{Client, files};
use lev_protocol::{Error, ErrorCode, Home, RunStatus, RunSummary};
use serde_json::json;

use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// The run
    id: String,
    /// Print the exact bytes. On a terminal, control characters are still spelled out
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    /// Print this file of those that came with the output, or with --out copy only this one
    #[arg(long, value_name = "NAME", conflicts_with = "json")]
    artifact: Option<String>,
    /// Copy the files that came with the output into this folder. Nothing there is replaced
    #[arg(long, value_name = "DIR", conflicts_with_all = ["json", "raw"])]
    out: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let read = async |client: &mut Client, run: RunSummary| {
        let info = run.final_output.clone().ok_or_else(|| no_result(&run))?;
        let content = files::final_output(client, &run).await?.unwrap_or_default();
        Ok((content, info, run))
    };
    let (content, info, run) = super::read_run(&home, &arguments.id, read).await?;
    if run.status != RunStatus::Complete {
        terminal::warn(&[format!("this is not the result of a completed turn: the run's status is {}", run.status)]);
    }
    if run.flags.max_iterations_hit {
        terminal::warn(&["the run stopped at its limit of model calls, so this may be unfinished".into()]);
    }
    if let Some(folder) = &arguments.out {
        let chosen = artifacts::select(&info.artifacts, arguments.artifact.as_deref())?;
        artifacts::copy(&artifacts::AtHand::get(home, &run, chosen).await?.artifacts, folder)?;
    } else if let Some(name) = &arguments.artifact {
        let chosen = artifacts::select(&info.artifacts, Some(name))?;
        artifacts::print(&artifacts::AtHand::get(home, &run, chosen).await?.artifacts[0])?;
    } else if arguments.json {
        let mut result = json!({
            "content": content,
            "stage": info.stage,
            "submitted_at": info.submitted_at,
            "truncated": info.truncated,
        });
        if let Some(format) = info.format {
            result["format"] = format.into();
        }
        if !info.artifacts.is_empty() {
            result["artifacts"] = json!(info.artifacts);
        }
        terminal::json(&result);
    } else if arguments.raw && !std::io::stdout().is_terminal() {
        terminal::write_raw(content.as_bytes());
    } else {
        terminal::document(&content);
        if !info.artifacts.is_empty() {
            terminal::aside(&format!("artifacts: {}; --out DIR copies them", artifacts::names(&info.artifacts)));
        }
    }
    Ok(())
}

fn no_result(run: &RunSummary) -> Error {
    let RunSummary { run_id: id, status, .. } = run;
    let why = run.error.as_ref().map(|error| format!(" ({error})")).unwrap_or_default();
    let hint = if status.is_finished() {
        format!("`lev logs {id}` shows what it did")
    } else {
        format!("`lev attach {id}` follows it")
    };
    Error::new(ErrorCode::WrongState, format!("run {id} has no result: its status is {status}{why}")).with_hint(hint)
}
