//! The providers: where each is, how to sign in to it, and whether it answers.
//!
//! A provider that speaks one of the existing formats needs only an entry in `models.toml`.

pub(crate) mod catalog;
pub(crate) mod config;
pub(crate) mod limits;
pub(crate) mod listing;
pub(crate) mod probes;
pub(crate) mod proof;
pub(crate) mod survey;
