//! Keeps a port of a run's sandbox open, across restarts of the daemon.

use std::time::Duration;

use lev_protocol::{Error, ErrorCode, Open, Opened};

use crate::Link;
use crate::connection::Connection;

/// A new daemon takes up a sandbox only after it has begun to serve, so it is asked several times.
const REOPEN_ATTEMPTS: usize = 50;
const REOPEN_EVERY: Duration = Duration::from_millis(100);

/// A port that the daemon passes on to a run. It closes when this is dropped.
pub struct OpenPort {
    pub opened: Opened,
    link: Link,
    request: Open,
    connection: Connection,
}

impl OpenPort {
    pub async fn open(link: &Link, request: Open) -> Result<Self, Error> {
        let mut connection = link.connect().await?;
        let opened: Opened = connection.request(&request.clone().into()).await?;
        let request = Open { run: opened.run_id.to_string(), local_port: Some(opened.address.port()), ..request };
        Ok(Self { opened, link: link.clone(), request, connection })
    }

    /// Returns only when the port can no longer be kept open, with the reason.
    pub async fn keep(mut self) -> Error {
        loop {
            let kept = match self.connection.next().await {
                Err(error) if error.code == ErrorCode::NoDaemon => self.reopen().await,
                outcome => outcome.map(drop),
            };
            if let Err(error) = kept {
                return error;
            }
        }
    }

    async fn reopen(&mut self) -> Result<(), Error> {
        self.connection = self.link.reconnect(self.connection.was_stopped).await?;
        let request = self.request.clone().into();
        for _ in 1..REOPEN_ATTEMPTS {
            if self.connection.request::<Opened>(&request).await.is_ok() {
                return Ok(());
            }
            tokio::time::sleep(REOPEN_EVERY).await;
        }
        self.connection.request::<Opened>(&request).await.map(drop)
    }
}
