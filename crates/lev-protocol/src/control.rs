//! Requests on the control socket, and their replies.
//!
//! Invariant: a request with an unknown field is refused, so that a restriction is never dropped in silence. Replies
//! may gain fields.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{
    AddRule, AddSchedule, Answer, Budget, ClientTool, Commands, Cursor, Diff, Env, Erase, Error, ErrorCode, FilePiece,
    Image, Inspection, Interaction, KeptWorktree, Land, Landed, ListedRule, McpServer, MessageId, MoveIn, MoveOut,
    Moved, Patch, PauseSchedule, ReadFile, RemoveSchedule, RequestId, Revoke, RevokeRule, RuleListing, RuleVerdict,
    Rules, RunId, RunMeta, RunMode, RunSchedule, RunStatus, RunSummary, Schedule, ScheduleAdded, Schedules, Search,
    SearchResults, SlashCommand, Spawn, Spawned, Spending, SuggestRules, Suggestion, TestRule, Trust, TrustRecord,
    Trusted, Undo, Undone, Worktrees,
};

/// Ties a request to the type of its reply.
pub trait Operation: Into<Request> {
    type Reply: DeserializeOwned;
}

/// Declares [`Request`], and ties each of its variants to the type of its reply.
macro_rules! operations {
    ($($name:ident -> $reply:ty),* $(,)?) => {
        /// Any request that a client can make.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(tag = "op", rename_all = "snake_case")]
        #[expect(clippy::large_enum_variant, reason = "a request is read, handled and dropped, one at a time")]
        pub enum Request {
            $($name($name)),*
        }

        $(
            impl From<$name> for Request {
                fn from(request: $name) -> Self {
                    Self::$name(request)
                }
            }

            impl Operation for $name {
                type Reply = $reply;
            }
        )*
    };
}

operations! {
    Hello -> Welcome,
    Spawn -> Spawned,
    Message -> Queued,
    Respond -> Answered,
    Cancel -> Changed,
    Pause -> Changed,
    Resume -> Changed,
    Configure -> Options,
    Compact -> Changed,
    Delete -> Changed,
    Erase -> Erased,
    Prune -> Erased,
    Diff -> Patch,
    Undo -> Undone,
    Land -> Landed,
    Worktrees -> Vec<KeptWorktree>,
    AddSchedule -> ScheduleAdded,
    Schedules -> Vec<Schedule>,
    PauseSchedule -> Schedule,
    RunSchedule -> Spawned,
    RemoveSchedule -> Schedule,
    Search -> SearchResults,
    Trust -> TrustRecord,
    Revoke -> Vec<TrustRecord>,
    Trusted -> Vec<TrustRecord>,
    Rules -> RuleListing,
    AddRule -> ListedRule,
    RevokeRule -> Vec<ListedRule>,
    TestRule -> RuleVerdict,
    SuggestRules -> Vec<Suggestion>,
    Commands -> Vec<SlashCommand>,
    Takeover -> Handover,
    Open -> Opened,
    Provide -> Lease,
    Fulfil -> Fulfilled,
    Get -> RunMeta,
    ReadFile -> FilePiece,
    MoveOut -> Moved,
    MoveIn -> Moved,
    Inspect -> Inspection,
    List -> Page<RunSummary>,
    Summaries -> Vec<RunSummary>,
    Requests -> Page<Interaction>,
    Ledger -> Vec<Spending>,
    Subscribe -> Subscribed,
    RequireUser -> Allowed,
    Status -> Health,
    Stop -> Health,
}

/// The first request on a connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hello {
    /// The newest version that the client speaks.
    pub protocol: u32,
    /// The client's name, which others are shown when it answers a request.
    #[serde(default)]
    pub client: String,
}

/// The reply to [`Hello`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    /// The version that both sides speak.
    pub protocol: u32,
    pub release: String,
    pub store: String,
    /// The daemon's home, with links resolved.
    pub home: Option<PathBuf>,
}

