//! `--jobs`: measures scenarios side by side, ahead of their turn to be judged.
//!
//! Such a run counts only if it passes, no figure has moved and the driver refused it nothing. Any
//! other is done again alone, so that a crowded GPU changes no verdict.

use std::{
    collections::HashMap,
    sync::{MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use super::{Plan, Suite, job::Job};
use crate::{
    app::judging::{self, Purpose, Snapshots},
    capture::{
        interrupt::{self, Interrupted},
        rig::Rig,
    },
    judge::{Kind, Verdict, baseline},
    ledger::Measurement,
    model::{RigInfo, RigKind},
    scenario::Scenario,
    snapshot::{self, Policy},
};

const POLL: Duration = Duration::from_millis(5);
/// For the cache, which may rise by as much and still pass, and for what the driver charges to no process.
const MARGIN: f64 = 1.3;

/// A run beside others, or why it does not count.
pub(super) type Ahead = Result<Measurement, String>;

struct Candidate<'a> {
    scenario: &'a Scenario,
    rig: &'a RigInfo,
    /// By GPU, before any job began. `None` on the simulator, where each run has a machine of its own.
    free: Option<Vec<u64>>,
    /// The part of its fullest GPU's free memory that it needs.
    share: f64,
}

impl Suite {
    /// The bytes that a scenario needs on each GPU, by its capacity or its snapshot.
    fn need(&self, scenario: &Scenario, rig: &RigInfo) -> Option<Vec<u64>> {
        let recorded = || {
            let slots = baseline::slots(scenario, rig, self.options.testbed.as_deref());
            let slot = slots.iter().find(|slot| slot.is_a_testbeds())?;
            let peaks = snapshot::load(&self.options.root, slot)?
                .ok()?
                .peaks(rig.devices)?;
            Some(Vec::from_iter(
                peaks
                    .into_iter()
                    .map(|bytes| (bytes as f64 * MARGIN) as u64),
            ))
        };
        let by_device = scenario
            .capacity
            .map(|bytes| vec![bytes; rig.devices])
            .or_else(recorded)?;
        let mut by_gpu = vec![0; rig.layout().gpus()];
        for (device, bytes) in by_device.into_iter().enumerate() {
            by_gpu[rig.layout().gpu_of(device)] += bytes.max(scenario.requires.free.unwrap_or(0));
        }
        Some(by_gpu)
    }

    /// `None` for a scenario that has to run alone.
    fn candidate<'a>(&self, scenario: &'a Scenario, plan: &'a Plan) -> Option<Candidate<'a>> {
        let Plan::Run(selection, rig) = plan else {
            return None;
        };
        // Nothing would show that the others had disturbed a first recording.
        let slots = baseline::slots(scenario, rig, self.options.testbed.as_deref());
        for slot in &slots {
            snapshot::load(&self.options.root, slot)?.ok()?;
        }
        let (mut share, mut free) = (0.0, None);
        if rig.kind != RigKind::Sim {
            let need = self.need(scenario, rig)?;
            let by_gpu = Rig::open(selection, rig.devices).and_then(|rig| rig.free(true));
            let shares = need
                .into_iter()
                .zip(free.insert(by_gpu.ok()?))
                .map(|(need, free)| need as f64 / *free as f64);
            share = shares.fold(0.0, f64::max);
        }
        // One that takes most of a GPU usually takes what it finds.
        (share <= 0.5).then_some(Candidate {
            scenario,
            rig,
            free,
            share,
        })
    }

    /// `progress` is told how many have ended, and of how many.
    pub fn measure_side_by_side<'a>(
        &self,
        planned: impl Iterator<Item = (&'a Scenario, &'a Plan)>,
        progress: &dyn Fn(usize, usize),
    ) -> Result<(), Interrupted> {
        if self.options.jobs == 1 || self.options.repeat > 1 || self.checkout.is_some() {
            return Ok(());
        }
        let mut waiting =
            Vec::from_iter(planned.filter_map(|(scenario, plan)| self.candidate(scenario, plan)));
        let (total, Ok(scratch)) = (waiting.len(), tempfile::tempdir()) else {
            return Ok(());
        };
        // Programs take longest, and the more devices the longer. Started last, one would end up alone.
        waiting
            .sort_by_key(|it| std::cmp::Reverse((it.scenario.has_programs(), it.scenario.devices)));
        let mut running: Vec<(Candidate, Job)> = Vec::new();
        while total > 1 && !(waiting.is_empty() && running.is_empty()) {
            interrupt::check()
                .inspect_err(|_| running.iter_mut().for_each(|(_, job)| job.dismiss()))?;
            let taken: f64 = running.iter().map(|(it, _)| it.share).sum();
            let next = waiting.iter().position(|it| taken + it.share <= 1.0);
            if let Some(index) = next.filter(|_| running.len() < self.options.jobs as usize) {
                let (it, folder) = (
                    waiting.remove(index),
                    scratch.path().join(waiting.len().to_string()),
                );
                let job = Job::start(it.scenario, it.rig, it.free.clone(), &self.options, &folder);
                running.extend(job.ok().map(|job| (it, job)));
                continue;
            }
            thread::sleep(POLL);
            for (it, job) in running.extract_if(.., |(_, job)| job.has_ended()) {
                let measurement = job
                    .measurement(it.scenario)
                    .ok_or_else(|| "it could not be measured".to_owned())
                    .and_then(|measurement| self.vet(&it, measurement));
                self.measured_ahead()
                    .insert(it.scenario.name.clone(), measurement);
            }
            progress(total - waiting.len() - running.len(), total);
        }
        Ok(())
    }

    fn vet(&self, Candidate { scenario, rig, .. }: &Candidate, measurement: Measurement) -> Ahead {
        let mut scenario = Scenario::clone(scenario);
        scenario.tolerance.allows_falls = false;
        let snapshots = Snapshots {
            policy: Policy::Never,
            ..self.options.snapshots()
        };
        let outcome = judging::conclude(
            &scenario,
            rig,
            measurement.clone(),
            Purpose::Gate,
            &snapshots,
        );
        if outcome.verdict() != Verdict::Passed {
            let mut findings = outcome.findings.into_iter();
            let first =
                findings.find(|finding| matches!(finding.kind, Kind::Violation | Kind::Unmeasured));
            return Err(first.map(|finding| finding.message).unwrap_or_default());
        }
        // A program may have fallen back on less than it takes alone.
        let counts = &measurement.shortages.counts;
        if scenario.capacity.is_none() && counts.iter().any(|count| count.refused > 0) {
            return Err("it ran out of memory and recovered".to_owned());
        }
        Ok(measurement)
    }

    /// By name.
    pub(super) fn measured_ahead(&self) -> MutexGuard<'_, HashMap<String, Ahead>> {
        self.measured_ahead
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
