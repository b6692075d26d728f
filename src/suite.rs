//! The one pipeline behind the harness and the command line: plan, run, judge.

use std::{
    collections::HashMap,
    sync::{Mutex, OnceLock, PoisonError},
    thread,
    time::{Duration, Instant},
};

use crate::{
    interrupt::{self, Interrupted},
    judge::{self, Cause, Finding, Judgement, MEASUREMENT},
    ledger::Measurement,
    options::Options,
    outcome::Outcome,
    rig::{Choice, GpuLock, Host, Refusal, Rig, RigInfo, RigKind, Selection, Unavailable},
    run::{self, HelperFailure, Job, Stopped},
    scenario::Scenario,
    snapshot::{Policy, Reviewer},
    stack, text,
};

const REQUIREMENT_TIMEOUT: Duration = Duration::from_secs(120);
const LOCK_RETRY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Gate,
    /// The program is attached, and gets remarks in place of snapshots.
    Watch,
    /// Only the figures are wanted.
    Probe,
}

pub struct Suite {
    pub options: Options,
    purpose: Purpose,
    host: OnceLock<Host>,
    /// What each `requires: {command}` has said.
    commands: Mutex<HashMap<Vec<String>, Option<HelperFailure>>>,
}

pub enum Plan {
    Run(Selection, RigInfo),
    /// The outcome is known without running.
    Settled(Box<Outcome>),
}

