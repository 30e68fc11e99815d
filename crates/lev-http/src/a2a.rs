//! Serves A2A 1.0 over JSON-RPC. A context is a thread, and a task is one of its turns.

mod send;
mod tasks;

use ::a2a::{A2AError, JsonRpcId, JsonRpcRequest, JsonRpcResponse, TypedDetail, error_code, methods};
use axum::Extension;
use axum::body::Bytes;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use lev_protocol::RELEASE;
use lev_protocol::text::excerpt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Shared;
use crate::callers::Caller;
use crate::guard::BaseUrl;
use crate::json::reply;
use crate::messages::IMAGE_TYPES;
use crate::refusal::Refusal;

/// Answers with the agent card, which tells a client what this server can do.
pub async fn card(app: Shared, Extension(BaseUrl(base)): Extension<BaseUrl>) -> Response {
    let name = &app.options.agent_name;
    let description = &app.options.agent_description;
    let input_modes = [&["text/plain", "application/json"], &IMAGE_TYPES[..]].concat();
    reply(json!({
        "name": name, "description": description, "version": RELEASE,
        "supportedInterfaces": [::a2a::AgentInterface::new(format!("{base}/a2a"), ::a2a::TRANSPORT_PROTOCOL_JSONRPC)],
        "capabilities": {"streaming": true, "pushNotifications": false},
        "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
        "securityRequirements": [{"schemes": {"bearer": {"list": []}}}],
        "defaultInputModes": input_modes,
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": name, "name": name, "description": description, "tags": ["lev"]}],
    }))
}

/// The code of the refusal starts the message, and is the `reason` of an `ErrorInfo`.
impl From<Refusal> for A2AError {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal.code.status().as_u16() {
            403 | 409 | 410 => error_code::UNSUPPORTED_OPERATION,
            400..500 => error_code::INVALID_PARAMS,
            _ => error_code::INTERNAL_ERROR,
        };
        let name = refusal.code.name();
        let detail = TypedDetail::error_info(name.to_uppercase(), "lev", None);
        Self::new(code, format!("{name}: {}", refusal.detail)).with_details(vec![detail])
    }
}

fn success(id: &JsonRpcId, result: impl Serialize) -> Value {
    json!(JsonRpcResponse::success(id.clone(), json!(result)))
}

fn failure(id: JsonRpcId, error: &A2AError) -> Value {
    json!(JsonRpcResponse::error(id, error.to_jsonrpc_error()))
}

/// Refuses a body that is not a JSON-RPC request. The response is an ordinary refusal and a JSON-RPC error too.
fn malformed(error: &A2AError) -> Response {
    let refusal = Refusal::bad(&error.message).with("jsonrpc", "2.0".into()).with("id", Value::Null);
    refusal.with("error", json!(error.to_jsonrpc_error())).into_response()
}

fn params<T: DeserializeOwned>(params: Option<Value>) -> Result<T, A2AError> {
    serde_json::from_value(params.unwrap_or(json!({}))).map_err(|error| {
        let why = format!("cannot read `params`: {}", excerpt(&error.to_string(), 300));
        Refusal::bad(why).into()
    })
}

fn check_version(headers: &HeaderMap) -> Result<(), A2AError> {
    // No header means 0.3, but that version has other method names, so it cannot be mistaken for this one.
    let Some(header) = headers.get("a2a-version") else { return Ok(()) };
    let version = String::from_utf8_lossy(header.as_bytes());
    if version != ::a2a::VERSION && !version.starts_with("1.0.") {
        return Err(A2AError::version_not_supported(&excerpt(&version, 20)));
    }
    Ok(())
}

/// Reads an optional text field. A2A comes from protobuf, where an empty string means that the field is absent.
fn non_empty(field: Option<&str>) -> Option<&str> {
    field.filter(|text| !text.is_empty())
}

pub async fn call(app: Shared, caller: Caller, headers: HeaderMap, body: Bytes) -> Response {
    let request = match serde_json::from_slice::<JsonRpcRequest>(&body) {
        Ok(request) if request.jsonrpc == "2.0" => request,
        Err(error) if !error.is_data() => return malformed(&A2AError::parse_error(error.to_string())),
        _ => return malformed(&A2AError::invalid_request("send one JSON-RPC 2.0 request, with `id` and `method`")),
    };
    let id = request.id.clone();
    match dispatch(&app, &caller, &headers, request).await {
        Ok(response) => response,
        Err(error) => reply(failure(id, &error)),
    }
}

async fn dispatch(
    app: &Shared,
    caller: &Caller,
    headers: &HeaderMap,
    request: JsonRpcRequest,
) -> Result<Response, A2AError> {
    check_version(headers)?;
    let JsonRpcRequest { id, method, params: given, .. } = request;
    let result = match method.as_str() {
        methods::SEND_STREAMING_MESSAGE => return send::streaming(app, caller, id, params(given)?).await,
        methods::SUBSCRIBE_TO_TASK => return send::subscribe(app, caller, id, params(given)?).await,
        methods::SEND_MESSAGE => json!({"task": send::blocking(app, caller, params(given)?).await?}),
        methods::GET_TASK => json!(tasks::get(app, caller, params(given)?).await?),
        methods::LIST_TASKS => json!(tasks::list(app, caller, params(given)?).await?),
        methods::CANCEL_TASK => json!(tasks::cancel(app, caller, params(given)?).await?),
        methods::GET_EXTENDED_AGENT_CARD => return Err(A2AError::unsupported_operation("there is no extended card")),
        methods::CREATE_PUSH_CONFIG
        | methods::GET_PUSH_CONFIG
        | methods::LIST_PUSH_CONFIGS
        | methods::DELETE_PUSH_CONFIG => {
            return Err(A2AError::push_notification_not_supported());
        }
        other => return Err(A2AError::method_not_found(&excerpt(other, 80))),
    };
    Ok(reply(success(&id, result)))
}
