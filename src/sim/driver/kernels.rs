//! Modules and kernels, which do nothing.

use std::{
    env,
    ffi::{CStr, OsStr, c_char},
    fs,
    os::unix::ffi::OsStrExt,
};

use super::{Error, Out, Status, export, put, streams::new_handle};
use crate::process::{self, Handle};

const EAGER: u32 = 1;
const LAZY: u32 = 2;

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
    [cuLaunchKernel, cuLaunchKernel_ptsz](kernel: Handle) => |p| p.current().map(|context| _ = context.kernels.insert(kernel));
}
