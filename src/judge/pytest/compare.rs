//! Compares one test on one device with its limits and its line.

use std::cmp::Reverse;

use super::{
    first_use::Excused,
    line::{MOST_LISTED, TestLine, key_of, on},
};
use crate::{
    judge::{
        Amount, Cause, Finding,
        baseline::{NOISE, SiteRecord, matching::match_lines},
    },
    model::{
        CheckKind, Figure, Site,
        pytest::{self, TestDevice, TestLineUsage, TestUsage},
        text::{self, MIB, fine_size, to_mib},
    },
    scenario::Tolerance,
};

const SITES_SHOWN: usize = 3;

pub struct Comparison<'a> {
    pub usage: &'a TestUsage,
    pub on: &'a TestDevice,
    pub sites: &'a [Site],
    pub tolerance: Tolerance,
    pub excused: Excused,
    /// Such as `recorded`.
    pub reference: &'a str,
    /// Such as `when recorded`.
    pub then: &'a str,
}

impl Comparison<'_> {
    fn peak(&self) -> u64 {
        self.on
            .peak
            .saturating_sub(self.excused.kept + self.excused.temporary)
    }

    fn leak(&self) -> u64 {
        self.on.leak.saturating_sub(self.excused.kept)
    }

    /// False if all that it holds belongs to a first use, whose small temporaries no snapshot lists.
    pub fn takes_its_own(&self) -> bool {
        self.peak()
            > if self.excused.kept > 0 {
                self.tolerance.absolute
            } else {
                0
            }
    }

    fn leaves(&self, bytes: u64) -> String {
        match pytest::is_shared(&self.usage.id.name) {
            true => format!("keeps {} on device {}", fine_size(bytes), self.on.device),
            false => format!(
                "leaves {} behind on device {}",
                fine_size(bytes),
                self.on.device
            ),
        }
    }

    pub fn with_limits(&self) -> Vec<Finding> {
        let (limits, mut findings) = (self.usage.limits, Vec::new());
        if let Some(limit) = limits.peak.filter(|&limit| self.peak() > limit) {
            let message = format!(
                "holds {} on device {} at peak; the limit is {}",
                fine_size(self.peak()),
                self.on.device,
                fine_size(limit)
            );
            findings.push(
                Finding::violation(
                    CheckKind::Max,
                    message,
                    "shrink the largest of these, free it sooner, or raise `peak`",
                )
                .caused_by(self.changed(None, |line| line.highest, 0)),
            );
        }
        if let Some(limit) = limits.leak.filter(|&limit| self.leak() > limit) {
            let message = format!(
                "{}; the limit is {}",
                self.leaves(self.leak()),
                fine_size(limit)
            );
            findings.push(
                Finding::violation(
                    CheckKind::Growth,
                    message,
                    "drop the references to these when the test ends, or raise `leak`",
                )
                .caused_by(self.changed(None, |line| line.left, 0)),
            );
        }
        findings
    }

    /// `is_in_use` is true if the suite is known to use the device.
    pub fn with_line(&self, line: &TestLine, is_in_use: bool) -> Vec<Finding> {
        let (device, reference) = (self.on.device, self.reference);
        let (peak, leak) = (on(&line.peak, device) * MIB, on(&line.leak, device) * MIB);
        let mut findings = Vec::new();
        let mut fail = |message: String, causes| {
            findings.push(Finding::violation(CheckKind::Snapshot, message, "").caused_by(causes))
        };
        let new_leak = if self.leak() > self.tolerance.allowed(leak) {
            self.leak() - leak
        } else {
            0
        };
        if new_leak > 0 {
            let message = format!(
                "{}, {} more than {reference}",
                self.leaves(self.leak()),
                fine_size(new_leak)
            );
            fail(
                message,
                self.changed(Some(&line.left), |line| line.left, new_leak),
            );
        }
        // What it leaves behind is in its peak too, and is not reported twice.
        if self.peak().saturating_sub(new_leak) > self.tolerance.allowed(peak) {
            let rise = self.peak() - peak;
            let message = format!(
                "holds {} on device {device} at peak, {} more than {reference}",
                text::size(self.peak()),
                fine_size(rise)
            );
            fail(
                message,
                self.changed(Some(&line.held), |line| line.highest, rise),
            );
        } else if peak == 0 && self.takes_its_own() && new_leak == 0 {
            fail(
                format!(
                    "takes {} on device {device}, and took nothing there {}",
                    fine_size(self.peak()),
                    self.then
                ),
                self.changed(None, |line| line.highest, 0),
            );
        }
        let stray = self
            .on
            .first_context
            .iter()
            .filter(|_| !is_in_use && self.on.peak == 0);
        let mut opened = Vec::from_iter(self.on.contexts.iter().chain(stray));
        if let Some(more @ 1..) =
            (opened.len() as u64).checked_sub(on(&line.contexts, device) + self.excused.contexts)
        {
            let message = format!(
                "opens {} on device {device} than {reference}",
                text::count(more, "more context")
            );
            opened.dedup();
            let places = opened.iter().filter_map(|site| self.sites.get((**site)?));
            fail(
                message,
                places
                    .take(SITES_SHOWN)
                    .map(|site| Cause::at(Some(site), ""))
                    .collect(),
            );
        }
        findings
    }

    /// The lines of code that hold more than they did, largest first. Without `recorded`, those that hold most.
    fn changed(
        &self,
        recorded: Option<&[SiteRecord]>,
        bytes: fn(&TestLineUsage) -> u64,
        rise: u64,
    ) -> Vec<Cause> {
        let only_here = |key, mib| SiteRecord {
            figure: Figure::Live,
            key,
            mib: vec![mib],
        };
        let listed = Vec::from_iter(
            recorded
                .into_iter()
                .flatten()
                .map(|site| only_here(site.key.clone(), on(&site.mib, self.on.device))),
        );
        let present = Vec::from_iter(
            self.on
                .lines
                .iter()
                .map(|line| only_here(key_of(line, self.sites), to_mib(bytes(line)))),
        );
        let (partners, _) = match_lines(&listed, &Vec::from_iter(&present));
        // A full list may have left out lines that were as large as its smallest.
        let unlisted = listed
            .iter()
            .map(|site| site.on(0))
            .min()
            .filter(|_| listed.len() >= MOST_LISTED)
            .unwrap_or(0);
        let noise = (rise / 4).min(NOISE);
        let mut causes = Vec::new();
        for (line, was) in self.on.lines.iter().zip(partners) {
            let (now, was) = (bytes(line), was.map(|was| was.on(0)));
            let (least, note) = (
                now.saturating_sub(was.unwrap_or(unlisted)),
                match was {
                    _ if recorded.is_none() => fine_size(now),
                    Some(was) => format!(
                        "{}, was {}, now {}",
                        text::change(was, now),
                        text::grouped(to_mib(was)),
                        text::grouped(to_mib(now))
                    ),
                    None => format!("now {}", fine_size(now)),
                },
            );
            let site = &self.sites[line.site];
            let (key, is_this) = (site.key(), |other: &TestLineUsage| other.site == line.site);
            let has_phases = self
                .on
                .lines
                .iter()
                .any(|other| !is_this(other) && self.sites[other.site].key().text == key.text);
            let note = if has_phases && !key.phase.is_empty() {
                format!("{}: {note}", key.phase)
            } else {
                note
            };
            if least > noise {
                causes.push((
                    least,
                    Cause {
                        amount: Some(Amount { was, now }),
                        ..Cause::at(Some(site), note)
                    },
                ));
            }
        }
        causes.sort_by_key(|(least, _)| Reverse(*least));
        causes
            .into_iter()
            .take(SITES_SHOWN)
            .map(|(_, cause)| cause)
            .collect()
    }
}
