//! What is worth saying about a program that has no checks.

use super::{
    Finding, Kind,
    blame::{self, Against},
    checks, home,
};
use crate::{
    ledger::{Measurement, Standing},
    scenario::{Check, Figure, PEAK, Scenario},
    text,
};

const NOTABLE_RATIO: f64 = 1.1;
const NOTABLE_OVERHEAD: f64 = 0.5;

pub fn remarks(scenario: &Scenario, measurement: &Measurement) -> Vec<Finding> {
    if !measurement.knows(Figure::Used) || measurement.cut_short && !measurement.saw_a_context() {
        return Vec::new();
    }
    let peak = measurement.peak();
    let touched: Vec<usize> = (0..scenario.devices)
        .filter(|&device| peak[device].figures.contexts > 0)
        .collect();
    let mut remarks = vec![match touched
        .iter()
        .rev()
        .max_by_key(|&&device| peak[device].figures.used)
    {
        None => Finding::violation(
            "peak",
            "no process opened a context: the GPU was not used",
            "",
        ),
        Some(&device) => composition(measurement, device),
    }];
    let at = || PEAK.to_owned();
    let probes = [
        Check::Balance {
            ratio: Some(NOTABLE_RATIO),
            spread: None,
            of: Figure::Used,
            devices: touched.clone(),
            at: at(),
        },
        Check::Overhead {
            share: NOTABLE_OVERHEAD,
            devices: touched,
            at: at(),
        },
    ];
    // One process that works on several devices is a split model, and no stray.
    let idle =
        |standing: &Standing| standing.figures.contexts > 0 && standing.figures.allocated == 0;
    if measurement
        .holders
        .iter()
        .any(|holder| holder.rank.is_some() || holder.peak.iter().any(idle))
    {
        remarks.extend(home::stay_home(scenario, 0, measurement));
    }
    for finding in probes
        .iter()
        .filter_map(|check| checks::apply(check, scenario, measurement).ok().flatten())
    {
        // Nobody set these limits, so they go unsaid.
        let message = finding
            .message
            .split_once("; the ")
            .map_or(finding.message.as_str(), |(fact, _)| fact)
            .to_owned();
        remarks.push(Finding { message, ..finding });
    }
    remarks
        .into_iter()
        .map(|finding| Finding {
            kind: Kind::Remark,
            ..finding
        })
        .collect()
}

fn composition(measurement: &Measurement, device: usize) -> Finding {
    let standing = &measurement.peak()[device];
    let [used, context, allocated, other] = [
        Figure::Used,
        Figure::Context,
        Figure::Allocated,
        Figure::Other,
    ]
    .map(|figure| text::size(standing.figures.get(figure)));
    let message = format!(
        "device {device} reached {used}, with up to {context} in contexts, {allocated} allocated and {other} other"
    );
    let mut causes = blame::causes(measurement, standing, Figure::Allocated, Against::Nothing);
    if causes.is_empty() {
        causes = home::openers(measurement, |_, opening| opening.device == device);
    }
    Finding::violation("peak", message, "").caused_by(causes)
}
