//! Spans: named stretches of a run.

use serde::{Deserialize, Serialize};

const LONGEST_NAME: usize = 1000;
/// Each open span costs time whenever another begins or ends.
pub const MOST_OPEN: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edge {
    Begin,
    End,
}

/// A line on the mark socket that begins or ends a span.
pub fn parse(line: &str) -> Option<(Edge, &str)> {
    match line.split_once(' ')? {
        ("begin", name) => Some((Edge::Begin, name.trim_start())),
        ("end", name) => Some((Edge::End, name.trim_start())),
        _ => None,
    }
}

pub fn name_problem(name: &str) -> Option<&'static str> {
    (name.is_empty() || name.len() > LONGEST_NAME || name.contains(char::is_control))
        .then_some("name a span with up to 1,000 bytes of printable text")
}

/// A `*` in the pattern matches anything.
pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name
        .strip_prefix(first)
        .and_then(|name| name.strip_suffix(last));
    between.is_some_and(|between| {
        middle
            .split('*')
            .try_fold(between, |left, part| Some(left.split_once(part)?.1))
            .is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_matches_anything_and_nothing_else_is_special() {
        for (pattern, name, is_a_match) in [
            ("*", "é", true),
            ("step *", "step 1", true),
            ("a*b*c", "abbc", true),
            ("a*a", "a", false),
            ("a*c*b*", "abc", false),
            ("t[1]", "t[1]", true),
            ("eval", "eval 2", false),
        ] {
            assert_eq!(matches(pattern, name), is_a_match, "{pattern} {name}");
        }
    }
}
