//! What came of one scenario. Every report is made from this alone.

use std::time::Duration;

use serde::Serialize;

use crate::{
    judge::{Finding, Kind, bounds::Bound},
    ledger::Measurement,
    rig::RigInfo,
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
    /// `None` where there was none to run on.
    pub rig: Option<RigInfo>,
    pub skipped: Option<String>,
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
    pub measurement: Option<Measurement>,
    /// What the snapshots held before this run.
    pub recorded: Vec<Bound>,
    pub elapsed: Duration,
}

impl Outcome {
    pub fn new(scenario: &Scenario, rig: Option<RigInfo>) -> Self {
        let (skipped, findings, notes, measurement, recorded, elapsed) = Default::default();
        Self {
            scenario: scenario.clone(),
            rig,
            skipped,
            findings,
            notes,
            measurement,
            recorded,
            elapsed,
        }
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

/// The exit codes of `vramgate`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Exit {
    Passed = 0,
    Failed = 1,
    BadInput = 2,
    NotMeasured = 3,
}

impl Exit {
    pub fn of(outcomes: &[Outcome]) -> Self {
        let any = |verdict| outcomes.iter().any(|outcome| outcome.verdict() == verdict);
        if any(Verdict::Failed) {
            Self::Failed
        } else if any(Verdict::Inconclusive) || !any(Verdict::Passed) {
            Self::NotMeasured
        } else {
            Self::Passed
        }
    }
}
