//! Python's frames, read without the GIL: waiting for it inside an allocator could deadlock.

use std::{
    ffi::{CStr, c_char, c_int},
    fs::File,
    io::{Read, Seek},
    os::fd::{AsRawFd, FromRawFd},
};

use crate::{plumbing::loader, wire::Frame};

const DEPTH: usize = 100;
const LONGEST_TEXT: isize = 500;
const CLOSE_ON_EXEC: u32 = 1;

unsafe extern "C" {
    fn memfd_create(name: *const c_char, flags: u32) -> c_int;
}

type Pointer = usize;

fn symbol(name: &CStr) -> Option<usize> {
    loader::symbol(loader::RTLD_DEFAULT, name)
}

/// `F` must be the function's signature.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: function pointers have the size of an address.
    symbol(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}

enum Reader {
    /// The function behind `faulthandler`, which is exported up to 3.12 and again from 3.15.
    Dump(unsafe extern "C" fn(c_int, Pointer)),
    Walk(Walker),
}

pub struct Interpreter {
    is_initialized: extern "C" fn() -> c_int,
    this_thread: extern "C" fn() -> Pointer,
    main_interpreter: extern "C" fn() -> Pointer,
    newest_thread: unsafe extern "C" fn(Pointer) -> Pointer,
    older_thread: unsafe extern "C" fn(Pointer) -> Pointer,
    reader: Reader,
}

impl Interpreter {
    pub fn find() -> Option<Self> {
        // SAFETY: each signature is the one in CPython's headers.
        unsafe {
            let is_initialized = function(c"Py_IsInitialized")?;
            let dump =
                function(c"PyUnstable_DumpTraceback").or_else(|| function(c"_Py_DumpTraceback"));
            Some(Self {
                is_initialized,
                this_thread: function(c"PyGILState_GetThisThreadState")?,
                main_interpreter: function(c"PyInterpreterState_Main")?,
                newest_thread: function(c"PyInterpreterState_ThreadHead")?,
                older_thread: function(c"PyThreadState_Next")?,
                reader: dump
                    .map(Reader::Dump)
                    .or_else(|| Walker::find().map(Reader::Walk))?,
            })
        }
    }

    pub fn is_running(&self) -> bool {
        (self.is_initialized)() != 0
    }

    pub fn own_frames(&self) -> Vec<Frame> {
        // SAFETY: this thread's frames cannot change while it is in here.
        unsafe { self.frames((self.this_thread)()) }
    }

    /// The main thread may be running, so this may read freed memory.
    pub unsafe fn main_frames(&self) -> Vec<Frame> {
        // SAFETY: these only follow pointers, and the caller accepts that they may be stale.
        unsafe {
            let newest = (self.newest_thread)((self.main_interpreter)());
            let threads = std::iter::successors(Some(newest), |&thread| {
                (thread != 0).then(|| (self.older_thread)(thread))
            });
            self.frames(
                threads
                    .take_while(|&thread| thread != 0)
                    .last()
                    .unwrap_or(0),
            )
        }
    }

    unsafe fn frames(&self, thread: Pointer) -> Vec<Frame> {
        // SAFETY: the caller vouches for the thread state.
        unsafe {
            match &self.reader {
                _ if thread == 0 => Vec::new(),
                Reader::Dump(dump) => dumped(*dump, thread)
                    .unwrap_or_default()
                    .lines()
                    .filter_map(parse_frame)
                    .collect(),
                Reader::Walk(walker) => walker.frames(thread),
            }
        }
    }
}

unsafe fn dumped(dump: unsafe extern "C" fn(c_int, Pointer), thread: Pointer) -> Option<String> {
    // SAFETY: the descriptor is new and ours, and the caller vouches for the thread state.
    let mut file = unsafe {
        let descriptor = memfd_create(c"vramgate".as_ptr(), CLOSE_ON_EXEC);
        let file = (descriptor >= 0).then(|| File::from_raw_fd(descriptor))?;
        dump(file.as_raw_fd(), thread);
        file
    };
    let mut text = String::new();
    file.rewind()
        .and_then(|()| file.read_to_string(&mut text))
        .ok()
        .map(|_| text)
}

