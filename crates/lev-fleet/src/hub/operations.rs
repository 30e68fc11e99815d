//! Decides what becomes of each request: an answer from the tables, an order, or a refusal.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use lev_protocol::{
    Allowed, Cancel, Changed, Env, Error, ErrorCode, FilePiece, Health, KeptWorktree, Land, Landed, RELEASE, ReadFile,
    Request, Respond, RunFile, RunStatus,
};
use lev_socket::frames::{EncodedReply, encode};
use serde_json::{Value, json};

use super::Hub;
use crate::fleet::runs::Whereabouts;
use crate::not_in_fleet;
use crate::records::{Action, PushOutcome, check_order};

impl Hub {
    pub(super) async fn carry_out(&self, client: &str, request: Request) -> EncodedReply {
        let fleet = &self.fleet;
        let refused = |what: &str, why: &str| Err(not_in_fleet(what, why));
        match request {
            Request::Spawn(request) => encode(fleet.submit(request).await),
            Request::Get(request) => encode(fleet.get(&request.run).await),
            Request::List(request) => encode(fleet.list(request).await),
            Request::Summaries(request) => encode(fleet.summaries(request).await),
            Request::Requests(request) => encode(fleet.open_requests(request.page).await),
            Request::Ledger(request) => encode(fleet.ledger(request).await),
            Request::Erase(request) => encode(fleet.erase(request).await),
            Request::Prune(request) => encode(fleet.prune(request).await),
            // A fleet's work is on its branches, and not in worktrees of this machine.
            Request::Worktrees(_) => encode(Ok(Vec::<KeptWorktree>::new())),
            Request::RequireUser(_) => encode(Ok(Allowed {})),
            Request::Status(_) => encode(fleet.status().await.map(|status| self.health(status.warnings))),
            Request::Stop(_) => {
                self.stopping.send_replace(true);
                encode(Ok(self.health(Vec::new())))
            }

            Request::Respond(request) => encode(self.respond(client, request).await),
            Request::Cancel(request) => encode(self.cancel(client, request).await),
            Request::ReadFile(request) => encode(self.read_file(client, request).await),
            Request::Land(request) => encode(self.land(client, request).await),
            Request::Message(_)
            | Request::Pause(_)
            | Request::Resume(_)
            | Request::Configure(_)
            | Request::Compact(_)
            | Request::Inspect(_)
            | Request::Diff(_)
            | Request::Undo(_) => encode(self.pass_on(client, request).await),

            Request::Provide(_) | Request::Fulfil(_) => refused("an editor's files", "the run's files are elsewhere"),
            Request::Takeover(_) => refused("a takeover", "it needs a terminal on the run's machine"),
            Request::Open(_) => refused("opening a port", "machines connect only to the database"),
            Request::Search(_) => refused("a search", "the database cannot read the transcripts"),
            Request::Delete(_) => refused("`delete`", "cancel the run, and then use `erase`"),
            Request::MoveOut(_) | Request::MoveIn(_) => refused("a move by hand", "`lev fleet drain` moves runs"),
            Request::AddSchedule(_)
            | Request::Schedules(_)
            | Request::PauseSchedule(_)
            | Request::RunSchedule(_)
            | Request::RemoveSchedule(_) => refused("schedules", "each belongs to one machine's daemon"),
            Request::Trust(_)
            | Request::Revoke(_)
            | Request::Trusted(_)
            | Request::Rules(_)
            | Request::AddRule(_)
            | Request::RevokeRule(_)
            | Request::TestRule(_)
            | Request::SuggestRules(_)
            | Request::Commands(_) => refused("trust, rules and commands", "each machine keeps its own"),
            Request::Hello(_) | Request::Subscribe(_) => {
                Err(Error::new(ErrorCode::Internal, "that is the connection's"))
            }
        }
    }

    fn health(&self, warnings: Vec<String>) -> Health {
        Health {
            pid: std::process::id(),
            release: RELEASE.into(),
            started_at: self.started_at,
            socket: self.socket.clone(),
            live_runs: 0,
            warnings,
        }
    }

    /// Sends a request to the machine of the run that it names, without the caller's environment.
    async fn pass_on(&self, client: &str, mut request: Request) -> Result<Value, Error> {
        check_order(&request)?;
        if let Some(env) = request.env_mut() {
            *env = Env::default();
        }
        lev_client::make_resendable(&mut request);
        let Some(named) = request.run_mut() else { return Err(Error::new(ErrorCode::Internal, "it names no run")) };
        let run = self.settled_run(named).await?;
        *named = run.id().to_string();
        self.order(client, &run, Action::Request(Box::new(request))).await
    }

    /// The run's daemon takes the answers in turn, so the first wins there as it does on one machine.
    async fn respond(&self, client: &str, request: Respond) -> Result<Value, Error> {
        let (id, run) = self.fleet.find_request(&request.request).await?;
        let run = self.settled_run(&run).await?;
        let mut request = Respond { request: id, ..request }.into();
        lev_client::make_resendable(&mut request);
        self.order(client, &run, Action::Request(Box::new(request))).await
    }

    async fn cancel(&self, client: &str, request: Cancel) -> Result<Value, Error> {
        let run = self.fleet.find_run(&request.run).await?;
        let run_id = run.id().clone();
        if run.whereabouts == Whereabouts::Nowhere {
            return Ok(json!(Changed { run_id, status: run.stored.status, changed: false }));
        }
        if run.whereabouts == Whereabouts::Queued {
            run.require_root("cancel")?;
            if self.fleet.cancel_queued(&run).await? {
                return Ok(json!(Changed { run_id, status: RunStatus::Cancelled, changed: true }));
            }
        }
        self.pass_on(client, request.into()).await
    }

    /// A finished run's result is in the database, so it can be read with its machine away.
    async fn read_file(&self, client: &str, request: ReadFile) -> Result<Value, Error> {
        if request.file != RunFile::FinalOutput {
            return self.pass_on(client, request.into()).await;
        }
        let run = self.fleet.find_run(&request.run).await?;
        if (run.stored.status.is_finished() || !run.is_reachable)
            && let Some(output) = self.fleet.output(run.id()).await?
        {
            let rest = output.get(usize::try_from(request.offset).unwrap_or(usize::MAX)..).unwrap_or_default();
            return Ok(json!(FilePiece { data: STANDARD.encode(rest), size: output.len() as u64 }));
        }
        self.pass_on(client, request.into()).await
    }

    /// The machine pushes first, so that all of the last turn lands. If it is away, what it has pushed does.
    async fn land(&self, client: &str, request: Land) -> Result<Landed, Error> {
        let run = self.fleet.find_run(&request.run).await?;
        run.check_landing(&request)?;
        let mut work = PushOutcome { pushed: run.pushed.clone(), left_out: None };
        if matches!(run.whereabouts, Whereabouts::On(_)) && run.is_reachable {
            let reply = self.order(client, &run, Action::Push(run.id().clone())).await?;
            work = serde_json::from_value(reply).map_err(|error| Error::new(ErrorCode::Internal, error.to_string()))?;
        } else if run.has_unpushed {
            let message =
                format!("cannot land run {}: its machine is away, and has not pushed its last turn", run.id());
            let hint = format!("wait for it, or give that turn up with `lev cancel --force {}`", run.id());
            return Err(Error::new(ErrorCode::Unreachable, message).with_hint(hint));
        }
        let _one_at_a_time = self.landing.lock().await;
        self.fleet.land(&run, work, request).await
    }
}
