//! Finds the remedy that a failure's stacks and figures give evidence for.

mod rules;

use rules::RULES;

use super::{
    Finding,
    blame::{self, Against},
    home,
};
use crate::{
    ledger::{Holder, Measurement, Opening, Standing},
    recording::{Site, SiteId},
    scenario::{Figure, Scenario},
    stack::Landmark,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Clue {
    /// The finding is of this check.
    Failed(&'static str),
    /// The limit is no context at all.
    NoneAllowed,
    /// The check leaves some devices out.
    SomeDevices,
    /// The device that it is compared with holds nothing.
    Unused,
    /// It is about a program that was told to stop.
    Background,
    /// Allocations are at least half of the excess.
    Allocated,
    /// Contexts and `other` are at least half of the excess.
    FixedCost,

    /// The suspect is a context.
    Context,
    /// Its process is meant to use no device.
    Homeless,
    /// Its process has a home, and it is elsewhere.
    Away,
    /// Its process had not selected its home yet.
    BeforeHome,
    OnDeviceZero,
    /// Its group has several homes, and each of its processes has opened every device.
    AllOpenAll,

    /// The suspect is a site whose allocations are at least half of the excess.
    Allocation,
    /// They are three or more blocks in each process.
    Repeated,
    /// They are one block in each process, and nine tenths of all that is allocated.
    MostInOneBlock,
    /// The sites before it hold from nine tenths to twice as much.
    AfterAsMuch,
    /// The suspect is a stack limit that took at least half of the excess.
    RaisedStack,

    /// The suspect's stack passes here.
    Through(Landmark),
    /// The suspect is this step.
    Step(&'static str),
    AnyStep,
    /// A process on the device has this variable, with one of these values in any case.
    Variable(&'static str, &'static [&'static str]),
    Not(&'static Clue),
}

/// The frames that must survive in a stack for the rules to work.
pub fn landmarks() -> Vec<Landmark> {
    let clues = RULES.iter().flat_map(|rule| rule.clues);
    clues
        .filter_map(|clue| match clue {
            Clue::Through(landmark) => Some(*landmark),
            _ => None,
        })
        .collect()
}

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
    check: &'static str,
    measurement: &'a Measurement,
    device: usize,
    emptiest: usize,
    clues: Vec<Clue>,
    suspects: Vec<Suspect>,
}

impl<'a> Evidence<'a> {
    pub fn new(check: &'static str, measurement: &'a Measurement) -> Self {
        Self {
            check,
            measurement,
            device: 0,
            emptiest: 0,
            clues: Vec::new(),
            suspects: vec![Suspect::default()],
        }
    }

    pub fn given(mut self, clue: Clue, holds: bool) -> Self {
        self.clues.extend(holds.then_some(clue));
        self
    }

    pub fn compared_with(self, emptiest: usize) -> Self {
        Self { emptiest, ..self }
    }

    /// Suspects these contexts.
    pub fn contexts(
        mut self,
        scenario: &Scenario,
        wanted: impl Fn(&Holder, &Opening) -> bool,
    ) -> Self {
        let holders = &self.measurement.holders;
        let opens_all =
            |holder: &Holder| holder.peak.iter().all(|device| device.figures.contexts > 0);
        for holder in holders {
            let home = home::home_of(holder, scenario);
            let group = || holders.iter().filter(|other| other.group == holder.group);
            let all_open_all = group().all(opens_all)
                && group().any(|other| home::home_of(other, scenario) != home);
            let mut before_home = true;
            for opening in &holder.openings {
                let is_away = home.is_some_and(|home| home != opening.device);
                if wanted(holder, opening) {
                    let clues = those_that_hold([
                        (Clue::Context, true),
                        (Clue::Homeless, home.is_none()),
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
                // A context that is made by hand selects no device.
                before_home &= is_away || self.is_step(opening.site, "create_context");
            }
        }
        self
    }

    /// Suspects what explains `excess`: the amount by which a device's figure is too high.
    pub fn excess(
        mut self,
        (device, standing): (usize, &Standing),
        figure: Figure,
        against: Against,
        excess: u64,
    ) -> Self {
        self.device = device;
        let counts = |part| figure == part || figure == Figure::Used;
        let explains = |bytes: u64| bytes > 0 && bytes >= excess / 2;
        let surplus = |part| {
            let usual = against
                .standing()
                .map_or(0, |other| other.figures.get(part));
            standing.figures.get(part).saturating_sub(usual) * u64::from(counts(part))
        };
        self.clues.extend(those_that_hold([
            (Clue::Allocated, explains(surplus(Figure::Allocated))),
            (
                Clue::FixedCost,
                explains(surplus(Figure::Context) + surplus(Figure::Other)),
            ),
        ]));
        let all: u64 = standing.allocations.values().map(|held| held.bytes).sum();
        for (site, held) in blame::surplus(standing, against, |standing| &standing.allocations) {
            // Sites are numbered as they appear.
            let earlier: u64 = standing
                .allocations
                .range(..site)
                .map(|(_, held)| held.bytes)
                .sum();
            let is_suspect =
                counts(Figure::Allocated) && explains(held.bytes) && against.admits(held.bytes);
            let clues = those_that_hold([
                (Clue::Allocation, true),
                (Clue::Repeated, held.count > 2 * held.processes),
                (
                    Clue::MostInOneBlock,
                    held.count == held.processes && held.bytes >= all / 10 * 9,
                ),
                (
                    Clue::AfterAsMuch,
                    (held.bytes / 10 * 9..=held.bytes * 2).contains(&earlier),
                ),
            ]);
            self.suspects
                .extend(is_suspect.then_some(Suspect { site, clues }));
        }
        for (site, held) in blame::surplus(standing, against, |standing| &standing.stacks) {
            if blame::has_stacks(standing, figure)
                && explains(held.bytes)
                && against.admits(held.bytes)
            {
                self.suspects.push(Suspect {
                    site,
                    clues: vec![Clue::RaisedStack],
                });
            }
        }
        self
    }

    pub fn finding(&self, message: String) -> Finding {
        Finding::violation(self.check, message, self.help())
    }

    /// Empty where no rule applies.
    pub fn help(&self) -> String {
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

    fn site(&self, id: Option<SiteId>) -> Option<&Site> {
        self.measurement.sites.get(id?)
    }

    fn is_step(&self, site: Option<SiteId>, label: &str) -> bool {
        matches!(self.site(site), Some(Site::Step(step)) if step.label == label)
    }

    fn holds(&self, clue: &Clue, suspect: &Suspect) -> bool {
        match *clue {
            Clue::Failed(check) => check == self.check,
            Clue::Not(clue) => !self.holds(clue, suspect),
            Clue::Step(label) => self.is_step(suspect.site, label),
            Clue::AnyStep => matches!(self.site(suspect.site), Some(Site::Step(_))),
            Clue::Through(landmark) => {
                matches!(self.site(suspect.site), Some(Site::Stack(frames)) if frames.iter().any(|frame| landmark.is(frame)))
            }
            Clue::Variable(name, values) => (self.measurement.holders.iter())
                .filter(|holder| holder.peak[self.device].figures.contexts > 0)
                .filter_map(|holder| holder.variables.get(name))
                .any(|set| values.iter().any(|value| value.eq_ignore_ascii_case(set))),
            _ => self.clues.contains(clue) || suspect.clues.contains(clue),
        }
    }
}
