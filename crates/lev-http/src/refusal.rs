//! A refusal says why a request was not carried out, with a status and a stable code.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use lev_listener::Rejection;
use lev_protocol::text::{excerpt, inert};
use lev_protocol::{Error, ErrorCode};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::json::reply;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    BadRequest,
    BadCursor,
    ModelMismatch,
    ToolCallExpired,
    UnknownToolCall,
    Unauthorized,
    Forbidden,
    HostNotAllowed,
    OriginNotAllowed,
    WorkdirNotAllowed,
    NotAnApprover,
    NotFound,
    ThreadNotFound,
    ApprovalNotFound,
    MethodNotAllowed,
    RequestTimeout,
    ApprovalPending,
    ApprovalNotPending,
    ThreadBusy,
    NoActiveRun,
    ToolCallAnswered,
    RightsChanged,
    IdReused,
    WrongState,
    ApprovalExpired,
    TooLarge,
    Internal,
    NotConfigured,
    NoDaemon,
    TooManyStreams,
}

impl Code {
    pub fn status(self) -> StatusCode {
        match self {
            Self::BadRequest
            | Self::BadCursor
            | Self::ModelMismatch
            | Self::ToolCallExpired
            | Self::UnknownToolCall => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Forbidden
            | Self::HostNotAllowed
            | Self::OriginNotAllowed
            | Self::WorkdirNotAllowed
            | Self::NotAnApprover => StatusCode::FORBIDDEN,
            Self::NotFound | Self::ThreadNotFound | Self::ApprovalNotFound => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
            Self::ApprovalPending
            | Self::ApprovalNotPending
            | Self::ThreadBusy
            | Self::NoActiveRun
            | Self::ToolCallAnswered
            | Self::RightsChanged
            | Self::IdReused
            | Self::WrongState => StatusCode::CONFLICT,
            Self::ApprovalExpired => StatusCode::GONE,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Self::NotConfigured | Self::NoDaemon | Self::TooManyStreams => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    pub fn name(self) -> String {
        json!(self).as_str().unwrap_or_default().to_owned()
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Refusal {
    pub code: Code,
    /// What failed, and what to do about it.
    pub detail: String,
    #[serde(flatten)]
    pub extra: Box<Map<String, Value>>,
}

impl Refusal {
    /// Makes a refusal. Control characters in the detail are escaped, because clients print it and it may quote a
    /// request or a provider.
    pub fn new(code: Code, detail: impl AsRef<str>) -> Self {
        Self { code, detail: inert(detail.as_ref()).into_owned(), extra: Box::default() }
    }

    pub fn bad(detail: impl AsRef<str>) -> Self {
        Self::new(Code::BadRequest, detail)
    }

    /// Adds a field to the body.
    #[must_use]
    pub fn with(mut self, name: &str, value: Value) -> Self {
        self.extra.insert(name.to_owned(), value);
        self
    }
}

/// Shortens and quotes a client's value for use in a detail.
pub fn quoted(value: &str) -> String {
    format!("`{}`", excerpt(value, 140))
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match error.code {
            ErrorCode::BadArgument | ErrorCode::Ambiguous | ErrorCode::NotInFleet => Code::BadRequest,
            ErrorCode::TooLarge => Code::TooLarge,
            ErrorCode::NotFound => Code::NotFound,
            ErrorCode::WrongState | ErrorCode::OverBudget => Code::WrongState,
            ErrorCode::AlreadyAnswered => Code::ApprovalNotPending,
            ErrorCode::KeyReused => Code::IdReused,
            ErrorCode::Forbidden => Code::Forbidden,
            ErrorCode::LeaseExpired => Code::ToolCallExpired,
            ErrorCode::BadCursor => Code::BadCursor,
            ErrorCode::NoSandbox | ErrorCode::BadBlueprint | ErrorCode::BadConfig | ErrorCode::NoProvider => {
                Code::NotConfigured
            }
            ErrorCode::NoDaemon | ErrorCode::Unreachable => Code::NoDaemon,
            ErrorCode::BadFrame | ErrorCode::UnsupportedVersion | ErrorCode::Storage | ErrorCode::Internal => {
                Code::Internal
            }
        };
        Self::new(code, error.sentence())
    }
}

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::BrokenBody(why) => Self::bad(why),
            Rejection::SlowBody(why) => Self::new(Code::RequestTimeout, why),
            Rejection::TooLarge(why) => Self::new(Code::TooLarge, why),
            Rejection::TooManyStreams(why) => Self::new(Code::TooManyStreams, why),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.code.status(), reply(json!(self))).into_response();
        if self.code == Code::Unauthorized {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// What a handler returns.
pub type Handled = Result<Response, Refusal>;
