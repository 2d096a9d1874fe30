//! The contents of an object's latest undos.
//!
//! A history follows only a few fields, so it cannot say whether the value of another is news. But
//! a write that is the same as earlier ones in every field that it changes brings none.

/// One for each side of the largest fight that a WriteLoop lists.
const KEPT: usize = 8;

/// The bit of a hash that says that the content has been written more than once. One write that is
/// let through may still fail, and its news must then have another chance.
const REPEATED: u32 = 1;

/// The latest first.
#[derive(Default)]
pub struct Contents([u32; KEPT]);

impl Contents {
    pub fn is_repeat(&self, content: u32) -> bool {
        self.0.contains(&(content | REPEATED))
    }

    pub fn add(&mut self, content: u32) {
        let known = self.0.iter().position(|other| other | REPEATED == content | REPEATED);
        self.0[..=known.unwrap_or(KEPT - 1)].rotate_right(1);
        self.0[0] = if known.is_some() { content | REPEATED } else { content & !REPEATED };
    }
}
