//! cuBLAS's workspaces. PyTorch takes one as it would a tensor, in whichever test first multiplies
//! matrices, and keeps it. Under pytest we must know these blocks, to charge them to no test.
//!
//! Only PyTorch's own calls are redirected. Exporting the names would also catch another framework's
//! calls, which may be meant for another version of cuBLAS.

use std::{
    ffi::CStr,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use crate::plumbing::{imports::Library, journal, loader, settings::settings};

macro_rules! hooks {
    ($($name:literal $module:ident($($before:ident),*; $workspace:ident; $($after:ident),*);)*) => {
        $(mod $module {
            use super::*;

            pub static REAL: AtomicUsize = AtomicUsize::new(0);

            pub extern "C" fn hook($($before: usize,)* $workspace: usize, $($after: usize),*) -> i32 {
                journal::workspace($workspace as u64);
                type Real = extern "C" fn($($before: usize,)* usize, $($after: usize),*) -> i32;
                // SAFETY: this is the function's signature, and it was found before the hook was put in place.
                let real = unsafe { std::mem::transmute::<usize, Real>(REAL.load(Relaxed)) };
                real($($before,)* $workspace, $($after),*)
            }
        })*

        fn hook_for(name: &CStr) -> Option<(&'static AtomicUsize, usize)> {
            $(if name == $name {
                return Some((&$module::REAL, $module::hook as *const () as usize));
            })*
            None
        }
    };
}

hooks! {
    c"cublasSetWorkspace_v2" set_workspace(handle; workspace; bytes);
    c"cublasLtMatmul" multiply(handle, operation, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout, algorithm; workspace; bytes, stream);
}

/// Does nothing outside pytest, or while PyTorch is not loaded.
pub fn watch() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if settings().is_some_and(|settings| settings.is_under_pytest)
        && let Some(torch) = loader::already_loaded(c"libtorch_cuda.so")
        && !IS_DONE.swap(true, Relaxed)
    {
        // SAFETY: that handle is never closed.
        unsafe { Library::of(torch) }.redirect(|name| {
            let (real, hook) = hook_for(name)?;
            // As the loader would: a preloaded library, such as the simulated runtime, comes first.
            let preloaded = loader::symbol(loader::RTLD_DEFAULT, name);
            real.store(preloaded.or_else(|| loader::symbol(torch, name))?, Relaxed);
            Some(hook)
        });
    }
}
