//! The calls that say how large a device is and how much of it is free. Under a `capacity` they
//! give the scenario's figures, and under `--jobs` what would be free without the other jobs. The CUDA
//! runtime asks the driver, so it follows.

use crate::{
    observe::{capacity, contexts, devices},
    plumbing::{
        driver::{self, Handle, Ordinal, Out, SUCCESS, Status},
        settings::settings,
    },
};

/// `nvmlMemory_t`.
#[repr(C)]
pub struct Memory {
    total: u64,
    free: u64,
    used: u64,
}

/// `nvmlMemory_v2_t`.
#[repr(C)]
pub struct MemoryV2 {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

#[allow(dead_code, reason = "folded devices are not told apart by UUID")]
mod real {
    use super::{Handle, Memory, MemoryV2, Out};

    crate::plumbing::driver::functions! {
        nvmlDeviceGetMemoryInfo(gpu: Handle, memory: Out<Memory>);
        nvmlDeviceGetMemoryInfo_v2(gpu: Handle, memory: Out<MemoryV2>);
        nvmlDeviceGetUUID(gpu: Handle, text: usize, length: u32);
    }
}

#[cfg_attr(plain, unsafe(no_mangle))]
pub extern "C" fn cuDeviceTotalMem_v2(mut total: Out<u64>, ordinal: Ordinal) -> Status {
    let status = driver::cuDeviceTotalMem_v2(total.as_deref_mut(), ordinal);
    if let (SUCCESS, Some(total), Some(size)) = (status, total, capacity::size()) {
        *total = size;
    }
    status
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(mut free: Out<u64>, mut total: Out<u64>) -> Status {
    let status = driver::cuMemGetInfo_v2(free.as_deref_mut(), total.as_deref_mut());
    let device = || devices::in_scenario(contexts::current_ordinal()?);
    if let Some((size, left)) = ours(status, device) {
        total
            .into_iter()
            .for_each(|total| *total = size.unwrap_or(*total));
        free.into_iter().for_each(|free| *free = left);
    }
    status
}

/// The size, where it is not the GPU's own, and the free bytes. `None` leaves the driver's answer.
fn ours(status: Status, device: impl FnOnce() -> Option<usize>) -> Option<(Option<u64>, u64)> {
    let settings = settings().filter(|it| it.capacity.is_some() || it.shares_gpu);
    let size = settings.filter(|_| status == SUCCESS)?.capacity;
    Some((size, capacity::free(device()?)?))
}

/// The scenario's number for the GPU of an NVML handle.
#[cfg(plain)]
fn device_of(gpu: Handle) -> Option<usize> {
    let mut text = [0_u8; 96];
    real::nvmlDeviceGetUUID(gpu, text.as_mut_ptr() as usize, text.len() as u32);
    let text = std::ffi::CStr::from_bytes_until_nul(&text).ok()?;
    let uuids = &settings()?.device_uuids;
    uuids
        .iter()
        .position(|uuid| uuid.as_bytes() == text.to_bytes())
}

pub fn memory(gpu: Handle, mut out: Out<Memory>, device: impl FnOnce() -> Option<usize>) -> Status {
    let status = real::nvmlDeviceGetMemoryInfo(gpu, out.as_deref_mut());
    if let Some((out, (size, free))) = out.zip(ours(status, device)) {
        (out.total, out.free) = (size.unwrap_or(out.total), free);
        out.used = out.total.saturating_sub(free);
    }
    status
}

pub fn memory_v2(
    gpu: Handle,
    mut out: Out<MemoryV2>,
    device: impl FnOnce() -> Option<usize>,
) -> Status {
    let status = real::nvmlDeviceGetMemoryInfo_v2(gpu, out.as_deref_mut());
    if let Some((out, (size, free))) = out.zip(ours(status, device)) {
        (out.total, out.reserved) = size.map_or((out.total, out.reserved), |size| (size, 0));
        (out.free, out.used) = (free, out.total.saturating_sub(out.reserved + free));
    }
    status
}

#[cfg(plain)]
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo(gpu: Handle, out: Out<Memory>) -> Status {
    memory(gpu, out, || device_of(gpu))
}

#[cfg(plain)]
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(gpu: Handle, out: Out<MemoryV2>) -> Status {
    memory_v2(gpu, out, || device_of(gpu))
}
