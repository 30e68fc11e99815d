//! Reads one client's requests, and passes each to its operation.
//!
//! Invariant: requests on a connection are carried out one at a time, in order. A bad line gets an error and costs
//! nothing else.

use std::sync::Arc;
use std::time::Duration;

use interprocess::local_socket::tokio::Stream;
use lev_protocol::lines::Line;
use lev_protocol::{
    Error, ErrorCode, Frame, Hello, Lease, Open, Opened, PROTOCOL_VERSION, Provide, RELEASE, Request, Subscribe,
    Subscribed, Welcome,
};
use lev_socket::frames::{FrameWriter, encode};
use lev_socket::incoming::Incoming;
use lev_socket::peer;
use serde_json::Value;
use tokio::task::JoinSet;

use super::operations::{
    erase, files, land, moves, open, query, respond, restore, rules, schedule, search, steer, takeover, trust,
};
use super::subscription::Subscription;
use crate::runtime::world::World;
use crate::services::leases::{EditorCalls, LEASE};
use crate::services::requester::Requester;

/// How long a surplus client may stay without a request.
const SURPLUS_IDLE_TIME: Duration = Duration::from_secs(5);

/// One client on the control socket.
struct Connection {
    world: Arc<World>,
    writer: FrameWriter,
    requester: Requester,
    is_surplus: bool,
    /// The client's name, once it has said hello.
    client: Option<String>,
    /// The tasks that send it events or editor calls, or keep a port open for it.
    subscriptions: JoinSet<()>,
}

fn too_many_clients() -> Error {
    Error::new(ErrorCode::TooLarge, "the daemon has as many clients as its limit on descriptors allows")
        .with_hint("close some, or restart it with a higher `ulimit -Hn`")
}

/// Tells a client that there is no room for it. This never waits, because a new socket's buffer is empty.
pub(super) async fn turn_away(stream: Stream) {
    let _ = FrameWriter::new(Arc::new(stream)).reply(None, Err(too_many_clients())).await;
}

/// Serves a client until it leaves. One that `is_surplus` may ask and go, but not subscribe, so that a crowded daemon
/// can still be steered and stopped.
pub(super) async fn serve(world: Arc<World>, stream: Stream, is_surplus: bool) {
    let stream = Arc::new(stream);
    let writer = FrameWriter::new(Arc::clone(&stream));
    let pid = match peer::own_users_pid(&stream) {
        Ok(pid) => pid,
        Err(error) => {
            let _ = writer.reply(None, Err(error)).await;
            return;
        }
    };

    let requester = Requester::of_process(&world.services.supervisors, pid);
    let mut incoming = Incoming::new(&stream, writer.clone(), world.stopping.subscribe());
    let mut connection =
        Connection { world, writer, requester, is_surplus, client: None, subscriptions: JoinSet::new() };
    loop {
        let line = tokio::select! {
            biased;
            line = incoming.next(!connection.subscriptions.is_empty()) => line,
            () = tokio::time::sleep(SURPLUS_IDLE_TIME), if is_surplus => None,
        };
        let Some(line) = line else { return };
        if connection.handle_line(line).await.is_err() {
            return;
        }
    }
}

