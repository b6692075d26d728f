//! Baselines: the figures that a scenario's snapshots hold, and how a run compares with them.

mod bounds;
mod crowding;
mod explain;
mod gradients;
pub(super) mod matching;
mod revision;
mod sites;

use std::{fmt::Display, ops::RangeInclusive};

#[cfg(test)]
pub use bounds::bounds;
pub use bounds::{Bound, Fact, Key, Subject, compare, facts};
use bounds::{Change, Comparison};
pub use crowding::rise_beyond_crowding;
pub use explain::{explain, explain_difference};
pub use gradients::Gradients;
pub use revision::hold_to;
pub use sites::{LISTED, NOISE, SiteChange, SiteRecord, storable};

use crate::{
    ledger::Measurement,
    model::{Figure, Problem, RigInfo, RigKind, Window},
    scenario::{Scenario, Tolerance},
};

pub const SNAPSHOTS: &str = "snapshots";
pub const FORMAT_1_FIGURES: [Figure; 5] = [
    Figure::ContextCount,
    Figure::Used,
    Figure::ContextBytes,
    Figure::Allocated,
    Figure::Other,
];

/// Those that do not depend on what kernels and NVIDIA's libraries take.
const SIMULATED_FIGURES: [Figure; 6] = [
    Figure::ContextCount,
    Figure::ContextBytes,
    Figure::Allocated,
    Figure::Live,
    Figure::Cache,
    Figure::Tensors,
];

/// One of the snapshots that a run is compared with.
#[derive(Debug)]
pub struct Slot {
    /// From the root.
    pub file: String,
    figures: &'static [Figure],
    /// The GPU and driver, if the snapshot is a testbed's.
    hardware: Option<String>,
    is_simulated: bool,
}

impl Slot {
    /// Whether a run fails if the snapshot does not exist.
    fn is_required(&self, strict: bool, measurement: &Measurement) -> bool {
        // A program that calls only the driver can be gated on the simulator by its checks alone.
        let may_do_without = self.is_simulated && !measurement.has_simulated_runtime();
        !self.is_a_testbeds() || strict && !may_do_without
    }

    pub fn is_a_testbeds(&self) -> bool {
        self.hardware.is_some()
    }

    /// For comparing one run with another, with every figure that both have.
    pub fn for_runs(name: String, rig: &RigInfo, runs: [&Measurement; 2]) -> Self {
        let both_have_parts = runs.iter().all(|run| run.knows(Figure::Live));
        let lacks_other = runs.iter().any(|run| run.has_simulated_runtime());
        Self {
            file: name,
            figures: match (both_have_parts, lacks_other) {
                (true, false) => &Figure::ALL,
                (true, true) => &SIMULATED_FIGURES,
                (false, false) => &FORMAT_1_FIGURES,
                (false, true) => &[
                    Figure::ContextCount,
                    Figure::ContextBytes,
                    Figure::Allocated,
                ],
            },
            hardware: Some(rig.hardware()),
            is_simulated: rig.kind == RigKind::Sim,
        }
    }
}

pub fn slots(scenario: &Scenario, rig: &RigInfo, testbed: Option<&str>) -> Vec<Slot> {
    let is_simulated = rig.kind == RigKind::Sim;
    let slot = |suffix: &str, figures: &'static [Figure], hardware| Slot {
        file: format!("{SNAPSHOTS}/{}{suffix}.snap", scenario.name),
        figures,
        hardware,
        is_simulated,
    };
    let suffix = format!("@{}", rig.chosen_testbed(testbed));
    let on_testbed = |figures| slot(&suffix, figures, Some(rig.hardware()));
    // What steps allocate is the same on every GPU. What a program allocates is not.
    let everywhere = || slot("", &[Figure::ContextCount, Figure::Allocated], None);
    match (scenario.has_programs(), is_simulated) {
        (true, false) => vec![on_testbed(&Figure::ALL)],
        (true, true) => vec![on_testbed(&SIMULATED_FIGURES)],
        (false, false) => vec![
            everywhere(),
            on_testbed(&[Figure::Used, Figure::ContextBytes]),
        ],
        (false, true) => vec![everywhere()],
    }
}

/// The contents of a snapshot.
#[derive(Debug, Clone, PartialEq)]
pub struct Baseline {
    /// The GPU and driver that a testbed's figures came from.
    pub hardware: Option<String>,
    pub facts: Vec<Fact>,
    /// The bounds of each fact, for readers. A run is judged by the fact and the tolerance.
    pub printed_bounds: Vec<RangeInclusive<u64>>,
    pub gradients: Gradients,
    pub sites: Vec<SiteRecord>,
}

impl Baseline {
    /// A figure of each device at the peak, as the file has it: a count, or MiB.
    pub fn peaks(&self, figure: Figure, devices: usize) -> Option<Vec<u64>> {
        let peak = |device| {
            let is_peak = |key: &Key| {
                (&key.window, key.figure, &key.subject)
                    == (&Window::Run, figure, &Subject::Device(device))
            };
            Some(self.facts.iter().find(|fact| is_peak(&fact.key))?.value)
        };
        (0..devices).map(peak).collect()
    }

