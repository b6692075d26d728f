//! The functions of the CUDA runtime, 12 or 13, that take or give a device.
//!
//! The runtime itself knows only device 0, so it is always called with 0. The hooks on the driver
//! calls that it then makes learn from `callers::about` which folded device is meant. An ordinal
//! that is out of range is passed on unchanged, so that the runtime reports the error itself.

use super::{identity, pointers};
use crate::{
    fold::{
        callers::{CHOSEN, about, thread_device},
        devices::folded,
        primary,
    },
    observe::{contexts, devices},
    plumbing::driver::{
        Handle, Location, Ordinal, Out, PoolProperties, SUCCESS, Status, answer, query,
    },
};

/// The start of `cudaDeviceProp`, which both versions share.
#[repr(C)]
pub struct Properties {
    name: [u8; 256],
    uuid: [u8; 16],
}

/// The start of `cudaPointerAttributes`.
#[repr(C)]
pub struct PointerAttributes {
    kind: u32,
    device: Ordinal,
}

mod real {
    use super::{Handle, Ordinal, Out, PointerAttributes, PoolProperties, Properties};

    crate::plumbing::driver::functions! {
        [crate::fold::static_runtime::original]
        cudaGetDeviceCount(count: Out<i32>);
        cudaGetDevice(device: Out<Ordinal>);
        cudaSetDevice(device: Ordinal);
        cudaDeviceReset();
        cudaGetDeviceProperties(properties: Out<Properties>, device: Ordinal);
        cudaGetDeviceProperties_v2(properties: Out<Properties>, device: Ordinal);
        cudaDeviceCanAccessPeer(can: usize, device: Ordinal, peer: Ordinal);
        cudaMemPoolCreate(pool: usize, properties: Option<&PoolProperties>);
        cudaPointerGetAttributes(attributes: Out<PointerAttributes>, pointer: u64);
        cudaStreamGetDevice(stream: Handle, device: Out<Ordinal>);
        cudaStreamGetDevice_ptsz(stream: Handle, device: Out<Ordinal>);
    }
}

pub fn resolve() {
    real::resolve();
    forwarded::resolve();
}

/// True if `ordinal` is a folded device. The devices are known only once the driver has started, so
/// this makes a runtime call to start it if need be.
#[inline]
pub fn exists(ordinal: Ordinal) -> bool {
    if folded() && devices::count().is_none() {
        let _ = query(real::cudaGetDeviceCount);
    }
    folded() && devices::in_scenario(ordinal).is_some()
}

