//! Modules and kernels, which do nothing.

use std::{
    env,
    ffi::{CStr, OsStr, c_char},
    fs,
    os::unix::ffi::OsStrExt,
};

use super::{Error, Out, Status, export, put, streams::new_handle};
use crate::{
    machine::MACHINE,
    process::{self, Handle, Process, current_handle},
};

const EAGER: u32 = 1;
const LAZY: u32 = 2;
const MAX_DYNAMIC_SHARED_SIZE: u32 = 8;
const DEFAULT_SHARED_MEMORY: u32 = 48 * 1024;

/// Loads a kernel into a context, and returns its limit on dynamic shared memory there.
fn load(process: &mut Process, context: Handle, kernel: Handle) -> Result<&mut u32, Error> {
    let ordinal = process.context(context)?.ordinal;
    let allowed = process.device(ordinal)?.kernels.get(&kernel).copied();
    Ok(process
        .context(context)?
        .kernels
        .entry(kernel)
        .or_insert(allowed.unwrap_or(DEFAULT_SHARED_MEMORY)))
}

fn set(
    process: &mut Process,
    context: Handle,
    kernel: Handle,
    attribute: u32,
    value: u32,
) -> Result<(), Error> {
    let shared = load(process, context, kernel)?;
    if attribute == MAX_DYNAMIC_SHARED_SIZE {
        *shared = value;
    }
    Ok(())
}

fn set_on_device(
    process: &mut Process,
    ordinal: i32,
    kernel: Handle,
    attribute: u32,
    value: u32,
) -> Result<(), Error> {
    if attribute == MAX_DYNAMIC_SHARED_SIZE {
        process.device(ordinal)?.kernels.insert(kernel, value);
    }
    let contexts = process
        .contexts
        .iter()
        .filter(|(_, context)| context.ordinal == ordinal);
    let contexts: Vec<Handle> = contexts.map(|(handle, _)| *handle).collect();
    contexts
        .into_iter()
        .try_for_each(|context| set(process, context, kernel, attribute, value))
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
    [cuKernelGetFunction](out: Out<Handle>, kernel: Handle) =>
        |p| load(p, current_handle(), kernel).and_then(|_| put(out, kernel));
    [cuFuncSetAttribute](kernel: Handle, attribute: u32, value: u32) =>
        |p| set(p, current_handle(), kernel, attribute, value);
    [cuKernelSetAttribute](attribute: u32, value: u32, kernel: Handle, ordinal: i32) =>
        |p| set_on_device(p, ordinal, kernel, attribute, value);
    [cuLaunchKernel, cuLaunchKernel_ptsz](kernel: Handle, _x: u32, _y: u32, _z: u32, _bx: u32, _by: u32, _bz: u32, shared: u32) =>
        |p| {
            let context = p.current()?;
            context.stack_limit = context.stack_limit.max(MACHINE.kernel_stack);
            (shared <= *load(p, current_handle(), kernel)?).then_some(()).ok_or(Error::InvalidValue)
        };
}
