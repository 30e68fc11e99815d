//! lev as an Agent Client Protocol agent, on standard input and output.
//!
//! A session is a run, and has its id. The bridge keeps nothing that the daemon lacks, so a run outlives it.
//!
//! Invariant: every line on standard output is one JSON-RPC message, of at most 64 KiB unless the host is known to
//! take longer ones.

mod bridge;
mod editor_files;
mod escapes;
mod gas_city;
mod host;
mod lenient;
mod listing;
mod mcp_servers;
mod prompt;
mod renderer;
mod session;
mod tool_calls;
mod update_sender;
mod wire;
mod wording;

use std::time::Duration;

use lev_protocol::lines::LineReader;
use lev_protocol::{Error, ErrorCode, Home, MAX_FRAME_BYTES, Spawn};
use tokio::signal::unix::{SignalKind, signal};

/// Gas City kills an agent five seconds after asking it to stop.
const LEAVING_TIME: Duration = Duration::from_secs(4);

/// Serves until standard input closes or SIGTERM comes. Each new session is spawned from `template`.
pub async fn serve(home: Home, template: Spawn) -> Result<(), Error> {
    let listen = |kind| {
        signal(kind).map_err(|error| Error::new(ErrorCode::Internal, format!("cannot listen for signals: {error}")))
    };
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;

    let (peer, written) = wire::Peer::on_stdout();
    let mut bridge = bridge::Bridge::new(home, template, peer);
    let mut lines = LineReader::new(tokio::io::stdin(), MAX_FRAME_BYTES);
    loop {
        tokio::select! {
            line = lines.next() => match line {
                Ok(Some(line)) => bridge.take(line).await,
                Ok(None) | Err(_) => break,
            },
            _ = interrupt.recv() => bridge.interrupt(),
            _ = terminate.recv() => break,
        }
    }

    let leaving = async {
        bridge.leave().await;
        written.await
    };
    let _ = tokio::time::timeout(LEAVING_TIME, leaving).await;
    Ok(())
}

/// The lines that [`serve`] would write for this input.
pub async fn converse(home: Home, template: Spawn, input: &[u8]) -> Vec<Vec<u8>> {
    let (peer, mut sent) = wire::Peer::in_memory();
    let mut bridge = bridge::Bridge::new(home, template, peer);
    let mut lines = LineReader::new(input, MAX_FRAME_BYTES);
    let serving = async move {
        while let Ok(Some(line)) = lines.next().await {
            bridge.take(line).await;
        }
        bridge.leave().await;
    };

    let mut output = Vec::new();
    let collecting = async {
        while let Some(line) = sent.recv().await {
            output.push(line);
        }
    };
    tokio::join!(serving, collecting);
    output
}
