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
use crate::database::UNKNOWN_OUTCOME;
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

/// What has become of an order.
enum Outcome {
    Pending,
    Replied(Vec<u8>),
    /// No machine has taken it, and now none can.
    Withdrawn,
    Unknown,
}

fn unreachable(machine: &str, outcome: &str) -> Error {
    Error::new(ErrorCode::Unreachable, format!("the machine {machine} does not answer, so {outcome}")).with_hint(
        "it needs `lev join` and its daemon running; if it is gone for good, `lev retry RUN` starts again from the \
         last push",
    )
}

impl Hub {
    /// The run, once it is no longer on its way to a machine or that has taken too long.
    pub(super) async fn settled_run(&self, typed: &str) -> Result<PlacedRun, Error> {
        let deadline = Instant::now() + START_WAIT;
        loop {
            let run = self.fleet.find_run(typed).await?;
            let is_on_its_way =
                run.whereabouts == Whereabouts::Queued || (run.is_reachable && run.is_between_daemons());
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
        let order = Order { client: client.to_owned(), action };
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
        let mut deadline = Instant::now() + ORDER_LIFE;
        loop {
            let is_ours = async { while replies.recv().await.is_ok_and(|replied| replied != id) {} };
            let _ = timeout(REPLY_POLL, is_ours).await;
            match self.remove_if_over(id).await {
                Ok(Outcome::Pending) => deadline = Instant::now() + ORDER_LIFE,
                Ok(Outcome::Replied(reply)) => {
                    return self.fleet.database.key.open::<Reply>(Place::Reply(id), &reply)?;
                }
                Ok(Outcome::Withdrawn) => return Err(unreachable(machine, "nothing was done")),
                Ok(Outcome::Unknown) => return Err(unreachable(machine, UNKNOWN_OUTCOME)),
                Err(_) if Instant::now() < deadline => {}
                Err(error) if error.message.contains(UNKNOWN_OUTCOME) => return Err(error),
                Err(error) => return Err(Error { message: format!("{}; {UNKNOWN_OUTCOME}", error.message), ..error }),
            }
        }
    }

    /// An order stays for as long as it can still be taken, or a machine that answers is at work on it.
    async fn remove_if_over(&self, id: &str) -> Result<Outcome, Error> {
        let database = &self.fleet.database;
        let sql = "DELETE FROM lev.orders
                   WHERE id = $1 AND (reply IS NOT NULL OR expires_at < now() AND NOT (
                       is_taken AND (SELECT is_reachable FROM lev.machine_states WHERE name = machine)
                   )) RETURNING reply, is_taken";
        let Some(removed) = database.row(sql, &[&id]).await? else {
            let is_there = database.row("SELECT FROM lev.orders WHERE id = $1", &[&id]).await?.is_some();
            return Ok(if is_there { Outcome::Pending } else { Outcome::Unknown });
        };
        Ok(match removed.get("reply") {
            Some(reply) => Outcome::Replied(reply),
            None if removed.get("is_taken") => Outcome::Unknown,
            None => Outcome::Withdrawn,
        })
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
            let mut hint = format!("`lev retry {id}` starts it again");
            if run.has_begun {
                hint += &format!(", and `lev export {id}` shows what it did");
            }
            Err(wrong_state(format!("no machine has run {id}: its status is {}{why}", run.stored.status))
                .with_hint(hint))
        }
    }
}
