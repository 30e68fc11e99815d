//! Carries out what a run asks for: model calls, tool calls, seeds and the turns of other agents.
//!
//! Invariant: nothing here changes a run. Each result goes back to the run's driver as an input. The one way from here
//! to another run is a [`children::ChildControl`].

mod check;
pub(crate) mod children;
pub(crate) mod definitions;
pub(crate) mod environment;
pub(crate) mod external;
pub(crate) mod guidance;
pub(crate) mod hooks;
pub(crate) mod in_flight;
pub(crate) mod jobs;
pub(crate) mod mcp;
mod model_call;
pub(crate) mod rules;
pub(crate) mod sandbox;
pub(crate) mod secrets;
pub(crate) mod seeds;
pub(crate) mod setup;
pub(crate) mod slash;
mod tool_call;
pub(crate) mod tools;
pub(crate) mod trust;
pub(crate) mod turn_setup;
