//! The little that we keep of a value.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::SeedableRandomState;

/// Tells one value from another, within one process. It cannot be printed or serialised.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub(super) u32);

impl Fingerprint {
    pub const ABSENT: Self = Self(0);
    const EMPTY: Self = Self(1);

    pub fn is_absent(self) -> bool {
        self == Self::ABSENT
    }

    /// Whether the field is absent or empty.
    pub fn is_blank(self) -> bool {
        self.is_absent() || self == Self::EMPTY
    }
}

impl std::fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.is_absent() { "absent" } else { "present" })
    }
}

/// The random key of this process's hashes.
#[derive(Clone, Default)]
pub struct Keys(SeedableRandomState);

impl Keys {
    #[cfg(test)]
    pub fn seeded(seed: u64) -> Self {
        Self(SeedableRandomState::with_seed(seed, foldhash::SharedSeed::global_fixed()))
    }

    pub fn fingerprint(&self, value: &str) -> Fingerprint {
        if value.is_empty() { Fingerprint::EMPTY } else { Fingerprint(self.short(value).max(2)) }
    }

    /// A hash that tells apart the few things that meet on one object. Never zero.
    pub fn short(&self, value: impl Hash) -> u32 {
        (self.long(value) as u32).max(1)
    }

    /// A hash that is long enough to key a table.
    pub fn long(&self, value: impl Hash) -> u64 {
        self.0.hash_one(value)
    }
}
