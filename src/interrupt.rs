//! Ctrl-C and its kin. They only set a flag, so that the runner can end its processes first.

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

pub fn catch() {
    let ignored = procfs::process::Process::myself()
        .and_then(|me| me.status())
        .map_or(0, |status| status.sigign);
    let under_nohup = ignored & (1 << (SIGHUP - 1)) != 0;
    for signal in [SIGINT, SIGTERM, SIGQUIT]
        .into_iter()
        .chain((!under_nohup).then_some(SIGHUP))
    {
        signal_hook::flag::register_usize(signal, RECEIVED.clone(), signal as usize)
            .expect("these signals can be caught");
    }
}

/// Reports each signal once.
pub fn check() -> Result<(), Interrupted> {
    match RECEIVED.swap(0, Ordering::Relaxed) {
        0 => Ok(()),
        signal => Err(Interrupted {
            signal: signal as i32,
        }),
    }
}

impl Interrupted {
    /// Dies of the signal, so that a calling shell script stops too.
    pub fn exit(self) -> ! {
        let _ = signal_hook::low_level::emulate_default_handler(self.signal);
        std::process::exit(128 + self.signal)
    }
}
