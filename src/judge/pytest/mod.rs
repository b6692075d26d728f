//! Judges each test of a pytest run as it ends, and works out the snapshots that the run would leave.

mod compare;
mod first_use;
mod line;
mod summary;

use std::collections::{BTreeMap, BTreeSet};

use compare::Comparison;
use first_use::FirstUses;
use line::on;
pub use line::{TestLine, TestLines};

use super::{Finding, Verdict, gaps, opaque};
use crate::{
    model::{
        CheckKind, Gap, Site, SiteKey,
        pytest::{self, TestDevice, TestEnding, TestId, TestUsage},
        text::{self, MIB},
    },
    native::wire::Allocator,
    scenario::Scenario,
};

/// What the tests are held to.
#[derive(Debug, Clone, PartialEq)]
pub enum Reference {
    Snapshots {
        strict: bool,
    },
    /// The snapshots, and whatever differs from them replaces them.
    Update,
    /// A run of this revision.
    Revision(String),
}

/// By module. An error says why its snapshot cannot be read.
pub type RecordedTests = BTreeMap<String, Result<TestLines, Finding>>;

#[derive(Debug, Clone)]
pub struct TestResult {
    pub id: TestId,
    pub verdict: Verdict,
    /// The devices that it used. `None` if it was not judged.
    pub devices: Option<Vec<TestDevice>>,
}

/// Memory that a test was excused for: its process, device and family of lines.
type Excuse = (usize, usize, SiteKey);

pub struct Gate {
    scenario: Scenario,
    reference: Reference,
    recorded: RecordedTests,
    first_uses: FirstUses,
    /// The devices that any recorded test uses.
    in_use: BTreeSet<usize>,
    /// The lines that this run would add or change.
    proposed: BTreeMap<TestId, TestLine>,
    collected: BTreeMap<String, BTreeSet<String>>,
    /// What each test would have failed with, had it not been excused.
    excused: BTreeMap<Excuse, Vec<(TestId, Vec<Finding>)>>,
    /// Failures that are not those of the test which is ending.
    late: BTreeMap<TestId, Vec<Finding>>,
    tally: summary::Tally,
    pub results: Vec<TestResult>,
}

impl Gate {
    pub fn new(scenario: &Scenario, reference: Reference, recorded: RecordedTests) -> Self {
        let (mut first_uses, mut in_use) = (FirstUses::default(), BTreeSet::new());
        for (file, lines) in &recorded {
            for (name, line) in lines.iter().flatten() {
                first_uses.add(
                    TestId {
                        file: file.clone(),
                        name: name.clone(),
                    },
                    line,
                );
                in_use.extend((0..scenario.devices).filter(|&device| line.uses(device)));
            }
        }
        let (proposed, collected, excused, late, tally, results) = Default::default();
        Self {
            scenario: scenario.clone(),
            reference,
            recorded,
            first_uses,
            in_use,
            proposed,
            collected,
            excused,
            late,
            tally,
            results,
        }
    }

    pub fn collected(&mut self, file: &str, names: &[String]) {
        self.collected
            .entry(file.to_owned())
            .or_default()
            .extend(names.iter().cloned());
    }

    fn line(&self, id: &TestId) -> Option<&TestLine> {
        self.recorded.get(&id.file)?.as_ref().ok()?.get(&id.name)
    }

    /// Why the test fails. A fixture's findings wait for the end, so that no test is blamed for them.
    pub fn ended(&mut self, usage: &TestUsage, sites: &[Site]) -> Vec<Finding> {
        let (id, is_judged) = (&usage.id, usage.ending == TestEnding::Passed);
        let findings = if is_judged {
            self.judge(usage, sites)
        } else {
            Vec::new()
        };
        self.tally.unmeasured += usize::from(
            matches!(usage.ending, TestEnding::Failed | TestEnding::Skipped)
                && self.line(id).is_some(),
        );
        let is_shared = pytest::is_shared(&id.name);
        if !is_shared || is_judged && !usage.devices.is_empty() {
            let verdict = if is_judged {
                Verdict::of(&findings)
            } else {
                Verdict::Skipped
            };
            let devices = usage.devices.iter().map(|on| TestDevice {
                lines: Vec::new(),
                ..on.clone()
            });
            self.results.push(TestResult {
                id: id.clone(),
                verdict,
                devices: is_judged.then(|| devices.collect()),
            });
        }
        if is_shared && !findings.is_empty() {
            self.late.entry(id.clone()).or_insert(findings);
            return Vec::new();
        }
        findings
    }

