//! Picks the few sites that best explain a figure.

use std::cmp::Reverse;

use super::Cause;
use crate::{
    ledger::{Figures, Holdings, Measurement, Standing},
    recording::Site,
    scenario::Figure,
    text::{self, MIB},
};

const ALLOCATION_SITES: usize = 3;
const CONTEXT_SITES: usize = 2;

/// What to set a standing against.
#[derive(Clone, Copy)]
pub enum Against<'a> {
    Nothing,
    /// Another device or an earlier mark: only what exceeds it is to blame.
    Standing(&'a Standing),
    /// A rise of this many bytes: a site of just that size is probably new.
    Rise(u64),
}

impl<'a> Against<'a> {
    pub fn standing(self) -> Option<&'a Standing> {
        match self {
            Self::Standing(standing) => Some(standing),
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

type Pick = fn(&Standing) -> &Holdings;

/// What each site holds beyond what it holds in the other standing.
pub fn surplus(standing: &Standing, against: Against, pick: Pick) -> Holdings {
    let mut sites = pick(standing).clone();
    sites.retain(|site, held| {
        if let Some(there) = against.standing().and_then(|other| pick(other).get(site)) {
            held.count = held.count.saturating_sub(there.count);
            held.bytes = held.bytes.saturating_sub(there.bytes);
        }
        held.bytes > 0
    });
    sites
}

/// Whether raised stack limits are part of a figure. At the peak they may have been gone by the
/// time that `used` was highest.
pub fn has_stacks(standing: &Standing, figure: Figure) -> bool {
    let Figures {
        used,
        context,
        allocated,
        ..
    } = standing.figures;
    let stacks: u64 = standing.stacks.values().map(|held| held.bytes).sum();
    figure == Figure::Other
        || figure == Figure::Used && used.saturating_sub(context + allocated) >= stacks / 2
}

pub fn causes(
    measurement: &Measurement,
    standing: &Standing,
    figure: Figure,
    against: Against,
) -> Vec<Cause> {
    let largest = |pick: Pick, noun: &str, most: usize| {
        let mut sites = Vec::new();
        for (site, held) in surplus(standing, against, pick) {
            let size = text::size(held.bytes);
            let note = match held.count {
                0 => format!("{size} more"),
                count if count == pick(standing)[&site].count => {
                    format!("{size} in {}", text::count(count, noun))
                }
                count => format!("{size} in {}", text::count(count, &format!("more {noun}"))),
            };
            let site = measurement.site(site);
            sites.push((
                (against.is_rise_of(held.bytes), held.bytes),
                Cause { site, note },
            ));
        }
        sites.sort_by_key(|(weight, _)| Reverse(*weight));
        sites.truncate(most);
        sites
    };
    let stacks = || {
        largest(
            |standing| &standing.stacks,
            "raised stack limit",
            has_stacks(standing, figure).into(),
        )
    };
    let allocations = || {
        largest(
            |standing| &standing.allocations,
            "allocation",
            ALLOCATION_SITES,
        )
    };
    let contexts = |most| largest(|standing| &standing.contexts, "context", most);
    let mut sites = match figure {
        Figure::Contexts | Figure::Context => contexts(CONTEXT_SITES),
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
