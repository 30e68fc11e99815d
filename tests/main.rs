//! End-to-end tests: the real binary, socket and database, with only the model scripted.

mod acp;
mod approvals;
mod commands;
mod config;
mod crashes;
mod daemon;
mod harness;
mod mcp_pool;
mod protocol;
mod providers;
mod steering;
mod terminal;
mod tools;
