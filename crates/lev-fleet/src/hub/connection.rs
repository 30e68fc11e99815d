//! Reads one client's requests, and carries them out in order.

use std::sync::Arc;

use interprocess::local_socket::tokio::Stream;
use lev_protocol::lines::Line;
use lev_protocol::{Error, ErrorCode, Hello, PROTOCOL_VERSION, RELEASE, Request, Subscribe, Subscribed, Welcome};
use lev_socket::frames::{FrameWriter, encode};
use lev_socket::incoming::Incoming;
use lev_socket::peer;
use serde_json::Value;
use tokio::task::JoinSet;

use super::subscription::Subscription;
use super::{Hub, require_user};

struct Connection {
    hub: Arc<Hub>,
    writer: FrameWriter,
    /// The client's process, or why it may not be here.
    pid: Result<Option<i32>, Error>,
    /// The client's name, once it has said hello.
    client: Option<String>,
    subscriptions: JoinSet<()>,
}

pub(super) async fn serve(hub: Arc<Hub>, stream: Stream) {
    let pid = peer::own_users_pid(&stream);
    let stream = Arc::new(stream);
    let writer = FrameWriter::new(Arc::clone(&stream));
    let mut incoming = Incoming::new(&stream, writer.clone(), hub.stopping.subscribe());
    let mut connection = Connection { hub, writer, pid, client: None, subscriptions: JoinSet::new() };
    while let Some(line) = incoming.next(!connection.subscriptions.is_empty()).await {
        if connection.handle_line(line).await.is_err() {
            return;
        }
    }
}

impl Connection {
    /// Carries out one request and answers it. It fails only when the client can no longer be written to.
    async fn handle_line(&mut self, line: Line) -> Result<(), Error> {
        let (id, request) = line.into_request();
        let reply = match (request, &self.client) {
            (Err(error), _) => Err(error),
            (Ok(Request::Hello(hello)), _) => encode(self.welcome(&hello).await),
            (Ok(_), None) => Err(peer::no_hello()),
            (Ok(Request::Subscribe(request)), Some(_)) => return self.subscribe(id, request).await,
            (Ok(request), Some(client)) => self.hub.carry_out(client, request).await,
        };
        self.writer.reply(id, reply).await
    }

    /// An agent's command gets no further than this, since the fleet holds other runs than its own.
    async fn welcome(&mut self, hello: &Hello) -> Result<Welcome, Error> {
        let fleet = &self.hub.fleet;
        let untraced = || Error::new(ErrorCode::Forbidden, "a process that cannot be traced cannot use a fleet");
        let pid = self.pid.clone()?.ok_or_else(untraced)?;
        require_user(&fleet.home, "use a fleet", Some(pid)).await?;
        self.client = Some(peer::client_name(hello)?);
        Ok(Welcome {
            protocol: hello.protocol.min(PROTOCOL_VERSION),
            release: RELEASE.into(),
            store: fleet.database.fleet_id(),
            home: fleet.home.path().canonicalize().ok(),
        })
    }

    async fn subscribe(&mut self, id: Option<Value>, request: Subscribe) -> Result<(), Error> {
        let start = async {
            peer::check_room(self.subscriptions.len())?;
            Subscription::new(Arc::clone(&self.hub), request).await
        };
        match start.await {
            Ok(subscription) => {
                self.writer.reply(id.clone(), encode(Ok(Subscribed { cursor: subscription.cursor() }))).await?;
                self.subscriptions.spawn(subscription.feed(self.writer.clone(), id));
                Ok(())
            }
            Err(error) => self.writer.reply(id, Err(error)).await,
        }
    }
}
