//! The line with which `--events` ends.

use lev_client::files;
use lev_protocol::{EndReason, Home, RunId, RunStatus, Usage};
use serde::Serialize;
use serde_json::json;

use crate::commands::read_run;
use crate::terminal;
use crate::watch::{AwaitedTree, Parked, ParkedRow};

/// How a run stands when lev stops following it. The tokens and the cost are those of its whole tree.
#[derive(Serialize)]
#[serde(tag = "type", rename = "outcome")]
struct Outcome<'a> {
    run_id: &'a RunId,
    status: RunStatus,
    /// Why the turn ended. It is null for a run that is parked, as are `error` and `result`.
    reason: Option<EndReason>,
    error: Option<&'a str>,
    /// What `lev result` prints.
    result: Option<String>,
    parked: Vec<ParkedRow<'a>>,
    #[serde(flatten)]
    usage: Usage,
    cost_usd: Option<f64>,
}

/// Prints a tree's outcome. A result that cannot be read costs only itself, with a warning.
pub async fn print(home: &Home, tree: &AwaitedTree) {
    let parked = tree.parked();
    let mut outcome = Outcome {
        run_id: &tree.root,
        status: tree.status,
        reason: None,
        error: None,
        result: None,
        parked: parked.iter().map(Parked::row).collect(),
        usage: tree.usage,
        cost_usd: tree.cost_usd,
    };
    if let Some(ending) = &tree.ending {
        outcome.status = ending.status;
        outcome.reason = Some(ending.reason);
        outcome.error = ending.error.as_deref();
        match read_run(home, tree.root.as_str(), async |client, run| files::final_output(client, &run).await).await {
            Ok(result) => outcome.result = result,
            Err(error) => terminal::warn(&[error.sentence()]),
        }
    }
    terminal::json(&json!(outcome));
}
