//! Finds the remedy that a failure's stacks and figures give evidence for.

mod clue;
mod keepers;
mod rules;

pub use clue::Clue;
pub use keepers::{Keeping, advise_on_keeper};
pub use rules::KEPT_AGAIN_AND_AGAIN;
use rules::RULES;

use super::{
    blame::{Blame, Surplus},
    finding::{Finding, Kept},
    home::place,
    opaque::{self, Preallocation},
};
use crate::{
    ledger::{Holder, Holding, Measurement, Opening, Reserve, Usage},
    model::{CheckKind, Site, SiteId},
    native::wire::Allocator,
    scenario::{Choice, Scenario, StepKind},
};

fn those_that_hold<const N: usize>(clues: [(Clue, bool); N]) -> Vec<Clue> {
    clues
        .into_iter()
        .filter_map(|(clue, holds)| holds.then_some(clue))
        .collect()
}

#[derive(Default)]
struct Suspect {
    site: Option<SiteId>,
    clues: Vec<Clue>,
}

/// What is known about one finding. A rule's clues must all hold for the same suspect.
pub struct Evidence<'a> {
    check: CheckKind,
    measurement: &'a Measurement,
    device: usize,
    emptiest: usize,
    clues: Vec<Clue>,
    suspects: Vec<Suspect>,
    /// If it explains the excess, its remedy is the one.
    preallocation: Option<Preallocation>,
    /// Live memory is a fair part of the excess.
    is_live: bool,
}

impl<'a> Evidence<'a> {
    pub fn new(check: CheckKind, measurement: &'a Measurement) -> Self {
        Self {
            check,
            measurement,
            device: 0,
            emptiest: 0,
            clues: Vec::new(),
            suspects: vec![Suspect::default()],
            preallocation: None,
            is_live: false,
        }
    }

    pub fn given(mut self, clue: Clue, holds: bool) -> Self {
        self.clues.extend(holds.then_some(clue));
        self
    }

    pub fn compared_with(self, emptiest: usize) -> Self {
        Self { emptiest, ..self }
    }

    /// Adds the wanted contexts as suspects.
    pub fn contexts(
        mut self,
        scenario: &Scenario,
        wanted: impl Fn(&Holder, &Opening) -> bool,
    ) -> Self {
        let holders = &self.measurement.holders;
        let opens_all = |holder: &Holder| {
            holder
                .peak
                .iter()
                .all(|device| device.figures.has_a_context())
        };
        let places = place::places(scenario, self.measurement);
        for (holder, place) in holders.iter().zip(&places) {
            let home = place.device();
            let group = || {
                holders
                    .iter()
                    .zip(&places)
                    .filter(|(other, _)| other.group == holder.group)
            };
            let all_open_all = group().all(|(other, _)| opens_all(other))
                && group().any(|(_, other)| other.device() != home);
            let mut before_home = true;
            for opening in &holder.openings {
                let is_away = home.is_some_and(|home| home != opening.device);
                if wanted(holder, opening) {
                    let clues = those_that_hold([
                        (Clue::Context, true),
                        (Clue::Homeless, *place == place::Placement::Given(None)),
                        (Clue::Away, is_away),
                        (Clue::BeforeHome, before_home),
                        (Clue::OnDeviceZero, opening.device == 0),
                        (Clue::AllOpenAll, all_open_all),
                    ]);
                    self.suspects.push(Suspect {
                        site: opening.site,
                        clues,
                    });
                }
                // `create_context` does not select its device.
                before_home &= is_away || self.is_step(opening.site, StepKind::CreateContext);
            }
        }
        self
    }

