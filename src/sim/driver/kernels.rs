//! Modules and kernels, which do nothing.

use std::{
    env,
    ffi::{CStr, OsStr, c_char},
    fs,
    os::unix::ffi::OsStrExt,
};

use super::{Error, Out, Status, export, put, streams::new_handle};
use crate::process::{self, Context, Handle};

const EAGER: u32 = 1;
const LAZY: u32 = 2;
const MOST_SHARED_MEMORY: u32 = 8;
const DEFAULT_SHARED_MEMORY: u32 = 48 * 1024;

fn load(context: &mut Context, kernel: Handle) -> &mut u32 {
    context
        .kernels
        .entry(kernel)
        .or_insert(DEFAULT_SHARED_MEMORY)
}

fn set(context: &mut Context, kernel: Handle, attribute: u32, value: u32) {
    let shared = load(context, kernel);
    if attribute == MOST_SHARED_MEMORY {
        *shared = value;
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoad(out: Out<Handle>, path: *const c_char) -> Status {
    // SAFETY: the driver's callers pass a C string.
    let path = OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes());
    match fs::read(path) {
        Ok(_) => process::with(|p| new_handle(p, out)),
        Err(_) => Error::FileNotFound as Status,
    }
}

export! {
    [cuModuleLoadData, cuModuleLoadDataEx, cuModuleGetFunction](out: Out<Handle>) => |p| new_handle(p, out);
    [cuModuleUnload]() => |_| Ok(());
    [cuModuleGetLoadingMode](out: Out<u32>) =>
        |_| put(out, if env::var("CUDA_MODULE_LOADING").is_ok_and(|mode| mode == "EAGER") { EAGER } else { LAZY });
    [cuLibraryLoadData](out: Out<Handle>) => |p| put(out, p.handle());
    [cuKernelGetFunction](out: Out<Handle>, kernel: Handle) => |p| {
        load(p.current()?, kernel);
        put(out, kernel)
    };
    [cuFuncSetAttribute](kernel: Handle, attribute: u32, value: u32) =>
        |p| p.current().map(|context| set(context, kernel, attribute, value));
    [cuKernelSetAttribute](attribute: u32, value: u32, kernel: Handle, ordinal: i32) => |p| {
        p.device(ordinal)?;
        let contexts = p.contexts.values_mut().filter(|context| context.ordinal == ordinal);
        contexts.for_each(|context| set(context, kernel, attribute, value));
        Ok(())
    };
    [cuLaunchKernel, cuLaunchKernel_ptsz](kernel: Handle, _x: u32, _y: u32, _z: u32, _bx: u32, _by: u32, _bz: u32, shared: u32) =>
        |p| (shared <= *load(p.current()?, kernel)).then_some(()).ok_or(Error::InvalidValue);
}
