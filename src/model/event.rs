//! What happened in a run, as events. A recording is a list of them, and they are all that the
//! ledger knows.

use serde::{Deserialize, Serialize};

use super::{Figure, Site};
use crate::native::wire::{Call, Obstacle};

/// Processes are numbered in the order of their `Began` events. Unlike a pid, a number is never reused.
pub type ProcessId = usize;
/// Sites are numbered in the order of their `Site` events.
pub type SiteId = usize;
/// The bytes that NVML charges a process on each of the rig's physical GPUs.
pub type Reading = Vec<u64>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Site(Site),
    /// The events that follow came this many microseconds after the start. No figure depends on it.
    Time(u64),
    /// A process with no parent is one that the runner started. `rank` is its `LOCAL_RANK`.
    Began {
        pid: u32,
        group: usize,
        parent: Option<ProcessId>,
        rank: Option<u32>,
        command: String,
    },
    /// The process loaded a program, as `exec` does. That frees whatever it held.
    Loaded {
        process: ProcessId,
        rank: Option<u32>,
        command: String,
    },
    /// A reading taken while the process waited for the runner.
    Read {
        process: ProcessId,
        reading: Reading,
    },
    /// A reading taken while the process went on running.
    Sampled {
        process: ProcessId,
        reading: Reading,
    },
    /// A call, and the reading after it.
    Called {
        process: ProcessId,
        call: Call,
        site: Option<SiteId>,
        reading: Reading,
    },
    /// A variable that changes how much memory the process takes.
    Variable {
        process: ProcessId,
        name: String,
        value: String,
    },
    Marked {
        process: Option<ProcessId>,
        name: String,
    },
    Gone {
        process: ProcessId,
    },
    /// The driver had no room for a request of this many bytes.
    OutOfMemory {
        device: usize,
        request: Option<u64>,
    },
    Incident(Incident),
    Gap(Gap),
    /// The runner stopped the scenario before its end.
    CutShort,
}

/// Something that the scenario's processes did, other than use memory.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Incident {
    NotStarted {
        group: usize,
        program: String,
        error: String,
    },
    Failed {
        process: ProcessId,
        status: String,
        site: Option<SiteId>,
        output: String,
    },
    TimedOut {
        running: Vec<ProcessId>,
        site: Option<SiteId>,
        output: String,
    },
    /// A process still held GPU memory at the end of the grace period.
    Lingered {
        pid: u32,
        command: String,
        bytes: Option<u64>,
    },
    /// Processes that held no GPU memory outlived the scenario and were killed.
    Abandoned {
        commands: Vec<String>,
    },
    Managed {
        bytes: u64,
    },
    /// `other` may be split wrongly between folded devices.
    Overlap,
    BadMark {
        name: String,
        problem: String,
    },
}

/// A reason why some figures were not measured.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    /// NVML charged memory to a descendant that the shim saw no context of.
    Unobserved {
        pid: u32,
        command: String,
    },
    /// A process that the runner started never loaded the shim.
    NoHandshake {
        group: usize,
    },
    /// A context was made and NVML charged the process nothing for it.
    NoReading,
    Nvml {
        error: String,
    },
    /// CUDA would not start.
    Driver {
        output: String,
    },
    /// A process used a GPU that is none of the scenario's devices.
    ForeignDevice,
    /// A request for memory failed only because other programs held this many bytes.
    Crowded {
        device: usize,
        others: u64,
    },
    /// The driver refused a context, as it does under an exclusive compute mode.
    DeviceBusy,
    /// A process could not reach the runner for a while.
    LostCall,
    /// A program used the CUDA runtime on the simulator.
    Runtime,
    Unfoldable {
        obstacle: Obstacle,
        site: Option<SiteId>,
    },
    /// A program failed after asking the simulator for a function that it lacks.
    MissingFunction {
        name: String,
        output: String,
    },
}

impl Gap {
    /// True if a process that failed may have done so because of the machine, not its own code.
    pub fn excuses_failure(&self) -> bool {
        matches!(
            self,
            Self::Nvml { .. } | Self::Driver { .. } | Self::Crowded { .. } | Self::DeviceBusy
        )
    }

    /// Contexts are counted by the shim, so they are known even where bytes are not.
    pub fn hides(&self, figure: Figure) -> bool {
        figure != Figure::ContextCount || !matches!(self, Self::NoReading | Self::Nvml { .. })
    }
}
