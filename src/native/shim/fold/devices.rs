//! The one GPU behind the folded devices.

use std::{env, sync::OnceLock};

use crate::{
    observe::devices::in_scenario,
    plumbing::{driver::Ordinal, settings::settings},
    wire,
};

/// The GPU's UUID. `None` if the runner's variables were removed from the environment.
#[inline]
pub fn gpu() -> Option<&'static str> {
    static GPU: OnceLock<Option<String>> = OnceLock::new();
    GPU.get_or_init(|| settings().and(env::var(wire::FOLD_VAR).ok()))
        .as_deref()
}

#[inline]
pub fn folded() -> bool {
    gpu().is_some()
}

/// The ordinal to give the driver: 0 for any folded device. An ordinal that is out of range is
/// passed on unchanged, so that the driver refuses it.
pub fn physical(ordinal: Ordinal) -> Ordinal {
    if folded() && in_scenario(ordinal).is_some() {
        0
    } else {
        ordinal
    }
}
