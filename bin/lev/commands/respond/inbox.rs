//! Gathers all that waits for a person: the open requests, and the runs that lev has paused.

use std::collections::HashMap;

use lev_client::Client;
use lev_client::transcript::ForcedPause;
use lev_protocol::{Error, Interaction, List, RunId};

use crate::commands::add_ancestors;

pub struct Inbox {
    /// The oldest comes first.
    pub requests: Vec<Interaction>,
    /// That of the oldest run comes first.
    pub pauses: Vec<ForcedPause>,
    parents: HashMap<RunId, RunId>,
}

impl Inbox {
    pub async fn read(client: &mut Client) -> Result<Self, Error> {
        let requests = client.open_requests().await?;
        let mut runs = client.runs(List { ended_within_secs: Some(0), ..List::default() }).await?;
        add_ancestors(client, &mut runs).await?;

        let mut inbox = Self { requests, pauses: Vec::new(), parents: HashMap::new() };
        let mut pauses = Vec::new();
        for run in runs.into_iter().rev() {
            pauses.extend(ForcedPause::of(&run.run_id, run.status, run.waiting_on.as_ref()));
            if let Some(parent) = run.parent_run_id {
                inbox.parents.insert(run.run_id, parent);
            }
        }
        inbox.pauses = ForcedPause::distinct(pauses, |run| inbox.root_of(run).clone());
        Ok(inbox)
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.pauses.is_empty()
    }

    /// The topmost ancestor of a run, or else the run itself.
    pub fn root_of<'a>(&'a self, run: &'a RunId) -> &'a RunId {
        let mut root = run;
        while let Some(parent) = self.parents.get(root) {
            root = parent;
        }
        root
    }
}
