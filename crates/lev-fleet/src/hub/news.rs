//! Passes the database's notifications on to those in the hub who wait.
//!
//! Invariant: a notification only wakes. What it tells of is read from the tables, which are also read without one.

use std::convert::Infallible;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::value::RawValue;
use tokio::sync::broadcast;
use tokio_postgres::Notification;

use crate::Fleet;
use crate::seal::{FleetKey, Place};

const EVENTS_CHANNEL: &str = "lev_events";
const REPLIES_CHANNEL: &str = "lev_replies";
/// A subscriber that falls further behind loses deltas, and reads the events from the table.
const KEPT: usize = 1024;

#[derive(Clone)]
pub(super) enum EventNews {
    /// There are events up to this position.
    Through(i64),
    /// There may be more events.
    Unknown,
    Delta(Arc<LiveDelta>),
}

pub(super) struct LiveDelta {
    /// The position of the last event before it.
    pub after: i64,
    pub submission: String,
    pub run: String,
    pub json: Box<RawValue>,
}

pub(super) struct News {
    pub events: broadcast::Sender<EventNews>,
    /// The ids of orders that have got their replies.
    pub replies: broadcast::Sender<String>,
}

impl News {
    pub fn new() -> Self {
        Self { events: broadcast::Sender::new(KEPT), replies: broadcast::Sender::new(KEPT) }
    }

    pub async fn gather(&self, fleet: &Fleet) -> Infallible {
        let database = &fleet.database;
        let channels = [EVENTS_CHANNEL.into(), REPLIES_CHANNEL.into()];
        let poll = async {
            loop {
                tokio::time::sleep(database.poll_interval()).await;
                if self.events.receiver_count() > 0
                    && let Ok(extent) = fleet.extent().await
                {
                    let _ = self.events.send(EventNews::Through(extent.head));
                }
            }
        };
        tokio::select! {
            never = database.listen(&channels, |notification| self.hear(&database.key, notification)) => never,
            never = poll => never,
        }
    }

    fn hear(&self, key: &FleetKey, notification: Option<Notification>) {
        let news = match notification {
            None => EventNews::Unknown,
            Some(notification) if notification.channel() == REPLIES_CHANNEL => {
                let _ = self.replies.send(notification.payload().to_owned());
                return;
            }
            Some(notification) => match notification.payload().parse() {
                Ok(head) => EventNews::Through(head),
                Err(_) => match read_delta(key, notification.payload()) {
                    Some(delta) => EventNews::Delta(Arc::new(delta)),
                    None => return,
                },
            },
        };
        let _ = self.events.send(news);
    }
}

/// Any role can notify, so a payload that cannot be read is passed over.
fn read_delta(key: &FleetKey, payload: &str) -> Option<LiveDelta> {
    let [after, submission, run, body] = payload.split(' ').collect::<Vec<_>>().try_into().ok()?;
    let json = key.open(Place::Delta(run), &STANDARD.decode(body).ok()?).ok()?;
    Some(LiveDelta { after: after.parse().ok()?, submission: submission.into(), run: run.into(), json })
}