    pub fn of(slot: &Slot, scenario: &Scenario, measurement: &Measurement) -> Self {
        let facts = facts(scenario, measurement, slot.figures);
        let mut baseline = Self {
            hardware: slot.hardware.clone(),
            printed_bounds: bounds::bounds(&facts, scenario.tolerance),
            gradients: gradients::at_marks_of(&facts, measurement),
            facts,
            sites: Vec::new(),
        };
        if baseline.has_parts() {
            baseline.sites = sites::records(measurement, &baseline.facts, &[]);
        }
        baseline
    }

    /// True in format 2, which splits `allocated` into `live` and `cache`, and lists sites.
    pub fn has_parts(&self) -> bool {
        self.facts
            .iter()
            .any(|fact| fact.key.figure == Figure::Live)
    }
}

#[derive(Debug, Clone)]
pub struct Unreadable {
    pub line: usize,
    pub message: String,
    pub help: &'static str,
    /// A later release wrote it, so it must not be replaced.
    pub is_newer: bool,
}

impl Unreadable {
    pub fn in_file(&self, file: impl Display) -> String {
        format!("{file}:{}: {}", self.line, self.message)
    }
}

#[derive(Debug)]
pub enum Status {
    Matches,
    /// The figures hold, but the printed bounds no longer follow from the scenario's tolerance.
    OtherTolerance,
    /// The figures hold, and the file is of format 1 where it could be of format 2.
    OlderFormat,
    /// Some figures fell, which `bounds: upper` allows.
    Fell(Vec<Change>),
    /// The snapshot has figures that the run's recording is too old to have.
    LacksFigures,
    Missing,
    Unreadable(Unreadable),
    Differs(Vec<Change>),
}

/// What became of a review's proposal.
#[derive(Debug, PartialEq)]
pub enum Written {
    Nothing,
    Pending,
    InPlace,
    Failed(Problem),
}

/// A run's comparison with one snapshot.
#[derive(Debug)]
pub struct Review {
    pub slot: Slot,
    pub status: Status,
    /// What the snapshot would hold if this run were accepted.
    pub proposal: Baseline,
    pub recorded: Option<Baseline>,
    /// Figures that are outside their bounds only because of gradients.
    excused: Vec<Change>,
}

/// `stored` is `None` if the snapshot does not exist.
pub fn review(
    slot: Slot,
    stored: Option<Result<Baseline, Unreadable>>,
    scenario: &Scenario,
    measurement: &Measurement,
) -> Review {
    let mut proposal = Baseline::of(&slot, scenario, measurement);
    let mut excused = Vec::new();
    let (status, recorded) = match stored {
        None => (Status::Missing, None),
        Some(Err(error)) => (Status::Unreadable(error), None),
        Some(Ok(recorded)) => (
            compare_with(
                &recorded,
                &mut proposal,
                scenario.tolerance,
                measurement,
                &mut excused,
            ),
            Some(recorded),
        ),
    };
    Review {
        slot,
        status,
        proposal,
        recorded,
        excused,
    }
}

/// Whatever still holds is copied from `recorded` into `proposal`.
fn compare_with(
    recorded: &Baseline,
    proposal: &mut Baseline,
    tolerance: Tolerance,
    measurement: &Measurement,
    excused: &mut Vec<Change>,
) -> Status {
    let is_of_older_format = proposal.has_parts() && !recorded.has_parts();
    if recorded.has_parts() && !measurement.knows(Figure::Live) {
        return Status::LacksFigures;
    }
    let mut measured = proposal.facts.clone();
    measured.retain(|fact| !is_of_older_format || FORMAT_1_FIGURES.contains(&fact.key.figure));
    let Comparison {
        mut changes,
        merged,
    } = bounds::compare(&recorded.facts, &measured, tolerance);
    if !is_of_older_format {
        proposal.facts = merged;
        if proposal.has_parts() {
            excused.extend(changes.extract_if(.., |change| {
                gradients::explain(change, [recorded, proposal])
            }));
            proposal.sites = sites::records(measurement, &proposal.facts, &recorded.sites);
        }
        if changes.is_empty() {
            *proposal = Baseline {
                hardware: proposal.hardware.take(),
                ..recorded.clone()
            };
        }
        proposal.printed_bounds = bounds::bounds(&proposal.facts, tolerance);
    }
    match changes {
        _ if changes.is_empty() && is_of_older_format => Status::OlderFormat,
        _ if changes.is_empty()
            && recorded.printed_bounds != bounds::bounds(&recorded.facts, tolerance) =>
        {
            Status::OtherTolerance
        }
        _ if changes.is_empty() => Status::Matches,
        changes if tolerance.allows_falls && changes.iter().all(Change::is_a_fall) => {
            Status::Fell(changes)
        }
        changes => Status::Differs(changes),
    }
}

/// What the snapshots held before a run, for reports.
#[derive(Debug, Default)]
pub struct Recorded {
    pub bounds: Vec<Bound>,
    /// Whether or not they have changed.
    pub sites: Vec<SiteChange>,
    /// Each snapshot that does not match has a pending file.
    pub is_all_pending: bool,
}

impl Review {
    /// Names both drivers, if the recorded one is not the present one.
    fn other_driver(&self) -> Option<String> {
        let (then, now) = (
            self.recorded.as_ref()?.hardware.as_ref()?,
            self.slot.hardware.as_ref()?,
        );
        (then != now).then(|| format!("recorded on {then}; this is {now}"))
    }
}
