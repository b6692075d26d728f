//! The handshake, which tells the runner that this process is observed, and fetches its journal.
//!
//! It allocates nothing, because it also runs in the child of a fork.

use std::{
    ffi::c_int,
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    path::Path,
    ptr,
    sync::atomic::{AtomicPtr, Ordering},
};

use super::{
    cancellation,
    pages::{READ, WRITE, mmap},
};
use crate::wire::{ANSWER, Connection, Message, journal::Journal};

const CLOSE_ON_EXEC: c_int = 0x4000_0000;
const SHARED: c_int = 1;

/// `cmsghdr`, followed by one descriptor.
#[repr(C)]
#[derive(Default)]
struct Attachment {
    length: usize,
    level_and_kind: [c_int; 2],
    descriptor: c_int,
}

/// `msghdr`.
#[repr(C)]
struct Envelope<'a> {
    address: [usize; 2],
    /// One `iovec`.
    buffers: &'a [usize; 2],
    buffer_count: usize,
    attachment: &'a mut Attachment,
    attachment_bytes: usize,
    flags: c_int,
}

unsafe extern "C" {
    fn recvmsg(socket: c_int, envelope: &mut Envelope, flags: c_int) -> isize;
}

/// Null after a failed handshake. Journals are never unmapped.
static OWN_JOURNAL: AtomicPtr<Journal> = AtomicPtr::new(ptr::null_mut());
/// After a failed handshake it is still the parent's.
static ANY_JOURNAL: AtomicPtr<Journal> = AtomicPtr::new(ptr::null_mut());

pub fn greet(socket: &Path, hello: &Message) {
    let _postponed = cancellation::postpone();
    let journal = fetch_journal(socket, hello).ok();
    journal.inspect(|&journal| ANY_JOURNAL.store(journal, Ordering::Release));
    OWN_JOURNAL.store(journal.unwrap_or_default(), Ordering::Release);
}

fn fetch_journal(socket: &Path, hello: &Message) -> io::Result<*mut Journal> {
    let mut runner = Connection::open(socket)?;
    runner.write(hello)?;
    let (mut answer, mut attachment) = ([0_u8; ANSWER.len()], Attachment::default());
    let mut envelope = Envelope {
        address: [0; 2],
        buffers: &[answer.as_mut_ptr() as usize, answer.len()],
        buffer_count: 1,
        attachment: &mut attachment,
        attachment_bytes: size_of::<Attachment>(),
        flags: 0,
    };
    // SAFETY: the envelope points to buffers of the sizes that it states.
    while unsafe { recvmsg(runner.0.as_raw_fd(), &mut envelope, CLOSE_ON_EXEC) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    if attachment.length == 0 {
        return Err(io::ErrorKind::NotFound.into());
    }
    // SAFETY: the kernel has just given us the descriptor, and the runner made its file this size.
    let address = unsafe {
        let file = OwnedFd::from_raw_fd(attachment.descriptor);
        mmap(
            0,
            size_of::<Journal>(),
            READ | WRITE,
            SHARED,
            file.as_raw_fd(),
            0,
        )
    };
    match address {
        -1 => Err(io::ErrorKind::OutOfMemory.into()),
        address => Ok(address as *mut Journal),
    }
}

#[inline]
fn journal_at(pointer: &AtomicPtr<Journal>) -> Option<&'static Journal> {
    // SAFETY: the pointer is null, or to a journal that stays mapped.
    unsafe { pointer.load(Ordering::Acquire).as_ref() }
}

#[inline]
pub fn own_journal() -> Option<&'static Journal> {
    journal_at(&OWN_JOURNAL)
}

/// Makes the run inconclusive. A parent's journal serves as well as our own for that.
#[cold]
pub fn note_loss() {
    journal_at(&ANY_JOURNAL).inspect(|journal| journal.note_loss());
}
