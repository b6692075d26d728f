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
        && start.len() + rest.len() < 64
        && start.chars().all(|c| c.is_ascii_digit() || c == ',')
        && rest.starts_with(|c: char| c.is_ascii_digit());
    if is_split {
        *start += &format!(",{rest}");
    }
    is_split
}

/// True if a list item looks like the tail of a split number: it has a unit, or a leading zero that
/// a separate number would not have. `rejoin` asks only under `matrix` and `shape`, since other
/// lists may well be `[0,1]` or a command.
fn is_number_tail(item: &Node) -> bool {
    item.text().is_ok_and(|text| {
        text.ends_with(['B', 'b'])
            || text.starts_with('0') && text[1..].starts_with(|c: char| c.is_ascii_digit())
    })
}

pub fn rejoin(node: &mut Node, source: &str, holds_amounts: bool) {
    match &mut node.value {
        Value::Map(entries) => {
            entries.dedup_by(|(key, value), (_, before)| {
                matches!(value.value, Value::Empty) && extend(before, key, source)
            });
            for (key, value) in entries {
                rejoin(
                    value,
                    source,
                    holds_amounts || key.is("matrix") || key.is("shape"),
                );
            }
        }
        Value::List(items) => {
            // Work backwards, because the unit that shows a split is in the number's last part.
            let mut joined = Vec::<Node>::new();
            for mut item in items.drain(..).rev() {
                joined.pop_if(|next| {
                    holds_amounts && is_number_tail(next) && extend(&mut item, next, source)
                });
                rejoin(&mut item, source, holds_amounts);
                joined.push(item);
            }
            items.extend(joined.into_iter().rev());
        }
        Value::Text(_) | Value::Empty => {}
    }
}
