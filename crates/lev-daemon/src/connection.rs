//! One client on the control socket.
//!
//! Invariant: requests on a connection are carried out one at a time, in order. A bad line gets an error and costs
//! nothing else.

use std::sync::Arc;

use interprocess::local_socket::tokio::Stream;
use interprocess::local_socket::traits::StreamCommon as _;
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

use crate::caller::Caller;
use crate::guests::takeover;
use crate::leases::{LEASE, Provider};
use crate::operations::{query, spawn, steer};
use crate::subscription::Subscription;
use crate::world::World;

const MAX_SUBSCRIPTIONS: usize = 1024;
const MAX_ID_BYTES: usize = 256;

type Reply = Result<Box<RawValue>, Error>;

/// The sending half, shared with the connection's subscriptions.
#[derive(Clone)]
pub(crate) struct Outbox(Arc<tokio::sync::Mutex<Arc<Stream>>>);

impl Outbox {
    pub async fn send<'a>(
        &self,
        frames: impl IntoIterator<Item = Frame<&'a RawValue, &'a RawValue>>,
    ) -> Result<(), Error> {
        let gone = |error: &dyn std::fmt::Display| {
            Error::new(ErrorCode::Internal, format!("cannot write to the client: {error}"))
        };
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
    /// The client's name, once it has said hello.
    client: Option<String>,
    subscriptions: JoinSet<()>,
}

pub(crate) async fn serve(world: Arc<World>, stream: Stream) {
    let peer = stream.peer_creds().ok();
    let stream = Arc::new(stream);
    let outbox = Outbox(Arc::new(tokio::sync::Mutex::new(Arc::clone(&stream))));
    if peer.as_ref().and_then(|peer| peer.euid()) != Some(rustix::process::geteuid().as_raw()) {
        let _ = outbox.reply(None, Err(Error::new(ErrorCode::Forbidden, "this daemon belongs to another user"))).await;
        return;
    }
    let caller = Caller::of(&world, peer.and_then(|peer| peer.pid()));
    let mut stopping = world.stopping.subscribe();
    let mut connection = Connection { world, outbox, caller, client: None, subscriptions: JoinSet::new() };
    let mut lines = LineReader::new(&*stream, MAX_FRAME_BYTES);
    loop {
        let line = tokio::select! {
            biased;
            _ = stopping.wait_for(|stopping| *stopping) => break,
            line = lines.next() => line,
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

/// The request's id, as far as it can be read, and the request.
fn decode(line: Line) -> (Option<Value>, Result<Request, Error>) {
    let bad = |why: String| Error::new(ErrorCode::BadFrame, excerpt(&why, 400));
    let Line::Whole(line) = line else {
        return (None, Err(Error::new(ErrorCode::TooLarge, "the frame is over the limit of 32 MiB")));
    };
    let mut fields = match serde_json::from_slice(&line) {
        Ok(Value::Object(fields)) => fields,
        Ok(_) => return (None, Err(bad("the frame is not a JSON object".into()))),
        Err(error) => return (None, Err(bad(format!("the frame is not JSON: {error}")))),
    };
    let id = fields.remove("id");
    if id.as_ref().is_some_and(|id| id.to_string().len() > MAX_ID_BYTES) {
        return (None, Err(bad(format!("`id` is over the limit of {MAX_ID_BYTES} bytes"))));
    }
    (
        id,
        serde_json::from_value(Value::Object(fields))
            .map_err(|error| bad(format!("the request is not valid: {error}"))),
    )
}

fn encode(reply: Result<impl Serialize, Error>) -> Reply {
    to_raw_value(&reply?).map_err(|error| Error::new(ErrorCode::Internal, format!("cannot encode the reply: {error}")))
}

impl Connection {
    /// Fails only when the client can no longer be written to.
    async fn take(&mut self, line: Line) -> Result<(), Error> {
        let (id, request) = decode(line);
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
            (Ok(Request::Takeover(request)), _) => encode(takeover::hand_over(world, caller, request).await),
            (Ok(Request::Fulfil(request)), _) => encode(world.leases.fulfil(request)),
            (Ok(Request::Subscribe(_) | Request::Provide(_)), _) if self.subscriptions.len() >= MAX_SUBSCRIPTIONS => {
                Err(Error::new(
                    ErrorCode::TooLarge,
                    format!("a connection has a limit of {MAX_SUBSCRIPTIONS} subscriptions"),
                ))
            }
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
        Ok(Welcome { protocol: hello.protocol.min(PROTOCOL_VERSION), release: RELEASE.into(), store })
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
