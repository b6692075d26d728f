//! Ends what the other revision's `setup` has left running, such as a compiler's daemon. It could
//! open no file once the sandbox is gone, and the present `setup` would find it and use it.

use std::ffi::OsStr;

use procfs::process::all_processes;
use rustix::process::{Pid, Signal, kill_process};

use super::Sandbox;

/// Every process of the run inherits it. Its value is the mirror's path, which no other run has.
pub const SANDBOX_VAR: &str = "VRAMGATE_SANDBOX";

impl Drop for Sandbox {
    fn drop(&mut self) {
        // The runner has ended all that the programs left.
        if self.scenario.setup.is_none() {
            return;
        }
        for process in all_processes().into_iter().flatten().flatten() {
            let variables = process.environ().unwrap_or_default();
            let sandbox = variables.get(OsStr::new(SANDBOX_VAR));
            if sandbox.is_some_and(|it| *it == self.places.mirror)
                && let Some(pid) = Pid::from_raw(process.pid)
            {
                let _ = kill_process(pid, Signal::KILL);
            }
        }
    }
}
