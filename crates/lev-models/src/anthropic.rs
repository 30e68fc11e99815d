//! Anthropic's Messages format.

mod request;
mod response;

pub(crate) use request::{body, parameters};
pub(crate) use response::Assembly;
