//! Compares a run with one snapshot, and proposes what the snapshot should hold next.

use super::{
    bounds::{self, Change, Comparison, Key, compare, facts},
    contents::{Baseline, Unreadable, listing},
    gradients,
    leaks::{self, LeakComparison},
    sites::{self, SiteChange},
    slot::{FORMAT, Slot},
    timing::Timing,
};
use crate::{
    ledger::Measurement,
    model::{
        Figure, Problem, Site, Window,
        text::{self, MIB},
    },
    native::wire::Allocator,
    scenario::Scenario,
};

#[derive(Debug)]
pub enum Status {
    Matches,
    /// The figures hold, but the printed bounds no longer follow from the scenario's tolerance.
    OtherTolerance,
    /// The figures hold, but `--update` would change the file, for the reason that this note gives.
    Outdated(String),
    /// Some figures fell, which `bounds: upper` allows.
    Fell(Vec<Change>),
    /// The snapshot has figures that the run's recording is too old to have.
    LacksFigures,
    Missing,
    Unreadable(Unreadable),
    Differs(Vec<Change>),
}

/// What became of a review's proposal.
#[derive(Debug, PartialEq)]
pub enum Written {
    Nothing,
    Pending,
    InPlace,
    Failed(Problem),
}

/// A run's comparison with one snapshot.
#[derive(Debug)]
pub struct Review {
    pub slot: Slot,
    pub status: Status,
    /// What the snapshot would hold if this run were accepted.
    pub proposal: Baseline,
    pub recorded: Option<Baseline>,
    /// Figures that are outside their bounds only because of gradients.
    pub(super) excused: Vec<Change>,
    /// Every line, whether or not it has changed.
    pub(super) sites: Vec<SiteChange>,
    pub(super) leaks: LeakComparison,
}

impl Review {
    /// Whatever still holds is copied from `recorded` into the proposal.
    fn compare_with(
        &mut self,
        recorded: &mut Baseline,
        scenario: &Scenario,
        measurement: &Measurement,
    ) -> Status {
        let (tolerance, proposal) = (scenario.tolerance, &mut self.proposal);
        if self.slot.is_a_programs() && recorded.format > proposal.format {
            return Status::LacksFigures;
        }
        let has_other_bounds = recorded.has_other_bounds(tolerance);
        let mut figures = self.slot.figures(recorded.format);
        let measured = facts(scenario, measurement, &figures);
        if recorded.format == FORMAT {
            recorded.facts = bounds::with_zeros(&recorded.facts, &measured);
            let zeros = bounds::bounds(&recorded.facts, tolerance).into_iter();
            recorded
                .printed_bounds
                .extend(zeros.skip(recorded.printed_bounds.len()));
        }
        if self.slot.is_borrowed {
            figures.extend([Figure::Live, Figure::ContextBytes]);
        }
        if recorded.format > 1 {
            self.sites = sites::changes(&recorded.sites, listing(measurement, &figures));
        }
        if recorded.format == FORMAT {
            self.leaks = leaks::compare(&recorded.leaks, &self.sites, measurement, tolerance);
        }
        let timing = Timing::of(measurement);
        let Comparison {
            mut changes,
            merged,
        } = compare(&recorded.facts, &measured, timing.widen(tolerance));
        if recorded.format == FORMAT {
            changes.retain(|change| !timing.explains(change));
        }
        // In format 2 all of JAX's and CuPy's pools was `live`, so only their sum can be compared.
        let is_split_anew =
            |it: Allocator| recorded.format == 2 && it.is_seen() && !it.is_pytorchs();
        if measurement.allocators.all().any(is_split_anew) {
            changes.retain(|it| !matches!(it.key.figure, Figure::Live | Figure::Cache));
        }
        let is_excused = |change: &mut Change| {
            recorded.format > 1
                && gradients::explain(change, [&recorded.gradients, &proposal.gradients])
        };
        self.excused.extend(changes.extract_if(.., is_excused));
        // Gradients that stay move the other tensors into other blocks, which may be a little larger.
        changes.retain(|change| {
            let requested = Key {
                figure: Figure::Requested,
                ..change.key.clone()
            };
            change.key.figure != Figure::Live || !self.excused.iter().any(|it| it.key == requested)
        });
        // A span's name may hold an id that is new in each run. The peak bounds it all the same.
        let is_of_another_span =
            |it: &mut Change| matches!(it.key.window, Window::Span(_)) && it.difference().is_none();
        let has_other_spans = changes.extract_if(.., is_of_another_span).count() > 0;
        changes.extend(self.leaks.changes(tolerance));

        let file = &self.slot.file;
        let outdated = match recorded.format {
            1 if proposal.format > 1 => Some(format!(
                "{file} is of format 1, which gates the allocator's cache and names no changed line"
            )),
            2 if proposal.format > 2 => Some(format!(
                "{file} is of format 2, which gates no leak and nothing under 4 MiB"
            )),
            _ if self.leaks.has_a_gain => {
                Some(format!("a leak that {file} allows is gone or slower"))
            }
            _ if has_other_spans => Some(format!("{file} has other spans than this run")),
            _ => None,
        };
        let outdated = outdated.or_else(|| new_temporary(&self.sites, measurement));
        if recorded.format == proposal.format && changes.is_empty() && outdated.is_none() {
            *proposal = Baseline {
                hardware: proposal.hardware.take(),
                ..recorded.clone()
            };
        } else if recorded.format == proposal.format {
            proposal.facts = merged;
            proposal.leaks.clone_from(&self.leaks.records);
            if proposal.format > 1 {
                proposal.sites = listing(measurement, &figures).records(&recorded.sites);
            }
        }
        proposal.printed_bounds = bounds::bounds(&proposal.facts, tolerance);
        match outdated {
            _ if tolerance.allows_falls
                && !changes.is_empty()
                && changes.iter().all(Change::is_a_fall) =>
            {
                Status::Fell(changes)
            }
            _ if !changes.is_empty() => Status::Differs(changes),
            Some(reason) => Status::Outdated(reason),
            None if has_other_bounds => Status::OtherTolerance,
            None => Status::Matches,
        }
    }

