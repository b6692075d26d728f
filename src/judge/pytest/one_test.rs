//! Judges a test that pytest has passed, on all its devices.

use super::{
    Excuse, Gate, Reference,
    compare::Comparison,
    first_use::{Excused, Leftover},
    line::{TestLine, on},
};
use crate::{
    judge::{Finding, opaque},
    model::{
        CheckKind, Site,
        pytest::{self, TestId, TestUsage},
        text::{self, MIB},
    },
    native::wire::Allocator,
};

impl Gate {
    pub(super) fn judge(&mut self, usage: &TestUsage, sites: &[Site]) -> Vec<Finding> {
        let id = &usage.id;
        if let Some(Err(damage)) = self.recorded.get(&id.file) {
            return vec![damage.clone()];
        } else if let Some(allocator) = usage.opaque {
            return vec![cannot_see_into(allocator)];
        }
        let recorded = self.line(id).cloned();
        let measured = TestLine::of(usage, self.scenario.devices, sites, |device| {
            self.in_use.contains(&device)
        });
        let (mut over_limits, mut changes, mut takes_its_own) = (Vec::new(), Vec::new(), false);
        let (reference, then, tolerance) =
            (self.reference_name(), self.then(), self.scenario.tolerance);
        let own_line = recorded.clone().unwrap_or_default();
        for on in &usage.devices {
            let leftovers = self
                .first_uses
                .weigh(usage, &own_line, on, sites, tolerance);
            let is_in_use = self.in_use.contains(&on.device);
            let against = |excused| Comparison {
                usage,
                on,
                sites,
                tolerance,
                excused,
                reference: &reference,
                then: &then,
            };
            let comparison = against(Excused::for_all(&leftovers));
            over_limits.extend(comparison.with_limits());
            changes.extend(
                recorded
                    .iter()
                    .flat_map(|line| comparison.with_line(line, is_in_use)),
            );
            takes_its_own |= comparison.takes_its_own()
                || measured.contexts[on.device] > comparison.excused.contexts;
            let unexcused = match comparison.excused.matters(tolerance) {
                true => against(Excused::default()).with_line(&own_line, true),
                false => Vec::new(),
            };
            for leftover in leftovers {
                self.keep_track(usage, on.device, leftover, &unexcused);
            }
        }
        // Such a test looks lighter than its line, and has gained nothing.
        let was_relieved = self.first_uses.was_made_for(usage);
        match &recorded {
            None if takes_its_own => changes.extend(self.new_test(id)),
            Some(line)
                if measured.is_empty() && !was_relieved && self.must_use_a_gpu(line, usage) =>
            {
                let message = format!(
                    "takes no GPU memory, where it took {} {then}",
                    text::size(line.peak.iter().sum::<u64>() * MIB),
                );
                changes.push(Finding::unmeasured(
                    CheckKind::Snapshot,
                    message,
                    "see whether it has fallen back on the CPU",
                ));
            }
            _ => {}
        }
        let is_new = recorded.is_none() && takes_its_own;
        let has_fallen = !was_relieved && self.has_fallen(&own_line, &measured);
        if is_new || !changes.is_empty() || has_fallen && self.reference == Reference::Update {
            self.changed.insert(id.clone());
        }
        let size = |line: &TestLine| line.peak.iter().sum::<u64>();
        if self
            .measured
            .get(id)
            .is_none_or(|earlier| size(&measured) > size(earlier))
        {
            self.measured.insert(id.clone(), measured);
        }
        if self.reference != Reference::Update {
            self.tally.fallen += usize::from(has_fallen && changes.is_empty());
            over_limits.extend(changes.into_iter().map(|finding| self.with_remedy(finding)));
        }
        over_limits
    }

    /// An excuse holds only until the process keeps more than the whole suite is recorded to.
    fn keep_track(
        &mut self,
        usage: &TestUsage,
        device: usize,
        leftover: Leftover,
        unexcused: &[Finding],
    ) {
        let excuses = self
            .excuses
            .entry((usage.process, device, leftover.first_use))
            .or_default();
        if leftover.is_too_much {
            for Excuse { test, findings, .. } in std::mem::take(excuses) {
                self.tally.first_users.remove(&test);
                self.changed.insert(test.clone());
                if self.reference != Reference::Update {
                    let findings = findings
                        .into_iter()
                        .map(|finding| self.with_remedy(finding))
                        .collect();
                    self.late.insert(test, findings);
                }
            }
        } else if !leftover.keepers.is_empty() && !unexcused.is_empty() {
            excuses.push(Excuse {
                test: usage.id.clone(),
                keepers: leftover.keepers,
                findings: unexcused.to_vec(),
            });
            self.tally.first_users.insert(usage.id.clone());
        }
    }

    fn new_test(&mut self, id: &TestId) -> Option<Finding> {
        if let Some(finding) = self.not_measured_at_the_base(id) {
            return Some(finding);
        }
        self.tally.new.insert(id.clone());
        let finding = Finding::violation(
            CheckKind::Snapshot,
            "uses a GPU, and has no line in the snapshots",
            "",
        );
        (self.reference == Reference::Snapshots { strict: true }).then_some(finding)
    }

    /// False where all that it took may be a first use, which an earlier test has made instead. An
    /// import that takes nothing any more is a gain.
    fn must_use_a_gpu(&self, line: &TestLine, usage: &TestUsage) -> bool {
        let is_more_than_first_use = |device| {
            on(&line.peak, device).saturating_sub(on(&line.leak, device)) * MIB
                > self.scenario.tolerance.absolute
        };
        !line.is_empty()
            && usage.id.name != pytest::IMPORT
            && (!usage.had_a_context && usage.devices.is_empty()
                || (0..self.scenario.devices).any(is_more_than_first_use))
    }

    fn has_fallen(&self, line: &TestLine, measured: &TestLine) -> bool {
        let is_lower = |then: &[u64], now: &[u64], device| {
            self.scenario.tolerance.allowed(on(now, device) * MIB) < on(then, device) * MIB
        };
        (0..self.scenario.devices).any(|device| {
            is_lower(&line.peak, &measured.peak, device)
                || is_lower(&line.leak, &measured.leak, device)
        })
    }
}

fn cannot_see_into(allocator: Allocator) -> Finding {
    let remedy = match allocator {
        Allocator::Jax => "set XLA_PYTHON_CLIENT_ALLOCATOR=platform",
        Allocator::Cupy => "call `cupy.cuda.set_allocator(cupy.cuda.MemoryAsyncPool().malloc)`",
        Allocator::TensorFlow => "set TF_GPU_ALLOCATOR=cuda_malloc_async",
        _ => "use an allocator that keeps no cache",
    };
    Finding::unmeasured(
        CheckKind::Measurement,
        format!(
            "leaves memory in {} allocator, which vramgate cannot see into. It may be a leak or a cache, and later tests may use it unseen",
            opaque::owner(allocator).unwrap_or("an")
        ),
        format!("{remedy}, or leave such tests out with `@pytest.mark.vramgate(skip=True)`"),
    )
}