/// Checks the length of a request's idempotency key.
pub fn check_key(key: Option<&str>) -> Result<(), Error> {
    const MAX_KEY_BYTES: usize = 256;
    if key.is_some_and(|key| key.is_empty() || key.len() > MAX_KEY_BYTES) {
        return Err(Error::new(ErrorCode::BadArgument, format!("`key` must be 1 to {MAX_KEY_BYTES} bytes long")));
    }
    Ok(())
}

/// Sends a message to a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Message {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub run: String,
    pub text: String,
    /// The text calls no command, even if it starts with a slash. It is for text that is not the user's own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub literal: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// Contents for the blueprint's regions, by the names that their seeds give. Unknown names are passed over.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, String>,
    /// Servers for the turn that the message starts, besides the config's and the blueprint's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mcp_servers: Vec<McpServer>,
    /// Tools for the turn that the message starts, which this client carries out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub client_tools: Vec<ClientTool>,
    /// How long each of their calls waits for its result. Half an hour by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease_ms: Option<u32>,
    /// Refuses the message with `wrong_state`, and stores nothing, unless a turn is (true) or is not (false) under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub if_working: Option<bool>,
    /// The environment for the turn that the message starts. A working run keeps the one it has.
    #[serde(default)]
    pub env: Env,
}

/// The reply to [`Message`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Queued {
    pub run_id: RunId,
    pub message: MessageId,
    pub status: RunStatus,
    pub warnings: Vec<String>,
}

/// Answers an open request.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Respond {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub request: String,
    pub answer: Answer,
}

/// The reply to [`Respond`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answered {
    pub request_id: RequestId,
    pub run_id: RunId,
}

/// Declares requests that take nothing but a run.
macro_rules! about_one_run {
    ($($name:ident),*) => {$(
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            /// An id, or a unique prefix of it or of its last part.
            pub run: String,
        }
    )*};
}

about_one_run!(Cancel, Pause, Get, Delete);

/// Erases every tree whose runs have all ended at least this long ago, or have been deleted.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prune {
    pub older_than_secs: u64,
    /// Only says which runs would go.
    #[serde(default)]
    pub dry_run: bool,
}

/// The reply to [`Erase`] and [`Prune`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Erased {
    pub run_ids: Vec<RunId>,
    /// Worktrees that stay, because they hold changes or another run works there.
    pub kept_worktrees: Vec<PathBuf>,
}

/// Asks for a run's stages and regions.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Inspect {
    pub run: String,
    /// Adds each region's text.
    #[serde(default)]
    pub content: bool,
}

/// Changes a run's mode or model if one is given, and reports the options either way.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Configure {
    pub run: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<RunMode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The caller's environment, for finding the models that it has a key for.
    #[serde(default)]
    pub env: Env,
}

/// The reply to [`Configure`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    pub mode: RunMode,
    /// The run's model, or the one that it would get. Absent when there is no provider.
    pub model: Option<String>,
    pub models: Vec<String>,
}

/// Replaces the conversation by a summary: before a working run's next model call, else in a turn of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Compact {
    pub run: String,
    #[serde(default)]
    pub env: Env,
}

/// Asks for the command that opens a run's conversation in its agent's own interface. Lock the run's
/// [`crate::Home::takeover_lock`] first: no turn starts while that is held.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Takeover {
    pub run: String,
    #[serde(default)]
    pub env: Env,
}

/// The reply to [`Takeover`]: the command to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handover {
    pub program: PathBuf,
    pub args: Vec<String>,
    pub workdir: PathBuf,
    /// The command's whole environment.
    pub env: Env,
}

/// Makes a server in a run's sandbox reachable on this machine's loopback, for as long as the connection lasts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Open {
    pub run: String,
    /// The port in the sandbox.
    pub port: std::num::NonZeroU16,
    /// The port to listen on. Without it: the same if that is free, and otherwise any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub local_port: Option<u16>,
}

/// The reply to [`Open`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opened {
    pub run_id: RunId,
    pub address: std::net::SocketAddr,
    /// False for a run that shares this machine's network, whose server is at that address by itself.
    pub is_forwarded: bool,
}

