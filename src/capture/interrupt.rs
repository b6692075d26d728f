//! Catches SIGINT, SIGTERM, SIGQUIT and SIGHUP. The handlers only set a flag, so that the runner
//! can end its processes before it exits.

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicUsize, Ordering},
};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

#[derive(Debug, Clone, Copy)]
pub struct Interrupted {
    pub signal: i32,
}

static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
static UNHANDLED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

pub fn catch() {
    let ignored = procfs::process::Process::myself()
        .and_then(|me| me.status())
        .map_or(0, |status| status.sigign);
    let under_nohup = ignored & (1 << (SIGHUP - 1)) != 0;
    for signal in [SIGINT, SIGTERM, SIGQUIT]
        .into_iter()
        .chain((!under_nohup).then_some(SIGHUP))
    {
        for flag in [&RECEIVED, &UNHANDLED] {
            signal_hook::flag::register_usize(signal, Arc::clone(flag), signal as usize)
                .expect("these signals can be caught");
        }
    }
}

/// Returns an error once any signal has arrived, on this call and every later one.
pub fn check() -> Result<(), Interrupted> {
    Interrupted::by(RECEIVED.load(Ordering::Relaxed)).map_or(Ok(()), Err)
}

/// Returns the latest signal since the last call, if there was one.
pub fn take() -> Option<Interrupted> {
    Interrupted::by(UNHANDLED.swap(0, Ordering::Relaxed))
}

impl Interrupted {
    fn by(signal: usize) -> Option<Self> {
        (signal != 0).then_some(Self {
            signal: signal as i32,
        })
    }

    /// True if the signal probably came from a key such as Ctrl-C. The terminal sends those to its
    /// whole foreground process group, so children in that group have received it too.
    pub fn was_typed(self) -> bool {
        let stat = procfs::process::Process::myself().and_then(|me| me.stat());
        [SIGINT, SIGQUIT].contains(&self.signal) && stat.is_ok_and(|stat| stat.tpgid == stat.pgrp)
    }

    /// Exits by raising the signal again, so that a calling shell script stops too.
    pub fn exit(self) -> ! {
        let _ = signal_hook::low_level::emulate_default_handler(self.signal);
        std::process::exit(128 + self.signal)
    }
}
