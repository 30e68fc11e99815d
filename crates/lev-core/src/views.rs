//! What others are shown of a run and its events.

pub(crate) mod inspection;
pub(crate) mod notification;
pub(crate) mod publish;
pub(crate) mod status;
