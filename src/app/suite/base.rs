//! Measures the revision of `--against`.

use super::{Activity, Plan, Run, Suite, Take};
use crate::{
    app::{against::Checkout, judging::BaseRun},
    capture::interrupt::Interrupted,
    judge::{self, Finding, Outcome},
    ledger::Measurement,
    model::CheckKind,
    scenario::{self, Check, Scenario},
};

impl Suite {
    pub fn checkout(&self) -> Option<&Checkout> {
        self.checkout.as_ref()
    }

    /// Runs the scenario as that revision has it. `None` without `--against`.
    pub(super) fn base_run(
        &self,
        scenario: &Scenario,
        plan: &Plan,
        progress: &dyn Fn(Activity),
    ) -> Result<Option<BaseRun>, Interrupted> {
        let Some(checkout) = &self.checkout else {
            return Ok(None);
        };
        let revision = checkout.name.clone();
        let mut then = match scenario::load_one(&checkout.root, scenario) {
            Ok(Some(then)) if then.devices == scenario.devices => then,
            Ok(Some(_)) => {
                return Ok(Some(BaseRun::Lacking(format!(
                    "this case has other `devices` at {revision}, so only its checks apply"
                ))));
            }
            Ok(None) => {
                return Ok(Some(BaseRun::Lacking(format!(
                    "{revision} has no case `{}`, so only its checks apply",
                    scenario.name
                ))));
            }
            Err(invalid) => {
                return Ok(Some(BaseRun::Unusable(checkout.cannot_measure(&format!(
                    "its case is invalid: {}",
                    invalid.message
                )))));
            }
        };
        then.expectations
            .retain(|expectation| expectation.check == Check::Released);
        Ok(Some(
            match self.measure_base(
                checkout,
                &Run::of(&then, &self.options.root, progress),
                plan,
            )? {
                Ok(measurement) => BaseRun::Measured {
                    revision,
                    measurement: Box::new(measurement),
                },
                Err(finding) => BaseRun::Unusable(finding),
            },
        ))
    }

    /// Does in the checkout what `run` would do in the working tree.
    pub fn measure_base(
        &self,
        checkout: &Checkout,
        run: &Run,
        plan: &Plan,
    ) -> Result<Result<Measurement, Finding>, Interrupted> {
        let visit = match checkout.visit(run.scenario) {
            Ok(visit) => visit,
            Err(error) => return Ok(Err(checkout.cannot_measure(&error.to_string()))),
        };
        let (scenario, folder) = (
            checkout.adapt(run.scenario),
            checkout.counterpart(run.folder),
        );
        let inspect = |pid| visit.inspect(pid);
        let run = Run {
            scenario: &scenario,
            take: Take::Base,
            root: &checkout.root,
            folder: &folder,
            inspect: &inspect,
            ..*run
        };
        let (flaw, measurement) = match self.measure(&run, plan)? {
            Ok((_, measurement)) => {
                let judgement = judge::judge(&scenario, &measurement);
                (
                    judgement
                        .findings
                        .into_iter()
                        .next()
                        .filter(|_| !judgement.complete),
                    Some(measurement),
                )
            }
            Err(why) => (Outcome::not_run(&scenario, None, &why).findings.pop(), None),
        };
        Ok(match (visit.present_code(), flaw, measurement) {
            (Some(finding), _, _) => Err(finding),
            (None, None, Some(measurement)) => Ok(measurement),
            (None, flaw, _) => {
                let flaw = flaw.unwrap_or_else(|| {
                    Finding::unmeasured(CheckKind::Measurement, "it was skipped", "")
                });
                Err(checkout
                    .cannot_measure(&flaw.message)
                    .with_output(&flaw.output))
            }
        })
    }
}
