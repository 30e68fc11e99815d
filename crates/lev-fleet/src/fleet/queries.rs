//! Answers the requests that only look, from the tables.

use std::collections::BTreeMap;

use lev_protocol::{
    CallTotals, Error, ErrorCode, Interaction, Ledger, List, Page, RunId, RunMeta, RunSummary, Spending, Summaries,
    Usage,
};
use tokio_postgres::Row;

use super::Fleet;
use super::runs::{PlacedRun, placed_runs, storable};
use crate::now_ms;
use crate::records::SpendingLabel;
use crate::seal::Place;

const ROWS_PER_PAGE: i64 = 1000;
/// A request or an event can be large, so fewer are read at once.
const BODIES_PER_PAGE: i64 = 200;

/// The runs whose events are wanted.
#[derive(Clone)]
pub(crate) enum EventScope {
    All,
    Run { submission: RunId, run: RunId, with_descendants: bool },
}

/// An event as it came from its machine, with neither `seq` nor `cursor`.
pub(crate) struct StoredEvent {
    pub pos: i64,
    pub machine: Option<String>,
    pub json: Vec<u8>,
}

/// How far the events go.
pub(crate) struct Extent {
    /// Names their order.
    pub fleet_id: String,
    pub head: i64,
    pub pruned_through: i64,
}

/// The place from which the page after these rows starts, if there may be one.
fn next_page(rows: &[Row], limit: i64) -> Option<i64> {
    if (rows.len() as i64) < limit { None } else { rows.last().map(|row| row.get("n")) }
}

impl Fleet {
    fn summaries_in(&self, rows: &[Row]) -> Result<Vec<RunSummary>, Error> {
        rows.iter().map(|row| Ok(PlacedRun::read(&self.database.key, row)?.summary())).collect()
    }

    pub(crate) async fn list(&self, request: List) -> Result<Page<RunSummary>, Error> {
        let since = request.ended_within_secs.map_or(0, |secs| now_ms() / 1000 - i64::from(secs));
        let before = request.page.unwrap_or(i64::MAX);
        let sql = placed_runs!("WHERE n < $1 AND active_until >= $2 ORDER BY n DESC LIMIT $3");
        let rows = self.database.query(sql, &[&before, &since, &ROWS_PER_PAGE]).await?;
        let mut items = self.summaries_in(&rows)?;
        // Tags are sealed, so the database cannot pick by them.
        if let Some((name, value)) = &request.tag {
            items.retain(|run| run.tags.get(name) == Some(value));
        }
        Ok(Page { items, next_page: next_page(&rows, ROWS_PER_PAGE) })
    }

    pub(crate) async fn summaries(&self, request: Summaries) -> Result<Vec<RunSummary>, Error> {
        request.check()?;
        let ids: Vec<_> = request.runs.iter().map(|run| storable(run.as_str())).collect();
        self.summaries_in(&self.database.query(placed_runs!("WHERE id = ANY ($1) ORDER BY n"), &[&ids]).await?)
    }

    pub(crate) async fn get(&self, typed: &str) -> Result<RunMeta, Error> {
        let run = self.find_run(typed).await?;
        let sql = "SELECT array(SELECT id FROM lev.placed_runs WHERE parent = $1 ORDER BY n)";
        let children: Vec<String> = self.database.one(sql, &[&run.id().as_str()]).await?.get(0);
        let children = children.into_iter().map(|id| RunId(id.into())).collect();
        Ok(RunMeta { summary: run.summary(), task: self.task(run.id()).await?, children, pid: 0 })
    }

    pub(super) async fn task(&self, run: &RunId) -> Result<String, Error> {
        let sql = "SELECT task FROM lev.runs WHERE id = $1 AND task IS NOT NULL";
        let Some(row) = self.database.row(sql, &[&run.as_str()]).await? else { return Ok(String::new()) };
        let task = self.database.key.open_bytes(Place::Task(run.as_str()), row.get(0))?;
        Ok(String::from_utf8_lossy(&task).into_owned())
    }

    /// The result of the run's last turn that had one.
    pub(crate) async fn output(&self, run: &RunId) -> Result<Option<Vec<u8>>, Error> {
        let sql = "SELECT output FROM lev.runs WHERE id = $1 AND output IS NOT NULL";
        let row = self.database.row(sql, &[&run.as_str()]).await?;
        row.map(|row| self.database.key.open_bytes(Place::Output(run.as_str()), row.get(0))).transpose()
    }

