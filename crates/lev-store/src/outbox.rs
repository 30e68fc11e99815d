//! Notifications that are still to be delivered.
//!
//! Invariant: one is stored with the event that it tells of, and removed only after its delivery.

use lev_core::Event;
use rusqlite::{Connection, Row};

use crate::{Append, Journal, Store, StoreError};

/// Names the channels to which a new notification goes. It is called on the writer's thread.
pub type Channels = Box<dyn Fn() -> Vec<&'static str> + Send>;

#[derive(Debug)]
pub struct Letter {
    pub channel: &'static str,
    seq: i64,
    pub due_at_ms: i64,
    pub attempts: u32,
    /// A `Notification`, as JSON.
    pub body: String,
}

pub(crate) fn post(
    connection: &Connection,
    channels: &[&str],
    (store, seq): (&str, i64),
    append: &Append,
    (at_ms, event): &(i64, Event),
) -> Result<(), StoreError> {
    let tell = || event.notification(format!("{store}-{seq}"), *at_ms, &append.summary, append.output.as_deref());
    let Some(notification) = (!channels.is_empty()).then(tell).flatten() else { return Ok(()) };
    // A root that is still under way pauses at the same limit, and that is told once.
    let is_at_limit = notification.waiting_on.as_ref().is_some_and(|waiting| waiting.limit.is_some());
    if let Some(root) = append.ancestors.first().filter(|_| is_at_limit) {
        let sql = "SELECT 1 FROM runs WHERE id = ?1 AND active_until = ?2";
        if connection.prepare_cached(sql)?.exists((root.as_str(), i64::MAX))? {
            return Ok(());
        }
    }
    let body = serde_json::to_string(&notification)?;
    for channel in channels {
        connection.prepare_cached("INSERT INTO outbox VALUES (?1, ?2, 0, 0, ?3)")?.execute((channel, seq, &body))?;
    }
    Ok(())
}

impl Journal {
    /// The one that is due first. New ones are due at once, in the order of their events.
    pub fn next_letter(&self, channel: &'static str) -> Result<Option<Letter>, StoreError> {
        let sql =
            "SELECT seq, due_at_ms, attempts, body FROM outbox WHERE channel = ?1 ORDER BY due_at_ms, seq LIMIT 1";
        let read = |row: &Row<'_>| {
            Ok(Letter { channel, seq: row.get(0)?, due_at_ms: row.get(1)?, attempts: row.get(2)?, body: row.get(3)? })
        };
        Ok(self.all(sql, [channel], read)?.pop())
    }
}

impl Store {
    /// Removes the letter, or with a time keeps it for another attempt.
    pub async fn settle_letter(&self, letter: Letter, retry_at_ms: Option<i64>) -> Result<(), lev_protocol::Error> {
        let Letter { channel, seq, .. } = letter;
        let change = move |connection: &Connection| match retry_at_ms {
            Some(at_ms) => {
                let sql = "UPDATE outbox SET due_at_ms = ?3, attempts = attempts + 1 WHERE channel = ?1 AND seq = ?2";
                connection.execute(sql, (channel, seq, at_ms))
            }
            None => connection.execute("DELETE FROM outbox WHERE channel = ?1 AND seq = ?2", (channel, seq)),
        };
        self.change(change).await.map(drop)
    }
}
