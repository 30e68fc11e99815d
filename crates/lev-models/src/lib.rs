//! Model providers behind one streaming interface.
//!
//! Invariant: a provider's format exists only here, and a key never appears in a failure's text.

mod anthropic;
mod catalog;
mod choice;
mod config;
mod failure;
mod history;
mod http;
mod local;
mod openai;
pub mod replay;
mod stream;

pub use catalog::secret_variables;
pub use choice::{Chosen, Wish};
pub use config::{Capabilities, CustomProvider, Endpoint, ProviderConfig};
pub use http::{Call, CallOptions, Models};
pub use stream::Piece;

/// A tool as the model is told of it.
#[derive(Debug, serde::Serialize)]
pub struct ToolDefinition<'a> {
    pub name: &'a str,
    pub description: &'a str,
    /// A JSON Schema.
    pub parameters: &'a serde_json::value::RawValue,
}
