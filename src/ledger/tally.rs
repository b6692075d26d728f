//! Who holds what: bytes by the site that asked for them.

use std::collections::BTreeMap;

use crate::recording::SiteId;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Held {
    pub count: u64,
    pub bytes: u64,
    pub processes: u64,
}

pub type Holdings = BTreeMap<Option<SiteId>, Held>;

pub fn merge(into: &mut Holdings, from: &Holdings) {
    for (site, held) in from {
        let total = into.entry(*site).or_default();
        total.count += held.count;
        total.bytes += held.bytes;
        total.processes += held.processes;
    }
}

/// Holdings now and at their highest. The copy is put off until something is removed, so that a
/// long climb is copied once.
#[derive(Default)]
pub struct Tally {
    now: Holdings,
    total: u64,
    highest: u64,
    /// `None` while now is the highest.
    at_peak: Option<Holdings>,
}

impl Tally {
    pub fn now(&self) -> &Holdings {
        &self.now
    }

    pub fn at_peak(&self) -> &Holdings {
        self.at_peak.as_ref().unwrap_or(&self.now)
    }

    pub fn add(&mut self, site: Option<SiteId>, bytes: u64) {
        let held = self.now.entry(site).or_default();
        held.processes = 1;
        held.count += 1;
        held.bytes += bytes;
        self.total += bytes;
        if self.total > self.highest {
            (self.highest, self.at_peak) = (self.total, None);
        }
    }

    pub fn empty(&mut self) {
        let now = std::mem::take(&mut self.now);
        self.at_peak.get_or_insert(now);
        self.total = 0;
    }

    pub fn remove(&mut self, site: Option<SiteId>, bytes: u64) {
        self.at_peak.get_or_insert_with(|| self.now.clone());
        self.total -= bytes;
        let held = self.now.entry(site).or_default();
        held.count -= 1;
        held.bytes -= bytes;
        if held.count == 0 {
            self.now.remove(&site);
        }
    }
}
