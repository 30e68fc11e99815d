//! Takes in a request's body, within the limits of size and time.
//!
//! Invariant: what is not wanted of a body is still read for as long as it comes. Many clients read no response until
//! they have sent everything, and would see a broken pipe in place of the refusal.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use tokio::time::timeout;
use tokio_stream::StreamExt;

use crate::Rejection;

const BODY_TIMEOUT: Duration = Duration::from_secs(120);
/// The pause after which the rest of an unwanted body is given up.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// The body of a request as it arrives. When it is dropped, a task reads and discards the rest.
pub struct Upload(BodyDataStream);

impl Upload {
    pub fn new(body: Body) -> Self {
        Self(body.into_data_stream())
    }

    /// Reads the whole body, unless it is over `limit_bytes`, which is a whole number of KiB.
    pub async fn read(mut self, limit_bytes: usize) -> Result<Body, Rejection> {
        let Ok(collected) = timeout(BODY_TIMEOUT, self.collect(limit_bytes)).await else {
            return Err(Rejection::SlowBody("the body did not arrive in two minutes; send it again".into()));
        };
        Ok(Body::from(collected?))
    }

    async fn collect(&mut self, limit_bytes: usize) -> Result<Vec<u8>, Rejection> {
        let mut whole = Vec::new();
        while self.announced_bytes().saturating_add(whole.len() as u64) <= limit_bytes as u64 {
            let Some(piece) = self.0.next().await else { return Ok(whole) };
            let piece =
                piece.map_err(|error| Rejection::BrokenBody(format!("the body broke off: {error}; send it again")))?;
            whole.extend_from_slice(&piece);
        }
        let limit = match limit_bytes >> 20 {
            0 => format!("{} KiB", limit_bytes >> 10),
            mebibytes => format!("{mebibytes} MiB"),
        };
        Err(Rejection::TooLarge(format!("the body is over the limit of {limit}; send less at a time")))
    }

    /// What `Content-Length` says is still to come.
    fn announced_bytes(&self) -> u64 {
        HttpBody::size_hint(&self.0).lower()
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if !self.0.is_end_stream() {
            let rest = std::mem::replace(&mut self.0, Body::empty().into_data_stream());
            tokio::spawn(timeout(BODY_TIMEOUT, discard(rest)));
        }
    }
}

/// Reads a body until it ends, breaks off or stalls.
async fn discard(rest: BodyDataStream) {
    let mut pieces = std::pin::pin!(rest.timeout(DISCARD_TIMEOUT));
    while let Some(Ok(Ok(_))) = pieces.next().await {}
}
