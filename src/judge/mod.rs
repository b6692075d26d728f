//! From figures to findings and a verdict. Pure.

mod advice;
mod blame;
pub mod bounds;
mod checks;
mod gaps;
mod home;
mod incidents;
mod released;
mod remarks;
mod snapshots;

pub use advice::landmarks;
pub use home::stay_home;
pub use remarks::remarks;
pub use snapshots::judge_snapshots;

use crate::{
    ledger::Measurement,
    recording::Site,
    scenario::{Check, Expectation, Location, Scenario, StepSource},
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Violation,
    /// A violation that `expect_failure` asks for.
    Known,
    /// Worth knowing, but no check asked for it.
    Remark,
    /// Something could not be measured.
    Unmeasured,
}

#[derive(Debug, Clone)]
pub struct Finding {
    pub check: &'static str,
    pub kind: Kind,
    pub message: String,
    /// Lines of evidence, such as the figures that changed.
    pub details: Vec<String>,
    pub causes: Vec<Cause>,
    /// The end of what a process printed.
    pub output: String,
    pub help: String,
}

/// A place that is to blame, and for what.
#[derive(Debug, Clone, PartialEq)]
pub struct Cause {
    pub site: Option<Site>,
    pub note: String,
}

impl Cause {
    /// A line of the scenario that is not a step.
    pub fn line(location: &Location, label: &str) -> Self {
        let source = StepSource {
            location: location.clone(),
            label: label.to_owned(),
        };
        Self {
            site: Some(Site::Step(source)),
            note: String::new(),
        }
    }
}

/// The check that unmeasured things are filed under, where they belong to no other.
pub const MEASUREMENT: &str = "measurement";

impl Finding {
    pub fn violation(
        check: &'static str,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Self {
        let (details, causes, output) = Default::default();
        Self {
            check,
            kind: Kind::Violation,
            message: message.into(),
            details,
            causes,
            output,
            help: help.into(),
        }
    }

    pub fn unmeasured(
        check: &'static str,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Self {
        Self {
            kind: Kind::Unmeasured,
            ..Self::violation(check, message, help)
        }
    }

    pub fn caused_by(self, causes: Vec<Cause>) -> Self {
        Self { causes, ..self }
    }

    pub fn with_output(self, output: &str) -> Self {
        Self {
            output: output.to_owned(),
            ..self
        }
    }
}

#[derive(Debug, Default)]
pub struct Judgement {
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
    /// The run reached its end and everything was measured, so snapshots may be taken from it.
    pub complete: bool,
    /// What the snapshots held.
    pub recorded: Vec<bounds::Bound>,
}

pub fn judge(scenario: &Scenario, measurement: &Measurement) -> Judgement {
    let mut judgement = incidents::judge(scenario, measurement);
    let ended_well = !measurement.cut_short
        && judgement
            .findings
            .iter()
            .all(|finding| finding.check != "exit");
    let is_written = scenario
        .expectations
        .iter()
        .any(|expectation| expectation.check == Check::Released);
    if !(ended_well && is_written) {
        judgement
            .findings
            .extend(released::judge(scenario, measurement));
    }
    if ended_well {
        let findings = scenario
            .expectations
            .iter()
            .filter_map(|e| judge_expectation(e, scenario, measurement));
        judgement.findings.extend(findings);
        judgement
            .notes
            .extend(scenario.expectations.iter().filter_map(
                |expectation| match expectation.check {
                    Check::StayHome { group } => home::leniency(scenario, group, measurement),
                    _ => None,
                },
            ));
        for (index, group) in scenario.groups.iter().enumerate() {
            if group.is_background()
                && measurement
                    .holders
                    .iter()
                    .all(|holder| holder.group != index)
            {
                judgement.notes.push(format!("`{}` was stopped without having used the GPU; if it should have, make the others wait for it", group.name));
            }
        }
    }
    let is_flaw = |finding: &Finding| {
        finding.kind == Kind::Unmeasured
            || finding.check == "released" && finding.kind != Kind::Known
    };
    judgement.complete = ended_well && !judgement.findings.iter().any(is_flaw);
    judgement
}

fn judge_expectation(
    expectation: &Expectation,
    scenario: &Scenario,
    measurement: &Measurement,
) -> Option<Finding> {
    let Expectation {
        check,
        must_fail,
        location,
    } = expectation;
    match checks::apply(check, scenario, measurement) {
        // The gap that hides the figure has a finding of its own.
        Err(checks::Unknown::Hidden) => None,
        Err(checks::Unknown::Because { message, help }) => Some(
            Finding::unmeasured(check.name(), message, help)
                .caused_by(vec![Cause::line(location, check.name())]),
        ),
        Ok(Some(finding)) if *must_fail => Some(Finding {
            kind: Kind::Known,
            ..finding
        }),
        Ok(None) if *must_fail => {
            let help = "if the bug is fixed, move the check to `expect`, so that it stays fixed";
            let finding = Finding::violation(
                check.name(),
                "this check is under `expect_failure`, but it held",
                help,
            );
            Some(finding.caused_by(vec![Cause::line(location, check.name())]))
        }
        Ok(finding) => finding,
    }
}

#[cfg(test)]
mod tests;
