//! The daemon: it drives every run, carries out their calls and serves the control socket.
//!
//! It has five layers, and each imports only from those below it:
//!
//! | Layer | Job |
//! |---|---|
//! | `server` | Starts and stops the daemon, and turns requests on the socket into calls on the layers below |
//! | `runtime` | Gives each working run a driver, and is the only way to reach one |
//! | `spawn` | Builds new runs, for a request or for a parent |
//! | `execute` | Carries out what a run asks for: model calls, tools, seeds and other agents |
//! | `services` | Keeps what all runs share: the journal, the bus, limits, timers, budgets and sandboxes |
//!
//! Invariant: there is one daemon for each home. It takes the home's lock before it touches anything else, and holds
//! it until the process ends.

mod execute;
mod runtime;
mod server;
mod services;
mod spawn;

pub use lev_store::{
    back_up, {check_journal, read_trust},
};
pub use server::offline::{cancel_offline, end_jobs_offline};
pub use server::serve;
pub use services::calendar::time_zone;
