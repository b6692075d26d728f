//! The rig that a machine with one GPU is about to give, known without waiting for NVML.

use std::fs;

use super::{Choice, Environment, Gpu, Host, Selection, Stage, Unavailable, lock};
use crate::model::RigKind;

/// The kernel module has a folder for each GPU here.
const GPUS: &str = "/proc/driver/nvidia/gpus";

pub struct Forecast {
    kind: RigKind,
    devices: usize,
    gpus: [Gpu; 1],
}

fn sole_gpu() -> Option<Gpu> {
    let [folder] = Vec::from_iter(fs::read_dir(GPUS).ok()?).try_into().ok()?;
    let information = fs::read_to_string(folder.ok()?.path().join("information")).ok()?;
    let field = |name| {
        let value = information.lines().find_map(|line| line.strip_prefix(name));
        value.map(|value: &str| value.trim().to_owned())
    };
    Some(Gpu {
        index: 0,
        // It has question marks while the GPU is not in use.
        uuid: field("GPU UUID:").filter(|uuid| !uuid.contains('?'))?,
        name: field("Model:")?,
        is_partitioned: false,
    })
}

impl Forecast {
    pub fn make(choice: Choice, devices: usize) -> Option<Self> {
        let kind = choice
            .kind_on(1, devices)
            .filter(|_| !Host::is_narrowed())?;
        Some(Self {
            kind,
            devices,
            gpus: [sole_gpu()?],
        })
    }

    pub fn create_stage(&self) -> Result<Stage, Unavailable> {
        Stage::create(self.kind.layout(self.devices).folded)
    }

    pub fn is_busy(&self) -> bool {
        lock::is_busy(&self.gpus[0].uuid)
    }

    pub fn environment<'a>(&'a self, stage: &'a Stage) -> Environment<'a> {
        Environment {
            kind: self.kind,
            devices: self.devices,
            gpus: &self.gpus,
            stage,
            runtime: None,
        }
    }

    pub fn came_true(&self, selection: &Selection) -> bool {
        matches!(selection, Selection::Gpus { kind, gpus, .. } if *kind == self.kind && *gpus == self.gpus)
    }
}
