//! The ledger's result: every figure of a run, and what stands in the way of trusting it.

use std::collections::BTreeMap;

use super::{
    Timeline,
    tally::{self, Holdings},
};
use crate::{
    recording::{Gap, Incident, ProcessId, Site, SiteId},
    scenario::Figure,
};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Figures {
    pub contexts: u64,
    pub used: u64,
    pub context: u64,
    pub allocated: u64,
    pub other: u64,
}

impl Figures {
    pub fn get(&self, figure: Figure) -> u64 {
        match figure {
            Figure::Contexts => self.contexts,
            Figure::Used => self.used,
            Figure::Context => self.context,
            Figure::Allocated => self.allocated,
            Figure::Other => self.other,
        }
    }

    pub(super) fn combine(&mut self, with: Self, combine: fn(u64, u64) -> u64) {
        let [contexts, used, context, allocated, other] =
            Figure::ALL.map(|f| combine(self.get(f), with.get(f)));
        *self = Self {
            contexts,
            used,
            context,
            allocated,
            other,
        };
    }

    pub(super) fn raise_to(&mut self, other: Self) {
        self.combine(other, u64::max);
    }
}

/// One device at one point.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Standing {
    pub figures: Figures,
    pub contexts: Holdings,
    /// In the bytes that were asked for, before the driver's rounding.
    pub allocations: Holdings,
    /// The part of `other` that raised stack limits took.
    pub stacks: Holdings,
}

impl Standing {
    pub(super) fn add(&mut self, other: &Self) {
        self.figures.combine(other.figures, u64::saturating_add);
        tally::merge(&mut self.contexts, &other.contexts);
        tally::merge(&mut self.allocations, &other.allocations);
        tally::merge(&mut self.stacks, &other.stacks);
    }
}

/// A context was opened here, once or more.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Opening {
    pub device: usize,
    pub site: Option<SiteId>,
}

/// A process that touched a GPU.
#[derive(Debug, Clone)]
pub struct Holder {
    pub id: ProcessId,
    pub pid: u32,
    pub group: usize,
    pub rank: Option<u32>,
    /// A `LOCAL_RANK` that it shares with other holders, and so is not its own.
    pub inherited_rank: Option<u32>,
    pub command: String,
    /// Those of `wire::TELLING_VARS` that it had.
    pub variables: BTreeMap<String, String>,
    /// By device.
    pub peak: Vec<Standing>,
    pub openings: Vec<Opening>,
}

/// The last time that the driver had no room.
#[derive(Debug, Clone)]
pub struct OutOfMemory {
    pub device: usize,
    pub request: Option<u64>,
    /// Every device at that moment.
    pub figures: Vec<Figures>,
}

#[derive(Debug, Clone)]
pub struct Measurement {
    pub devices: usize,
    /// `peak`, then the marks by name, each with its devices.
    pub points: Vec<(String, Vec<Standing>)>,
    /// When each mark was first and last sent, counted in events.
    pub sent: BTreeMap<String, (u64, u64)>,
    pub holders: Vec<Holder>,
    /// The group and rank of each process that the runner started, by id.
    pub started: Vec<(usize, Option<u32>)>,
    pub sites: Vec<Site>,
    pub incidents: Vec<Incident>,
    pub gaps: Vec<Gap>,
    pub cut_short: bool,
    pub out_of_memory: Option<OutOfMemory>,
    pub timeline: Timeline,
}

impl Measurement {
    pub fn at(&self, point: &str) -> Option<&[Standing]> {
        self.points
            .iter()
            .find(|(name, _)| name == point)
            .map(|(_, standings)| &standings[..])
    }

    pub fn peak(&self) -> &[Standing] {
        &self.points[0].1
    }

    /// On the fullest device, at the peak.
    pub fn most_used(&self) -> u64 {
        self.peak()
            .iter()
            .map(|device| device.figures.used)
            .max()
            .unwrap_or(0)
    }

    /// Whether `mark` was sent for the last time before `other` was sent at all.
    pub fn precedes(&self, mark: &str, other: &str) -> bool {
        self.sent
            .get(mark)
            .zip(self.sent.get(other))
            .is_some_and(|((_, last), (first, _))| last < first)
    }

    pub fn knows(&self, figure: Figure) -> bool {
        self.gaps
            .iter()
            .all(|gap| figure == Figure::Contexts && !gap.hides_contexts())
    }

    /// Whether a report may give this figure as the run's.
    pub fn completed(&self, figure: Figure) -> bool {
        !self.cut_short && self.knows(figure)
    }

    pub fn saw_a_context(&self) -> bool {
        self.holders
            .iter()
            .any(|holder| !holder.openings.is_empty())
    }

    pub fn site(&self, id: Option<SiteId>) -> Option<Site> {
        self.sites.get(id?).cloned()
    }
}
