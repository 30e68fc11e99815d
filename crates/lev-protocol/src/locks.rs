//! Has tasks that are about the same thing take turns.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use tokio::sync::{Mutex, MutexGuard};

/// A lock for each key. Their number is fixed, so two keys may share one, and a task must hold only one at a time.
pub struct KeyedLocks(Vec<Mutex<()>>);

impl KeyedLocks {
    pub fn new(count: usize) -> Self {
        Self((0..count).map(|_| Mutex::default()).collect())
    }

    pub async fn lock(&self, key: impl Hash) -> MutexGuard<'_, ()> {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(key) as usize;
        self.0[hash % self.0.len()].lock().await
    }
}