impl Plan {
    pub fn rig(&self) -> Option<&RigInfo> {
        match self {
            Self::Run(_, rig) => Some(rig),
            Self::Settled(outcome) => outcome.rig.as_ref(),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Activity {
    SettingUp,
    WaitingForGpu,
    Running { contexts: u64 },
}

impl Suite {
    pub fn new(options: Options, purpose: Purpose) -> Self {
        Self {
            options,
            purpose,
            host: OnceLock::new(),
            commands: Mutex::default(),
        }
    }

    /// How many devices the chosen rig has without folding.
    pub fn natural_devices(&self) -> usize {
        match matches!(self.options.rig, Choice::Auto | Choice::Real).then(|| self.host()) {
            Some(Host::Ready(machine)) => machine.alike().len(),
            _ => 1,
        }
    }

    pub fn host(&self) -> &Host {
        self.host.get_or_init(Host::discover)
    }

    /// Does `work` while NVML starts, which takes as long as reading a hundred scenarios.
    pub fn while_starting<T>(&self, work: impl FnOnce() -> T) -> T {
        thread::scope(|scope| {
            // No process may start before the scenarios are known to be valid.
            if self.options.rig != Choice::Sim && !Host::may_need_a_probe() {
                let _ = thread::Builder::new().spawn_scoped(scope, || self.host());
            }
            work()
        })
    }

    /// Why `auto` has no GPU to use, once it has looked.
    pub fn reason_for_simulating(&self) -> Option<&str> {
        match self.host.get() {
            Some(Host::Absent(reason))
                if !self.options.strict && self.options.rig == Choice::Auto =>
            {
                Some(reason)
            }
            _ => None,
        }
    }

    /// Decides ahead of the run whether it can happen, because nextest must know skips by then.
    pub fn plan(&self, scenario: &Scenario) -> Result<Plan, Interrupted> {
        let mut outcome = Outcome::new(scenario, None);
        match self.select(&mut outcome) {
            Ok(Some(plan)) => return Ok(plan),
            Ok(None) => {}
            Err(stopped) => give_up(stopped, &mut outcome)?,
        }
        Ok(Plan::Settled(Box::new(outcome)))
    }

    fn select(&self, outcome: &mut Outcome) -> Result<Option<Plan>, Stopped> {
        let devices = outcome.scenario.devices;
        let selection =
            match Selection::choose(self.options.rig, devices, self.options.strict, || {
                self.host()
            }) {
                Ok(selection) => selection,
                Err(Refusal::Unavailable(unavailable)) => return Err(unavailable.into()),
                Err(Refusal::TooFew(reason)) => {
                    self.skip(outcome, format!("{reason}; `--rig folded` needs only one"));
                    return Ok(None);
                }
            };
        let rig = Rig::open(&selection, devices)?;
        outcome.rig = Some(rig.info.clone());
        let requires = &outcome.scenario.requires;
        let lacking = match requires.free {
            _ if requires.gpu && rig.info.kind == RigKind::Sim => {
                Some("needs a real GPU".to_owned())
            }
            Some(free) => rig.lacks(free, true)?,
            None => None,
        };
        if let Some(reason) = lacking {
            // Whoever asks for the simulator knows that it is no GPU.
            match self.options.rig {
                Choice::Sim => outcome.skipped = Some(reason),
                _ => self.skip(outcome, reason),
            }
        } else if let Some(command) = &requires.command
            && let Some(failure) = self.try_command(command)?
        {
            let reason = format!(
                "needs `{}` to succeed, but it {}",
                text::clipped(&command.join(" "), 80),
                failure.status
            );
            self.skip(outcome, reason);
        } else {
            return Ok(Some(Plan::Run(selection, rig.info.clone())));
        }
        Ok(None)
    }

    fn try_command(&self, command: &[String]) -> Result<Option<HelperFailure>, Interrupted> {
        let mut known = self.commands.lock().unwrap_or_else(PoisonError::into_inner);
        if !known.contains_key(command) {
            known.insert(
                command.to_vec(),
                run::run_helper(command, &self.options.root, Some(REQUIREMENT_TIMEOUT))?,
            );
        }
        Ok(known[command].clone())
    }

    fn skip(&self, outcome: &mut Outcome, reason: String) {
        if self.options.strict {
            let help = "under CI or `--strict` a skip fails: provide what it needs, or leave it out with `--skip` or VRAMGATE_SKIP";
            outcome
                .findings
                .push(Finding::violation("requires", reason, help));
        } else {
            outcome.skipped = Some(reason);
        }
    }

    pub fn execute(
        &self,
        scenario: &Scenario,
        plan: Plan,
        progress: &dyn Fn(Activity),
    ) -> Result<Outcome, Interrupted> {
        interrupt::check()?;
        let (selection, rig) = match plan {
            Plan::Run(selection, rig) => (selection, rig),
            Plan::Settled(outcome) => return Ok(*outcome),
        };
        let mut outcome = Outcome::new(scenario, Some(rig));
        if let Err(stopped) = self.measure(scenario, &selection, &mut outcome, progress) {
            give_up(stopped, &mut outcome)?;
        }
        Ok(outcome)
    }

    fn measure(
        &self,
        scenario: &Scenario,
        selection: &Selection,
        outcome: &mut Outcome,
        progress: &dyn Fn(Activity),
    ) -> Result<(), Stopped> {
        let root = &self.options.root;
        if let Some(setup) = &scenario.setup {
            progress(Activity::SettingUp);
            if let Some(HelperFailure { status, output }) =
                run::run_helper(&setup.command, root, None)?
            {
                let finding = Finding::violation(
                    "exit",
                    format!("`setup` {status}"),
                    "make it succeed when run from the root",
                );
                outcome.findings.push(
                    finding
                        .with_output(&output)
                        .caused_by(vec![Cause::line(&setup.location, "setup")]),
                );
                return Ok(());
            }
        }
        let rig = Rig::open(selection, scenario.devices)?;
        // A watched command may run for days, and must not keep gates waiting.
        let _lock = match self.purpose {
            Purpose::Gate => wait_for(&rig, scenario.timeout, progress)?,
            Purpose::Watch | Purpose::Probe => None,
        };
        if let Some(reason) = scenario
            .requires
            .free
            .map(|free| rig.lacks(free, false))
            .transpose()?
            .flatten()
        {
            self.skip(outcome, reason);
            return Ok(());
        }
        progress(Activity::Running { contexts: 0 });
        let start = Instant::now();
        let measurement = run::run(&Job {
            scenario,
            rig: &rig,
            root,
            recording: self
                .options
                .record
                .as_ref()
                .map(|folder| folder.join(format!("{}.jsonl", scenario.name))),
            attached: self.purpose == Purpose::Watch,
            progress: &|contexts| progress(Activity::Running { contexts }),
        })?;
        outcome.elapsed = start.elapsed();

        let mut judgement = judge::judge(scenario, &measurement);
        if self.purpose == Purpose::Watch {
            judgement
                .findings
                .splice(0..0, judge::remarks(scenario, &measurement));
        } else if self.purpose == Purpose::Gate && judgement.complete {
            self.review(
                scenario,
                &rig.info,
                &measurement,
                self.options.policy,
                &mut judgement,
            );
        }
        stack::name_frames(&mut judgement.findings, root);
        outcome.recorded = judgement.recorded;
        (outcome.findings, outcome.notes, outcome.measurement) =
            (judgement.findings, judgement.notes, Some(measurement));
        Ok(())
    }

    /// Compares a complete run with its snapshots.
    pub fn review(
        &self,
        scenario: &Scenario,
        rig: &RigInfo,
        measurement: &Measurement,
        policy: Policy,
        judgement: &mut Judgement,
    ) {
        let Options {
            root,
            testbed,
            strict,
            ..
        } = &self.options;
        let reviews = Reviewer {
            root,
            scenario,
            measurement,
            policy,
        }
        .review(rig, testbed.as_deref());
        judge::judge_snapshots(&reviews, scenario, measurement, *strict, judgement);
    }
}

/// Anyone can hold the lock for ever, so after `patience` the run goes ahead as a neighbour.
fn wait_for(
    rig: &Rig,
    patience: Duration,
    progress: &dyn Fn(Activity),
) -> Result<Option<GpuLock>, Interrupted> {
    let (start, mut lock) = (Instant::now(), rig.try_lock());
    if lock.is_none() {
        progress(Activity::WaitingForGpu);
    }
    while lock.is_none() && start.elapsed() < patience {
        thread::sleep(LOCK_RETRY);
        interrupt::check()?;
        lock = rig.try_lock();
    }
    Ok(lock)
}

fn give_up(stopped: Stopped, outcome: &mut Outcome) -> Result<(), Interrupted> {
    match stopped {
        Stopped::Interrupted(interrupted) => Err(interrupted),
        Stopped::Unavailable(Unavailable { message, help }) => {
            outcome
                .findings
                .push(Finding::unmeasured(MEASUREMENT, message, help));
            Ok(())
        }
    }
}
