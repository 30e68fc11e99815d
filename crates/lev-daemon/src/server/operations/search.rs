//! The request that finds runs by their words.

use std::sync::Arc;

use lev_protocol::{Error, ErrorCode, MAX_SEARCH_HITS, Search, SearchResults};
use lev_store::{IndexScope, SearchWords};

use crate::runtime::world::World;
use crate::services::requester::Requester;

const DEFAULT_LIMIT: u32 = 20;
const MAX_TEXT_BYTES: usize = 4096;

/// Anyone may search, as anyone may read a run's events.
pub(crate) async fn search(world: &Arc<World>, _: &Requester, request: Search) -> Result<SearchResults, Error> {
    let limit = request.limit.unwrap_or(DEFAULT_LIMIT);
    if !(1..=MAX_SEARCH_HITS).contains(&limit) {
        let message = format!("the limit is {limit}; it must be 1 to {MAX_SEARCH_HITS}");
        return Err(Error::new(ErrorCode::BadArgument, message));
    }
    if request.text.len() > MAX_TEXT_BYTES {
        let message = format!("the text to search for has a limit of {MAX_TEXT_BYTES} bytes");
        return Err(Error::new(ErrorCode::TooLarge, message).with_hint("give a few of its words"));
    }
    let Some(words) = SearchWords::of(&request.text) else {
        let warning = "a search goes by letters and digits, and this text has none".into();
        return Ok(SearchResults { warnings: vec![warning], ..SearchResults::default() });
    };

    let store = &world.services.store;
    let caught_up = store.index_runs(IndexScope::All).await;
    let mut results = store.read(move |journal| Ok(journal.search(&words, limit)?)).await?;
    // With a full disk, a search may be how the user finds what to remove.
    if let Err(error) = caught_up {
        results.warnings.push(format!("the latest texts were not searched: {}", error.sentence()));
    }
    Ok(results)
}
