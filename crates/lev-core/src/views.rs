//! What others are shown of a run and its events.

mod inspection;
mod notification;
mod publish;
pub(crate) mod status;
