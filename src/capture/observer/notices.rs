//! What processes say besides their calls, and whether that leaves the run measurable.

use super::Observer;
use crate::{
    capture::observer::crowding::Shortage,
    model::{Event, Gap, RigKind},
    native::wire::{Frame, Notice, Obstacle},
};

impl Observer<'_> {
    pub(super) fn notice(&mut self, notice: Notice, origin: usize) {
        let simulated = self.job.rig.info.kind == RigKind::Sim;
        match notice {
            Notice::Overlap => self.overlapped = true,
            Notice::UnreportedTensor => self.gap(Gap::UnreportedTensors),
            Notice::ForeignDevice => self.gap(Gap::ForeignDevice),
            Notice::Runtime if simulated => {
                self.gap(Gap::Runtime);
                self.must_stop = true;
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

    /// The first obstacle is the cause. The other ranks are about to meet it too.
    pub(super) fn give_up(&mut self, obstacle: Obstacle, stack: Vec<Frame>) {
        if !std::mem::replace(&mut self.must_stop, true) {
            let site = self.stack_site(stack);
            self.gap(Gap::Unfoldable { obstacle, site });
        }
    }

    /// `device` is `None` where only a program's last words say that memory ran out.
    pub fn out_of_memory(&mut self, device: Option<usize>, request: Option<u64>) {
        let (listing, layout) = (self.listing(), self.job.rig.info.layout());
        // A program that has ended has given its memory back.
        let released = if device.is_none() { self.most_held } else { 0 };
        if let Some(device) = device {
            self.ran_out_of_memory = true;
            self.sink.event(Event::OutOfMemory { device, request });
        }
        for device in (0..layout.devices).filter(|&each| device.is_none_or(|device| device == each))
        {
            let gpu = layout.gpu_of(device);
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
                self.must_stop |= !self.job.attached;
                return self.gap(Gap::Crowded { device, others });
            }
        }
    }
}
