//! Starts the machine's NVML, which every run has to wait for.

#![allow(unsafe_code)]

use libloading::Library;
use nvml_wrapper::{Nvml, error::NvmlError};
use procfs::process::{MMapPath, MemoryMap, Process};
use rustix::mm::{Advice, madvise};

const LIBRARY: &str = "libnvidia-ml.so";

pub fn start() -> Result<Nvml, NvmlError> {
    // SAFETY: `Nvml::init` loads this same library.
    let _loaded = unsafe { Library::new(format!("{LIBRARY}.1")) };
    // It begins by clearing 13 MiB of variables. In small pages, that is a quarter of its start.
    if let Some(MemoryMap {
        address: (from, to),
        ..
    }) = variables()
    {
        // SAFETY: this advice changes no contents.
        let _ = unsafe { madvise(from as _, (to - from) as usize, Advice::LinuxHugepage) };
    }
    Nvml::init()
}

/// The loader puts the variables that start as zero right after the library's file.
fn variables() -> Option<MemoryMap> {
    let is_library = |map: &MemoryMap| matches!(&map.pathname, MMapPath::Path(path) if path.to_string_lossy().contains(LIBRARY));
    let maps = Process::myself().ok()?.maps().ok()?.0;
    let next = maps.get(maps.iter().rposition(is_library)? + 1)?;
    (next.pathname == MMapPath::Anonymous).then(|| next.clone())
}
