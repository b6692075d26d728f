//! Processes that keep the GPU after their scenario has ended.

use super::{Finding, advice::Evidence, home};
use crate::{ledger::Measurement, recording::Incident, scenario::GRACE, text};

const SHOWN: usize = 4;

pub fn judge(measurement: &Measurement) -> Option<Finding> {
    let (mut pids, mut details) = (Vec::new(), Vec::new());
    for incident in &measurement.incidents {
        if let Incident::Lingered {
            pid,
            command,
            bytes,
        } = incident
        {
            let held = bytes.map_or("an unknown amount".to_owned(), text::size);
            pids.push(*pid);
            details.push(format!(
                "pid {pid} held {held}: {}",
                text::clipped(command, 70)
            ));
        }
    }
    if pids.is_empty() {
        return None;
    }
    let message = format!(
        "{} still held the GPU {} s after the scenario ended, and had to be killed",
        text::count(pids.len() as u64, "process"),
        GRACE.as_secs()
    );
    details.truncate(SHOWN);
    Some(Finding {
        details,
        causes: home::openers(measurement, |holder, _| pids.contains(&holder.pid)),
        ..Evidence::new("released", measurement).finding(message)
    })
}
