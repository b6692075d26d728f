//! Whether a run beside others counts, and what is kept of one that does not.
//!
//! Crowding can slow a run, have the driver refuse it memory, or make it fail. Such a run is done
//! again alone. But the second run finds the caches that the first has filled, so it cannot clear a
//! rise that crowding does not explain.

use crate::{
    app::judging::{self, Purpose, Snapshots},
    judge::{self, Finding, Kind, Outcome, Verdict, baseline},
    ledger::Measurement,
    model::{CheckKind, RigInfo},
    scenario::Scenario,
    snapshot::Policy,
};

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    /// Nothing was wrong but that its figures had changed.
    LeftBounds,
    RecoveredFromRefusal,
    Failed,
}

/// A run beside others that does not count.
pub(super) struct Discarded {
    flaw: Flaw,
    why: String,
    /// It stands even if the run alone passes.
    rise: Option<Box<Finding>>,
}

/// Under a `capacity`, requests are refused when it runs alone too.
fn was_refused(scenario: &Scenario, measurement: &Measurement) -> bool {
    let counts = &measurement.shortages.counts;
    scenario.capacity.is_none() && counts.iter().any(|count| count.refused > 0)
}

/// `None` for a run that passes, with no figure out of its bounds and no request refused.
fn flaw(
    scenario: &Scenario,
    rig: &RigInfo,
    measurement: &Measurement,
    snapshots: &Snapshots,
) -> Option<(Flaw, String)> {
    let mut scenario = scenario.clone();
    scenario.tolerance.allows_falls = false;
    let snapshots = Snapshots {
        policy: Policy::Never,
        ..*snapshots
    };
    let outcome = judging::conclude(
        &scenario,
        rig,
        measurement.clone(),
        Purpose::Gate,
        &snapshots,
    );
    let is_of_bounds = |it: &Finding| (it.check, it.kind) == (CheckKind::Snapshot, Kind::Violation);
    let gravest = (outcome.findings.into_iter())
        .filter(|it| matches!(it.kind, Kind::Violation | Kind::Unmeasured))
        .min_by_key(is_of_bounds);
    match gravest {
        Some(it) if is_of_bounds(&it) => Some((Flaw::LeftBounds, it.message)),
        Some(it) => Some((Flaw::Failed, it.message)),
        // A program may have fallen back on less than it takes alone.
        None => was_refused(&scenario, measurement).then(|| {
            let why = "it ran out of memory and recovered";
            (Flaw::RecoveredFromRefusal, why.to_owned())
        }),
    }
}

/// `measurement` is `None` if the job left none.
pub(super) fn vet(
    scenario: &Scenario,
    rig: &RigInfo,
    measurement: Option<Measurement>,
    snapshots: &Snapshots,
) -> Result<Measurement, Discarded> {
    let measurement = measurement.ok_or_else(|| Discarded {
        flaw: Flaw::Failed,
        why: "it could not be measured".to_owned(),
        rise: None,
    })?;
    let Some((flaw, why)) = flaw(scenario, rig, &measurement, snapshots) else {
        return Ok(measurement);
    };
    let reviews = snapshots.compare(scenario, rig, &measurement);
    let mut rise = baseline::rise_beyond_crowding(&reviews, scenario, &measurement).map(Box::new);
    if let Some(rise) = &mut rise {
        // What a program does after a refusal may take more, and a gap may hide that memory was freed.
        if was_refused(scenario, &measurement) || measurement.has_gaps() {
            rise.kind = Kind::Unmeasured;
        } else if judge::judge(scenario, &measurement).complete {
            return Ok(measurement);
        }
    }
    Err(Discarded { flaw, why, rise })
}

impl Discarded {
    /// Adds to the outcome of the run alone what the first run showed and this one does not.
    pub(super) fn amend(self, outcome: &mut Outcome, snapshots: &Snapshots) {
        if outcome.verdict().stops_the_build() {
            return;
        }
        // Under `--update`, changed figures pass, and need no explanation.
        let is_update = snapshots.policy == Policy::InPlace;
        let stands = |rise: &Finding| !is_update || rise.check != CheckKind::Snapshot;
        if let Some(mut rise) = self.rise.filter(|rise| stands(rise)) {
            let mut detail = "that was in its first run, beside other scenarios".to_owned();
            detail += match rise.kind {
                Kind::Unmeasured => ", which may have caused it",
                _ => ", which broke off",
            };
            rise.details
                .push(detail + "; a second run, alone, did not show it");
            rise.add_help(
                "the first run may have filled a cache: clear that, and run it with `--jobs 1`",
            );
            outcome.findings.push(*rise);
            outcome.recorded.is_all_pending = false;
        }
        let alone = outcome.rig.as_ref().zip(outcome.measurement.as_ref());
        let is_same_alone = alone
            .and_then(|(rig, measurement)| flaw(&outcome.scenario, rig, measurement, snapshots))
            .is_some_and(|(flaw, _)| flaw == self.flaw);
        let is_expected = is_same_alone || is_update && self.flaw == Flaw::LeftBounds;
        if !is_expected && outcome.verdict() != Verdict::Skipped {
            outcome.notes.push(format!(
                "it was run again alone, since its first run, beside other scenarios, differed: {}",
                self.why
            ));
        }
    }
}
