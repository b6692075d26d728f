//! Facts about devices.

use super::{Error, Out, export, put};
use crate::machine::{GPU_NAME, MACHINE, MULTIPROCESSORS, THREADS_PER_MULTIPROCESSOR, write_text};

const COMPUTE_CAPABILITY: (i32, i32) = (9, 0);

/// The value of a `CUdevice_attribute`. Those not listed are 0.
fn attribute_value(attribute: u32) -> i32 {
    match attribute {
        1 => 1024, // threads per block
        10 => 32,  // warp size
        16 => MULTIPROCESSORS as i32,
        39 => THREADS_PER_MULTIPROCESSOR as i32,
        75 => COMPUTE_CAPABILITY.0,
        76 => COMPUTE_CAPABILITY.1,
        41 | 83 | 102 | 115 => 1, // unified addressing; managed, virtual and pooled memory
        _ => 0,
    }
}

fn write_name(buffer: *mut u8, capacity: i32) -> Result<(), Error> {
    let capacity = usize::try_from(capacity).map_err(|_| Error::InvalidValue)?;
    // SAFETY: the driver's callers pass a buffer of that capacity.
    unsafe { write_text(GPU_NAME, buffer, capacity) };
    Ok(())
}

export! {
    [cuDeviceGetCount](count: Out<i32>) => |p| put(count, p.device_count() as i32);
    [cuDeviceGet](device: Out<i32>, ordinal: i32) => |p| p.device(ordinal).and_then(|_| put(device, ordinal));
    [cuDeviceGetName](buffer: *mut u8, capacity: i32, ordinal: i32) =>
        |p| p.device(ordinal).and_then(|_| write_name(buffer, capacity));
    [cuDeviceGetUuid, cuDeviceGetUuid_v2](uuid: Out<[u8; 16]>, ordinal: i32) =>
        |p| put(uuid, MACHINE.uuid(p.device(ordinal)?.gpu).to_be_bytes());
    [cuDeviceTotalMem_v2](bytes: Out<u64>, ordinal: i32) =>
        |p| p.device(ordinal).and_then(|_| put(bytes, MACHINE.memory));
    [cuDeviceGetAttribute](value: Out<i32>, attribute: u32, ordinal: i32) =>
        |p| p.device(ordinal).and_then(|_| put(value, attribute_value(attribute)));
    [cuDeviceComputeCapability](major: Out<i32>, minor: Out<i32>, ordinal: i32) => |p| {
        p.device(ordinal)?;
        put(major, COMPUTE_CAPABILITY.0).and(put(minor, COMPUTE_CAPABILITY.1))
    };
    [cuDeviceCanAccessPeer](can: Out<i32>, ordinal: i32, peer: i32) => |p| {
        p.device(ordinal)?;
        p.device(peer).and_then(|_| put(can, 0))
    };
}
