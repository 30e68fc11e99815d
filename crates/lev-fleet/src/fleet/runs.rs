//! Finds the fleet's runs, and tells where each one is.

use lev_protocol::{Error, ErrorCode, Pushed, RunId, RunStatus, RunSummary, WaitReason, Waiting, only_match};
use tokio_postgres::Row;

use super::Fleet;
use crate::records::{LandedWork, Origin};
use crate::seal::{FleetKey, Place};

/// A row of `placed_runs`, with no long texts. Its argument is the rest of the query.
macro_rules! placed_runs {
    ($rest:literal) => {
        concat!(
            "SELECT id, n, submission, summary, state, machine, is_spawned, is_held, is_reachable, moves, origin, ",
            "pushed, landed, has_unpushed FROM lev.placed_runs ",
            $rest
        )
    };
}
pub(super) use placed_runs;

/// Where a run's tree is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Whereabouts {
    /// No machine has started it since it was queued.
    Queued,
    /// This machine has started it, and its daemon is not known to have it yet.
    Starting(String),
    On(String),
    /// It has ended with no machine to hold it, or was taken from its machine.
    Nowhere,
}

/// A run, and its tree's submission.
pub(crate) struct PlacedRun {
    /// As it is stored.
    pub stored: RunSummary,
    pub submission: RunId,
    pub whereabouts: Whereabouts,
    pub origin: Origin,
    pub is_reachable: bool,
    pub has_unpushed: bool,
    /// Whether a daemon has ever had it.
    pub has_begun: bool,
    is_held: bool,
    machine: Option<String>,
    pub pushed: Option<Pushed>,
    pub landed: Option<LandedWork>,
}

impl PlacedRun {
    pub fn read(key: &FleetKey, row: &Row) -> Result<Self, Error> {
        let submission: &str = row.get("submission");
        let machine: Option<String> = row.get("machine");
        let is_spawned: bool = row.get("is_spawned");
        let whereabouts = match (row.get("state"), machine.clone()) {
            ("queued" | "claimed", _) => Whereabouts::Queued,
            ("started" | "ended", Some(machine)) if is_spawned => Whereabouts::On(machine),
            ("started", Some(machine)) => Whereabouts::Starting(machine),
            _ => Whereabouts::Nowhere,
        };
        Ok(Self {
            stored: key.open(Place::Summary(row.get("id")), row.get("summary"))?,
            submission: RunId(submission.into()),
            whereabouts,
            origin: key.open(Place::Origin(submission), row.get("origin"))?,
            is_reachable: row.get("is_reachable"),
            has_unpushed: row.get("has_unpushed"),
            has_begun: is_spawned || row.get::<_, i32>("moves") > 0,
            is_held: row.get("is_held"),
            machine,
            pushed: key.open_if_set(Place::Pushed(submission), row.get("pushed"))?,
            landed: key.open_if_set(Place::Landed(submission), row.get("landed"))?,
        })
    }

    pub fn id(&self) -> &RunId {
        &self.stored.run_id
    }

    /// A machine has it, and no daemon takes requests for it.
    pub fn is_between_daemons(&self) -> bool {
        match self.whereabouts {
            Whereabouts::Starting(_) => true,
            Whereabouts::On(_) => self.stored.waits_for_machine(),
            Whereabouts::Queued | Whereabouts::Nowhere => false,
        }
    }

    /// Fails for a child. `verb` says what was to be done.
    pub fn require_root(&self, verb: &str) -> Result<(), Error> {
        if self.submission == *self.id() {
            return Ok(());
        }
        let message = format!("cannot {verb} run {}: it is a child in the tree of {}", self.id(), self.submission);
        Err(Error::new(ErrorCode::WrongState, message).with_hint("name that run"))
    }

    /// The run as clients are shown it.
    pub fn summary(&self) -> RunSummary {
        let mut summary = self.stored.clone();
        summary.project = Some(self.origin.checkout.clone());
        if self.whereabouts != Whereabouts::Queued {
            summary.machine.clone_from(&self.machine);
        }
        if self.submission == summary.run_id {
            summary.pushed = self.pushed.clone().map(Box::new);
            summary.landed = self.landed.clone().map(|landed| Box::new(landed.landing));
        }
        if summary.status.is_finished() {
            return summary;
        }
        let waiting = |detail: Option<String>| Some(Waiting { detail, ..WaitReason::Machine.into() });
        match &self.whereabouts {
            Whereabouts::Starting(_) | Whereabouts::On(_) if !self.is_reachable => summary.waiting_on = waiting(None),
            Whereabouts::Queued if self.is_held => {
                summary.waiting_on =
                    waiting(Some("it is held until every machine has reported after a restore".into()));
            }
            Whereabouts::Queued | Whereabouts::Starting(_) => {
                summary.status = RunStatus::Running;
                summary.machine = None;
                summary.waiting_on = waiting(None);
            }
            // It is about to be queued again.
            Whereabouts::On(_) if summary.waits_for_machine() => summary.machine = None,
            Whereabouts::On(_) | Whereabouts::Nowhere => {}
        }
        summary
    }
}

impl Fleet {
    /// The one run whose id, or its last part, starts with what was typed.
    pub(crate) async fn find_run(&self, typed: &str) -> Result<PlacedRun, Error> {
        let sql = placed_runs!(
            "WHERE id BETWEEN $1 AND $1 || '~' OR tail BETWEEN $1 AND $1 || '~' ORDER BY id = $1 DESC LIMIT 3"
        );
        let mut rows = self.database.query(sql, &[&storable(typed)]).await?;
        if rows.first().is_some_and(|row| row.get::<_, &str>("id") == typed) {
            rows.truncate(1);
        }
        let ids = rows.iter().map(|row| row.get::<_, &str>("id")).collect();
        only_match("run", typed, ids, "`lev ps --all` lists the runs")?;
        PlacedRun::read(&self.database.key, &rows[0])
    }

    /// A request's whole id, and its run. Settled ones match too, so that a prefix for one never reaches a newer one.
    pub(crate) async fn find_request(&self, typed: &str) -> Result<(String, String), Error> {
        let sql = "SELECT id, run FROM lev.requests WHERE id BETWEEN $1 AND $1 || '~' LIMIT 3";
        let rows = self.database.query(sql, &[&storable(typed)]).await?;
        let ids = rows.iter().map(|row| row.get::<_, String>("id")).collect();
        let id = only_match("request", typed, ids, "`lev respond` lists the requests that are open")?;
        Ok((id, rows[0].get("run")))
    }

    /// The runs of a submission's tree. Parents come before their children.
    pub(crate) async fn tree(&self, submission: &RunId) -> Result<Vec<PlacedRun>, Error> {
        let rows =
            self.database.query(placed_runs!("WHERE submission = $1 ORDER BY n"), &[&submission.as_str()]).await?;
        rows.iter().map(|row| PlacedRun::read(&self.database.key, row)).collect()
    }
}

/// PostgreSQL takes no text with a zero in it. No id has the character that takes its place.
pub(super) fn storable(typed: &str) -> String {
    typed.replace('\0', " ")
}
