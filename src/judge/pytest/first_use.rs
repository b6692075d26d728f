//! What is made on first use and then kept: a cached model, the gradients of a shared one, or the
//! context of a pool's worker.
//!
//! The snapshots have it under the test that came first when they were recorded, its *keeper*. In another
//! order another test leaves it behind, and must not be blamed. So a test may leave what another is recorded
//! to leave at the same code, as long as its process keeps no more there than the whole suite does.

use std::collections::{BTreeMap, BTreeSet};

use super::line::{self, TestLine, key_of};
use crate::{
    model::{
        Site, SiteKey,
        pytest::{self, TestDevice, TestId, TestLineUsage, TestUsage},
        text::MIB,
    },
    scenario::Tolerance,
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum FirstUse {
    /// At a family of lines.
    Memory(SiteKey),
    Contexts,
}

#[derive(Default)]
pub struct FirstUses {
    keepers: BTreeMap<FirstUse, Vec<(TestId, TestLine)>>,
    /// By process and device, the contexts that tests have opened so far, less those that can be no first use.
    opened: BTreeMap<(usize, usize), u64>,
    /// By process, device and family, the bytes left that can be no first use. The test that left them
    /// answers for them, so they do not count against another test's excuse.
    leaked: BTreeMap<(usize, usize, SiteKey), u64>,
    /// The fixtures and imports that have left their own memory in a process.
    have_left: BTreeSet<(usize, TestId, FirstUse)>,
    /// The keepers whose first use another test has made in a process.
    relieved: BTreeSet<(usize, TestId)>,
}

/// The part of a test's figures that is a keeper's.
#[derive(Default, Clone, Copy)]
pub struct Excused {
    pub kept: u64,
    /// What making it took for a moment, such as a model before it is cast to half precision.
    pub temporary: u64,
    pub contexts: u64,
}

/// What a test has left on a device, of one kind.
pub struct Leftover {
    pub first_use: FirstUse,
    excused: Excused,
    /// Empty if nothing is excused.
    pub keepers: Vec<TestId>,
    /// Its process now keeps more of it than the whole suite is recorded to.
    pub is_too_much: bool,
}

impl Excused {
    pub fn for_all(leftovers: &[Leftover]) -> Self {
        let each = || leftovers.iter().map(|leftover| leftover.excused);
        Self {
            kept: each().map(|part| part.kept).sum(),
            temporary: each().map(|part| part.temporary).max().unwrap_or(0),
            contexts: each().map(|part| part.contexts).sum(),
        }
    }

    pub fn matters(self, tolerance: Tolerance) -> bool {
        self.kept + self.temporary > tolerance.absolute || self.contexts > 0
    }
}

impl FirstUses {
    pub fn add(&mut self, id: TestId, line: &TestLine) {
        let memory = line
            .left
            .iter()
            .map(|site| FirstUse::Memory(site.key.family()));
        let contexts = line
            .contexts
            .iter()
            .any(|&count| count > 0)
            .then_some(FirstUse::Contexts);
        for first_use in BTreeSet::from_iter(memory.chain(contexts)) {
            self.keepers
                .entry(first_use)
                .or_default()
                .push((id.clone(), line.clone()));
        }
    }

    /// True if an earlier test of its process has made a first use that this one is recorded with.
    pub fn was_made_for(&self, usage: &TestUsage) -> bool {
        self.relieved.contains(&(usage.process, usage.id.clone()))
    }

    /// `own` is the test's recorded line.
    pub fn weigh(
        &mut self,
        usage: &TestUsage,
        own: &TestLine,
        on: &TestDevice,
        sites: &[Site],
        tolerance: Tolerance,
    ) -> Vec<Leftover> {
        let lines = Vec::from_iter(on.lines.iter().map(|line| (key_of(line, sites), line)));
        let families = BTreeSet::from_iter(
            lines
                .iter()
                .filter(|(_, line)| line.left > 0)
                .map(|(key, _)| key.family()),
        );
        let memory = families.into_iter().filter_map(|family| {
            self.weigh_memory(usage, own, on.device, &lines, family, tolerance)
        });
        let mut leftovers = Vec::from_iter(memory);
        leftovers.extend(self.weigh_contexts(usage, own, on));
        for leftover in &leftovers {
            self.relieved.extend(
                leftover
                    .keepers
                    .iter()
                    .map(|keeper| (usage.process, keeper.clone())),
            );
            if pytest::is_shared(&usage.id.name) {
                self.have_left.insert((
                    usage.process,
                    usage.id.clone(),
                    leftover.first_use.clone(),
                ));
            }
        }
        leftovers
    }

    fn weigh_memory(
        &mut self,
        usage: &TestUsage,
        own: &TestLine,
        device: usize,
        lines: &[(SiteKey, &TestLineUsage)],
        family: SiteKey,
        tolerance: Tolerance,
    ) -> Option<Leftover> {
        let first_use = FirstUse::Memory(family.clone());
        let keepers = self.keepers.get(&first_use)?;
        let in_family = |line: &TestLine| line.leaves(device, |key| key.family() == family);
        let leaving = Vec::from_iter(
            lines
                .iter()
                .filter(|(key, line)| line.left > 0 && key.family() == family),
        );
        let left: u64 = leaving.iter().map(|(_, line)| line.left).sum();
        let excess = left.saturating_sub(in_family(own));

        // A fixture that has been set up made its own memory, even if it has freed it since.
        let has_made_its_own = |keeper: &TestId| {
            !pytest::is_shared(&usage.id.name)
                && self
                    .have_left
                    .contains(&(usage.process, keeper.clone(), first_use.clone()))
        };
        let others = Vec::from_iter(
            keepers
                .iter()
                .filter(|(id, _)| *id != usage.id && !has_made_its_own(id)),
        );
        let at_these_lines: u64 = others
            .iter()
            .map(|(_, line)| line.leaves(device, |key| leaving.iter().any(|(ours, _)| ours == key)))
            .sum();
        // Lines that share only their phase must also agree in size.
        let is_as_large = |line| in_family(line).abs_diff(excess) <= tolerance.slack(excess);
        // A fixture that keeps memory of its own here may only have grown towards another's size.
        let may_be_a_part = !pytest::is_shared(&usage.id.name) || in_family(own) == 0;
        let is_anothers =
            may_be_a_part && at_these_lines > 0 && excess <= tolerance.allowed(at_these_lines)
                || others.iter().any(|(_, line)| is_as_large(line));

        let leaked = self
            .leaked
            .entry((usage.process, device, family.clone()))
            .or_default();
        if !is_anothers && left > tolerance.allowed(in_family(own)) {
            *leaked += excess;
        }
        let kept = (leaving[0].1.left_earlier + left).saturating_sub(*leaked);
        let by_all: u64 = keepers.iter().map(|(_, line)| in_family(line)).sum();
        let is_too_much = kept > tolerance.allowed(by_all);
        let mut leftover = Leftover {
            first_use: first_use.clone(),
            excused: Excused::default(),
            keepers: Vec::new(),
            is_too_much,
        };
        if is_anothers && !is_too_much && excess > 0 {
            let temporary = |(key, line): &(SiteKey, &TestLineUsage)| {
                // Recorded sizes are rounded.
                let theirs = others
                    .iter()
                    .filter_map(|(_, other)| other.held_at(device, key))
                    .max()?
                    + MIB;
                line.highest
                    .min(theirs)
                    .checked_sub(own.held_at(device, key).unwrap_or(0) + line.left)
            };
            leftover.excused = Excused {
                kept: excess,
                temporary: lines.iter().filter_map(temporary).sum(),
                contexts: 0,
            };
            leftover.keepers = others.iter().map(|(id, _)| id.clone()).collect();
        }
        Some(leftover)
    }

    fn weigh_contexts(
        &mut self,
        usage: &TestUsage,
        own: &TestLine,
        on: &TestDevice,
    ) -> Option<Leftover> {
        let count = Some(on.contexts.len() as u64).filter(|&count| count > 0)?;
        let opened = self.opened.entry((usage.process, on.device)).or_default();
        let recorded = |line: &TestLine| line::on(&line.contexts, on.device);
        let excess = count.saturating_sub(recorded(own));
        *opened += count - excess.saturating_sub(on.lasting_contexts);
        let keepers = self.keepers.get(&FirstUse::Contexts)?;
        let is_too_much = *opened > keepers.iter().map(|(_, line)| recorded(line)).sum();
        let contexts = if is_too_much || excess > on.lasting_contexts {
            0
        } else {
            excess
        };
        let others = keepers
            .iter()
            .filter(|(id, line)| contexts > 0 && *id != usage.id && recorded(line) > 0);
        Some(Leftover {
            first_use: FirstUse::Contexts,
            excused: Excused {
                contexts,
                ..Excused::default()
            },
            keepers: others.map(|(id, _)| id.clone()).collect(),
            is_too_much,
        })
    }
}