    fn judge(&mut self, usage: &TestUsage, sites: &[Site]) -> Vec<Finding> {
        let id = &usage.id;
        if let Some(Err(damage)) = self.recorded.get(&id.file) {
            return vec![damage.clone()];
        } else if let Some(allocator) = usage.opaque {
            return vec![cannot_see_into(allocator)];
        }
        let (recorded, measured) = (
            self.line(id).cloned(),
            TestLine::of(usage, self.scenario.devices, sites, |device| {
                self.in_use.contains(&device)
            }),
        );
        let (mut over_limits, mut changes, mut takes_its_own) = (Vec::new(), Vec::new(), false);
        let (reference, then, tolerance) =
            (self.reference_name(), self.then(), self.scenario.tolerance);
        for on in &usage.devices {
            let leftovers = self.first_uses.weigh(id, on, sites, tolerance);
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
            let comparison = against(leftovers.iter().map(|leftover| leftover.excused).sum());
            over_limits.extend(comparison.with_limits());
            changes.extend(
                recorded
                    .iter()
                    .flat_map(|line| comparison.with_line(line, is_in_use)),
            );
            takes_its_own |= comparison.peak() > 0 || measured.contexts[on.device] > 0;
            for leftover in leftovers {
                let excused = self
                    .excused
                    .entry((usage.process, on.device, leftover.family))
                    .or_default();
                if leftover.is_too_much {
                    self.late.extend(excused.drain(..));
                } else if leftover.excused > tolerance.absolute
                    && self.reference != Reference::Update
                {
                    excused.push((
                        id.clone(),
                        against(0)
                            .with_line(recorded.as_ref().unwrap_or(&TestLine::default()), true),
                    ));
                    self.tally.first_users.insert(id.clone(), measured.clone());
                }
            }
        }
        match &recorded {
            None if takes_its_own => changes.extend(self.new_test(id)),
            Some(line)
                if measured.is_empty() && !line.is_empty() && self.must_use_a_gpu(line, usage) =>
            {
                let message = format!(
                    "takes no GPU memory, where it took {} {}",
                    text::size(line.peak.iter().sum::<u64>() * MIB),
                    self.then()
                );
                changes.push(Finding::unmeasured(
                    CheckKind::Snapshot,
                    message,
                    "see whether it has fallen back on the CPU",
                ));
            }
            _ => {}
        }
        let has_fallen = recorded
            .as_ref()
            .is_some_and(|line| self.has_fallen(line, &measured));
        self.tally.fallen +=
            usize::from(has_fallen && changes.is_empty() && self.reference != Reference::Update);
        let is_new = recorded.is_none() && takes_its_own;
        if is_new || !changes.is_empty() || has_fallen && self.reference == Reference::Update {
            self.propose(id, measured);
        }
        if self.reference != Reference::Update {
            over_limits.extend(changes.into_iter().map(|finding| self.with_remedy(finding)));
        }
        over_limits
    }

    /// A fixture may be set up several times, and its line must hold for each.
    fn propose(&mut self, id: &TestId, line: TestLine) {
        let size = |line: &TestLine| line.peak.iter().sum::<u64>();
        if self
            .proposed
            .get(id)
            .is_none_or(|earlier| size(&line) > size(earlier))
        {
            self.proposed.insert(id.clone(), line);
        }
    }

    fn new_test(&mut self, id: &TestId) -> Option<Finding> {
        self.tally.new.insert(id.clone());
        let finding = Finding::violation(
            CheckKind::Snapshot,
            "uses a GPU, and has no line in the snapshots",
            "",
        );
        (self.reference == Reference::Snapshots { strict: true }).then_some(finding)
    }

