//! Python's frames, read without the GIL: waiting for it inside an allocator could deadlock.

use std::{
    ffi::{CStr, c_char, c_int},
    hash::Hasher,
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{
    dump,
    frames::{Pointer, RawFrame, Walker, function, read, symbol},
    sandbox,
};
use crate::wire::{Frame, hash::QuickHasher};

const TEXT_BYTES: usize = 96 << 10;
/// A thread's first frames lie in a block of 16 KiB, which Python frees only with the thread.
const FIRST_FRAMES_BYTES: usize = (16 << 10) - 64;
/// The part of the main thread's C stack that we read directly. Its pages are never unmapped.
const C_STACK_BYTES: usize = 2 << 20;
const THREAD_STATE_BYTES: usize = 256;

enum Reader {
    Walk(Walker),
    Dump(unsafe extern "C" fn(c_int, Pointer)),
}

pub struct Interpreter {
    is_initialized: extern "C" fn() -> c_int,
    this_thread: extern "C" fn() -> Pointer,
    reader: Reader,
    main_thread: Pointer,
    /// The thread that helper threads are taken to work for.
    waiting_thread: AtomicUsize,
    /// The main thread's outermost frame. 0 until it has been seen.
    first_frame: AtomicUsize,
    c_stack: Range<Pointer>,
}

/// The oldest thread, which is the last in the interpreter's list.
fn find_main_thread() -> Option<Pointer> {
    type Step = unsafe extern "C" fn(Pointer) -> Pointer;
    // SAFETY: the signatures are CPython's. The list may change meanwhile, hence the sandbox.
    unsafe {
        let interpreter = function::<extern "C" fn() -> Pointer>(c"PyInterpreterState_Main")?;
        let (newest, older) = (
            function::<Step>(c"PyInterpreterState_ThreadHead")?,
            function::<Step>(c"PyThreadState_Next")?,
        );
        let mut oldest = 0;
        sandbox::survive(|| {
            let mut thread = newest(interpreter());
            while thread != 0 {
                (oldest, thread) = (thread, older(thread));
            }
        });
        Some(oldest)
    }
}

impl Interpreter {
    pub fn find() -> Option<Self> {
        // SAFETY: each signature is the one in CPython's headers, and the version is a C string.
        unsafe {
            let is_initialized = function(c"Py_IsInitialized")?;
            let version = CStr::from_ptr(function::<extern "C" fn() -> *const c_char>(
                c"Py_GetVersion",
            )?());
            let minor = version
                .to_str()
                .ok()?
                .strip_prefix("3.")?
                .split('.')
                .next()?
                .parse()
                .ok()?;
            let dump =
                || function(c"PyUnstable_DumpTraceback").or_else(|| function(c"_Py_DumpTraceback"));
            let main_thread = find_main_thread()?;
            let stack_end = symbol(c"__libc_stack_end").map_or(0, |variable| read(variable));
            Some(Self {
                is_initialized,
                this_thread: function(c"PyGILState_GetThisThreadState")?,
                reader: Walker::find(minor)
                    .map(Reader::Walk)
                    .or_else(|| dump().map(Reader::Dump))?,
                main_thread,
                waiting_thread: main_thread.into(),
                first_frame: 0.into(),
                c_stack: stack_end.saturating_sub(C_STACK_BYTES)..stack_end,
            })
        }
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        (self.is_initialized)() != 0
    }

    #[inline]
    pub fn this_thread(&self) -> Pointer {
        (self.this_thread)()
    }

    #[inline]
    pub fn is_main(&self, thread: Pointer) -> bool {
        thread == self.main_thread
    }

    pub fn note_backward_caller(&self) {
        self.waiting_thread.store(self.this_thread(), Relaxed);
    }

    /// Takes the main thread for the waiting one again. False if it already was.
    pub fn forget_backward_caller(&self) -> bool {
        self.waiting_thread.swap(self.main_thread, Relaxed) != self.main_thread
    }

    pub fn own_frames(&self) -> Vec<Frame> {
        // SAFETY: this thread's frames cannot change while it is in here.
        unsafe { self.frames(self.this_thread(), |work| work()) }
    }

    pub fn waiting_frames(&self) -> Vec<Frame> {
        // SAFETY: that thread may be running, but the sandbox contains a read of freed memory.
        unsafe {
            self.frames(self.waiting_thread.load(Relaxed), |work| {
                sandbox::survive(work)
            })
        }
    }

    /// `run` is given the part that reads the thread's memory, which allocates nothing.
    unsafe fn frames(&self, thread: Pointer, run: impl FnOnce(&mut dyn FnMut())) -> Vec<Frame> {
        // SAFETY: the caller vouches for the thread, or contains the fault.
        unsafe {
            match &self.reader {
                _ if thread == 0 => Vec::new(),
                Reader::Dump(dump) => dump::frames(|file| run(&mut || dump(file, thread))),
                Reader::Walk(walker) => {
                    let mut text = String::with_capacity(TEXT_BYTES);
                    run(&mut || {
                        _ = walker.walk(
                            thread,
                            |at| Some(read(at)),
                            |frame| walker.describe(frame, &mut text),
                        )
                    });
                    parse(&text)
                }
            }
        }
    }

    /// Returns how many frames there are, or `None` if this version's cannot be walked. `thread`
    /// must be the calling one.
    #[inline]
    pub unsafe fn hash_own_frames(
        &self,
        thread: Pointer,
        hasher: &mut QuickHasher,
    ) -> Option<usize> {
        let Reader::Walk(walker) = &self.reader else {
            return None;
        };
        let mut depth = 0;
        // SAFETY: this thread's frames cannot change while it is in here.
        unsafe {
            walker.walk(
                thread,
                |at| Some(read(at)),
                |frame| {
                    // A module's code is freed after its import, and another's may get its address.
                    hasher.write_usize(frame.position() ^ walker.file_of(frame).rotate_left(16));
                    depth += 1;
                },
            )
        };
        Some(depth)
    }

    /// The waiting thread may be running, and free a frame at any moment. So this reads directly
    /// only what is never unmapped, and has the kernel read the rest.
    #[inline]
    pub fn hash_waiting_frames(&self, hasher: &mut QuickHasher) -> usize {
        let Reader::Walk(walker) = &self.reader else {
            return 0;
        };
        let (thread, first_frame) = (
            self.waiting_thread.load(Relaxed),
            self.first_frame.load(Relaxed),
        );
        let lasting = |at: Pointer| {
            first_frame != 0 && (first_frame..first_frame + FIRST_FRAMES_BYTES).contains(&at)
                || self.c_stack.contains(&at)
                || (self.main_thread..self.main_thread + THREAD_STATE_BYTES).contains(&at)
        };
        let careful = sandbox::CarefulReader::default();
        let read = |at: Pointer| match at.is_multiple_of(8) && lasting(at) {
            // SAFETY: these ranges stay mapped for as long as Python runs.
            true => Some(unsafe { read(at) }),
            false => careful.read(at),
        };
        let (mut depth, mut outermost) = (0, None::<RawFrame>);
        walker.walk(thread, read, |frame| {
            hasher.write_usize(frame.position());
            (depth, outermost) = (depth + 1, Some(frame));
        });
        // The block is mapped by itself, and its first frame follows a short header.
        let is_first = |frame: &RawFrame| frame.is_on_frame_stack && frame.address % 4096 == 32;
        if first_frame == 0
            && thread == self.main_thread
            && let Some(frame) = outermost.filter(is_first)
        {
            self.first_frame.store(frame.address, Relaxed);
        }
        depth
    }
}

fn parse(text: &str) -> Vec<Frame> {
    let fields = Vec::from_iter(text.split_terminator('\0'));
    let frame = |[line, file, function]: &[&str; 3]| {
        // 3.13 puts a frame of its own, named so, around some calls of `__init__`.
        (*file != "__init__").then(|| Frame::Source {
            file: file.to_string(),
            line: line.parse().unwrap_or(0),
            function: function.to_string(),
        })
    };
    fields.as_chunks().0.iter().filter_map(frame).collect()
}
