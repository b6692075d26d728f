//! Checks that each event read from a file could have come from a run. The ledger and the judge
//! rely on that, and index by the numbers in events.

use super::reader::{Cause, Wholeness};
use crate::{
    model::{Event, Gap, Incident, Layout, ProcessId, SiteId},
    native::wire::Call,
    scenario::{END, MAX_PROCESSES, Scenario, mark_name_problem},
};

/// More than any GPU has, and small enough that sums of it do not overflow.
const MOST_BYTES: u64 = 1 << 42;

#[derive(Default)]
struct Process {
    is_launched: bool,
    has_called: bool,
    is_gone: bool,
    reached_end: bool,
}

pub struct Validator<'a> {
    layout: Layout,
    /// `None` where the events are to be measured, but not judged.
    scenario: Option<&'a Scenario>,
    processes: Vec<Process>,
    sites: usize,
    /// The run said that it stopped with processes still alive.
    ended_early: bool,
}

fn require(holds: bool, fault: &str) -> Result<(), Cause> {
    holds
        .then_some(())
        .ok_or_else(|| Cause::Damaged(fault.to_owned()))
}

fn size(bytes: u64) -> Result<(), Cause> {
    require(bytes <= MOST_BYTES, "a size is larger than any GPU")
}

impl<'a> Validator<'a> {
    pub fn new(layout: Layout, scenario: Option<&'a Scenario>) -> Result<Self, Cause> {
        if let Some(scenario) = scenario.filter(|scenario| scenario.devices != layout.devices) {
            return Err(Cause::OtherScenario(format!(
                "it has `devices: {}`, and {} now has {}",
                layout.devices, scenario.file, scenario.devices
            )));
        }
        Ok(Self {
            layout,
            scenario,
            processes: Vec::new(),
            sites: 0,
            ended_early: false,
        })
    }

    pub fn check(&mut self, event: &Event) -> Result<(), Cause> {
        match event {
            Event::Time(_) => {}
            Event::Site(_) => self.sites += 1,
            Event::Began { group, parent, .. } => {
                self.group(*group)?;
                match parent {
                    Some(parent) => self.process(*parent).map(drop)?,
                    None => require(
                        self.processes.last().is_none_or(|last| last.is_launched),
                        "a process has no parent",
                    )?,
                }
                self.processes.push(Process {
                    is_launched: parent.is_none(),
                    ..Process::default()
                });
            }
            Event::Loaded { process, .. } | Event::Variable { process, .. } => {
                self.process(*process).map(drop)?
            }
            Event::Read { process, reading } | Event::Sampled { process, reading } => {
                self.process(*process)?;
                self.reading(reading)?;
            }
            Event::Called {
                process,
                call,
                site,
                reading,
            } => {
                self.process(*process)?.has_called = true;
                self.call(call)?;
                self.site(*site)?;
                self.reading(reading)?;
            }
            Event::Marked { process, name } => {
                require(
                    name == END || mark_name_problem(name).is_none(),
                    "a mark has no valid name",
                )?;
                if let Some(process) = process {
                    self.process(*process)?.reached_end |= name == END;
                }
            }
            Event::Gone { process } => self.process(*process)?.is_gone = true,
            Event::OutOfMemory { device, .. } => self.device(*device)?,
            Event::Incident(incident) => self.incident(incident)?,
            Event::Gap(Gap::NoHandshake { group }) => self.group(*group)?,
            Event::Gap(Gap::Unfoldable { site, .. }) => self.site(*site)?,
            Event::Gap(_) => {}
            Event::CutShort => self.ended_early = true,
        }
        Ok(())
    }

    fn call(&self, call: &Call) -> Result<(), Cause> {
        match *call {
            Call::Open { device, .. } | Call::Switch { device } => self.device(device),
            Call::Alloc { device, bytes, .. }
            | Call::Pool {
                device,
                reserved: bytes,
                ..
            } => self.device(device).and(size(bytes)),
            Call::Close { .. }
            | Call::Free { .. }
            | Call::FreeLater { .. }
            | Call::Stack { .. }
            | Call::Nothing => Ok(()),
        }
    }

    fn incident(&mut self, incident: &Incident) -> Result<(), Cause> {
        match incident {
            Incident::NotStarted { group, .. } => self.group(*group),
            Incident::Failed { process, site, .. } => {
                self.launched(&[*process]).and(self.site(*site))
            }
            Incident::TimedOut { running, site, .. } => {
                self.launched(running).and(self.site(*site))
            }
            Incident::Abandoned { commands } => {
                self.ended_early = true;
                require(!commands.is_empty(), "a list of processes is empty")
            }
            Incident::Lingered { .. } => {
                self.ended_early = true;
                Ok(())
            }
            Incident::Managed { .. } | Incident::Overlap | Incident::BadMark { .. } => Ok(()),
        }
    }

    fn process(&mut self, id: ProcessId) -> Result<&mut Process, Cause> {
        let unknown = || Cause::Damaged(format!("process {id} never began"));
        self.processes.get_mut(id).ok_or_else(unknown)
    }

    fn launched(&self, ids: &[ProcessId]) -> Result<(), Cause> {
        let is_launched = |id: &ProcessId| {
            self.processes
                .get(*id)
                .is_some_and(|process| process.is_launched)
        };
        require(
            !ids.is_empty() && ids.iter().all(is_launched),
            "it names a process that the runner did not start",
        )
    }

    fn group(&self, group: usize) -> Result<(), Cause> {
        match self.scenario {
            Some(scenario) if group >= scenario.groups.len() => Err(Cause::OtherScenario(format!(
                "it has a group of processes that {} lacks",
                scenario.file
            ))),
            _ => require(group < MAX_PROCESSES as usize, "it has too many groups"),
        }
    }

    fn device(&self, device: usize) -> Result<(), Cause> {
        require(
            device < self.layout.devices,
            "it names a device that the rig lacks",
        )
    }

    fn site(&self, site: Option<SiteId>) -> Result<(), Cause> {
        require(
            site.is_none_or(|site| site < self.sites),
            "it names a site that it does not have",
        )
    }

    fn reading(&self, reading: &[u64]) -> Result<(), Cause> {
        require(
            reading.len() == self.layout.gpus(),
            "a reading does not have one number for each GPU",
        )?;
        reading.iter().copied().try_for_each(size)
    }

    /// Format 1 has no closing line, so its events must show that the run had ended.
    pub fn infer_wholeness(&self) -> Result<Wholeness, Cause> {
        if self.ended_early {
            return Ok(Wholeness::Certain);
        }
        let launched = || self.processes.iter().filter(|process| process.is_launched);
        let (wanted, workers) = self.scenario.map_or((1, 0), |scenario| {
            let with_steps = scenario.groups.iter().filter(|group| group.has_steps());
            (
                scenario.process_count(),
                with_steps.map(|group| group.count.unwrap_or(1)).sum(),
            )
        });
        let is_running = |process: &Process| process.has_called && !process.is_gone;
        if self.processes.iter().any(is_running)
            || launched().filter(|process| process.reached_end).count() < workers as usize
        {
            Err(Cause::CutOff("it ends while processes are still running"))
        } else if (launched().count() as u64) < wanted {
            Err(Cause::CutOff("it ends before every process has started"))
        } else if launched().all(|process| process.is_gone || process.reached_end) {
            Ok(Wholeness::Certain)
        } else {
            Ok(Wholeness::Likely)
        }
    }
}
