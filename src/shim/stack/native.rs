//! Return addresses as offsets into their binaries. Naming them is slow, and left to the runner.

use std::{
    env,
    ffi::{CStr, c_char, c_int},
    slice,
};

use crate::{loader, wire::Frame};

const DEPTH: usize = 40;
const LOADED_SEGMENT: u32 = 1;

/// `Elf64_Phdr`.
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    address: u64,
    physical_address: u64,
    file_size: u64,
    size: u64,
    alignment: u64,
}

/// The start of `dl_phdr_info`.
#[repr(C)]
struct Module {
    bias: u64,
    name: *const c_char,
    segments: *const Segment,
    segment_count: u16,
}

struct Search {
    addresses: [u64; DEPTH],
    frames: [Option<Frame>; DEPTH],
}

#[allow(improper_ctypes, reason = "the loader only hands the search back")]
unsafe extern "C" {
    fn backtrace(addresses: *mut u64, capacity: c_int) -> c_int;
    fn dl_iterate_phdr(
        visit: unsafe extern "C" fn(&Module, usize, &mut Search) -> c_int,
        search: &mut Search,
    ) -> c_int;
}

unsafe extern "C" fn visit(module: &Module, _size: usize, search: &mut Search) -> c_int {
    // SAFETY: the loader passes a C string and that many segments.
    let (name, segments) = unsafe {
        (
            CStr::from_ptr(module.name),
            slice::from_raw_parts(module.segments, module.segment_count.into()),
        )
    };
    for (&address, frame) in search
        .addresses
        .iter()
        .zip(&mut search.frames)
        .filter(|(address, _)| **address != 0)
    {
        // A return address may already belong to the next line.
        let offset = address.wrapping_sub(module.bias + 1);
        let holds = |segment: &Segment| {
            segment.kind == LOADED_SEGMENT && offset.wrapping_sub(segment.address) < segment.size
        };
        if segments.iter().any(holds) {
            *frame = Some(Frame::Native {
                module: name.to_string_lossy().into_owned(),
                offset,
            });
        }
    }
    0
}

pub fn frames() -> Vec<Frame> {
    let mut search = Search {
        addresses: [0; DEPTH],
        frames: [const { None }; DEPTH],
    };
    // SAFETY: the buffer has that capacity, and `visit` has the signature that the loader calls.
    unsafe {
        backtrace(search.addresses.as_mut_ptr(), DEPTH as c_int);
        dl_iterate_phdr(visit, &mut search);
    }
    let shim = loader::own_path().to_string_lossy();
    let program = env::current_exe()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    let named = |frame| match frame {
        Frame::Native { module, .. } if module == shim => None,
        Frame::Native { module, offset } if module.is_empty() => Some(Frame::Native {
            module: program.clone(),
            offset,
        }),
        frame => Some(frame),
    };
    search
        .frames
        .into_iter()
        .flatten()
        .filter_map(named)
        .collect()
}
