//! Lets one process at a time change the snapshots. The lock is on the folder itself, so it leaves no file.

use std::{
    fs::File,
    io::{self, ErrorKind},
    path::Path,
};

use super::SNAPSHOTS;

/// Held until it is dropped.
pub struct Lock(Option<File>);

impl Lock {
    /// Waits for its turn. Nothing is locked if the folder does not exist, or its file system has no locks.
    pub fn take(root: &Path) -> io::Result<Self> {
        let locked = File::open(root.join(SNAPSHOTS)).and_then(|it| it.lock().map(|()| it));
        match locked {
            Ok(folder) => Ok(Self(Some(folder))),
            Err(error) if error.kind() == ErrorKind::Interrupted => Self::take(root),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unsupported)
                    || error.raw_os_error() == Some(libc::ENOLCK) =>
            {
                Ok(Self(None))
            }
            Err(error) => Err(error),
        }
    }
}

impl Drop for Lock {
    /// Closing the folder is not enough, if another thread has forked a child that shares it.
    fn drop(&mut self) {
        let _ = self.0.as_ref().map(File::unlock);
    }
}
