//! What a snapshot holds of one test.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    judge::baseline::{NOISE, SiteRecord, storable},
    model::{
        Figure, Site, SiteKey,
        pytest::{TestLineUsage, TestUsage},
        text::{MIB, to_mib},
    },
};

/// How many sites of each kind a line lists.
pub const MOST_LISTED: usize = 5;

/// Each figure is by device. Sizes are MiB.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TestLine {
    /// Rounded up, so that 0 means that the test takes nothing there.
    pub peak: Vec<u64>,
    pub leak: Vec<u64>,
    pub contexts: Vec<u64>,
    /// The lines of code that held most.
    pub held: Vec<SiteRecord>,
    /// The lines of code whose memory was left behind.
    pub left: Vec<SiteRecord>,
}

/// A module's tests, by name.
pub type TestLines = BTreeMap<String, TestLine>;

pub fn on(by_device: &[u64], device: usize) -> u64 {
    by_device.get(device).copied().unwrap_or(0)
}

pub fn key_of(line: &TestLineUsage, sites: &[Site]) -> SiteKey {
    storable(sites[line.site].key())
}

impl TestLine {
    /// `is_in_use` says whether the suite is known to use a device. If it is not, and the test takes no
    /// memory there, only the test's contexts can record that the device is opened at all.
    pub fn of(
        usage: &TestUsage,
        devices: usize,
        sites: &[Site],
        is_in_use: impl Fn(usize) -> bool,
    ) -> Self {
        let mut line = Self {
            peak: vec![0; devices],
            leak: vec![0; devices],
            contexts: vec![0; devices],
            ..Self::default()
        };
        for on in &usage.devices {
            line.peak[on.device] = on.peak.div_ceil(MIB);
            line.leak[on.device] = to_mib(on.leak);
            let only_opens_it =
                !on.first_context.is_empty() && on.peak == 0 && !is_in_use(on.device);
            line.contexts[on.device] = on.contexts.len() as u64 + u64::from(only_opens_it);
        }
        let records = |mib: fn(&TestLineUsage) -> u64| {
            let mut by_key = BTreeMap::new();
            for on in &usage.devices {
                for line in on.lines.iter().filter(|line| mib(line) > 0) {
                    by_key
                        .entry(key_of(line, sites))
                        .or_insert_with(|| vec![0; devices])[on.device] += mib(line);
                }
            }
            let mut records = Vec::from_iter(by_key.into_iter().map(|(key, mib)| SiteRecord {
                figure: Figure::Live,
                key,
                mib,
            }));
            records.sort_by_key(|record| Reverse(record.mib.iter().sum::<u64>()));
            records.truncate(MOST_LISTED);
            records
        };
        line.held = records(|line| {
            if line.highest > NOISE {
                to_mib(line.highest)
            } else {
                0
            }
        });
        line.left = records(|line| line.left.div_ceil(MIB));
        line
    }

    pub fn uses(&self, device: usize) -> bool {
        on(&self.peak, device) > 0 || on(&self.contexts, device) > 0
    }

    pub fn is_empty(&self) -> bool {
        !(0..self.peak.len()).any(|device| self.uses(device))
    }

    /// The most that a line of code held on a device, if it is listed.
    pub fn held_at(&self, device: usize, key: &SiteKey) -> Option<u64> {
        self.held
            .iter()
            .find(|site| site.key == *key)
            .map(|site| site.on(device))
    }

    /// The bytes that it leaves on a device, at the lines of code that are wanted.
    pub fn leaves(&self, device: usize, wanted: impl Fn(&SiteKey) -> bool) -> u64 {
        self.left
            .iter()
            .filter(|site| wanted(&site.key))
            .map(|site| site.on(device))
            .sum()
    }
}
