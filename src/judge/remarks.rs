//! What is worth saying about a program that has no checks.

use super::{
    Finding, Kind,
    advice::Evidence,
    blame::{self, Against},
    checks, home,
};
use crate::{
    ledger::{Holder, Measurement, Opening},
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
    // Without ranks, a process that works on several devices is a split model, and no stray.
    if measurement
        .holders
        .iter()
        .any(|holder| holder.rank.is_some())
    {
        remarks.extend(home::stay_home(scenario, 0, measurement));
    } else {
        remarks.extend(idle_contexts(scenario, measurement));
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

/// Contexts that hold nothing, in processes that are on more than one device.
fn idle_contexts(scenario: &Scenario, measurement: &Measurement) -> Option<Finding> {
    let is_idle = |holder: &Holder, device: usize| {
        let (figures, home) = (holder.peak[device].figures, home::busiest_device(holder));
        figures.contexts > 0 && figures.allocated == 0 && home != Some(device)
    };
    let (mut devices, mut bytes) = (Vec::new(), 0);
    for holder in &measurement.holders {
        for device in (0..measurement.devices).filter(|&device| is_idle(holder, device)) {
            devices.push(device as u64);
            bytes += holder.peak[device].figures.context;
        }
    }
    let (count, on, cost) = (
        devices.len(),
        text::numbered("device", devices),
        text::size(bytes),
    );
    let what = match count {
        0 => return None,
        1 => format!("a context on {on} was"),
        _ => format!("contexts on {on} were"),
    };
    let message = format!("{what} opened and never allocated in: {cost}");
    let wanted = |holder: &Holder, opening: &Opening| is_idle(holder, opening.device);
    let evidence = Evidence::new("idle", measurement).contexts(scenario, wanted);
    Some(
        evidence
            .finding(message)
            .caused_by(home::openers(measurement, wanted)),
    )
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
    let evidence = Evidence::new("peak", measurement).excess(
        (device, standing),
        Figure::Used,
        Against::Nothing,
        standing.figures.used,
    );
    evidence.finding(message).caused_by(causes)
}
