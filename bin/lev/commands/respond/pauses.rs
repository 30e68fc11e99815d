//! Shows a run that lev has paused, and resumes it.

use lev_client::Client;
use lev_client::totals::read_total;
use lev_client::transcript::ForcedPause;
use lev_protocol::{Budget, Changed, Env, Error, Limit, Resume};

use crate::commands::usage;
use crate::terminal::{self, NOTABLE};
use crate::watch::request;

pub fn show(pause: &ForcedPause) {
    terminal::write(NOTABLE, &format!("? This run {}:\n", pause.cause()));
    if let Some(detail) = &pause.waiting.detail {
        request::quote_plainly(detail);
    }
}

/// The words before the cursor, which say what can be typed.
pub fn prompt(pause: &ForcedPause) -> &'static str {
    match pause.waiting.limit {
        Some(Limit::Cost) => "  new total in dollars: ",
        Some(Limit::Tokens) => "  new total of tokens: ",
        Some(Limit::Time) => "  new total time, such as 90m: ",
        None => "  [r]esume, once you have seen to that: ",
    }
}

/// Reads a typed line as the budget to resume with. It is empty if the limits are to stay.
pub fn read_answer(pause: &ForcedPause, line: &str) -> Result<Budget, Error> {
    if matches!(line.to_lowercase().as_str(), "r" | "resume") {
        return Ok(Budget::default());
    }
    match pause.waiting.limit {
        Some(limit) => read_total(limit, line),
        None => Err(usage("that is no answer to this pause").with_hint("r resumes the run")),
    }
}

/// Lets a run go on. One that has waited for a key takes this terminal's environment.
pub async fn resume(client: &mut Client, run: String, budget: Budget) -> Result<Changed, Error> {
    client.call(Resume { run, env: Some(Env::capture()), budget, replace_env: false }).await
}
