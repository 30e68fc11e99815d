//! What each request on the control socket does.

pub(super) mod erase;
pub(super) mod files;
pub(super) mod land;
pub(super) mod moves;
pub(super) mod open;
pub(super) mod query;
pub(super) mod respond;
pub(super) mod restore;
pub(super) mod rules;
pub(super) mod schedule;
pub(super) mod search;
pub(super) mod steer;
pub(super) mod takeover;
pub(super) mod trust;
