//! Reads the parts of a request, and refuses bad ones with lev's own error body.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use lev_protocol::MAX_FRAME_BYTES;
use lev_protocol::text::excerpt;
use serde::de::DeserializeOwned;

use crate::callers::Caller;
use crate::refusal::{Code, Refusal};

const BODY_TIMEOUT: Duration = Duration::from_secs(120);

pub struct RawBody(pub Bytes);

impl<S: Sync + Send> FromRequest<S> for RawBody {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let too_large = || Refusal::new(Code::TooLarge, "the body is over the limit of 32 MiB; send less at a time");
        let length = request.headers().get(header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
        if length.is_some_and(|length| length > MAX_FRAME_BYTES as u64) {
            return Err(too_large());
        }
        match tokio::time::timeout(BODY_TIMEOUT, Bytes::from_request(request, state)).await {
            Ok(Ok(bytes)) => Ok(Self(bytes)),
            Ok(Err(error)) if error.status() == StatusCode::PAYLOAD_TOO_LARGE => Err(too_large()),
            Ok(Err(error)) => Err(Refusal::bad(error.body_text())),
            Err(_) => Err(Refusal::new(Code::RequestTimeout, "the body did not arrive in two minutes; send it again")),
        }
    }
}

pub fn unfit_body(why: &dyn std::fmt::Display) -> Refusal {
    Refusal::bad(format!("cannot read the body: {}; /openapi.json describes it", excerpt(&why.to_string(), 300)))
}

pub struct Body<T>(pub T);

impl<S: Sync + Send, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let RawBody(bytes) = RawBody::from_request(request, state).await?;
        // serde would also fill a struct from an array.
        if !bytes.trim_ascii_start().starts_with(b"{") {
            return Err(unfit_body(&"it is not a JSON object"));
        }
        serde_json::from_slice(&bytes).map(Self).map_err(|error| unfit_body(&error))
    }
}

pub struct Path<T>(pub T);

impl<S: Sync + Send, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|error| Refusal::bad(excerpt(&error.body_text(), 300)))
    }
}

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