/// Reads `  File "train.py", line 3 in main`.
fn parse_frame(line: &str) -> Option<Frame> {
    let (file, rest) = line.strip_prefix("  File \"")?.rsplit_once("\", line ")?;
    let (line, function) = rest.split_once(" in ")?;
    Some(Frame::Source {
        file: unescape(file),
        line: line.parse().unwrap_or(0),
        function: unescape(function),
    })
}

/// The dump writes what is not ASCII as `\xe9`, `\u4e2d` or `\U0001f600`.
fn unescape(text: &str) -> String {
    let mut pieces = text.split('\\');
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let escape = [('x', 2), ('u', 4), ('U', 8)]
            .into_iter()
            .find_map(|(letter, digits)| {
                let (code, rest) = piece.strip_prefix(letter)?.split_at_checked(digits)?;
                Some((char::from_u32(u32::from_str_radix(code, 16).ok()?)?, rest))
            });
        let (character, rest) = escape.unwrap_or(('\\', piece));
        result.push(character);
        result.push_str(rest);
    }
    result
}

/// For 3.13 and 3.14, which publish the offsets of their fields for debuggers.
struct Walker {
    current_frame: usize,
    previous: usize,
    code: usize,
    owner: usize,
    file: usize,
    name: usize,
    line: unsafe extern "C" fn(Pointer) -> c_int,
    length: unsafe extern "C" fn(Pointer) -> isize,
    character: unsafe extern "C" fn(Pointer, isize) -> u32,
}

/// Frames with this owner or a higher one belong to the interpreter, and have no code.
const FIRST_INTERNAL_OWNER: u8 = 3;
/// 3.14 keeps flags in a reference's lowest bits.
const TAG_BITS: usize = 3;

unsafe fn read<T: Copy>(base: Pointer, offset: usize) -> T {
    // SAFETY: the caller names a field of that type.
    unsafe { *((base + offset) as *const T) }
}

impl Walker {
    fn find() -> Option<Self> {
        let table = symbol(c"_PyRuntime")?;
        // SAFETY: `_PyRuntime` starts with `_Py_DebugOffsets` if it starts with this cookie, and
        // that table's layout is fixed within a minor version. The signatures are CPython's.
        unsafe {
            let positions = match (&read::<[u8; 8]>(table, 0), read::<u64>(table, 8) >> 16) {
                (b"xdebugpy", 0x030d) => [184, 232, 240, 264, 280, 288],
                (b"xdebugpy", 0x030e) => [208, 256, 264, 288, 320, 328],
                _ => return None,
            };
            let [current_frame, previous, code, owner, file, name] =
                positions.map(|position| read(table, position));
            Some(Self {
                current_frame,
                previous,
                code,
                owner,
                file,
                name,
                line: function(c"PyUnstable_InterpreterFrame_GetLine")?,
                length: function(c"PyUnicode_GetLength")?,
                character: function(c"PyUnicode_ReadChar")?,
            })
        }
    }

    unsafe fn frames(&self, thread: Pointer) -> Vec<Frame> {
        let mut frames = Vec::new();
        // SAFETY: the offsets are the interpreter's own, the functions only read, and the caller
        // vouches for the thread state.
        unsafe {
            let text = |string: Pointer| {
                let characters = (0..(self.length)(string).min(LONGEST_TEXT))
                    .map(|index| (self.character)(string, index));
                characters.filter_map(char::from_u32).collect()
            };
            let mut frame: Pointer = read(thread, self.current_frame);
            while frame != 0 && frames.len() < DEPTH {
                if read::<u8>(frame, self.owner) < FIRST_INTERNAL_OWNER {
                    let code = read::<Pointer>(frame, self.code) & !TAG_BITS;
                    let line = (self.line)(frame).max(0) as u32;
                    frames.push(Frame::Source {
                        file: text(read(code, self.file)),
                        line,
                        function: text(read(code, self.name)),
                    });
                }
                frame = read(frame, self.previous);
            }
        }
        frames
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dumped_frame_gets_its_characters_back() {
        let frame =
            parse_frame(r#"  File "donn\xe9es\u4e2d\dir/a", line 1.py", line 12 in <module>"#);
        let (file, function) = (
            r#"données中\dir/a", line 1.py"#.to_owned(),
            "<module>".to_owned(),
        );
        assert_eq!(
            frame,
            Some(Frame::Source {
                file,
                line: 12,
                function
            })
        );
        assert_eq!(parse_frame("Stack (most recent call first):"), None);
    }
}
