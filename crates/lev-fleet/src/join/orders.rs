//! Carries out the orders that hubs have for this machine's runs.
//!
//! Invariant: an order that may have been carried out already is carried out again only if that cannot act twice. Its
//! reply goes out after its events, so whoever gave it then finds them in the tables.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use lev_protocol::{Configure, Error, ErrorCode, Request, Resume};
use serde_json::json;
use tokio::task::JoinSet;

use super::Trouble;
use super::machine::{Machine, is_up};
use crate::records::{Action, Order, Reply};
use crate::seal::Place;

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
            Action::Push(run) => return self.push(&run, 0).await.map(|outcome| json!(outcome)),
            Action::Request(request) => *request,
        };
        if was_taken && !lev_client::make_resendable(&mut request) {
            let message = format!("{} was interrupted, so the request may or may not have been carried out", self.name);
            return Err(Error::new(ErrorCode::Unreachable, message).with_hint("`lev ps` shows the run's status"));
        }
        self.admit(&order.profile, &mut request)
            .map_err(|error| Error { message: format!("{} refuses that: {}", self.name, error.message), ..error })?;

        let only_looks = matches!(request, Request::Inspect(_) | Request::Diff(_) | Request::ReadFile(_));
        let reply = daemon.send(request).await;
        if !only_looks {
            let _ = self.flush().await;
        }
        reply
    }

    /// Holds a request to the run's profile, and gives it that profile's environment.
    fn admit(&self, profile: &str, request: &mut Request) -> Result<(), Error> {
        if request.run_mut().is_none() && !matches!(request, Request::Respond(_)) {
            return Err(Error::new(ErrorCode::Forbidden, "it is not a request that a fleet passes on"));
        }
        // An answer or a cancel must get through even if the profile cannot be read.
        if request.env_mut().is_none() {
            return Ok(());
        }
        let profile = self.profile(profile)?;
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