    /// Adds the sites that can explain the excess as suspects.
    pub fn excess(mut self, (device, usage): (usize, &Usage), blame: &Blame, excess: u64) -> Self {
        self.device = device;
        let explains = |bytes: u64| bytes > 0 && bytes >= excess / 2;
        let [context, live, cache, other] = blame.parts;
        let is_cached = explains(cache) && cache > live;
        self.is_live = live > 0 && (live >= excess / 4 || self.check == CheckKind::Peak);
        let unused = |wanted| is_cached && explains(self.unused_reserves(blame, wanted));
        let clues = those_that_hold([
            (Clue::Allocated, explains(live + cache)),
            (Clue::FixedCost, explains(context + other)),
            (Clue::Cached, is_cached),
            (
                Clue::GraphPools,
                unused(|reserve, _| reserve.allocator == Allocator::TORCH_GRAPH),
            ),
            (
                Clue::EqualSegments,
                unused(|reserve, count| {
                    reserve.allocator == Allocator::TORCH_SEGMENT
                        && reserve.has_one_size
                        && count > 2
                }),
            ),
            (
                Clue::UnequalSegments,
                unused(|reserve, count| {
                    reserve.allocator == Allocator::TORCH_SEGMENT
                        && !reserve.has_one_size
                        && count > 2
                }),
            ),
            (
                Clue::CupyArenas,
                unused(|reserve, count| {
                    reserve.allocator == Allocator::CUPY_POOL && reserve.has_one_size && count > 2
                }),
            ),
        ]);
        self.clues.extend(clues);
        // A pool that we cannot see into counts as `live`.
        let is_pooled = is_cached || explains(live) && opaque::hiding(self.measurement).is_some();
        self.preallocation = opaque::preallocation(self.measurement, device).filter(|_| is_pooled);
        let holdings = usage.holdings(Holding::Live);
        let all: u64 = holdings.values().map(|held| held.bytes).sum();
        // Sites have the bytes that were asked for, and `live` has far more for very small tensors.
        let is_live = |surplus: &&Surplus| surplus.kind == Holding::Live;
        let live_sites = blame.sites.iter().filter(is_live);
        let asked: u64 = live_sites.map(|surplus| surplus.held.bytes).sum();
        let is_suspect = |surplus: &&Surplus| {
            let bytes = surplus.held.bytes;
            explains(bytes) || is_live(surplus) && explains(live) && bytes > asked / 2
        };
        for &Surplus {
            kind, site, held, ..
        } in blame.sites.iter().filter(is_suspect)
        {
            // Sites are numbered as they appear.
            let earlier: u64 = holdings.range(..site).map(|(_, held)| held.bytes).sum();
            let clues = match kind {
                Holding::Live => those_that_hold([
                    (Clue::Allocation, true),
                    (Clue::Repeated, held.count > 2 * held.processes),
                    (Clue::Larger, held.count == 0),
                    (Clue::BesideEarlier, held.bytes.min(earlier) >= all / 4),
                ]),
                Holding::Stacks => vec![Clue::RaisedStack],
                Holding::Pinned => vec![Clue::Pinned],
                Holding::Contexts | Holding::Reserves | Holding::Loads => continue,
            };
            self.suspects.push(Suspect { site, clues });
        }
        self
    }

    /// What allocators took at the wanted sites, beyond the most that those lines ever held.
    /// `wanted` is also given the number of blocks.
    fn unused_reserves(&self, blame: &Blame, wanted: fn(&Reserve, u64) -> bool) -> u64 {
        let highs = &self.measurement.peak()[self.device]
            .highs(Holding::Live)
            .lines;
        let unused = |surplus: &Surplus| {
            let reserve = self.measurement.allocators.reserves.get(&surplus.site)?;
            let needed = highs
                .get(&self.measurement.line_of(surplus.site))
                .copied()
                .unwrap_or(0);
            // A graph's pool is of no use to the rest of the program, however full it once was.
            let needed = if reserve.allocator == Allocator::TORCH_GRAPH {
                0
            } else {
                needed
            };
            wanted(reserve, surplus.held.count / surplus.held.processes.max(1))
                .then(|| surplus.held.bytes.saturating_sub(needed))
        };
        blame
            .sites
            .iter()
            .filter(|surplus| surplus.kind == Holding::Reserves)
            .filter_map(unused)
            .sum()
    }

    pub fn finding(&self, message: String) -> Finding {
        Finding {
            kept: self.kept(),
            ..Finding::violation(self.check, message, self.help())
        }
    }

    pub fn kept(&self) -> Option<Kept> {
        self.is_live.then_some(match self.check {
            CheckKind::Growth => Kept::ForGood,
            _ => Kept::AtThePeak,
        })
    }

    /// Empty where no rule applies.
    pub fn help(&self) -> String {
        if let Some(preallocation) = &self.preallocation {
            return preallocation.remedy.to_owned();
        }
        let applies = |clues: &[Clue]| {
            self.suspects
                .iter()
                .any(|suspect| clues.iter().all(|clue| self.holds(clue, suspect)))
        };
        let rule = RULES.iter().find(|rule| applies(rule.clues));
        rule.map_or("", |rule| rule.help)
            .replace("{device}", &self.device.to_string())
            .replace("{emptiest}", &self.emptiest.to_string())
    }

    fn is_step(&self, site: Option<SiteId>, kind: StepKind) -> bool {
        matches!(self.measurement.site(site), Some(Site::Step(step)) if step.label == kind.name())
    }

    fn holds(&self, clue: &Clue, suspect: &Suspect) -> bool {
        match *clue {
            Clue::Failed(check) => check == self.check,
            Clue::Not(clue) => !self.holds(clue, suspect),
            Clue::Step(kind) => self.is_step(suspect.site, kind),
            Clue::AnyStep => matches!(self.measurement.site(suspect.site), Some(Site::Step(_))),
            Clue::Through(landmark) => {
                matches!(self.measurement.site(suspect.site), Some(Site::Stack(stack)) if stack.passes_through(landmark))
            }
            Clue::Calls(landmark) => {
                matches!(self.measurement.site(suspect.site), Some(Site::Stack(stack)) if stack.has_own_call_of(landmark))
            }
            Clue::Variable(name, values) => (self.measurement.holders.iter())
                .filter(|holder| holder.peak[self.device].figures.has_a_context())
                .filter_map(|holder| holder.variables.get(name))
                .any(|set| values.iter().any(|value| value.eq_ignore_ascii_case(set))),
            _ => self.clues.contains(clue) || suspect.clues.contains(clue),
        }
    }
}
