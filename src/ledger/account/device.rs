//! What one process holds on one device, now and at its peak.

use std::collections::HashMap;

use crate::ledger::{Figures, Holdings, Standing, tally::Tally};

#[derive(Default)]
pub struct Device {
    pub contexts: u64,
    pub context: u64,
    /// What allocations took, by the context that will take them with it.
    pub allocated: HashMap<Option<u64>, u64>,
    pub pooled: u64,
    /// Negative where memory left unseen, such as by lowering the stack limit.
    pub other: i64,
    /// The highest `other` and `used` among the readings that were taken while the process ran.
    /// They may yet turn out to include a pool that had grown and not said so.
    pub doubtful: Option<(i64, i64)>,
    pub peak: Figures,
    pub context_sites: Tally,
    pub allocation_sites: Tally,
    pub stack_sites: Tally,
}

impl Device {
    pub fn allocated(&self) -> u64 {
        self.allocated.values().sum::<u64>() + self.pooled
    }

    pub fn figures(&self) -> Figures {
        let used = (self.context + self.allocated()).saturating_add_signed(self.other);
        let allocated = self.allocated().min(used);
        let context = self.context.min(used - allocated);
        Figures {
            contexts: self.contexts,
            used,
            context,
            allocated,
            other: used - allocated - context,
        }
    }

    pub fn note_doubtfully(&mut self) {
        let Figures {
            used, allocated, ..
        } = self.figures();
        let (most_other, most_used) = self.doubtful.unwrap_or_default();
        self.doubtful = Some((most_other.max(self.other), most_used.max(used as i64)));
        self.peak.allocated = self.peak.allocated.max(allocated);
    }

    pub fn note_peak(&mut self) {
        let (other, used) = self.doubtful.take().unwrap_or_default();
        self.peak.raise_to(Figures {
            other: other.max(0) as u64,
            used: used.max(0) as u64,
            ..Figures::default()
        });
        self.peak.raise_to(self.figures());
    }

    /// With the sites as they are now, or as they were at their highest.
    pub fn standing(&self, figures: Figures, when: fn(&Tally) -> &Holdings) -> Standing {
        Standing {
            figures,
            contexts: when(&self.context_sites).clone(),
            allocations: when(&self.allocation_sites).clone(),
            stacks: when(&self.stack_sites).clone(),
        }
    }

    /// Keeps only the peaks.
    pub fn empty(&mut self) {
        let mut old = std::mem::take(self);
        for sites in [
            &mut old.context_sites,
            &mut old.allocation_sites,
            &mut old.stack_sites,
        ] {
            sites.empty();
        }
        *self = Self {
            peak: old.peak,
            context_sites: old.context_sites,
            allocation_sites: old.allocation_sites,
            stack_sites: old.stack_sites,
            ..Self::default()
        };
    }
}