impl Connection {
    /// Carries out one request and answers it. It fails only when the client can no longer be written to.
    async fn handle_line(&mut self, line: Line) -> Result<(), Error> {
        let (id, request) = line.into_request();
        let request = match request {
            Ok(request) => request,
            Err(error) => return self.writer.reply(id, Err(error)).await,
        };
        if self.client.is_none() && !matches!(request, Request::Hello(_)) {
            return self.writer.reply(id, Err(peer::no_hello())).await;
        }

        let world = &self.world;
        let services = &world.services;
        let requester = &self.requester;
        let client = self.client.as_deref().unwrap_or_default();
        let reply = match request {
            Request::Hello(hello) => encode(self.welcome(&hello)),
            Request::Subscribe(request) => return self.subscribe(id, request).await,
            Request::Provide(request) => return self.provide(id, request).await,
            Request::Open(request) => encode(self.open(request).await),
            Request::Fulfil(request) => encode(services.leases.fulfil(request)),
            Request::Spawn(request) => encode(world.spawner.spawn(requester, request).await),
            Request::Message(request) => encode(steer::message(world, requester, request).await),
            Request::Respond(request) => encode(respond::respond(world, requester, client, request).await),
            Request::Cancel(request) => encode(steer::cancel(world, requester, request).await),
            Request::Pause(request) => encode(steer::pause(world, requester, request).await),
            Request::Resume(request) => encode(steer::resume(world, requester, request).await),
            Request::Configure(request) => encode(steer::configure(world, requester, request).await),
            Request::Compact(request) => encode(steer::compact(world, requester, request).await),
            Request::Delete(request) => encode(steer::delete(world, requester, request).await),
            Request::Erase(request) => encode(erase::erase(world, requester, request).await),
            Request::Prune(request) => encode(erase::prune(world, requester, request).await),
            Request::Diff(request) => encode(Box::pin(restore::diff(services, request)).await),
            Request::Undo(request) => encode(Box::pin(restore::undo(world, requester, request)).await),
            Request::Land(request) => encode(Box::pin(land::land(world, requester, request)).await),
            Request::Worktrees(request) => encode(Box::pin(land::worktrees(world, requester, request)).await),
            Request::AddSchedule(request) => encode(Box::pin(schedule::add(world, requester, request)).await),
            Request::Schedules(request) => encode(Box::pin(schedule::list(world, requester, request)).await),
            Request::PauseSchedule(request) => encode(Box::pin(schedule::pause(world, requester, request)).await),
            Request::RunSchedule(request) => encode(Box::pin(schedule::run(world, requester, request)).await),
            Request::RemoveSchedule(request) => encode(Box::pin(schedule::remove(world, requester, request)).await),
            Request::Search(request) => encode(Box::pin(search::search(world, requester, request)).await),
            Request::Trust(request) => encode(trust::trust(world, requester, client, request).await),
            Request::Revoke(request) => encode(trust::revoke(&services.store, requester, request).await),
            Request::Trusted(_) => encode(trust::list(&services.store).await),
            Request::Rules(request) => encode(rules::list(services, request).await),
            Request::AddRule(request) => encode(rules::add(services, requester, request).await),
            Request::RevokeRule(request) => encode(rules::revoke(services, requester, request).await),
            Request::TestRule(request) => encode(Box::pin(rules::test(services, request)).await),
            Request::SuggestRules(request) => encode(Box::pin(rules::suggest::suggest(services, request)).await),
            Request::Commands(request) => encode(rules::commands(services, request).await),
            Request::Takeover(request) => encode(takeover::hand_over(world, requester, request).await),
            Request::Get(request) => encode(query::get(services, request).await),
            Request::ReadFile(request) => encode(Box::pin(files::read(services, requester, request)).await),
            Request::MoveOut(request) => encode(Box::pin(moves::move_out(world, requester, request)).await),
            Request::MoveIn(request) => encode(Box::pin(moves::move_in(world, requester, request)).await),
            Request::Inspect(request) => encode(query::inspect(services, request).await),
            Request::List(request) => encode(query::list(services, request).await),
            Request::Summaries(request) => encode(query::summaries(services, request).await),
            Request::RequireUser(request) => encode(query::require_user(services, requester, &request)),
            Request::Ledger(request) => encode(query::ledger(services, request).await),
            Request::Requests(request) => encode(query::requests(services, request).await),
            Request::Status(_) => encode(Ok(query::health(world).await)),
            Request::Stop(request) => encode(steer::stop(world, requester, request).await),
        };
        self.writer.reply(id, reply).await
    }

    fn welcome(&mut self, hello: &Hello) -> Result<Welcome, Error> {
        self.client = Some(peer::client_name(hello)?);
        let services = &self.world.services;
        Ok(Welcome {
            protocol: hello.protocol.min(PROTOCOL_VERSION),
            release: RELEASE.into(),
            store: services.store.id().to_string(),
            home: services.home.path().to_str().map(Into::into),
        })
    }

    fn check_room_for_subscription(&self) -> Result<(), Error> {
        peer::check_room(self.subscriptions.len())?;
        if self.is_surplus {
            return Err(too_many_clients());
        }
        Ok(())
    }

    /// Takes an editor's offer to carry out a run's file calls, and starts sending it those calls.
    async fn provide(&mut self, id: Option<Value>, request: Provide) -> Result<(), Error> {
        let services = &self.world.services;
        let offer = async {
            self.check_room_for_subscription()?;
            self.requester.require_user("provide tools")?;
            let run = services.runs.find(request.run).await?;
            Ok(services.leases.offer(run, request.tools))
        };
        let calls = match offer.await {
            Ok(calls) => calls,
            Err(error) => return self.writer.reply(id, Err(error)).await,
        };
        self.writer.reply(id.clone(), encode(Ok(Lease { lease_ms: LEASE.as_millis() as u64 }))).await?;
        self.subscriptions.spawn(send_editor_calls(calls, self.writer.clone(), id));
        Ok(())
    }

    async fn open(&mut self, request: Open) -> Result<Opened, Error> {
        self.check_room_for_subscription()?;
        open::open(&self.world.services, &self.requester, request, &mut self.subscriptions).await
    }

    async fn subscribe(&mut self, id: Option<Value>, request: Subscribe) -> Result<(), Error> {
        let start = async {
            self.check_room_for_subscription()?;
            Subscription::new(&self.world.services, request).await
        };
        let subscription = match start.await {
            Ok(subscription) => subscription,
            Err(error) => return self.writer.reply(id, Err(error)).await,
        };
        self.writer.reply(id.clone(), encode(Ok(Subscribed { cursor: subscription.cursor() }))).await?;
        self.subscriptions.spawn(subscription.feed(self.writer.clone(), id));
        Ok(())
    }
}

/// Runs until the connection fails. `id` is that of the `provide` request.
async fn send_editor_calls(mut calls: EditorCalls, writer: FrameWriter, id: Option<Value>) {
    while let Some(call) = calls.next().await {
        let frame = Frame { id: id.clone(), client_call: Some(call), ..Frame::default() };
        if writer.send(frame).await.is_err() {
            return;
        }
    }
}
