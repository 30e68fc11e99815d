//! Asks the database what this machine has to do, and sees that each thing is being done.
//!
//! Invariant: a tree has one duty under way at a time. A duty stays on the list until it is done, so one that fails, or
//! that a crash cuts short, is simply begun again.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use lev_protocol::{Error, ErrorCode, RunId};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_postgres::Row;

use super::Trouble;
use super::machine::Machine;
use crate::{locked, now_ms, wrong_state};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// How many duties other than starts are under way at once. Each may keep a core busy with git.
const AT_ONCE: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Duty {
    submission: RunId,
    epoch: i32,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Start,
    /// Push the work of this many turns.
    Push(i32),
    Move,
    Cancel,
    /// Erase the tree, unless it has worked since this second.
    Erase(i64),
}

/// A duty that has been tried and is still on the list.
struct Backoff {
    until: Instant,
    length: Duration,
    is_told: bool,
}

struct Duties<'a> {
    machine: &'a Arc<Machine>,
    tasks: JoinSet<(Duty, Result<(), Error>)>,
    under_way: HashMap<RunId, Duty>,
    backoffs: HashMap<Duty, Backoff>,
    permits: Arc<Semaphore>,
}

pub(super) async fn run(machine: &Arc<Machine>) -> Result<Infallible, Error> {
    let mut duties = Duties {
        machine,
        tasks: JoinSet::new(),
        under_way: HashMap::new(),
        backoffs: HashMap::new(),
        permits: Arc::new(Semaphore::new(AT_ONCE)),
    };
    let mut trouble = Trouble::default();
    loop {
        match ask(machine).await {
            Ok(rows) => duties.take(&rows)?,
            Err(error) => {
                trouble.endure(error).await?;
                continue;
            }
        }
        trouble.end();
        duties.wait().await?;
    }
}

async fn ask(machine: &Machine) -> Result<Vec<Row>, Error> {
    let behind_since_ms = machine.behind_since_ms.load(Ordering::Relaxed);
    let lag_ms = if behind_since_ms == 0 { 0 } else { (now_ms() - behind_since_ms).max(0) };
    let acked = machine.acked.load(Ordering::Relaxed);
    machine.database.query("SELECT * FROM lev.duties($1, $2, $3)", &[&machine.session, &acked, &lag_ms]).await
}

impl Duties<'_> {
    /// Begins the duties that are due. It fails if the session is over.
    fn take(&mut self, rows: &[Row]) -> Result<(), Error> {
        let mut listed = Vec::new();
        let mut watched = Vec::new();
        for row in rows {
            let submission = RunId(row.get::<_, &str>("id").into());
            let number: i64 = row.get("number");
            let kind = match row.get("kind") {
                "start" => Kind::Start,
                "push" => Kind::Push(number as i32),
                "move" => Kind::Move,
                "cancel" => Kind::Cancel,
                "erase" => Kind::Erase(number),
                "watch" => {
                    watched.push((submission, number));
                    continue;
                }
                "orders" => {
                    self.machine.has_orders.notify_one();
                    continue;
                }
                _ => {
                    return Err(wrong_state("the database has been restored, so this machine reports its runs".into()));
                }
            };
            listed.push(Duty { submission, epoch: row.get("epoch"), kind });
        }
        self.set_watched(watched);

        let still_listed: HashSet<_> = listed.iter().collect();
        self.backoffs.retain(|duty, _| still_listed.contains(duty));
        for duty in listed {
            let is_due = self.backoffs.get(&duty).is_none_or(|backoff| backoff.until <= Instant::now());
            if is_due && !self.under_way.contains_key(&duty.submission) {
                self.begin(duty);
            }
        }
        Ok(())
    }

    /// A new subscription to the daemon begins with each reply so far, which a new watcher needs.
    fn set_watched(&self, watched: Vec<(RunId, i64)>) {
        let mut known = locked(&self.machine.watched);
        if watched.iter().any(|watch| !known.contains(watch)) {
            drop(self.machine.request_flush());
        }
        *known = watched;
    }

    fn begin(&mut self, duty: Duty) {
        self.under_way.insert(duty.submission.clone(), duty.clone());
        let machine = Arc::clone(self.machine);
        let permits = Arc::clone(&self.permits);
        let is_told = self.backoffs.get(&duty).is_some_and(|backoff| backoff.is_told);
        self.tasks.spawn(async move {
            let _permit =
                if matches!(duty.kind, Kind::Start | Kind::Cancel) { None } else { permits.acquire().await.ok() };
            let outcome = carry_out(&machine, &duty).await;
            if let Err(error) = &outcome
                && !is_told
            {
                tell_of_failure(&machine, &duty, error).await;
            }
            (duty, outcome)
        });
    }

    /// Waits until there may be something new to do. Duties are taken off only here, so that the next list is newer
    /// than their ends.
    async fn wait(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        let next_tries = self.backoffs.values().map(|backoff| backoff.until).filter(|until| *until > now);
        let until = next_tries.fold(now + self.machine.database.poll_interval(), Instant::min);
        let mut ended = tokio::select! {
            () = self.machine.has_duties.notified() => None,
            () = sleep_until(until) => None,
            Some(ended) = self.tasks.join_next() => Some(ended),
        };
        while let Some(joined) = ended.take().or_else(|| self.tasks.try_join_next()) {
            let (duty, outcome) = joined.map_err(|error| Error::new(ErrorCode::Internal, error.to_string()))?;
            self.under_way.remove(&duty.submission);
            let backoff =
                self.backoffs.entry(duty).or_insert(Backoff { until: now, length: FIRST_BACKOFF, is_told: false });
            backoff.until = Instant::now() + backoff.length;
            backoff.length = self.machine.database.lease().min(2 * backoff.length);
            backoff.is_told |= outcome.is_err_and(|error| is_worth_telling(&error));
        }
        Ok(())
    }
}

async fn carry_out(machine: &Machine, Duty { submission, epoch, kind }: &Duty) -> Result<(), Error> {
    match kind {
        Kind::Start => machine.start(submission, *epoch).await,
        Kind::Push(turns) => machine.push(submission, Some(*turns)).await.map(drop),
        Kind::Move => machine.move_out(submission, *epoch).await,
        Kind::Cancel => machine.cancel_abandoned(submission).await,
        Kind::Erase(as_of) => machine.erase(submission, *as_of).await,
    }
}

/// That the daemon or the database is away is told elsewhere, and passes.
fn is_worth_telling(error: &Error) -> bool {
    error.code != ErrorCode::NoDaemon
}

/// Logs why a duty has failed, and tells those who follow the run.
async fn tell_of_failure(machine: &Machine, duty: &Duty, error: &Error) {
    if !is_worth_telling(error) {
        return;
    }
    tracing::warn!("run {}: {}", duty.submission, error.sentence());
    let text = format!("{} will try again: {}", machine.name, error.sentence());
    // The run may no longer be this machine's.
    let _ = machine.tell(&duty.submission, text).await;
}
