//! Finds the run that a restarted Gas City session goes on with.
//!
//! gc never loads a session. It starts a new bridge, and only its variables say whose that is. They are kept in the
//! run's tags.
//!
//! Invariant: of the runs of one gc agent, only the newest can be unfinished, so no other has a request open.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use lev_client::Client;
use lev_protocol::{Cancel, Env, Error, ErrorCode, List, Pause, Resume, RunStatus, RunSummary, Spawn};
use sha2::{Digest, Sha256};

const AGENT_TAG: &str = "gc.agent";
const CONVERSATION_TAG: &str = "gc.conversation";
const START_TAG: &str = "gc.start";
const INSTANCE_TAG: &str = "gc.instance";

/// Who a bridge is to gc. The texts are digests, since a variable may be long or secret.
pub(crate) struct Identity {
    /// The city and the name that only one session has at a time.
    agent: String,
    /// It changes when gc wants a fresh conversation, and with lev's flags, which hold the run's rights.
    conversation: String,
    /// How often gc has started the session.
    start: u64,
    /// It is new at each start.
    instance: String,
}

fn digest(parts: &impl serde::Serialize) -> String {
    let json = serde_json::to_vec(parts).unwrap_or_default();
    hex::encode(&Sha256::digest(json)[..12])
}

/// Whether the run's blueprint has been edited since the run began.
///
/// A run keeps the blueprint that it began with, and a user who restarts an agent after an edit expects the new one.
fn has_new_blueprint(run: &RunSummary) -> bool {
    std::fs::metadata(&run.agent_path).is_ok_and(|file| file.is_file() && file.mtime() > run.started_at)
}

impl Identity {
    /// Reads gc's variables, and returns `None` if they name no session. `spawn` is what would start a new run.
    pub fn of(spawn: &Spawn, env: &Env) -> Option<Self> {
        let session = env.get("GC_SESSION_ID");
        let name = env.get("GC_SESSION_NAME").or(session)?;
        let city = env.get("GC_CITY_PATH").or(env.get("GC_CITY"));
        let flags = Spawn { env: Env::default(), key: None, ..spawn.clone() };
        Some(Self {
            agent: digest(&(city, name)),
            conversation: digest(&(session, env.get("GC_CONTINUATION_EPOCH"), flags)),
            start: env.get("GC_RUNTIME_EPOCH").and_then(|epoch| epoch.parse().ok()).unwrap_or(0),
            instance: digest(&env.get("GC_INSTANCE_TOKEN")),
        })
    }

    pub fn tags(&self) -> BTreeMap<String, String> {
        BTreeMap::from([
            (AGENT_TAG.into(), self.agent.clone()),
            (CONVERSATION_TAG.into(), self.conversation.clone()),
            (START_TAG.into(), self.start.to_string()),
            (INSTANCE_TAG.into(), self.instance.clone()),
        ])
    }

    /// Whether `run` holds the conversation that this session is to go on with.
    fn continues(&self, run: &RunSummary) -> bool {
        let first_start = run.tags.get(START_TAG).and_then(|start| start.parse().ok()).unwrap_or(0);
        // A city that was made anew in the same folder has the same ids again, but counts its starts from one.
        let is_later_start = self.start == 0 || self.start > first_start;
        let is_same_city = is_later_start || run.tags.get(INSTANCE_TAG) == Some(&self.instance);
        is_same_city && run.tags.get(CONVERSATION_TAG) == Some(&self.conversation)
    }

    /// Resumes and returns the agent's last run, if this session goes on with it. Otherwise it cancels that run.
    pub async fn take_over(&self, client: &mut Client) -> Result<Option<RunSummary>, Error> {
        let tagged = List { tag: Some((AGENT_TAG.into(), self.agent.clone())), ..List::default() };
        let Some(last) = client.call(tagged).await?.items.into_iter().next() else { return Ok(None) };
        let run = last.run_id.to_string();
        if !self.continues(&last) || has_new_blueprint(&last) {
            client.call(Cancel { run }).await?;
            return Ok(None);
        }

        if !last.status.is_finished() && last.status != RunStatus::Starting {
            // Its commands need this start's variables, which only a paused run takes. It may be paused already.
            let _ = client.call(Pause { run: run.clone() }).await;
            let resume = Resume { run, env: Some(Env::capture()), replace_env: true, ..Resume::default() };
            // It may have finished meanwhile. One at its budget stays paused, and the next prompt says so.
            if let Err(error) = client.call(resume).await
                && !matches!(error.code, ErrorCode::WrongState | ErrorCode::OverBudget)
            {
                return Err(error);
            }
        }
        Ok(Some(last))
    }
}
