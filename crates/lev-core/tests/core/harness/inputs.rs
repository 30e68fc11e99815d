//! Builds what a user, a model, a tool, a job, a hook, a child or another agent tells a run.

mod calls;
mod checks;
mod children;
mod external;
mod hooks;
mod jobs;
mod model;
mod rules;
mod user;

use lev_core::{FoundJobs, Input, Message, Reply, Review};
use lev_protocol::{Answer, Usage};
use serde_json::Value;

pub use calls::*;
pub use checks::*;
pub use children::*;
pub use external::*;
pub use hooks::*;
pub use jobs::*;
pub use model::*;
pub use rules::*;
pub use user::*;

/// An input, less the parts that [`super::TestRun`] fills in from the run's state.
#[derive(Clone)]
pub enum TestInput {
    Complete(Box<Input>),
    Message(Box<Message>),
    Compact,
    /// The config is read again, and these settings differ.
    Reopen {
        settings: Value,
        seeds: Option<Vec<(String, String)>>,
    },
    /// `reviews` has one for each of the reply's calls.
    Reply {
        reply: Reply,
        usage: Usage,
        reviews: Vec<Review>,
    },
    /// Without a call, it is for the newest request that is open, or else for the newest of all.
    Answer {
        call: Option<u32>,
        answer: Answer,
    },
    Wait {
        ms: i64,
    },
    Restart(FoundJobs),
    LoadSnapshot,
    BreakDown,
    SetSlotsFree(bool),
}

impl From<Input> for TestInput {
    fn from(input: Input) -> Self {
        Self::Complete(Box::new(input))
    }
}
