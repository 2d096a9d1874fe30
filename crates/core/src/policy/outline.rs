//! A YAML document as it was written: each value with its line. The policy's own types keep
//! neither.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

pub struct YamlNode {
    /// For the value of a key, the key's line.
    pub line: u64,
    pub value: YamlValue,
}

pub enum YamlValue {
    Null,
    Text(String),
    /// What YAML took for a number or a boolean, as text again, and the bytes that spelt it.
    Typed(String, Option<std::ops::Range<usize>>),
    List(Vec<YamlNode>),
    Map(Vec<(String, YamlNode)>),
}

impl YamlNode {
    /// The documents that are not empty.
    pub fn documents(text: &str) -> Result<Vec<Self>, serde_saphyr::Error> {
        let mut documents: Vec<Self> = serde_saphyr::from_multiple(text)?;
        documents.retain(|document| !matches!(document.value, YamlValue::Null));
        Ok(documents)
    }

    pub fn entries(&self) -> &[(String, Self)] {
        match &self.value {
            YamlValue::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    /// The items of a list, or else itself.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            YamlValue::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            YamlValue::Text(text) | YamlValue::Typed(text, _) => Some(text),
            _ => None,
        }
    }

    /// Whether it is null, or a map of nothing else.
    pub fn is_blank(&self) -> bool {
        matches!(self.value, YamlValue::Null | YamlValue::Map(_))
            && self.entries().iter().all(|(_, node)| node.is_blank())
    }
}

impl<'de> Deserialize<'de> for YamlNode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { mut value, referenced, defined } = Spanned::deserialize(deserializer)?;
        if let YamlValue::Typed(_, bytes) = &mut value {
            let span = defined.span().byte_offset().zip(defined.span().byte_len());
            *bytes = span.map(|(start, length)| start as usize..(start + length) as usize);
        }
        Ok(Self { line: referenced.line(), value })
    }
}

impl<'de> Deserialize<'de> for YamlValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Any)
    }
}

struct Any;

macro_rules! visit_typed {
    ($($method:ident: $type:ty),+) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<YamlValue, E> {
            Ok(YamlValue::Typed(value.to_string(), None))
        }
    )+};
}

impl<'de> Visitor<'de> for Any {
    type Value = YamlValue;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    visit_typed!(visit_u64: u64, visit_i64: i64, visit_f64: f64, visit_bool: bool);

    fn visit_unit<E: de::Error>(self) -> Result<YamlValue, E> {
        Ok(YamlValue::Null)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<YamlValue, E> {
        Ok(YamlValue::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<YamlValue, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(YamlValue::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<YamlValue, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, YamlNode { value, .. })) =
            map.next_entry::<Spanned<String>, YamlNode>()?
        {
            entries.push((key.value, YamlNode { line: key.referenced.line(), value }));
        }
        Ok(YamlValue::Map(entries))
    }
}
