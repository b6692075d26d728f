//! What came of one scenario. Every report is made from this alone.

use std::time::Duration;

use serde::Serialize;

use crate::{
    judge::{Finding, Kind, baseline::Bound},
    ledger::Measurement,
    model::RigInfo,
    scenario::Scenario,
};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    Failed,
    Skipped,
    Inconclusive,
}

impl Verdict {
    pub fn word(self) -> &'static str {
        match self {
            Self::Passed => "PASS",
            Self::Failed => "FAIL",
            Self::Skipped => "SKIP",
            Self::Inconclusive => "INCONCLUSIVE",
        }
    }

    pub fn stops_the_build(self) -> bool {
        matches!(self, Self::Failed | Self::Inconclusive)
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub scenario: Scenario,
    /// `None` if no rig could be had.
    pub rig: Option<RigInfo>,
    pub skipped: Option<String>,
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
    pub measurement: Option<Measurement>,
    /// What the snapshots held before this run.
    pub recorded: Vec<Bound>,
}

impl Outcome {
    pub fn new(scenario: &Scenario, rig: Option<RigInfo>) -> Self {
        let (skipped, findings, notes, measurement, recorded) = Default::default();
        Self {
            scenario: scenario.clone(),
            rig,
            skipped,
            findings,
            notes,
            measurement,
            recorded,
        }
    }

    pub fn elapsed(&self) -> Duration {
        let end = self
            .measurement
            .as_ref()
            .map_or(0, |measurement| measurement.timeline.end);
        Duration::from_micros(end)
    }

    pub fn verdict(&self) -> Verdict {
        let has = |kind| self.findings.iter().any(|finding| finding.kind == kind);
        if has(Kind::Violation) {
            Verdict::Failed
        } else if self.skipped.is_some() {
            Verdict::Skipped
        } else if has(Kind::Unmeasured) || self.measurement.is_none() {
            Verdict::Inconclusive
        } else {
            Verdict::Passed
        }
    }
}
