//! `vramgate diff`. The old run takes the place of the new one's snapshot.

use std::{
    path::{Path, PathBuf},
    slice,
};

use clap::Args;

use super::{Abort, Exit, saved::SavedRun, say};
use crate::{
    app::options::ReportFlags,
    judge::{
        self, Finding, Judgement, Outcome,
        baseline::{self, Baseline, Slot},
        simulator,
    },
    model::{CheckKind, Problem},
    recording::Reader,
    report::terminal,
};

#[derive(Args)]
pub struct Arguments {
    /// The recording to compare with
    old: PathBuf,
    /// The recording whose changes are shown
    new: PathBuf,
    #[command(flatten)]
    reports: ReportFlags,
}

fn read(path: &Path) -> Result<SavedRun, Problem> {
    let reader = Reader::open(path)?;
    let scenario = reader.header.recorded_scenario();
    let mut run = SavedRun::read(reader, scenario, None)?;
    // Only the two runs are compared.
    run.scenario.expectations.clear();
    Ok(run)
}

/// Why a run cannot be compared, if it cannot.
fn flaw(run: &SavedRun, path: &Path) -> Option<Finding> {
    let judgement = judge::judge(&run.scenario, &run.measurement);
    let reason = match judgement.findings.first() {
        _ if run.header.not_run.is_some() => "its scenario did not run",
        Some(finding) if !judgement.complete => &finding.message,
        _ if !judgement.complete => "it was stopped",
        _ => return None,
    };
    let message = format!(
        "{} is not a complete, measured run: {reason}",
        path.display()
    );
    Some(Finding::unmeasured(
        CheckKind::Measurement,
        message,
        "`vramgate replay` shows what happened",
    ))
}

pub(super) fn diff(arguments: Arguments) -> Result<Exit, Abort> {
    let reports = arguments.reports.resolve()?;
    reports.clear()?;
    let (old, new) = (read(&arguments.old)?, read(&arguments.new)?);
    let mut judgement = Judgement::default();
    judgement.findings.extend(
        flaw(&old, &arguments.old)
            .into_iter()
            .chain(flaw(&new, &arguments.new)),
    );
    judgement.notes.extend(old.doubt().or(new.doubt()));
    let is_new_simulated = new.measurement.has_simulated_runtime();
    let simulated = if is_new_simulated {
        &new.measurement
    } else {
        &old.measurement
    };
    judgement.notes.extend(simulator::notes(simulated));
    if let (Some(old_rig), Some(new_rig), []) =
        (&old.header.rig, &new.header.rig, &judgement.findings[..])
    {
        let name = arguments.old.display().to_string();
        let slot = |rig| Slot::for_runs(name.clone(), rig, [&old.measurement, &new.measurement]);
        let baseline = Baseline::of(&slot(old_rig), &new.scenario, &old.measurement);
        let review = baseline::review(
            slot(new_rig),
            Some(Ok(baseline)),
            &new.scenario,
            &new.measurement,
        );
        baseline::explain_difference(
            &review,
            &format!("in {name}"),
            &new.scenario,
            &new.measurement,
            &mut judgement,
        );
        if old_rig.kind != new_rig.kind {
            judgement
                .notes
                .push(format!("the old run was on the `{}` rig", old_rig.kind));
        }
    }
    let outcome = Outcome::judged(&new.scenario, new.header.rig, new.measurement, judgement);
    let outcomes = slice::from_ref(&outcome);
    say(terminal::difference(&outcome) + &terminal::caveat(outcomes));
    reports.write(outcomes)?;
    Ok(Exit::of(outcomes))
}
