//! Stacks on their way to a report: cut down to what tells, and given names.

use std::{borrow::Cow, collections::HashMap, path::Path};

use addr2line::{Loader, Location};

use crate::{
    judge::Finding,
    recording::Site,
    wire::{Frame, NATIVE_THREAD},
};

const OWN_FRAMES: usize = 3;
const FOREIGN_FRAMES: usize = 4;

const SYSTEM_FOLDERS: [&str; 10] = [
    "/lib/",
    "/lib64/",
    "/usr/lib",
    "/usr/include/",
    "/usr/local/lib",
    "/usr/local/cuda",
    "/usr/local/nvidia/",
    "/rustc/",
    "<frozen ",
    NATIVE_THREAD,
];
const PACKAGE_FOLDERS: [&str; 7] = [
    "/site-packages/",
    "/torchinductor_",
    "/dist-packages/",
    "/lib/python3",
    "/registry/src/",
    "/.rustup/",
    "/sysdeps/",
];
/// For what is linked into the user's own binary.
const LIBRARY_FUNCTIONS: [&str; 9] = [
    "cudarc::",
    "cudart::",
    "libcudart",
    "__cuda",
    "std::",
    "core::",
    "alloc::",
    "__libc",
    "_start",
];

/// Whether a frame is the user's code, as far as names can tell.
pub fn is_own(frame: &Frame) -> bool {
    let Frame::Source { file, function, .. } = frame else {
        return false;
    };
    let is_python = file.ends_with(".py") || file.starts_with('<');
    let function = function.trim_start_matches('<');
    let is_cuda_api = function
        .strip_prefix("cuda")
        .is_some_and(|rest| rest.starts_with(char::is_uppercase));
    !(SYSTEM_FOLDERS.iter().any(|folder| file.starts_with(folder))
        || PACKAGE_FOLDERS.iter().any(|folder| file.contains(folder))
        || !is_python
            && (is_cuda_api
                || LIBRARY_FUNCTIONS
                    .iter()
                    .any(|prefix| function.starts_with(prefix))))
}

/// A library's function, whose presence in a stack says what the program was doing.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Landmark {
    /// Part of the file's path.
    pub file: &'static str,
    /// `None` for any.
    pub function: Option<&'static str>,
}

impl Landmark {
    pub fn is(&self, frame: &Frame) -> bool {
        matches!(frame, Frame::Source { file, function, .. }
            if file.contains(self.file) && self.function.is_none_or(|name| name == function))
            && !is_own(frame)
    }
}

/// Keeps the frames that a report shows, so that stacks which would read the same are the same,
/// and after them a frame for each landmark. A stack without names is left whole, since nothing
/// is known of its frames yet.
pub fn condense(frames: Vec<Frame>, landmarks: &[Landmark]) -> Vec<Frame> {
    if frames
        .iter()
        .all(|frame| matches!(frame, Frame::Native { .. }))
    {
        return frames;
    }
    let mut named = frames
        .iter()
        .filter(
            |frame| matches!(frame, Frame::Source { file, .. } if !file.starts_with("<frozen ")),
        )
        .peekable();
    let mut kept: Vec<&Frame> = if frames.iter().any(is_own) {
        let innermost = named.next_if(|frame| !is_own(frame));
        innermost
            .into_iter()
            .chain(named.filter(|frame| is_own(frame)).take(OWN_FRAMES))
            .collect()
    } else {
        named.take(FOREIGN_FRAMES).collect()
    };
    for landmark in landmarks {
        if !kept.iter().any(|frame| landmark.is(frame)) {
            kept.extend(frames.iter().rfind(|frame| landmark.is(frame)));
        }
    }
    kept.into_iter().cloned().collect()
}

