//! What the model is shown: the conversation, the regions, and how they fit its window.

pub(crate) mod compaction;
pub(crate) mod conversation;
pub(crate) mod prompt;
pub(crate) mod regions;
pub(crate) mod tools;
pub(crate) mod window;
