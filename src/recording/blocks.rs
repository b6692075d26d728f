//! Sums up a process's journal, so that a recording does not grow with each allocation.
//!
//! No peak is lost: each summary has the highest values since the one before.

use std::collections::BTreeMap;

use crate::{
    model::{BlockTotals, Event, ProcessId, Shift, SiteChange, SiteChanges, SiteId},
    native::wire::{hash::QuickMap, journal::Block},
};

/// A site, and the line that it belongs to.
pub type Place = (Option<SiteId>, Option<SiteId>);

/// How far an amount is from where it stood at the last summary, and how far above it has been.
#[derive(Default, Clone, Copy)]
struct Drift {
    now: i64,
    rise: i64,
}

impl Drift {
    /// True at a new high.
    fn add(&mut self, bytes: i64) -> bool {
        self.now += bytes;
        let is_new_high = self.now > self.rise;
        self.rise = self.rise.max(self.now);
        is_new_high
    }
}

#[derive(Default)]
struct SiteDrift {
    count: i64,
    bytes: Drift,
    /// What it was at the device's high of this number. Copying every site at each new high would
    /// be slow, so a site is copied only when it first changes afterwards.
    at_high: (u64, Shift),
}

impl SiteDrift {
    fn shift(&self) -> Shift {
        Shift(self.count, self.bytes.now)
    }

    fn shift_at(&self, high: u64) -> Shift {
        if self.at_high.0 == high {
            self.at_high.1
        } else {
            self.shift()
        }
    }
}

/// The changes since the last [`Event::BlockSites`].
#[derive(Default)]
struct Stretch {
    total: Drift,
    /// How many new highs the total has reached.
    highs: u64,
    sites: QuickMap<Option<SiteId>, SiteDrift>,
    lines: QuickMap<Option<SiteId>, Drift>,
}

#[derive(Default)]
struct Device {
    now: BlockTotals,
    /// Since the last [`Event::Blocks`]. `None` if nothing has happened since.
    highest: Option<BlockTotals>,
    stretch: Stretch,
}

impl Device {
    /// `sign` is 1 for a block that is taken, and -1 for one that is freed.
    fn enter(&mut self, block: &Block, (site, line): Place, sign: i64) {
        let bytes = sign * block.bytes as i64;
        self.now.bytes = self.now.bytes.saturating_add_signed(bytes);
        self.now.tensors = self
            .now
            .tensors
            .saturating_add_signed(bytes * i64::from(block.is_tensor));
        let highest = self.highest.get_or_insert(self.now);
        highest.bytes = highest.bytes.max(self.now.bytes);
        highest.tensors = highest.tensors.max(self.now.tensors);

        let stretch = &mut self.stretch;
        let drift = stretch.sites.entry(site).or_default();
        drift.at_high = (stretch.highs, drift.shift_at(stretch.highs));
        drift.count += sign;
        drift.bytes.add(bytes);
        stretch.lines.entry(line).or_default().add(bytes);
        stretch.highs += u64::from(stretch.total.add(bytes));
    }
}

#[derive(Default)]
pub struct Blocks {
    /// By address.
    live: QuickMap<u64, (Block, Place)>,
    devices: BTreeMap<usize, Device>,
}

impl Blocks {
    pub fn take(&mut self, block: Block, place: Place) {
        // If the address is still here, a reset of its context freed it.
        if let Some((stale, place)) = self.live.insert(block.address, (block, place)) {
            self.device(&stale).enter(&stale, place, -1);
        }
        self.device(&block).enter(&block, place, 1);
    }

    pub fn free(&mut self, address: u64) {
        if let Some((block, place)) = self.live.remove(&address) {
            self.device(&block).enter(&block, place, -1);
        }
    }

    fn device(&mut self, block: &Block) -> &mut Device {
        self.devices.entry(block.device.into()).or_default()
    }

    /// The totals of the devices that have changed.
    pub fn totals(&mut self, process: ProcessId) -> impl Iterator<Item = Event> {
        self.devices.iter_mut().filter_map(move |(&device, state)| {
            Some(Event::Blocks {
                process,
                device,
                now: state.now,
                highest: state.highest.take()?,
            })
        })
    }

    /// The sites that have changed.
    pub fn sites(&mut self, process: ProcessId) -> impl Iterator<Item = Event> {
        self.devices.iter_mut().filter_map(move |(&device, state)| {
            let Stretch {
                highs,
                sites,
                lines,
                ..
            } = std::mem::take(&mut state.stretch);
            let change = |(site, drift): (_, SiteDrift)| SiteChange {
                site,
                at_peak: drift.shift_at(highs),
                at_end: drift.shift(),
                rise: drift.bytes.rise as u64,
            };
            let mut changes = SiteChanges {
                sites: sites.into_iter().map(change).collect(),
                line_rises: lines
                    .into_iter()
                    .map(|(line, drift)| (line, drift.rise as u64))
                    .collect(),
            };
            changes.sites.sort_unstable_by_key(|change| change.site);
            changes.line_rises.sort_unstable();
            (!changes.sites.is_empty()).then_some(Event::BlockSites {
                process,
                device,
                changes,
            })
        })
    }
}
