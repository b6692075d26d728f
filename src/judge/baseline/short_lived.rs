//! What a loop holds at a mark depends on where in its round the mark falls. Moving `zero_grad()`
//! from the end of a step to the start of the next leaves the gradients live at every mark, and
//! costs nothing. Such a change passes, and the peak still bounds those blocks.

use std::collections::BTreeMap;

use super::{
    Baseline, Fact, Subject,
    bounds::Change,
    sites::{NOISE, SiteChange},
};
use crate::{
    ledger::Measurement,
    model::{
        Figure, Window,
        text::{MIB, to_mib},
    },
};

/// MiB by mark and device, where there are any.
pub type ShortLived = BTreeMap<(Window, usize), u64>;

pub fn at_marks_of(facts: &[Fact], measurement: &Measurement) -> ShortLived {
    let entry = |Fact { key, .. }: &Fact| {
        let (Figure::Live, Subject::Device(device)) = (key.figure, key.subject) else {
            return None;
        };
        let mib = to_mib(measurement.at(&key.window)?[device].short_lived);
        (mib > 0).then(|| ((key.window.clone(), device), mib))
    };
    facts.iter().filter_map(entry).collect()
}

/// True if the figure is within its bounds once short-lived blocks are left out of both runs.
/// A block that each round replaces by a larger one is a leak, so no line may have grown either.
pub fn explains(change: &Change, [then, now]: [&Baseline; 2], sites: &[SiteChange]) -> bool {
    let (
        Figure::Live | Figure::Tensors,
        Subject::Device(device),
        Some((_, bounds)),
        Some(measured),
    ) = (
        change.key.figure,
        change.key.subject,
        &change.recorded,
        change.measured,
    )
    else {
        return false;
    };
    let key = (change.key.window.clone(), device);
    let [then, now] = [then, now].map(|run| run.short_lived.get(&key).copied().unwrap_or(0));
    let room = NOISE.max((bounds.end() - bounds.start()) * MIB / 2);
    let has_grown = |site: &SiteChange| {
        (site.figure, site.device) == (Figure::Live, device) && site.difference() > room as i64
    };
    bounds.contains(&(measured + then).saturating_sub(now)) && !sites.iter().any(has_grown)
}