/// Turns addresses into functions and lines, and makes paths relative to the root. It reads debug
/// information, so it is done only for the stacks that findings blame.
pub fn name_frames(findings: &mut [Finding], root: &Path) {
    let mut binaries = HashMap::new();
    for cause in findings.iter_mut().flat_map(|finding| &mut finding.causes) {
        let Some(Site::Stack(frames)) = &mut cause.site else {
            continue;
        };
        let mut named = Vec::new();
        for frame in frames.drain(..) {
            let found = match &frame {
                Frame::Native { module, offset } => {
                    let binary = binaries
                        .entry(module.clone())
                        .or_insert_with(|| Loader::new(root.join(module)).ok());
                    binary
                        .as_ref()
                        .map(|binary| look_up(binary, module, *offset))
                        .unwrap_or_default()
                }
                Frame::Source { .. } => Vec::new(),
            };
            named.extend(if found.is_empty() { vec![frame] } else { found });
        }
        *frames = condense(named, &[]);
        frames.truncate(OWN_FRAMES + 1);
        for frame in frames.iter_mut().filter(|frame| is_own(frame)) {
            let (Frame::Source { file, .. } | Frame::Native { module: file, .. }) = frame;
            if let Ok(inside) = Path::new(file).strip_prefix(root) {
                *file = inside.to_string_lossy().into_owned();
            }
        }
    }
}

/// Several frames where functions were inlined, and none where the binary has no names.
fn look_up(binary: &Loader, module: &str, offset: u64) -> Vec<Frame> {
    let at = |location: Option<Location>, function: Cow<str>| Frame::Source {
        file: location
            .as_ref()
            .and_then(|location| location.file)
            .unwrap_or(module)
            .to_owned(),
        line: location.and_then(|location| location.line).unwrap_or(0),
        function: function.into_owned(),
    };
    let mut frames = Vec::new();
    if let Ok(mut found) = binary.find_frames(offset) {
        while let Ok(Some(frame)) = found.next() {
            frames.extend(
                frame
                    .function
                    .as_ref()
                    .and_then(|function| function.demangle().ok())
                    .map(|name| at(frame.location, name)),
            );
        }
    }
    // The outermost is the function that the linker knows, whose symbol has its full name.
    if let Some(symbol) = binary.find_symbol(offset) {
        let name = demangled(symbol);
        match frames.last_mut() {
            Some(Frame::Source { function, .. }) => *function = name.into_owned(),
            _ => frames.push(at(binary.find_location(offset).ok().flatten(), name)),
        }
    }
    frames
}

/// Left to guess, the demangler would take a C function `f` for the type `float`.
fn demangled(symbol: &str) -> Cow<'_, str> {
    if symbol.starts_with("_Z") || symbol.starts_with("_R") {
        addr2line::demangle_auto(symbol.into(), None)
    } else {
        symbol.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(file: &str, function: &str) -> Frame {
        Frame::Source {
            file: file.into(),
            line: 1,
            function: function.into(),
        }
    }

    #[test]
    fn the_users_frames_are_told_from_their_libraries() {
        for (file, function, own) in [
            ("/usr/src/app/train.py", "_start", true),
            (
                "/home/a/.venv/lib/python3.12/site-packages/torch/cuda/__init__.py",
                "_lazy_init",
                false,
            ),
            ("/app/main", "cuda_app::main", true),
            ("/app/main", "cudaMalloc", false),
            ("/app/main", "<cudarc::driver::CudaStream>::alloc", false),
            ("/usr/local/cuda/include/cuda_runtime.h", "f", false),
        ] {
            assert_eq!(is_own(&frame(file, function)), own, "{file} {function}");
        }
    }

    #[test]
    fn only_mangled_names_are_demangled() {
        assert_eq!(["f", "_Z4loadi"].map(demangled), ["f", "load(int)"]);
    }

    #[test]
    fn a_stack_keeps_its_innermost_frame_and_the_users() {
        let (inner, middle) = (
            frame("/x/site-packages/a.py", "f"),
            frame("/x/site-packages/b.py", "g"),
        );
        let (module, import, main) = (
            frame("util.py", "<module>"),
            frame("<frozen importlib>", "h"),
            frame("main.py", "<module>"),
        );
        let stack = vec![
            inner.clone(),
            middle,
            module.clone(),
            import.clone(),
            main.clone(),
        ];
        let importing = Landmark {
            file: "importlib",
            function: None,
        };
        let with_landmark = condense(stack.clone(), &[importing]);
        assert_eq!(with_landmark, [inner, module, main, import]);
        assert_eq!(condense(stack, &[]), with_landmark[..3]);
        assert_eq!(condense(with_landmark.clone(), &[]), with_landmark[..3]);
    }
}
