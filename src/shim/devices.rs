//! Which devices a process sees, and their numbers in the scenario.
//!
//! `CUDA_VISIBLE_DEVICES` selects among the scenario's devices. While the driver starts, the
//! variable is swapped for the UUIDs of the GPUs behind them. On the `folded` rig that is one GPU,
//! and every function that takes a device is redirected to it.

use std::env;

use crate::{
    driver::{self, INVALID_VALUE, NO_DEVICE, NOT_INITIALIZED, Ordinal, SUCCESS, Status, query},
    obstacles, process, runner, stack,
    wire::{Message, Notice},
};

const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

#[inline]
pub fn folded() -> bool {
    cfg!(not(plain)) && process::settings().is_some_and(|settings| settings.fold_onto.is_some())
}

/// The driver's rules: an entry is an index or the start of a UUID, and a bad one ends the list.
fn select(variable: Option<&str>, uuids: &[String]) -> Vec<usize> {
    let Some(variable) = variable else {
        return (0..uuids.len()).collect();
    };
    let mut selected = Vec::new();
    for entry in variable.split(',').map(str::trim) {
        let device = if entry.starts_with("GPU-") {
            uuids.iter().position(|uuid| uuid.starts_with(entry))
        } else {
            entry.parse().ok().filter(|&index| index < uuids.len())
        };
        match device {
            Some(device) if selected.contains(&device) => return Vec::new(),
            Some(device) => selected.push(device),
            None => break,
        }
    }
    selected
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> Status {
    let Some(settings) = process::settings() else {
        return driver::cuInit(flags);
    };
    let visible = process::state().visible.get_or_init(|| {
        driver::resolve();
        #[cfg(not(plain))]
        crate::fold::prepare();
        stack::prepare();
        let original = env::var_os(VISIBLE);
        let wanted = original.as_ref().map(|text| text.to_string_lossy());
        obstacles::check_selection(settings, wanted.as_deref().unwrap_or_default());
        let visible = select(wanted.as_deref(), &settings.device_uuids);
        let gpus: Vec<&str> = match &settings.fold_onto {
            Some(gpu) if !visible.is_empty() => vec![gpu],
            _ => visible
                .iter()
                .map(|&d| settings.device_uuids[d].as_str())
                .collect(),
        };
        // SAFETY: the runner sets the variable, so glibc swaps one pointer and frees nothing:
        // another thread reads the old value or the new.
        unsafe {
            env::set_var(VISIBLE, gpus.join(","));
            driver::cuInit(0);
            match original {
                Some(original) => env::set_var(VISIBLE, original),
                None => env::remove_var(VISIBLE),
            }
        }
        visible
    });
    if visible.is_empty() {
        return NO_DEVICE;
    }
    let status = driver::cuInit(flags);
    // Those two are the program's own doing: bad flags, and a fork after the driver had started.
    if ![SUCCESS, INVALID_VALUE, NOT_INITIALIZED].contains(&status) {
        runner::tell(&Message::Notice(Notice::NoStart(status)));
    }
    status
}

pub fn visible() -> Option<&'static [usize]> {
    process::state().visible.get().map(Vec::as_slice)
}

/// The scenario's number for a device, unless it is none of the scenario's.
pub fn in_scenario(ordinal: Ordinal) -> Option<usize> {
    if folded() {
        return visible()?.get(usize::try_from(ordinal).ok()?).copied();
    }
    let uuid = query(|uuid| driver::cuDeviceGetUuid_v2(uuid, ordinal)).ok()?;
    let uuids = &process::settings()?.device_uuids;
    uuids.iter().position(|text| uuid_bytes(text) == Some(uuid))
}

pub fn uuid_bytes(text: &str) -> Option<[u8; 16]> {
    let digits = text.strip_prefix("GPU-")?.replace('-', "");
    u128::from_str_radix(&digits, 16)
        .ok()
        .map(u128::to_be_bytes)
}

/// The ordinal to give the driver. One that is out of range stays so, and the driver refuses it.
pub fn physical(ordinal: Ordinal) -> Ordinal {
    if folded() && in_scenario(ordinal).is_some() {
        0
    } else {
        ordinal
    }
}

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct Location {
    kind: u32,
    id: i32,
}

impl Location {
    const DEVICE: u32 = 1;

    pub fn device(ordinal: Ordinal) -> Self {
        Self {
            kind: Self::DEVICE,
            id: ordinal,
        }
    }

    /// `None` for the host's memory.
    pub fn ordinal(self) -> Option<Ordinal> {
        (self.kind == Self::DEVICE).then_some(self.id)
    }

    pub fn map(self, change: impl FnOnce(Ordinal) -> Ordinal) -> Self {
        self.ordinal()
            .map_or(self, |ordinal| Self::device(change(ordinal)))
    }

    pub fn physical(self) -> Self {
        self.map(physical)
    }
}