    /// Names both drivers, if the recorded one is not the present one.
    pub(super) fn other_driver(&self) -> Option<String> {
        let (then, now) = (
            self.recorded.as_ref()?.hardware.as_ref()?,
            self.slot.hardware.as_ref()?,
        );
        (!now.starts_with(then)).then(|| format!("recorded on {then}; this is {now}"))
    }
}

/// `stored` is `None` if the snapshot does not exist.
pub fn review(
    slot: Slot,
    stored: Option<Result<Baseline, Unreadable>>,
    scenario: &Scenario,
    measurement: &Measurement,
) -> Review {
    let (excused, sites, leaks) = Default::default();
    let mut review = Review {
        proposal: Baseline::of(&slot, scenario, measurement),
        slot,
        status: Status::Missing,
        recorded: None,
        excused,
        sites,
        leaks,
    };
    match stored {
        None => {}
        Some(Err(error)) => review.status = Status::Unreadable(error),
        Some(Ok(mut recorded)) => {
            review.status = review.compare_with(&mut recorded, scenario, measurement);
            review.recorded = Some(recorded);
        }
    }
    review
}

/// A note on the line that has grown most without moving a figure, if it has grown by much.
pub fn new_temporary(changes: &[SiteChange], measurement: &Measurement) -> Option<String> {
    let leaks = |line| {
        measurement
            .leaks
            .iter()
            .any(|leak| measurement.line_of(leak.site) == line)
    };
    let is_large = |site: &&SiteChange| {
        let live = measurement.peak()[site.device]
            .figures
            .or_zero(Figure::Live);
        site.figure == Figure::Live
            && !leaks(site.line)
            && site.difference() > (live / 10).max(4 * MIB) as i64
    };
    let largest = changes
        .iter()
        .filter(is_large)
        .max_by_key(|site| site.difference())?;
    let line = match &measurement.sites[largest.line?] {
        Site::Stack(stack) => stack.blamed_frame()?.line(),
        Site::Step(step) => step.location.line as u32,
    };
    let (file, text) = (&largest.key.file, text::clipped(&largest.key.text, 60));
    Some(format!(
        "below the peak, {file}:{line} holds more on device {}: {text}   {}",
        largest.device,
        largest.describe()
    ))
}
