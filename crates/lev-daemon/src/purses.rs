//! What each run tree has spent, up to the moment.
//!
//! Invariant: a call is counted before its slot is given up, so a tree passes a limit by no more than its calls in
//! flight. A purse lives while a driver holds it, and a driver outlives its commits, so a new purse that is filled from
//! the journal misses nothing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use lev_protocol::{Budget, Error, Limit, RunId, Spent, Usage};
use lev_store::Journal;
use tokio::sync::OnceCell;

use crate::world::{World, locked};

#[derive(Default)]
pub(crate) struct Purses(Mutex<HashMap<RunId, Weak<Purse>>>);

#[derive(Default)]
pub(crate) struct Purse {
    filled: OnceCell<()>,
    account: Mutex<Account>,
}

#[derive(Default)]
struct Account {
    budget: Budget,
    /// Its time is what runs have recorded.
    spent: Spent,
    unrecorded: Duration,
    /// The calls in flight, and since when their time has not been added.
    busy: Option<(usize, Instant)>,
}

impl Account {
    fn read_clock(&mut self) {
        if let Some((_, since)) = &mut self.busy {
            let now = Instant::now();
            self.unrecorded += now - std::mem::replace(since, now);
        }
    }
}

impl Purses {
    pub async fn of(&self, world: &World, root: &RunId) -> Result<Arc<Purse>, Error> {
        let purse = {
            let mut purses = locked(&self.0);
            // Entries of trees that have gone are swept out before the table would grow.
            if purses.len() == purses.capacity() {
                purses.retain(|_, purse| purse.strong_count() > 0);
            }
            let purse = purses.get(root).and_then(Weak::upgrade).unwrap_or_default();
            purses.insert(root.clone(), Arc::downgrade(&purse));
            purse
        };
        purse.filled.get_or_try_init(|| purse.refill(world, root)).await?;
        Ok(purse)
    }
}

/// The time of a call in flight counts for as long as this is kept.
pub(crate) struct Busy(Arc<Purse>);

impl Drop for Busy {
    fn drop(&mut self) {
        let mut account = locked(&self.0.account);
        account.read_clock();
        account.busy = account.busy.filter(|(calls, _)| *calls > 1).map(|(calls, since)| (calls - 1, since));
    }
}

impl Purse {
    /// Takes the limits from the journal, and whatever was spent without this purse.
    pub async fn refill(&self, world: &World, root: &RunId) -> Result<(), Error> {
        let root = root.clone();
        let read = move |journal: &Journal| Ok((journal.summary(&root)?.map(|it| it.budget), journal.spent(&root)?));
        let (budget, stored) = world.store.read(read).await?;
        let Account { budget: own, spent, .. } = &mut *locked(&self.account);
        *own = budget.unwrap_or_default();
        (spent.tokens, spent.time_ms) = (spent.tokens.max(stored.tokens), spent.time_ms.max(stored.time_ms));
        spent.cost_usd = spent.cost_usd.max(stored.cost_usd);
        Ok(())
    }

    pub fn budget(&self) -> Budget {
        locked(&self.account).budget
    }

    /// The first limit that is reached, with `raised` in place of the tree's own where it sets one.
    pub fn reached(&self, raised: Budget) -> Option<(Limit, String)> {
        let mut account = locked(&self.account);
        account.read_clock();
        let time_ms = account.spent.time_ms + account.unrecorded.as_millis() as u64;
        raised.over(account.budget).reached(Spent { time_ms, ..account.spent })
    }

    pub fn pay(&self, usage: Usage, cost_usd: Option<f64>) {
        let spent = &mut locked(&self.account).spent;
        spent.tokens = spent.tokens.saturating_add(usage.prompt_tokens).saturating_add(usage.completion_tokens);
        spent.cost_usd += cost_usd.unwrap_or(0.0);
    }

    pub fn time_left(&self) -> Option<Duration> {
        let mut account = locked(&self.account);
        account.read_clock();
        let left_ms = account.budget.max_time_ms?.saturating_sub(account.spent.time_ms);
        Some(Duration::from_millis(left_ms).saturating_sub(account.unrecorded))
    }

    pub fn start_clock(self: &Arc<Self>) -> Busy {
        let mut account = locked(&self.account);
        account.busy = Some(account.busy.map_or((1, Instant::now()), |(calls, since)| (calls + 1, since)));
        Busy(Arc::clone(self))
    }

    /// The milliseconds that the caller's run is to record. A tree with no budget records none.
    pub fn take_time(&self) -> u64 {
        let mut account = locked(&self.account);
        account.read_clock();
        let whole = account.unrecorded.as_millis() as u64;
        account.unrecorded -= Duration::from_millis(whole);
        let ms = if account.budget.is_empty() { 0 } else { whole };
        account.spent.time_ms += ms;
        ms
    }
}
