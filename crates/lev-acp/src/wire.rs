//! JSON-RPC, one message to a line.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use agent_client_protocol_schema::v1 as acp;
use lev_protocol::ErrorCode;
use lev_protocol::lines::Line;
use lev_protocol::text::{excerpt, head_and_tail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::lenient;
use crate::wording::sentence;

pub(crate) const PARSE_ERROR: i32 = -32700;
pub(crate) const INVALID_REQUEST: i32 = -32600;
pub(crate) const METHOD_NOT_FOUND: i32 = -32601;
pub(crate) const INVALID_PARAMS: i32 = -32602;
pub(crate) const INTERNAL_ERROR: i32 = -32603;
pub(crate) const NOT_FOUND: i32 = -32002;

/// When it is full, sessions wait for the client to read.
const QUEUED_LINES: usize = 64;
const MAX_ID_BYTES: usize = 1024;

/// The client's response to a request: its result, or the message of its error.
pub(crate) type Response = Result<Value, String>;

/// A line from the client.
pub(crate) enum Incoming {
    Request { id: Value, method: String, params: Value },
    Notification { method: String, params: Value },
    Invalid { id: Value, error: acp::Error },
    Response { id: Value, outcome: Response },
}

/// The `error` of a response.
#[derive(Default, Deserialize)]
struct ErrorObject {
    message: Option<String>,
}

/// An error for the client, with `message` as a sentence on one line.
pub(crate) fn error(code: i32, message: &str) -> acp::Error {
    acp::Error::new(code, sentence(&excerpt(&message.replace(['\n', '\r'], " "), 2000)))
}

pub(crate) fn from_lev(cause: &lev_protocol::Error) -> acp::Error {
    let code = if cause.code == ErrorCode::BadArgument { INVALID_PARAMS } else { INTERNAL_ERROR };
    error(code, &cause.sentence())
}

pub(crate) fn decode(line: Line) -> Incoming {
    let invalid = |code, message: &str| Incoming::Invalid { id: Value::Null, error: error(code, message) };
    let Line::Whole(line) = line else { return invalid(INVALID_REQUEST, "the line is over the limit of 32 MiB") };
    let mut fields = match serde_json::from_slice(&line) {
        Ok(Value::Object(fields)) => fields,
        Ok(_) => return invalid(INVALID_REQUEST, "the line is not a JSON object"),
        Err(why) => return invalid(PARSE_ERROR, &format!("the line is not JSON: {why}")),
    };
    let id = fields.remove("id");
    if id.as_ref().is_some_and(|id| id.is_object() || id.is_array() || id.to_string().len() > MAX_ID_BYTES) {
        return invalid(INVALID_REQUEST, "`id` must be a number or a short string");
    }
    let params = match fields.remove("params") {
        None | Some(Value::Null) => json!({}),
        Some(params) => params,
    };

    match (fields.remove("method"), id, fields.remove("result"), fields.get("error")) {
        (Some(Value::String(method)), Some(id), ..) => Incoming::Request { id, method, params },
        (Some(Value::String(method)), None, ..) => Incoming::Notification { method, params },
        (None, Some(id), Some(result), _) => Incoming::Response { id, outcome: Ok(result) },
        (None, Some(id), None, Some(error)) => {
            let ErrorObject { message } = lenient::from_object(error);
            let why = excerpt(message.as_deref().unwrap_or("no reason given"), 400);
            Incoming::Response { id, outcome: Err(why) }
        }
        (_, id, ..) => Incoming::Invalid {
            id: id.unwrap_or_default(),
            error: error(INVALID_REQUEST, "the message has no `method`"),
        },
    }
}

pub(crate) fn encoded_bytes(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

/// `text`, or its start and its end, in at most `max_bytes` of JSON.
pub(crate) fn fit(text: &str, max_bytes: usize) -> String {
    let mut kept_bytes = max_bytes;
    loop {
        let shown = match head_and_tail(text, kept_bytes) {
            Some((head, tail)) => {
                format!("{head}\n[{} bytes are not shown]\n{tail}", text.len() - head.len() - tail.len())
            }
            None => text.to_owned(),
        };
        if encoded_bytes(&shown) <= max_bytes || kept_bytes == 0 {
            return shown;
        }
        kept_bytes = kept_bytes * 3 / 4;
    }
}

/// Sends messages to the client, and matches its responses to requests. The output ends when the last copy is dropped.
#[derive(Clone)]
pub(crate) struct Peer {
    lines: mpsc::Sender<Vec<u8>>,
    pending: Arc<Mutex<PendingRequests>>,
}

/// The requests that the client has not answered.
#[derive(Default)]
struct PendingRequests {
    last_id: i64,
    has_hung_up: bool,
    open: HashMap<i64, oneshot::Sender<Response>>,
}

impl Peer {
    /// A peer that writes to standard output, and a signal that everything has been written.
    pub fn on_stdout() -> (Self, oneshot::Receiver<()>) {
        let (peer, mut queue) = Self::in_memory();
        let (done, written) = oneshot::channel();
        std::thread::spawn(move || {
            let mut stdout = std::io::stdout().lock();
            while let Some(line) = queue.blocking_recv() {
                if stdout.write_all(&line).is_err() || stdout.flush().is_err() {
                    break;
                }
            }
            let _ = done.send(());
        });
        (peer, written)
    }

    /// A peer that writes nowhere, and the lines that it sends.
    pub fn in_memory() -> (Self, mpsc::Receiver<Vec<u8>>) {
        let (lines, queue) = mpsc::channel(QUEUED_LINES);
        (Self { lines, pending: Arc::default() }, queue)
    }

    async fn send(&self, message: Value) {
        let _ = self.lines.send(format!("{message}\n").into_bytes()).await;
    }

    pub async fn reply(&self, id: Value, outcome: Result<impl Serialize, acp::Error>) {
        match outcome {
            Ok(result) => self.send(json!({ "jsonrpc": "2.0", "id": id, "result": result })).await,
            Err(error) => self.reply_error(id, error).await,
        }
    }

    pub async fn reply_error(&self, id: Value, error: acp::Error) {
        self.send(json!({ "jsonrpc": "2.0", "id": id, "error": error })).await;
    }

    pub async fn notify(&self, method: &str, params: impl Serialize) {
        self.send(json!({ "jsonrpc": "2.0", "method": method, "params": params })).await;
    }

    fn pending(&self) -> MutexGuard<'_, PendingRequests> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends a request, and returns its id and its future response. Ids are integers, because some hosts drop any
    /// other kind.
    pub async fn request(&self, method: &str, params: impl Serialize) -> (i64, oneshot::Receiver<Response>) {
        let (done, result) = oneshot::channel();
        let id = {
            let mut pending = self.pending();
            pending.last_id += 1;
            let id = pending.last_id;
            if !pending.has_hung_up {
                pending.open.insert(id, done);
            }
            id
        };
        self.send(json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })).await;
        (id, result)
    }

    /// Hands a response to whoever waits for it.
    pub fn resolve(&self, id: &Value, result: Response) {
        if let Some(done) = id.as_i64().and_then(|id| self.pending().open.remove(&id)) {
            let _ = done.send(result);
        }
    }

    /// Ends the wait of every request, now and later, because the client has gone.
    pub fn hang_up(&self) {
        let mut pending = self.pending();
        pending.has_hung_up = true;
        pending.open.clear();
    }

    /// Takes back a request that the client has not answered.
    pub async fn withdraw(&self, id: i64) {
        if self.pending().open.remove(&id).is_some() {
            self.notify("$/cancel_request", json!({ "requestId": id })).await;
        }
    }
}
