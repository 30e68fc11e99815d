//! One client on the control socket.
//!
//! Invariant: requests on a connection are carried out one at a time, in order. A bad line gets an error and costs
//! nothing else.

use std::sync::Arc;
use std::time::Duration;

use interprocess::local_socket::tokio::Stream;
use lev_protocol::lines::{Line, LineReader};
use lev_protocol::text::excerpt;
use lev_protocol::{
    Error, ErrorCode, Frame, Hello, MAX_FRAME_BYTES, PROTOCOL_VERSION, RELEASE, Request, Subscribed, Welcome,
};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use tokio::io::{AsyncWriteExt, Interest};
use tokio::task::JoinSet;

use crate::bus::Encoded;
use crate::caller::Caller;
use crate::guests::takeover;
use crate::leases::{LEASE, Provider};
use crate::operations::{erase, query, spawn, steer, trust};
use crate::subscription::Subscription;
use crate::world::World;

const MAX_SUBSCRIPTIONS: usize = 1024;
const SURPLUS_PATIENCE: Duration = Duration::from_secs(5);

/// A longer event is sent from the copy that all subscribers share.
const MAX_COPIED_BYTES: usize = 16 << 10;

type Reply = Result<Box<RawValue>, Error>;

/// The sending half, shared with the connection's subscriptions.
#[derive(Clone)]
pub(crate) struct Outbox(Arc<tokio::sync::Mutex<Arc<Stream>>>);

fn gone(error: &dyn std::fmt::Display) -> Error {
    Error::new(ErrorCode::Internal, format!("cannot write to the client: {error}"))
}

impl Outbox {
    /// Sends each as the `event` of a [`Frame`].
    pub async fn send_events(&self, id: Option<&Value>, events: &[Encoded]) -> Result<(), Error> {
        let head = id.map_or_else(|| r#"{"event":"#.to_owned(), |id| format!(r#"{{"id":{id},"event":"#));
        let (stream, mut lines) = (self.0.lock().await, Vec::new());
        let write = async |bytes: &[u8]| (&**stream).write_all(bytes).await.map_err(|error| gone(&error));
        for event in events {
            let json = event.json.get().as_bytes();
            lines.extend_from_slice(head.as_bytes());
            if json.len() > MAX_COPIED_BYTES {
                write(&std::mem::take(&mut lines)).await?;
                write(json).await?;
            } else {
                lines.extend_from_slice(json);
            }
            lines.extend_from_slice(b"}\n");
        }
        write(&lines).await
    }

    pub async fn send<'a>(
        &self,
        frames: impl IntoIterator<Item = Frame<&'a RawValue, &'a RawValue>>,
    ) -> Result<(), Error> {
        let mut lines = Vec::new();
        for frame in frames {
            serde_json::to_writer(&mut lines, &frame).map_err(|error| gone(&error))?;
            lines.push(b'\n');
        }
        (&**self.0.lock().await).write_all(&lines).await.map_err(|error| gone(&error))
    }

    pub async fn reply(&self, id: Option<Value>, reply: Reply) -> Result<(), Error> {
        self.send([Frame { id, ok: reply.as_deref().ok(), error: reply.as_ref().err().cloned(), ..Frame::default() }])
            .await
    }
}

struct Connection {
    world: Arc<World>,
    outbox: Outbox,
    caller: Caller,
    is_surplus: bool,
    /// The client's name, once it has said hello.
    client: Option<String>,
    subscriptions: JoinSet<()>,
}

fn crowded() -> Error {
    Error::new(ErrorCode::TooLarge, "the daemon has as many clients as its limit on descriptors allows")
        .with_hint("close some, or restart it with a higher `ulimit -Hn`")
}

/// It cannot wait, because the socket's buffer is empty.
pub(crate) async fn turn_away(stream: Stream) {
    let _ = Outbox(Arc::new(tokio::sync::Mutex::new(Arc::new(stream)))).reply(None, Err(crowded())).await;
}

