//! Lets a scenario's first step worker start the driver while the runner still reads the other
//! scenarios and waits for NVML.
//!
//! The worker gets no further than its handshake, which only a supervisor answers. So it has done
//! nothing yet, and can be dropped if NVML gives another rig. A user's program could not be.

use std::path::Path;

use super::{
    channel::Channel,
    interrupt,
    process::{
        family::Family,
        launch::{self, Launched},
    },
    rig::{Choice, Forecast, Selection, Stage},
};
use crate::scenario::Scenario;

pub struct HeadStart {
    begun: Begun,
    stage: Stage,
    forecast: Forecast,
    scenario: Scenario,
}

/// What a supervisor takes over. Dropping it ends the worker.
pub struct Begun {
    pub(super) family: Family,
    pub(super) channel: Channel,
    pub(super) worker: Launched,
}

impl HeadStart {
    /// No other process may be started until it is redeemed. `None` if the scenario must begin in
    /// the usual way, which also reports any fault met here.
    pub fn give(scenario: Scenario, choice: Choice, folder: &Path) -> Option<Self> {
        let comes_after_a_command = scenario.setup.is_some() || scenario.requires.command.is_some();
        // A started driver holds a few MiB, which would be missing from the free memory.
        if scenario.has_programs() || comes_after_a_command || scenario.needed_room().is_some() {
            return None;
        }
        let forecast = Forecast::make(choice, scenario.devices)?;
        interrupt::catch();
        let stage = forecast.create_stage().ok()?;
        let begun = Begun {
            family: Family::adopt().ok()?,
            channel: Channel::open(&stage, false).ok()?,
            worker: launch::first_worker(&scenario, forecast.environment(&stage), folder)?,
        };
        Some(Self {
            begun,
            stage,
            forecast,
            scenario,
        })
    }

    pub fn is_for(&self, scenario: &Scenario) -> bool {
        self.scenario.name == scenario.name && self.scenario.text == scenario.text
    }

    /// `None` if it was given for another rig, or would have to wait beside another run.
    pub fn redeem(self, selection: &Selection) -> Option<(Stage, Begun)> {
        (self.forecast.came_true(selection) && !self.forecast.is_busy())
            .then_some((self.stage, self.begun))
    }
}
