//! The hash by which blueprints, trusted text and spawn requests are recognised.

use sha2::{Digest, Sha256};

/// SHA-256, in hex.
pub(crate) fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
