//! Tells the runner of failed calls that may be the machine's fault. The program gets the same status.

use crate::{
    observe::devices,
    plumbing::{
        driver::{Ordinal, Status},
        runner::tell,
    },
    wire::{Message, Notice},
};

const OUT_OF_MEMORY: Status = 2;
const DEVICE_UNAVAILABLE: Status = 46;
const DEVICE_NOT_LICENSED: Status = 102;
const ECC_UNCORRECTABLE: Status = 214;
const SYSTEM_NOT_READY: Status = 802;
const MPS_CONNECTION_FAILED: Status = 805;
const MPS_CLIENT_TERMINATED: Status = 810;
/// What the prohibited compute mode gives.
const UNKNOWN: Status = 999;

#[inline]
pub fn of_memory(
    status: Status,
    ordinal: impl FnOnce() -> Option<Ordinal>,
    bytes: Option<usize>,
) -> Status {
    match status {
        OUT_OF_MEMORY => {
            if let Some(device) = ordinal().and_then(devices::in_scenario) {
                let bytes = bytes.map(|bytes| bytes as u64);
                tell(&Message::Notice(Notice::OutOfMemory { device, bytes }));
            }
        }
        DEVICE_UNAVAILABLE => _ = tell(&Message::Notice(Notice::DeviceBusy)),
        _ => {}
    }
    status
}

pub fn of_context(status: Status, ordinal: Ordinal) -> Status {
    if let DEVICE_NOT_LICENSED
    | ECC_UNCORRECTABLE
    | SYSTEM_NOT_READY
    | MPS_CONNECTION_FAILED..=MPS_CLIENT_TERMINATED
    | UNKNOWN = status
    {
        tell(&Message::Notice(Notice::DeviceBusy));
    }
    of_memory(status, || Some(ordinal), None)
}
