//! End-to-end tests: the real binary, socket and database, with only the model scripted.

mod acp;
mod approvals;
mod authoring;
mod budgets;
mod checkpoints;
mod children;
mod commands;
mod config;
mod crashes;
mod daemon;
mod doctor;
mod fan_out;
mod harness;
mod mcp_pool;
mod notify;
mod outputs;
mod protocol;
mod providers;
mod regions;
mod sandbox;
mod scripts;
mod stages;
mod steering;
mod terminal;
mod tools;
mod worktrees;