    pub(crate) async fn open_requests(&self, page: Option<i64>) -> Result<Page<Interaction>, Error> {
        let sql = "SELECT id, n, body FROM lev.requests WHERE body IS NOT NULL AND n > $1 ORDER BY n LIMIT $2";
        let rows = self.database.query(sql, &[&page.unwrap_or(0), &BODIES_PER_PAGE]).await?;
        let open = |row: &Row| self.database.key.open(Place::Request(row.get("id")), row.get("body"));
        Ok(Page {
            items: rows.iter().map(open).collect::<Result<_, _>>()?,
            next_page: next_page(&rows, BODIES_PER_PAGE),
        })
    }

    pub(crate) async fn ledger(&self, request: Ledger) -> Result<Vec<Spending>, Error> {
        let since = storable(&request.since.unwrap_or_default());
        let mut totals = BTreeMap::<(String, SpendingLabel), CallTotals>::new();
        for row in self.database.query("SELECT * FROM lev.spending WHERE day >= $1", &[&since]).await? {
            let mut label: SpendingLabel = self.database.key.open(Place::SpendingLabel, row.get("label"))?;
            if !request.by_project {
                label.project = None;
            }
            let tokens = |column| row.get::<_, f64>(column) as u64;
            let usage = Usage {
                prompt_tokens: tokens("prompt"),
                completion_tokens: tokens("completion"),
                cached_tokens: tokens("cached"),
                cache_write_tokens: tokens("cache_write"),
                ..Usage::default()
            };
            let count = |column| row.get::<_, i64>(column).unsigned_abs();
            let sum = CallTotals {
                calls: count("calls"),
                usage,
                cost_usd: row.get("cost_usd"),
                unpriced_calls: count("unpriced"),
            };
            totals.entry((row.get("day"), label)).or_default().add(&sum);
        }
        let spending =
            |((day, SpendingLabel { model, agent, project }), sum)| Spending { day, model, agent, project, sum };
        Ok(totals.into_iter().map(spending).collect())
    }

    pub(crate) async fn extent(&self) -> Result<Extent, Error> {
        let row = self.database.one("SELECT id, head, pruned_through FROM lev.fleet", &[]).await?;
        Ok(Extent { fleet_id: row.get("id"), head: row.get("head"), pruned_through: row.get("pruned_through") })
    }

    /// The next events after position `after`, up to `through`. There are none only if there are no more.
    pub(crate) async fn events(&self, scope: &EventScope, after: i64, through: i64) -> Result<Vec<StoredEvent>, Error> {
        let rows = match scope {
            EventScope::All => {
                let sql = "SELECT * FROM lev.events WHERE pos > $1 AND pos <= $2 ORDER BY pos LIMIT $3";
                self.database.query(sql, &[&after, &through, &BODIES_PER_PAGE]).await?
            }
            EventScope::Run { submission, run, with_descendants } => {
                let sql = "WITH RECURSIVE tree (id) AS (
                               SELECT $5::text COLLATE \"C\"
                               UNION SELECT runs.id FROM lev.runs JOIN tree ON parent = tree.id WHERE $6
                           )
                           SELECT * FROM lev.events
                           WHERE submission = $4 AND pos > $1 AND pos <= $2 AND run IN (SELECT id FROM tree)
                           ORDER BY pos LIMIT $3";
                let (submission, run) = (submission.as_str(), run.as_str());
                self.database
                    .query(sql, &[&after, &through, &BODIES_PER_PAGE, &submission, &run, with_descendants])
                    .await?
            }
        };
        let open = |row: &Row| {
            let place = Place::Event { source: row.get("source"), seq: row.get("seq"), run: row.get("run") };
            let json = self.database.key.open_bytes(place, row.get("body"))?;
            Ok(StoredEvent { pos: row.get("pos"), machine: row.get("machine"), json })
        };
        rows.iter().map(open).collect()
    }
}

impl Extent {
    /// Fails unless a subscriber that has seen the events through `pos` of this order can go on without a gap.
    pub fn check_cursor(&self, fleet_id: &str, pos: i64, known_gaps: i64) -> Result<(), Error> {
        let why = if fleet_id != self.fleet_id || pos > self.head {
            format!(
                "cursor {fleet_id}:{pos} is not in this fleet's events, which end at {}:{}",
                self.fleet_id, self.head
            )
        } else if self.pruned_through > pos.max(known_gaps) {
            format!("events after cursor {fleet_id}:{pos} have been removed, with their runs")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorCode::BadCursor, why).with_hint("start again from cursor 0"))
    }
}
