//! OpenAI's Chat Completions format, as OpenAI and the many servers that copy it speak it.

mod request;
mod response;

pub(crate) use request::{body, parameters};
pub(crate) use response::Assembly;
