//! Brings the agents' token counts to lev's form.

use lev_protocol::Usage;
use serde::Deserialize;

/// No real count comes near this, and the journal's sums must not overflow.
const MAX_TOKENS: u64 = 1 << 40;

/// A number of tokens, as an agent gave it.
#[derive(Clone, Copy, Default, Deserialize)]
pub(super) struct TokenCount(u64);

impl TokenCount {
    pub fn bounded(self) -> u64 {
        self.0.min(MAX_TOKENS)
    }
}

/// Adds the cache's tokens to the prompt's, for an agent whose input count leaves them out.
pub(super) fn with_cache(usage: Usage) -> Usage {
    Usage { prompt_tokens: usage.prompt_tokens + usage.cached_tokens + usage.cache_write_tokens, ..usage }
}
