//! Expands `matrix` into one tree for each combination.

use std::collections::HashMap;

use super::{
    error::Parsed,
    node::{Node, Value},
    yaml::NODE_BYTES,
};

const MAX_COMBINATIONS: usize = 1000;
const MAX_SUFFIX_BYTES: usize = 120;
const MAX_VALUE_BYTES: usize = 200;
const MAX_NAMES: usize = 16;
/// The limit on the `estimated_bytes` of all combinations together.
const MAX_TOTAL_BYTES: usize = 64 << 20;

pub struct Variant {
    /// Such as `.size=4MiB`. Empty without a matrix.
    pub suffix: String,
    pub tree: Node,
}

pub fn expand<'a>(
    tree: &'a Node,
    matrix: Option<&'a Node>,
) -> Parsed<impl Iterator<Item = Variant>> {
    let mut combinations: Vec<Vec<(&str, &str)>> = vec![Vec::new()];
    let mut template = tree.clone();
    if let Value::Map(entries) = &mut template.value {
        entries.retain(|(key, _)| !key.is("matrix"));
    }
    let each = estimated_bytes(&template);
    for (key, values) in matrix.map(Node::entries).transpose()?.unwrap_or_default() {
        let name = key.text()?;
        if name.is_empty() || !name.chars().all(is_name_character) {
            return Err(key.fault(
                format!("`{name}` cannot follow a `$`"),
                "use letters, digits and `_`",
            ));
        }
        let values = texts(values)?;
        if values.is_empty() {
            return Err(key.fault(format!("`{name}` has no values"), "list at least one"));
        }
        if combinations.len() * values.len() > MAX_COMBINATIONS {
            let message = format!("the matrix has over {MAX_COMBINATIONS} combinations");
            return Err(key.fault(message, "list fewer values"));
        }
        if combinations[0].len() == MAX_NAMES {
            return Err(key.fault(
                format!("the matrix has over {MAX_NAMES} names"),
                "join some of them",
            ));
        }
        if combinations.len() * values.len() * each > MAX_TOTAL_BYTES {
            return Err(key.fault(
                "the scenario is too large to have this many combinations",
                "list fewer values, or use `repeat`",
            ));
        }
        combinations = combinations
            .iter()
            .flat_map(|earlier| {
                values
                    .iter()
                    .map(|value| [&earlier[..], &[(name, *value)]].concat())
            })
            .collect();
        if combinations
            .iter()
            .any(|values| suffix(values).len() > MAX_SUFFIX_BYTES)
        {
            return Err(key.fault(
                "these values make a name too long for a file",
                "shorten them",
            ));
        }
    }
    Ok(combinations.into_iter().map(move |values| {
        let mut tree = template.clone();
        substitute(&mut tree, &values);
        Variant {
            suffix: suffix(&values),
            tree,
        }
    }))
}

/// A rough upper bound on the memory that a copy of the tree takes, with its variables replaced.
fn estimated_bytes(node: &Node) -> usize {
    NODE_BYTES
        + match &node.value {
            Value::Empty => 0,
            Value::Text(text) => text.len() + text.matches('$').count() * MAX_VALUE_BYTES,
            Value::List(items) => items.iter().map(estimated_bytes).sum(),
            Value::Map(entries) => entries
                .iter()
                .map(|(key, value)| estimated_bytes(key) + estimated_bytes(value))
                .sum(),
        }
}

fn texts(values: &Node) -> Parsed<Vec<&str>> {
    let (mut texts, mut labels) = (Vec::new(), HashMap::new());
    for value in values.list()?.iter().take(MAX_COMBINATIONS + 1) {
        let text = value.text()?;
        if text.len() > MAX_VALUE_BYTES {
            return Err(value.fault("this value makes a name too long for a file", "shorten it"));
        }
        if let Some(earlier) = labels.insert(label(text), text) {
            let message = format!("`{earlier}` and `{text}` would give two tests the same name");
            return Err(value.fault(
                message,
                "remove one, or make them differ in a letter or digit",
            ));
        }
        texts.push(text);
    }
    Ok(texts)
}

fn suffix(values: &[(&str, &str)]) -> String {
    values
        .iter()
        .map(|(name, value)| format!(".{name}={}", label(value)))
        .collect()
}

/// A value as it appears in a test's name, which must also be a valid file name.
fn label(value: &str) -> String {
    let keep = |c: char| {
        if c.is_alphanumeric() || ".-+%".contains(c) {
            c
        } else {
            '_'
        }
    };
    value
        .chars()
        .filter(|c| !c.is_whitespace())
        .map(keep)
        .collect()
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn substitute(node: &mut Node, values: &[(&str, &str)]) {
    match &mut node.value {
        Value::Text(text) => *text = replace(text, values),
        Value::List(items) => items.iter_mut().for_each(|item| substitute(item, values)),
        Value::Map(entries) => entries
            .iter_mut()
            .for_each(|(_, value)| substitute(value, values)),
        Value::Empty => {}
    }
}

/// Replaces `$name` and `${name}` for declared names. Any other `$` may be meant for a shell.
fn replace(text: &str, values: &[(&str, &str)]) -> String {
    let mut pieces = text.split('$');
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let braced = piece
            .strip_prefix('{')
            .and_then(|rest| rest.split_once('}'));
        let bare = piece.split_at(piece.find(|c| !is_name_character(c)).unwrap_or(piece.len()));
        let (name, rest) = braced.unwrap_or(bare);
        match values.iter().find(|(declared, _)| *declared == name) {
            Some((_, value)) => result.extend([value, rest]),
            None => result.extend(["$", piece]),
        }
    }
    result
}
