//! What keeps the analyses' tables small.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

/// Names that are shared at a time. A large cluster has this many nodes, accounts and pods.
const MAX_NAMES: usize = 20_000;

/// Forgets the lighter half of a table that has `limit` entries, so that making room costs each
/// entry a constant time. Which entries go does not depend on the table's order.
pub fn make_room<K, V, W: Ord>(table: &mut HashMap<K, V>, limit: usize, weight: impl Fn(&V) -> W) {
    if table.len() >= limit {
        let mut weights: Vec<_> = table.values().map(&weight).collect();
        let (_, median, _) = weights.select_nth_unstable(limit / 2);
        table.retain(|_, entry| weight(entry) > *median);
    }
}

/// One copy of each name, for the many entries that hold it.
#[derive(Default)]
pub struct Names(HashSet<Rc<str>>);

impl Names {
    pub fn get(&mut self, name: &str) -> Rc<str> {
        self.0.get(name).cloned().unwrap_or_else(|| {
            if self.0.len() == MAX_NAMES {
                self.0.clear();
            }
            let name = Rc::<str>::from(name);
            self.0.insert(Rc::clone(&name));
            name
        })
    }
}
