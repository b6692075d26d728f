//! Baselines: the figures that a scenario's snapshots hold, and how a run compares with them.

mod bounds;
mod explain;

use std::{fmt::Display, ops::RangeInclusive};

pub use bounds::{Bound, Fact, Key, Subject, facts};
#[cfg(any(test, fuzzing))]
pub use bounds::{bounds, compare};
pub use explain::explain;

use crate::{
    ledger::Measurement,
    model::{Figure, RigInfo, RigKind},
    scenario::{Scenario, Tolerance},
};

pub const SNAPSHOTS: &str = "snapshots";

/// One of the snapshots that a run is compared with.
#[derive(Debug)]
pub struct Slot {
    /// From the root.
    pub file: String,
    figures: &'static [Figure],
    /// The GPU and driver, if the snapshot is a testbed's.
    hardware: Option<String>,
}

pub fn slots(scenario: &Scenario, rig: &RigInfo, testbed: Option<&str>) -> Vec<Slot> {
    let slot = |suffix: &str, figures, hardware| Slot {
        file: format!("{SNAPSHOTS}/{}{suffix}.snap", scenario.name),
        figures,
        hardware,
    };
    let mut slots = Vec::new();
    // What steps allocate is the same on every GPU. What a program allocates is not.
    let mut on_testbed = &Figure::ALL[..];
    if !scenario.has_programs() {
        slots.push(slot("", &[Figure::ContextCount, Figure::Allocated], None));
        on_testbed = &[Figure::Used, Figure::ContextBytes];
    }
    if rig.kind != RigKind::Sim {
        let testbed = testbed.map_or_else(|| rig.testbed(), String::from);
        slots.push(slot(
            &format!("@{testbed}"),
            on_testbed,
            Some(rig.hardware()),
        ));
    }
    slots
}

/// The contents of a snapshot.
#[derive(Debug, Clone, PartialEq)]
pub struct Baseline {
    /// The GPU and driver that a testbed's figures came from.
    pub hardware: Option<String>,
    pub facts: Vec<Fact>,
    /// The bounds of each fact, for readers. A run is judged by the fact and the tolerance.
    pub printed_bounds: Vec<RangeInclusive<u64>>,
}

impl Baseline {
    pub fn new(hardware: Option<String>, facts: Vec<Fact>, tolerance: Tolerance) -> Self {
        Self {
            hardware,
            printed_bounds: bounds::bounds(&facts, tolerance),
            facts,
        }
    }
}

#[derive(Debug)]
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
    Missing,
    Unreadable(Unreadable),
    Differs(Vec<bounds::Change>),
}

/// What became of a review's proposal.
#[derive(Debug, PartialEq)]
pub enum Written {
    Nothing,
    Pending,
    InPlace,
    Failed(String),
}

/// A run's comparison with one snapshot.
#[derive(Debug)]
pub struct Review {
    pub slot: Slot,
    pub status: Status,
    /// What the snapshot would hold if this run were accepted.
    pub proposal: Baseline,
    recorded: Option<Baseline>,
}

/// `stored` is `None` if the snapshot does not exist.
pub fn review(
    slot: Slot,
    stored: Option<Result<Baseline, Unreadable>>,
    scenario: &Scenario,
    measurement: &Measurement,
) -> Review {
    let tolerance = scenario.tolerance;
    let mut facts = facts(scenario, measurement, slot.figures);
    let (status, recorded) = match stored {
        None => (Status::Missing, None),
        Some(Err(error)) => (Status::Unreadable(error), None),
        Some(Ok(recorded)) => {
            let comparison = bounds::compare(&recorded.facts, &facts, tolerance);
            facts = comparison.merged;
            let status = if !comparison.changes.is_empty() {
                Status::Differs(comparison.changes)
            } else if recorded.printed_bounds != bounds::bounds(&recorded.facts, tolerance) {
                Status::OtherTolerance
            } else {
                Status::Matches
            };
            (status, Some(recorded))
        }
    };
    Review {
        proposal: Baseline::new(slot.hardware.clone(), facts, tolerance),
        slot,
        status,
        recorded,
    }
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
