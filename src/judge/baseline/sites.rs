//! The sites in a snapshot, and which of them have changed. They explain a failure, and never cause one.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Baseline, Fact, matching};
use crate::{
    judge::{Amount, Cause, blame},
    ledger::{Holding, Measurement},
    model::{
        Figure, Site, SiteId, SiteKey, Stack, Window,
        text::{self, MIB, to_mib},
    },
};

/// How many a snapshot lists.
const MOST_LISTED: usize = 100;
/// A block's size moves with the state of the cache. In a training loop no line moved by this much.
pub const NOISE: u64 = 5 * MIB / 2;
const CALLERS_SHOWN: usize = 3;

/// The figures whose sites are listed, and what those sites hold.
pub const LISTED: [(Figure, &[Holding]); 3] = [
    (Figure::Live, &[Holding::Live]),
    (Figure::ContextBytes, &[Holding::Contexts]),
    (Figure::Other, &[Holding::Stacks, Holding::Loads]),
];

#[derive(Debug, Clone, PartialEq)]
pub struct SiteRecord {
    pub figure: Figure,
    pub key: SiteKey,
    /// The most that it held on each device, at any time.
    pub mib: Vec<u64>,
}

impl SiteRecord {
    fn largest(&self) -> u64 {
        self.mib.iter().copied().max().unwrap_or(0)
    }

    pub fn on(&self, device: usize) -> u64 {
        self.mib.get(device).map_or(0, |mib| mib * MIB)
    }
}

/// A line of this run.
struct Line {
    record: SiteRecord,
    first_site: SiteId,
}

/// A key as a snapshot's line can hold it.
pub fn storable(key: SiteKey) -> SiteKey {
    let clean = |text: String| {
        text::join(
            text.split(|c: char| c.is_control() || c.is_whitespace())
                .filter(|word| !word.is_empty()),
            " ",
        )
    };
    let field = |text| clean(text).replace('|', "¦");
    SiteKey {
        file: field(key.file),
        function: field(key.function),
        phase: field(key.phase),
        text: clean(key.text),
    }
}

/// Those that round to at least 1 MiB, largest first. A figure that `facts` leave out has none.
fn lines(measurement: &Measurement, facts: &[Fact]) -> Vec<Line> {
    let mut lines = Vec::new();
    let is_recorded = |figure| facts.iter().any(|fact| fact.key.figure == figure);
    for (figure, kinds) in LISTED
        .into_iter()
        .filter(|(figure, _)| is_recorded(*figure))
    {
        let mut bytes = BTreeMap::<SiteId, Vec<u64>>::new();
        for (device, usage) in measurement.peak().iter().enumerate() {
            for (line, high) in kinds.iter().flat_map(|&kind| &usage.highs(kind).lines) {
                line.map(|line| {
                    bytes
                        .entry(line)
                        .or_insert_with(|| vec![0; measurement.devices])[device] += high
                });
            }
        }
        lines.extend(bytes.into_iter().map(|(first_site, bytes)| Line {
            record: SiteRecord {
                figure,
                key: storable(measurement.sites[first_site].key()),
                mib: bytes.into_iter().map(to_mib).collect(),
            },
            first_site,
        }));
    }
    lines.retain(|line| line.record.largest() > 0);
    lines.sort_by_cached_key(|line| (Reverse(line.record.largest()), line.record.key.clone()));
    lines
}

/// The sites for a new snapshot. One that has not changed keeps its `earlier` figures, so that a
/// reviewer's diff shows only what did. They are in the order of their keys, for the same reason.
pub fn records(
    measurement: &Measurement,
    facts: &[Fact],
    earlier: &[SiteRecord],
) -> Vec<SiteRecord> {
    let settled = |Line { record, .. }| {
        let is_same = |old: &&SiteRecord| {
            (old.figure, &old.key) == (record.figure, &record.key) && is_as_large(old, &record)
        };
        earlier.iter().find(is_same).cloned().unwrap_or(record)
    };
    let mut records = Vec::from_iter(
        lines(measurement, facts)
            .into_iter()
            .take(MOST_LISTED)
            .map(settled),
    );
    records.sort_by_cached_key(|record| (record.figure as usize, record.key.clone()));
    records
}

pub(super) fn is_as_large(one: &SiteRecord, other: &SiteRecord) -> bool {
    one.mib.len() == other.mib.len()
        && (0..one.mib.len()).all(|device| one.on(device).abs_diff(other.on(device)) <= NOISE)
}

/// A line on one device, as it was and as it is.
#[derive(Debug, Clone)]
pub struct SiteChange {
    pub figure: Figure,
    pub device: usize,
    key: SiteKey,
    /// The line's first site in this run. `None` if it is gone.
    pub line: Option<SiteId>,
    /// `None` if the snapshot does not list it.
    was: Option<u64>,
    /// The most that a site which the snapshot does not list can have held.
    unlisted_most: u64,
    now: u64,
}

