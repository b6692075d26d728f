//! Notices what cannot be folded, so that it never passes as a run on one device.

use std::{fs, sync::OnceLock};

use crate::{
    callers::{self, Caller, Role},
    devices::folded,
    driver::{self, Status},
    modules::file_name,
    primary,
    process::Settings,
    runner,
    wire::{Message, Notice, Obstacle},
};

/// The private table that every CUDA runtime asks for when it starts, however it is linked.
const RUNTIME_TABLE: [u8; 16] = 0x6bd5fb6c_5bf4_e74a_8987_d93912fd9df9_u128.to_be_bytes();
/// Before this, selecting a device did not open its context.
const OLDEST_RUNTIME: u32 = 12;

callers::export! { cuGetExportTable => export_table; }

extern "C" fn export_table(caller: Caller, table: usize, id: Option<&[u8; 16]>) -> Status {
    if id == Some(&RUNTIME_TABLE) {
        runner::tell(&Message::Notice(Notice::Runtime));
        match caller.fresh_role() {
            Role::Program if folded() => runner::give_up(Obstacle::StaticRuntime {
                file: file_name(&caller.path()).to_owned(),
            }),
            Role::Runtime => {
                check_runtime(&caller.path());
                #[cfg(not(plain))]
                crate::fold::prepare_runtime();
            }
            _ => {}
        }
    }
    driver::cuGetExportTable(table, id)
}

/// The hooks call the first runtime that was loaded, so all must have the same types.
fn check_runtime(path: &str) {
    static FIRST: OnceLock<u32> = OnceLock::new();
    match major_version(path) {
        Some(major) if major < OLDEST_RUNTIME => runner::give_up(Obstacle::OldRuntime { major }),
        Some(major) if *FIRST.get_or_init(|| major) != major => {
            runner::give_up(Obstacle::MixedRuntimes);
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

/// No folded device is the GPU's own primary context, so nothing that we saw has opened that.
pub fn check_primary() {
    if primary::is_active_in_driver(0) {
        runner::give_up(Obstacle::HiddenContext);
    }
}

/// What NVML says where it cannot know which device was meant. It is harmless unless selected.
pub fn unknown_uuid(settings: &Settings) -> String {
    format!(
        "GPU-ffffffff{}",
        settings.device_uuids[0].get(12..).unwrap_or_default()
    )
}

pub fn check_selection(settings: &Settings, variable: &str) {
    if folded() && variable.contains(&unknown_uuid(settings)) {
        runner::give_up(Obstacle::NvmlUuids);
    }
}
