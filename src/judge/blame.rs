//! Picks the few sites that best explain a figure.

use std::cmp::Reverse;

use super::Cause;
use crate::{
    ledger::{Holdings, Measurement, Standing},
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

pub fn causes(
    measurement: &Measurement,
    standing: &Standing,
    figure: Figure,
    against: Against,
) -> Vec<Cause> {
    let largest = |pick: fn(&Standing) -> &Holdings, noun: &str, most: usize| {
        let mut sites = Vec::new();
        for (site, held) in pick(standing) {
            let (mut count, mut bytes) = (held.count, held.bytes);
            if let Against::Standing(other) = against
                && let Some(there) = pick(other).get(site)
            {
                (count, bytes) = (
                    count.saturating_sub(there.count),
                    bytes.saturating_sub(there.bytes),
                );
            }
            let is_the_rise =
                matches!(against, Against::Rise(rise) if rise.abs_diff(bytes) <= 2 * MIB);
            let note = match (count, count == held.count) {
                (0, _) => format!("{} more", text::size(bytes)),
                (_, true) => format!("{} in {}", text::size(bytes), text::count(count, noun)),
                (_, false) => format!(
                    "{} in {}",
                    text::size(bytes),
                    text::count(count, &format!("more {noun}"))
                ),
            };
            if bytes > 0 {
                sites.push((
                    (is_the_rise, bytes),
                    Cause {
                        site: measurement.site(*site),
                        note,
                    },
                ));
            }
        }
        sites.sort_by_key(|(weight, _)| Reverse(*weight));
        sites.truncate(most);
        sites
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
        Figure::Used => [allocations(), contexts(1)].concat(),
        Figure::Other => Vec::new(),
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
