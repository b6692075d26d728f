//! Which devices a process sees, and their numbers in the scenario.
//!
//! An *ordinal* is a device's number within one process. `CUDA_VISIBLE_DEVICES` selects among the
//! scenario's devices, so the two numberings can differ.

use std::{
    ffi::{CStr, CString, c_char},
    sync::OnceLock,
};

use crate::plumbing::{
    driver::{self, Ordinal, query},
    imports::Library,
    ioctls,
    per_process::PerProcess,
    settings::{Settings, getenv, settings, variable},
};

pub const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

/// The scenario's number for each ordinal, fixed when the driver starts. `None` for a GPU that is
/// none of the scenario's.
pub type Numbering = Vec<Option<usize>>;

pub static NUMBERING: PerProcess<OnceLock<Numbering>> = PerProcess::new();

/// The scenario's devices that this process's `CUDA_VISIBLE_DEVICES` selects.
pub fn selected(settings: &Settings) -> Vec<usize> {
    select(
        variable(VISIBLE).as_deref(),
        &settings.device_uuids,
        &settings.device_numbers,
    )
}

/// The driver's rules: an entry is an index or the start of a UUID, and a bad one ends the list.
/// The runner chooses `numbers` so that none of them is another device's index.
fn select(variable: Option<&str>, uuids: &[String], numbers: &[String]) -> Vec<usize> {
    let Some(variable) = variable else {
        return (0..uuids.len()).collect();
    };
    let mut selected = Vec::new();
    for entry in variable.split(',').map(str::trim) {
        let device = if entry.starts_with("GPU-") {
            uuids.iter().position(|uuid| uuid.starts_with(entry))
        } else {
            let index = entry.parse().ok().filter(|&index| index < uuids.len());
            numbers.iter().position(|number| number == entry).or(index)
        };
        match device {
            Some(device) if selected.contains(&device) => return Vec::new(),
            Some(device) => selected.push(device),
            None => break,
        }
    }
    selected
}

/// What the driver is told that [`VISIBLE`] holds.
static SHOWN_TO_DRIVER: PerProcess<OnceLock<CString>> = PerProcess::new();

unsafe extern "C" fn drivers_getenv(name: *const c_char) -> *const c_char {
    // SAFETY: the caller of `getenv` passes a C string.
    unsafe {
        match SHOWN_TO_DRIVER.get().get() {
            Some(value) if CStr::from_ptr(name).to_bytes() == VISIBLE.as_bytes() => value.as_ptr(),
            _ => getenv(name),
        }
    }
}

/// Starts the driver with these physical GPUs visible, whatever the program's variable says. Only
/// the driver gets another answer from `getenv`, so no thread or child of the program sees it.
pub fn start_driver_on(uuids: &[&str]) {
    SHOWN_TO_DRIVER
        .get()
        .get_or_init(|| CString::new(uuids.join(",")).unwrap_or_default());
    if let Some(handle) = driver::loaded() {
        let replacement = |name: &CStr| match name.to_bytes() {
            b"getenv" => Some(drivers_getenv as *const () as usize),
            b"ioctl" => Some(ioctls::counted as *const () as usize),
            _ => None,
        };
        // SAFETY: that handle is never closed.
        unsafe { Library::of(handle) }.redirect(replacement);
    }
    driver::cuInit(0);
}

/// The scenario's devices that the process sees, by ordinal.
pub fn visible() -> Vec<usize> {
    NUMBERING
        .get()
        .get()
        .into_iter()
        .flatten()
        .flatten()
        .copied()
        .collect()
}

/// `None` until the driver has started.
#[inline]
pub fn count() -> Option<usize> {
    NUMBERING.get().get().map(Vec::len)
}

/// The scenario's number for a device, unless it is none of the scenario's.
#[inline]
pub fn in_scenario(ordinal: Ordinal) -> Option<usize> {
    match NUMBERING.get().get() {
        Some(numbering) => *numbering.get(usize::try_from(ordinal).ok()?)?,
        None => by_uuid(ordinal),
    }
}

pub fn by_uuid(ordinal: Ordinal) -> Option<usize> {
    let uuid = query(|uuid| driver::cuDeviceGetUuid_v2(uuid, ordinal)).ok()?;
    let uuids = &settings()?.device_uuids;
    uuids.iter().position(|text| uuid_bytes(text) == Some(uuid))
}

pub fn uuid_bytes(text: &str) -> Option<[u8; 16]> {
    let digits = text.strip_prefix("GPU-")?.replace('-', "");
    u128::from_str_radix(&digits, 16)
        .ok()
        .map(u128::to_be_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_are_selected_by_the_drivers_rules() {
        let uuids = ["GPU-aa", "GPU-bb", "GPU-cc"].map(String::from);
        for (variable, selected) in [
            (None, &[0, 1, 2][..]),
            (Some("2, 0"), &[2, 0]),
            (Some("5,4"), &[2, 0]),
            (Some("GPU-b,2"), &[1, 2]),
            (Some("1,7,0"), &[1]),
            (Some("1,GPU-bb"), &[]),
            (Some(""), &[]),
            (Some("-1"), &[]),
        ] {
            assert_eq!(
                select(variable, &uuids, &["4", "1", "5"].map(String::from)),
                selected,
                "{variable:?}"
            );
        }
    }
}
