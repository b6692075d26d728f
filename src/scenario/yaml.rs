//! Parses YAML into a tree whose scalars keep their spelling and their offset in the file.
//! serde_yaml offers neither directly, and only this module uses it.
//!
//! A first pass learns the document's shape. A second asks for every scalar as a string, which
//! keeps `3.10` from becoming 3.1. That string borrows from the input, so its address gives its
//! offset.

use std::{cell::Cell, fmt};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{
    commas,
    error::{Fault, Parsed},
    node::{Node, Value},
};

/// Aliases can blow a few kilobytes up to gigabytes.
const EXPANDED_BYTES: usize = 16 << 20;
pub const NODE_BYTES: usize = 128;
const DEEPEST: usize = 100;

/// Reads UTF-8 and UTF-16, as editors and PowerShell save them. On failure, returns the text up to
/// the first invalid byte, which locates the error.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let mut text = String::new();
        let (units, odd) = bytes.as_chunks();
        for character in char::decode_utf16(units.iter().map(|pair| unit(*pair))) {
            match character {
                Ok(character) => text.push(character),
                Err(_) => return Err(text),
            }
        }
        if odd.is_empty() { Ok(text) } else { Err(text) }
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            String::from_utf8_lossy(&bytes[..error.utf8_error().valid_up_to()]).into_owned()
        })?,
    };
    Ok(text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

pub fn parse(text: &str) -> Parsed<Node> {
    check_nesting(text)?;
    let budget = Cell::new(EXPANDED_BYTES);
    let document = || serde_yaml::Deserializer::from_str(text);
    let shape = ShapeSeed(&budget)
        .deserialize(document())
        .map_err(|error| syntax(text, &error))?;
    let seed = NodeSeed {
        shape: &shape,
        text,
        near: 0,
    };
    let mut node = seed
        .deserialize(document())
        .map_err(|error| syntax(text, &error))?;
    commas::rejoin(&mut node, text, false);
    resolve_keys(&mut node)?;
    Ok(node)
}

/// Refuses deep nesting early. serde_yaml has its own limit, but first reads the whole file, in
/// time that is quadratic in depth.
fn check_nesting(text: &str) -> Parsed<()> {
    let (mut brackets, mut dashes) = (0_usize, 0);
    for (offset, byte) in text.bytes().enumerate() {
        match byte {
            b'[' | b'{' => brackets += 1,
            b']' | b'}' => brackets = brackets.saturating_sub(1),
            _ => {}
        }
        dashes = match byte {
            b'-' | b'?' if text[offset + 1..].starts_with(' ') => dashes + 1,
            b' ' => dashes,
            _ => 0,
        };
        if brackets.max(dashes) > DEEPEST {
            let message = format!("values are nested over {DEEPEST} deep");
            return Err(Fault {
                offset,
                message,
                help: "close the brackets, or nest less".to_owned(),
            });
        }
    }
    Ok(())
}

fn syntax(text: &str, error: &serde_yaml::Error) -> Fault {
    let message = error.to_string();
    let second_document = || {
        text.match_indices("\n---")
            .last()
            .map_or(0, |(offset, _)| offset + 1)
    };
    let offset = text.floor_char_boundary(error.location().map_or(0, |location| location.index()));
    let line = text[text[..offset].rfind('\n').map_or(0, |end| end + 1)..]
        .lines()
        .next();
    let line = line.unwrap_or_default();
    let (offset, help) = if message.contains("more than one document") {
        (
            second_document(),
            "keep one scenario in a file; `matrix` makes variations of it",
        )
    } else if message.contains("aliases") || message.contains("limit exceeded") {
        (
            offset,
            "use fewer aliases and less nesting; `repeat` and `matrix` say the same in less",
        )
    } else if message.contains("tags") {
        (
            offset,
            "remove the tag, or quote a value that starts with `!`",
        )
    } else if let Some(marker) = text.match_indices("<<<<<<< ").map(|(at, _)| at).next() {
        (marker, "resolve the merge conflict")
    } else if line.contains('\t') {
        (offset, "indent with spaces; YAML does not allow tabs")
    } else if text.starts_with("```") {
        (offset, "remove the Markdown fence around the scenario")
    } else if text.contains(":\u{a0}") {
        (
            text.find(":\u{a0}").unwrap_or(offset),
            "replace the no-break space after the colon with a plain one",
        )
    } else if line.contains("${") {
        (
            offset,
            "write `$name`, or quote the value: braces end a `{ }` mapping",
        )
    } else {
        (
            offset,
            "check the indentation and brackets, and quote values that contain `: ` or ` #`",
        )
    };
    Fault {
        offset,
        message: format!("invalid YAML: {message}"),
        help: help.to_owned(),
    }
}

/// Refuses duplicate keys and applies `<<` merges.
fn resolve_keys(node: &mut Node) -> Parsed<()> {
    match &mut node.value {
        Value::List(items) => items.iter_mut().try_for_each(resolve_keys),
        Value::Map(entries) => {
            let mut seen = std::collections::HashSet::new();
            for (key, value) in entries.iter_mut() {
                let name = key.text()?;
                if !seen.insert(name.to_owned()) {
                    return Err(key.fault(format!("duplicate key `{name}`"), "keep one of the two"));
                }
                resolve_keys(value)?;
            }
            let Some(index) = entries.iter().position(|(key, _)| key.is("<<")) else {
                return Ok(());
            };
            let (_, merged) = entries.remove(index);
            for map in merged.list().unwrap_or(std::slice::from_ref(&merged)) {
                for (key, value) in map.entries()? {
                    if seen.insert(key.text()?.to_owned()) {
                        entries.push((key.clone(), value.clone()));
                    }
                }
            }
            Ok(())
        }
        Value::Text(_) | Value::Empty => Ok(()),
    }
}

enum Shape {
    Null,
    Scalar,
    List(Vec<Shape>),
    Map(Vec<(Shape, Shape)>),
}

#[derive(Clone, Copy)]
struct ShapeSeed<'a>(&'a Cell<usize>);

