//! JSON-RPC, one message to a line.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use agent_client_protocol_schema::v1 as acp;
use lev_protocol::ErrorCode;
use lev_protocol::lines::Line;
use lev_protocol::text::{excerpt, head_and_tail};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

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

/// The result, or the message of the error.
pub(crate) type Response = Result<Value, String>;

pub(crate) enum Incoming {
    Request { id: Value, method: String, params: Value },
    Notification { method: String, params: Value },
    Invalid { id: Value, error: acp::Error },
    Response { id: Value, outcome: Response },
}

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
    let params = fields.remove("params").filter(|params| !params.is_null()).unwrap_or(json!({}));
    if id.as_ref().is_some_and(|id| id.is_object() || id.is_array() || id.to_string().len() > MAX_ID_BYTES) {
        return invalid(INVALID_REQUEST, "`id` must be a number or a short string");
    }
    match (fields.remove("method"), id) {
        (Some(Value::String(method)), Some(id)) => Incoming::Request { id, method, params },
        (Some(Value::String(method)), None) => Incoming::Notification { method, params },
        (None, Some(id)) if fields.contains_key("result") || fields.contains_key("error") => {
            let why =
                fields.get("error").map(|error| excerpt(error["message"].as_str().unwrap_or("no reason given"), 400));
            Incoming::Response { id, outcome: fields.remove("result").ok_or(why.unwrap_or_default()) }
        }
        (_, id) => Incoming::Invalid {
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
        let cut = |(head, tail): (&str, &str)| {
            format!("{head}\n[{} bytes are not shown]\n{tail}", text.len() - head.len() - tail.len())
        };
        let shown = head_and_tail(text, kept_bytes).map_or_else(|| text.to_owned(), cut);
        if encoded_bytes(&shown) <= max_bytes || kept_bytes == 0 {
            return shown;
        }
        kept_bytes = kept_bytes * 3 / 4;
    }
}

/// The client. The output ends when the last copy is dropped.
#[derive(Clone)]
pub(crate) struct Peer {
    lines: mpsc::Sender<Vec<u8>>,
    asked: Arc<Mutex<Asked>>,
}

#[derive(Default)]
struct Asked {
    count: i64,
    has_hung_up: bool,
    open: HashMap<i64, oneshot::Sender<Response>>,
}

impl Peer {
    /// Also returns a signal that everything has been written.
    pub fn on_stdout() -> (Self, oneshot::Receiver<()>) {
        let ((peer, mut queue), (done, written)) = (Self::in_memory(), oneshot::channel());
        std::thread::spawn(move || {
            let mut stdout = std::io::stdout().lock();
            while queue
                .blocking_recv()
                .is_some_and(|line| stdout.write_all(&line).and_then(|()| stdout.flush()).is_ok())
            {}
            let _ = done.send(());
        });
        (peer, written)
    }

    /// Also returns the lines that are sent.
    pub fn in_memory() -> (Self, mpsc::Receiver<Vec<u8>>) {
        let (lines, queue) = mpsc::channel(QUEUED_LINES);
        (Self { lines, asked: Arc::default() }, queue)
    }

    async fn send(&self, message: Value) {
        let _ = self.lines.send(format!("{message}\n").into_bytes()).await;
    }

    pub async fn reply(&self, id: Value, outcome: Result<impl Serialize, acp::Error>) {
        let message = match outcome {
            Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
            Err(error) => json!({ "jsonrpc": "2.0", "id": id, "error": error }),
        };
        self.send(message).await;
    }

    pub async fn notify(&self, method: &str, params: impl Serialize) {
        self.send(json!({ "jsonrpc": "2.0", "method": method, "params": params })).await;
    }

    fn asked(&self) -> MutexGuard<'_, Asked> {
        self.asked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ids are integers, because some hosts drop any other kind.
    pub async fn request(&self, method: &str, params: impl Serialize) -> (i64, oneshot::Receiver<Response>) {
        let (done, result) = oneshot::channel();
        let id = {
            let mut asked = self.asked();
            asked.count += 1;
            let id = asked.count;
            if !asked.has_hung_up {
                asked.open.insert(id, done);
            }
            id
        };
        self.send(json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })).await;
        (id, result)
    }

    pub fn resolve(&self, id: &Value, result: Response) {
        if let Some(done) = id.as_i64().and_then(|id| self.asked().open.remove(&id)) {
            let _ = done.send(result);
        }
    }

    /// The client has gone, so no request waits for it any longer.
    pub fn hang_up(&self) {
        let mut asked = self.asked();
        asked.has_hung_up = true;
        asked.open.clear();
    }

    /// Takes back a request that the client has not answered.
    pub async fn withdraw(&self, id: i64) {
        if self.asked().open.remove(&id).is_some() {
            self.notify("$/cancel_request", json!({ "requestId": id })).await;
        }
    }
}
