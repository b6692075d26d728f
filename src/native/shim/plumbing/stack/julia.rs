//! Julia's stacks, whose compiled and interpreted frames are in no binary.
//!
//! Julia can print a task's stack for a debugger, without running Julia code or its collector. It
//! prints to standard error, so its `write` is redirected to keep that text.

use std::{
    cell::{Cell, RefCell},
    ffi::{CStr, c_char, c_int},
    hash::{Hash, Hasher},
    path::Path,
    ptr, slice,
};

use super::native;
use crate::{
    plumbing::{
        imports::Library,
        loader::{self, RTLD_DEFAULT},
        modules,
    },
    wire::{
        Frame,
        hash::{QuickHasher, QuickMap},
    },
};

const STANDARD_ERROR: c_int = 2;
/// Printing takes milliseconds. The interpreter has the same native frames at every line, so a stack
/// is trusted to be a loop's only once it has printed the same text this many times in a row.
const PRINTS_OF_ONE_STACK: u32 = 16;
const MOST_REMEMBERED: usize = 1024;

unsafe extern "C" {
    fn write(descriptor: c_int, text: *const u8, length: usize) -> isize;
}

thread_local! {
    /// Where this thread's text goes while it prints its stack. Otherwise null.
    static TEXT: Cell<*mut Vec<u8>> = const { Cell::new(ptr::null_mut()) };
    static PRINTED: RefCell<QuickMap<u64, Printed>> = RefCell::default();
}

#[derive(Default)]
struct Printed {
    times_in_a_row: u32,
    frames: Vec<Frame>,
    fingerprint: u64,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = QuickHasher::default();
    value.hash(&mut hasher);
    hasher.finish()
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
    /// The addresses of the file and the line of the top-level statement that is running.
    top_file: usize,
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
                top_file: find(c"jl_filename")?,
                top_line: find(c"jl_lineno")?,
            };
            Library::of(handle).redirect(keep_text).then_some(julia)
        }
    }

    fn top_level(&self) -> (&CStr, u32) {
        // SAFETY: these are Julia's variables, and the name is a symbol's, which is never freed.
        unsafe {
            let file = (self.top_file as *const *const c_char).read_volatile();
            let file = if file.is_null() {
                c""
            } else {
                CStr::from_ptr(file)
            };
            (file, (self.top_line as *const u32).read_volatile())
        }
    }

    /// `None` on a thread that is not Julia's.
    fn with_stack<T>(&self, read: fn(&Printed) -> T) -> Option<T> {
        let recall = |printed: &RefCell<QuickMap<u64, Printed>>| {
            let mut printed = printed.borrow_mut();
            if printed.len() > MOST_REMEMBERED {
                printed.clear();
            }
            let stack = printed
                .entry(hash((native::fingerprint(), self.top_level())))
                .or_default();
            if stack.times_in_a_row < PRINTS_OF_ONE_STACK {
                let frames = self.print();
                *stack = Printed {
                    times_in_a_row: if frames == stack.frames {
                        stack.times_in_a_row + 1
                    } else {
                        1
                    },
                    fingerprint: hash(&frames),
                    frames,
                };
            }
            (!stack.frames.is_empty()).then(|| read(stack))
        };
        ((self.thread_state)() != 0).then(|| PRINTED.try_with(recall).ok()?)?
    }

    pub fn fingerprint(&self) -> Option<u64> {
        self.with_stack(|stack| stack.fingerprint)
    }

    pub fn frames(&self) -> Option<Vec<Frame>> {
        self.with_stack(|stack| stack.frames.clone())
    }

    fn print(&self) -> Vec<Frame> {
        let mut text = Vec::new();
        TEXT.set(&raw mut text);
        (self.print_stack)((self.current_task)());
        TEXT.set(ptr::null_mut());
        let mut frames = Vec::from_iter(String::from_utf8_lossy(&text).lines().filter_map(frame));
        // A `using` statement has no frame, but is what runs a package's `__init__`.
        let is_loader = |frame: &Frame| matches!(frame, Frame::Source { function, .. } if function == "run_module_init");
        if let Some(loader) = frames.iter().position(is_loader) {
            let (file, line) = self.top_level();
            let statement = frame(&format!(
                "top-level scope at {}:{line}",
                file.to_string_lossy()
            ));
            frames.splice(loader + 1..loader + 1, statement);
        }
        frames
    }
}

/// Reads `function at file.jl:12`. Frames in C, and those without a file, are left out.
fn frame(text: &str) -> Option<Frame> {
    let (function, place) = text.trim_end_matches(" [inlined]").split_once(" at ")?;
    let is_julia = |file: &str| {
        file.ends_with(".jl") || file.starts_with('/') && Path::new(file).extension().is_none()
    };
    let (file, line) = place.rsplit_once(':').filter(|(file, _)| is_julia(file))?;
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
