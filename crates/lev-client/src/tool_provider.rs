//! Carries out tools for a run, across restarts of the daemon.

use std::time::Duration;

use lev_protocol::{ClientCall, ClientOutcome, Error, ErrorCode, Fulfil, Lease, Provide, Request};
use tokio::task::JoinSet;

use crate::connection::Connection;
use crate::{Client, Link};

/// An offer to carry out some of a run's tools in this client. The offer stands until this is dropped.
pub struct ToolProvider {
    /// It holds one task, which ends when the daemon stays away.
    task: JoinSet<()>,
}

impl ToolProvider {
    /// Makes the offer, and gives each call to `carry_out` with the time that it has.
    ///
    /// Calls run apart from the caller's own work, because the daemon may need a result before it can reply to one of
    /// the caller's requests.
    pub async fn start<Work: Future<Output = ClientOutcome> + Send + 'static>(
        link: &Link,
        offer: Provide,
        carry_out: impl Fn(ClientCall, Duration) -> Work + Send + 'static,
    ) -> Result<Self, Error> {
        let offer = Request::from(offer);
        let mut connection = link.connect().await?;
        let lease: Lease = connection.request(&offer).await?;
        let time = Duration::from_millis(lease.lease_ms);

        let mut task = JoinSet::new();
        task.spawn(serve(link.clone(), connection, offer, move |call| carry_out(call, time)));
        Ok(Self { task })
    }

    /// Whether the offer still stands. It does not once the daemon has stayed away.
    pub fn is_standing(&mut self) -> bool {
        self.task.try_join_next();
        !self.task.is_empty()
    }
}

async fn serve<Work: Future<Output = ClientOutcome> + Send + 'static>(
    link: Link,
    mut connection: Connection,
    offer: Request,
    carry_out: impl Fn(ClientCall) -> Work,
) {
    // The daemon bounds the calls that a run has in flight.
    let mut calls = JoinSet::new();
    loop {
        while calls.try_join_next().is_some() {}
        match connection.next().await {
            Ok(frame) => {
                let Some(call) = frame.client_call else { continue };
                let mut client = Client::new(Link { may_start: false, ..link.clone() });
                let lease = call.lease.clone();
                let work = carry_out(call);
                calls.spawn(async move { client.call(Fulfil { lease, outcome: work.await }).await });
            }
            Err(error) if error.code == ErrorCode::NoDaemon => {
                let Ok(reconnected) = link.reconnect(connection.was_stopped).await else { return };
                connection = reconnected;
                let _ = connection.request::<Lease>(&offer).await;
            }
            Err(_) => return,
        }
    }
}
