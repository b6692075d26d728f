//! The devices side by side.

use crate::{
    ledger::{Figures, Measurement},
    scenario::Figure,
    text::{grouped, to_mib},
};

const BAR: u64 = 20;

/// Each device at its peak. Empty where not even the contexts are known.
pub fn devices(measurement: &Measurement) -> Vec<String> {
    if !measurement.knows(Figure::Contexts) {
        return Vec::new();
    }
    let fullest = measurement
        .peak()
        .iter()
        .map(|standing| standing.figures.used)
        .max()
        .unwrap_or(0);
    let mut lines =
        vec!["device  contexts   used MiB   █ context  ▒ allocated  ░ other".to_owned()];
    for (device, standing) in measurement.peak().iter().enumerate() {
        let figures = standing.figures;
        let (used, bar) = match measurement.knows(Figure::Used) {
            true => (grouped(to_mib(figures.used)), bar(figures, fullest)),
            false => ("unknown".to_owned(), String::new()),
        };
        lines.push(
            format!("{device:>6}  {:>8}  {used:>9}   {bar}", figures.contexts)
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
    let cells = scaled(figures.used, fullest, BAR).max(usize::from(figures.used > 0));
    let parts = figures.context + figures.allocated + figures.other;
    let context = scaled(figures.context, parts, cells as u64);
    let through_allocated = scaled(figures.context + figures.allocated, parts, cells as u64);
    "█".repeat(context)
        + &"▒".repeat(through_allocated - context)
        + &"░".repeat(cells - through_allocated)
}
