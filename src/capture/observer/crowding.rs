//! Whether a GPU was full because of the scenario, or because of others.

use crate::model::text::MIB;

/// The driver's own memory, which NVML charges to no process: about 9 MiB for each was measured.
const UNCHARGED: u64 = 32 * MIB;
/// Where the size is not known, as for a context, a GPU with this much free was not full.
const LIKELY_REQUEST: u64 = 1024 * MIB;

pub struct Shortage {
    pub used: u64,
    pub free: u64,
    /// What the scenario holds on this GPU, and in how many contexts and processes at most.
    pub ours: u64,
    pub holders: u64,
    pub request: Option<u64>,
}

impl Shortage {
    /// What others hold, if the request would have been met without them.
    pub fn caused_by_others(&self) -> Option<u64> {
        let others = self.used.saturating_sub(self.ours);
        let would_fit = match self.request {
            Some(request) => request <= self.free + others,
            None => self.free < LIKELY_REQUEST,
        };
        (others > UNCHARGED * (self.holders + 1) && would_fit).then_some(others)
    }
}
