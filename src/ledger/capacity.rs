//! How much of each device's `capacity` is taken, and when that is more than all of it.

use super::{Ledger, process::NOT_YET};
use crate::{
    model::{Event, OutOfMemory, ProcessId, SiteId},
    native::wire::{Call, Refuser, Wanted},
};

/// What an event says about the memory that it shows.
#[derive(Clone, Copy)]
pub enum Growth {
    /// It is there to stay, and this site took it.
    Firm(Option<SiteId>),
    /// If the process has a pool, this may be growth that is about to be refused and undone.
    Sampled,
    /// It was granted, or there is none.
    Granted,
}

impl Growth {
    pub fn of(event: &Event) -> Self {
        match *event {
            Event::Called {
                call: Call::Pool { .. },
                ..
            } => Self::Granted,
            Event::Called { site, .. } => Self::Firm(site),
            Event::Read { .. } => Self::Firm(None),
            Event::Sampled { .. } => Self::Sampled,
            _ => Self::Granted,
        }
    }
}

impl Ledger {
    /// What the scenario or a process holds on a device now, without managed memory. Kept only under a `capacity`.
    pub fn resident(&self, device: usize, process: Option<ProcessId>) -> u64 {
        let by_device = process.map_or(&self.resident, |id| &self.processes[id].charged);
        by_device.get(device).copied().unwrap_or(0)
    }

    /// Enters what a process holds after an event.
    pub(super) fn charge(&mut self, id: ProcessId, growth: Growth) {
        let Some(capacity) = self.shortages.capacity else {
            return;
        };
        let process = &mut self.processes[id];
        let account = process.account.as_ref().filter(|_| process.gone == NOT_YET);
        let now = account.map_or(vec![0; self.layout.devices], |account| account.resident());
        let site = match growth {
            Growth::Firm(site) => Some(site),
            Growth::Sampled if account.is_some_and(|account| !account.has_pools()) => Some(None),
            Growth::Sampled | Growth::Granted => None,
        };
        let before = std::mem::replace(&mut process.charged, now.clone());
        for (device, now) in now.into_iter().enumerate() {
            let before = before.get(device).unwrap_or(&0);
            self.resident[device] = self.resident[device] - before + now;
            let suspect = (id, device);
            let has_grown = self.unconfirmed.remove(&suspect) || now > *before;
            let excess = self.resident[device].saturating_sub(capacity);
            match site {
                _ if excess == 0 || !has_grown => {}
                None => _ = self.unconfirmed.insert(suspect),
                Some(site) => self.shortages.overflow(
                    OutOfMemory {
                        device,
                        request: Some(excess),
                        process: Some(id),
                        site,
                        wanted: Wanted::Other,
                        by: Refuser::Capacity,
                        free: Some(0),
                        outsiders: None,
                    },
                    &self.processes,
                ),
            }
        }
    }
}
