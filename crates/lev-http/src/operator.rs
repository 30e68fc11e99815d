//! Handles the routes that look at the whole daemon, whichever front end started its runs.

use axum::http::HeaderMap;
use lev_client::{Follower, Update};
use lev_listener::EventSink;
use lev_protocol::{Cursor, Get, Inspect, List, RELEASE, Status, Subscribe};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::Shared;
use crate::callers::Caller;
use crate::extract::{Path, Query};
use crate::json::reply;
use crate::refusal::{Code, Handled, Refusal};

/// Says whether the daemon answers. The route needs no token, so it says nothing of the machine.
pub async fn health(app: Shared) -> Handled {
    if app.probe().call(Status {}).await.is_err() {
        return Err(Refusal::new(Code::NoDaemon, "the daemon does not answer; `lev daemon start` starts it"));
    }
    Ok(reply(json!({"status": "ok", "release": RELEASE})))
}

#[derive(Deserialize, JsonSchema)]
pub struct RunsQuery {
    /// The `next_page` of the answer before.
    page: Option<i64>,
}

pub async fn runs(app: Shared, caller: Caller, Query(RunsQuery { page }): Query<RunsQuery>) -> Handled {
    caller.require_operator()?;
    let listed = app.client(&caller).call(List { page, ..List::default() }).await?;
    Ok(reply(json!(listed)))
}

#[derive(Deserialize, JsonSchema)]
pub struct RunQuery {
    /// Adds the text of each context region.
    content: Option<bool>,
}

pub async fn run(app: Shared, caller: Caller, Path(run): Path<String>, Query(query): Query<RunQuery>) -> Handled {
    caller.require_operator()?;
    let mut client = app.client(&caller);
    let meta = client.call(Get { run }).await?;
    let inspect = Inspect { run: meta.summary.run_id.to_string(), content: query.content == Some(true) };
    let inspection = client.call(inspect).await?;
    Ok(reply(json!({"run": meta, "inspection": inspection})))
}

#[derive(Deserialize, JsonSchema)]
pub struct EventsQuery {
    /// A cursor, or 0 for the beginning. The `Last-Event-ID` header overrides it.
    since: Option<String>,
    /// Only this run and those below it.
    run: Option<String>,
}

pub async fn events(app: Shared, caller: Caller, headers: HeaderMap, Query(query): Query<EventsQuery>) -> Handled {
    caller.require_operator()?;
    let since = start_cursor(&headers, query.since)?;
    let stream = app.streams.reserve()?;
    let follower = app.follow(&caller, Subscribe { since, run: query.run, tree: true }).await?;
    Ok(stream.open(|sink| relay(follower, sink)))
}

/// The cursor after which the events start. A `Last-Event-ID` header overrides the query's `since`.
fn start_cursor(headers: &HeaderMap, since: Option<String>) -> Result<Option<Cursor>, Refusal> {
    let text = match (headers.get("last-event-id"), since) {
        (Some(id), _) if !id.is_empty() => String::from_utf8_lossy(id.as_bytes()).into_owned(),
        (_, Some(since)) => since,
        (_, None) => return Ok(None),
    };
    let cursor = text.parse::<Cursor>().map_err(|why| Refusal::new(Code::BadCursor, why))?;
    Ok(Some(cursor))
}

async fn relay(mut follower: Follower, mut sink: EventSink) {
    loop {
        match follower.next().await {
            Ok(Update::Event(event, json)) => {
                if let Some(cursor) = event.cursor {
                    sink.field("id", cursor);
                }
                sink.data(json);
            }
            Ok(Update::CaughtUp(cursor)) => {
                sink.field("id", &cursor);
                sink.named("caught_up", json!({"cursor": cursor}));
            }
            Err(error) => {
                sink.named("error", json!(Refusal::from(error)));
                return;
            }
        }
        sink.flush().await;
    }
}
