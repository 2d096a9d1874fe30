//! The core's tables, each of which has a limit.

use std::{hash::Hash, num::NonZeroUsize};

use lru::LruCache;

/// A table that grows as needed up to `capacity`, and then forgets what was used longest ago.
pub fn table<K: Hash + Eq, V>(capacity: usize) -> LruCache<K, V> {
    LruCache::sparse(NonZeroUsize::new(capacity).unwrap_or(NonZeroUsize::MIN))
}