#[inline]
fn on_device(ordinal: Ordinal, call: impl FnOnce(Ordinal) -> Status) -> Status {
    if exists(ordinal) {
        about(ordinal, || call(0))
    } else {
        call(ordinal)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetDeviceCount(mut count: Out<i32>) -> Status {
    match (
        real::cudaGetDeviceCount(count.as_deref_mut()),
        identity::folded_count(),
    ) {
        (SUCCESS, Some(folded)) => answer(count, Ok(folded)),
        (status, _) => status,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetDevice(mut device: Out<Ordinal>) -> Status {
    if folded()
        && device.is_some()
        && devices::count().is_some()
        && let Some((_, ordinal)) = contexts::current()
    {
        return answer(device, Ok(ordinal));
    }
    match real::cudaGetDevice(device.as_deref_mut()) {
        SUCCESS if folded() => answer(device, Ok(thread_device())),
        status => status,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudaSetDevice(ordinal: Ordinal) -> Status {
    let status = on_device(ordinal, real::cudaSetDevice);
    if status == SUCCESS {
        CHOSEN.set(ordinal);
    }
    status
}

/// The runtime destroys only the GPU's true primary context. It would merely forget our stand-in,
/// so this destroys it.
#[unsafe(no_mangle)]
extern "C" fn cudaDeviceReset() -> Status {
    if !exists(0) {
        return real::cudaDeviceReset();
    }
    let before = contexts::current();
    CHOSEN.set(thread_device());
    match (real::cudaDeviceReset(), before) {
        (SUCCESS, Some((context, ordinal))) if primary::is_primary(context) => {
            primary::reset(ordinal)
        }
        (status, _) => status,
    }
}

fn describe(
    mut out: Out<Properties>,
    ordinal: Ordinal,
    real: fn(Out<Properties>, Ordinal) -> Status,
) -> Status {
    let status = on_device(ordinal, |device| real(out.as_deref_mut(), device));
    if let Some(properties) = out.filter(|_| status == SUCCESS) {
        properties.uuid = identity::folded_uuid(ordinal).unwrap_or(properties.uuid);
    }
    status
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetDeviceProperties(out: Out<Properties>, ordinal: Ordinal) -> Status {
    describe(out, ordinal, real::cudaGetDeviceProperties)
}

/// CUDA 12's name.
#[unsafe(no_mangle)]
extern "C" fn cudaGetDeviceProperties_v2(out: Out<Properties>, ordinal: Ordinal) -> Status {
    describe(out, ordinal, real::cudaGetDeviceProperties_v2)
}

#[unsafe(no_mangle)]
extern "C" fn cudaDeviceCanAccessPeer(can: usize, ordinal: Ordinal, peer: Ordinal) -> Status {
    on_device(ordinal, |device| {
        on_device(peer, |peer| {
            real::cudaDeviceCanAccessPeer(can, device, peer)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemPoolCreate(pool: usize, properties: Option<&PoolProperties>) -> Status {
    match properties.and_then(|properties| Some((*properties, properties.location.ordinal()?))) {
        Some((mut properties, ordinal)) => on_device(ordinal, |device| {
            properties.location = Location::device(device);
            real::cudaMemPoolCreate(pool, Some(&properties))
        }),
        None => real::cudaMemPoolCreate(pool, properties),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudaPointerGetAttributes(mut out: Out<PointerAttributes>, pointer: u64) -> Status {
    let status = real::cudaPointerGetAttributes(out.as_deref_mut(), pointer);
    if let Some(attributes) = out.filter(|out| status == SUCCESS && out.device == 0) {
        attributes.device = pointers::ordinal_of(pointer).unwrap_or(0);
    }
    status
}

#[unsafe(no_mangle)]
extern "C" fn cudaStreamGetDevice(stream: Handle, device: Out<Ordinal>) -> Status {
    pointers::stream_device(stream, device, real::cudaStreamGetDevice)
}

#[unsafe(no_mangle)]
extern "C" fn cudaStreamGetDevice_ptsz(stream: Handle, device: Out<Ordinal>) -> Status {
    pointers::stream_device(stream, device, real::cudaStreamGetDevice_ptsz)
}

/// Hooks that only send the device argument, in brackets, through `on_device`.
macro_rules! about_a_device {
    ($($name:ident($($before:ident: $a:ty,)* [$device:ident] $(, $after:ident: $b:ty)*);)*) => {
        mod forwarded {
            crate::plumbing::driver::functions! { [crate::fold::static_runtime::original] $($name($($before: $a,)* $device: i32 $(, $after: $b)*);)* }
        }

        $(
            #[unsafe(no_mangle)]
            extern "C" fn $name($($before: $a,)* $device: Ordinal $(, $after: $b)*) -> Status {
                on_device($device, |$device| forwarded::$name($($before,)* $device $(, $after)*))
            }
        )*
    };
}

about_a_device! {
    cudaDeviceGetAttribute(value: usize, attribute: u32, [device]);
    cudaDeviceGetDefaultMemPool(pool: usize, [device]);
    cudaDeviceGetGraphMemAttribute([device], attribute: u32, value: usize);
    cudaDeviceGetMemPool(pool: usize, [device]);
    cudaDeviceGetPCIBusId(text: usize, length: i32, [device]);
    cudaDeviceGraphMemTrim([device]);
    cudaDeviceSetGraphMemAttribute([device], attribute: u32, value: usize);
    cudaDeviceSetMemPool([device], pool: usize);
    cudaKernelSetAttributeForDevice(kernel: usize, attribute: u32, value: i32, [device]);
    cudaInitDevice([device], device_flags: u32, flags: u32);
}
