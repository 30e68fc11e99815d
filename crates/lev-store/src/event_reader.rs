//! Reads a stretch of the journal's events, one short page at a time.
//!
//! Invariant: reading all pages costs in step with the events that match, however many runs a tree has.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use rusqlite::Params;

use crate::journal::{event, run_id, text};
use crate::{EventFilter, Journal, StoreError, StoredEvent};

const EVENTS_PER_PAGE: usize = 256;
/// A page ends with the event that takes it past this size.
const PAGE_BYTES: usize = 32 << 10;

/// The query for the numbers of a tree's events. It reads only indexes.
const SEQS_OF_TREE: &str = "WITH RECURSIVE tree(n) AS (SELECT n FROM runs WHERE id = ?3
                            UNION ALL SELECT runs.n FROM runs JOIN tree ON parent = tree.n)
                            SELECT seq FROM events INDEXED BY events_by_run WHERE run IN tree AND seq > ?1 AND seq <= ?2";

/// A place in the events that match a filter.
pub struct EventReader {
    filter: EventFilter,
    after: i64,
    through: i64,
    /// For a tree, the numbers of the events that are still to come. No index has them in order, so finding even the
    /// next few costs a visit to each run of the tree. They are therefore found once, for the first page.
    tree_seqs: Option<VecDeque<i64>>,
}

impl EventReader {
    /// A reader of the events with `after < seq <= through`.
    pub fn new(filter: EventFilter, after: u64, through: u64) -> Self {
        let stored = |seq: u64| i64::try_from(seq).unwrap_or(i64::MAX);
        Self { filter, after: stored(after), through: stored(through), tree_seqs: None }
    }

    /// A reader of all the events that match.
    pub fn from_start(filter: EventFilter) -> Self {
        Self::new(filter, 0, u64::MAX)
    }

    /// The next few events. An empty list means that there are no more.
    pub fn next_page(&mut self, journal: &Journal) -> Result<Vec<StoredEvent>, StoreError> {
        let page = match &self.filter {
            EventFilter::All => page(journal, "seq > ?1 AND seq <= ?2", (self.after, self.through))?,
            EventFilter::Run(run) => {
                let wanted = "run = (SELECT n FROM runs WHERE id = ?3) AND seq > ?1 AND seq <= ?2";
                page(journal, wanted, (self.after, self.through, run.as_str()))?
            }
            EventFilter::Tree(root) => {
                if self.tree_seqs.is_none() {
                    let params = (self.after, self.through, root.as_str());
                    let mut seqs = journal.all(SEQS_OF_TREE, params, |row| Ok(row.get(0)?))?;
                    seqs.sort_unstable();
                    self.tree_seqs = Some(seqs.into());
                }
                take_page(journal, self.tree_seqs.get_or_insert_default())?
            }
        };
        if let Some(last) = page.last() {
            self.after = last.seq.cast_signed();
        }
        Ok(page)
    }
}

/// Reads the first of these events, and takes their numbers off the list. Those that have been erased are passed over.
fn take_page(journal: &Journal, seqs: &mut VecDeque<i64>) -> Result<Vec<StoredEvent>, StoreError> {
    while !seqs.is_empty() {
        let wanted: Vec<_> = seqs.iter().take(EVENTS_PER_PAGE).collect();
        let wanted_count = wanted.len();
        let page = page(journal, "seq IN (SELECT value FROM json_each(?1))", [serde_json::to_string(&wanted)?])?;
        if let Some(last) = page.last() {
            let read_count = seqs.partition_point(|seq| seq.cast_unsigned() <= last.seq);
            seqs.drain(..read_count);
            return Ok(page);
        }
        seqs.drain(..wanted_count);
    }
    Ok(Vec::new())
}

/// The first events that meet the condition `wanted`.
fn page(journal: &Journal, wanted: &str, params: impl Params) -> Result<Vec<StoredEvent>, StoreError> {
    let sql = format!(
        "SELECT seq, id, at_ms, body, version FROM events JOIN runs ON n = run WHERE seq IN
         (SELECT seq FROM events WHERE {wanted} ORDER BY seq LIMIT {EVENTS_PER_PAGE}) ORDER BY seq"
    );
    let mut page = Vec::new();
    let mut bytes = 0;
    journal.scan(&sql, params, |row| {
        let seq = row.get::<_, i64>(0)?.cast_unsigned();
        page.push(StoredEvent { seq, run: run_id(row, 1)?, at_ms: row.get(2)?, event: event(row, 3)? });
        bytes += text(row, 3)?.len();
        Ok(if bytes >= PAGE_BYTES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(page)
}

#[cfg(test)]
mod tests {
    use lev_protocol::{Home, RunId};

    use super::*;

    /// A journal in which run 1 has the even runs up to 2,000 as children. Event `n` is of run `n % 2000 + 1`.
    fn journal(home: &Home) -> Journal {
        let (connection, _) = crate::schema::open_for_writing(home).unwrap();
        let runs = "WITH RECURSIVE count(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM count LIMIT 2000)
                    INSERT INTO runs (id, tail, parent, active_until, summary)
                    SELECT n, n, iif(n % 2 = 0, 1, NULL), 1, '{}' FROM count";
        connection.execute(runs, []).unwrap();
        let events = "WITH RECURSIVE count(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM count LIMIT 6000)
                      INSERT INTO events SELECT n, n % 2000 + 1, 0, 1, ?1 FROM count";
        let event = lev_core::Event::Noticed { text: "x".repeat(200) };
        connection.execute(events, [serde_json::to_string(&event).unwrap()]).unwrap();
        Journal::new(connection, std::sync::Arc::default())
    }

    fn rest(reader: &mut EventReader, journal: &Journal) -> Vec<u64> {
        let pages = std::iter::repeat_with(|| reader.next_page(journal).unwrap());
        pages.take_while(|page| !page.is_empty()).flatten().map(|stored| stored.seq).collect()
    }

    #[test]
    fn a_tree_is_read_in_order_and_is_walked_only_once() {
        let folder = tempfile::tempdir().unwrap();
        let journal = journal(&Home::at(folder.path()));
        let mut reader = EventReader::new(EventFilter::Tree(RunId("1".into())), 10, 5990);
        let expected: Vec<u64> = (11..=5990).filter(|seq| seq % 2 == 1 || seq % 2000 == 0).collect();
        assert_eq!(rest(&mut reader, &journal), expected);
        let walk = journal.connection.prepare_cached(SEQS_OF_TREE).unwrap();
        assert_eq!(walk.get_status(rusqlite::StatementStatus::Run), 1);
    }

    #[test]
    fn events_that_are_erased_under_a_reader_do_not_end_it_early() {
        let folder = tempfile::tempdir().unwrap();
        let journal = journal(&Home::at(folder.path()));
        let mut reader = EventReader::from_start(EventFilter::Tree(RunId("1".into())));
        reader.next_page(&journal).unwrap();
        journal.connection.execute("DELETE FROM events WHERE seq < 5997", []).unwrap();
        assert_eq!(rest(&mut reader, &journal), [5997, 5999, 6000]);
    }
}