/// A client that `is_surplus` may ask and go, so that a crowded daemon can still be steered and stopped.
pub(crate) async fn serve(world: Arc<World>, stream: Stream, is_surplus: bool) {
    let Stream::UdSocket(socket) = &stream;
    // Tokio knows the peer's pid on macOS too.
    let peer = socket.inner().peer_cred().ok();
    let stream = Arc::new(stream);
    let outbox = Outbox(Arc::new(tokio::sync::Mutex::new(Arc::clone(&stream))));
    if peer.map(|peer| peer.uid()) != Some(rustix::process::geteuid().as_raw()) {
        let _ = outbox.reply(None, Err(Error::new(ErrorCode::Forbidden, "this daemon belongs to another user"))).await;
        return;
    }
    let caller = Caller::of(&world, peer.and_then(|peer| peer.pid()));
    let mut stopping = world.stopping.subscribe();
    let mut connection = Connection { world, outbox, caller, is_surplus, client: None, subscriptions: JoinSet::new() };
    let mut lines = LineReader::new(&*stream, MAX_FRAME_BYTES);
    loop {
        let line = tokio::select! {
            biased;
            _ = stopping.wait_for(|stopping| *stopping) => break,
            line = lines.next() => line,
            () = tokio::time::sleep(SURPLUS_PATIENCE), if is_surplus => return,
        };
        let Ok(Some(line)) = line else {
            // A script may close its sending side and still listen.
            tokio::select! {
                _ = stopping.wait_for(|stopping| *stopping), if !connection.subscriptions.is_empty() => break,
                _ = hangup(&stream), if !connection.subscriptions.is_empty() => return,
                else => return,
            }
        };
        if connection.take(line).await.is_err() {
            return;
        }
    }
    let _ = connection.outbox.send([Frame { stopping: Some(true), ..Frame::default() }]).await;
}

/// Completes when the client has closed both directions.
async fn hangup(Stream::UdSocket(socket): &Stream) -> std::io::Result<()> {
    let watched = tokio::net::UnixStream::from_std(std::os::fd::AsFd::as_fd(socket).try_clone_to_owned()?.into())?;
    while !watched.ready(Interest::WRITABLE).await?.is_write_closed() {
        // Forgets that it is writable, so that the next wait lasts until something changes.
        let _ = watched.try_io(Interest::WRITABLE, || Err::<(), _>(std::io::ErrorKind::WouldBlock.into()));
    }
    Ok(())
}

fn encode(reply: Result<impl Serialize, Error>) -> Reply {
    to_raw_value(&reply?).map_err(|error| Error::new(ErrorCode::Internal, format!("cannot encode the reply: {error}")))
}

