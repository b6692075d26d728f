//! The runner's side of a process's journal: the shared memory that it lies in.

#![allow(unsafe_code)]

use std::{io, ops::Deref, os::fd::OwnedFd, ptr};

use rustix::{
    fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create},
    mm::{MapFlags, ProtFlags, mmap, munmap},
};

use crate::native::wire::journal::Journal;

const BYTES: usize = size_of::<Journal>();

pub struct SharedJournal(*mut Journal);

impl SharedJournal {
    /// With the descriptor to hand to the process. Pages take memory only once they are written.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        let file = memfd_create(
            "vramgate-journal",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?;
        ftruncate(&file, BYTES as u64)?;
        // Were the file shortened, reading it would crash the runner.
        fcntl_add_seals(&file, SealFlags::SHRINK)?;
        // SAFETY: the kernel chooses a free address, and the file has that size for good.
        let address = unsafe {
            mmap(
                ptr::null_mut(),
                BYTES,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::SHARED,
                &file,
                0,
            )?
        };
        Ok((Self(address.cast()), file))
    }
}

impl Deref for SharedJournal {
    type Target = Journal;

    fn deref(&self) -> &Journal {
        // SAFETY: it is mapped until `drop`, and holds only atomic integers.
        unsafe { &*self.0 }
    }
}

impl Drop for SharedJournal {
    fn drop(&mut self) {
        // SAFETY: no reference to it outlives `self`.
        let _ = unsafe { munmap(self.0.cast(), BYTES) };
    }
}
