//! What came of one scenario. Every report is made from this alone.

use std::time::Duration;

use serde::Serialize;

use crate::{
    judge::{Finding, Kind},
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

#[derive(Debug)]
pub struct Outcome {
    pub scenario: Scenario,
    /// `None` where there was none to run on.
    pub rig: Option<RigInfo>,
    pub skipped: Option<String>,
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
    pub measurement: Option<Measurement>,
    pub elapsed: Duration,
}

impl Outcome {
    pub fn new(scenario: &Scenario, rig: Option<RigInfo>) -> Self {
        let (skipped, findings, notes, measurement, elapsed) = Default::default();
        Self {
            scenario: scenario.clone(),
            rig,
            skipped,
            findings,
            notes,
            measurement,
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
