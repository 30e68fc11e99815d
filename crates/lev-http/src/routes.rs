//! Holds the table of routes, from which both the router and the OpenAPI document are made.
//!
//! Doc comments on the types that the table names, and on the types inside them, become descriptions in that document.

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::handler::Handler;
use axum::http::Method;
use axum::response::Response;
use axum::routing::{MethodFilter, MethodRouter, on};
use lev_protocol::RELEASE;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::approvals::listing;
use crate::json::reply;
use crate::refusal::{Code, Refusal};
use crate::{App, a2a, agui, approvals, chat, guard, metrics, operator, run_line};

const HEALTH: &str = "/health";
const CARD: &str = "/.well-known/agent-card.json";
/// The paths that need no token.
pub const PUBLIC: [&str; 2] = [HEALTH, CARD];
const JSON: &str = "application/json";
const SSE: &str = "text/event-stream";

/// One method and path, with its handler and what the OpenAPI document says of it.
struct Route {
    method: Method,
    path: &'static str,
    summary: &'static str,
    handler: MethodRouter<Arc<App>>,
    body: Option<fn() -> Value>,
    query: Option<fn() -> Value>,
    /// The media types of a success. With none, it is 204.
    media_types: &'static [&'static str],
}

fn route<T: 'static>(
    method: Method,
    path: &'static str,
    handler: impl Handler<T, Arc<App>>,
    summary: &'static str,
) -> Route {
    let handler = on(MethodFilter::try_from(method.clone()).expect("a standard method"), handler);
    Route { method, path, summary, handler, body: None, query: None, media_types: &[JSON] }
}

fn schema<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

impl Route {
    fn body<T: JsonSchema>(self) -> Self {
        Self { body: Some(schema::<T>), ..self }
    }

    fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(schema::<T>), ..self }
    }

    fn media_types(self, media_types: &'static [&'static str]) -> Self {
        Self { media_types, ..self }
    }

    fn parameters(&self) -> Vec<Value> {
        let mut parameters = Vec::new();
        for segment in self.path.split('/') {
            if let Some(name) = segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
                parameters.push(json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
            }
        }
        if let Some(query_schema) = self.query
            && let Some(fields) = query_schema()["properties"].as_object()
        {
            for (name, schema) in fields {
                parameters.push(json!({"name": name, "in": "query", "schema": schema}));
            }
        }
        parameters
    }

    fn responses(&self) -> Value {
        let refusal = json!({JSON: {"schema": {"$ref": "#/components/schemas/Refusal"}}});
        let mut responses = json!({"default": {"description": "A refusal", "content": refusal}});
        if self.media_types.is_empty() {
            responses["204"] = json!({"description": "Done"});
        } else {
            let content: Value = self.media_types.iter().map(|kind| (*kind, json!({}))).collect();
            responses["200"] = json!({"description": "Success", "content": content});
        }
        responses
    }

    /// The route as an OpenAPI operation object.
    fn operation(&self) -> Value {
        let mut operation =
            json!({"summary": self.summary, "parameters": self.parameters(), "responses": self.responses()});
        if let Some(schema) = self.body {
            operation["requestBody"] = json!({"required": true, "content": {JSON: {"schema": schema()}}});
        }
        if PUBLIC.contains(&self.path) {
            operation["security"] = json!([]);
        }
        operation
    }
}

fn table() -> Vec<Route> {
    use Method as M;
    vec![
        route(M::POST, "/chat", chat::chat, "Start a turn").body::<chat::Chat>().media_types(&[SSE]),
        route(M::GET, "/threads", chat::list, "List threads, newest first").query::<chat::ThreadsQuery>(),
        route(M::DELETE, "/threads/{thread}", chat::delete, "Cancel and delete a thread").media_types(&[]),
        route(M::GET, "/threads/{thread}/messages", chat::messages, "Read a thread"),
        route(M::GET, "/threads/{thread}/approvals", listing::of_thread, "List a thread's approvals")
            .query::<listing::ApprovalQuery>(),
        route(M::POST, "/threads/{thread}/approvals/{id}", chat::decide, "Decide, and follow the rest of the turn")
            .body::<approvals::Decision>()
            .media_types(&[SSE]),
        route(M::GET, "/approvals", listing::of_all, "List approvals, newest first").query::<listing::ApprovalQuery>(),
        route(M::GET, CARD, a2a::card, "The A2A agent card"),
        route(M::POST, "/a2a", a2a::call, "A2A 1.0, as JSON-RPC")
            .body::<serde_json::Map<String, Value>>()
            .media_types(&[JSON, SSE]),
        route(M::POST, "/agui", agui::run, "An AG-UI 1.0 run").body::<agui::RunAgentInput>().media_types(&[SSE]),
        route(M::POST, "/v1/runs", run_line::run, "Start a turn on an open line")
            .body::<run_line::RunRequest>()
            .media_types(&[SSE]),
        route(M::POST, "/v1/runs/{thread}/messages", run_line::submit, "Send tool results, or steer")
            .body::<run_line::Batch>(),
        route(M::GET, "/v1/sessions/{thread}", run_line::session, "A thread's status, pending calls and usage"),
        route(M::GET, "/v1/sessions/{thread}/events", run_line::events, "Follow a thread").media_types(&[SSE]),
        route(M::POST, "/v1/sessions/{thread}/stop", run_line::stop, "Cancel the turn"),
        route(M::POST, "/v1/sessions/{thread}/compact", run_line::compact, "Summarise the conversation"),
        route(M::GET, "/runs", operator::runs, "List all runs (operators)").query::<operator::RunsQuery>(),
        route(M::GET, "/runs/{run}", operator::run, "Inspect a run (operators)").query::<operator::RunQuery>(),
        route(M::GET, "/events", operator::events, "Follow the bus (operators)")
            .query::<operator::EventsQuery>()
            .media_types(&[SSE]),
        route(M::GET, "/metrics", metrics::metrics, "Prometheus metrics (operators)").media_types(&["text/plain"]),
        route(M::GET, HEALTH, operator::health, "Whether the daemon answers"),
        route(M::GET, "/openapi.json", openapi, "This document"),
    ]
}

async fn openapi() -> Response {
    let mut paths = json!({});
    for route in table() {
        paths[route.path][route.method.as_str().to_lowercase()] = route.operation();
    }
    reply(json!({
        "openapi": "3.1.0",
        "info": {"title": "lev", "version": RELEASE},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
            "schemas": {"Refusal": schema::<Refusal>()},
        },
    }))
}

pub fn router(app: Arc<App>) -> Router {
    let mut router = Router::new();
    for route in table() {
        router = router.route(route.path, route.handler);
    }
    router
        .fallback(|| async { refuse_route(Code::NotFound, "there is no such route") })
        .method_not_allowed_fallback(|| async {
            refuse_route(Code::MethodNotAllowed, "the route takes another method")
        })
        // The guard has applied the limit.
        .layer(DefaultBodyLimit::disable())
        .layer(axum::middleware::from_fn_with_state(Arc::clone(&app), guard::guard))
        .with_state(app)
}

fn refuse_route(code: Code, why: &str) -> Refusal {
    Refusal::new(code, format!("{why}; /openapi.json lists the routes"))
}
