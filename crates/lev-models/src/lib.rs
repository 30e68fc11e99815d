//! Model providers behind one streaming interface.
//!
//! Invariant: a provider's format exists only here, and a key never appears in a failure's text.

mod anthropic;
mod capabilities;
mod catalog;
mod choice;
mod config;
mod failure;
mod format;
mod gemini;
mod history;
mod http;
mod ollama;
mod openai;
mod prices;
mod probes;
pub mod replay;
mod responses;
mod sizing;
mod stream;
mod survey;
mod think_tags;

pub use capabilities::{Capabilities, UsdPerMillion};
pub use catalog::secret_variables;
pub use choice::{Chosen, Wish};
pub use config::{CustomProvider, Endpoint, ProviderConfig};
pub use format::Format;
pub use http::{Call, CallOptions, Models, cause};
pub use prices::price_source;
pub use stream::{Piece, decode};
pub use survey::{KnownProvider, ProviderReport, Reach};

/// A tool as the model is told of it.
#[derive(Debug, serde::Serialize)]
pub struct ToolDefinition<'a> {
    pub name: &'a str,
    pub description: &'a str,
    /// A JSON Schema.
    pub parameters: &'a serde_json::value::RawValue,
}
