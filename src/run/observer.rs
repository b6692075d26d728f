//! Turns the processes' messages and NVML's readings into events.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    Job, Stopped,
    census::Census,
    channel::ConnectionId,
    crowding::Shortage,
    family::{self, Family, Identity, command_line},
    guardian::Guardian,
    launch::Launched,
    recorder::Recorder,
};
use crate::{
    recording::{Event, Gap, Incident, ProcessId, Reading, Site, SiteId},
    rig::{Listing, Meter, RigKind},
    scenario::END,
    stack,
    wire::{Call, Frame, Message, Notice, Obstacle},
};

/// A living process that has shaken hands.
struct Known {
    id: ProcessId,
    identity: Identity,
    origin: usize,
    has_called: bool,
    last: Option<Reading>,
}

/// A process that the runner started, with all its descendants.
#[derive(Default)]
pub struct Origin {
    group: usize,
    pub greeted: bool,
    step: Option<usize>,
    pub at_end: bool,
    pub missing_function: Option<String>,
}

pub struct Observer<'a> {
    job: &'a Job<'a>,
    meter: Meter<'a>,
    census: Census,
    /// Step workers start nothing, and die with the runner unaided.
    guardian: Option<Guardian>,
    pub recorder: Recorder,
    pub origins: Vec<Origin>,
    known: BTreeMap<u32, Known>,
    /// The pid behind each connection that is between `Before` and `After`.
    in_call: HashMap<ConnectionId, u32>,
    /// Holders that have ended. A forked child can keep their memory alive.
    departed: HashSet<u32>,
    /// Listed pids that have been looked into, for as long as they stay listed.
    examined: HashSet<u32>,
    contexts: u64,
    /// The highest reading of any one process.
    most_held: u64,
    managed: u64,
    overlapped: bool,
    /// Nothing that follows could be measured.
    pub hopeless: bool,
}

impl<'a> Observer<'a> {
    pub fn new(job: &'a Job<'a>) -> Result<Self, Stopped> {
        let (origins, known, in_call, departed, examined) = Default::default();
        let (meter, recorder) = (job.rig.meter()?, Recorder::new(job));
        Ok(Self {
            job,
            meter,
            census: Census::default(),
            guardian: job
                .scenario
                .has_programs()
                .then(|| Guardian::start(Some(&job.rig.stage.socket())))
                .transpose()?,
            recorder,
            origins,
            known,
            in_call,
            departed,
            examined,
            contexts: 0,
            most_held: 0,
            managed: 0,
            overlapped: false,
            hopeless: false,
        })
    }

    /// The runner's processes are the first to begin, so an origin is also a process id.
    pub fn launched(&mut self, launched: &Launched) {
        let (pid, origin) = (launched.child.id(), self.origins.len());
        self.origins.push(Origin {
            group: launched.group,
            ..Origin::default()
        });
        self.begin(pid, origin, None, launched.rank);
    }

    fn begin(&mut self, pid: u32, origin: usize, parent: Option<ProcessId>, rank: Option<u32>) {
        let id = self.recorder.next_process();
        let group = self.origins[origin].group;
        self.recorder.record(Event::Began {
            pid,
            group,
            parent,
            rank,
            command: command_line(pid),
        });
        if let Some((identity, _)) = Identity::of(pid) {
            self.guardian
                .iter_mut()
                .for_each(|guardian| guardian.watch(identity));
            self.known.insert(
                pid,
                Known {
                    id,
                    identity,
                    origin,
                    has_called: false,
                    last: None,
                },
            );
        }
    }

    fn hello(&mut self, pid: u32, origin: usize, rank: Option<u32>) {
        // Whoever has ended by now was never alive together with this process.
        if self
            .known
            .get(&pid)
            .is_none_or(|known| !known.identity.is_alive())
        {
            self.notice_departures(|_| true);
        }
        if let Some(known) = self.known.get_mut(&pid) {
            known.last = None;
            let process = known.id;
            self.recorder.record(Event::Loaded {
                process,
                rank,
                command: command_line(pid),
            });
            if let Some(origin) = self.origins.get_mut(process) {
                origin.greeted = true;
            }
        } else if origin < self.origins.len() {
            let parent = Identity::of(pid).and_then(|(_, parent)| self.known.get(&parent));
            self.begin(
                pid,
                origin,
                Some(parent.map_or(origin, |parent| parent.id)),
                rank,
            );
        }
    }

