//! Choosing a device, and facts about it.

use std::ffi::c_char;

use super::{export, forward};
use crate::{
    contexts::{self, primary},
    driver::{Out, Outcome, ask, call, put},
};

const NAME_BYTES: usize = 256;
const UUID_OFFSET: usize = 256;
const TOTAL_MEMORY_OFFSET: usize = 288;
/// Of `cudaDeviceProp`, in CUDA 12 and in CUDA 13.
const PROPERTIES_BYTES: [usize; 2] = [1032, 1008];
const ABSENT: usize = 0;

/// A device's attribute, and its offset in `cudaDeviceProp` in CUDA 12 and in CUDA 13. Each value has
/// 32 bits, or is the low half of a field of 64.
#[rustfmt::skip]
const PROPERTIES: [(u32, [usize; 2]); 37] = [
    (8, [296, 296]), (12, [304, 304]), (10, [308, 308]), (11, [312, 312]), (1, [320, 320]),
    (2, [324, 324]), (3, [328, 328]), (4, [332, 332]), (5, [336, 336]), (6, [340, 340]),
    (7, [344, 344]), (13, [348, ABSENT]), (9, [352, 352]), (75, [360, 360]), (76, [364, 364]),
    (14, [368, 368]), (16, [388, 384]), (19, [400, 392]), (31, [576, 560]), (33, [584, 568]),
    (40, [600, 584]), (41, [604, 588]), (36, [608, ABSENT]), (37, [612, 592]), (38, [616, 596]),
    (39, [624, 604]), (78, [628, 608]), (81, [640, 624]), (82, [648, 632]), (83, [652, 636]),
    (95, [688, 668]), (97, [696, 672]), (106, [712, 688]), (111, [720, 696]), (99, [728, 704]),
    (115, [744, 720]), (120, [772, 748]),
];

/// `release` is 0 for CUDA 12, and 1 for CUDA 13.
fn properties(out: *mut u8, device: i32, release: usize) -> Outcome {
    primary(device)?;
    // SAFETY: the runtime's callers pass room for their release's structure.
    unsafe { out.write_bytes(0, PROPERTIES_BYTES[release]) };
    let field = |offset| out as usize + offset;
    call!(cuDeviceGetName(out, NAME_BYTES, device))?;
    call!(cuDeviceGetUuid(field(UUID_OFFSET), device))?;
    call!(cuDeviceTotalMem(field(TOTAL_MEMORY_OFFSET), device))?;
    let mut present = PROPERTIES.iter().filter(|(_, at)| at[release] != ABSENT);
    present
        .try_for_each(|(which, at)| call!(cuDeviceGetAttribute(field(at[release]), *which, device)))
}

export! {
    [cudaGetDeviceCount](count: Out<i32>) { put(count, contexts::primaries()?.len() as i32) }
    [cudaGetDevice](device: Out<i32>) { put(device, contexts::device()?) }
    [cudaSetDevice](device: i32) { contexts::set_device(device) }
    [cudaInitDevice](device: i32) {
        call!(cuCtxPushCurrent(primary(device)?))?;
        contexts::need().and(ask!(cuCtxPopCurrent()).map(drop))
    }
    [cudaDeviceReset]() { contexts::reset() }
    [cudaGetDeviceProperties_v2](out: *mut u8, device: i32) { properties(out, device, 0) }
    [cudaGetDeviceProperties](out: *mut u8, device: i32) { properties(out, device, 1) }
    [cudaDeviceGetAttribute](value: usize, which: u32, device: i32) {
        primary(device).and_then(|_| call!(cuDeviceGetAttribute(value, which, device)))
    }
    [cudaDeviceGetPCIBusId](text: *mut c_char, length: i32, device: i32) {
        primary(device).and_then(|_| call!(cuDeviceGetPCIBusId(text, length, device)))
    }
    [cudaDeviceGetDefaultMemPool](pool: usize, device: i32) {
        primary(device).and_then(|_| call!(cuDeviceGetDefaultMemPool(pool, device)))
    }
    [cudaDeviceCanAccessPeer](can: usize, device: i32, peer: i32) {
        primary(device).and(primary(peer))?;
        call!(cuDeviceCanAccessPeer(can, device, peer))
    }
}

forward! {
    cudaDeviceGetLimit => cuCtxGetLimit(value, which);
    cudaDeviceSetLimit => cuCtxSetLimit(which, value);
}