impl ShapeSeed<'_> {
    fn spend<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        let left = self.0.get().checked_sub(bytes);
        self.0
            .set(left.ok_or_else(|| E::custom("too large once aliases are expanded"))?);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for ShapeSeed<'_> {
    type Value = Shape;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Shape, D::Error> {
        self.spend(NODE_BYTES)?;
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E>(self, _: $type) -> Result<Shape, E> {
            Ok(Shape::Scalar)
        }
    )*};
}

impl<'de> Visitor<'de> for ShapeSeed<'_> {
    type Value = Shape;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value without tags")
    }

    scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64)
    );

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Shape, E> {
        self.spend(text.len()).map(|()| Shape::Scalar)
    }

    fn visit_unit<E>(self) -> Result<Shape, E> {
        Ok(Shape::Null)
    }

    fn visit_none<E>(self) -> Result<Shape, E> {
        Ok(Shape::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Shape, A::Error> {
        let items = std::iter::from_fn(|| list.next_element_seed(self).transpose());
        items.collect::<Result<_, _>>().map(Shape::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Shape, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry_seed(self, self).transpose());
        entries.collect::<Result<_, _>>().map(Shape::Map)
    }
}

#[derive(Clone, Copy)]
struct NodeSeed<'a> {
    shape: &'a Shape,
    text: &'a str,
    /// The offset of the nearest earlier node, for a value that has no offset of its own.
    near: usize,
}

impl<'de> DeserializeSeed<'de> for NodeSeed<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        match self.shape {
            // A file without a document has no scalar to ask for.
            Shape::Null if self.near == 0 => {
                deserializer.deserialize_ignored_any(de::IgnoredAny)?;
                Ok(Node {
                    offset: 0,
                    value: Value::Empty,
                })
            }
            Shape::Null | Shape::Scalar => deserializer.deserialize_str(self),
            Shape::List(_) | Shape::Map(_) => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for NodeSeed<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("what the first pass saw")
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        if matches!(self.shape, Shape::Null) && text.is_empty() {
            return Ok(Node {
                offset: self.near,
                value: Value::Empty,
            });
        }
        let offset = text.as_ptr().addr().checked_sub(self.text.as_ptr().addr());
        let offset = offset
            .filter(|&offset| offset < self.text.len())
            .unwrap_or(self.near);
        Ok(Node {
            offset,
            value: Value::Text(text.to_owned()),
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Node, A::Error> {
        let (offset, mut items) = (self.near, Vec::<Node>::new());
        if let Shape::List(shapes) = self.shape {
            for shape in shapes {
                items.extend(list.next_element_seed(NodeSeed { shape, ..self })?);
                self.near = items.last().map_or(offset, |item| item.offset);
            }
        }
        let offset = items.first().map_or(offset, |item| item.offset);
        Ok(Node {
            offset,
            value: Value::List(items),
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut entries = Vec::new();
        if let Shape::Map(shapes) = self.shape {
            for (key, value) in shapes {
                if let Some(key) = map.next_key_seed(NodeSeed { shape: key, ..self })? {
                    let value = map.next_value_seed(NodeSeed {
                        shape: value,
                        near: key.offset,
                        ..self
                    })?;
                    entries.push((key, value));
                }
            }
        }
        let offset = entries.first().map_or(self.near, |(key, _)| key.offset);
        Ok(Node {
            offset,
            value: Value::Map(entries),
        })
    }
}