    fn notice_departures(&mut self, among: fn(&Known) -> bool) {
        for (pid, known) in self
            .known
            .extract_if(.., |_, known| among(known) && !known.identity.is_alive())
        {
            self.recorder.record(Event::Gone { process: known.id });
            self.census.forget(pid);
            if known.has_called {
                self.departed.insert(pid);
            }
        }
    }

    pub fn listing(&mut self) -> Listing {
        match self.meter.read() {
            Ok(mut listing) => {
                self.census.translate(&mut listing);
                listing
            }
            Err(error) => {
                self.gap(Gap::Nvml {
                    error: error.to_string(),
                });
                self.meter.empty()
            }
        }
    }

    /// The pages that a process with a new context must hold, if NVML's list does not show it yet.
    pub fn locate(&mut self, pid: u32, listing: &mut Option<Listing>) -> Option<u64> {
        let before: u64 = self.known.get(&pid)?.last.iter().flatten().sum();
        let listing = listing.get_or_insert_with(|| self.listing());
        if !self.census.is_searching(pid) && listing.reading(pid).iter().sum::<u64>() > before {
            self.census.found_as_itself(pid);
            return None;
        }
        self.census.search(pid, listing)
    }

    /// `device` is `None` where only a program's last words say that memory ran out.
    pub fn out_of_memory(&mut self, device: Option<usize>, request: Option<u64>) {
        let (listing, layout) = (self.listing(), self.job.rig.info.layout());
        // A program that has ended has given its memory back.
        let released = if device.is_none() { self.most_held } else { 0 };
        if let Some(device) = device {
            self.recorder.record(Event::OutOfMemory { device, request });
        }
        for device in (0..layout.devices).filter(|&each| device.is_none_or(|device| device == each))
        {
            let gpu = if layout.folded { 0 } else { device };
            let holders = self.known.keys().chain(
                self.departed
                    .iter()
                    .filter(|pid| !self.known.contains_key(pid)),
            );
            let ours = holders.map(|&pid| listing.reading(pid)[gpu]).sum();
            let shortage = self.meter.occupancy(gpu).map(|(used, free)| Shortage {
                used,
                free: free.saturating_sub(released),
                ours,
                holders: self.contexts,
                request,
            });
            if let Some(others) = shortage.and_then(|shortage| shortage.caused_by_others()) {
                self.hopeless |= !self.job.attached;
                return self.gap(Gap::Crowded { device, others });
            }
        }
    }

    pub fn gap(&mut self, gap: Gap) {
        self.recorder.record(Event::Gap(gap));
    }

    pub fn incident(&mut self, incident: Incident) {
        self.recorder.record(Event::Incident(incident));
    }

