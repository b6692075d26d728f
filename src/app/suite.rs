//! The one pipeline behind the harness and the command line: plan, run, judge.

use std::{
    collections::HashMap,
    fs,
    path::PathBuf,
    sync::{Mutex, OnceLock, PoisonError},
    thread,
    time::{Duration, Instant},
};

use super::{
    judging::{self, Purpose},
    options::Options,
};
use crate::{
    capture::{
        self, HelperFailure, Job, Stopped,
        interrupt::{self, Interrupted},
        rig::{Choice, GpuLock, Host, Refusal, Rig, Selection, Unavailable},
    },
    judge::{Cause, Finding, Outcome},
    ledger::{Ledger, Measurement},
    model::{CheckKind, Event, RigInfo, RigKind, text},
    recording::{self, Header, Origin, Recorder, Writer},
    scenario::Scenario,
};

const REQUIREMENT_TIMEOUT: Duration = Duration::from_secs(120);
const LOCK_RETRY: Duration = Duration::from_millis(50);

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
            // With an explicit `--rig sim` such a skip is expected, even in a strict run.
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
                capture::run_helper(command, &self.options.root, Some(REQUIREMENT_TIMEOUT))?,
            );
        }
        Ok(known[command].clone())
    }

    fn skip(&self, outcome: &mut Outcome, reason: String) {
        if self.options.strict {
            let help = "under CI or `--strict` a skip fails: provide what it needs, or leave it out with `--skip` or VRAMGATE_SKIP";
            outcome
                .findings
                .push(Finding::violation(CheckKind::Requires, reason, help));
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
        // If this run ends before it records, an earlier run's file must not be taken for its own.
        if let Some(stale) = self.recording_path(scenario).filter(|path| path.is_file()) {
            let _ = fs::remove_file(stale);
        }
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
                capture::run_helper(&setup.command, root, None)?
            {
                let finding = Finding::violation(
                    CheckKind::Exit,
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
        let measurement = self.capture(scenario, &rig, progress)?;
        *outcome = judging::conclude(
            scenario,
            &rig.info,
            measurement,
            self.purpose,
            &self.options.snapshots(),
        );
        Ok(())
    }

    /// Runs the scenario. Its events go to the ledger and, under `--record`, to a file.
    fn capture(
        &self,
        scenario: &Scenario,
        rig: &Rig,
        progress: &dyn Fn(Activity),
    ) -> Result<Measurement, Stopped> {
        let Options {
            root,
            strict,
            testbed,
            ..
        } = &self.options;
        let watched = self.purpose == Purpose::Watch;
        let origin = Origin {
            file: scenario.file.clone(),
            text: scenario.text.to_string(),
            watched,
            strict: *strict,
            testbed: testbed.clone(),
        };
        let (path, header) = (
            self.recording_path(scenario),
            Header::new(&scenario.name, &rig.info, origin),
        );
        let mut writer = path.as_ref().map(|path| Writer::create(path, &header));
        let mut ledger = Ledger::new(rig.info.layout());
        let mut output = |event: Event| {
            writer.iter_mut().for_each(|writer| writer.write(&event));
            ledger.apply(event);
        };
        let mut recorder = Recorder::new(root, &mut output);
        let job = Job {
            scenario,
            rig,
            root,
            attached: watched,
            progress: &|contexts| progress(Activity::Running { contexts }),
        };
        capture::run(&job, &mut recorder)?;
        recorder.finish();
        if let Some((path, writer)) = path.zip(writer) {
            writer.close().map_err(|error| {
                Unavailable::new(
                    format!("cannot write {}: {error}", path.display()),
                    "give `--record` a writable folder",
                )
            })?;
        }
        Ok(ledger.finish())
    }

    fn recording_path(&self, scenario: &Scenario) -> Option<PathBuf> {
        let file = format!("{}.{}", scenario.name, recording::EXTENSION);
        self.options.record.as_ref().map(|folder| folder.join(file))
    }
}

/// Any local user could hold the lock for ever, so after `patience` the run goes ahead without it.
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
                .push(Finding::unmeasured(CheckKind::Measurement, message, help));
            Ok(())
        }
    }
}
