//! Why a request was turned away, and how that is told: as a page to a browser, and as JSON to the script.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use lev_listener::Rejection;
use lev_protocol::{Error, ErrorCode};
use maud::html;
use serde_json::json;

use crate::html::layout::{self, View};
use crate::html::words::{Text, sentence};
use crate::pages::sign_in;

#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: StatusCode,
    /// The cause and the fix.
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn signed_out() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "this browser is not signed in; `lev web link` prints a link")
    }

    pub fn view(&self) -> View {
        let title = match self.status {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::SERVICE_UNAVAILABLE => "Not available now",
            _ => "That did not work",
        };
        let main = html! {
            div.empty {
                h1 { (title) }
                p { (Text(&sentence(&self.message))) }
                a.button href="/" { "Go to the inbox" }
            }
        };
        View::new(title, None, main)
    }

    pub fn as_page(&self) -> Response {
        let view = if self.status == StatusCode::UNAUTHORIZED { sign_in::view(None) } else { self.view() };
        (self.status, layout::bare(&view)).into_response()
    }
}

/// It gives JSON, and keeps itself in the response so that the guard can turn it into a page.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let body = json!({"error": sentence(&self.message)}).to_string();
        let mut response = (self.status, [("content-type", "application/json")], body).into_response();
        response.extensions_mut().insert(self);
        response
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.code {
            ErrorCode::BadFrame | ErrorCode::BadArgument | ErrorCode::Ambiguous | ErrorCode::BadCursor => {
                StatusCode::BAD_REQUEST
            }
            ErrorCode::BadBlueprint | ErrorCode::BadConfig | ErrorCode::NoProvider | ErrorCode::NoSandbox => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            ErrorCode::WrongState
            | ErrorCode::AlreadyAnswered
            | ErrorCode::OverBudget
            | ErrorCode::KeyReused
            | ErrorCode::NotInFleet
            | ErrorCode::LeaseExpired => StatusCode::CONFLICT,
            ErrorCode::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorCode::NotFound => StatusCode::NOT_FOUND,
            ErrorCode::Forbidden => StatusCode::FORBIDDEN,
            ErrorCode::NoDaemon | ErrorCode::Unreachable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorCode::UnsupportedVersion | ErrorCode::Storage | ErrorCode::Internal => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        Self::new(status, error.sentence())
    }
}

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::BrokenBody(why) => Self::bad_request(why),
            Rejection::SlowBody(why) => Self::new(StatusCode::REQUEST_TIMEOUT, why),
            Rejection::TooLarge(why) => Self::new(StatusCode::PAYLOAD_TOO_LARGE, why),
            Rejection::TooManyStreams(why) => Self::new(StatusCode::TOO_MANY_REQUESTS, why),
        }
    }
}
