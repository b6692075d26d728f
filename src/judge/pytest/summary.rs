//! What is worth saying at the end of a pytest run.

use std::collections::BTreeSet;

use super::{Gate, Reference};
use crate::model::{pytest::TestId, text};

#[derive(Default)]
pub struct Tally {
    pub new: BTreeSet<TestId>,
    /// Those that left memory which the snapshots have under another test.
    pub first_users: BTreeSet<TestId>,
    /// Those with a line that failed or were skipped.
    pub unmeasured: usize,
    pub fallen: usize,
}

impl Gate {
    pub fn notes(&self) -> Vec<String> {
        let Tally {
            new,
            first_users,
            unmeasured,
            fallen,
        } = &self.tally;
        let (mut notes, reference) = (Vec::new(), self.then());
        let mut note = |count: usize, what: String| {
            notes.extend(
                (count > 0).then(|| format!("{} {what}", text::count(count as u64, "test"))),
            )
        };
        let example = |id: Option<&TestId>| {
            id.map_or(String::new(), |id| text::clipped(&id.to_string(), 100))
        };
        note(
            *unmeasured,
            "with recorded figures failed or did not run, and so went unmeasured".to_owned(),
        );
        note(
            first_users.len(),
            format!(
                "kept memory that another test did {reference}, which is taken for a first use: {}",
                example(first_users.first())
            ),
        );
        if self.reference != Reference::Update {
            note(
                new.len(),
                format!(
                    "had no figures {reference}, and so no bounds: {}",
                    example(new.first())
                ),
            );
        }
        if let Reference::Snapshots { .. } = self.reference {
            note(
                self.collected
                    .keys()
                    .map(|file| self.vanished(file).len())
                    .sum(),
                "that the snapshots name could not be found".to_owned(),
            );
            note(
                *fallen,
                "held less than recorded; `--vramgate-update` keeps the gain".to_owned(),
            );
        }
        if self
            .results
            .iter()
            .all(|result| result.devices.as_ref().is_none_or(Vec::is_empty))
        {
            notes.push("no test was seen to use a GPU".to_owned());
        }
        notes
    }
}
