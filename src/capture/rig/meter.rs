//! Reads what NVML charges each process.

use std::collections::HashMap;

use nvml_wrapper::{Device, error::NvmlError};

use super::{
    Unavailable,
    host::{Gpu, Machine},
    nvml::processes,
};
use crate::model::Reading;

pub struct Meter<'a> {
    ours: Vec<Device<'a>>,
    others: Vec<Device<'a>>,
}

/// The processes on the rig's GPUs at one moment.
#[derive(Default)]
pub struct Listing {
    gpus: usize,
    readings: HashMap<u32, Reading>,
    /// The bytes on all GPUs, by the id that NVML gave.
    entries: HashMap<u32, u64>,
    pub is_renamed: bool,
}

impl Listing {
    /// Zero for a process that is not listed, or is listed without its bytes. The ledger detects
    /// when such a zero cannot be true.
    pub fn reading(&self, pid: u32) -> Reading {
        self.readings
            .get(&pid)
            .cloned()
            .unwrap_or_else(|| vec![0; self.gpus])
    }

    #[cfg(test)]
    pub fn of(entries: &[(u32, u64)]) -> Self {
        let readings = entries
            .iter()
            .map(|&(id, bytes)| (id, vec![bytes]))
            .collect();
        Self {
            gpus: 1,
            readings,
            entries: entries.iter().copied().collect(),
            is_renamed: false,
        }
    }

    pub fn entry(&self, id: u32) -> u64 {
        self.entries.get(&id).copied().unwrap_or(0)
    }

    pub fn entries(&self) -> impl Iterator<Item = (u32, u64)> {
        self.entries.iter().map(|(id, bytes)| (*id, *bytes))
    }

    /// Re-keys the readings from NVML's ids to the pids that `owner` gives. `entries` keeps NVML's
    /// ids.
    pub fn rename(&mut self, owner: impl Fn(u32) -> u32) {
        self.is_renamed = true;
        for (id, reading) in std::mem::take(&mut self.readings) {
            let sums = self
                .readings
                .entry(owner(id))
                .or_insert_with(|| vec![0; self.gpus]);
            sums.iter_mut()
                .zip(reading)
                .for_each(|(sum, bytes)| *sum += bytes);
        }
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.readings.keys().copied()
    }
}

impl<'a> Meter<'a> {
    pub(super) fn new(machine: &'a Machine, gpus: &[Gpu]) -> Result<Self, Unavailable> {
        let device = |index| machine.nvml.device_by_index(index);
        let others = (0..machine.nvml.device_count()?)
            .filter(|&index| gpus.iter().all(|gpu| gpu.index != index));
        Ok(Self {
            ours: gpus
                .iter()
                .map(|gpu| device(gpu.index))
                .collect::<Result<_, _>>()?,
            others: others.filter_map(|index| device(index).ok()).collect(),
        })
    }

    pub fn empty(&self) -> Listing {
        Listing {
            gpus: self.ours.len(),
            ..Listing::default()
        }
    }

    pub fn read(&self) -> Result<Listing, NvmlError> {
        let mut listing = self.empty();
        for (gpu, device) in self.ours.iter().enumerate() {
            for (pid, bytes) in processes(device)? {
                *listing.entries.entry(pid).or_default() += bytes;
                listing
                    .readings
                    .entry(pid)
                    .or_insert_with(|| vec![0; listing.gpus])[gpu] += bytes;
            }
        }
        Ok(listing)
    }

    /// The used and the free bytes of one of the rig's GPUs.
    pub fn occupancy(&self, gpu: usize) -> Option<(u64, u64)> {
        let memory = self.ours.get(gpu)?.memory_info().ok()?;
        Some((memory.used, memory.free))
    }

    /// The processes on the machine's other GPUs, which a child without the shim may well use.
    pub fn elsewhere(&self) -> Vec<u32> {
        self.others
            .iter()
            .flat_map(processes)
            .flatten()
            .map(|(pid, _)| pid)
            .collect()
    }
}
