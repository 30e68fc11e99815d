//! The hash by which blueprints, trusted text and spawn requests are recognised.

use sha2::{Digest, Sha256};

/// SHA-256, in hex.
pub(crate) fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