/// The client-side tool that takes `path` and gives `content`, unsaved changes included.
pub const READ_TEXT_FILE: &str = "read_text_file";
/// The client-side tool that takes `path` and `content`.
pub const WRITE_TEXT_FILE: &str = "write_text_file";

/// Offers to carry out these tools for a run, for as long as the connection lasts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provide {
    pub run: String,
    pub tools: Vec<String>,
}

/// The reply to [`Provide`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease {
    /// How long each call waits for its result.
    pub lease_ms: u64,
}

/// A call that the daemon asks a client to carry out. The client answers with [`Fulfil`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClientCall {
    pub lease: String,
    pub tool: String,
    pub arguments: serde_json::Value,
}

/// Gives the outcome of a [`ClientCall`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fulfil {
    pub lease: String,
    pub outcome: ClientOutcome,
}

/// How a [`ClientCall`] went.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientOutcome {
    Result(serde_json::Value),
    Error(String),
    /// The user has cancelled, so the call goes no further.
    Aborted,
    /// The client did nothing, and the daemon goes on as it would without it.
    Passed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fulfilled {}

/// Lets a paused run go on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resume {
    pub run: String,
    /// Replaces the environment of a run that is paused for want of a key or credit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub env: Option<Env>,
    /// `env` replaces the environment whatever the run is paused for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replace_env: bool,
    /// New totals for the run's whole tree. A limit that is unset stays as it is.
    #[serde(default, skip_serializing_if = "Budget::is_empty")]
    pub budget: Budget,
}

/// The reply to a request that may change the status of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Changed {
    pub run_id: RunId,
    pub status: RunStatus,
    /// False when a cancel found the run finished.
    pub changed: bool,
}

/// Lists runs, newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct List {
    /// Only runs that are at work, waiting or paused, or that ended this recently.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_within_secs: Option<u32>,
    /// Only runs with this tag, as a name and a value. It cannot go with `ended_within_secs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<(String, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub page: Option<i64>,
}

/// Asks for the summaries of some runs, by their whole ids. A run that is not there is left out.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Summaries {
    pub runs: Vec<RunId>,
}

impl Summaries {
    pub const MAX_RUNS: usize = 200;

    pub fn check(&self) -> Result<(), Error> {
        if self.runs.len() > Self::MAX_RUNS {
            let message = format!("`summaries` has a limit of {} runs", Self::MAX_RUNS);
            return Err(Error::new(ErrorCode::TooLarge, message).with_hint("ask for the rest in another request"));
        }
        Ok(())
    }
}

/// Lists what has been spent, by day, model and agent. Deleted runs count too.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ledger {
    /// The first day, as `YYYY-MM-DD`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<String>,
    /// Splits the rows by project too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_project: bool,
}

/// Lists the open requests, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Requests {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub page: Option<i64>,
}

/// One part of a long list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `page` for more.
    pub next_page: Option<i64>,
}

/// Asks for a stream of events on this connection.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subscribe {
    /// The stream starts after this event. Without it, it starts now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Cursor>,
    /// The run whose events are wanted. Without it, every run's are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// Adds the descendants of `run`.
    #[serde(default)]
    pub tree: bool,
}

/// The reply to [`Subscribe`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subscribed {
    /// Where the subscription starts.
    pub cursor: Cursor,
}

/// Fails with `forbidden` unless the client acts for the user. It is for a right that a client hands out by itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RequireUser {
    /// Completes "cannot ..." in the refusal.
    pub action: String,
    /// A process that is to be judged as well as the client.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<i32>,
}

/// The reply to [`RequireUser`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Allowed {}

/// Asks how the daemon is doing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Status {}

/// Asks the daemon to stop.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stop {
    /// Leaves commands and agents running, for a daemon that is about to be started.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep_jobs: bool,
}

/// The reply to [`Status`] and [`Stop`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Health {
    pub pid: u32,
    pub release: String,
    pub started_at: i64,
    pub socket: PathBuf,
    /// Runs held in memory, because they have work right now.
    pub live_runs: usize,
    /// What is wrong with the journal and with `config.toml`.
    pub warnings: Vec<String>,
}
