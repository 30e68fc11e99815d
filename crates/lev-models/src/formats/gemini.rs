//! Google's native Gemini format.
//!
//! Invariant: a signature goes back on the part that it came on. A signed text is kept whole as a sealed part, after the
//! part that holds its readable text. A signed call keeps its signature in the form that Google's Chat Completions uses.

mod request;
mod response;

pub(crate) use request::{body, parameters, route};
pub(crate) use response::ReplyBuilder;

/// Stands in for the signature of a call that Gemini did not write, or whose signature is void.
pub(crate) const NO_SIGNATURE: &str = "skip_thought_signature_validator";
/// The key of a sealed part that vouches for the signatures on a reply's calls. A run voids signatures by dropping
/// sealed parts, and leaves its calls as they are.
const SIGNED_CALLS: &str = "signedCalls";

/// Whether the model refuses a step whose first call has no signature, as all do since Gemini 3.
pub(crate) fn needs_signatures(model: &str) -> bool {
    let name = model.rsplit('/').next().unwrap_or(model);
    let Some(version) = name.strip_prefix("gemini-") else { return false };
    !version.starts_with("1.") && !version.starts_with("2.")
}
