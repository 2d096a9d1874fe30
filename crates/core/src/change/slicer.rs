//! Cuts a map or a list into its children, in JSON that a parser has already accepted.
//!
//! A parser would read all of a subtree again at each level on the way down to a change. The first
//! pass here notes where each large subtree ends, and later ones jump over it.

use std::cell::RefCell;

use foldhash::HashMap;

use super::field::MAX_DEPTH;
use crate::json::string_length;

/// A smaller subtree is quicker to read again than to look up.
const LARGE: usize = 256;

/// The lengths of one document's large subtrees, by the address at which each starts.
#[derive(Default)]
pub(super) struct Slicer(RefCell<HashMap<usize, usize>>);

impl Slicer {
    /// The items of a list, or the keys and values of a map in turn.
    pub fn children<'a>(&self, parent: &'a str) -> impl Iterator<Item = &'a str> {
        let mut rest = parent.get(1..parent.len() - 1).unwrap_or_default();
        std::iter::from_fn(move || {
            rest = rest.trim_start_matches([',', ':', ' ', '\t', '\r', '\n']);
            let (child, after) = rest.split_at_checked(self.length(rest.as_bytes())?)?;
            rest = after;
            Some(child)
        })
    }

    /// The length of the value at the start of `json`.
    fn length(&self, json: &[u8]) -> Option<usize> {
        match json.first()? {
            b'"' => Some(1 + string_length(&json[1..])?),
            b'{' | b'[' => {
                let known = self.0.borrow().get(&json.as_ptr().addr()).copied();
                known.or_else(|| self.measure(json))
            }
            _ => Some(json.iter().take_while(|byte| !b", \t\r\n".contains(byte)).count()),
        }
    }

    /// Reads the map or list at the start of `json` to its end.
    fn measure(&self, json: &[u8]) -> Option<usize> {
        let mut starts = [0; MAX_DEPTH];
        let mut depth = 0;
        let mut at = 0;
        loop {
            at += 1;
            match json.get(at - 1)? {
                b'"' => at += string_length(&json[at..])?,
                b'{' | b'[' => {
                    starts.get_mut(depth).into_iter().for_each(|start| *start = at - 1);
                    depth += 1;
                }
                b'}' | b']' if depth == 1 => return Some(at),
                b'}' | b']' => {
                    depth -= 1;
                    if let Some(start) = starts.get(depth).filter(|start| at - **start >= LARGE) {
                        self.0.borrow_mut().insert(json.as_ptr().addr() + start, at - start);
                    }
                }
                _ => {}
            }
        }
    }
}

#[test]
fn children_are_found_whatever_their_strings_and_spaces_hold() {
    let large = format!(r#"{{"k": ["]{}"]}}"#, "x".repeat(LARGE));
    let json = format!("{{ \"a\\\"}}\" :\n-1.5e3 ,\"b\":[{large} ,null,\"\\\\\"],\"c\":{{}}\t}}");
    let slicer = Slicer::default();
    let members: Vec<_> = slicer.children(&json).collect();
    assert_eq!(
        [&members[..3], &members[4..]].concat(),
        [r#""a\"}""#, "-1.5e3", r#""b""#, r#""c""#, "{}"]
    );
    assert_eq!(slicer.0.borrow().len(), 2, "the large map and its list");
    assert_eq!(Vec::from_iter(slicer.children(members[3])), [&large, "null", r#""\\""#]);
    assert_eq!(slicer.children("[ ]").count(), 0);
}
