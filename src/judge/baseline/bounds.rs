//! The facts that snapshots record, their bounds, and how a run compares with them.

use std::{collections::HashMap, fmt, ops::RangeInclusive};

use crate::{
    ledger::Measurement,
    model::{
        Figure, Window,
        text::{MIB, grouped, to_mib},
    },
    scenario::{END, Scenario, Tolerance},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Subject {
    Device(usize),
    /// The fullest device less the emptiest.
    Spread,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(device) => f.pad(&format!("device {device}")),
            Self::Spread => f.pad("spread"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub window: Window,
    pub subject: Subject,
    pub figure: Figure,
}

impl Key {
    /// A value of this figure, with its unit.
    pub fn amount(&self, value: u64) -> String {
        let unit = if self.figure == Figure::ContextCount {
            ""
        } else {
            " MiB"
        };
        grouped(value) + unit
    }
}

impl fmt::Display for Key {
    /// The widths are fixed, so that changing one line never realigns the others.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:<4}  {:<8}  {:<9}",
            self.window,
            self.subject,
            self.figure.name()
        )
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Fact {
    pub key: Key,
    /// A count of contexts, or MiB.
    pub value: u64,
}

pub fn facts(scenario: &Scenario, measurement: &Measurement, figures: &[Figure]) -> Vec<Fact> {
    let mut windows: Vec<_> = measurement.windows.iter().collect();
    // Programs do not wait at `end`, so what they hold there depends on timing.
    windows.retain(|(window, _)| window.name() != END || !scenario.has_programs());
    let written_at = |name: &str| {
        scenario
            .marks
            .iter()
            .position(|mark| mark == name)
            .unwrap_or(usize::MAX)
    };
    windows.sort_by_key(|(window, _)| {
        (
            **window != Window::Run,
            window.name() == END,
            written_at(window.name()),
        )
    });
    let figures = Vec::from_iter(
        figures
            .iter()
            .copied()
            .filter(|&figure| measurement.knows(figure)),
    );
    let mut facts = Vec::new();
    for (window, usages) in windows {
        let value = |device: usize, figure| match (figure, usages[device].figures.or_zero(figure)) {
            (Figure::ContextCount, count) => count,
            (_, bytes) => to_mib(bytes),
        };
        let mut add = |subject, figure, value| {
            facts.push(Fact {
                key: Key {
                    window: window.clone(),
                    subject,
                    figure,
                },
                value,
            })
        };
        for device in 0..measurement.devices {
            figures
                .iter()
                .for_each(|&figure| add(Subject::Device(device), figure, value(device, figure)));
        }
        for &figure in &figures {
            if measurement.devices > 1 && matches!(figure, Figure::Used | Figure::Allocated) {
                let values = || (0..measurement.devices).map(|device| value(device, figure));
                add(
                    Subject::Spread,
                    figure,
                    values().max().unwrap_or(0) - values().min().unwrap_or(0),
                );
            }
        }
    }
    facts
}

/// The bounds of each fact, in order. Counts are exact.
pub fn bounds(facts: &[Fact], tolerance: Tolerance) -> Vec<RangeInclusive<u64>> {
    let mut fullest = HashMap::new();
    for Fact { key, value } in facts {
        let most = fullest.entry((&key.window, key.figure)).or_insert(0);
        *most = (*value).max(*most);
    }
    let bounds = |Fact { key, value }: &Fact| {
        let base = if key.subject == Subject::Spread {
            fullest[&(&key.window, key.figure)]
        } else {
            *value
        };
        // In floating point 1% of 700 is a little over 7, which must not round up to 8.
        let relative = (base as f64 * tolerance.relative - 1e-9).ceil() as u64;
        let slack = if key.figure == Figure::ContextCount {
            0
        } else {
            relative.max(tolerance.absolute.div_ceil(MIB))
        };
        value.saturating_sub(slack)..=value.saturating_add(slack)
    };
    facts.iter().map(bounds).collect()
}

/// A recorded fact, and the values that still match it.
#[derive(Debug, Clone)]
pub struct Bound {
    pub fact: Fact,
    pub range: RangeInclusive<u64>,
}

pub fn with_bounds(facts: &[Fact], tolerance: Tolerance) -> Vec<Bound> {
    let ranges = bounds(facts, tolerance);
    facts
        .iter()
        .cloned()
        .zip(ranges)
        .map(|(fact, range)| Bound { fact, range })
        .collect()
}

#[derive(Debug, Clone, PartialEq)]
pub struct Change {
    pub key: Key,
    pub recorded: Option<(u64, RangeInclusive<u64>)>,
    pub measured: Option<u64>,
}

#[derive(Debug)]
pub struct Comparison {
    pub changes: Vec<Change>,
    /// The measured facts, with the recorded value wherever that still holds.
    pub merged: Vec<Fact>,
}

pub fn compare(recorded: &[Fact], measured: &[Fact], tolerance: Tolerance) -> Comparison {
    let entries = recorded.iter().zip(bounds(recorded, tolerance));
    let mut unseen: HashMap<&Key, _> = entries
        .map(|(fact, bounds)| (&fact.key, (fact.value, bounds)))
        .collect();
    let (mut changes, mut merged) = (Vec::new(), Vec::new());
    for fact in measured {
        match unseen.remove(&fact.key) {
            Some((value, bounds)) if bounds.contains(&fact.value) => merged.push(Fact {
                value,
                ..fact.clone()
            }),
            recorded => {
                changes.push(Change {
                    key: fact.key.clone(),
                    recorded,
                    measured: Some(fact.value),
                });
                merged.push(fact.clone());
            }
        }
    }
    for Fact { key, .. } in recorded {
        changes.extend(unseen.remove(key).map(|entry| Change {
            key: key.clone(),
            recorded: Some(entry),
            measured: None,
        }));
    }
    // A spread's bounds narrow when the fullest device shrinks, and must still hold this run.
    for (index, bounds) in bounds(&merged, tolerance).into_iter().enumerate() {
        if !bounds.contains(&measured[index].value) {
            merged[index].value = measured[index].value;
        }
    }
    Comparison { changes, merged }
}
