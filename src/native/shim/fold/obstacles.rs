//! Notices what cannot be folded, so that it never passes as a run on one device.

use std::fs;

use crate::{
    observe::{devices::VISIBLE, hooks::primary},
    plumbing::{
        forks::Inherited,
        modules::file_name,
        runner,
        settings::{Settings, variable},
    },
    wire::{Message, Obstacle},
};

/// In older CUDA runtimes, selecting a device does not open its context.
const OLDEST_RUNTIME: u32 = 12;

/// The runner ends the scenario when it hears of this.
pub fn give_up(obstacle: Obstacle) {
    runner::tell(&Message::Unfoldable {
        obstacle,
        stack: runner::own_stack(),
    });
}

/// Refuses a runtime that is too old, or whose major version differs from the first one loaded. The
/// hooks forward to that first one, so all must use the same types.
pub fn check_runtime(path: &str) {
    static FIRST: Inherited<Option<u32>> = Inherited::new(None);
    let first_version = |major| *FIRST.lock().get_or_insert(major);
    match major_version(path) {
        Some(major) if major < OLDEST_RUNTIME => give_up(Obstacle::OldRuntime { major }),
        Some(major) if first_version(major) != major => {
            give_up(Obstacle::MixedRuntimes);
        }
        _ => {}
    }
}

fn major_version(path: &str) -> Option<u32> {
    let in_name = |path: &str| {
        let (_, version) = file_name(path).split_once(".so.")?;
        version.split('.').next()?.parse().ok()
    };
    in_name(path).or_else(|| in_name(fs::canonicalize(path).ok()?.to_str()?))
}

/// Folding never opens the GPU's true primary context. If it is open, an unhooked call opened it,
/// and its memory cannot be charged to any folded device.
pub fn check_primary() {
    if primary::is_open_in_driver(0) {
        give_up(Obstacle::HiddenContext);
    }
}

/// The UUID that our NVML hook gives when it cannot tell which device is meant. It does no harm
/// unless the program selects a device by it.
pub fn unknown_uuid(settings: &Settings) -> String {
    format!(
        "GPU-ffffffff{}",
        settings.device_uuids[0].get(12..).unwrap_or_default()
    )
}

pub fn check_selection(settings: &Settings) {
    if variable(VISIBLE).is_some_and(|text| text.contains(&unknown_uuid(settings))) {
        give_up(Obstacle::NvmlUuids);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtimes_major_version_is_in_its_files_name() {
        let paths = [
            "/a.so.9/libcudart.so.12",
            "libcudart-d0da41ae.so.11.0",
            "/nowhere/libcudart.so",
        ];
        assert_eq!(paths.map(major_version), [Some(12), Some(11), None]);
    }
}
