//! A scenario's life: start, barrier, timeout and end.

use std::{
    process::ExitStatus,
    time::{Duration, Instant},
};

use super::{
    GRACE, Job, Stopped,
    channel::{Channel, ConnectionId, Content},
    family::{Family, command_line},
    launch::{self, Launched, describe_exit},
    observer::Observer,
};
use crate::{
    interrupt,
    ledger::Measurement,
    recording::{Event, Gap, Incident},
    scenario::END,
    wire::{ANSWER, Message},
    worker,
};

/// How often the runner looks at its processes, and samples NVML for programs.
const TICK: Duration = Duration::from_millis(10);

/// Whether the scenario may go on.
#[derive(PartialEq)]
enum Course {
    Continue,
    Stop,
}

pub struct Supervisor<'a> {
    job: &'a Job<'a>,
    /// Dropped first, so that no process sees the sockets close.
    family: Family,
    channel: Channel,
    observer: Observer<'a>,
    launched: Vec<Launched>,
    /// The step workers that wait at `end`.
    barrier: Vec<ConnectionId>,
}

impl<'a> Supervisor<'a> {
    pub fn new(job: &'a Job<'a>) -> Result<Self, Stopped> {
        let (channel, observer) = (Channel::open(&job.rig.stage)?, Observer::new(job)?);
        Ok(Self {
            job,
            family: Family::adopt()?,
            channel,
            observer,
            launched: Vec::new(),
            barrier: Vec::new(),
        })
    }

    pub fn run(mut self) -> Result<Measurement, Stopped> {
        if self.run_own_processes()? == Course::Stop || self.wait_for_the_rest()? == Course::Stop {
            self.observer.recorder.record(Event::CutShort);
        }
        drop(self.family);
        Ok(self.observer.finish().finish()?)
    }

    fn run_own_processes(&mut self) -> Result<Course, Stopped> {
        let deadline = Instant::now() + self.job.scenario.timeout;
        let (launched, failure) = launch::launch(self.job)?;
        launched
            .iter()
            .for_each(|launched| self.observer.launched(launched));
        self.launched = launched;
        if let Some(incident) = failure {
            self.observer.incident(incident);
            return Ok(Course::Stop);
        }
        while self.running().next().is_some() {
            if Instant::now() > deadline {
                self.time_out();
                return Ok(Course::Stop);
            }
            if self.tick()? == Course::Stop {
                return Ok(Course::Stop);
            }
        }
        Ok(Course::Continue)
    }

    fn wait_for_the_rest(&mut self) -> Result<Course, Stopped> {
        let deadline = Instant::now() + GRACE;
        loop {
            let remaining = self.family.reap(&self.running_pids());
            if remaining.is_empty() {
                self.observer.sample(&self.family);
                return Ok(Course::Continue);
            }
            if Instant::now() > deadline {
                if !self.observer.report_lingering(&self.family) {
                    self.observer.incident(Incident::Abandoned {
                        commands: remaining.into_iter().map(command_line).collect(),
                    });
                }
                return Ok(Course::Continue);
            }
            if self.tick()? == Course::Stop {
                return Ok(Course::Stop);
            }
        }
    }

    fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.launched.len()).filter(|&origin| self.launched[origin].status.is_none())
    }

    fn running_pids(&self) -> Vec<u32> {
        self.running()
            .map(|origin| self.launched[origin].child.id())
            .collect()
    }

    /// Serves the processes for one tick, then sees which have ended.
    fn tick(&mut self) -> Result<Course, Stopped> {
        let end = Instant::now() + TICK;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.serve(left)?;
        }
        interrupt::check()?;
        if self.observer.hopeless {
            return Ok(Course::Stop);
        }
        for origin in self.running().collect::<Vec<_>>() {
            if let Some(status) = self.launched[origin].child.try_wait()?
                && self.ended(origin, status) == Course::Stop
            {
                return Ok(Course::Stop);
            }
        }
        if self.family.has_zombie() {
            self.family.reap(&self.running_pids());
        }
        Ok(Course::Continue)
    }

    fn serve(&mut self, timeout: Duration) -> Result<(), Stopped> {
        let pipes = self
            .launched
            .iter()
            .filter_map(|launched| launched.output.fd());
        let requests = self.channel.receive(pipes, timeout)?;
        let mut listing = None;
        for request in requests {
            let (connection, pid) = (request.connection, request.pid);
            match request.content {
                Content::Message(Message::Mark(name)) => {
                    self.observer.handle(
                        connection,
                        pid,
                        Message::Mark(name.clone()),
                        &mut listing,
                    );
                    self.observer.mark(pid, name.clone());
                    if name == END {
                        self.arrive(connection)
                    } else {
                        self.channel.answer(connection, ANSWER)
                    }
                }
                Content::Message(message) => {
                    self.observer.handle(connection, pid, message, &mut listing);
                    self.channel.answer(connection, ANSWER);
                }
                Content::Mark(_) => self
                    .channel
                    .answer(connection, "error: only programs send marks\n"),
                Content::Closed => {
                    self.observer.closed(connection);
                    self.channel.close(connection);
                }
            }
        }
        self.launched
            .iter_mut()
            .for_each(|launched| launched.output.drain());
        Ok(())
    }

    fn arrive(&mut self, connection: ConnectionId) {
        self.barrier.push(connection);
        if self.barrier.len() == self.launched.len() {
            self.barrier
                .drain(..)
                .for_each(|connection| self.channel.answer(connection, ANSWER));
        }
    }

    fn ended(&mut self, origin: usize, status: ExitStatus) -> Course {
        let launched = &mut self.launched[origin];
        launched.status = Some(status);
        if status.success() {
            if !self.observer.origins[origin].greeted {
                self.observer.gap(Gap::NoHandshake {
                    group: launched.group,
                });
            }
            return Course::Continue;
        }
        let output = launched.output.tail();
        if status.code() == Some(worker::NO_DRIVER) {
            self.observer.gap(Gap::Driver { output });
        } else {
            let site = self.observer.current_step(origin);
            self.observer.incident(Incident::Failed {
                process: origin,
                status: describe_exit(status),
                site,
                output,
            });
        }
        Course::Stop
    }

    fn time_out(&mut self) {
        let mut running: Vec<usize> = self.running().collect();
        // Those at the barrier only wait for the others.
        running.sort_by_key(|&origin| self.observer.origins[origin].at_end);
        let (site, output) = (
            self.observer.current_step(running[0]),
            self.launched[running[0]].output.tail(),
        );
        self.observer.incident(Incident::TimedOut {
            running,
            site,
            output,
        });
    }
}
