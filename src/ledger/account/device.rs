//! What one process holds on one device, now and at its peak.

use std::collections::HashMap;

use crate::{
    ledger::{Holdings, Usage, tally::Tally},
    model::{Figure, Figures},
};

/// The highest figures among the readings of a running process. A pool reports its growth only
/// afterwards, so such a reading may have counted that growth as `other`.
#[derive(Default)]
pub struct Provisional {
    pub other: i64,
    pub used: i64,
}

#[derive(Default)]
pub struct Device {
    pub contexts: u64,
    pub context: u64,
    /// What allocations took, by the context whose end frees them.
    pub allocated: HashMap<Option<u64>, u64>,
    pub pooled: u64,
    /// Negative if memory was freed by a call that we do not see.
    pub other: i64,
    pub provisional: Option<Provisional>,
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
        Figures::default()
            .with(Figure::ContextCount, self.contexts)
            .with(Figure::Used, used)
            .with(Figure::ContextBytes, context)
            .with(Figure::Allocated, allocated)
            .with(Figure::Other, used - allocated - context)
    }

    /// After a reading of a running process, whose `other` and `used` may still be corrected.
    pub fn note_provisional_peak(&mut self) {
        let figures = self.figures();
        let highest = self.provisional.get_or_insert_default();
        highest.other = highest.other.max(self.other);
        highest.used = highest.used.max(figures.or_zero(Figure::Used) as i64);
        self.peak
            .raise_to(figures.with(Figure::Other, 0).with(Figure::Used, 0));
    }

    pub fn note_peak(&mut self) {
        let Provisional { other, used } = self.provisional.take().unwrap_or_default();
        let confirmed = Figures::default()
            .with(Figure::Other, other.max(0) as u64)
            .with(Figure::Used, used.max(0) as u64);
        self.peak.raise_to(confirmed);
        self.peak.raise_to(self.figures());
    }

    /// With the sites as they are now, or as they were at their highest.
    pub fn usage(&self, figures: Figures, when: fn(&Tally) -> &Holdings) -> Usage {
        Usage {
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
