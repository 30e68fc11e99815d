//! What the daemon and its clients say to each other, and where they meet.
//!
//! Invariant: these types only grow. A field or variant that has been released keeps its name and meaning.

mod budget;
mod call;
mod control;
mod env;
mod error;
mod event;
pub mod faults;
mod fleet;
mod frame;
mod home;
mod host;
mod ids;
mod image;
mod inspection;
mod interaction;
mod job;
mod landing;
#[cfg(feature = "io")]
pub mod lines;
#[cfg(feature = "io")]
pub mod locks;
mod mcp;
mod notification;
mod output;
pub mod pages;
mod restore;
mod rules;
mod run;
mod schedule;
mod search;
mod slash;
mod spawn;
pub mod terminal_text;
pub mod text;
mod trust;

pub use budget::*;
pub use call::*;
pub use control::*;
pub use env::Env;
pub use error::*;
pub use event::*;
pub use fleet::*;
pub use frame::Frame;
pub use home::*;
pub use host::*;
pub use ids::*;
pub use image::*;
pub use inspection::*;
pub use interaction::*;
pub use job::*;
pub use landing::*;
pub use mcp::*;
pub use notification::*;
pub use output::*;
pub use restore::*;
pub use rules::*;
pub use run::*;
pub use schedule::*;
pub use search::*;
pub use slash::*;
pub use spawn::{Fork, Spawn, Spawned};
pub use trust::*;

/// The newest version of the control protocol that this build speaks.
pub const PROTOCOL_VERSION: u32 = 1;
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// The limit on a control frame, an ACP line and a provider event.
pub const MAX_FRAME_BYTES: usize = 32 << 20;
/// The limit on the runs that one `spawn` starts.
pub const MAX_SPAWN_COUNT: u32 = 100_000;
