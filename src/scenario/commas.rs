//! Inside brackets YAML splits `1,024 MiB` at its comma. This puts such a number together again.

use super::node::{Node, Value};

/// Appends `next` if both are parts of a number, and nothing but a comma stood between them.
fn extend(number: &mut Node, next: &Node, source: &str) -> bool {
    let (Value::Text(start), Value::Text(rest)) = (&mut number.value, &next.value) else {
        return false;
    };
    let comma = number.offset + start.len();
    let is_split = next.offset == comma + 1
        && source.as_bytes().get(comma) == Some(&b',')
        && start.len() < 32
        && start.chars().all(|c| c.is_ascii_digit() || c == ',')
        && rest.starts_with(|c: char| c.is_ascii_digit());
    if is_split {
        *start += &format!(",{rest}");
    }
    is_split
}

/// A list may well be `[0,1]`, so only a matrix's are mended, and only where a unit follows.
pub fn rejoin(node: &mut Node, source: &str, in_matrix: bool) {
    match &mut node.value {
        Value::Map(entries) => {
            entries.dedup_by(|(key, value), (_, before)| {
                matches!(value.value, Value::Empty) && extend(before, key, source)
            });
            for (key, value) in entries {
                rejoin(value, source, in_matrix || key.is("matrix"));
            }
        }
        Value::List(items) => {
            let has_unit = |item: &Node| item.text().is_ok_and(|text| text.ends_with(['B', 'b']));
            items.dedup_by(|item, before| {
                in_matrix && has_unit(item) && extend(before, item, source)
            });
            items
                .iter_mut()
                .for_each(|item| rejoin(item, source, in_matrix));
        }
        Value::Text(_) | Value::Empty => {}
    }
}
