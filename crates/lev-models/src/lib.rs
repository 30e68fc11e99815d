//! Model providers behind one streaming interface.
//!
//! `providers/` knows where each provider is and whether it answers, and `selection/` picks a run's model. A call is
//! written by `formats/`, sent by `call` and read by `stream`. `rejection` sorts the errors, and `options`
//! remembers what each server has refused.
//!
//! Invariant: a provider's format exists only here, and a key never appears in a failure's text.

mod call;
mod formats;
mod http;
mod lenient;
mod options;
mod providers;
mod rejection;
pub mod replay;
mod selection;
mod stream;

pub use call::{CallOptions, ModelCall};
pub use formats::WireFormat;
pub use formats::effort::EFFORTS;
pub use http::cause;
pub use providers::catalog::{address_variables, provider_secret_variables, secret_variables};
pub use providers::config::{CustomProvider, Endpoint, ProviderConfig, secret_headers};
pub use providers::proof::KnownProvider;
pub use providers::survey::{ProviderReport, Reachability};
pub use selection::capabilities::{Capabilities, UsdPerMillion};
pub use selection::choice::{ModelQuery, ModelSelection};
pub use selection::prices::price_source;
pub use stream::{ReplyDelta, decode};

/// The way to every provider. It holds the connections, and what has been learned about the servers.
#[derive(Default)]
pub struct Models {
    clients: http::Clients,
    rejected: options::RejectedOptions,
    probes: providers::probes::ProbeCache,
    /// Held while a local server loads a model.
    loading: tokio::sync::Mutex<()>,
    /// It never has a local server load a model.
    only_looks: bool,
}

impl Models {
    /// For a report on the providers, which must change nothing at them.
    pub fn for_diagnosis() -> Self {
        Self { only_looks: true, ..Self::default() }
    }
}

/// A tool as the model is told of it.
#[derive(Debug, serde::Serialize)]
pub struct ToolDefinition<'a> {
    pub name: &'a str,
    pub description: &'a str,
    /// A JSON Schema.
    pub parameters: &'a serde_json::value::RawValue,
}
