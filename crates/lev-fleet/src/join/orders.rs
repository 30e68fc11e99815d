//! Carries out the orders that hubs have for this machine's runs.
//!
//! Invariant: an order that may have been carried out already is carried out again only if that cannot act twice. Its
//! reply goes out after its events, so whoever gave it then finds them in the tables.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use lev_protocol::{Configure, Error, ErrorCode, Request, RequestId, Resume};
use serde_json::json;
use tokio::task::JoinSet;

use super::Trouble;
use super::machine::{Machine, is_up};
use crate::database::UNKNOWN_OUTCOME;
use crate::records::{Action, Order, Reply, check_order};
use crate::seal::Place;
use crate::wrong_state;

/// How long an order waits for a daemon that is being started again.
const DAEMON_WAIT: Duration = Duration::from_secs(5);

pub(super) async fn run(machine: &Arc<Machine>) -> Result<Infallible, Error> {
    let mut in_hand: Vec<String> = Vec::new();
    let mut tasks = JoinSet::new();
    let mut trouble = Trouble::default();
    loop {
        // Orders are taken off only between two askings, so that none which has its reply is seen as one without.
        while let Some(ended) = tasks.try_join_next() {
            let id: String = ended.map_err(|error| Error::new(ErrorCode::Internal, error.to_string()))?;
            in_hand.retain(|other| *other != id);
        }
        let sql = "SELECT * FROM lev.take_orders($1, $2)";
        let rows = match machine.database.query(sql, &[&machine.session, &in_hand]).await {
            Ok(rows) => rows,
            Err(error) => {
                trouble.endure(error).await?;
                continue;
            }
        };
        trouble.end();
        for row in rows {
            let id: String = row.get("id");
            in_hand.push(id.clone());
            let machine = Arc::clone(machine);
            tasks.spawn(async move {
                let reply = machine.carry_out(&id, row.get("body"), row.get("was_taken")).await;
                machine.reply(&id, &reply).await;
                id
            });
        }
        machine.has_orders.notified().await;
    }
}

impl Machine {
    async fn carry_out(&self, id: &str, body: &[u8], was_taken: bool) -> Reply {
        let order: Order = self.database.key.open(Place::Order { id, machine: &self.name }, body)?;
        let mut daemon = self.daemon_as(&order.client);
        if !is_up(&mut daemon).await {
            let _ = tokio::time::timeout(DAEMON_WAIT, daemon.link().await_daemon()).await;
        }
        let mut request = match order.action {
            Action::Push(run) => return self.push(&run, None).await.map(|outcome| json!(outcome)),
            Action::Request(request) => *request,
        };
        let only_looks = matches!(request, Request::Inspect(_) | Request::Diff(_) | Request::ReadFile(_));
        // Without a key, a repeat could take back what a later order has done.
        let has_key = matches!(request, Request::Message(_) | Request::Respond(_) | Request::Undo(_));
        if was_taken && !has_key && !only_looks {
            let error =
                Error::new(ErrorCode::Unreachable, format!("{} was interrupted, so {UNKNOWN_OUTCOME}", self.name));
            return Err(error.with_hint("`lev ps` shows the run's status"));
        }
        let refused =
            |error: Error| Error { message: format!("{} refuses that: {}", self.name, error.message), ..error };
        self.admit(&mut request).await.map_err(refused)?;

        let reply = daemon.send(request).await;
        if !only_looks {
            let _ = self.flush().await;
        }
        reply
    }

    /// Holds a request to the fleet's own runs and to their profiles, and gives it the profile's environment.
    async fn admit(&self, request: &mut Request) -> Result<(), Error> {
        let forbidden = |why: &str| Error::new(ErrorCode::Forbidden, why);
        check_order(request)?;
        // A whole id is random, and only those of the fleet's own requests ever leave this machine.
        if matches!(request, Request::Respond(answer) if answer.request.len() == RequestId::CHARS) {
            return Ok(());
        }
        let run = request.run_mut().ok_or_else(|| forbidden("it is not a request that a fleet passes on"))?;
        let own = self.known_runs(&[run]).await?.into_values().flatten().next();
        let own = own.ok_or_else(|| wrong_state(format!("run {run} is not the fleet's here, so nothing was done")))?;
        // A cancel must get through even if the profile cannot be read.
        if request.env_mut().is_none() {
            return Ok(());
        }
        let profile = self.profile(&own.origin.profile)?;
        match request {
            Request::Configure(Configure { mode: Some(mode), .. }) => profile.check_mode(*mode)?,
            Request::Resume(Resume { budget, .. }) => profile.check_budget(*budget)?,
            _ => {}
        }
        if let Some(env) = request.env_mut() {
            *env = profile.env(&self.env);
        }
        Ok(())
    }

    /// Stores an order's reply, however long the database is away.
    async fn reply(&self, id: &str, reply: &Reply) {
        // A client takes `no_daemon` for its own hub's.
        let reply = reply.as_ref().map_err(|error| match error.code {
            ErrorCode::NoDaemon => Error::new(ErrorCode::Unreachable, format!("on {}, {}", self.name, error.message)),
            _ => error.clone(),
        });
        let Ok(sealed) = self.database.key.seal(Place::Reply(id), &reply) else { return };
        let mut trouble = Trouble::default();
        while let Err(error) =
            self.database.query("SELECT lev.reply($1, $2, $3)", &[&self.session, &id, &sealed.0]).await
        {
            if error.code != ErrorCode::NoDaemon || trouble.endure(error).await.is_err() {
                return;
            }
        }
    }
}
