//! Has the machine of a run do something, and waits for its reply.
//!
//! Invariant: an order is acknowledged only with the reply of the daemon that has the run. One that has not been taken
//! when the hub gives up is withdrawn, and so is never carried out.

use std::time::Duration;

use lev_protocol::{Error, ErrorCode};
use serde_json::Value;
use tokio::sync::broadcast::Receiver;
use tokio::time::{Instant, sleep, timeout};

use super::Hub;
use crate::fleet::runs::{PlacedRun, Whereabouts};
use crate::records::{Action, Order, Reply};
use crate::seal::Place;
use crate::{random_id, wrong_state};

/// How long an order waits to be taken.
const ORDER_LIFE: Duration = Duration::from_secs(10);
/// How long an order waits for its run to get to a machine.
const START_WAIT: Duration = Duration::from_secs(5);
const START_POLL: Duration = Duration::from_millis(50);
const REPLY_POLL: Duration = Duration::from_millis(500);

fn unreachable(machine: &str, outcome: &str) -> Error {
    Error::new(ErrorCode::Unreachable, format!("the machine {machine} does not answer, so {outcome}"))
        .with_hint("try again when it is back; if it is gone for good, `lev retry RUN` starts again from the last push")
}

impl Hub {
    /// The run, once it is no longer on its way to a machine or that has taken too long.
    pub(super) async fn settled_run(&self, typed: &str) -> Result<PlacedRun, Error> {
        let deadline = Instant::now() + START_WAIT;
        loop {
            let run = self.fleet.find_run(typed).await?;
            let is_on_its_way = match run.whereabouts {
                Whereabouts::Queued => true,
                Whereabouts::Starting(_) => run.is_reachable,
                Whereabouts::On(_) => run.is_reachable && run.stored.waits_for_machine(),
                Whereabouts::Nowhere => false,
            };
            if !is_on_its_way || Instant::now() > deadline {
                return Ok(run);
            }
            sleep(START_POLL).await;
        }
    }

    pub(super) async fn order(&self, client: &str, run: &PlacedRun, action: Action) -> Result<Value, Error> {
        let machine = machine_of(run)?;
        let database = &self.fleet.database;
        let id = random_id();
        let order = Order { client: client.to_owned(), profile: run.origin.profile.clone(), action };
        let body = database.key.seal(Place::Order { id: &id, machine }, &order)?;

        let mut replies = self.news.replies.subscribe();
        let sql = "WITH placed AS (
                       INSERT INTO lev.orders VALUES ($1, $2, $3, now() + make_interval(secs => $4)) ON CONFLICT DO NOTHING
                   )
                   SELECT lev.wake($2, 'orders')";
        database.query(sql, &[&id, &machine, &body.0, &ORDER_LIFE.as_secs_f64()]).await?;
        self.await_reply(&id, machine, &mut replies).await
    }

    async fn await_reply(&self, id: &str, machine: &str, replies: &mut Receiver<String>) -> Result<Value, Error> {
        let database = &self.fleet.database;
        let unknown = "the request may or may not have been carried out";
        let mut deadline = Instant::now() + ORDER_LIFE;
        loop {
            let is_ours = async { while replies.recv().await.is_ok_and(|replied| replied != id) {} };
            let _ = timeout(REPLY_POLL, is_ours).await;
            // It stays for as long as it can still be taken, or a machine that answers is at work on it.
            let sql = "WITH gone AS (
                           DELETE FROM lev.orders WHERE id = $1 AND (reply IS NOT NULL OR expires_at < now() AND NOT (
                               is_taken AND (SELECT is_reachable FROM lev.machine_states WHERE name = machine)
                           )) RETURNING reply, is_taken
                       )
                       SELECT reply, is_taken, true AS is_over FROM gone
                       UNION ALL SELECT NULL, is_taken, false FROM lev.orders WHERE id = $1 ORDER BY is_over";
            let row = match database.row(sql, &[&id]).await {
                Ok(Some(row)) => row,
                Ok(None) => return Err(unreachable(machine, unknown)),
                Err(_) if Instant::now() < deadline => continue,
                Err(error) if error.message.contains(unknown) => return Err(error),
                Err(error) => return Err(Error { message: format!("{}; {unknown}", error.message), ..error }),
            };
            deadline = Instant::now() + ORDER_LIFE;
            match (row.get::<_, Option<&[u8]>>("reply"), row.get("is_over"), row.get("is_taken")) {
                (Some(reply), _, _) => return database.key.open::<Reply>(Place::Reply(id), reply)?,
                (None, true, true) => return Err(unreachable(machine, unknown)),
                (None, true, false) => return Err(unreachable(machine, "nothing was done")),
                (None, false, _) => {}
            }
        }
    }
}

/// The machine that can carry out an order for the run now.
fn machine_of(run: &PlacedRun) -> Result<&str, Error> {
    let id = run.id();
    match &run.whereabouts {
        Whereabouts::On(machine) if run.is_reachable => Ok(machine),
        Whereabouts::On(machine) | Whereabouts::Starting(machine) if !run.is_reachable => {
            Err(unreachable(machine, "nothing was done"))
        }
        Whereabouts::On(_) | Whereabouts::Starting(_) | Whereabouts::Queued => {
            Err(wrong_state(format!("run {id} still waits for a machine, so nothing was done"))
                .with_hint("try again when it has started; `lev fleet status` shows the queues"))
        }
        Whereabouts::Nowhere => {
            let why = run.stored.error.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
            Err(wrong_state(format!("no machine has run {id}: its status is {}{why}", run.stored.status))
                .with_hint(format!("`lev export {id}` shows what it did, and `lev retry {id}` starts it again")))
        }
    }
}
