//! One process's memory, split by device and by kind.
//!
//! NVML gives one number a GPU. Its change across a call goes to what the call did, as far as the
//! call can account for it. Every other change is `other`.

mod device;
mod pools;

use std::collections::HashMap;

use device::Device;

use super::{Opening, Usage, tally::Tally};
use crate::{
    model::{Figures, Gap, Layout, SiteId, text::MIB},
    native::wire::Call,
};

/// No allocation is rounded up by more than this. It keeps what another thread loaded during the
/// call out of `allocated`.
const PAGE: u64 = 2 * MIB;

#[derive(Clone, Copy)]
struct Item {
    device: usize,
    site: Option<SiteId>,
    bytes: u64,
}

pub struct Account {
    layout: Layout,
    devices: Vec<Device>,
    /// The last reading, by GPU.
    last: Vec<u64>,
    /// The folded device that the process is working on.
    focus: Option<usize>,
    contexts: HashMap<u64, Item>,
    blocks: HashMap<u64, (Option<u64>, Item)>,
    /// Plain blocks that were freed in stream order. The driver releases one when the GPU is done
    /// with it, which we see only as a lower reading. Each has its device's `other` at the free.
    leaving: Vec<(u64, i64)>,
    /// Each time that a pool grew, oldest first.
    pools: HashMap<u64, Vec<Item>>,
    /// What each context's raised stack limit has taken.
    stacks: HashMap<u64, Item>,
    openings: Vec<Opening>,
}

