//! The request that lets the user reach a server in a run's sandbox.
//!
//! Invariant: it listens only on this machine's loopback, and only while its client stays connected.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use lev_protocol::{Error, ErrorCode, Open, Opened, RunId};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::services::Services;
use crate::services::proxy::accept_all;
use crate::services::requester::Requester;

/// Passes a local port on to the run's, in a task that it adds to `tasks`.
pub(crate) async fn open(
    services: &Arc<Services>,
    requester: &Requester,
    request: Open,
    tasks: &mut JoinSet<()>,
) -> Result<Opened, Error> {
    requester.require_user("open a port of a run")?;
    let run = services.runs.find_and_load(request.run).await?;
    let run_id = run.id().clone();
    let port = request.port.get();
    let no_server = || {
        let error = Error::new(ErrorCode::WrongState, format!("nothing of run {run_id} listens on port {port}"));
        error.with_hint("`lev ps` shows its jobs; they end with its turn, unless it was started with --keep-jobs")
    };

    if services.cells.connect(&run_id, port).await.is_none() {
        // A command with no network of its own listens on this machine's.
        let is_working = !run.is_between_turns() || !run.running_jobs().is_empty();
        let may_be_outside =
            !run.is_confined() || run.has_unconfined_job() || shares_network(services, run.launch().network);
        if is_working && may_be_outside {
            return Ok(Opened { run_id, address: on_loopback(port), is_forwarded: false });
        }
        return Err(no_server());
    }

    let listener = listen(port, request.local_port).await?;
    let address = listener.local_addr().map_err(|error| Error::new(ErrorCode::Internal, error.to_string()))?;
    let services = Arc::clone(services);
    let target = run_id.clone();
    tasks.spawn(accept_all(listener, move |client| forward(client, Arc::clone(&services), target.clone(), port)));
    Ok(Opened { run_id, address, is_forwarded: true })
}

fn shares_network(services: &Services, of_run: Option<bool>) -> bool {
    of_run.unwrap_or_else(|| services.config.last_good().is_ok_and(|config| config.sandbox.network))
}

fn on_loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

async fn listen(port: u16, local_port: Option<u16>) -> Result<TcpListener, Error> {
    let wanted = local_port.unwrap_or(port);
    let mut bound = TcpListener::bind(on_loopback(wanted)).await;
    if bound.is_err() && local_port.is_none() {
        bound = TcpListener::bind(on_loopback(0)).await;
    }
    bound.map_err(|error| {
        Error::new(ErrorCode::BadArgument, format!("cannot listen on port {wanted}: {error}"))
            .with_hint("choose another with --local-port")
    })
}

/// The cell is looked up for each connection, so a server that the run starts again is reached too.
async fn forward(mut client: TcpStream, services: Arc<Services>, run: RunId, port: u16) {
    if let Some(mut server) = services.cells.connect(&run, port).await {
        let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
    }
}
