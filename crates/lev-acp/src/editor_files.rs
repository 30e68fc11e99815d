//! Backs a run's file tools with the editor's buffers.

use std::time::Duration;

use lev_client::ToolProvider;
use lev_protocol::{ClientCall, ClientOutcome, Error, Provide, RunId, WRITE_TEXT_FILE};
use serde_json::json;
use tokio::sync::watch;

use crate::host::Host;
use crate::wire::{self, Peer};

/// A longer request would not fit a line of 64 KiB. For a host with that limit, the daemon writes the disk.
const MAX_PARAMS_BYTES: usize = 65_000;

/// Offers the editor's file tools to a run.
///
/// While `cancels` is true, calls are aborted, those that the editor has not answered included.
pub(crate) async fn offer(
    host: &Host,
    peer: &Peer,
    run: &RunId,
    cancels: &watch::Sender<bool>,
) -> Result<ToolProvider, Error> {
    let offer = Provide { run: run.to_string(), tools: host.file_tools.clone() };
    let max_bytes = if host.takes_long_lines() { usize::MAX } else { MAX_PARAMS_BYTES };
    let peer = peer.clone();
    let run = run.clone();
    let cancels = cancels.clone();
    ToolProvider::start(&host.link, offer, move |call, time| {
        carry_out(peer.clone(), run.clone(), call, time, max_bytes, cancels.subscribe())
    })
    .await
}

/// Passes one call on to the editor. With the outcome `Passed`, the daemon uses the disk instead.
async fn carry_out(
    peer: Peer,
    run: RunId,
    call: ClientCall,
    time: Duration,
    max_bytes: usize,
    mut cancelled: watch::Receiver<bool>,
) -> ClientOutcome {
    if *cancelled.borrow() {
        return ClientOutcome::Aborted;
    }
    let mut params = call.arguments;
    params["sessionId"] = json!(run);
    if wire::encoded_bytes(&params) > max_bytes {
        return ClientOutcome::Passed;
    }

    let method = if call.tool == WRITE_TEXT_FILE { "fs/write_text_file" } else { "fs/read_text_file" };
    let (id, reply) = peer.request(method, params).await;
    let outcome = tokio::select! {
        reply = reply => match reply {
            Ok(Ok(result)) => ClientOutcome::Result(result),
            Ok(Err(why)) => ClientOutcome::Error(format!("the editor refused: {why}")),
            Err(_) => ClientOutcome::Passed,
        },
        Ok(()) = cancelled.changed() => ClientOutcome::Aborted,
        () = tokio::time::sleep(time) => ClientOutcome::Passed,
    };
    peer.withdraw(id).await;
    outcome
}
