//! Settings of a kernel, such as how much shared memory it may have.
//!
//! The driver applies a setting to a whole GPU, and loads the kernel into every context there:
//! NCCL's kernels would put 190 MiB on each folded device. So the shim stores settings, and applies
//! them to a context only when it uses the kernel. Every such context must get them, because a
//! library that sees one device makes each setting only once.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::{
    fold::{
        callers::{self, Caller, Role},
        devices::{folded, physical},
        focus,
    },
    observe::{contexts, devices::in_scenario},
    plumbing::{
        driver::{Handle, Ordinal, Out, SUCCESS, Status, checked, query},
        per_process::PerProcess,
    },
};

mod real {
    use super::{Handle, Ordinal, Out};

    crate::plumbing::driver::functions! {
        cuFuncGetAttribute(value: usize, attribute: u32, function: Handle);
        cuFuncSetAttribute(function: Handle, attribute: u32, value: i32);
        cuFuncSetCacheConfig(function: Handle, config: i32);
        cuKernelGetAttribute(value: usize, attribute: u32, kernel: Handle, device: Ordinal);
        cuKernelGetFunction(function: Out<Handle>, kernel: Handle);
        cuKernelSetAttribute(attribute: u32, value: i32, kernel: Handle, device: Ordinal);
        cuKernelSetCacheConfig(kernel: Handle, config: i32, device: Ordinal);
    }
}
pub use real::resolve;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Setting {
    Attribute(u32),
    CacheConfig,
}

#[derive(Default)]
struct Kernel {
    /// The value of each setting, by device. `None` means every device, and is used for libraries
    /// that see only one.
    settings: BTreeMap<(Option<Ordinal>, Setting), i32>,
    /// The contexts that have all the settings. Handles are reused, so each comes with its
    /// [`contexts::epoch`].
    up_to_date: HashSet<(u64, Handle)>,
}

static KERNELS: PerProcess<Mutex<HashMap<Handle, Kernel>>> = PerProcess::new();
/// True once settings are applied per context, which starts with the first one that is made while
/// the process uses several devices.
static PER_CONTEXT: AtomicBool = AtomicBool::new(false);

fn function_of(kernel: Handle) -> Result<Handle, Status> {
    query(|function| real::cuKernelGetFunction(function, kernel))
}

fn apply(kernel: Handle, setting: Setting, value: i32) -> Result<(), Status> {
    let function = function_of(kernel)?;
    checked(match setting {
        Setting::Attribute(attribute) => real::cuFuncSetAttribute(function, attribute, value),
        Setting::CacheConfig => real::cuFuncSetCacheConfig(function, value),
    })
}

/// Applies a kernel's stored settings to the current context. Call it before the kernel is used. A
/// handle without stored settings is left alone.
#[inline]
pub fn tuned(kernel: Handle) -> Handle {
    if PER_CONTEXT.load(Relaxed) {
        apply_stored_settings(kernel);
    }
    kernel
}

fn apply_stored_settings(handle: Handle) {
    let Some((context, ordinal)) = contexts::current() else {
        return;
    };
    let key = (contexts::epoch(), context);
    let pending = KERNELS
        .lock()
        .get(&handle)
        .filter(|kernel| !kernel.up_to_date.contains(&key))
        .map(|kernel| kernel.settings.clone());
    // `KERNELS` is not locked here, since loading a kernel can wait for the GPU.
    if let Some(settings) = pending {
        for (&(device, setting), &value) in &settings {
            if device.is_none_or(|device| device == ordinal) {
                let _ = apply(handle, setting, value);
            }
        }
        if let Some(kernel) = KERNELS
            .lock()
            .get_mut(&handle)
            .filter(|now| now.settings == settings)
        {
            kernel.up_to_date.insert(key);
        }
    }
}

fn set(
    caller: Caller,
    device: Ordinal,
    handle: Handle,
    change: (Setting, i32),
    on_whole_gpu: impl FnOnce() -> Status,
) -> Status {
    let ((setting, value), meant) = (change, caller.means(device));
    let Some((_, current)) =
        contexts::current().filter(|_| folded() && in_scenario(meant).is_some())
    else {
        return on_whole_gpu();
    };
    if meant == current && !PER_CONTEXT.load(Relaxed) && !contexts::span_devices() {
        return focus::hold(on_whole_gpu);
    }
    PER_CONTEXT.store(true, Relaxed);
    if meant == current
        && let Err(status) = focus::hold(|| apply(tuned(handle), setting, value))
    {
        return status;
    }
    let device = matches!(caller.role(), Role::Program | Role::Runtime).then_some(meant);
    let mut kernels = KERNELS.lock();
    let kernel = kernels.entry(handle).or_default();
    if kernel.settings.insert((device, setting), value) != Some(value) {
        kernel.up_to_date.clear();
    }
    SUCCESS
}

callers::export! {
    cuKernelSetAttribute => set_attribute;
    cuKernelSetCacheConfig => set_cache_config;
}

extern "C" fn set_attribute(
    caller: Caller,
    attribute: u32,
    value: i32,
    kernel: Handle,
    device: Ordinal,
) -> Status {
    set(
        caller,
        device,
        kernel,
        (Setting::Attribute(attribute), value),
        || real::cuKernelSetAttribute(attribute, value, kernel, physical(device)),
    )
}

extern "C" fn set_cache_config(
    caller: Caller,
    kernel: Handle,
    config: i32,
    device: Ordinal,
) -> Status {
    set(
        caller,
        device,
        kernel,
        (Setting::CacheConfig, config),
        || real::cuKernelSetCacheConfig(kernel, config, physical(device)),
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuKernelGetAttribute(
    value: usize,
    attribute: u32,
    kernel: Handle,
    device: Ordinal,
) -> Status {
    let has_settings = PER_CONTEXT.load(Relaxed) && KERNELS.lock().contains_key(&kernel);
    focus::hold(|| match has_settings.then(|| function_of(tuned(kernel))) {
        Some(Ok(function)) => real::cuFuncGetAttribute(value, attribute, function),
        _ => real::cuKernelGetAttribute(value, attribute, kernel, physical(device)),
    })
}
