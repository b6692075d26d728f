//! Lets a scenario's first step worker start the driver while the runner still waits for NVML.
//!
//! The worker gets no further than its handshake, which only a supervisor answers. So it has done
//! nothing yet, and can be dropped if NVML gives another rig. A user's program could not be.

use std::path::Path;

use super::{
    channel::Channel,
    process::launch::{self, Launched},
    rig::{Choice, Forecast, Selection, Stage},
};
use crate::scenario::Scenario;

pub struct HeadStart {
    begun: Begun,
    scenario: String,
    forecast: Forecast,
}

/// What a supervisor takes over.
pub struct Begun {
    pub(super) worker: Unsupervised,
    pub(super) channel: Channel,
}

/// Ends the worker unless a supervisor has taken it.
pub(super) struct Unsupervised(pub Option<Launched>);

impl Drop for Unsupervised {
    fn drop(&mut self) {
        if let Some(Launched { child, .. }) = &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

impl HeadStart {
    /// `None` if the scenario must begin in the usual way, which also reports any fault met here.
    pub fn give(scenario: &Scenario, choice: Choice, folder: &Path) -> Option<Self> {
        let comes_after_a_command = scenario.setup.is_some() || scenario.requires.command.is_some();
        // A started driver holds a few MiB, which would be missing from the free memory.
        if scenario.has_programs() || comes_after_a_command || scenario.needed_room().is_some() {
            return None;
        }
        let forecast = Forecast::make(choice, scenario.devices)?;
        let channel = Channel::open(&forecast.stage, false).ok()?;
        let worker = launch::first_worker(scenario, forecast.environment(), folder)?;
        Some(Self {
            begun: Begun {
                worker: Unsupervised(Some(worker)),
                channel,
            },
            scenario: scenario.name.clone(),
            forecast,
        })
    }

    /// `None` if it was given to another scenario, or for another rig.
    pub fn redeem(self, scenario: &Scenario, selection: &Selection) -> Option<(Stage, Begun)> {
        (self.scenario == scenario.name && self.forecast.came_true(selection))
            .then_some((self.forecast.stage, self.begun))
    }
}
