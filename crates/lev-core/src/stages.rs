//! A run's way through the stages of its blueprint.

pub(crate) mod checkpoints;
pub(crate) mod end;
pub(crate) mod output;
pub(crate) mod repetition;
pub(crate) mod routes;
pub(crate) mod written_calls;
