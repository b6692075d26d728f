//! The report for people: the devices side by side, then the cause, then the remedy.
//!
//! Text comes out with colour codes, which the caller's stream strips where they are unwelcome.

use std::{collections::BTreeMap, path::Path};

use anstyle::{AnsiColor, Style};

use super::{cause, table};
use crate::{
    judge::{Cause, Finding, Kind},
    ledger::Measurement,
    options::Usage,
    outcome::{Outcome, Verdict},
    rig::{RigInfo, RigKind},
    scenario::{CASES, Figure, Invalid},
    text::{self, inert},
};

const PLAIN: Style = Style::new();
const GOOD: Style = AnsiColor::Green.on_default().bold();
const BAD: Style = AnsiColor::Red.on_default().bold();
const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
const HINT: Style = AnsiColor::Cyan.on_default();

/// Every line passes through here, so nobody's text reaches the terminal as anything but text.
#[derive(Default)]
struct Page {
    text: String,
    /// Stacks that have been shown in full.
    shown: Vec<Vec<String>>,
}

impl Page {
    fn styled(&mut self, style: Style, label: &str, rest: &str) {
        self.text += &format!("{style}{label}{style:#}{}\n", inert(rest));
    }

    fn line(&mut self, text: &str) {
        self.styled(PLAIN, "", text);
    }

    /// An indented paragraph.
    fn block(&mut self, lines: &[String]) {
        if !lines.is_empty() {
            self.line("");
            lines
                .iter()
                .for_each(|line| self.line(&format!("  {line}")));
        }
    }

    fn headline(&mut self, outcome: &Outcome, suffix: &str) {
        let (style, word) = match outcome.verdict() {
            Verdict::Passed => (GOOD, "PASS"),
            Verdict::Failed => (BAD, "FAIL"),
            Verdict::Skipped => (DOUBTFUL, "SKIP"),
            Verdict::Inconclusive => (DOUBTFUL, "INCONCLUSIVE"),
        };
        let rig = outcome
            .rig
            .as_ref()
            .map_or("no rig".to_owned(), describe_rig);
        self.styled(
            style,
            word,
            &format!(" {}  ({rig}){suffix}", outcome.scenario.name),
        );
    }

    fn finding(&mut self, finding: &Finding) {
        let (style, aside) = match finding.kind {
            Kind::Violation => (BAD, ""),
            Kind::Known => (HINT, " (expected)"),
            Kind::Remark => (HINT, ""),
            Kind::Unmeasured => (DOUBTFUL, ""),
        };
        self.line("");
        self.styled(
            style,
            &format!("{}{aside}:", finding.check),
            &format!(" {}", finding.message),
        );
        finding
            .details
            .iter()
            .for_each(|detail| self.line(&format!("    {detail}")));
        for (index, cause) in finding.causes.iter().enumerate() {
            self.cause(cause, index == 0);
        }
        finding
            .output
            .lines()
            .for_each(|line| self.styled(HINT, "  |", &format!(" {line}")));
        if !finding.help.is_empty() {
            self.styled(HINT, "  help:", &format!(" {}", finding.help));
        }
    }

    /// So that all fits a screen, a stack is shown once, and only for a finding's main cause or
    /// where its first line has been seen with another.
    fn cause(&mut self, Cause { site, note }: &Cause, is_main: bool) {
        let places = site.as_ref().map(cause::places).unwrap_or_default();
        let Some((first, rest)) = places.split_first() else {
            return self.styled(HINT, "  -->", &format!(" {note}"));
        };
        let note = if note.is_empty() {
            String::new()
        } else {
            format!("  ({note})")
        };
        self.styled(HINT, "  -->", &format!(" {first}{note}"));
        let is_ambiguous = self.shown.iter().any(|shown| shown[0] == *first);
        if (is_main || is_ambiguous) && !self.shown.contains(&places) {
            rest.iter()
                .for_each(|place| self.line(&format!("      {place}")));
            self.shown.push(places);
        }
    }

    fn notes(&mut self, outcome: &Outcome) {
        for note in outcome.skipped.iter().chain(&outcome.notes) {
            self.styled(HINT, "  note:", &format!(" {note}"));
        }
    }
}

fn describe_rig(rig: &RigInfo) -> String {
    let devices = text::count(rig.devices as u64, "device");
    match rig.kind {
        RigKind::Real => format!("{devices}, real, on {}", rig.gpu),
        RigKind::Folded => format!("{devices} folded on {}", rig.gpu),
        RigKind::Sim => format!("{devices} simulated by `sim`"),
    }
}

pub fn in_full(outcome: &Outcome) -> String {
    let mut page = Page::default();
    page.headline(outcome, "");
    if outcome.measurement.is_some() {
        for prose in outcome
            .scenario
            .description
            .iter()
            .chain(&outcome.scenario.source)
        {
            page.line(&format!(
                "  {}",
                text::clipped(&text::join(prose.split_whitespace(), " "), 200)
            ));
        }
    }
    body(page, outcome, &[table::devices])
}

