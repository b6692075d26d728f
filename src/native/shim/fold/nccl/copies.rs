//! Private copies of NCCL, one for each further device of a process.
//!
//! NCCL refuses two ranks on one GPU of one host, and a loaded copy is one host. So each device gets
//! a copy, which is told a host name of its own.

use std::{
    collections::HashMap,
    ffi::{CStr, CString, c_char},
    fs,
    os::unix::ffi::OsStringExt,
    process,
    sync::Mutex,
};

use crate::{
    fold::callers::{self, Caller, NCCL_COPY, Role},
    plumbing::{
        driver::{Handle, Ordinal},
        imports::Library,
        loader, modules,
        per_process::PerProcess,
        settings::{getenv, settings},
    },
    wire::NCCL_HOST_VAR,
};

static HANDLES: PerProcess<Mutex<HashMap<Ordinal, Handle>>> = PerProcess::new();

/// The copies of NCCL that the program itself has loaded.
pub fn programs_own() -> Vec<String> {
    let (definitions, mut paths) = (
        Vec::from_iter(modules::true_definitions(c"ncclCommInitAll")),
        Vec::new(),
    );
    modules::each(|module| {
        if definitions
            .iter()
            .any(|&at| module.segment_at(at as u64).is_some())
        {
            paths.push(module.path());
        }
    });
    paths.retain(|path| Role::of(path) == Role::Nccl(None));
    paths
}

/// A function of a device's copy, which is loaded if need be.
pub fn function(ordinal: Ordinal, name: &CStr) -> Option<usize> {
    let mut handles = HANDLES.lock();
    let handle = handles.get(&ordinal).copied().or_else(|| load(ordinal))?;
    handles.insert(ordinal, handle);
    drop(handles);
    loader::symbol(handle, name)
}

/// The loader knows a library by its file, so only another file gives another copy.
fn load(ordinal: Ordinal) -> Option<Handle> {
    let name = format!("{NCCL_COPY}{ordinal}.{}.so", process::id());
    let path = settings()?.socket.with_file_name(name);
    let copied = fs::copy(programs_own().first()?, &path).ok();
    let name = CString::new(path.clone().into_os_string().into_vec()).ok();
    let handle = copied.and(name).and_then(|name| loader::load(&name));
    let _ = fs::remove_file(path);
    // Its calls to its own functions would otherwise reach our hooks, or the first copy.
    let bind = |name: &CStr, is_import: bool| match is_import {
        true if name == c"getenv" => loader::own_export(c"vramgate_getenv_for_nccl"),
        false if modules::library_of(name).is_some() => loader::symbol(handle?, name),
        _ => None,
    };
    // SAFETY: the handle is never closed.
    handle.filter(|&handle| unsafe { Library::of(handle) }.redirect_any(bind))
}

callers::export! { vramgate_getenv_for_nccl => getenv_for_a_copy; }

unsafe extern "C" fn getenv_for_a_copy(caller: Caller, name: *const c_char) -> *const c_char {
    // SAFETY: the caller of `getenv` passes a C string.
    unsafe {
        match caller.role() {
            Role::Nccl(Some(ordinal))
                if CStr::from_ptr(name).to_bytes() == NCCL_HOST_VAR.as_bytes() =>
            {
                format!("vramgate-{}-{ordinal}\0", process::id())
                    .leak()
                    .as_ptr()
                    .cast()
            }
            _ => getenv(name),
        }
    }
}
