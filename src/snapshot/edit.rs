//! The lines that a run changed, and how they go into a snapshot that others have changed since.

use std::collections::BTreeMap;

/// A snapshot as text.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Lines {
    /// By what each is about, such as a test or `peak device 0 live`.
    pub by_name: BTreeMap<String, String>,
    /// The names in the order of the file. Empty for a file that is sorted by name.
    pub order: Vec<String>,
}

/// By name, the line that is replaced. `None` where one is added.
pub type Replaced = BTreeMap<String, Option<String>>;

#[derive(Debug, Clone, Default)]
pub struct Edit {
    /// Has the new text of each line in `replaced`, unless that line is removed.
    pub proposed: Lines,
    pub replaced: Replaced,
}

impl Lines {
    pub fn get(&self, name: &str) -> Option<&String> {
        self.by_name.get(name)
    }

    fn set(&mut self, name: &str, text: Option<&String>) {
        match text {
            Some(text) => self.by_name.insert(name.to_owned(), text.clone()),
            None => self.by_name.remove(name),
        };
    }

    /// A name that `order` lacks stays behind the one that it follows now.
    fn reorder(&mut self, mut order: Vec<String>) {
        let mut next = 0;
        for name in &self.order {
            if let Some(place) = order.iter().position(|it| it == name) {
                next = place;
            } else {
                order.insert(next, name.clone());
            }
            next += 1;
        }
        self.order = order;
    }
}

impl Edit {
    pub fn between(before: &Lines, proposed: Lines) -> Self {
        let names = before.by_name.keys().chain(proposed.by_name.keys());
        let replaced = names
            .filter(|name| before.get(name) != proposed.get(name))
            .map(|name| (name.clone(), before.get(name).cloned()))
            .collect();
        Self { proposed, replaced }
    }

    pub fn is_empty(&self) -> bool {
        self.replaced.is_empty()
    }

    /// A line as the run found it.
    pub fn before(&self, name: &str) -> Option<&String> {
        self.replaced
            .get(name)
            .map_or(self.proposed.get(name), Option::as_ref)
    }

    /// Returns the names of the lines that someone else has changed in another way. Those stay as they are.
    pub fn apply_to(&self, lines: &mut Lines) -> Vec<String> {
        let mut conflicts = Vec::new();
        for (name, before) in &self.replaced {
            let (present, proposed) = (lines.get(name), self.proposed.get(name));
            if present == before.as_ref() {
                lines.set(name, proposed);
            } else if present != proposed {
                conflicts.push(name.clone());
            }
        }
        lines.reorder(self.proposed.order.clone());
        conflicts
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_map, prelude::*};

    use super::*;
    use crate::model::seeded;

    fn lines() -> impl Strategy<Value = Lines> {
        btree_map("[a-d]", "[1-3]", 0..5).prop_map(|by_name| Lines {
            by_name,
            order: Vec::new(),
        })
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn no_change_of_either_side_is_lost_unreported(base in lines(), ours in lines(), theirs in lines()) {
            let mut merged = theirs.clone();
            let conflicts = Edit::between(&base, ours.clone()).apply_to(&mut merged);
            for name in ["a", "b", "c", "d"] {
                let [base, ours, theirs, merged] = [&base, &ours, &theirs, &merged].map(|it| it.get(name));
                assert_eq!(merged, if theirs == base { ours } else { theirs });
                let is_conflict = ours != base && theirs != base && ours != theirs;
                assert_eq!(conflicts.iter().any(|it| it == name), is_conflict);
            }
        }
    }
}
