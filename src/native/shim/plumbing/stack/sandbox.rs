//! Two ways to read memory that another thread may be freeing, without risk to the program.

use std::{cell::Cell, ffi::c_int};

const STACK_BYTES: usize = 128 << 10;
const SHARE_MEMORY: c_int = 0x100;
const SUSPEND_PARENT: c_int = 0x4000;
/// The child sends no SIGCHLD, so only a wait with this flag can see it.
const WAIT_FOR_CLONE: c_int = 0x8000_0000_u32 as c_int;
const SET_MASK: c_int = 2;
/// SIGBUS, SIGSEGV and SIGALRM.
const ENDING_SIGNALS: [c_int; 3] = [7, 11, 14];

type Work<'a> = &'a mut dyn FnMut();
type SignalSet = [u64; 16];

#[allow(improper_ctypes, reason = "`clone` only hands the work on")]
unsafe extern "C" {
    fn clone(
        start: extern "C" fn(&mut Work) -> c_int,
        stack: *mut u128,
        flags: c_int,
        work: &mut Work,
        ...
    ) -> c_int;
    fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int;
    fn signal(number: c_int, handler: extern "C" fn(c_int) -> !) -> usize;
    fn process_vm_readv(
        pid: u32,
        into: &[usize; 2],
        one: usize,
        from: &[usize; 2],
        one_too: usize,
        flags: usize,
    ) -> isize;
    safe fn pthread_sigmask(how: c_int, set: &SignalSet, before: Option<&mut SignalSet>) -> c_int;
    safe fn _Exit(code: c_int) -> !;
    safe fn alarm(seconds: u32) -> u32;
}

extern "C" fn start(work: &mut Work) -> c_int {
    let mut blocked = [u64::MAX; 16];
    for number in ENDING_SIGNALS {
        // SAFETY: the child has handlers of its own, and `_Exit` is safe in one.
        unsafe { signal(number, _Exit) };
        blocked[0] &= !(1 << (number - 1));
    }
    pthread_sigmask(SET_MASK, &blocked, None);
    alarm(2);
    work();
    0
}

/// Has `work` done by a short-lived process that shares our memory, as after `vfork`, while this
/// thread waits. If it faults or loops, only that process ends. It may end at any point, so `work`
/// must take no lock, and so must not allocate.
pub fn survive(mut work: impl FnMut()) {
    let mut work: Work = &mut work;
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
    // A signal to the whole process group must not run the program's handler in the child too.
    let mut mask = [0; 16];
    pthread_sigmask(SET_MASK, &[u64::MAX; 16], Some(&mut mask));
    // SAFETY: the child has a stack of its own, and borrows this thread's thread-local storage
    // only while this thread is suspended.
    unsafe {
        let child = clone(
            start,
            stack.as_mut_ptr().add(stack.capacity()),
            SHARE_MEMORY | SUSPEND_PARENT,
            &mut work,
        );
        if child > 0 {
            waitpid(child, std::ptr::null_mut(), WAIT_FOR_CLONE);
        }
    }
    pthread_sigmask(SET_MASK, &mask, None);
}

const BLOCK_WORDS: usize = 32;

/// Has the kernel read for us, which gives an error in place of a fault. Each read is a system
/// call, so it fetches an aligned block, in which a frame's other fields usually lie too.
#[derive(Default)]
pub struct CarefulReader(Cell<Option<(usize, [usize; BLOCK_WORDS])>>);

impl CarefulReader {
    #[cold]
    pub fn read(&self, address: usize) -> Option<usize> {
        const BYTES: usize = BLOCK_WORDS * size_of::<usize>();
        let start = address - address % BYTES;
        let words = match self.0.get() {
            Some((known, words)) if known == start => words,
            _ => {
                let mut words = [0; BLOCK_WORDS];
                let (into, from) = ([words.as_mut_ptr() as usize, BYTES], [start, BYTES]);
                // SAFETY: `into` describes `words`, and the kernel checks `from`.
                let copied = unsafe { process_vm_readv(std::process::id(), &into, 1, &from, 1, 0) };
                (copied == BYTES as isize).then_some(words)?
            }
        };
        self.0.set(Some((start, words)));
        Some(words[address % BYTES / size_of::<usize>()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_ends_only_the_work_even_if_the_thread_blocks_signals() {
        pthread_sigmask(SET_MASK, &[u64::MAX; 16], None);
        let steps = Cell::new(0);
        survive(|| {
            steps.set(1);
            // SAFETY: it is not; the fault is what is tested.
            steps.set(unsafe { (std::hint::black_box(8) as *const usize).read_volatile() });
        });
        assert_eq!(steps.get(), 1);
    }

    #[test]
    fn a_careful_read_of_unmapped_memory_is_an_error() {
        let (words, reader) = (std::hint::black_box([5_usize, 6]), CarefulReader::default());
        let at = words.as_ptr() as usize;
        assert_eq!(
            [at, at + 8, 8].map(|at| reader.read(at)),
            [Some(5), Some(6), None]
        );
    }
}
