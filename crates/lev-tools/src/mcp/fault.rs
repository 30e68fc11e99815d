//! Sorts rmcp's errors by whether the request may have arrived, and puts them in words.
//!
//! Invariant: the words hold no URL, header or text from the server, because any of them may hold a key.

use rmcp::ErrorData;
use rmcp::service::{ClientInitializeError, ServiceError};
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;

use crate::http_client;

const NOT_MCP: &str = "its answer is not valid MCP";
const TOO_LARGE: &str = "its answer is over the limit of 32 MiB";

/// Why an exchange with a server failed.
pub(super) enum McpFault {
    /// The request was not taken, and the connection is of no more use.
    Undelivered(String),
    /// The server answered, but not with what was asked for.
    Refused(String),
    /// The connection ended before the answer.
    Closed,
    /// The exchange went wrong after the request was sent.
    Broken(String),
}

impl McpFault {
    pub fn of(error: &ServiceError) -> Self {
        match error {
            ServiceError::McpError(error) if is_lost_session(error) => Self::Closed,
            ServiceError::McpError(error) => Self::of_answer(error),
            ServiceError::TransportSend(error) => Self::of_transport(error),
            ServiceError::TransportClosed => Self::Closed,
            ServiceError::ResponseTooLarge { .. } => Self::Refused(TOO_LARGE.into()),
            _ => Self::Refused(NOT_MCP.into()),
        }
    }

    pub fn of_start(error: &ClientInitializeError) -> Self {
        match error {
            ClientInitializeError::JsonRpcError(error) => Self::of_answer(error),
            ClientInitializeError::TransportError { error, .. } => Self::of_transport(error),
            ClientInitializeError::ConnectionClosed(_) => Self::Closed,
            ClientInitializeError::ResponseTooLarge { .. } => Self::Refused(TOO_LARGE.into()),
            ClientInitializeError::NoCompatibleProtocolVersion { .. } => {
                Self::Refused("it speaks no version of MCP that lev does".into())
            }
            _ => Self::Refused(NOT_MCP.into()),
        }
    }

    fn of_answer(error: &ErrorData) -> Self {
        Self::Refused(format!("it answered with the error code {}", error.code.0))
    }

    fn of_transport(error: &DynamicTransportError) -> Self {
        use StreamableHttpError as Http;
        let Some(error) = error.error.downcast_ref::<Http<reqwest::Error>>() else {
            let kind = error.error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
            let is_unread = kind == Some(std::io::ErrorKind::BrokenPipe);
            return if is_unread { Self::Undelivered("it has closed its input".into()) } else { Self::Closed };
        };
        match error {
            Http::Client(error) if error.is_connect() => {
                Self::Undelivered(format!("cannot connect: {}; check its `url`", cause(error)))
            }
            Http::Client(error) => Self::Broken(format!("the connection broke: {}", cause(error))),
            Http::SessionExpired => Self::Undelivered("its session has expired, and the next use opens one".into()),
            Http::AuthRequired(_) | Http::InsufficientScope(_) => {
                Self::Undelivered("it refused access; check its `headers`".into())
            }
            Http::ReservedHeaderConflict(name) => {
                Self::Undelivered(format!("the header `{name}` belongs to the protocol; remove it"))
            }
            Http::HttpStatus(error) => Self::Broken(format!("it answered with HTTP status {}", error.status)),
            Http::UnexpectedServerResponse(text) => {
                let status = text.strip_prefix("HTTP ").and_then(|rest| rest.get(..3)?.parse::<u16>().ok());
                Self::Broken(match status {
                    Some(status) => format!("it answered with HTTP status {status}; check its `url` and `headers`"),
                    None => NOT_MCP.into(),
                })
            }
            Http::ResponseBodyTooLarge { .. } => Self::Refused(TOO_LARGE.into()),
            Http::UnexpectedContentType(_) | Http::Deserialize(_) => Self::Refused(NOT_MCP.into()),
            _ => Self::Closed,
        }
    }

    pub fn into_message(self) -> String {
        match self {
            Self::Undelivered(why) | Self::Refused(why) | Self::Broken(why) => why,
            Self::Closed => "it closed the connection".into(),
        }
    }
}

/// Whether this is the answer that rmcp makes up when the session ends while a request is open.
pub(super) fn is_lost_session(error: &ErrorData) -> bool {
    error.message == "Session expired (HTTP 404)"
}

/// The reason for an error, without its URL.
pub(super) fn cause(error: &reqwest::Error) -> String {
    http_client::root_cause(error).map_or_else(|| "no reason was given".into(), ToString::to_string)
}
