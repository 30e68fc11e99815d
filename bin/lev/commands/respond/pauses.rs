//! Shows a run that lev has paused, and resumes it.

use clap::{Args, Command, FromArgMatches};
use lev_client::Client;
use lev_client::transcript::ForcedPause;
use lev_protocol::{Budget, Changed, Env, Error, Limit, Resume};

use crate::commands::{BudgetFlags, usage};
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
    let (flag, wanted) = match pause.waiting.limit {
        Some(Limit::Cost) => ("--max-cost", "an amount of dollars, such as 2.50"),
        Some(Limit::Tokens) => ("--max-tokens", "a number of tokens, such as 500000"),
        Some(Limit::Time) => ("--max-time", "a duration, such as 90m"),
        None => return Err(usage("that is no answer to this pause").with_hint("r resumes the run")),
    };
    // The flag's own parser reads the total, so that both take the same.
    let words = ["respond".to_owned(), format!("{flag}={}", line.trim_start_matches('$'))];
    let matches = BudgetFlags::augment_args(Command::new("respond")).try_get_matches_from(words);
    match matches.and_then(|matches| BudgetFlags::from_arg_matches(&matches)) {
        Ok(limits) => limits.budget(),
        Err(_) => Err(usage(format!("`{line}` is not {wanted}"))),
    }
}

/// Lets a run go on. One that has waited for a key takes this terminal's environment.
pub async fn resume(client: &mut Client, run: String, budget: Budget) -> Result<Changed, Error> {
    client.call(Resume { run, env: Some(Env::capture()), budget, replace_env: false }).await
}
