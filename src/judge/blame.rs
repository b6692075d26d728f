//! Picks the few sites that best explain a figure.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use super::Cause;
use crate::{
    ledger::{Held, Holdings, Measurement, Usage},
    model::{
        Figure, Site, SiteId,
        text::{self, MIB},
    },
};

const ALLOCATION_SITES: usize = 3;
const CONTEXT_SITES: usize = 2;

/// What a device's usage is compared with.
#[derive(Clone, Copy)]
pub enum Against<'a> {
    Nothing,
    /// Another device or an earlier mark: only what exceeds it is to blame.
    Usage(&'a Usage),
    /// A rise of this many bytes: a site of just that size is probably new.
    Rise(u64),
}

impl<'a> Against<'a> {
    pub fn usage(self) -> Option<&'a Usage> {
        match self {
            Self::Usage(usage) => Some(usage),
            _ => None,
        }
    }

    fn is_rise_of(self, bytes: u64) -> bool {
        matches!(self, Self::Rise(rise) if rise.abs_diff(bytes) <= 2 * MIB)
    }

    /// Whether a site of this size can be new. One that is far larger than a rise was there before.
    pub fn admits(self, bytes: u64) -> bool {
        !matches!(self, Self::Rise(rise) if bytes / 2 > rise)
    }
}

/// Chooses one kind of holdings, such as the contexts.
type Pick = fn(&Usage) -> &Holdings;

/// What the stacks with one call path hold, beyond what they hold in the usage compared with.
pub struct Surplus {
    /// The stack that adds most.
    pub site: Option<SiteId>,
    pub held: Held,
    /// True if they hold nothing in the usage compared with.
    is_all: bool,
}

/// In the order in which the sites first appeared.
pub fn surplus(
    measurement: &Measurement,
    usage: &Usage,
    against: Against,
    pick: Pick,
) -> Vec<Surplus> {
    let nothing = Holdings::new();
    let (ours, theirs) = (pick(usage), against.usage().map_or(&nothing, pick));
    let held_in = |holdings: &Holdings, site| holdings.get(site).copied().unwrap_or_default();
    let mut paths = HashMap::<_, Vec<_>>::new();
    for site in ours
        .keys()
        .chain(theirs.keys().filter(|site| !ours.contains_key(site)))
    {
        let path = measurement
            .site(*site)
            .map(|site| (site.key(), site.call_path()));
        paths.entry(path).or_default().push(site);
    }
    let mut found = BTreeMap::new();
    for sites in paths.into_values() {
        let total = |holdings| Held::together(sites.iter().map(|site| held_in(holdings, *site)));
        let (here, there) = (total(ours), total(theirs));
        let added = |site| {
            held_in(ours, site)
                .bytes
                .saturating_sub(held_in(theirs, site).bytes)
        };
        let site = sites
            .iter()
            .min_by_key(|site| (Reverse(added(site)), **site));
        if let Some(&&site) = site.filter(|_| here.bytes > there.bytes) {
            let held = Held {
                count: here.count.saturating_sub(there.count),
                bytes: here.bytes - there.bytes,
                ..here
            };
            found.insert(
                site,
                Surplus {
                    site,
                    held,
                    is_all: there.count == 0,
                },
            );
        }
    }
    found.into_values().collect()
}

/// Whether raised stack limits are part of a figure. At the peak they may have been gone by the
/// time that `used` was highest.
pub fn has_stacks(usage: &Usage, figure: Figure) -> bool {
    let [used, context, allocated] = [Figure::Used, Figure::ContextBytes, Figure::Allocated]
        .map(|figure| usage.figures.or_zero(figure));
    let stacks: u64 = usage.stacks.values().map(|held| held.bytes).sum();
    figure == Figure::Other
        || figure == Figure::Used && used.saturating_sub(context + allocated) >= stacks / 2
}

pub fn causes(
    measurement: &Measurement,
    usage: &Usage,
    figure: Figure,
    against: Against,
) -> Vec<Cause> {
    let largest = |pick: Pick, noun: &str, most: usize| {
        let mut sites = Vec::new();
        for Surplus { site, held, is_all } in surplus(measurement, usage, against, pick) {
            let size = text::size(held.bytes);
            let note = match held.count {
                0 => format!("{size} more"),
                count if is_all => format!("{size} in {}", text::count(count, noun)),
                count => format!("{size} in {}", text::count(count, &format!("more {noun}"))),
            };
            sites.push((
                (against.is_rise_of(held.bytes), held.bytes),
                Cause::at(measurement.site(site), note),
            ));
        }
        sites.sort_by_key(|(weight, _)| Reverse(*weight));
        sites.truncate(most);
        sites
    };
    let stacks = || {
        largest(
            |usage| &usage.stacks,
            "raised stack limit",
            has_stacks(usage, figure).into(),
        )
    };
    let allocations = || largest(|usage| &usage.allocations, "allocation", ALLOCATION_SITES);
    let contexts = |most| largest(|usage| &usage.contexts, "context", most);
    let mut sites = match figure {
        Figure::ContextCount | Figure::ContextBytes => contexts(CONTEXT_SITES),
        Figure::Allocated => allocations(),
        Figure::Used => [allocations(), contexts(1), stacks()].concat(),
        Figure::Other => stacks(),
    };
    sites.sort_by_key(|(weight, _)| Reverse(*weight));
    // A step of just the right size is the answer. A stack of that size may be a coincidence.
    if matches!(
        sites.first(),
        Some((
            (true, _),
            Cause {
                site: Some(Site::Step(_)),
                ..
            }
        ))
    ) {
        sites.retain(|((is_the_rise, _), _)| *is_the_rise);
    }
    sites.into_iter().map(|(_, cause)| cause).collect()
}
