//! Carries out tools for a run, across restarts of the daemon.

use std::time::Duration;

use lev_protocol::{ClientCall, ClientOutcome, Error, ErrorCode, Fulfil, Lease, Provide, Request};
use tokio::task::JoinSet;

use crate::{Client, Link};

/// The offer stands until this is dropped.
pub struct ToolProvider(JoinSet<()>);

impl ToolProvider {
    /// `carry_out` is told how long it has. It runs apart from the caller's own work, because the daemon may
    /// need a result before it can reply to one of the caller's requests.
    pub async fn start<Work: Future<Output = ClientOutcome> + Send + 'static>(
        link: &Link,
        offer: Provide,
        carry_out: impl Fn(ClientCall, Duration) -> Work + Send + 'static,
    ) -> Result<Self, Error> {
        let (link, offer, mut task) = (link.clone(), Request::from(offer), JoinSet::new());
        let mut connection = link.connect().await?;
        let time = Duration::from_millis(connection.request::<Lease>(&offer).await?.lease_ms);
        task.spawn(async move {
            // The daemon bounds the calls that a run has in flight.
            let mut calls = JoinSet::new();
            loop {
                while calls.try_join_next().is_some() {}
                match connection.next().await.map(|frame| frame.client_call) {
                    Ok(None) => {}
                    Ok(Some(call)) => {
                        let mut client = Client::new(Link { may_start: false, ..link.clone() });
                        let (lease, work) = (call.lease.clone(), carry_out(call, time));
                        calls.spawn(async move { client.call(Fulfil { lease, outcome: work.await }).await });
                    }
                    Err(error) if error.code == ErrorCode::NoDaemon => {
                        let Ok(again) = link.reconnect(connection.was_stopped).await else { return };
                        connection = again;
                        let _ = connection.request::<Lease>(&offer).await;
                    }
                    Err(_) => return,
                }
            }
        });
        Ok(Self(task))
    }

    /// False once the daemon has stayed away.
    pub fn is_standing(&mut self) -> bool {
        self.0.try_join_next();
        !self.0.is_empty()
    }
}