    /// False where all that it took may be a first use, which an earlier test has made instead.
    fn must_use_a_gpu(&self, line: &TestLine, usage: &TestUsage) -> bool {
        let is_more_than_first_use = |device| {
            on(&line.peak, device).saturating_sub(on(&line.leak, device)) * MIB
                > self.scenario.tolerance.absolute
        };
        !usage.had_a_context && usage.devices.is_empty()
            || (0..self.scenario.devices).any(is_more_than_first_use)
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

    fn reference_name(&self) -> String {
        match &self.reference {
            Reference::Revision(revision) => format!("at {revision}"),
            Reference::Snapshots { .. } | Reference::Update => "recorded".to_owned(),
        }
    }

    /// `when recorded`, or `at main`.
    fn then(&self) -> String {
        match &self.reference {
            Reference::Revision(_) => self.reference_name(),
            Reference::Snapshots { .. } | Reference::Update => "when recorded".to_owned(),
        }
    }

    fn with_remedy(&self, mut finding: Finding) -> Finding {
        if let Reference::Snapshots { .. } = self.reference {
            let remedy = "if the change is intended, run `vramgate accept`, or pytest with `--vramgate-update`";
            finding.add_help(remedy);
        }
        finding
    }

    /// The recorded names that a file no longer has.
    fn vanished(&self, file: &str) -> Vec<&String> {
        let (Some(Ok(lines)), Some(collected)) =
            (self.recorded.get(file), self.collected.get(file))
        else {
            return Vec::new();
        };
        lines
            .keys()
            .filter(|name| !pytest::is_shared(name) && !collected.contains(*name))
            .collect()
    }

    /// The failures that belong to no test that was running at the time.
    pub fn finish(&mut self, gaps: &[Gap], sites: &[Site]) -> BTreeMap<TestId, Vec<Finding>> {
        let mut failures = BTreeMap::new();
        for (id, findings) in std::mem::take(&mut self.late)
            .into_iter()
            .filter(|(_, findings)| !findings.is_empty())
        {
            let findings = match self.tally.first_users.remove(&id) {
                Some(line) => {
                    self.propose(&id, line);
                    findings
                        .into_iter()
                        .map(|finding| self.with_remedy(finding))
                        .collect()
                }
                None => findings,
            };
            self.results
                .iter_mut()
                .filter(|result| result.id == id)
                .for_each(|result| result.verdict = Verdict::of(&findings));
            failures.insert(id, findings);
        }
        for file in self
            .collected
            .keys()
            .filter(|_| self.reference == Reference::Snapshots { strict: true })
        {
            if let names @ [_, ..] = &self.vanished(file)[..] {
                let message = format!(
                    "the snapshots have lines for tests that are gone: {}",
                    text::clipped(&text::join(names, ", "), 200)
                );
                let id = TestId {
                    file: file.clone(),
                    name: "(removed tests)".to_owned(),
                };
                failures.insert(
                    id,
                    vec![self.with_remedy(Finding::violation(CheckKind::Snapshot, message, ""))],
                );
            }
        }
        if !gaps.is_empty() {
            failures.insert(
                TestId::of_the_run(CheckKind::Measurement),
                gaps.iter()
                    .map(|gap| gaps::explain(gap, &self.scenario, sites))
                    .collect(),
            );
        }
        failures
    }

    /// Every test that passed, for another revision to be held to. Unlike a snapshot, this has those
    /// that use no GPU too.
    pub fn into_lines(self) -> RecordedTests {
        let passed = self
            .results
            .into_iter()
            .filter(|result| result.verdict == Verdict::Passed);
        let mut files = BTreeMap::<_, TestLines>::new();
        for (id, line) in passed
            .map(|result| (result.id, TestLine::default()))
            .chain(self.proposed)
        {
            files.entry(id.file).or_default().insert(id.name, line);
        }
        files
            .into_iter()
            .map(|(file, lines)| (file, Ok(lines)))
            .collect()
    }

    /// What the snapshot of each module that took part would hold, or `None` if it would stay as it is.
    pub fn proposals(&self) -> BTreeMap<String, Option<TestLines>> {
        let ran = self
            .results
            .iter()
            .map(|result| &result.id)
            .chain(self.proposed.keys())
            .map(|id| &id.file);
        let mut proposals = BTreeMap::new();
        for file in BTreeSet::from_iter(ran.chain(self.collected.keys())) {
            let Ok(recorded) = self
                .recorded
                .get(file)
                .cloned()
                .unwrap_or(Ok(TestLines::new()))
            else {
                continue;
            };
            let mut lines = recorded.clone();
            let own = self
                .proposed
                .range(
                    TestId {
                        file: file.clone(),
                        name: String::new(),
                    }..,
                )
                .take_while(|(id, _)| id.file == *file);
            lines.extend(own.map(|(id, line)| (id.name.clone(), line.clone())));
            self.vanished(file)
                .into_iter()
                .for_each(|name| drop(lines.remove(name)));
            lines.retain(|_, line| !line.is_empty());
            proposals.insert(file.clone(), (lines != recorded).then_some(lines));
        }
        proposals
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