    /// `listing` is shared by all the messages that arrived together, and read when first needed.
    pub fn handle(
        &mut self,
        connection: ConnectionId,
        pid: u32,
        message: Message,
        listing: &mut Option<Listing>,
    ) {
        if let Message::Hello { origin, rank } = message {
            return self.hello(pid, origin, rank);
        }
        if let Message::Unfoldable { obstacle, stack } = message {
            return self.give_up(obstacle, stack);
        }
        // Without a handshake it stays unknown, and is caught when NVML lists it.
        let Some(&Known {
            id: process,
            origin,
            ..
        }) = self.known.get(&pid)
        else {
            return;
        };
        let mut read = |observer: &mut Self| {
            let reading = listing
                .get_or_insert_with(|| observer.listing())
                .reading(pid);
            observer
                .known
                .entry(pid)
                .and_modify(|known| known.last = Some(reading.clone()));
            reading
        };
        match message {
            Message::Before => {
                let reading = read(self);
                if let Some(listing) = listing
                    .as_ref()
                    .filter(|_| reading.iter().all(|&bytes| bytes == 0))
                {
                    self.census.before_first_context(pid, listing);
                }
                // With another of its calls under way, the change is that call's to explain.
                if !self.is_in_call(pid) {
                    self.recorder.record(Event::Read { process, reading });
                }
                self.in_call.insert(connection, pid);
            }
            Message::After { call, stack } => {
                self.in_call.remove(&connection);
                self.census.end_search(pid);
                self.known
                    .entry(pid)
                    .and_modify(|known| known.has_called = true);
                let (reading, site) = (read(self), self.site_of(&call, origin, stack));
                self.most_held = reading.iter().copied().fold(self.most_held, u64::max);
                if matches!(call, Call::Open { .. }) {
                    self.contexts += 1;
                    (self.job.progress)(self.contexts);
                }
                self.recorder.record(Event::Called {
                    process,
                    call,
                    site,
                    reading,
                });
            }
            Message::Leaving | Message::Mark(_) if !self.is_in_call(pid) => {
                let reading = read(self);
                self.recorder.record(Event::Read { process, reading });
            }
            Message::Step(step) => self.origins[origin].step = Some(step),
            Message::Notice(notice) => self.notice(notice, origin),
            Message::Hello { .. }
            | Message::Locate
            | Message::Leaving
            | Message::Mark(_)
            | Message::Unfoldable { .. } => {}
        }
    }

    /// The first obstacle is the cause. The other ranks are about to meet it too.
    fn give_up(&mut self, obstacle: Obstacle, stack: Vec<Frame>) {
        if !std::mem::replace(&mut self.hopeless, true) {
            let site = (!stack.is_empty()).then(|| Site::Stack(stack::condense(stack)));
            let site = site.and_then(|site| self.recorder.site(site));
            self.gap(Gap::Unfoldable { obstacle, site });
        }
    }

    fn notice(&mut self, notice: Notice, origin: usize) {
        let simulated = self.job.rig.info.kind == RigKind::Sim;
        match notice {
            Notice::Managed { bytes } => self.managed = self.managed.saturating_add(bytes),
            Notice::Overlap => self.overlapped = true,
            Notice::LostCall => self.gap(Gap::LostCall),
            Notice::ForeignDevice => self.gap(Gap::ForeignDevice),
            Notice::Runtime if simulated => {
                self.gap(Gap::Runtime);
                self.hopeless = true;
            }
            Notice::MissingFunction(name) if simulated => {
                self.origins[origin].missing_function = Some(name)
            }
            Notice::OutOfMemory { device, bytes } => self.out_of_memory(Some(device), bytes),
            Notice::DeviceBusy => self.gap(Gap::DeviceBusy),
            // A step worker says so itself, in more words.
            Notice::NoStart(status)
                if !self.job.scenario.groups[self.origins[origin].group].has_steps() =>
            {
                self.gap(Gap::Driver {
                    output: format!("cuInit returned error {status}"),
                });
            }
            Notice::Runtime | Notice::MissingFunction(_) | Notice::NoStart(_) => {}
        }
    }

    pub fn origin_of(&self, pid: u32) -> Option<usize> {
        self.known.get(&pid).map(|known| known.origin)
    }

    pub fn closed(&mut self, connection: ConnectionId) {
        self.in_call.remove(&connection);
    }

    fn is_in_call(&self, pid: u32) -> bool {
        self.in_call.values().any(|&caller| caller == pid)
    }

    fn site_of(&mut self, call: &Call, origin: usize, stack: Vec<Frame>) -> Option<SiteId> {
        match call {
            Call::Open { .. } | Call::Alloc { .. } | Call::Pool { .. } if stack.is_empty() => {
                self.current_step(origin)
            }
            Call::Open { .. } | Call::Alloc { .. } | Call::Pool { .. } => {
                self.recorder.site(Site::Stack(stack::condense(stack)))
            }
            _ => None,
        }
    }

