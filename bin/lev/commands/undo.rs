//! `lev undo`.

use std::process::ExitCode;

use lev_protocol::text::counted;
use lev_protocol::{CallId, Error, Home, Undo, UndoTarget, Undone};
use serde_json::json;

use crate::terminal::{self, question};

#[derive(clap::Args)]
#[command(after_help = "\
With no --to or --to-call it takes back all that the run has changed. Right after an undo, it takes back that undo.
A file that someone else has changed since is kept and named. Commits and ignored files are not touched.")]
pub struct Arguments {
    /// The run
    id: String,
    /// Go to the files as they were at the end of this turn; 0 is the start of the run
    #[arg(long, value_name = "TURN")]
    to: Option<u32>,
    /// Go to the files as they were at the end of this tool call, whose number is in `lev logs`
    #[arg(long, value_name = "N", conflicts_with = "to")]
    to_call: Option<u32>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// List the files, and change nothing
    #[arg(short = 'n', long, conflicts_with = "yes")]
    dry_run: bool,
    /// Print JSON; it needs --yes or --dry-run
    #[arg(long)]
    json: bool,
}

pub async fn main(home: Home, arguments: Arguments) -> Result<ExitCode, Error> {
    let must_ask = !arguments.yes && !arguments.dry_run;
    if must_ask && arguments.json {
        return Err(super::usage("--json asks no question").with_hint("add --yes, or --dry-run to change nothing"));
    }
    let to = arguments.to.map(UndoTarget::Turn).or(arguments.to_call.map(|call| UndoTarget::Call(CallId(call))));
    let request = Undo { run: arguments.id, to, dry_run: !arguments.yes, ..Undo::default() };
    let mut client = super::starting_client(home, "undo");
    let first = client.call(request.clone()).await?;
    if arguments.json {
        terminal::json(&json!(first));
        return Ok(ExitCode::SUCCESS);
    }

    print_paths(&first);
    let count = first.outcome.restored.count();
    if count == 0 {
        terminal::aside("nothing to undo");
        return Ok(ExitCode::SUCCESS);
    }
    let summary = format!("{} back as at {}", counted(count, "file"), first.outcome.moment);
    if arguments.dry_run {
        terminal::aside(&format!("would put {summary}"));
        return Ok(ExitCode::SUCCESS);
    }
    if arguments.yes {
        print_ending(&first);
        return Ok(ExitCode::SUCCESS);
    }

    if !terminal::is_interactive() {
        return Err(super::usage("nothing was undone, because there is no terminal to ask at").with_hint("add --yes"));
    }
    if !question::confirm(&format!("Put {summary}?")).await {
        terminal::aside("nothing was undone");
        return Ok(ExitCode::FAILURE);
    }
    let done = client.call(Undo { dry_run: false, stamp: Some(first.stamp), ..request }).await?;
    if done.outcome != first.outcome {
        print_paths(&done);
    }
    print_ending(&done);
    Ok(ExitCode::SUCCESS)
}

fn print_paths(undone: &Undone) {
    for line in undone.outcome.lines(usize::MAX) {
        terminal::line(&line);
    }
    terminal::warn(&undone.remarks);
}

fn print_ending(undone: &Undone) {
    terminal::aside(&format!("{}; `lev undo {}` takes this back", undone.outcome, undone.run_id));
}
