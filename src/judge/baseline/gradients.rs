//! Whether gradients are live at a mark depends on where `zero_grad()` stands. Moving it from the
//! end of a step to the start of the next costs nothing, so such a change passes. The peak still
//! bounds them.

use std::collections::BTreeMap;

use super::{Baseline, Fact, Subject, bounds::Change};
use crate::{
    ledger::{Holding, Measurement},
    model::{BACKWARD, Figure, Site, Window, text::to_mib},
};

/// The MiB that backward passes have left live, by mark and device, where there are any.
pub type Gradients = BTreeMap<(Window, usize), u64>;

pub fn at_marks_of(facts: &[Fact], measurement: &Measurement) -> Gradients {
    let entry = |Fact { key, value }: &Fact| {
        let (Figure::Live, Subject::Device(device), Window::Mark(_)) =
            (key.figure, key.subject, &key.window)
        else {
            return None;
        };
        let is_gradient = |site| matches!(measurement.site(site), Some(Site::Stack(stack)) if stack.phase() == BACKWARD);
        let holdings = measurement.at(&key.window)?[device].holdings(Holding::Live);
        let mib = to_mib(
            holdings
                .iter()
                .filter(|(site, _)| is_gradient(**site))
                .map(|(_, held)| held.bytes)
                .sum(),
        );
        // Gradients are no larger than their weights. Any more is something else that was kept.
        let mib = mib.min(value.saturating_sub(mib));
        (mib > 0).then(|| ((key.window.clone(), device), mib))
    };
    facts.iter().filter_map(entry).collect()
}

/// True if the figure is within its bounds once gradients are left out of both runs.
pub fn explain(change: &Change, runs: [&Baseline; 2]) -> bool {
    let (
        Figure::Live | Figure::Tensors | Figure::Allocated | Figure::Used,
        Subject::Device(device),
        Some((_, bounds)),
        Some(measured),
    ) = (
        change.key.figure,
        change.key.subject,
        &change.recorded,
        change.measured,
    )
    else {
        return false;
    };
    let key = (change.key.window.clone(), device);
    let [then, now] = runs.map(|run| run.gradients.get(&key).copied().unwrap_or(0));
    bounds.contains(&(measured + then).saturating_sub(now))
}
