//! Libraries that are loaded with `RTLD_DEEPBIND`, as Julia loads all of its own.
//!
//! Such a library prefers its own dependencies to a preloaded one, and so would call the driver past
//! our hooks. `dlopen` depends on its caller's address and cannot be wrapped. So its hook only notes
//! the library, whose imports are pointed at the hooks when the program next looks up a function.

use std::{
    cell::Cell,
    ffi::{CStr, CString, c_char, c_int},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{
    forks::Inherited,
    handshake,
    imports::Library,
    loader::{self, Cached, RTLD_DEFAULT, RTLD_NEXT},
};

const DEEPBIND: c_int = 8;

/// Each library's name, and the thread that is loading it. The child of a fork has the library too.
static PENDING: Inherited<Vec<(CString, usize)>> = Inherited::new(Vec::new());
static HAS_BEEN_USED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Its address also tells the threads apart.
    static IS_REBINDING: Cell<bool> = const { Cell::new(false) };
}

fn this_thread() -> usize {
    IS_REBINDING.with(|flag| flag.as_ptr() as usize)
}

/// Returns the function that does the loading.
pub unsafe extern "C" fn route_dlopen(name: *const c_char, flags: c_int) -> usize {
    static REAL: Cached = Cached::new();
    if flags & DEEPBIND != 0 && !name.is_null() {
        HAS_BEEN_USED.store(true, Relaxed);
        // SAFETY: the caller of `dlopen` passes a C string.
        PENDING
            .lock()
            .push((unsafe { CStr::from_ptr(name) }.into(), this_thread()));
    }
    REAL.get(|| loader::symbol(RTLD_NEXT, c"dlopen"))
        .expect("the C library has `dlopen`")
}

#[inline]
pub fn rebind_pending() {
    if !HAS_BEEN_USED.load(Relaxed) || IS_REBINDING.replace(true) {
        return;
    }
    // No lock of ours may be held while the loader's is taken.
    let pending = PENDING.lock().clone();
    for entry @ (name, thread) in &pending {
        let library = loader::already_loaded(name);
        library.inspect(|&library| rebind(library, &mut Vec::new()));
        // Another thread's load may not have begun yet.
        if library.is_some() || *thread == this_thread() {
            PENDING.lock().retain(|other| other != entry);
        }
    }
    IS_REBINDING.set(false);
}

/// Binds a library and its dependencies as they would have been without the flag, as far as the
/// names of our hooks go. It takes over the handle.
fn rebind(handle: usize, done: &mut Vec<usize>) {
    if !done.contains(&handle) {
        done.push(handle);
        // SAFETY: the handle is from `dlopen`, and stays open while the library is in use here.
        let library = unsafe { Library::of(handle) };
        let hook = |name: &CStr| {
            loader::own_definition(name).and_then(|_| loader::symbol(RTLD_DEFAULT, name))
        };
        if !library.redirect(hook) {
            handshake::note_loss();
        }
        library
            .dependencies()
            .filter_map(loader::already_loaded)
            .for_each(|dependency| rebind(dependency, done));
    }
    loader::close(handle);
}
