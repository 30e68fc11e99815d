//! Ollama's own chat format, which has one JSON object on each line.
//!
//! Invariant: Ollama is told never to shorten a prompt. Its Chat Completions route has no way to say that, or to set the
//! window.

mod request;
mod response;

pub(crate) use request::{body, parameters};
pub(crate) use response::ReplyBuilder;

pub(crate) const DEFAULT_PORT: u16 = 11434;
/// Ollama's window on most machines, unless its server is told otherwise.
pub(crate) const DEFAULT_WINDOW_TOKENS: u64 = 4096;
