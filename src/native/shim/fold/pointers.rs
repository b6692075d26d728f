//! Which folded device a pointer or a stream belongs to.

use std::slice;

use crate::{
    fold::callers::{self, Caller},
    observe::{contexts, hooks::virtual_memory, pools},
    plumbing::driver::{self, Handle, Ordinal, Out, SUCCESS, Status, query},
};

/// Values of `CUpointer_attribute`.
const CONTEXT: u32 = 1;
const DEVICE_ORDINAL: u32 = 9;
const POOL: u32 = 17;

mod real {
    use super::{Handle, Ordinal, Out};

    crate::plumbing::driver::functions! {
        cuPointerGetAttribute(value: usize, attribute: u32, pointer: u64);
        cuPointerGetAttributes(count: u32, attributes: usize, values: usize, pointer: u64);
        cuStreamGetDevice(stream: Handle, device: Out<Ordinal>);
        cuStreamGetDevice_ptsz(stream: Handle, device: Out<Ordinal>);
    }
}
pub use real::resolve;

pub fn ordinal_of(pointer: u64) -> Option<Ordinal> {
    let handle = |attribute| {
        let mut handle: Handle = 0;
        let status = real::cuPointerGetAttribute(&raw mut handle as usize, attribute, pointer);
        (status == SUCCESS).then_some(handle)
    };
    virtual_memory::ordinal_at(pointer)
        .or_else(|| pools::ordinal_of(handle(POOL)?))
        .or_else(|| contexts::ordinal_of(handle(CONTEXT)?))
}

/// Calls `real` for a stream's device, and replaces its answer with the folded device.
pub fn stream_device(
    stream: Handle,
    mut out: Out<Ordinal>,
    real: fn(Handle, Out<Ordinal>) -> Status,
) -> Status {
    let status = real(stream, out.as_deref_mut());
    if let Some(out) = out.filter(|_| status == SUCCESS)
        && let Ok(context) = query(|context| driver::cuStreamGetCtx(stream, context))
    {
        *out = contexts::ordinal_of(context).unwrap_or(*out);
    }
    status
}

callers::export! {
    cuPointerGetAttribute => attribute;
    cuPointerGetAttributes => attributes;
    cuStreamGetDevice => device_of_stream;
    cuStreamGetDevice_ptsz => device_of_stream_ptsz;
}

unsafe fn correct(attribute: u32, value: *mut Ordinal, pointer: u64) {
    if attribute == DEVICE_ORDINAL
        && let Some(ordinal) = ordinal_of(pointer)
    {
        // SAFETY: the driver has just written an ordinal there.
        unsafe { value.write(ordinal) };
    }
}

unsafe extern "C" fn attribute(
    caller: Caller,
    value: *mut Ordinal,
    attribute: u32,
    pointer: u64,
) -> Status {
    let status = real::cuPointerGetAttribute(value as usize, attribute, pointer);
    if status == SUCCESS && caller.sees_folded() {
        // SAFETY: the arguments are those that the driver accepted.
        unsafe { correct(attribute, value, pointer) };
    }
    status
}

unsafe extern "C" fn attributes(
    caller: Caller,
    count: u32,
    attributes: *const u32,
    values: *const *mut Ordinal,
    pointer: u64,
) -> Status {
    let status = real::cuPointerGetAttributes(count, attributes as usize, values as usize, pointer);
    if status == SUCCESS && count > 0 && caller.sees_folded() {
        // SAFETY: the driver has just read that many of each, and written the values.
        unsafe {
            let values = slice::from_raw_parts(values, count as usize);
            for (index, &value) in values.iter().enumerate() {
                correct(*attributes.add(index), value, pointer);
            }
        }
    }
    status
}

extern "C" fn device_of_stream(caller: Caller, stream: Handle, out: Out<Ordinal>) -> Status {
    match caller.sees_folded() {
        true => stream_device(stream, out, real::cuStreamGetDevice),
        false => real::cuStreamGetDevice(stream, out),
    }
}

extern "C" fn device_of_stream_ptsz(caller: Caller, stream: Handle, out: Out<Ordinal>) -> Status {
    match caller.sees_folded() {
        true => stream_device(stream, out, real::cuStreamGetDevice_ptsz),
        false => real::cuStreamGetDevice_ptsz(stream, out),
    }
}
