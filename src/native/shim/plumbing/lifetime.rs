//! The start, the forks and the end of an observed process.

use std::{
    ffi::c_int,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{
    forks,
    loader::{self, Cached},
    per_process, runner,
    settings::{greet, settings},
};
use crate::wire::Message;

unsafe extern "C" {
    safe fn pthread_atfork(
        prepare: Option<extern "C" fn()>,
        parent: Option<extern "C" fn()>,
        child: Option<extern "C" fn()>,
    ) -> c_int;
    #[link_name = "on_exit"]
    safe fn call_at_exit(handler: extern "C" fn(c_int, usize), argument: usize) -> c_int;
}

static REPORTS_SUCCESS: AtomicBool = AtomicBool::new(false);

/// The runner learns the exit codes of its own children only.
pub fn report_success_at_exit() {
    if !REPORTS_SUCCESS.swap(true, Relaxed) {
        call_at_exit(report_success, 0);
    }
}

extern "C" fn report_success(code: c_int, _: usize) {
    if code == 0 && REPORTS_SUCCESS.load(Relaxed) {
        runner::tell(&Message::Succeeded);
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = on_exit;

extern "C" fn on_load() {
    system_exit();
    settings();
    // Even without settings, since the hooks take their locks all the same.
    pthread_atfork(
        Some(forks::before_fork),
        Some(forks::after_fork_in_parent),
        Some(on_fork),
    );
}

extern "C" fn on_fork() {
    forks::after_fork_in_child();
    per_process::forget_all();
    if let Some(settings) = settings() {
        greet(settings);
    }
}

extern "C" fn on_exit() {
    if per_process::has_state() {
        runner::tell(&Message::Leaving);
    }
}

/// Looked up at load time, because the loader must not be entered from a signal handler.
fn system_exit() -> usize {
    static ADDRESS: Cached = Cached::new();
    let address = ADDRESS.get(|| loader::symbol(loader::RTLD_NEXT, c"_exit"));
    address.expect("the C library has `_exit`")
}

/// Python's forked workers leave this way, which runs no destructors.
#[unsafe(no_mangle)]
extern "C" fn _exit(code: c_int) -> ! {
    report_success(code, 0);
    on_exit();
    // SAFETY: this is the signature of `_exit`.
    unsafe { std::mem::transmute::<usize, extern "C" fn(c_int) -> !>(system_exit())(code) }
}
