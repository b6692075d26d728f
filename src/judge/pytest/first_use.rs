//! Memory that is made on first use and then kept: a cached model, or the gradients of a shared one.
//!
//! The snapshots have it under the test that came first when they were recorded. In another order
//! another test leaves it behind, and must not be blamed. So a test may leave what another is recorded
//! to leave at the same code, as long as its process keeps no more there than the whole suite does.

use std::collections::BTreeMap;

use super::line::{TestLine, key_of};
use crate::{
    model::{
        Site, SiteKey,
        pytest::{TestDevice, TestId, TestLineUsage},
    },
    scenario::Tolerance,
};

/// What each test is recorded to leave, by family of lines.
#[derive(Default)]
pub struct FirstUses(BTreeMap<SiteKey, Vec<(TestId, TestLine)>>);

/// What a test has left on a device at one family of lines.
pub struct Leftover {
    pub family: SiteKey,
    /// The part of it that is another test's.
    pub excused: u64,
    /// Its process now keeps more there than the whole suite is recorded to.
    pub is_too_much: bool,
}

impl FirstUses {
    pub fn add(&mut self, id: TestId, line: &TestLine) {
        for site in &line.left {
            let keepers = self.0.entry(site.key.family()).or_default();
            if keepers.last().is_none_or(|(last, _)| *last != id) {
                keepers.push((id.clone(), line.clone()));
            }
        }
    }

    pub fn weigh(
        &self,
        id: &TestId,
        on: &TestDevice,
        sites: &[Site],
        tolerance: Tolerance,
    ) -> Vec<Leftover> {
        let mut families = BTreeMap::<_, Vec<_>>::new();
        for line in on.lines.iter().filter(|line| line.left > 0) {
            let key = key_of(line, sites);
            families.entry(key.family()).or_default().push((key, line));
        }
        let weigh = |(family, lines): (SiteKey, Vec<(SiteKey, &TestLineUsage)>)| {
            let keepers = self.0.get(&family)?;
            let in_family = |line: &TestLine| line.leaves(on.device, |key| key.family() == family);
            let others = || {
                keepers
                    .iter()
                    .filter(|(other, _)| other != id)
                    .map(|(_, line)| line)
            };
            let by_others: u64 = others().map(in_family).sum();
            let by_all: u64 = keepers.iter().map(|(_, line)| in_family(line)).sum();
            let left: u64 = lines.iter().map(|(_, line)| line.left).sum();
            let excess = left.saturating_sub(by_all - by_others);
            let at_these_lines: u64 = others()
                .map(|line| line.leaves(on.device, |key| lines.iter().any(|(ours, _)| ours == key)))
                .sum();
            // Lines that share only their phase must also agree in size.
            let is_as_large = |line| in_family(line).abs_diff(excess) <= tolerance.slack(excess);
            let is_anothers = at_these_lines > 0 && excess <= tolerance.allowed(at_these_lines)
                || others().any(is_as_large);
            let is_too_much = lines[0].1.left_earlier + left > tolerance.allowed(by_all);
            Some(Leftover {
                excused: if is_anothers && !is_too_much {
                    excess
                } else {
                    0
                },
                is_too_much,
                family,
            })
        };
        families.into_iter().filter_map(weigh).collect()
    }
}