impl Account {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            devices: (0..layout.devices).map(|_| Device::default()).collect(),
            last: vec![0; layout.gpus()],
            focus: None,
            contexts: HashMap::new(),
            blocks: HashMap::new(),
            leaving: Vec::new(),
            pools: HashMap::new(),
            stacks: HashMap::new(),
            openings: Vec::new(),
        }
    }

    /// Whether NVML charges memory on a GPU where no call that we saw could have put any. Contexts
    /// that it has stopped listing are gone, as after an `exec` that shed the shim.
    pub fn has_unexplained_context(&self, reading: &[u64]) -> bool {
        (0..reading.len()).any(|gpu| reading[gpu] > 0 && self.last[gpu] == 0)
    }

    fn devices_on_same_gpu(&mut self, device: usize) -> &mut [Device] {
        if self.layout.folded {
            &mut self.devices
        } else {
            &mut self.devices[device..=device]
        }
    }

    /// The change on a device's GPU that nothing has accounted for yet.
    fn unexplained(&self, device: usize, reading: &[u64]) -> i64 {
        let gpu = self.layout.gpu_of(device);
        reading[gpu].wrapping_sub(self.last[gpu]) as i64
    }

    fn explain(&mut self, device: usize, change: i64) {
        let gpu = self.layout.gpu_of(device);
        self.last[gpu] = self.last[gpu].wrapping_add_signed(change);
    }

    /// Books the change that no call explains. Among folded devices it goes to `changed`, the
    /// device of the call just made, or else to the one that the process is working on.
    fn book_rest_as_other(&mut self, reading: &[u64], changed: Option<usize>) {
        for (block, other_then) in std::mem::take(&mut self.leaving) {
            let Some(&(_, Item { device, bytes, .. })) = self.blocks.get(&block) else {
                continue;
            };
            // A pool's growth can hide part of the drop, and the rest was then booked as `other`.
            let booked = (other_then - self.devices[device].other).max(0);
            if booked - self.unexplained(device, reading) >= (bytes / PAGE * PAGE).max(1) as i64 {
                self.devices[device].other += booked;
                self.explain(device, booked);
                self.free(block, reading);
            } else {
                self.leaving.push((block, other_then));
            }
        }
        for (gpu, &bytes) in reading.iter().enumerate() {
            let device = if self.layout.folded {
                changed.or(self.focus).unwrap_or(0)
            } else {
                gpu
            };
            if bytes == 0 && !self.is_listed(device) {
                // NVML shows nothing without a context, though pools and virtual memory live on.
                self.devices_on_same_gpu(device)
                    .iter_mut()
                    .for_each(|device| device.other = 0);
                self.last[gpu] = self
                    .devices_on_same_gpu(device)
                    .iter()
                    .map(Device::allocated)
                    .sum();
            } else {
                self.devices[device].other += self.unexplained(device, reading);
                self.last[gpu] = bytes;
            }
        }
    }

    fn note_peaks(&mut self) {
        self.devices.iter_mut().for_each(Device::note_peak);
    }

    pub fn read(&mut self, reading: &[u64]) {
        self.book_rest_as_other(reading, None);
        self.note_peaks();
    }

    pub fn sample(&mut self, reading: &[u64]) {
        self.book_rest_as_other(reading, None);
        self.devices
            .iter_mut()
            .for_each(Device::note_provisional_peak);
    }

    pub fn called(&mut self, call: Call, site: Option<SiteId>, reading: &[u64]) -> Result<(), Gap> {
        if let Call::Pool {
            pool,
            device,
            reserved,
        } = call
        {
            self.resize_pool(
                pool,
                Item {
                    device,
                    site,
                    bytes: reserved,
                },
                reading,
            );
            return Ok(());
        }
        self.note_peaks();
        let mut result = Ok(());
        let mut changed = None;
        match call {
            Call::Open {
                context, device, ..
            } => {
                changed = Some(device);
                result = self.open(context, device, site, reading);
            }
            Call::Close { context } => changed = self.close(context),
            Call::Alloc {
                block,
                context,
                device,
                bytes,
            } => {
                changed = Some(device);
                self.allocate(
                    block,
                    context,
                    Item {
                        device,
                        site,
                        bytes,
                    },
                    reading,
                );
            }
            Call::Free { blocks } => {
                for block in blocks {
                    changed = self.free(block, reading).or(changed);
                }
            }
            Call::FreeLater { block } => {
                let other = self
                    .blocks
                    .get(&block)
                    .map(|(_, item)| self.devices[item.device].other);
                self.leaving.extend(other.map(|other| (block, other)));
            }
            Call::Stack { context } => changed = self.resize_stack(context, site, reading),
            Call::Switch { device } => changed = self.focus.replace(device),
            Call::Pool { .. } | Call::Nothing => {}
        }
        self.book_rest_as_other(reading, changed);
        self.note_peaks();
        result
    }

    fn is_listed(&mut self, device: usize) -> bool {
        self.devices_on_same_gpu(device)
            .iter()
            .any(|device| device.contexts > 0)
    }

    fn open(
        &mut self,
        context: u64,
        device: usize,
        site: Option<SiteId>,
        reading: &[u64],
    ) -> Result<(), Gap> {
        self.close(context);
        let cost = self.unexplained(device, reading).max(0);
        self.explain(device, cost);
        let bytes = cost as u64;
        self.contexts.insert(
            context,
            Item {
                device,
                site,
                bytes,
            },
        );
        self.focus.get_or_insert(device);
        let account = &mut self.devices[device];
        account.contexts += 1;
        account.context += bytes;
        account.context_sites.add(site, bytes);
        if !self.openings.contains(&Opening { device, site }) {
            self.openings.push(Opening { device, site });
        }
        if cost > 0 {
            Ok(())
        } else {
            Err(Gap::NoReading)
        }
    }

    fn close(&mut self, context: u64) -> Option<usize> {
        let Item {
            device,
            site,
            bytes,
        } = self.contexts.remove(&context)?;
        self.forget_stack(context);
        let account = &mut self.devices[device];
        account.contexts -= 1;
        account.context -= bytes;
        account.context_sites.remove(site, bytes);
        let allocated = account.allocated.remove(&Some(context)).unwrap_or(0);
        for (_, (_, block)) in self
            .blocks
            .extract_if(|_, (owner, _)| *owner == Some(context))
        {
            self.devices[block.device]
                .allocation_sites
                .remove(block.site, block.bytes);
        }
        self.explain(device, -((bytes + allocated) as i64));
        Some(device)
    }

    /// The change stays `other`. This only remembers who asked for it.
    fn resize_stack(
        &mut self,
        context: u64,
        site: Option<SiteId>,
        reading: &[u64],
    ) -> Option<usize> {
        let device = self.contexts.get(&context)?.device;
        let change = self.unexplained(device, reading);
        let before = self.forget_stack(context);
        let bytes = before
            .map_or(0, |item| item.bytes)
            .saturating_add_signed(change);
        let site = before
            .filter(|_| change <= 0)
            .map_or(site, |item| item.site);
        if bytes > 0 {
            self.stacks.insert(
                context,
                Item {
                    device,
                    site,
                    bytes,
                },
            );
            self.devices[device].stack_sites.add(site, bytes);
        }
        Some(device)
    }

    fn forget_stack(&mut self, context: u64) -> Option<Item> {
        let item = self.stacks.remove(&context)?;
        self.devices[item.device]
            .stack_sites
            .remove(item.site, item.bytes);
        Some(item)
    }

    fn allocate(&mut self, block: u64, context: Option<u64>, item: Item, reading: &[u64]) {
        let most = item.bytes.next_multiple_of(PAGE) as i64;
        let taken = if self.is_listed(item.device) {
            self.unexplained(item.device, reading).clamp(0, most)
        } else {
            most
        };
        self.explain(item.device, taken);
        if let Some((_, stale)) = self.blocks.insert(block, (context, item)) {
            self.devices[stale.device]
                .allocation_sites
                .remove(stale.site, stale.bytes);
            self.leaving.retain(|&(leaving, _)| leaving != block);
        }
        let account = &mut self.devices[item.device];
        *account.allocated.entry(context).or_default() += taken as u64;
        account.allocation_sites.add(item.site, item.bytes);
    }

    fn free(&mut self, block: u64, reading: &[u64]) -> Option<usize> {
        let (
            context,
            Item {
                device,
                site,
                bytes,
            },
        ) = self.blocks.remove(&block)?;
        let drop = if self.is_listed(device) {
            (-self.unexplained(device, reading)).max(0) as u64
        } else {
            u64::MAX
        };
        let account = &mut self.devices[device];
        let charged = account.allocated.entry(context).or_default();
        let returned = drop.min(bytes.next_multiple_of(PAGE)).min(*charged);
        *charged -= returned;
        account.allocation_sites.remove(site, bytes);
        self.explain(device, -(returned as i64));
        Some(device)
    }

    /// The process replaced its program: everything is gone but the peaks.
    pub fn empty(&mut self) {
        self.note_peaks();
        self.contexts.clear();
        self.blocks.clear();
        self.pools.clear();
        self.stacks.clear();
        self.devices.iter_mut().for_each(Device::empty);
        self.last.fill(0);
        self.focus = None;
    }

    pub fn figures(&self) -> Vec<Figures> {
        self.devices.iter().map(Device::figures).collect()
    }

    pub fn usages(&self) -> Vec<Usage> {
        let usage = |device: &Device| device.usage(device.figures(), Tally::now);
        self.devices.iter().map(usage).collect()
    }

    /// The peak of each device, and where contexts were opened.
    pub fn settle(&mut self) -> (Vec<Usage>, Vec<Opening>) {
        self.note_peaks();
        let peak = |device: &Device| device.usage(device.peak, Tally::at_peak);
        (
            self.devices.iter().map(peak).collect(),
            self.openings.clone(),
        )
    }
}
