//! Lets one scenario at a time use a GPU, across processes, so that none starves another of memory.

use std::{
    env,
    fs::{File, TryLockError},
    io,
    path::PathBuf,
};

use super::Unavailable;

pub struct GpuLock {
    _files: Vec<File>,
}

fn path(uuid: &str) -> PathBuf {
    env::temp_dir().join(format!("vramgate-{uuid}.lock"))
}

fn try_lock(uuid: &str) -> io::Result<Option<File>> {
    let path = path(uuid);
    // Another user's file can be read but not written, and reading is enough to lock it.
    let file = File::create_new(&path).or_else(|_| File::open(&path))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

impl GpuLock {
    /// Takes all or none, so that two runs cannot each hold what the other waits for.
    pub(super) fn try_take<'a>(
        uuids: impl Iterator<Item = &'a str>,
    ) -> Result<Option<Self>, Unavailable> {
        let lock = |uuid| {
            try_lock(uuid).map_err(|error| {
                Unavailable::new(
                    format!("cannot lock {}: {error}", path(uuid).display()),
                    "set TMPDIR to a folder that you can write to",
                )
            })
        };
        Ok(uuids
            .map(lock)
            .collect::<Result<Option<_>, _>>()?
            .map(|files| Self { _files: files }))
    }
}

pub fn is_busy(uuid: &str) -> bool {
    matches!(try_lock(uuid), Ok(None))
}
