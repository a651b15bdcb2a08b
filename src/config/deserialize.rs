//! Reads keys from any self-describing format, through serde.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::Properties;

/// Keys have at most 7 parts, and only a list nests deeper.
const MAX_DEPTH: usize = 16;

impl Properties {
    /// Reads a map. Nested maps' keys are joined with dots, and lists' items with commas.
    pub(crate) fn load_serde<'de, D: Deserializer<'de>>(
        &mut self,
        input: D,
    ) -> Result<(), D::Error> {
        let root = Node {
            set: self,
            key: "",
            depth: 0,
        };
        // Asked for a map, a format would quote any text that it finds, and its passwords.
        match input.deserialize_any(root)? {
            None => Ok(()),
            Some(_) => Err(de::Error::custom("expected a map of Kafka settings")),
        }
    }
}

/// The value at `key`. A map sets its own entries; anything else yields its text.
struct Node<'a> {
    set: &'a mut Properties,
    key: &'a str,
    depth: usize,
}

impl Node<'_> {
    fn child<'b>(&'b mut self, key: &'b str) -> Node<'b> {
        Node {
            set: self.set,
            key,
            depth: self.depth + 1,
        }
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = Option<String>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        if self.depth > MAX_DEPTH {
            return Err(de::Error::custom("the settings nest more than 16 deep"));
        }
        input.deserialize_any(self)
    }
}

macro_rules! as_text {
    ($($method:ident($type:ty))+) => {$(
        fn $method<E>(self, value: $type) -> Result<Self::Value, E> {
            Ok(Some(value.to_string()))
        }
    )+};
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Kafka settings")
    }

    as_text!(visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str));

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_some<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        self.deserialize(input)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self::Value, A::Error> {
        let (key, mut items) = (self.key, Vec::new());
        while let Some(item) = list.next_element_seed(self.child(key))? {
            items.extend(item);
        }
        Ok(Some(items.join(",")))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self::Value, A::Error> {
        while let Some(mut key) = map.next_key::<String>()? {
            if self.depth > 0 {
                key = format!("{}.{key}", self.key);
            }
            if let Some(text) = map.next_value_seed(self.child(&key))? {
                self.set.set(&key, &text).map_err(de::Error::custom)?;
            }
        }
        Ok(None)
    }
}
