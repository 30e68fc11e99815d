//! What each run tree has spent, up to the moment.
//!
//! Invariant: a call is counted before its permit is given up, so a tree passes a limit by no more than its calls in
//! flight. A tracker lives while a driver holds it, and a driver outlives its commits, so a new tracker that is loaded
//! from the journal misses nothing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use lev_protocol::{Budget, Error, Limit, RunId, Spent, Usage};
use lev_store::{Journal, Store};
use tokio::sync::OnceCell;

use super::threads::locked;

/// The trackers that are in use, by the root of their tree.
#[derive(Default)]
pub(crate) struct Budgets(Mutex<HashMap<RunId, Weak<BudgetTracker>>>);

/// Counts the tokens, cost and time of one run tree against its budget. All the tree's drivers share it.
#[derive(Default)]
pub(crate) struct BudgetTracker {
    loaded: OnceCell<()>,
    account: Mutex<Account>,
}

#[derive(Default)]
struct Account {
    budget: Budget,
    /// Its time is what runs have recorded in the journal.
    spent: Spent,
    /// Working time that no run has recorded yet.
    unrecorded: Duration,
    /// The calls in flight. Time counts once, however many there are.
    running_calls: usize,
    /// When time was last added to `unrecorded`. `None` while no call is in flight.
    counted_until: Option<Instant>,
}

impl Account {
    fn read_clock(&mut self) {
        if let Some(counted_until) = &mut self.counted_until {
            let now = Instant::now();
            self.unrecorded += now - *counted_until;
            *counted_until = now;
        }
    }
}

impl Budgets {
    /// The tracker of the tree below `root`. A new one is loaded from the journal.
    pub async fn tracker(&self, store: &Store, root: &RunId) -> Result<Arc<BudgetTracker>, Error> {
        let tracker = self.find_or_add(root);
        tracker.loaded.get_or_try_init(|| tracker.reload(store, root)).await?;
        Ok(tracker)
    }

    fn find_or_add(&self, root: &RunId) -> Arc<BudgetTracker> {
        let mut trackers = locked(&self.0);
        // Entries of trees that have gone are swept out before the table would grow.
        if trackers.len() == trackers.capacity() {
            trackers.retain(|_, tracker| tracker.strong_count() > 0);
        }
        let tracker = trackers.get(root).and_then(Weak::upgrade).unwrap_or_default();
        trackers.insert(root.clone(), Arc::downgrade(&tracker));
        tracker
    }
}

/// Keeps a tree's working time counting for as long as it is held.
pub(crate) struct ClockGuard(Arc<BudgetTracker>);

impl Drop for ClockGuard {
    fn drop(&mut self) {
        let mut account = locked(&self.0.account);
        account.read_clock();
        account.running_calls -= 1;
        if account.running_calls == 0 {
            account.counted_until = None;
        }
    }
}

impl BudgetTracker {
    /// Takes the limits from the journal, and whatever was spent without this tracker.
    pub async fn reload(&self, store: &Store, root: &RunId) -> Result<(), Error> {
        let root = root.clone();
        let read = move |journal: &Journal| {
            let budget = journal.summary(&root)?.map(|summary| summary.budget);
            Ok((budget, journal.spent(&root)?))
        };
        let (budget, stored) = store.read(read).await?;

        let mut account = locked(&self.account);
        account.budget = budget.unwrap_or_default();
        account.spent.tokens = account.spent.tokens.max(stored.tokens);
        account.spent.time_ms = account.spent.time_ms.max(stored.time_ms);
        account.spent.cost_usd = account.spent.cost_usd.max(stored.cost_usd);
        Ok(())
    }

    pub fn budget(&self) -> Budget {
        locked(&self.account).budget
    }

    /// The first limit that is reached, and a sentence that says so.
    pub fn reached(&self) -> Option<(Limit, String)> {
        self.reached_with(Budget::default())
    }

    /// The first limit that would be reached if the limits that `raised` sets replaced the tree's own.
    pub fn reached_with(&self, raised: Budget) -> Option<(Limit, String)> {
        let mut account = locked(&self.account);
        account.read_clock();
        let time_ms = account.spent.time_ms + account.unrecorded.as_millis() as u64;
        raised.over(account.budget).reached(Spent { time_ms, ..account.spent })
    }

    /// Counts one model call.
    pub fn add_usage(&self, usage: Usage, cost_usd: Option<f64>) {
        let spent = &mut locked(&self.account).spent;
        spent.tokens = spent.tokens.saturating_add(usage.prompt_tokens).saturating_add(usage.completion_tokens);
        spent.cost_usd += cost_usd.unwrap_or(0.0);
    }

    /// `None` if the tree has no limit on time.
    pub fn time_left(&self) -> Option<Duration> {
        let mut account = locked(&self.account);
        account.read_clock();
        let left_ms = account.budget.max_time_ms?.saturating_sub(account.spent.time_ms);
        Some(Duration::from_millis(left_ms).saturating_sub(account.unrecorded))
    }

    pub fn start_clock(self: &Arc<Self>) -> ClockGuard {
        let mut account = locked(&self.account);
        account.running_calls += 1;
        account.counted_until.get_or_insert_with(Instant::now);
        ClockGuard(Arc::clone(self))
    }

    /// Returns the milliseconds that the caller's run is to record. A tree with no budget records none.
    pub fn take_unrecorded_ms(&self) -> u64 {
        let mut account = locked(&self.account);
        account.read_clock();
        let whole_ms = account.unrecorded.as_millis() as u64;
        account.unrecorded -= Duration::from_millis(whole_ms);
        if account.budget.is_empty() {
            return 0;
        }
        account.spent.time_ms += whole_ms;
        whole_ms
    }
}