impl Connection {
    /// Fails only when the client can no longer be written to.
    async fn take(&mut self, line: Line) -> Result<(), Error> {
        let (id, request) = line.into_request();
        let (world, caller) = (&self.world, &self.caller);
        let reply = match (request, &self.client) {
            (Err(error), _) => Err(error),
            (Ok(Request::Hello(hello)), _) => encode(self.welcome(&hello)),
            (Ok(_), None) => Err(Error::new(ErrorCode::BadFrame, "the first request must be `hello`")
                .with_hint(format!(r#"send {{"op":"hello","protocol":{PROTOCOL_VERSION}}}"#))),
            (Ok(Request::Spawn(request)), _) => encode(spawn::spawn(world, caller, request).await),
            (Ok(Request::Message(request)), _) => encode(steer::message(world, caller, request).await),
            (Ok(Request::Respond(request)), Some(client)) => {
                encode(steer::respond(world, caller, client, request).await)
            }
            (Ok(Request::Cancel(request)), _) => encode(steer::cancel(world, caller, request).await),
            (Ok(Request::Pause(request)), _) => encode(steer::pause(world, caller, request).await),
            (Ok(Request::Resume(request)), _) => encode(steer::resume(world, caller, request).await),
            (Ok(Request::Configure(request)), _) => encode(steer::configure(world, caller, request).await),
            (Ok(Request::Compact(request)), _) => encode(steer::compact(world, caller, request).await),
            (Ok(Request::Delete(request)), _) => encode(steer::delete(world, caller, request).await),
            (Ok(Request::Erase(request)), _) => encode(erase::erase(world, caller, request).await),
            (Ok(Request::Prune(request)), _) => encode(erase::prune(world, caller, request).await),
            (Ok(Request::Trust(request)), Some(client)) => encode(trust::trust(world, caller, client, request).await),
            (Ok(Request::Revoke(request)), _) => encode(trust::revoke(world, caller, request).await),
            (Ok(Request::Trusted(_)), _) => encode(trust::list(world).await),
            (Ok(Request::Takeover(request)), _) => encode(takeover::hand_over(world, caller, request).await),
            (Ok(Request::Fulfil(request)), _) => encode(world.leases.fulfil(request)),
            (Ok(Request::Subscribe(_) | Request::Provide(_)), _) if self.subscriptions.len() >= MAX_SUBSCRIPTIONS => {
                Err(Error::new(
                    ErrorCode::TooLarge,
                    format!("a connection has a limit of {MAX_SUBSCRIPTIONS} subscriptions"),
                ))
            }
            (Ok(Request::Subscribe(_) | Request::Provide(_)), _) if self.is_surplus => Err(crowded()),
            (Ok(Request::Provide(request)), _) => return self.provide(id, request).await,
            (Ok(Request::Get(request)), _) => encode(query::get(world, request).await),
            (Ok(Request::Inspect(request)), _) => encode(query::inspect(world, request).await),
            (Ok(Request::List(request)), _) => encode(query::list(world, request).await),
            (Ok(Request::Ledger(request)), _) => encode(query::ledger(world, request).await),
            (Ok(Request::Requests(request)), _) => encode(query::requests(world, request).await),
            (Ok(Request::Status(_)), _) => encode(Ok(query::health(world).await)),
            (Ok(Request::Stop(_)), _) => encode(steer::stop(world, caller).await),
            (Ok(Request::Subscribe(request)), _) => return self.subscribe(id, request).await,
        };
        self.outbox.reply(id, reply).await
    }

    fn welcome(&mut self, hello: &Hello) -> Result<Welcome, Error> {
        if hello.protocol == 0 {
            let message = format!("there is no protocol 0; this daemon speaks up to {PROTOCOL_VERSION}");
            return Err(Error::new(ErrorCode::UnsupportedVersion, message));
        }
        self.client = Some(if hello.client.trim().is_empty() { "a script".into() } else { excerpt(&hello.client, 60) });
        let store = self.world.store.id().to_string();
        let home = self.world.home.path().to_str().map(Into::into);
        Ok(Welcome { protocol: hello.protocol.min(PROTOCOL_VERSION), release: RELEASE.into(), store, home })
    }

    async fn provide(&mut self, id: Option<Value>, request: lev_protocol::Provide) -> Result<(), Error> {
        let found = self.caller.require_user("provide tools").and(self.world.find_run(request.run).await);
        let provider = match found {
            Ok(run) => Provider::new(&self.world, run, request.tools),
            Err(error) => return self.outbox.reply(id, Err(error)).await,
        };
        self.outbox.reply(id.clone(), encode(Ok(lev_protocol::Lease { lease_ms: LEASE.as_millis() as u64 }))).await?;
        self.subscriptions.spawn(provider.feed(self.outbox.clone(), id));
        Ok(())
    }

    async fn subscribe(&mut self, id: Option<Value>, request: lev_protocol::Subscribe) -> Result<(), Error> {
        let subscription = Subscription::new(&self.world, request).await;
        let started = subscription.as_ref().map(|it| Subscribed { cursor: it.cursor() }).map_err(Error::clone);
        self.outbox.reply(id.clone(), encode(started)).await?;
        if let Ok(subscription) = subscription {
            self.subscriptions.spawn(subscription.feed(self.outbox.clone(), id));
        }
        Ok(())
    }
}
