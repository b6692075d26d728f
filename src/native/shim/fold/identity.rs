//! What the driver says about the folded devices. Their count and UUIDs are made up; every other
//! property is the GPU's.

use crate::{
    fold::{
        callers::{self, Caller},
        devices::{folded, physical},
    },
    observe::{
        devices::{self, in_scenario, uuid_bytes},
        hooks::sizes,
    },
    plumbing::{
        driver::{self, INVALID_DEVICE, Location, Ordinal, Out, Status, answer, query},
        settings::settings,
    },
};

callers::export! {
    cuDeviceGetCount => count;
    cuDeviceGetUuid => uuid_v1;
    cuDeviceGetUuid_v2 => uuid_v2;
}

pub fn folded_count() -> Option<i32> {
    devices::count()
        .filter(|_| folded())
        .map(|count| count as i32)
}

extern "C" fn count(caller: Caller, count: Out<i32>) -> Status {
    let folded = folded_count().filter(|_| caller.sees_folded());
    answer(
        count,
        query(driver::cuDeviceGetCount).map(|real| folded.unwrap_or(real)),
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<Ordinal>, ordinal: Ordinal) -> Status {
    let real = query(|device| driver::cuDeviceGet(device, physical(ordinal)));
    answer(
        device,
        real.map(|real| if folded() { ordinal } else { real }),
    )
}

pub fn folded_uuid(ordinal: Ordinal) -> Option<[u8; 16]> {
    let settings = settings().filter(|_| folded())?;
    uuid_bytes(&settings.device_uuids[in_scenario(ordinal)?])
}

extern "C" fn uuid_v1(caller: Caller, uuid: Out<[u8; 16]>, ordinal: Ordinal) -> Status {
    match folded_uuid(ordinal).filter(|_| caller.sees_folded()) {
        Some(bytes) => answer(uuid, Ok(bytes)),
        None => driver::cuDeviceGetUuid(uuid, ordinal),
    }
}

extern "C" fn uuid_v2(caller: Caller, uuid: Out<[u8; 16]>, ordinal: Ordinal) -> Status {
    match folded_uuid(ordinal).filter(|_| caller.sees_folded()) {
        Some(bytes) => answer(uuid, Ok(bytes)),
        None => driver::cuDeviceGetUuid_v2(uuid, ordinal),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceCanAccessPeer(can: Out<i32>, device: Ordinal, peer: Ordinal) -> Status {
    if !folded() {
        return driver::cuDeviceCanAccessPeer(can, device, peer);
    }
    let both = in_scenario(device).and(in_scenario(peer));
    answer(can, both.map(|_| 0).ok_or(INVALID_DEVICE))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(total: Out<u64>, ordinal: Ordinal) -> Status {
    sizes::cuDeviceTotalMem_v2(total, physical(ordinal))
}

trait Place {
    fn on_the_gpu(self) -> Self;
}

impl Place for Ordinal {
    fn on_the_gpu(self) -> Self {
        physical(self)
    }
}

impl Place for Location {
    fn on_the_gpu(self) -> Self {
        self.map(physical)
    }
}

/// Hooks that only redirect the argument in brackets to the physical GPU.
macro_rules! redirect {
    ($($name:ident($($before:ident: $a:ty,)* [$place:ty] $(, $after:ident: $b:ty)*);)*) => {
        mod real {
            use super::{Location, Ordinal};
            crate::plumbing::driver::functions! { $($name($($before: $a,)* place: $place $(, $after: $b)*);)* }
        }
        pub use real::resolve;

        $(
            #[unsafe(no_mangle)]
            extern "C" fn $name($($before: $a,)* place: $place $(, $after: $b)*) -> Status {
                real::$name($($before,)* place.on_the_gpu() $(, $after)*)
            }
        )*
    };
}

redirect! {
    cuDeviceComputeCapability(major: usize, minor: usize, [Ordinal]);
    cuDeviceGetAttribute(value: usize, attribute: u32, [Ordinal]);
    cuDeviceGetDevResource([Ordinal], resource: usize, kind: u32);
    cuDeviceGetExecAffinitySupport(supported: usize, kind: u32, [Ordinal]);
    cuDeviceGetGraphMemAttribute([Ordinal], attribute: u32, value: usize);
    cuDeviceGetName(name: usize, length: i32, [Ordinal]);
    cuDeviceGetPCIBusId(text: usize, length: i32, [Ordinal]);
    cuDeviceGetProperties(properties: usize, [Ordinal]);
    cuDevicePrimaryCtxSetFlags([Ordinal], flags: u32);
    cuDevicePrimaryCtxSetFlags_v2([Ordinal], flags: u32);
    cuDeviceSetGraphMemAttribute([Ordinal], attribute: u32, value: usize);
    cuMemAdvise(pointer: u64, bytes: usize, advice: u32, [Ordinal]);
    cuMemAdvise_v2(pointer: u64, bytes: usize, advice: u32, [Location]);
    cuMemPrefetchAsync(pointer: u64, bytes: usize, [Ordinal], stream: usize);
    cuMemPrefetchAsync_ptsz(pointer: u64, bytes: usize, [Ordinal], stream: usize);
    cuMemPrefetchAsync_v2(pointer: u64, bytes: usize, [Location], flags: u32, stream: usize);
    cuMemPrefetchAsync_v2_ptsz(pointer: u64, bytes: usize, [Location], flags: u32, stream: usize);
}
