//! Julia's stacks, whose compiled and interpreted frames are in no binary.
//!
//! Julia can print a task's stack for a debugger, without running Julia code or its collector. It
//! prints to standard error, so its `write` is redirected to keep that text.

use std::{
    cell::{Cell, RefCell},
    ffi::{CStr, c_int},
    ptr, slice,
};

use super::native;
use crate::{
    plumbing::{
        imports::Library,
        loader::{self, RTLD_DEFAULT},
        modules,
    },
    wire::{Frame, hash::QuickMap},
};

const STANDARD_ERROR: c_int = 2;
/// Printing takes milliseconds. Only a loop repeats one native stack this often, and from then on
/// its last text is used. Before that, the interpreter may be at another line each time.
const PRINTS_OF_ONE_STACK: u32 = 16;
const MOST_REMEMBERED: usize = 1024;

unsafe extern "C" {
    fn write(descriptor: c_int, text: *const u8, length: usize) -> isize;
}

thread_local! {
    /// Where this thread's text goes while it prints its stack. Otherwise null.
    static TEXT: Cell<*mut Vec<u8>> = const { Cell::new(ptr::null_mut()) };
    /// How often each stack has been printed, and its frames.
    static PRINTED: RefCell<QuickMap<u64, (u32, Vec<Frame>)>> = RefCell::default();
}

unsafe extern "C" fn julias_write(descriptor: c_int, text: *const u8, length: usize) -> isize {
    // SAFETY: the buffer outlives the printing, and the caller of `write` passes that many bytes.
    unsafe {
        match TEXT.get().as_mut().filter(|_| descriptor == STANDARD_ERROR) {
            Some(kept) => kept.extend(slice::from_raw_parts(text, length)),
            None => return write(descriptor, text, length),
        }
    }
    length as isize
}

pub struct Julia {
    /// 0 on a thread that is not Julia's.
    thread_state: extern "C" fn() -> usize,
    current_task: extern "C" fn() -> usize,
    print_stack: extern "C" fn(usize),
    /// The address of the line of the top-level statement that is running.
    top_line: usize,
}

impl Julia {
    pub fn find() -> Option<Self> {
        loader::symbol(RTLD_DEFAULT, c"jl_get_pgcstack")?;
        let mut name = None;
        modules::each(|module| {
            if modules::has_stem(&module.path(), "libjulia-internal") {
                name = Some(module.name().to_owned());
            }
        });
        let handle = loader::already_loaded(&name?)?;
        let find = |name: &CStr| loader::symbol(handle, name);
        let keep_text =
            |name: &CStr| (name == c"write").then_some(julias_write as *const () as usize);
        // SAFETY: the handle is never closed, and these are the signatures in Julia's headers.
        unsafe {
            let getter = |name| {
                Some(std::mem::transmute::<usize, extern "C" fn() -> usize>(
                    find(name)?,
                ))
            };
            let julia = Self {
                thread_state: getter(c"ijl_get_pgcstack")?,
                current_task: getter(c"ijl_get_current_task")?,
                print_stack: std::mem::transmute::<usize, extern "C" fn(usize)>(find(
                    c"jlbacktracet",
                )?),
                top_line: find(c"jl_lineno")?,
            };
            Library::of(handle).redirect(keep_text).then_some(julia)
        }
    }

    /// All interpreted statements have the same native frames, so the line is added.
    pub fn fingerprint(&self) -> u64 {
        // SAFETY: it is one of Julia's variables, which lasts as long as the process.
        let line = unsafe { (self.top_line as *const u32).read_volatile() };
        native::fingerprint() ^ u64::from(line) << 32
    }

    /// Empty on a thread that is not Julia's.
    pub fn frames(&self) -> Vec<Frame> {
        let fingerprint = self.fingerprint();
        let recall = |printed: &RefCell<QuickMap<u64, (u32, Vec<Frame>)>>| {
            let mut printed = printed.borrow_mut();
            if printed.len() > MOST_REMEMBERED {
                printed.clear();
            }
            let (prints, frames) = printed.entry(fingerprint).or_default();
            if *prints < PRINTS_OF_ONE_STACK {
                (*prints, *frames) = (*prints + 1, self.print());
            }
            frames.clone()
        };
        let frames = ((self.thread_state)() != 0).then(|| PRINTED.try_with(recall).ok());
        frames.flatten().unwrap_or_default()
    }

    fn print(&self) -> Vec<Frame> {
        let mut text = Vec::new();
        TEXT.set(&raw mut text);
        (self.print_stack)((self.current_task)());
        TEXT.set(ptr::null_mut());
        String::from_utf8_lossy(&text)
            .lines()
            .filter_map(frame)
            .collect()
    }
}

/// Reads `function at file.jl:12`. Frames in C are left out.
fn frame(text: &str) -> Option<Frame> {
    let (function, place) = text.trim_end_matches(" [inlined]").split_once(" at ")?;
    let (file, line) = place
        .rsplit_once(':')
        .filter(|(file, _)| file.ends_with(".jl"))?;
    // Only Julia's own files have no folder.
    let file = file
        .strip_prefix("./")
        .map_or(file.to_owned(), |base| format!("/share/julia/base/{base}"));
    Some(Frame::Source {
        file,
        line: line.parse().ok()?,
        function: function.to_owned(),
    })
}
