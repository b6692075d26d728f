//! Catches SIGINT, SIGTERM, SIGQUIT and SIGHUP. The handlers only set a flag, so that the runner
//! can end its processes before it exits.

#![allow(unsafe_code)]

use std::{
    ffi::c_int,
    os::unix::process::CommandExt,
    process::Command,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use signal_hook::consts::{
    SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU,
};

pub const ENDING: [c_int; 4] = [SIGINT, SIGTERM, SIGQUIT, SIGHUP];
/// Schedulers send these to have a checkpoint written.
pub const USERS: [c_int; 4] = [SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU];

const DEFAULT: usize = 0;
const IGNORE: usize = 1;

unsafe extern "C" {
    fn signal(number: c_int, action: usize) -> usize;
}

#[derive(Debug, Clone, Copy)]
pub struct Interrupted {
    pub signal: i32,
}

static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
/// The signals that we were started with ignored, a bit each.
static IGNORED: LazyLock<u64> = LazyLock::new(|| {
    let status = procfs::process::Process::myself().and_then(|me| me.status());
    status.map_or(0, |status| status.sigign)
});

pub fn was_ignored(signal: c_int) -> bool {
    *IGNORED & (1 << (signal - 1)) != 0
}

/// While SIGCHLD is ignored, the kernel discards how our children ended.
pub fn keep_exit_statuses() {
    if was_ignored(SIGCHLD) {
        // SAFETY: this only restores the default action.
        unsafe { signal(SIGCHLD, DEFAULT) };
    }
}

/// Has a command ignore the signals that it would have ignored without us in between.
pub fn ignore_as_we_did(command: &mut Command) {
    let ours = ENDING.into_iter().chain(USERS).chain([SIGCHLD]);
    let ignored = Vec::from_iter(ours.filter(|&signal| was_ignored(signal)));
    // SAFETY: the closure only makes system calls, which are safe between fork and exec.
    unsafe {
        command.pre_exec(move || {
            ignored
                .iter()
                .for_each(|&number| _ = signal(number, IGNORE));
            Ok(())
        })
    };
}

pub fn catch() {
    let under_nohup = was_ignored(SIGHUP);
    for signal in ENDING
        .into_iter()
        .filter(|&signal| signal != SIGHUP || !under_nohup)
    {
        signal_hook::flag::register_usize(signal, Arc::clone(&RECEIVED), signal as usize)
            .expect("these signals can be caught");
    }
}

/// Returns an error once any signal has arrived, on this call and every later one.
pub fn check() -> Result<(), Interrupted> {
    Interrupted::by(RECEIVED.load(Ordering::Relaxed)).map_or(Ok(()), Err)
}

impl Interrupted {
    fn by(signal: usize) -> Option<Self> {
        (signal != 0).then_some(Self {
            signal: signal as i32,
        })
    }

    /// Exits by raising the signal again, so that a calling shell script stops too.
    pub fn exit(self) -> ! {
        let _ = signal_hook::low_level::emulate_default_handler(self.signal);
        std::process::exit(128 + self.signal)
    }
}
