//! The namespaces that one loop's writes have gone to.

use crate::{
    detect::fnv,
    finding::namespace::{MAX_NAMESPACES, Namespace},
    time::Time,
    write::ObjectRef,
};

/// How many a loop counts, at four bytes each.
const MAX_COUNTED: usize = 4096;

#[derive(Default)]
pub struct Namespaces {
    pub listed: Vec<Namespace>,
    /// A hash of each name, in order.
    counted: Vec<u32>,
}

impl Namespaces {
    /// Listed or not.
    pub fn count(&self) -> u64 {
        self.counted.len() as u64
    }

    /// Whether the loop has been in this namespace and in no other.
    pub fn is_only(&self, name: &str) -> bool {
        matches!(&self.listed[..], [only] if only.name == name)
    }

    /// Counts the namespace of `object`, and gives its entry if it is listed.
    pub fn entry(&mut self, object: ObjectRef<'_>, is_refused: bool) -> Option<&mut Namespace> {
        let name = object.namespace;
        if name.is_empty() {
            return None;
        }
        if let Some(at) = self.listed.iter().position(|known| known.name == name) {
            return self.listed.get_mut(at);
        }
        let hash = fnv(name);
        if let (Err(at), ..MAX_COUNTED) = (self.counted.binary_search(&hash), self.counted.len()) {
            self.counted.insert(at, hash);
        }
        if self.listed.len() == MAX_NAMESPACES {
            let (at, last) = self.listed.iter().enumerate().max_by_key(|(_, it)| it.claim())?;
            if (!is_refused, name) >= last.claim() {
                return None;
            }
            self.listed.swap_remove(at);
        }
        self.listed.push(Namespace::of(object.into(), Time::default()));
        self.listed.last_mut()
    }
}

#[test]
fn a_namespace_with_refusals_is_listed_however_many_sort_before_it() {
    let mut all = Namespaces::default();
    let mut write = |namespace: &str, refused| {
        let object = ObjectRef { uid: "u", resource: "secrets", namespace, name: "tls" };
        if let Some(entry) = all.entry(object, refused > 0) {
            entry.writes += 1 - refused;
            entry.refused += refused;
        }
    };
    for _ in 0..2 {
        (0..50).rev().for_each(|n| write(&format!("team-{n:02}"), 0));
        write("zoo", 1);
        write("", 0);
    }
    let mut listed: Vec<_> =
        all.listed.iter().map(|one| (one.name.clone(), one.writes, one.refused)).collect();
    listed.sort();
    let first = (0..19).map(|n| (format!("team-{n:02}"), 2, 0));
    assert_eq!(listed, first.chain([("zoo".into(), 0, 2)]).collect::<Vec<_>>());
    assert_eq!(all.count(), 51);
}
