//! Begins a run while the runner still reads the other scenarios and waits for NVML.
//!
//! A step worker starts the driver, and gets no further than its handshake, which only a supervisor
//! answers. So it has done nothing yet, and can be dropped if NVML gives another rig. A user's
//! program could not be, so for a watched command only our own processes start.

use std::path::Path;

use super::{
    channel::Channel,
    interrupt,
    process::{
        family::Family,
        guardian::Guardian,
        launch::{self, Launched},
        relay::Relay,
    },
    rig::{Choice, Forecast, Host, Selection, Stage},
};
use crate::scenario::Scenario;

pub struct HeadStart {
    begun: Begun,
    stage: Stage,
    expected: Expected,
}

enum Expected {
    Steps(Forecast, Box<Scenario>),
    Command { is_folded: bool },
}

/// What a supervisor takes over; it starts the rest itself. Dropping this ends the processes.
#[derive(Default)]
pub struct Begun {
    pub(super) family: Option<Family>,
    pub(super) channel: Option<Channel>,
    pub(super) worker: Option<Launched>,
    pub(super) guardian: Option<Guardian>,
    pub(super) relay: Option<Relay>,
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
            family: Some(Family::adopt().ok()?),
            channel: Some(Channel::open(&stage, false).ok()?),
            worker: Some(launch::first_worker(
                &scenario,
                forecast.environment(&stage),
                folder,
            )?),
            ..Begun::default()
        };
        Some(Self {
            begun,
            stage,
            expected: Expected::Steps(forecast, Box::new(scenario)),
        })
    }

    /// Starts a watched command's guardian and witness. `None` as for [`Self::give`].
    pub fn for_command(choice: Choice, devices: usize) -> Option<Self> {
        // NVML then starts only afterwards, and a caught signal could not end a wait for it.
        if Host::is_narrowed() {
            return None;
        }
        let kind = choice.kind_on(1, devices);
        let is_folded = kind.is_some_and(|kind| kind.layout(devices).folded);
        interrupt::catch();
        let stage = Stage::create(is_folded).ok()?;
        let begun = Begun {
            guardian: Some(Guardian::start(Some(&stage.socket())).ok()?),
            relay: Some(Relay::start().ok()?),
            ..Begun::default()
        };
        Some(Self {
            begun,
            stage,
            expected: Expected::Command { is_folded },
        })
    }

    pub fn is_for(&self, scenario: &Scenario) -> bool {
        matches!(&self.expected, Expected::Steps(_, own) if own.name == scenario.name && own.text == scenario.text)
    }

    /// `None` if it was given for another rig, or its worker would have to wait beside another run.
    pub fn redeem(self, selection: &Selection, devices: usize) -> Option<(Stage, Begun)> {
        let fits = match &self.expected {
            Expected::Steps(forecast, _) => forecast.came_true(selection) && !forecast.is_busy(),
            Expected::Command { is_folded } => {
                *is_folded == selection.kind().layout(devices).folded
            }
        };
        fits.then_some((self.stage, self.begun))
    }
}
