//! Reads the limits of a budget as a person types them.

use std::time::Duration;

use lev_protocol::{Budget, Error, ErrorCode, Limit};

/// Reads a duration such as `90m`. A bare number counts seconds.
pub fn read_duration(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}

/// Reads a typed total as a budget with that one limit.
pub fn read_total(limit: Limit, text: &str) -> Result<Budget, Error> {
    let text = text.trim();
    let refusal = |wanted: &str| Error::new(ErrorCode::BadArgument, format!("`{text}` is not {wanted}"));
    let mut budget = Budget::default();
    match limit {
        Limit::Cost => {
            let dollars = text.trim_start_matches('$').parse();
            budget.max_cost_usd = Some(dollars.map_err(|_| refusal("an amount of dollars, such as 2.50"))?);
        }
        Limit::Tokens => {
            budget.max_tokens = Some(text.parse().map_err(|_| refusal("a number of tokens, such as 500000"))?);
        }
        Limit::Time => {
            let time = read_duration(text).map_err(|_| refusal("a duration, such as 90m"))?;
            budget.max_time_ms = Some(u64::try_from(time.as_millis()).unwrap_or(u64::MAX));
        }
    }
    budget.check()
}
