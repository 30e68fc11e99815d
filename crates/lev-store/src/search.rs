//! Finds runs by their words.
//!
//! The FTS5 table `search_index` has one row for each run, with each of its words once. It keeps neither the text nor
//! the places of the words, so a snippet is cut from the run's events.
//!
//! Invariant: what a user types reaches FTS5 only as quoted words of letters and digits.

pub(crate) mod index;
mod snippet;
mod texts;
mod words;

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use lev_protocol::{RunSummary, SearchHit, SearchResults, Snippet};

use crate::journal::text;
use crate::{Journal, StoreError};
use snippet::SnippetFinder;
use words::for_each_word;

/// The index gives its rows newest first, so this ends at the limit however many runs match.
const MATCHING_RUNS: &str = "SELECT n, summary FROM search_index CROSS JOIN runs ON n = search_index.rowid
                             WHERE search_index MATCH ?1 AND active_until >= 0
                             ORDER BY search_index.rowid DESC LIMIT ?2";

/// The words that a search looks for. There is at least one.
pub struct SearchWords(BTreeSet<String>);

impl SearchWords {
    /// The words of a text, or `None` if it has none.
    pub fn of(text: &str) -> Option<Self> {
        let mut words = BTreeSet::new();
        for_each_word(text, |word, _| {
            words.insert(word.to_owned());
        });
        if words.is_empty() { None } else { Some(Self(words)) }
    }

    /// The FTS5 query for rows that have them all.
    fn query(&self) -> String {
        let quoted: Vec<_> = self.0.iter().map(|word| format!("\"{word}\"")).collect();
        quoted.join(" ")
    }
}

impl Journal {
    /// The newest runs that have all the words, as far as the index has caught up.
    pub fn search(&self, words: &SearchWords, limit: u32) -> Result<SearchResults, StoreError> {
        let mut runs: Vec<(i64, RunSummary)> = self.all(MATCHING_RUNS, (words.query(), limit + 1), |row| {
            Ok((row.get(0)?, serde_json::from_str(text(row, 1)?)?))
        })?;
        let has_more = runs.len() > limit as usize;
        runs.truncate(limit as usize);

        let mut hits = Vec::new();
        for (number, run) in runs {
            // It has none if it has been erased just now.
            let Some(snippet) = self.snippet(number, words)? else { continue };
            hits.push(SearchHit {
                run_id: run.run_id,
                parent_run_id: run.parent_run_id,
                title: run.title,
                status: run.status,
                workdir: run.workdir,
                started_at: run.started_at,
                snippet,
            });
        }
        Ok(SearchResults { hits, has_more, warnings: Vec::new() })
    }

    fn snippet(&self, run: i64, words: &SearchWords) -> Result<Option<Snippet>, StoreError> {
        let mut finder = SnippetFinder::new(&words.0);
        self.texts_of(run, |kind, text| {
            finder.consider(kind, text);
            if finder.is_done() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(finder.into_best())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_operators_are_words_or_nothing() {
        let query = |text| SearchWords::of(text).map(|words| words.query());
        assert_eq!(query(r#"a" OR NEAR(b*) -c words:^d"#).unwrap(), r#""a" "b" "c" "d" "near" "or" "words""#);
        assert_eq!(query("\" * ( \0"), None);
    }

    #[test]
    fn a_word_that_every_run_has_is_found_without_reading_them_all() {
        let folder = tempfile::tempdir().unwrap();
        let (connection, _) = crate::schema::open_for_writing(&lev_protocol::Home::at(folder.path())).unwrap();
        let runs = "WITH RECURSIVE count(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM count LIMIT 2000)
                    INSERT INTO runs (id, tail, active_until, summary) SELECT n, n, 1, '{}' FROM count;
                    INSERT INTO search_index (rowid, words) SELECT n, 'common' FROM runs";
        connection.execute_batch(runs).unwrap();
        let mut query = connection.prepare(MATCHING_RUNS).unwrap();
        let found = query.query_map(("\"common\"", 3), |row| row.get::<_, i64>(0)).unwrap();
        assert_eq!(found.map(Result::unwrap).collect::<Vec<_>>(), [2000, 1999, 1998]);
        assert!(query.get_status(rusqlite::StatementStatus::VmStep) < 200);
    }
}
