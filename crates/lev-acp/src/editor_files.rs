//! Backs a run's file tools with the editor's buffers.

use lev_client::Provider;
use lev_protocol::{ClientCall, ClientOutcome, Error, Provide, RunId, WRITE_TEXT_FILE};
use serde_json::json;
use tokio::sync::watch;

use crate::host::Host;
use crate::wire::{self, Peer};

/// A longer request would not fit one line, so that file is written to the disk.
const MAX_PARAMS_BYTES: usize = 65_000;

/// Each change of `cancels` gives up on the calls that the editor has not answered.
pub(crate) async fn offer(
    host: &Host,
    peer: &Peer,
    run: &RunId,
    cancels: &watch::Sender<()>,
) -> Result<Provider, Error> {
    let offer = Provide { run: run.to_string(), tools: host.file_tools.clone() };
    let (peer, run, cancels) = (peer.clone(), run.clone(), cancels.clone());
    Provider::start(&host.link, offer, move |call| carry_out(peer.clone(), run.clone(), call, cancels.subscribe()))
        .await
}

async fn carry_out(peer: Peer, run: RunId, call: ClientCall, mut cancelled: watch::Receiver<()>) -> ClientOutcome {
    let mut params = call.arguments;
    params["sessionId"] = json!(run);
    if wire::encoded_bytes(&params) > MAX_PARAMS_BYTES {
        return ClientOutcome::Passed;
    }
    let method = if call.tool == WRITE_TEXT_FILE { "fs/write_text_file" } else { "fs/read_text_file" };
    let (id, reply) = peer.request(method, params).await;
    tokio::select! {
        reply = reply => match reply {
            Ok(Ok(result)) => ClientOutcome::Result(result),
            Ok(Err(why)) => ClientOutcome::Error(format!("the editor refused: {why}")),
            Err(_) => ClientOutcome::Passed,
        },
        Ok(()) = cancelled.changed() => {
            peer.withdraw(id).await;
            ClientOutcome::Error("the turn was cancelled before the editor answered, so the outcome is unknown".into())
        }
    }
}