/// Every line that is recorded or present, on every device.
pub fn changes(baseline: &Baseline, measurement: &Measurement) -> Vec<SiteChange> {
    let (recorded, mut present) = (&baseline.sites, lines(measurement, &baseline.facts));
    present.truncate(4 * MOST_LISTED);
    let (partners, is_taken) = matching::match_lines(
        recorded,
        &Vec::from_iter(present.iter().map(|line| &line.record)),
    );
    let smallest = recorded
        .iter()
        .map(SiteRecord::largest)
        .min()
        .filter(|_| recorded.len() >= MOST_LISTED);
    let mut changes = Vec::new();
    for device in 0..measurement.devices {
        let change = |record: &SiteRecord, line, was: Option<&SiteRecord>, now| SiteChange {
            figure: record.figure,
            device,
            key: record.key.clone(),
            line,
            was: was.map(|was| was.on(device)),
            unlisted_most: smallest.unwrap_or(0) * MIB,
            now,
        };
        changes.extend(present.iter().zip(&partners).map(|(line, was)| {
            change(
                &line.record,
                Some(line.first_site),
                *was,
                line.record.on(device),
            )
        }));
        let gone = recorded
            .iter()
            .zip(&is_taken)
            .filter(|(_, is_taken)| !**is_taken);
        changes.extend(gone.map(|(record, _)| change(record, None, Some(record), 0)));
    }
    changes
}

impl SiteChange {
    /// For a site that the snapshot does not list, the least that it can have risen by.
    pub fn difference(&self) -> i64 {
        match self.was {
            Some(was) => self.now as i64 - was as i64,
            None => self.now.saturating_sub(self.unlisted_most) as i64,
        }
    }

    /// What the line holds in a window.
    pub fn held_in(&self, window: &Window, measurement: &Measurement) -> u64 {
        let kinds = LISTED
            .iter()
            .filter(|(figure, _)| *figure == self.figure)
            .flat_map(|(_, kinds)| *kinds);
        let usage = measurement.at(window).map(|usages| &usages[self.device]);
        let holdings = kinds.flat_map(|&kind| {
            usage
                .into_iter()
                .flat_map(move |usage| usage.holdings(kind))
        });
        holdings
            .filter(|(site, _)| measurement.line_of(**site) == self.line)
            .map(|(_, held)| held.bytes)
            .sum()
    }

    /// `+160 MiB, new`, or `+500 MiB, was 532, now 1,032`. A figure other than `live` is named.
    pub fn describe(&self) -> String {
        let mib = |bytes| text::grouped(to_mib(bytes));
        let change = match (self.was, self.line) {
            (Some(was), None) => format!("{}, gone", text::change(was, 0)),
            (Some(was), _) => format!(
                "{}, was {}, now {}",
                text::change(was, self.now),
                mib(was),
                mib(self.now)
            ),
            (None, _) if self.unlisted_most == 0 => format!("{}, new", text::change(0, self.now)),
            (None, _) => format!(
                "{} or more, now {}",
                text::change(self.unlisted_most, self.now),
                mib(self.now)
            ),
        };
        match self.figure {
            Figure::Live => change,
            figure => format!("`{}` {change}", figure.name()),
        }
    }

    /// The line's stacks with the most that each held, largest first.
    pub fn stacks(&self, measurement: &Measurement) -> Vec<(Holding, SiteId, u64)> {
        let kinds = LISTED
            .iter()
            .filter(|(figure, _)| *figure == self.figure)
            .flat_map(|(_, kinds)| *kinds);
        let mut stacks = Vec::new();
        for &kind in kinds {
            let highs = &measurement.peak()[self.device].highs(kind).sites;
            let on_line = highs
                .iter()
                .filter(|(site, _)| measurement.line_of(**site) == self.line);
            stacks.extend(on_line.filter_map(|(site, high)| Some((kind, (*site)?, *high))));
        }
        stacks.sort_by_key(|&(_, site, high)| (Reverse(high), site));
        stacks
    }

    /// The snapshot does not say which caller of a line has changed. So a line with several is shown
    /// with each of them, and none is blamed.
    pub fn cause(&self, measurement: &Measurement) -> Cause {
        let amount = Some(Amount {
            was: self.was.or((self.unlisted_most == 0).then_some(0)),
            now: self.now,
        });
        let stacks = self.stacks(measurement);
        let Some(largest) = stacks.first().map(|(_, site, _)| *site).or(self.line) else {
            let SiteKey {
                file,
                function,
                text,
                ..
            } = &self.key;
            let what = if text.is_empty() {
                format!("in {function}")
            } else {
                text::clipped(text, 60)
            };
            return Cause {
                amount,
                ..Cause::at(None, format!("{file}  {what}   {}", self.describe()))
            };
        };
        let mut callers = Vec::new();
        for (_, site, high) in &stacks {
            if let Site::Stack(Stack(frames)) = measurement.sites[*site].call_path()
                && let Some(caller) = frames.into_iter().nth(1).filter(|frame| frame.is_own())
            {
                match callers.iter_mut().find(|(known, _)| *known == caller) {
                    Some((_, total)) => *total = self.now.min(*total + high),
                    None => callers.push((caller, *high)),
                }
            }
        }
        callers.sort_by_key(|(_, high)| Reverse(*high));
        callers.truncate(if callers.len() > 1 { CALLERS_SHOWN } else { 0 });
        let mut site = measurement.sites[largest].call_path();
        if let Site::Stack(Stack(frames)) = &mut site
            && frames.iter().any(|frame| frame.is_own())
        {
            let shared_with =
                |(_, other, _): &(_, SiteId, _)| match measurement.sites[*other].call_path() {
                    Site::Stack(Stack(other)) => other
                        .iter()
                        .zip(&*frames)
                        .take_while(|(a, b)| a == b)
                        .count(),
                    Site::Step(_) => 0,
                };
            let shared = stacks.iter().map(shared_with).min().unwrap_or(0);
            frames.truncate(if callers.is_empty() { shared.max(1) } else { 1 });
        }
        Cause {
            site: Some(site),
            note: blame::with_phase(measurement, Some(largest), self.describe()),
            amount,
            callers,
        }
    }
}
