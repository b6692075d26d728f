//! NVML as the program sees it: PyTorch counts the devices there, before CUDA starts.
//!
//! All folded devices share the GPU's NVML handle, so each reports the whole GPU's processes and,
//! without a `capacity`, its memory.

use std::{
    cell::Cell,
    ffi::{CStr, CString, c_char},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use crate::{
    fold::{
        callers::{self, Caller},
        devices, obstacles,
    },
    observe::{
        capacity,
        hooks::sizes::{self, Memory, MemoryV2},
    },
    plumbing::{
        driver::{Handle, Out, SUCCESS, Status},
        runner,
        settings::{Settings, settings},
    },
    wire::{Message, Notice},
};

const INVALID_ARGUMENT: Status = 2;

mod real {
    use super::{Handle, Out};

    crate::plumbing::driver::functions! {
        nvmlDeviceGetCount_v2(count: Out<u32>);
        nvmlDeviceGetHandleByIndex_v2(index: u32, device: Out<Handle>);
        nvmlDeviceGetHandleByUUID(uuid: usize, device: Out<Handle>);
        nvmlDeviceGetUUID(device: Handle, text: usize, capacity: u32);
    }
}

thread_local! {
    /// The handles are identical, so a query for a UUID is taken to be about the device that this
    /// thread looked up last.
    static LOOKED_UP: Cell<Lookups> = const { Cell::new(Lookups::Answered(None)) };
    /// A bit for each device that this thread has looked up since it last asked for memory.
    static SINCE_MEMORY: Cell<u64> = const { Cell::new(0) };
}

/// A bit for each device that the process has ever looked up.
static EVER_LOOKED_UP: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
enum Lookups {
    /// A handle was looked up since the last UUID query. `alone` is false if several devices were.
    Fresh { last: usize, alone: bool },
    /// No handle was looked up since the last UUID query. Holds the device that another query would
    /// be about, or `None` if that is ambiguous.
    Answered(Option<usize>),
}

callers::export! {
    nvmlDeviceGetCount, nvmlDeviceGetCount_v2 => count;
    nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2 => by_index;
    nvmlDeviceGetHandleByUUID => by_uuid;
    nvmlDeviceGetUUID => uuid;
}

fn folding_for(caller: Caller) -> Option<&'static Settings> {
    settings().filter(|_| caller.sees_folded())
}

fn look_up(settings: &Settings, device: usize, out: Out<Handle>) -> Status {
    let gpu = devices::gpu().and_then(|gpu| CString::new(gpu).ok());
    let Some(gpu) = gpu.filter(|_| device < settings.device_uuids.len()) else {
        return INVALID_ARGUMENT;
    };
    SINCE_MEMORY.set(SINCE_MEMORY.get() | 1 << device);
    EVER_LOOKED_UP.fetch_or(1 << device, Relaxed);
    let alone = match LOOKED_UP.get() {
        Lookups::Fresh { last, alone } => alone && last == device,
        Lookups::Answered(_) => true,
    };
    LOOKED_UP.set(Lookups::Fresh {
        last: device,
        alone,
    });
    real::nvmlDeviceGetHandleByUUID(gpu.as_ptr() as usize, out)
}

extern "C" fn count(caller: Caller, mut count: Out<u32>) -> Status {
    let status = real::nvmlDeviceGetCount_v2(count.as_deref_mut());
    if let Some((settings, count)) = folding_for(caller).zip(count).filter(|_| status == SUCCESS) {
        *count = settings.device_uuids.len() as u32;
    }
    status
}

extern "C" fn by_index(caller: Caller, index: u32, out: Out<Handle>) -> Status {
    match folding_for(caller) {
        Some(settings) => look_up(settings, index as usize, out),
        None => real::nvmlDeviceGetHandleByIndex_v2(index, out),
    }
}

unsafe extern "C" fn by_uuid(caller: Caller, uuid: *const c_char, out: Out<Handle>) -> Status {
    if let Some(settings) = folding_for(caller).filter(|_| !uuid.is_null()) {
        // SAFETY: NVML's callers pass a C string.
        let wanted = unsafe { CStr::from_ptr(uuid) }.to_bytes();
        if let Some(device) = settings
            .device_uuids
            .iter()
            .position(|uuid| uuid.as_bytes() == wanted)
        {
            return look_up(settings, device, out);
        }
    }
    real::nvmlDeviceGetHandleByUUID(uuid as usize, out)
}

unsafe extern "C" fn uuid(
    caller: Caller,
    device: Handle,
    text: *mut c_char,
    capacity: u32,
) -> Status {
    let status = real::nvmlDeviceGetUUID(device, text as usize, capacity);
    if let Some(settings) = folding_for(caller).filter(|_| status == SUCCESS) {
        let (device, next) = match LOOKED_UP.get() {
            Lookups::Fresh { last, alone } => (Some(last), alone.then_some(last)),
            Lookups::Answered(device) => (device, device),
        };
        LOOKED_UP.set(Lookups::Answered(next));
        let unknown = || obstacles::unknown_uuid(settings);
        let folded = device.map_or_else(unknown, |device| settings.device_uuids[device].clone());
        // SAFETY: NVML has just written a C string there, and no more than its length is replaced.
        unsafe {
            let written = CStr::from_ptr(text).to_str().ok();
            if written == devices::gpu() && written.map(str::len) == Some(folded.len()) {
                text.copy_from(folded.as_ptr().cast(), folded.len());
            }
        }
    }
    status
}

/// The device whose memory is asked for. If it could be one of several, the fullest answers.
fn device_in_question() -> Option<usize> {
    // Without a size of their own, all devices give the GPU's answer.
    if capacity::size().is_none() {
        return Some(0);
    }
    let candidates = match SINCE_MEMORY.take() {
        0 => EVER_LOOKED_UP.load(Relaxed),
        recent => recent,
    };
    if candidates.is_power_of_two() {
        return Some(candidates.trailing_zeros() as usize);
    }
    let all = 0..settings()?.device_uuids.len();
    let sizes = all
        .filter(|device| candidates == 0 || candidates & 1 << device != 0)
        .map(|device| (capacity::free(device), device));
    let sizes = Vec::from_iter(sizes);
    let (fullest, emptiest) = (sizes.iter().min()?, sizes.iter().max()?);
    if fullest.0 != emptiest.0 {
        runner::tell(&Message::Notice(Notice::UnclearDevice));
    }
    Some(fullest.1)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo(gpu: Handle, out: Out<Memory>) -> Status {
    sizes::memory(gpu, out, device_in_question)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(gpu: Handle, out: Out<MemoryV2>) -> Status {
    sizes::memory_v2(gpu, out, device_in_question)
}
