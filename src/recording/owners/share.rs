//! What one test holds in one process on one device.

use std::collections::BTreeMap;

use crate::model::SiteId;

/// An amount whose highest is noted only when it falls. A block that turns out to be no test's can
/// then be taken out again without having counted.
#[derive(Default, Clone, Copy)]
pub struct Amount {
    pub now: u64,
    highest: u64,
}

impl Amount {
    pub fn highest(self) -> u64 {
        self.highest.max(self.now)
    }
}

#[derive(Default)]
pub struct Share {
    pub total: Amount,
    /// By line, with the first site at which this test reached it.
    pub lines: BTreeMap<SiteId, (SiteId, Amount)>,
}

impl Share {
    fn amounts(&mut self, line: Option<SiteId>) -> impl Iterator<Item = &mut Amount> {
        let on_line = line
            .and_then(|line| self.lines.get_mut(&line))
            .map(|(_, amount)| amount);
        on_line.into_iter().chain([&mut self.total])
    }

    pub fn take(&mut self, site: Option<SiteId>, line: Option<SiteId>, bytes: u64) {
        if let Some((site, line)) = site.zip(line) {
            self.lines.entry(line).or_insert((site, Amount::default()));
        }
        self.amounts(line).for_each(|amount| amount.now += bytes);
    }

    pub fn free(&mut self, line: Option<SiteId>, bytes: u64) {
        self.amounts(line)
            .for_each(|amount| amount.highest = amount.highest());
        self.disown(line, bytes);
    }

    pub fn disown(&mut self, line: Option<SiteId>, bytes: u64) {
        self.amounts(line).for_each(|amount| amount.now -= bytes);
    }
}