    pub fn current_step(&mut self, origin: usize) -> Option<SiteId> {
        let source = self
            .job
            .scenario
            .step_sources
            .get(self.origins[origin].step?)?;
        self.recorder.site(Site::Step(source.clone()))
    }

    pub fn mark(&mut self, pid: u32, name: String) {
        let sender = self.known.get(&pid);
        if let Some(sender) = sender {
            self.origins[sender.origin].at_end = name == END;
        }
        self.recorder.record(Event::Marked {
            process: sender.map(|known| known.id),
            name,
        });
    }

    /// Reads every process, to catch what no hook sees: kernels, stacks, and unobserved children.
    pub fn sample(&mut self, family: &Family) -> Listing {
        self.notice_departures(|known| known.has_called);
        let listing = self.listing();
        let elsewhere = self.meter.elsewhere();
        let listed: HashSet<u32> = listing.pids().chain(elsewhere.iter().copied()).collect();
        let mut events = Vec::new();
        for (&pid, known) in self.known.iter_mut().filter(|(_, known)| known.has_called) {
            let reading = listing.reading(pid);
            if known.last.as_ref() != Some(&reading)
                && !self.in_call.values().any(|&caller| caller == pid)
            {
                known.last = Some(reading.clone());
                events.push(Event::Sampled {
                    process: known.id,
                    reading,
                });
            }
        }
        events
            .into_iter()
            .for_each(|event| self.recorder.record(event));
        for &pid in &listed {
            let is_observed =
                self.is_in_call(pid) || self.known.get(&pid).is_some_and(|known| known.has_called);
            if is_observed {
                if elsewhere.contains(&pid) && self.examined.insert(pid) {
                    self.gap(Gap::ForeignDevice);
                }
            } else if self.examined.insert(pid) {
                self.examine(pid, family);
            }
        }
        self.examined.retain(|pid| listed.contains(pid));
        listing
    }

    /// Looks into a listed process that the shim has seen no call of.
    fn examine(&mut self, pid: u32, family: &Family) {
        // The id may be a thread's, of a process that is only now being found.
        let pid = family::process_of(pid);
        if self.is_in_call(pid) {
            return;
        }
        let suspect = if self.is_ours(pid, family) {
            Some(pid)
        } else if self.census.ids_differ()
            || Identity::of(pid).is_none() && !self.departed.contains(&pid)
        {
            // An id that means nothing here may still be one of ours.
            family.unobserved().next()
        } else {
            None
        };
        if let Some(pid) = suspect {
            if let (Some(guardian), Some((process, _))) = (&mut self.guardian, Identity::of(pid)) {
                guardian.watch(process);
            }
            self.gap(Gap::Unobserved {
                pid,
                command: command_line(pid),
            });
        }
    }

    fn is_ours(&self, pid: u32, family: &Family) -> bool {
        // Only the scenario's processes can reach its simulator, even if they are gone by now.
        let private = self.job.rig.info.kind == RigKind::Sim;
        !self.departed.contains(&pid) && (private || family.contains(pid))
    }

    /// Reports the processes that still hold the GPU. Says whether there were any.
    pub fn report_lingering(&mut self, family: &Family) -> bool {
        let listing = self.sample(family);
        let mut pids: Vec<u32> = listing
            .pids()
            .filter(|pid| family.contains(*pid) || self.departed.contains(pid))
            .collect();
        pids.sort_unstable();
        for &pid in &pids {
            let bytes = Some(listing.reading(pid).iter().sum()).filter(|&bytes| bytes > 0);
            let command = if family.contains(pid) {
                command_line(pid)
            } else {
                "gone, but a forked child kept its memory".to_owned()
            };
            self.incident(Incident::Lingered {
                pid,
                command,
                bytes,
            });
        }
        !pids.is_empty()
    }

    pub fn finish(mut self) -> Recorder {
        if self.managed > 0 {
            self.incident(Incident::Managed {
                bytes: self.managed,
            });
        }
        if self.overlapped {
            self.incident(Incident::Overlap);
        }
        self.recorder
    }
}
