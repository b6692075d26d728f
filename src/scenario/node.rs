//! A YAML tree, and typed access to it whose errors point at the text.

use std::ops::RangeInclusive;

use super::{
    error::{Fault, Parsed},
    grammar::{self, Record},
};
use crate::model::text::{clipped, suggest};

#[derive(Debug, Clone)]
pub struct Node {
    /// Where it starts in the file, in bytes.
    pub offset: usize,
    pub value: Value,
}

#[derive(Debug, Clone)]
pub enum Value {
    Empty,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub fn fault(&self, message: impl Into<String>, help: impl Into<String>) -> Fault {
        Fault {
            offset: self.offset,
            message: message.into(),
            help: help.into(),
        }
    }

    pub fn expected(&self, wanted: &str, help: impl Into<String>) -> Fault {
        let found = match &self.value {
            Value::Empty => "nothing".to_owned(),
            Value::Text(text) => format!("`{}`", clipped(text, 60)),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a mapping".to_owned(),
        };
        let help = match &self.value {
            Value::Text(text) if text.starts_with('$') => {
                format!(
                    "declare `{}` under `matrix`, or correct the name",
                    &text[1..]
                )
            }
            _ => help.into(),
        };
        self.fault(format!("expected {wanted}, found {found}"), help)
    }

    pub fn is(&self, word: &str) -> bool {
        self.text().is_ok_and(|text| text == word)
    }

    /// True if the value is empty, or is one of YAML's spellings of null.
    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Empty)
            || ["~", "null", "Null", "NULL"].iter().any(|w| self.is(w))
    }

    pub fn text(&self) -> Parsed<&str> {
        match &self.value {
            Value::Text(text) if text.contains('\0') => {
                Err(self.fault("the text contains a NUL", "remove it"))
            }
            Value::Text(text) => Ok(text),
            _ => Err(self.expected(
                "a single value",
                "write one word or number, or text in quotes",
            )),
        }
    }

    /// Reads a single value, or says what was wanted.
    pub fn scalar<T>(
        &self,
        wanted: &str,
        help: &str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Parsed<T> {
        let value = self.text().ok().and_then(|text| read(text.trim()));
        value.ok_or_else(|| self.expected(wanted, help))
    }

    pub fn list(&self) -> Parsed<&[Node]> {
        match &self.value {
            Value::List(items) => Ok(items),
            _ if self.is_null() => Ok(&[]),
            _ => Err(self.expected(
                "a list",
                "write `[a, b]`, or start each item on a line with `- `",
            )),
        }
    }

    pub fn entries(&self) -> Parsed<&[(Node, Node)]> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            _ if self.is_null() => Ok(&[]),
            _ => Err(self.expected(
                "a mapping",
                "write `key: value` pairs, with a space after each colon",
            )),
        }
    }

    pub fn boolean(&self) -> Parsed<bool> {
        self.scalar("true or false", "write `true` or `false`", |text| {
            text.to_lowercase().parse().ok()
        })
    }

    pub fn number(&self, range: RangeInclusive<u64>) -> Parsed<u64> {
        let help = match *range.end() {
            u64::MAX => format!("write a whole number, {} or more", range.start()),
            end => format!("write a whole number from {} to {end}", range.start()),
        };
        self.scalar("a whole number in range", &help, |text| {
            text.replace('_', "")
                .parse()
                .ok()
                .filter(|number| range.contains(number))
        })
    }

    /// A program and its arguments.
    pub fn command(&self) -> Parsed<Vec<String>> {
        let help = "write the program and its arguments as a list: `[python, train.py]`; for a shell, `[sh, -c, \"...\"]`";
        match &self.value {
            Value::List(words) if words.first().is_some_and(|program| !program.is("")) => words
                .iter()
                .map(|word| word.text().map(String::from))
                .collect(),
            _ => Err(self.expected("a command", help)),
        }
    }

    /// The value's index in `known`, or an error with a suggestion.
    pub fn choice<S: AsRef<str>>(&self, what: &str, known: &[S]) -> Parsed<usize> {
        let text = self.text()?;
        let index = known.iter().position(|word| word.as_ref() == text);
        index.ok_or_else(|| self.fault(format!("unknown {what} `{text}`"), suggest(text, known)))
    }

    /// A list item of the form `word` or `word: argument`.
    pub fn tagged<C: grammar::Choice>(&self) -> Parsed<(C, Node)> {
        let (index, argument) =
            self.tagged_with(C::RECORD.name, &grammar::names(C::RECORD.keys))?;
        Ok((C::ALL[index], argument))
    }

    /// As [`Self::tagged`], with the word's position among `known`.
    pub fn tagged_with(&self, what: &str, known: &[&str]) -> Parsed<(usize, Node)> {
        let (word, argument) = match &self.value {
            Value::Text(_) => (
                self,
                Node {
                    offset: self.offset,
                    value: Value::Empty,
                },
            ),
            Value::Map(entries) if entries.len() == 1 => (&entries[0].0, entries[0].1.clone()),
            Value::Map(entries) if entries.len() > 1 => {
                let help = format!("start each {what} with `- `, and indent its options under it");
                return Err(entries[1]
                    .0
                    .fault(format!("a {what} has only one key"), help));
            }
            _ => return Err(self.expected(&format!("a {what}"), suggest("?", known))),
        };
        Ok((word.choice(what, known)?, argument))
    }

    /// A mapping with no keys but the record's.
    pub fn fields(&self, record: &Record) -> Parsed<Fields<'_>> {
        let (owner, known) = (record.name, &grammar::names(record.keys));
        let entries = self.entries().map_err(|_| {
            let help = format!(
                "`{owner}` takes `{{key: value}}` with the keys `{}`",
                known.join("`, `")
            );
            self.expected("a mapping", help)
        })?;
        for (key, _) in entries {
            key.choice("key", known)?;
        }
        Ok(Fields {
            node: self,
            owner,
            entries,
        })
    }
}

pub struct Fields<'a> {
    node: &'a Node,
    owner: &'static str,
    entries: &'a [(Node, Node)],
}

impl<'a> Fields<'a> {
    pub fn get(&self, key: &str) -> Option<&'a Node> {
        self.entries
            .iter()
            .find(|(name, _)| name.is(key))
            .map(|(_, value)| value)
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&'a Node) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub fn required(&self, key: &str) -> Parsed<&'a Node> {
        self.get(key)
            .ok_or_else(|| self.missing(&format!("`{key}`")))
    }

    pub fn missing(&self, what: &str) -> Fault {
        self.node.fault(
            format!("`{}` needs {what}", self.owner),
            format!("add {what}"),
        )
    }
}
