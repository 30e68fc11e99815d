//! The running totals of tokens, cost and time.
//!
//! Invariant: they change in the transaction that stores the event, so no crash makes a tree forget what it has spent.

use std::path::PathBuf;

use lev_core::Event;
use lev_protocol::{CallTotals, RunId, Spending, Spent, Usage};
use rusqlite::{Connection, Row};

use crate::{Append, Journal, StoreError};

/// The most that one event adds to a count, so that no sum overflows, whatever a provider reports.
const MAX_COUNT: u64 = 1 << 40;

/// What one event adds to the totals.
struct Charge<'a> {
    model: &'a str,
    calls: i64,
    usage: Usage,
    /// It is absent if the call's price is unknown.
    cost_usd: Option<f64>,
    time_ms: u64,
}

/// Adds what the event has spent, if anything, to the totals of the run's tree.
pub(crate) fn record(connection: &Connection, append: &Append, at_ms: i64, event: &Event) -> Result<(), StoreError> {
    let run = &append.summary;
    let charge = if let Event::TokensUsed { call, model, cost_usd, .. } = event {
        Charge { model, calls: 1, usage: *call, cost_usd: *cost_usd, time_ms: 0 }
    } else if let Event::TimeUsed { ms } = event {
        let model = run.model.as_deref().unwrap_or_default();
        Charge { model, calls: 0, usage: Usage::default(), cost_usd: Some(0.0), time_ms: *ms }
    } else {
        return Ok(());
    };

    let sql = "INSERT INTO spending
               VALUES ((SELECT n FROM runs WHERE id = ?1), date(?2 / 1000, 'unixepoch'), ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)
               ON CONFLICT DO UPDATE SET calls = calls + ?5, unpriced = unpriced + ?6, prompt = prompt + ?7,
               completion = completion + ?8, cached = cached + ?9, cache_write = cache_write + ?10,
               cost_usd = cost_usd + ?11, time_ms = time_ms + ?12";
    let root = append.ancestors.first().unwrap_or(&run.run_id);
    let capped = |count: u64| count.min(MAX_COUNT) as i64;
    connection.prepare_cached(sql)?.execute((
        root.as_str(),
        at_ms,
        charge.model,
        &run.agent_name,
        charge.calls,
        charge.cost_usd.is_none(),
        capped(charge.usage.prompt_tokens),
        capped(charge.usage.completion_tokens),
        capped(charge.usage.cached_tokens),
        capped(charge.usage.cache_write_tokens),
        charge.cost_usd.unwrap_or(0.0),
        capped(charge.time_ms),
    ))?;
    Ok(())
}

fn count(row: &Row<'_>, column: usize) -> Result<u64, StoreError> {
    Ok(row.get::<_, f64>(column)? as u64)
}

impl Journal {
    /// What the run and all below it have spent.
    pub fn spent(&self, root: &RunId) -> Result<Spent, StoreError> {
        let sql = "SELECT total(cost_usd), total(prompt + completion), total(time_ms) FROM spending
                   WHERE root = (SELECT n FROM runs WHERE id = ?1)";
        let read = |row: &Row<'_>| Ok(Spent { cost_usd: row.get(0)?, tokens: count(row, 1)?, time_ms: count(row, 2)? });
        Ok(self.one(sql, [root.as_str()], read)?.unwrap_or_default())
    }

    /// The totals for each day, model and agent, and if asked each project, from the day `since` on, oldest first.
    pub fn spending(&self, since: &str, by_project: bool) -> Result<Vec<Spending>, StoreError> {
        // This chooses as `RunSummary::project_root` does.
        let sql = "SELECT day, model, agent, CASE WHEN ?2 THEN (
                       SELECT coalesce(summary ->> 'project', summary ->> '$.worktree.repository', summary ->> 'workdir')
                       FROM runs WHERE n = root
                   ) END, total(calls), total(unpriced), total(prompt), total(completion),
                   total(cached), total(cache_write), total(cost_usd) FROM spending WHERE day >= ?1 AND calls > 0
                   GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4";
        self.all(sql, (since, by_project), |row| {
            let usage = Usage {
                prompt_tokens: count(row, 6)?,
                completion_tokens: count(row, 7)?,
                cached_tokens: count(row, 8)?,
                cache_write_tokens: count(row, 9)?,
                ..Usage::default()
            };
            let sum =
                CallTotals { calls: count(row, 4)?, unpriced_calls: count(row, 5)?, usage, cost_usd: row.get(10)? };
            let project = row.get::<_, Option<String>>(3)?.map(PathBuf::from);
            Ok(Spending { day: row.get(0)?, model: row.get(1)?, agent: row.get(2)?, project, sum })
        })
    }
}
