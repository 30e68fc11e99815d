//! Notifications that are still to be delivered.
//!
//! Invariant: one is stored with the event that it tells of, and removed only after its delivery.

use lev_core::Event;
use rusqlite::{Connection, Row};

use crate::schema::UNFINISHED;
use crate::{Append, Journal, Store, StoreError};

/// Names the channels to which a new notification goes. It is called on the writer's thread.
pub type Channels = Box<dyn Fn() -> Vec<&'static str> + Send>;

/// A notification that waits for its delivery on one channel.
#[derive(Debug)]
pub struct OutboxEntry {
    pub channel: &'static str,
    seq: i64,
    pub due_at_ms: i64,
    pub attempts: u32,
    /// A `Notification` or a `FiringNotification`, as JSON.
    pub body: String,
}

/// Queues the notification that an event calls for, if any, on each of the `channels`.
pub(crate) fn enqueue(
    connection: &Connection,
    channels: &[&str],
    store_id: &str,
    append: &Append,
    seq: i64,
    at_ms: i64,
    event: &Event,
) -> Result<(), StoreError> {
    // What a run did on another machine has been told there.
    if channels.is_empty() || append.has_moved_in() {
        return Ok(());
    }
    let delivery_id = format!("{store_id}-{seq}");
    let Some(notification) = event.notification(delivery_id, at_ms, &append.summary, append.output.as_deref()) else {
        return Ok(());
    };

    // A root that is still under way pauses at the same limit, and that is told once.
    let is_at_limit = notification.waiting_on.as_ref().is_some_and(|waiting| waiting.limit.is_some());
    if is_at_limit && let Some(root) = append.ancestors.first() {
        let sql = "SELECT 1 FROM runs WHERE id = ?1 AND active_until = ?2";
        if connection.prepare_cached(sql)?.exists((root.as_str(), UNFINISHED))? {
            return Ok(());
        }
    }

    let body = serde_json::to_string(&notification)?;
    Ok(insert(connection, channels, seq, &body)?)
}

/// Queues a notification about a schedule's firing. That has no event, so it goes by its own number, made negative.
pub(crate) fn enqueue_for_firing(
    connection: &Connection,
    channels: &[&str],
    firing: i64,
    body: &str,
) -> rusqlite::Result<()> {
    insert(connection, channels, -firing, body)
}

fn insert(connection: &Connection, channels: &[&str], seq: i64, body: &str) -> rusqlite::Result<()> {
    for channel in channels {
        connection.prepare_cached("INSERT INTO outbox VALUES (?1, ?2, 0, 0, ?3)")?.execute((channel, seq, body))?;
    }
    Ok(())
}

impl Journal {
    /// The channel's notification that is due first. New ones are due at once, in the order of their events.
    pub fn next_in_outbox(&self, channel: &'static str) -> Result<Option<OutboxEntry>, StoreError> {
        let sql =
            "SELECT seq, due_at_ms, attempts, body FROM outbox WHERE channel = ?1 ORDER BY due_at_ms, seq LIMIT 1";
        let read = |row: &Row<'_>| {
            Ok(OutboxEntry {
                channel,
                seq: row.get(0)?,
                due_at_ms: row.get(1)?,
                attempts: row.get(2)?,
                body: row.get(3)?,
            })
        };
        self.one(sql, [channel], read)
    }
}

impl Store {
    /// Removes the notification or, with `retry_at_ms`, keeps it for another attempt.
    pub async fn settle_outbox_entry(
        &self,
        entry: OutboxEntry,
        retry_at_ms: Option<i64>,
    ) -> Result<(), lev_protocol::Error> {
        let OutboxEntry { channel, seq, .. } = entry;
        let change = move |connection: &Connection| match retry_at_ms {
            Some(at_ms) => {
                let sql = "UPDATE outbox SET due_at_ms = ?3, attempts = attempts + 1 WHERE channel = ?1 AND seq = ?2";
                connection.execute(sql, (channel, seq, at_ms))
            }
            None => connection.execute("DELETE FROM outbox WHERE channel = ?1 AND seq = ?2", (channel, seq)),
        };
        self.change(change).await?;
        Ok(())
    }
}
