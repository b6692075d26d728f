//! The devices side by side, and the processes on them.

use super::{comparison, wording};
use crate::{
    judge::Outcome,
    ledger::Measurement,
    model::{
        Figure, Figures,
        text::{clipped, grouped, join, to_mib},
    },
};

const BAR: usize = 20;

const SHADES: [&str; 4] = ["█", "▓", "▒", "░"];

/// Each device at its peak. Empty where not even the contexts are known.
pub fn devices(measurement: &Measurement) -> Vec<String> {
    if !measurement.knows(Figure::ContextCount) {
        return Vec::new();
    }
    let legend = SHADES
        .iter()
        .zip(Figure::PARTS)
        .filter(|(_, part)| wording::is_in_legend(*part, measurement))
        .map(|(shade, part)| format!("{shade} {}", part.name()));
    let mut lines = vec![format!(
        "device  contexts   used MiB     live    cache   {}",
        join(legend, "  ")
    )];
    for (device, usage) in measurement.peak().iter().enumerate() {
        let figures = usage.figures;
        let [used, live, cache] = [Figure::Used, Figure::Live, Figure::Cache]
            .map(|figure| wording::mib(figures.get(figure)));
        let (contexts, bar) = (
            figures.or_zero(Figure::ContextCount),
            bar(figures, measurement.most_used()),
        );
        lines.push(
            format!("{device:>6}  {contexts:>8}  {used:>9}  {live:>7}  {cache:>7}   {bar}")
                .trim_end()
                .to_owned(),
        );
    }
    lines
}

/// The parts may peak at different times, so they share out the bar of `used`.
fn bar(figures: Figures, fullest: u64) -> String {
    let scaled = |part: u64, whole: u64, cells: usize| {
        (part as f64 / whole.max(1) as f64 * cells as f64).round() as usize
    };
    let (used, parts) = (figures.or_zero(Figure::Used), wording::drawn_parts(figures));
    let cells = scaled(used, fullest, BAR).max(usize::from(used > 0));
    let through = |count: usize| scaled(parts[..count].iter().sum(), parts.iter().sum(), cells);
    (0..parts.len())
        .map(|index| SHADES[index].repeat(through(index + 1) - through(index)))
        .collect()
}

/// Every figure of the peak, before and now.
pub fn comparison(outcome: &Outcome) -> Vec<String> {
    let line = |[subject, figure, before, now, change]: [&str; 5]| {
        format!("{subject:<9} {figure:<22} {before:>12} {now:>12} {change:>12}")
    };
    let rows = comparison::rows(outcome, &Figure::ALL);
    let titles = (!rows.is_empty()).then(|| line(["", "figure", "old", "new", "change"]));
    titles
        .into_iter()
        .chain(
            rows.iter()
                .map(|row| line(row.cells.each_ref().map(String::as_str))),
        )
        .collect()
}

const PROCESSES_SHOWN: usize = 24;

/// Each process's peak on each device, in MiB.
pub fn processes(measurement: &Measurement) -> Vec<String> {
    if !measurement.knows(Figure::Used) || measurement.holders.is_empty() {
        return Vec::new();
    }
    let row = |pid: &str, rank: &str, cells: Vec<String>, command: &str| {
        let cells: String = cells.iter().map(|cell| format!("  {cell:>9}")).collect();
        format!("{pid:>7}  {rank:>4}{cells}   {command}")
    };
    let titles = (0..measurement.devices)
        .map(|device| format!("device {device}"))
        .collect();
    let mut lines = vec![row("pid", "rank", titles, "command")];
    let mut holders: Vec<_> = measurement.holders.iter().collect();
    holders.sort_by_key(|holder| (holder.rank, holder.id));
    for holder in holders.iter().take(PROCESSES_SHOWN) {
        let cell = |figures: Figures| {
            if figures.or_zero(Figure::ContextCount) == 0 {
                "-".to_owned()
            } else {
                grouped(to_mib(figures.or_zero(Figure::Used)))
            }
        };
        let cells = holder
            .peak
            .iter()
            .map(|usage| cell(usage.figures))
            .collect();
        let rank = holder.rank.map_or("-".to_owned(), |rank| rank.to_string());
        lines.push(row(
            &holder.pid.to_string(),
            &rank,
            cells,
            &clipped(&holder.command, 50),
        ));
    }
    if holders.len() > PROCESSES_SHOWN {
        lines.push(format!(
            "and {} more; `--json` has them all",
            holders.len() - PROCESSES_SHOWN
        ));
    }
    lines
}
