//! A very small LRU list.

use derive_more::{Deref, DerefMut};

/// At most `N` items in no more memory than they take, the most recently touched last.
#[derive(Deref, DerefMut)]
#[deref(forward)]
#[deref_mut(forward)]
pub struct Few<T, const N: usize>(Box<[T]>);

impl<T, const N: usize> Default for Few<T, N> {
    fn default() -> Self {
        Self(Box::default())
    }
}

impl<T, const N: usize> Few<T, N> {
    /// Finds an item, or makes it in place of the one that was touched longest ago.
    pub fn touch(&mut self, is_it: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> &mut T {
        match self.0.iter().position(is_it) {
            Some(at) => self.0[at..].rotate_left(1),
            None if self.0.len() == N => {
                self.0[0] = new();
                self.0.rotate_left(1);
            }
            None => {
                let mut items = std::mem::take(&mut self.0).into_vec();
                items.reserve_exact(1);
                items.push(new());
                self.0 = items.into();
            }
        }
        self.0.last_mut().expect("an item was just touched")
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        if !self.0.iter().all(&keep) {
            self.0 = std::mem::take(&mut self.0).into_iter().filter(keep).collect();
        }
    }
}
