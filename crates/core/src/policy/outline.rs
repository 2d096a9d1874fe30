//! A YAML document as it was written: each value with its line. The policy's own types keep neither.

use std::fmt;

use serde::{
    Deserialize, Deserializer, de,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

pub struct Node {
    /// For the value of a key, the key's line.
    pub line: u64,
    pub value: Value,
}

pub enum Value {
    Null,
    Text(String),
    /// What YAML took for a number or a boolean, as text again, and the bytes that spelt it.
    Typed(String, Option<std::ops::Range<usize>>),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    /// The documents that are not empty.
    pub fn documents(text: &str) -> Result<Vec<Self>, serde_saphyr::Error> {
        let mut documents: Vec<Self> = serde_saphyr::from_multiple(text)?;
        documents.retain(|document| !matches!(document.value, Value::Null));
        Ok(documents)
    }

    pub fn entries(&self) -> &[(String, Self)] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    /// The items of a list, or else itself.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) | Value::Typed(text, _) => Some(text),
            _ => None,
        }
    }

    /// Whether it is null, or a map of nothing else.
    pub fn is_blank(&self) -> bool {
        matches!(self.value, Value::Null | Value::Map(_))
            && self.entries().iter().all(|(_, node)| node.is_blank())
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { mut value, referenced, defined } = Spanned::deserialize(deserializer)?;
        if let Value::Typed(_, bytes) = &mut value {
            let span = defined.span().byte_offset().zip(defined.span().byte_len());
            *bytes = span.map(|(start, length)| start as usize..(start + length) as usize);
        }
        Ok(Self { line: referenced.line(), value })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Any)
    }
}

struct Any;

macro_rules! visit_typed {
    ($($method:ident: $type:ty),+) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Value, E> {
            Ok(Value::Typed(value.to_string(), None))
        }
    )+};
}

impl<'de> Visitor<'de> for Any {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    visit_typed!(visit_u64: u64, visit_i64: i64, visit_f64: f64, visit_bool: bool);

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, Node { value, .. })) = map.next_entry::<Spanned<String>, Node>()? {
            entries.push((key.value, Node { line: key.referenced.line(), value }));
        }
        Ok(Value::Map(entries))
    }
}
