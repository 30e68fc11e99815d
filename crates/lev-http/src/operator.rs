//! Routes that look at the whole daemon, whichever front end started its runs.

use axum::http::HeaderMap;
use lev_client::{Follower, Update};
use lev_protocol::{Cursor, Get, Inspect, List, RELEASE, Status, Subscribe};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::Shared;
use crate::callers::Caller;
use crate::extract::{Path, Query};
use crate::json::reply;
use crate::refusal::{Code, Handled, Refusal};
use crate::sse::EventSink;

/// It needs no token, so it says nothing of the machine.
pub async fn health(app: Shared) -> Handled {
    let down = |_| Refusal::new(Code::NoDaemon, "the daemon does not answer; `lev daemon start` starts it");
    app.probe().call(Status {}).await.map_err(down)?;
    Ok(reply(json!({"status": "ok", "release": RELEASE})))
}

#[derive(Deserialize, JsonSchema)]
pub struct RunsQuery {
    /// The `next_page` of the answer before.
    page: Option<i64>,
}

pub async fn runs(app: Shared, caller: Caller, Query(RunsQuery { page }): Query<RunsQuery>) -> Handled {
    caller.require_operator()?;
    Ok(reply(json!(app.client(&caller).call(List { page, ..List::default() }).await?)))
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
    Ok(reply(json!({"run": meta, "inspection": client.call(inspect).await?})))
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
    let last = headers.get("last-event-id").map(|id| String::from_utf8_lossy(id.as_bytes()).into_owned());
    let since = last.filter(|id| !id.is_empty()).or(query.since).map(|text| text.parse::<Cursor>()).transpose();
    let since = since.map_err(|why| Refusal::new(Code::BadCursor, why))?;
    let stream = app.streams.reserve()?;
    let follower = app.follow(&caller, Subscribe { since, run: query.run, tree: true }).await?;
    Ok(stream.open(|sink| relay(follower, sink)))
}

async fn relay(mut follower: Follower, mut sink: EventSink) {
    loop {
        match follower.next().await {
            Ok(Update::Event(event, json)) => {
                event.cursor.into_iter().for_each(|cursor| sink.field("id", cursor));
                sink.data(json);
            }
            Ok(Update::CaughtUp(cursor)) => {
                sink.field("id", &cursor);
                sink.named("caught_up", json!({"cursor": cursor}));
            }
            Err(error) => return sink.named("error", json!(Refusal::from(error))),
        }
        sink.flush().await;
    }
}
