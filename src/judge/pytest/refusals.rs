//! The post-mortem of a test that failed after it had run out of memory.

use super::Gate;
use crate::{
    judge::{Finding, Kind, shortage},
    ledger::Ledger,
    model::{
        ProcessId,
        pytest::{self, TestEnding, TestUsage},
    },
};

impl Gate {
    pub fn note_refusal(&mut self, process: Option<ProcessId>) {
        self.refused.extend(process);
    }

    /// Must be asked whenever a test ends, so that its refusals are not taken for the next one's.
    pub fn post_mortem(&mut self, usage: &TestUsage, ledger: &Ledger) -> Option<Finding> {
        // pytest shows a fixture's failure as that of the test which needed it.
        if pytest::is_shared(&usage.id.name) && usage.id.name != pytest::IMPORT {
            return None;
        }
        let is_own = |&id: &ProcessId| ledger.descends_from(id, usage.process);
        let refused = Vec::from_iter(self.refused.extract_if(.., is_own).map(Some));
        if usage.ending != TestEnding::Failed || refused.is_empty() {
            return None;
        }
        let so_far = ledger.clone().finish();
        // The fixtures that are torn down after an error may well get memory again.
        let shortage = so_far.shortages.latest.iter().rfind(|it| {
            refused.contains(&it.refusal.process) && (it.was_raised || !it.is_recovered)
        })?;
        let failure = "failed after a refused request";
        // Whether the test has failed is for pytest to say.
        Some(Finding {
            kind: Kind::Remark,
            ..shortage::post_mortem(failure, shortage, &self.scenario, &so_far)
        })
    }
}
