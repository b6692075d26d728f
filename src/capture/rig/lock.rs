//! Lets one scenario at a time use a GPU, across processes, so that none starves another of memory.
//! The jobs of `--jobs` share it.
//!
//! No figure depends on the lock. So if its file cannot be used, or another user has replaced it
//! with something else, the run goes ahead unlocked.

use std::{
    env,
    fs::{File, Permissions, TryLockError},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
};

use rustix::fs::OFlags;

pub struct GpuLock {
    _files: Vec<File>,
}

fn open(uuid: &str) -> Option<File> {
    let path = env::temp_dir().join(format!("vramgate-{uuid}.lock"));
    // Another user's file can be read but not written, and reading is enough to lock it.
    let readable = |file: &File| _ = file.set_permissions(Permissions::from_mode(0o444));
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let existing = |_| {
        File::options()
            .read(true)
            .custom_flags(flags.bits() as i32)
            .open(&path)
    };
    let file = File::create_new(&path)
        .inspect(readable)
        .or_else(existing)
        .ok()?;
    file.metadata().ok()?.is_file().then_some(file)
}

impl GpuLock {
    /// Takes all or none, so that two runs cannot each hold what the other waits for.
    pub(super) fn try_take<'a>(
        uuids: impl IntoIterator<Item = &'a str>,
        is_shared: bool,
    ) -> Option<Self> {
        let lock = |file: File| {
            let taken = if is_shared {
                file.try_lock_shared()
            } else {
                file.try_lock()
            };
            (!matches!(taken, Err(TryLockError::WouldBlock))).then_some(file)
        };
        let files = uuids
            .into_iter()
            .filter_map(open)
            .map(lock)
            .collect::<Option<_>>()?;
        Some(Self { _files: files })
    }
}

pub fn is_busy(uuid: &str) -> bool {
    GpuLock::try_take([uuid], false).is_none()
}
