//! Finds and loads runs from the journal.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use lev_blueprint::Blueprint;
use lev_core::Run;
use lev_protocol::{Error, ErrorCode, RunId, only_match};
use lev_store::{Blueprints, Journal, Store};

use super::threads::locked;

/// Parsed blueprints that are kept. When there are more, the cache starts afresh.
const MAX_CACHED_BLUEPRINTS: usize = 64;

/// Parsed blueprints, by their digest.
type BlueprintCache = Mutex<HashMap<String, Arc<Blueprint>>>;

/// Reads runs as their committed events leave them. Nothing here changes a run.
pub(crate) struct StoredRuns {
    store: Arc<Store>,
    cache: Arc<BlueprintCache>,
}

impl StoredRuns {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, cache: Arc::default() }
    }

    /// The one run whose id starts with what was typed.
    pub async fn find(&self, typed: String) -> Result<RunId, Error> {
        let hint = "`lev ps --all` lists the runs";
        self.store.read(move |journal| only_match("run", &typed, journal.runs_matching(&typed)?, hint)).await
    }

    pub async fn load(&self, id: &RunId) -> Result<Run, Error> {
        self.store.load(id.clone(), self.blueprints()).await
    }

    pub async fn find_and_load(&self, typed: String) -> Result<Run, Error> {
        let id = self.find(typed).await?;
        self.load(&id).await
    }

    /// The run as it was at the end of `turn`, and how many turns had ended then. That is fewer if it has had fewer.
    pub async fn load_past(&self, id: &RunId, turn: u32) -> Result<(Run, u32), Error> {
        self.store.load_past(id.clone(), turn, self.blueprints()).await
    }

    pub async fn children(&self, parent: RunId) -> Result<Vec<RunId>, Error> {
        self.store.read(move |journal| Ok(journal.children(&parent)?)).await
    }

    fn blueprints(&self) -> impl Blueprints {
        let cache = Arc::clone(&self.cache);
        move |journal: &Journal, digest: &str| cached_blueprint(&cache, journal, digest)
    }
}

fn cached_blueprint(cache: &BlueprintCache, journal: &Journal, digest: &str) -> Result<Arc<Blueprint>, Error> {
    if let Some(blueprint) = locked(cache).get(digest) {
        return Ok(Arc::clone(blueprint));
    }
    let Some(text) = journal.blueprint(digest)? else {
        return Err(Error::new(ErrorCode::Storage, "the run's blueprint is missing from the journal"));
    };
    let blueprint = lev_blueprint::load_stored(&text)?;

    let mut cache = locked(cache);
    if cache.len() >= MAX_CACHED_BLUEPRINTS {
        cache.clear();
    }
    Ok(Arc::clone(cache.entry(digest.to_owned()).or_insert(Arc::new(blueprint))))
}