/// For `vramgate watch`, which has no checks to pass.
pub fn watched(outcome: &Outcome) -> String {
    let mut page = Page::default();
    let rig = outcome
        .rig
        .as_ref()
        .map_or("no rig".to_owned(), describe_rig);
    match outcome.verdict() {
        Verdict::Passed => page.styled(
            HINT,
            "vramgate:",
            &format!(" peak GPU memory in MiB  ({rig})"),
        ),
        _ => page.headline(outcome, ""),
    }
    body(page, outcome, &[table::devices, table::processes])
}

fn body(mut page: Page, outcome: &Outcome, tables: &[fn(&Measurement) -> Vec<String>]) -> String {
    let worth_showing = |measurement: &&Measurement| {
        !measurement.cut_short || measurement.saw_a_context() && measurement.knows(Figure::Contexts)
    };
    if let Some(measurement) = outcome.measurement.as_ref().filter(worth_showing) {
        tables
            .iter()
            .for_each(|table| page.block(&table(measurement)));
        if measurement.cut_short {
            page.line("  (up to where the run was stopped)");
        }
    }
    outcome
        .findings
        .iter()
        .for_each(|finding| page.finding(finding));
    if !outcome.notes.is_empty() {
        page.line("");
    }
    page.notes(outcome);
    page.text
}

/// A line, and what a reader should know even though all is well.
pub fn in_brief(outcome: &Outcome) -> String {
    let mut page = Page::default();
    let time = outcome
        .measurement
        .as_ref()
        .map(|_| format!("  {:.2} s", outcome.elapsed.as_secs_f64()));
    page.headline(outcome, &time.unwrap_or_default());
    for finding in outcome
        .findings
        .iter()
        .filter(|finding| finding.kind == Kind::Known)
    {
        page.styled(
            HINT,
            &format!("  {} (expected):", finding.check),
            &format!(" {}", finding.message),
        );
        page.line(&format!("    {}", finding.help));
    }
    page.notes(outcome);
    page.text
}

/// What libtest's `ok` and `ignored` leave unsaid.
pub fn asides(outcome: &Outcome) -> String {
    if outcome.skipped.is_none() && outcome.notes.is_empty() {
        return String::new();
    }
    let mut page = Page::default();
    page.headline(outcome, "");
    page.notes(outcome);
    page.text
}

/// Names the rigs ahead of a run.
pub fn banner(rigs: &[RigInfo], reason_for_simulating: Option<&str>) -> String {
    let mut counts = BTreeMap::<_, u64>::new();
    rigs.iter()
        .for_each(|rig| *counts.entry((rig.kind, rig.hardware())).or_default() += 1);
    let mut page = Page::default();
    for ((kind, hardware), count) in counts {
        let scenarios = text::count(count, "scenario");
        match (kind, reason_for_simulating) {
            (RigKind::Sim, Some(reason)) => page.styled(
                DOUBTFUL,
                "vramgate:",
                &format!(" {scenarios} on rig `sim`, the SIMULATOR, because {reason}"),
            ),
            (RigKind::Sim, None) => page.styled(
                DOUBTFUL,
                "vramgate:",
                &format!(" {scenarios} on rig `sim`, the SIMULATOR"),
            ),
            _ => page.styled(
                HINT,
                "vramgate:",
                &format!(" {scenarios} on rig `{kind}`: {hardware}"),
            ),
        }
    }
    page.text
}

/// The last word, where a green result could be taken for more than it is.
pub fn caveat(outcomes: &[Outcome]) -> String {
    let mut rigs = outcomes
        .iter()
        .filter(|outcome| outcome.measurement.is_some())
        .filter_map(|outcome| outcome.rig.as_ref())
        .peekable();
    let mut page = Page::default();
    if rigs.peek().is_none() && !outcomes.is_empty() {
        page.styled(DOUBTFUL, "vramgate:", " nothing was measured");
    } else if rigs.any(|rig| rig.kind == RigKind::Sim) {
        page.styled(
            DOUBTFUL,
            "vramgate:",
            " these results are simulated; no GPU was measured",
        );
    }
    page.text
}

pub fn summary(outcomes: &[Outcome]) -> String {
    let count = |verdict| {
        outcomes
            .iter()
            .filter(|outcome| outcome.verdict() == verdict)
            .count()
    };
    let mut line = format!(
        "{} passed, {} failed",
        count(Verdict::Passed),
        count(Verdict::Failed)
    );
    for (verdict, word) in [
        (Verdict::Skipped, "skipped"),
        (Verdict::Inconclusive, "inconclusive"),
    ] {
        if count(verdict) > 0 {
            line += &format!(", {} {word}", count(verdict));
        }
    }
    line
}

pub fn invalid(faults: &[Invalid]) -> String {
    text::join(faults, "\n")
}

pub fn no_scenarios(root: &Path) -> Usage {
    let help = "add a YAML file there, or name another root with `--root` or VRAMGATE_ROOT";
    Usage::new(
        format!("there are no scenarios in {}", root.join(CASES).display()),
        help,
    )
}
