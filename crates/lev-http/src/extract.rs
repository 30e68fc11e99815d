//! Reads the parts of a request, and refuses bad ones with lev's own error body.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use lev_protocol::text::excerpt;
use serde::de::DeserializeOwned;

use crate::callers::Caller;
use crate::refusal::{Code, Refusal};

pub fn bad_body(why: &dyn std::fmt::Display) -> Refusal {
    Refusal::bad(format!("cannot read the body: {}; /openapi.json describes it", excerpt(&why.to_string(), 300)))
}

/// A request's body, read from a JSON object.
pub struct Body<T>(pub T);

impl<S: Sync + Send, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let bytes = Bytes::from_request(request, state).await.map_err(|error| bad_body(&error))?;
        // serde would also fill a struct from an array.
        if !bytes.trim_ascii_start().starts_with(b"{") {
            return Err(bad_body(&"it is not a JSON object"));
        }
        serde_json::from_slice(&bytes).map(Self).map_err(|error| bad_body(&error))
    }
}

/// The parameters in a request's path.
pub struct Path<T>(pub T);

impl<S: Sync + Send, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|error| Refusal::bad(excerpt(&error.body_text(), 300)))
    }
}

/// The parameters in a request's query string.
pub struct Query<T>(pub T);

impl<S: Sync + Send, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|error| Refusal::bad(excerpt(&error.body_text(), 300)))
    }
}

impl<S: Sync + Send> FromRequestParts<S> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        parts.extensions.remove().ok_or_else(|| Refusal::new(Code::Unauthorized, "this route needs a token"))
    }
}
