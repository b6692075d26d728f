//! What happened in a run, as events. They are all that the ledger knows.
//!
//! Saved, a recording is JSON lines: a [`Header`], then one [`Event`] a line.

use serde::{Deserialize, Serialize};

use crate::{
    rig::RigInfo,
    scenario::StepSource,
    wire::{Call, Frame, Obstacle},
};

pub const FORMAT: u32 = 1;

/// Counts processes in the order of their `Began`. Unlike a pid, it is never used again.
pub type ProcessId = usize;
/// Counts sites in the order of their `Site`.
pub type SiteId = usize;
/// The bytes that NVML charges a process on each of the rig's physical GPUs.
pub type Reading = Vec<u64>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    pub scenario: String,
    pub rig: RigInfo,
}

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
    /// The process loaded a program, which ends whatever it held.
    Loaded {
        process: ProcessId,
        rank: Option<u32>,
        command: String,
    },
    /// A reading while the process waited.
    Read {
        process: ProcessId,
        reading: Reading,
    },
    /// A reading while the process ran.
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

/// Where a context or an allocation was asked for.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Site {
    Step(StepSource),
    /// The innermost frame first.
    Stack(Vec<Frame>),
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
    /// It still held the GPU when its time to leave was up.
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

/// A reason why the figures are not the whole truth.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    /// NVML charged memory to a descendant that the shim saw no context of.
    Unobserved {
        pid: u32,
        command: String,
    },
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
    ForeignDevice,
    /// A request failed that would have been met but for this much of others' memory.
    Crowded {
        device: usize,
        others: u64,
    },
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
    /// Whether a process that fails afterwards may have the machine to blame.
    pub fn excuses_failure(&self) -> bool {
        matches!(
            self,
            Self::Nvml { .. } | Self::Driver { .. } | Self::Crowded { .. } | Self::DeviceBusy
        )
    }

    /// Contexts are counted by the shim, so they are known even where bytes are not.
    pub fn hides_contexts(&self) -> bool {
        !matches!(self, Self::NoReading | Self::Nvml { .. })
    }
}
