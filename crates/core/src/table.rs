//! The core's tables, each of which has a limit.

use std::{hash::Hash, num::NonZeroUsize};

use derive_more::{Deref, DerefMut};
use lru::LruCache;

/// A table that grows as needed up to `capacity`, and then forgets what was used longest ago.
pub fn table<K: Hash + Eq, V>(capacity: usize) -> LruCache<K, V> {
    LruCache::sparse(NonZeroUsize::new(capacity).unwrap_or(NonZeroUsize::MIN))
}

/// Such a table, where the capacity is a constant.
#[derive(Deref, DerefMut)]
pub struct Lru<K, V, const CAPACITY: usize>(LruCache<K, V>);

impl<K: Hash + Eq, V, const CAPACITY: usize> Default for Lru<K, V, CAPACITY> {
    fn default() -> Self {
        Self(table(CAPACITY))
    }
}
