//! `lev result`.

use std::io::IsTerminal;

use lev_client::files;
use lev_protocol::{Error, ErrorCode, Home, RunMeta, RunStatus, RunSummary};
use serde_json::json;

use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// The run
    id: String,
    /// Print the exact bytes. On a terminal, control characters are still spelled out
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<(), Error> {
    let read = |RunMeta { summary: run, .. }| {
        let info = run.final_output.clone().ok_or_else(|| no_result(&run))?;
        let path = home.run(&run.run_id).final_output();
        Ok((std::fs::read_to_string(&path).map_err(|error| files::unreadable(&path, &error))?, info, run))
    };
    let (content, info, run) = super::read_run(&home, &arguments.id, read).await?;
    if run.status != RunStatus::Complete {
        terminal::warn(&[format!("this is not the result of a completed turn: the run's status is {}", run.status)]);
    }
    if run.flags.max_iterations_hit {
        terminal::warn(&["the run stopped at its limit of model calls, so this may be unfinished".into()]);
    }
    if arguments.json {
        terminal::json(
            &json!({ "content": content, "stage": info.stage, "submitted_at": info.submitted_at, "truncated": info.truncated }),
        );
    } else if arguments.raw && !std::io::stdout().is_terminal() {
        terminal::write_raw(content.as_bytes());
    } else {
        terminal::line(content.replace("\r\n", "\n").trim_end_matches('\n'));
    }
    Ok(())
}

fn no_result(run: &RunSummary) -> Error {
    let (id, status) = (&run.run_id, run.status);
    let why = run.error.as_ref().map(|error| format!(" ({error})")).unwrap_or_default();
    let hint = if status.is_finished() {
        format!("`lev logs {id}` shows what it did")
    } else {
        format!("`lev attach {id}` follows it")
    };
    Error::new(ErrorCode::WrongState, format!("run {id} has no result: its status is {status}{why}")).with_hint(hint)
}
