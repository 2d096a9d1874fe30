//! A value as a collection of lines or items, whatever their order.

use std::num::NonZero;

use super::value::Keys;

/// Brackets that are nested deeper count as text.
const MAX_NESTING: usize = 32;

/// What stands between two brackets or quotes, or the whole value.
#[derive(Default)]
struct Group {
    /// The sum of the pieces that have ended, and a hash of the one that has not.
    pieces: u32,
    current: u32,
    is_quoted: bool,
}

impl Group {
    /// Adds text to the piece that has not ended, and to the hash of all that came `in_order`.
    fn add_text(&mut self, text: &[u8], in_order: &mut u32, keys: &Keys) {
        let text = text.trim_ascii();
        if !text.is_empty() {
            let hash = keys.short(text);
            self.current = followed_by(self.current, hash);
            *in_order = followed_by(*in_order, hash);
        }
    }

    fn end_piece(&mut self) -> u32 {
        self.pieces = self.pieces.wrapping_add(std::mem::take(&mut self.current));
        self.pieces
    }

    /// Ends this group, and goes back to the one around it.
    fn close(&mut self, outer: &mut Vec<Self>, keys: &Keys) {
        if let Some(around) = outer.pop() {
            let inner = std::mem::replace(self, around).end_piece();
            self.current = keys.short((self.current, inner));
        }
    }
}

/// Extends a hash by another. The parts are keyed already, so this only has to depend on their order.
fn followed_by(hash: u32, next: u32) -> u32 {
    (hash.rotate_left(13) ^ next).wrapping_mul(0x9e37_79b1)
}

/// Hashes of a value's pieces, without the white space around them.
pub struct Hashes {
    pub in_any_order: u32,
    /// Zero if the value is blank.
    pub in_order: u32,
}

/// The pieces are lines and the items of lists, or where a value has neither, its words. Those
/// within brackets or quotes may change places only with each other.
pub fn hashes(bytes: &[u8], keys: &Keys) -> Hashes {
    let has_lines_or_items = memchr::memchr2(b'\n', b',', bytes.trim_ascii()).is_some();
    let mut group = Group::default();
    let mut outer = Vec::new();
    let mut start = 0;
    let mut in_order = 0;
    for (at, byte) in punctuation(bytes, !has_lines_or_items) {
        let is_mark = match byte {
            b'"' if bytes[..at].ends_with(b"\\") => false,
            b'"' => group.is_quoted || outer.len() < MAX_NESTING,
            b'[' | b'{' => !group.is_quoted && outer.len() < MAX_NESTING,
            b']' | b'}' => !group.is_quoted && !outer.is_empty(),
            _ => true,
        };
        if !is_mark {
            continue;
        }
        group.add_text(&bytes[start..at], &mut in_order, keys);
        if !byte.is_ascii_whitespace() {
            in_order = followed_by(in_order, byte.into());
        }
        start = at + 1;
        match byte {
            b']' | b'}' => group.close(&mut outer, keys),
            b'"' if group.is_quoted => group.close(&mut outer, keys),
            b'"' | b'[' | b'{' => {
                let inner = Group { is_quoted: byte == b'"', ..Group::default() };
                outer.push(std::mem::replace(&mut group, inner));
            }
            // A quote that nothing closes ends with its line.
            b'\n' if group.is_quoted => {
                group.close(&mut outer, keys);
                group.end_piece();
            }
            _ => _ = group.end_piece(),
        }
    }
    group.add_text(&bytes[start..], &mut in_order, keys);
    while !outer.is_empty() {
        group.close(&mut outer, keys);
    }
    Hashes { in_any_order: group.end_piece(), in_order }
}

/// The bytes that may part pieces, with their places.
fn punctuation(bytes: &[u8], has_spaces: bool) -> impl Iterator<Item = (usize, u8)> {
    const BLOCK: usize = 16;
    // With no branch in this, a whole block is tested at once.
    let is_wanted = move |byte: u8| {
        let is_listed = b"\n,;\"[]{}".iter().fold(false, |is, listed| is | (byte == *listed));
        is_listed | (has_spaces & (byte == b' '))
    };
    let (blocks, rest) = bytes.as_chunks::<BLOCK>();
    let mut last = [0; BLOCK];
    last[..rest.len()].copy_from_slice(rest);
    blocks.iter().copied().chain([last]).enumerate().flat_map(move |(number, block)| {
        let mut found = u128::from_le_bytes(block.map(|byte| is_wanted(byte).into()));
        std::iter::from_fn(move || {
            let at = NonZero::new(found)?.trailing_zeros() as usize / 8;
            found &= found - 1;
            Some((number * BLOCK + at, block[at]))
        })
    })
}
