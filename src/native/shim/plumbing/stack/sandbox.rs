//! Reads memory that another thread may be freeing, without risk to the program.
//!
//! The reading is done by a short-lived process that shares our memory, as after `vfork`, while
//! this thread waits. If it faults or loops, only that process ends.

use std::ffi::c_int;

const STACK_BYTES: usize = 128 << 10;
const SHARE_MEMORY: c_int = 0x100;
const SUSPEND_PARENT: c_int = 0x4000;
/// The child sends no SIGCHLD, so only a wait with this flag can see it.
const WAIT_FOR_CLONE: c_int = 0x8000_0000_u32 as c_int;
const SIGBUS: c_int = 7;
const SIGSEGV: c_int = 11;
const SIGALRM: c_int = 14;

type Work<'a> = &'a mut dyn FnMut();

#[allow(improper_ctypes, reason = "`clone` only hands the work on")]
unsafe extern "C" {
    fn clone(
        start: extern "C" fn(&mut Work) -> c_int,
        stack: *mut u128,
        flags: c_int,
        work: &mut Work,
        ...
    ) -> c_int;
    fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int;
    fn signal(number: c_int, handler: extern "C" fn(c_int) -> !) -> usize;
    safe fn _Exit(code: c_int) -> !;
    safe fn alarm(seconds: u32) -> u32;
}

extern "C" fn start(work: &mut Work) -> c_int {
    for number in [SIGBUS, SIGSEGV, SIGALRM] {
        // SAFETY: the child has handlers of its own, and `_Exit` is safe in one.
        unsafe { signal(number, _Exit) };
    }
    alarm(2);
    work();
    0
}

/// `None` if `read` crashed.
pub fn survive<T>(read: impl Fn() -> T) -> Option<T> {
    let mut result = None;
    let mut work: Work = &mut || result = Some(read());
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
    // SAFETY: the child has a stack of its own, and borrows this thread's thread-local storage
    // only while this thread is suspended.
    unsafe {
        let child = clone(
            start,
            stack.as_mut_ptr().add(stack.capacity()),
            SHARE_MEMORY | SUSPEND_PARENT,
            &mut work,
        );
        while child > 0
            && waitpid(child, std::ptr::null_mut(), WAIT_FOR_CLONE) < 0
            && std::io::Error::last_os_error().kind() == std::io::ErrorKind::Interrupted
        {}
    }
    result
}
