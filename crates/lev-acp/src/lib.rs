//! lev as an Agent Client Protocol agent, on standard input and output.
//!
//! A session is a run, and has its id. The bridge keeps nothing that the daemon lacks, so a run outlives it.
//!
//! Invariant: every line on standard output is one JSON-RPC message of at most 64 KiB.

mod bridge;
mod prompt;
mod session;
mod tool_calls;
mod transcript;
mod wire;

use lev_protocol::lines::LineReader;
use lev_protocol::{Error, Home, MAX_FRAME_BYTES, Spawn};

/// Serves until standard input closes. Each new session is spawned from `template`.
pub async fn serve(home: Home, template: Spawn) -> Result<(), Error> {
    let (peer, written) = wire::Peer::on_stdout();
    let mut bridge = bridge::Bridge::new(home, template, peer);
    let mut lines = LineReader::new(tokio::io::stdin(), MAX_FRAME_BYTES);
    while let Ok(Some(line)) = lines.next().await {
        bridge.take(line).await;
    }
    drop(bridge);
    let _ = written.await;
    Ok(())
}
