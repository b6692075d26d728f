//! The devices side by side, and the processes on them.

use crate::{
    ledger::Measurement,
    model::{
        Figure, Figures,
        text::{clipped, grouped, to_mib},
    },
};

const BAR: u64 = 20;

/// Each device at its peak. Empty where not even the contexts are known.
pub fn devices(measurement: &Measurement) -> Vec<String> {
    if !measurement.knows(Figure::ContextCount) {
        return Vec::new();
    }
    let fullest = measurement.most_used();
    let mut lines =
        vec!["device  contexts   used MiB   █ context  ▒ allocated  ░ other".to_owned()];
    for (device, usage) in measurement.peak().iter().enumerate() {
        let figures = usage.figures;
        let (used, bar) = match measurement.knows(Figure::Used) {
            true => (
                grouped(to_mib(figures.or_zero(Figure::Used))),
                bar(figures, fullest),
            ),
            false => ("unknown".to_owned(), String::new()),
        };
        lines.push(
            format!(
                "{device:>6}  {:>8}  {used:>9}   {bar}",
                figures.or_zero(Figure::ContextCount)
            )
            .trim_end()
            .to_owned(),
        );
    }
    lines
}

/// The parts may peak at different times, so they share out the bar of `used`.
fn bar(figures: Figures, fullest: u64) -> String {
    let scaled = |part: u64, whole: u64, cells: u64| {
        (part as f64 / whole.max(1) as f64 * cells as f64).round() as usize
    };
    let cells = scaled(figures.or_zero(Figure::Used), fullest, BAR)
        .max(usize::from(figures.or_zero(Figure::Used) > 0));
    let parts = figures.or_zero(Figure::ContextBytes)
        + figures.or_zero(Figure::Allocated)
        + figures.or_zero(Figure::Other);
    let context = scaled(figures.or_zero(Figure::ContextBytes), parts, cells as u64);
    let through_allocated = scaled(
        figures.or_zero(Figure::ContextBytes) + figures.or_zero(Figure::Allocated),
        parts,
        cells as u64,
    );
    "█".repeat(context)
        + &"▒".repeat(through_allocated - context)
        + &"░".repeat(cells - through_allocated)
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
