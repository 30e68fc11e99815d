//! The running totals of tokens, cost and time.
//!
//! Invariant: they change in the transaction that stores the event, so no crash makes a tree forget what it has spent.

use lev_core::Event;
use lev_protocol::{RunId, Spending, Spent, Usage};
use rusqlite::{Connection, Row};

use crate::{Append, Journal, StoreError};

/// No sum of a provider's counts may overflow, whatever it reports.
const MAX_COUNT: u64 = 1 << 40;

pub(crate) fn record(connection: &Connection, append: &Append, at_ms: i64, event: &Event) -> Result<(), StoreError> {
    let run = &append.summary;
    let (model, calls, usage, cost_usd, time_ms) = if let Event::TokensUsed { call, model, cost_usd, .. } = event {
        (model.as_str(), 1, *call, *cost_usd, 0)
    } else if let Event::TimeUsed { ms } = event {
        (run.model.as_deref().unwrap_or_default(), 0, Usage::default(), Some(0.0), *ms)
    } else {
        return Ok(());
    };
    let sql = "INSERT INTO spending
               VALUES ((SELECT n FROM runs WHERE id = ?1), date(?2 / 1000, 'unixepoch'), ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)
               ON CONFLICT DO UPDATE SET calls = calls + ?5, unpriced = unpriced + ?6, prompt = prompt + ?7,
               completion = completion + ?8, cached = cached + ?9, cache_write = cache_write + ?10,
               cost_usd = cost_usd + ?11, time_ms = time_ms + ?12";
    let count = |count: u64| count.min(MAX_COUNT) as i64;
    connection.prepare_cached(sql)?.execute((
        append.ancestors.first().unwrap_or(&run.run_id).as_str(),
        at_ms,
        model,
        &run.agent_name,
        calls,
        cost_usd.is_none(),
        count(usage.prompt_tokens),
        count(usage.completion_tokens),
        count(usage.cached_tokens),
        count(usage.cache_write_tokens),
        cost_usd.unwrap_or(0.0),
        count(time_ms),
    ))?;
    Ok(())
}

fn count(row: &Row<'_>, column: usize) -> Result<u64, StoreError> {
    Ok(row.get::<_, f64>(column)? as u64)
}

impl Journal {
    /// By the run and all below it.
    pub fn spent(&self, root: &RunId) -> Result<Spent, StoreError> {
        let sql = "SELECT total(cost_usd), total(prompt + completion), total(time_ms) FROM spending
                   WHERE root = (SELECT n FROM runs WHERE id = ?1)";
        let read = |row: &Row<'_>| Ok(Spent { cost_usd: row.get(0)?, tokens: count(row, 1)?, time_ms: count(row, 2)? });
        Ok(self.all(sql, [root.as_str()], read)?.pop().unwrap_or_default())
    }

    /// From the day `since` on, oldest first.
    pub fn spending(&self, since: &str) -> Result<Vec<Spending>, StoreError> {
        let sql = "SELECT day, model, agent, total(calls), total(unpriced), total(prompt), total(completion),
                   total(cached), total(cache_write), total(cost_usd) FROM spending WHERE day >= ?1 AND calls > 0
                   GROUP BY 1, 2, 3 ORDER BY 1, 2, 3";
        self.all(sql, [since], |row| {
            let usage = Usage {
                prompt_tokens: count(row, 5)?,
                completion_tokens: count(row, 6)?,
                cached_tokens: count(row, 7)?,
                cache_write_tokens: count(row, 8)?,
            };
            let (day, model, agent, cost_usd) = (row.get(0)?, row.get(1)?, row.get(2)?, row.get(9)?);
            Ok(Spending { day, model, agent, calls: count(row, 3)?, unpriced_calls: count(row, 4)?, usage, cost_usd })
        })
    }
}
