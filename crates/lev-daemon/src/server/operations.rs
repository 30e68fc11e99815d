//! What each request on the control socket does.

pub(super) mod erase;
pub(super) mod open;
pub(super) mod query;
pub(super) mod respond;
pub(super) mod rules;
pub(super) mod steer;
pub(super) mod takeover;
pub(super) mod trust;
