//! The figures that depend on the pace of a framework's threads, and how far they may move.

use super::bounds::Change;
use crate::{
    ledger::{Holding, Measurement},
    model::{Figure, Landmark, Site, text::to_mib},
    native::wire::Allocator,
    scenario::Tolerance,
};

const COLLECTIVES: Landmark = Landmark {
    file: "/torch/distributed/",
    function: None,
};
const LOADERS_PINNING: Landmark = Landmark {
    file: "/torch/utils/data/_utils/pin_memory.py",
    function: None,
};
/// A `DataLoader` pins two batches if its workers lag, and two more for each worker that is ahead.
const MOST_WORKERS_AHEAD: u64 = 16;

fn passes_through(site: &Site, landmark: Landmark) -> bool {
    matches!(site, Site::Stack(stack) if stack.passes_through(landmark))
}

fn pinned_by_loaders(measurement: &Measurement) -> u64 {
    let holdings = measurement.peak()[0].holdings(Holding::Pinned).iter();
    let is_a_loaders = |site| {
        let site = measurement.site(site);
        site.is_some_and(|site| passes_through(site, LOADERS_PINNING))
    };
    let loaders = holdings.filter(|(site, _)| is_a_loaders(**site));
    loaders.map(|(_, held)| held.bytes).sum()
}

/// What one run shows of the threads that take and free its memory.
#[derive(Clone, Copy)]
pub struct Timing {
    has_jax: bool,
    has_collectives: bool,
    pinned_by_loaders: u64,
}

impl Timing {
    pub fn of(measurement: &Measurement) -> Self {
        let mut allocators = measurement.allocators.all();
        let mut sites = measurement.sites.iter();
        Self {
            has_jax: allocators.any(|it| it == Allocator::JAX_POOL),
            has_collectives: sites.any(|site| passes_through(site, COLLECTIVES)),
            pinned_by_loaders: pinned_by_loaders(measurement),
        }
    }

    /// JAX's threads let go of blocks in their own time, and so does PyTorch's with a collective's
    /// tensors. `requested` is then not exact.
    pub fn widen(self, tolerance: Tolerance) -> Tolerance {
        match self.has_jax || self.has_collectives {
            true => tolerance.with_floor(),
            false => tolerance,
        }
    }

    /// True if the same program could give this change.
    pub fn explains(self, change: &Change) -> bool {
        match (change.key.figure, &change.recorded, change.measured) {
            // JAX hands out a hole of up to twice the request whole. `requested` has all of its blocks.
            (Figure::Live, Some(_), Some(_)) => self.has_jax,
            (Figure::Pinned, Some((was, bounds)), Some(now)) => {
                let ahead = to_mib(self.pinned_by_loaders).min(was * MOST_WORKERS_AHEAD);
                now.saturating_sub(ahead) <= *bounds.end()
            }
            _ => false,
        }
    }
}
