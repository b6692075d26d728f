//! Runs a scenario's processes on a rig and records what they do. The only stage with side effects
//! on a GPU. One scenario runs at a time in a process, because adopting orphans is process-wide.

mod census;
mod channel;
mod crowding;
mod family;
pub mod guardian;
mod helper;
mod launch;
mod observer;
mod output;
mod peer;
mod recorder;
mod supervisor;

use std::{
    io,
    path::{Path, PathBuf},
};

pub use helper::{HelperFailure, run_helper};

use crate::{
    interrupt::Interrupted,
    ledger::Measurement,
    rig::{Rig, Unavailable},
    scenario::Scenario,
};

/// The socket that programs send marks to.
pub const MARK_VAR: &str = "VRAMGATE_MARK";

pub struct Job<'a> {
    pub scenario: &'a Scenario,
    pub rig: &'a Rig,
    /// Where the processes start.
    pub root: &'a Path,
    /// The file to save the recording in.
    pub recording: Option<PathBuf>,
    /// The program keeps our terminal and streams, and is left to end by itself.
    pub attached: bool,
    /// Is told how many contexts have been opened so far.
    pub progress: &'a dyn Fn(u64),
}

#[derive(Debug)]
pub enum Stopped {
    Interrupted(Interrupted),
    Unavailable(Unavailable),
}

impl From<Interrupted> for Stopped {
    fn from(interrupted: Interrupted) -> Self {
        Self::Interrupted(interrupted)
    }
}

impl From<Unavailable> for Stopped {
    fn from(unavailable: Unavailable) -> Self {
        Self::Unavailable(unavailable)
    }
}

impl From<io::Error> for Stopped {
    fn from(error: io::Error) -> Self {
        let help = "check the limits on processes and open files (`ulimit -a`), and that /proc is mounted for this PID namespace (`unshare --mount-proc`)";
        Unavailable::new(format!("cannot supervise the processes: {error}"), help).into()
    }
}

/// No process is left when this returns, however it returns.
pub fn run(job: &Job) -> Result<Measurement, Stopped> {
    supervisor::Supervisor::new(job)?.run()
}
