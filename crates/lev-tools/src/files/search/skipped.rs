//! What a search has left out, and how the model can search it all the same.

use std::collections::BTreeMap;

use lev_protocol::text::counted;

use crate::capture::Capture;

/// How many paths are named for each reason.
const MAX_NAMED: usize = 3;
/// The first is always named, and the others as far as all fit in this. Every search of a project repeats them.
const MAX_NAMED_BYTES: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SkipReason {
    Credential,
    Rule,
    Ignored,
    Link,
    Binary,
    TooLarge,
    Unreadable,
}

/// The paths that were skipped for one reason.
#[derive(Default)]
struct SkippedPaths {
    /// The shortest of them, which tend to be the largest folders.
    named: Vec<String>,
    count: usize,
}

#[derive(Default)]
pub(super) struct Skipped(BTreeMap<SkipReason, SkippedPaths>);

impl Skipped {
    pub fn add(&mut self, reason: SkipReason, shown: String) {
        let paths = self.0.entry(reason).or_default();
        paths.count += 1;
        paths.named.push(shown);
        paths.named.sort_by_key(String::len);
        paths.named.truncate(MAX_NAMED);
        while paths.named.len() > 1 && paths.named.iter().map(String::len).sum::<usize>() > MAX_NAMED_BYTES {
            paths.named.pop();
        }
    }

    /// Adds one line for each reason.
    pub fn report(&self, capture: &mut Capture) {
        for (reason, paths) in &self.0 {
            let (what, remedy) = match reason {
                SkipReason::Credential => {
                    let files = counted(paths.count, "file");
                    let remedy = "name one in `path` to ask the user";
                    capture.line(&format!("[{files} with credentials not searched; {remedy}]"));
                    continue;
                }
                SkipReason::Rule => ("restricted", "a rule of the user's is about them"),
                SkipReason::Ignored => ("ignored", "set include_ignored"),
                SkipReason::Link => ("links", "name one in `path`"),
                SkipReason::Binary => ("binary", "use `grep -a` in the shell"),
                SkipReason::TooLarge => ("too large", "use the shell"),
                SkipReason::Unreadable => ("unreadable", "check the permissions"),
            };
            let mut names = paths.named.join(", ");
            if paths.count > paths.named.len() {
                names += &format!(" and {} more", paths.count - paths.named.len());
            }
            capture.line(&format!("[skipped as {what}: {names}; {remedy}]"));
        }
    }
}
