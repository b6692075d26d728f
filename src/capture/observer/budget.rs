//! Shares each device's `capacity` out among the processes. Requests are answered one at a time, and
//! what is granted is set aside until it shows in the figures, so no block is given out twice.

use super::Observer;
use crate::{capture::process::family::Family, native::wire::Question};

/// What a process was granted for the call that it is making.
pub struct Claim {
    device: usize,
    bytes: u64,
}

impl Observer<'_> {
    pub fn answer_budget(&mut self, pid: u32, question: Question, family: &Family) -> u64 {
        // Programs load kernels, and end, without a message. Steps do neither.
        if self.job.scenario.has_programs() && !matches!(question, Question::Keep { .. }) {
            self.sample(family);
        }
        match question {
            Question::Free { device } => self.room(device).unwrap_or(0),
            Question::Claim { device, bytes } => self.claim(pid, Claim { device, bytes }),
            Question::Keep { device } => {
                let gpu = self.job.rig.info.layout().gpu_of(device);
                let last = self.known.get(&pid).and_then(|known| known.last.as_ref());
                let before = last.map_or(0, |reading| reading[gpu]);
                let taken = self.listing().reading(pid)[gpu].saturating_sub(before);
                // NVML shows nothing of a process that has no context.
                let claimed = self.claims.get(&pid).map_or(0, |claim| claim.bytes);
                self.claim(
                    pid,
                    Claim {
                        device,
                        bytes: taken.max(claimed),
                    },
                )
            }
        }
    }

    fn claim(&mut self, pid: u32, claim: Claim) -> u64 {
        self.claims.remove(&pid);
        let fits = self
            .room(claim.device)
            .is_some_and(|room| claim.bytes <= room);
        self.claims.extend(fits.then_some((pid, claim)));
        fits.into()
    }

    /// What is left of a device's `capacity`. `None` if it has none, or has overflowed.
    pub(super) fn room(&self, device: usize) -> Option<u64> {
        let claims = self.claims.values().filter(|claim| claim.device == device);
        let claimed: u64 = claims.map(|claim| claim.bytes).sum();
        let capacity = self.job.scenario.capacity?;
        capacity.checked_sub((self.job.resident)(device) + claimed)
    }
}
