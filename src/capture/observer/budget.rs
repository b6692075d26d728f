//! Shares each device's `capacity` out among the processes. Requests are answered one at a time, and
//! what is granted is set aside until it shows in the figures, so no block is given out twice.

use super::Observer;
use crate::{
    capture::process::family::Family,
    native::wire::{PAGE, Question},
};

/// What a process has asked for, for the call that it is making.
pub struct Claim {
    device: usize,
    bytes: u64,
    is_granted: bool,
}

impl Claim {
    /// For a context or a stack, this is the only measure of what it would have taken.
    pub fn declined(self) -> Option<u64> {
        (!self.is_granted && self.bytes > 0).then_some(self.bytes)
    }
}

impl Observer<'_> {
    pub fn answer_budget(&mut self, pid: u32, question: Question, family: &Family) -> u64 {
        // Programs load kernels, and end, without a message. Steps do neither.
        if self.job.scenario.has_programs() && !matches!(question, Question::Keep { .. }) {
            self.sample(family);
        }
        match question {
            Question::Free { device } => self.free_pages(device),
            Question::Claim { device, bytes } => self.claim(pid, device, bytes),
            Question::Keep { device } => {
                // NVML shows nothing of a process without a context, so its last reading would not do.
                let (layout, process) = (
                    self.job.rig.info.layout(),
                    self.known.get(&pid).map(|known| known.id),
                );
                let gpu = layout.gpu_of(device);
                let on_gpu = (0..layout.devices).filter(|&other| layout.gpu_of(other) == gpu);
                let before = on_gpu
                    .filter_map(|device| Some((self.job.resident)(device, Some(process?))))
                    .sum();
                let taken = self.listing().reading(pid)[gpu].saturating_sub(before);
                let claimed = self.claims.get(&pid).map_or(0, |claim| claim.bytes);
                self.claim(pid, device, taken.max(claimed))
            }
        }
    }

    fn claim(&mut self, pid: u32, device: usize, bytes: u64) -> u64 {
        self.claims.remove(&pid);
        let is_granted = self.room(device).is_some_and(|room| bytes <= room);
        self.claims.insert(
            pid,
            Claim {
                device,
                bytes,
                is_granted,
            },
        );
        is_granted.into()
    }

    /// What is left of a device's `capacity`. `None` if it has none, or has overflowed.
    fn room(&self, device: usize) -> Option<u64> {
        let claims = self
            .claims
            .values()
            .filter(|claim| claim.device == device && claim.is_granted);
        let claimed: u64 = claims.map(|claim| claim.bytes).sum();
        let capacity = self.job.scenario.capacity?;
        capacity.checked_sub((self.job.resident)(device, None) + claimed)
    }

    /// The bytes that a request could get: the driver gives out whole pages.
    pub(super) fn free_pages(&self, device: usize) -> u64 {
        self.room(device).unwrap_or(0) / PAGE * PAGE
    }
}
