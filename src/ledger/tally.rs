//! Who holds what: bytes by the site that asked for them.

use std::collections::BTreeMap;

use crate::model::SiteId;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Held {
    pub count: u64,
    pub bytes: u64,
    pub processes: u64,
}

impl Held {
    /// The total of several sites, which are taken to be in the same processes.
    pub fn together(all: impl Iterator<Item = Self>) -> Self {
        all.fold(Self::default(), |total, held| Self {
            count: total.count + held.count,
            bytes: total.bytes + held.bytes,
            processes: total.processes.max(held.processes),
        })
    }
}

/// `None` stands for memory whose site is not known.
pub type Holdings = BTreeMap<Option<SiteId>, Held>;

pub fn merge(into: &mut Holdings, from: &Holdings) {
    for (site, held) in from {
        let total = into.entry(*site).or_default();
        total.count += held.count;
        total.bytes += held.bytes;
        total.processes += held.processes;
    }
}

/// Holdings now, and when their total was highest. They are copied only when the total first falls
/// from a new high, not at each step of a long climb.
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
        self.total = self.total.saturating_sub(bytes);
        let held = self.now.entry(site).or_default();
        held.count = held.count.saturating_sub(1);
        held.bytes = held.bytes.saturating_sub(bytes);
        if held.count == 0 {
            self.now.remove(&site);
        }
    }
}
