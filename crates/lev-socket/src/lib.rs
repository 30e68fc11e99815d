//! The serving side of the control socket, which the daemon and a fleet's hub share.

pub mod frames;
pub mod incoming;
pub mod peer;
pub mod place;
