//! Write limits, which the policy sets for an object or an account, loop or not.

use super::{
    Spared,
    ruling::{Limit, Review, Ruling},
};
use crate::{
    change::{AccountId, ObjectId},
    detect::Progress,
    meter::TokenBucket,
    table::Lru,
};

/// Objects and accounts whose bucket is kept. One matters for about a second after its last
/// write, so far fewer are in use at one time.
const OBJECTS: usize = 20_000;
const ACCOUNTS: usize = 4096;

#[derive(Default)]
pub struct WriteLimits {
    objects: Lru<ObjectId, TokenBucket, OBJECTS>,
    accounts: Lru<AccountId, TokenBucket, ACCOUNTS>,
}

impl WriteLimits {
    /// The limit that the write would go over.
    pub fn exceeded(&self, review: Review<'_>) -> Option<Limit> {
        let write = review.write;
        let is_over = |bucket: Option<&TokenBucket>, rate| {
            bucket.is_some_and(|bucket| !bucket.has_room(rate, write.time))
        };
        match rates(review) {
            [Some(rate), _] if is_over(self.objects.peek(&write.object_id), rate) => {
                Some(Limit::PerObject(rate))
            }
            [_, Some(rate)] if is_over(self.accounts.peek(&write.writer_id.account), rate) => {
                Some(Limit::PerAccount(rate))
            }
            _ => None,
        }
    }

    pub fn record(&mut self, review: Review<'_>, ruling: Ruling) {
        if matches!(ruling, Ruling::Reject(_)) {
            return;
        }
        let write = review.write;
        let [per_object, per_account] = rates(review);
        if let Some(rate) = per_object {
            self.objects
                .get_or_insert_mut(write.object_id, TokenBucket::default)
                .spend(rate, write.time);
        }
        if let Some(rate) = per_account {
            self.accounts
                .get_or_insert_mut(write.writer_id.account, TokenBucket::default)
                .spend(rate, write.time);
        }
    }
}

/// The limits on a write's object and account. Of the writes on one version, only the first has
/// any.
fn rates(Review { write, settings, assessment, .. }: Review<'_>) -> [Option<f64>; 2] {
    let is_limited = write.is_live_update()
        && assessment.progress == Progress::New
        && write.guarded().next().is_some()
        && Spared::of(write, settings).is_none();
    if is_limited { settings.limit.rates() } else { [None; 2] }
}
