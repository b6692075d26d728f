//! How much of each device is taken, and when that is more than its `capacity`.

use super::{Ledger, process::NOT_YET};
use crate::{
    model::{OutOfMemory, ProcessId, SiteId},
    native::wire::{Refuser, Wanted},
};

impl Ledger {
    /// What the scenario or a process holds on a device now, without managed memory.
    pub fn resident(&self, device: usize, process: Option<ProcessId>) -> u64 {
        let by_device = process.map_or(&self.resident, |id| &self.processes[id].charged);
        by_device.get(device).copied().unwrap_or(0)
    }

    /// Enters what a process holds after an event. `site` is that of its call, if it was one.
    pub(super) fn charge(&mut self, id: ProcessId, site: Option<SiteId>) {
        let capacity = self.shortages.capacity.unwrap_or(u64::MAX);
        let process = &mut self.processes[id];
        let account = process.account.as_ref().filter(|_| process.gone == NOT_YET);
        let now = account.map_or(vec![0; self.layout.devices], |account| account.resident());
        let before = std::mem::replace(&mut process.charged, now.clone());
        for (device, now) in now.into_iter().enumerate() {
            self.resident[device] = self.resident[device] - before.get(device).unwrap_or(&0) + now;
            if self.resident[device] > capacity {
                let excess = OutOfMemory {
                    device,
                    request: Some(self.resident[device] - capacity),
                    process: Some(id),
                    site,
                    wanted: Wanted::Other,
                    by: Refuser::Capacity,
                    free: Some(0),
                    outsiders: None,
                };
                self.shortages.overflow(excess, &self.processes);
            }
        }
    }
}
