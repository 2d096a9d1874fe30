//! An object of any kind as a tree, whose nodes are slices of the JSON that it came in.

use std::{
    borrow::Cow,
    cell::{OnceCell, RefCell},
    collections::HashSet,
};

use foldhash::HashMap;

use super::{
    field::{FieldValue, MAX_DEPTH, Node, Parts},
    literal::Literal,
    managed::MergeKeys,
    path::{Path, Section, Step, quoted},
    request::Keys,
};
use crate::json::{Entries, JsonText, string_length};

/// The members of a map, each as JSON.
pub(super) type JsonMap<'a> = Entries<'a, &'a str>;

/// The members that name most lists' items. They go before `managedFields`, which may be stripped.
const USUAL_KEYS: [&str; 2] = ["name", "type"];

/// The members at the top that say what an object is. `metadata` has fields of its own.
const HEADING: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// An API server takes no larger request. A larger subtree is one field, which bounds the memory
/// that a forged review can take.
const MAX_SUBTREE: usize = 3 << 20;

pub(super) struct Document<'a> {
    members: &'a JsonMap<'a>,
    managed_fields: Option<&'a str>,
    /// Read only once a list needs them.
    merge_keys: OnceCell<MergeKeys>,
    slicer: Slicer,
    keys: &'a Keys,
}

impl<'a> Document<'a> {
    pub fn new(members: &'a JsonMap<'a>, managed_fields: Option<&'a str>, keys: &'a Keys) -> Self {
        Self {
            members,
            managed_fields,
            merge_keys: OnceCell::new(),
            slicer: Slicer::default(),
            keys,
        }
    }

    /// The members at the top.
    pub fn parts(&self) -> Parts<Json<'_>> {
        let members = self.members.iter().filter(|(key, _)| !HEADING.contains(&&**key));
        let steps = members.map(|(key, json)| {
            // `data.a` would be read as the key of a ConfigMap.
            let is_taken = [&**key, &format!("{}.a", &**key)]
                .iter()
                .any(|name| Path::parse(name).section != Section::Root);
            let step = Step::Member(Cow::Borrowed(key)).to_string();
            let step = match step.strip_prefix('.') {
                Some(plain) if !is_taken => plain.into(),
                _ => format!("[{}]", quoted(key)),
            };
            (step, self.node(json))
        });
        Parts { is_list: false, steps: steps.collect() }
    }

    fn node<'s>(&'s self, text: &'s str) -> Json<'s> {
        Json { text, document: self }
    }

    /// `None` if `json` is no map.
    fn map<'s>(&self, json: &'s str) -> Option<JsonMap<'s>> {
        let (mut children, mut members) = (self.slicer.children(json), Vec::new());
        json.starts_with('{').then_some(())?;
        while let Some((key, value)) = children.next().zip(children.next()) {
            members.push((serde_json::from_str(key).ok()?, value));
        }
        Some(members.into())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Json<'a> {
    pub text: &'a str,
    document: &'a Document<'a>,
}

impl<'a> Json<'a> {
    pub fn literal(self) -> Literal<'a, 'a> {
        Literal::json(self.text, self.document.keys)
    }

    fn members(self) -> Option<Vec<(String, Self)>> {
        let members = self.document.map(self.text)?;
        let present = members.iter().filter(|(_, json)| *json != "null").map(|(key, json)| {
            (Step::Member(Cow::Borrowed(key)).to_string(), self.document.node(json))
        });
        Some(present.collect())
    }

    fn items(self, path: &str) -> Option<Vec<(String, Self)>> {
        let items: Vec<_> = self.document.slicer.children(self.text).collect();
        let maps: Vec<_> =
            items.iter().map(|item| self.document.map(item)).collect::<Option<_>>()?;
        let steps = USUAL_KEYS.iter().find_map(|key| keyed(&maps, &[key])).or_else(|| {
            let Document { merge_keys, managed_fields, .. } = self.document;
            let all = merge_keys.get_or_init(|| MergeKeys::read(*managed_fields));
            keyed(&maps, all.of(path.rsplit('.').next()?)?)
        })?;
        Some(steps.into_iter().zip(items.into_iter().map(|i| self.document.node(i))).collect())
    }
}

/// Each item's step, if `keys` tell all items apart.
///
/// Items that hold nothing but their key are references, as in `imagePullSecrets`. Their list is
/// one field, or a writer of ever-new names would never change the same field twice.
fn keyed(items: &[JsonMap<'_>], keys: &[impl AsRef<str>]) -> Option<Vec<String>> {
    let step = |item: &JsonMap<'_>| {
        let pairs = keys.iter().map(AsRef::as_ref).map(|key| {
            let json = *item.get(key).filter(|json| **json != "null")?;
            let value =
                serde_json::from_str::<JsonText<'_>>(json).map_or(json.into(), |text| text.0);
            (!json.starts_with(['{', '['])).then_some((key.into(), value))
        });
        Some(Step::Item(pairs.collect::<Option<_>>()?).to_string())
    };
    let steps: Vec<_> = items.iter().map(step).collect::<Option<_>>()?;
    let are_references = !items.is_empty() && items.iter().all(|item| item.len() == keys.len());
    (!are_references && steps.iter().collect::<HashSet<_>>().len() == steps.len()).then_some(steps)
}

impl Node for Json<'_> {
    fn value(self) -> impl FieldValue {
        self.literal()
    }

    fn is_same_as(self, other: Self) -> bool {
        self.text == other.text
    }

    fn parts(self, path: &str) -> Option<Parts<Self>> {
        match self.text.as_bytes().first().filter(|_| self.text.len() <= MAX_SUBTREE)? {
            b'{' => Some(Parts { is_list: false, steps: self.members()? }),
            b'[' => Some(Parts { is_list: true, steps: self.items(path)? }),
            _ => None,
        }
    }
}

/// A smaller subtree is quicker to read again than to look up.
const LARGE: usize = 256;

/// Cuts a map or a list into its children, in JSON that a parser has already accepted.
///
/// A parser would read all of a subtree again at each level on the way down to a change. This keeps
/// the length of each large subtree by the address at which it starts, and so can jump over it.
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
        let (mut starts, mut depth, mut at) = ([0; MAX_DEPTH], 0, 0);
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
