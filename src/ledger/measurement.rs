//! The ledger's result: every figure of a run, and what stands in the way of trusting it.

use std::collections::BTreeMap;

use super::{
    Timeline,
    tally::{self, Holdings},
};
use crate::model::{Figure, Figures, Gap, Incident, ProcessId, Site, SiteId, Window};

/// One device in one window: its figures, and the sites behind them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Usage {
    pub figures: Figures,
    pub contexts: Holdings,
    /// In the bytes that were asked for, before the driver's rounding.
    pub allocations: Holdings,
    /// The part of `other` that raised stack limits took.
    pub stacks: Holdings,
}

impl Usage {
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

/// A process that used a GPU.
#[derive(Debug, Clone)]
pub struct Holder {
    pub id: ProcessId,
    pub pid: u32,
    pub group: usize,
    pub rank: Option<u32>,
    /// A `LOCAL_RANK` that other processes have too, and that therefore does not count as its rank.
    pub inherited_rank: Option<u32>,
    pub command: String,
    /// Those of `wire::MEMORY_SETTINGS` that it had.
    pub variables: BTreeMap<String, String>,
    /// By device.
    pub peak: Vec<Usage>,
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
    /// Each window's devices.
    pub windows: BTreeMap<Window, Vec<Usage>>,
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
    /// `None` for a mark that was never sent.
    pub fn at(&self, window: &Window) -> Option<&[Usage]> {
        self.windows.get(window).map(Vec::as_slice)
    }

    pub fn peak(&self) -> &[Usage] {
        &self.windows[&Window::Run]
    }

    /// The peak of the fullest device, which charts take as their scale.
    pub fn most_used(&self) -> u64 {
        let peaks = self
            .peak()
            .iter()
            .map(|device| device.figures.or_zero(Figure::Used));
        peaks.max().unwrap_or(0)
    }

    /// Whether `mark` was sent for the last time before `other` was sent at all.
    pub fn precedes(&self, mark: &Window, other: &Window) -> bool {
        let sent = |window: &Window| self.sent.get(window.name());
        sent(mark)
            .zip(sent(other))
            .is_some_and(|((_, last), (first, _))| last < first)
    }

    /// Whether the figure was measured. It is then present on every device, in every window.
    pub fn knows(&self, figure: Figure) -> bool {
        self.peak()[0].figures.get(figure).is_some()
    }

    /// Removes a figure wherever it stands.
    pub(super) fn forget(&mut self, figure: Figure) {
        let of_holders = self.holders.iter_mut().map(|holder| &mut holder.peak);
        for usage in self.windows.values_mut().chain(of_holders).flatten() {
            usage.figures.forget(figure);
        }
    }

    /// Whether the figure was measured over a run that reached its end.
    pub fn completed(&self, figure: Figure) -> bool {
        !self.cut_short && self.knows(figure)
    }

    pub fn saw_a_context(&self) -> bool {
        self.holders
            .iter()
            .any(|holder| !holder.openings.is_empty())
    }

    pub fn site(&self, id: Option<SiteId>) -> Option<&Site> {
        self.sites.get(id?)
    }
}
