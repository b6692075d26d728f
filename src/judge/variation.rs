//! How figures vary between runs of one scenario, and the tolerance that would hold them.

use std::collections::HashMap;

use super::baseline::{self, Fact, Key, Subject, Timing};
use crate::{
    ledger::Measurement,
    model::{
        Figure,
        text::{self, MIB},
    },
    scenario::{CacheTolerance, Scenario, Tolerance},
};

const FIGURES_SHOWN: usize = 4;

pub struct Variation {
    tolerance: Tolerance,
    runs: Vec<(Vec<Fact>, Timing)>,
}

impl Variation {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            tolerance: scenario.tolerance,
            runs: Vec::new(),
        }
    }

    /// A run that was not measured to its end is left out.
    pub fn add(&mut self, scenario: &Scenario, measurement: &Measurement) {
        // Sums vary only because their parts do, so programs are held to the parts.
        let figures = baseline::figures_of_format(if scenario.has_programs() {
            baseline::FORMAT
        } else {
            1
        });
        if measurement.completed(Figure::Used) {
            let facts = baseline::facts(scenario, measurement, figures);
            self.runs.push((facts, Timing::of(measurement)));
        }
    }

    /// The least and the most of each figure that is not the same in all runs.
    fn ranges(&self) -> Vec<(&Key, u64, u64)> {
        let (mut places, mut ranges) = (HashMap::new(), Vec::new());
        for Fact { key, value } in self.runs.iter().flat_map(|(facts, _)| facts) {
            let place = *places.entry(key).or_insert_with(|| {
                ranges.push((key, *value, *value));
                ranges.len() - 1
            });
            let (_, least, most) = &mut ranges[place];
            (*least, *most) = (*value.min(least), *value.max(most));
        }
        ranges.retain(|(key, least, most)| least < most && key.figure != Figure::Tuning);
        ranges
    }

    /// The figures that would fail some run, whichever other run the snapshot was taken from.
    fn failing(&self, tolerance: Tolerance) -> Vec<Key> {
        let pairs = self
            .runs
            .iter()
            .flat_map(|recorded| self.runs.iter().map(move |measured| (recorded, measured)));
        let changes = pairs.flat_map(|((recorded, _), (measured, timing))| {
            let changes = baseline::compare(recorded, measured, timing.widen(tolerance)).changes;
            changes.into_iter().filter(|it| !timing.explains(it))
        });
        changes.map(|change| change.key).collect()
    }

    /// The value for `tolerance`, as YAML. `None` if the present one holds, or none would.
    pub fn needed_tolerance(&self) -> Option<String> {
        let (failing, ranges) = (self.failing(self.tolerance), self.ranges());
        // A few runs seldom show the extremes, so half as much is added.
        let widest = |wanted: fn(Figure) -> bool| {
            let ranges = ranges
                .iter()
                .filter(|(key, ..)| wanted(key.figure) && failing.contains(key));
            ranges
                .map(|(key, least, most)| {
                    ((most - least) * key.unit())
                        .saturating_mul(3)
                        .div_ceil(2 * MIB)
                })
                .max()
        };
        let cache = widest(|figure| figure == Figure::Cache);
        let of_parts =
            widest(|figure| !matches!(figure, Figure::Cache | Figure::Used | Figure::Allocated));
        [of_parts, widest(|figure| figure != Figure::Cache)]
            .into_iter()
            .find_map(|absolute| {
                let tolerance = Tolerance {
                    absolute: absolute
                        .map(|mib| (mib * MIB).max(self.tolerance.floor()))
                        .or(self.tolerance.absolute),
                    cache: cache
                        .map_or(self.tolerance.cache, |mib| CacheTolerance::Size(mib * MIB)),
                    ..self.tolerance
                };
                let keys = [("absolute", absolute), ("cache", cache)]
                    .into_iter()
                    .filter_map(|(key, mib)| Some(format!("{key}: {} MiB", mib?)));
                (!failing.is_empty() && self.failing(tolerance).is_empty())
                    .then(|| format!("{{{}}}", text::join(keys, ", ")))
            })
    }

    pub fn notes(&self) -> Vec<String> {
        let runs = self.runs.len();
        let (mut ranges, holds) = (self.ranges(), self.failing(self.tolerance).is_empty());
        if runs < 2 {
            return vec![
                "fewer than two runs were measured, so nothing is known of how the figures vary"
                    .to_owned(),
            ];
        } else if ranges.is_empty() && holds {
            return vec![format!("every figure was the same in {runs} runs")];
        }
        // Sums vary because their parts do, and a figure is shown once, where it varies most.
        let is_sum = |key: &Key| {
            key.subject == Subject::Spread || matches!(key.figure, Figure::Used | Figure::Allocated)
        };
        ranges.sort_by_key(|(key, least, most)| {
            (is_sum(key), std::cmp::Reverse((most - least) * key.unit()))
        });
        let mut shown = Vec::new();
        let mut notes = Vec::new();
        for (key, least, most) in ranges {
            if shown.len() < FIGURES_SHOWN
                && !shown.contains(&key.figure)
                && (shown.is_empty() || !is_sum(key))
            {
                shown.push(key.figure);
                notes.push(format!(
                    "in {runs} runs, `{}` of {} {} varied from {} to {}",
                    key.figure.name(),
                    key.subject,
                    key.window.at(),
                    key.number(least),
                    key.amount(most)
                ));
            }
        }
        notes.push(match self.needed_tolerance() {
            _ if holds => "the present tolerance holds that".to_owned(),
            Some(tolerance) => format!("the present tolerance would fail unchanged code; `tolerance: {tolerance}` would hold, beside any other keys that it has now"),
            None => "no tolerance would hold: the number of contexts, or the marks that are sent, differ from run to run".to_owned(),
        });
        notes
    }
}
