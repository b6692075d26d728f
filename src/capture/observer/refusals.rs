//! Requests for memory that were refused, and how full the GPU was then.

use super::{Observer, crowding::Shortage};
use crate::{
    model::{Event, Gap, OutOfMemory, ProcessId, SiteId},
    native::wire::{Refusal, Refuser},
};

impl Observer<'_> {
    pub(super) fn refused(&mut self, process: ProcessId, refusal: Refusal, site: Option<SiteId>) {
        let Refusal {
            device,
            wanted,
            bytes,
            by,
        } = refusal;
        self.ran_out_of_memory = true;
        self.read_journals();
        let is_about_the_gpu = by == Refuser::Driver || self.job.scenario.capacity.is_none();
        let gpu = is_about_the_gpu.then(|| self.shortage(device, bytes));
        let free = match &gpu {
            Some(gpu) => gpu.as_ref().map(|gpu| gpu.free),
            None => Some(self.free_pages(device)),
        };
        let gpu = gpu.flatten();
        self.sink.event(Event::OutOfMemory(OutOfMemory {
            device,
            request: bytes,
            process: Some(process),
            site,
            wanted,
            by,
            free,
            outsiders: gpu.as_ref().map(Shortage::outsiders),
        }));
        if by == Refuser::Driver {
            self.is_crowded(device, gpu);
        }
    }

    /// For when only a program's last words say that memory ran out.
    pub fn ended_out_of_memory(&mut self) {
        for device in 0..self.job.scenario.devices {
            // The program has given its memory back by now.
            let then = self.shortage(device, None).map(|now| Shortage {
                free: now.free.saturating_sub(self.most_held),
                ..now
            });
            if self.is_crowded(device, then) {
                return;
            }
        }
    }

    /// If other programs are to blame, this reports them and ends the run.
    fn is_crowded(&mut self, device: usize, shortage: Option<Shortage>) -> bool {
        let Some(others) = shortage.and_then(|shortage| shortage.caused_by_others()) else {
            return false;
        };
        self.must_stop |= !self.job.attached;
        self.gap(Gap::Crowded { device, others });
        true
    }

    fn shortage(&mut self, device: usize, request: Option<u64>) -> Option<Shortage> {
        let (listing, gpu) = (self.listing(), self.job.rig.info.layout().gpu_of(device));
        let departed = self
            .departed
            .iter()
            .filter(|pid| !self.known.contains_key(pid));
        let holders = self.known.keys().chain(departed);
        let (used, free) = self.meter.occupancy(gpu)?;
        Some(Shortage {
            used,
            free,
            ours: holders.map(|&pid| listing.reading(pid)[gpu]).sum(),
            holders: self.contexts,
            request,
        })
    }
}
