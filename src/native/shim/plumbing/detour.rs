//! Sends the callers of a loaded function to another one, by writing a jump over its start. x86-64 only.
//!
//! The instructions that the jump replaces are moved to a page nearby, so the function can still be
//! called. Only those that save registers and make a frame are moved: they work at any address, and
//! no compiler jumps back to them.

use super::pages::{self, PRIVATE_AND_ANONYMOUS, READ, RUN, WRITE, mmap, mprotect, munmap};

const JUMP: u8 = 0xe9;
const JUMP_BYTES: usize = 5;
/// Enough of a function to decide on.
pub const START_BYTES: usize = 16;
/// The room for each function on the page: its entry, and then its moved start.
const ENTRY_BYTES: usize = 32;
const SLOT_BYTES: usize = 64;

/// Takes a function's integer arguments, and the bits of [`Detour::note`].
pub type Handler = extern "C" fn(usize, usize, usize, usize, usize, usize, f64) -> i32;

pub struct Detour {
    pub function: usize,
    /// Passed to the handler in a register for floats, which leaves the arguments where they are.
    pub note: u64,
}

/// How many bytes have to move. `None` if the function starts with anything but a plain prologue.
fn prologue_length(start: &[u8]) -> Option<usize> {
    let mut length = 0;
    while length < JUMP_BYTES {
        length += match start.get(length..)? {
            // push; endbr64; a move between registers; a subtraction from rsp.
            [0x50..=0x57, ..] => 1,
            [0x41, 0x50..=0x57, ..] => 2,
            [0xf3, 0x0f, 0x1e, 0xfa, ..] | [0x48, 0x83, 0xec, _, ..] => 4,
            [0x89, 0xc0..=0xff, ..] => 2,
            [0x40..=0x4f, 0x89, 0xc0..=0xff, ..] => 3,
            [0x48, 0x81, 0xec, _, _, _, _, ..] => 7,
            _ => return None,
        };
    }
    cfg!(target_arch = "x86_64").then_some(length)
}

fn jump(from: usize, to: usize) -> Option<Vec<u8>> {
    let distance = i32::try_from(to as i64 - (from + JUMP_BYTES) as i64).ok()?;
    Some([&[JUMP][..], &distance.to_le_bytes()].concat())
}

/// The kernel takes a hint if that place is free. Places above an executable are left to its heap.
fn map_near(address: usize, bytes: usize) -> Option<usize> {
    const STEP: usize = 1 << 20;
    let hints = (1..1024).filter_map(|steps| (address / STEP).checked_sub(steps));
    let above = (1..1024).map(|steps| address / STEP + steps);
    hints.chain(above).find_map(|hint| {
        // SAFETY: without MAP_FIXED nothing is replaced, and only this new mapping is unmapped.
        unsafe {
            let page = usize::try_from(mmap(
                hint * STEP,
                bytes,
                READ | WRITE,
                PRIVATE_AND_ANONYMOUS,
                -1,
                0,
            ))
            .ok()?;
            (page.abs_diff(address) < 1 << 30 || munmap(page, bytes) != 0).then_some(page)
        }
    })
}

/// The function's first bytes must be readable.
pub unsafe fn start_of(function: usize) -> &'static [u8] {
    // SAFETY: the caller vouches for them.
    unsafe { std::slice::from_raw_parts(function as *const u8, START_BYTES) }
}

/// The function's first byte must be readable.
pub unsafe fn is_in_place(function: usize) -> bool {
    // SAFETY: the caller vouches for it.
    unsafe { *(function as *const u8) == JUMP }
}

/// Detours that are ready, and have changed nothing yet.
pub struct Prepared {
    /// What to write over each function.
    jumps: Vec<(usize, Vec<u8>)>,
    /// Where each function can still be called.
    pub originals: Vec<usize>,
}

/// The functions must be loaded, and in one binary. `None` if any of them cannot be detoured.
pub unsafe fn prepare(detours: &[Detour], handler: Handler) -> Option<Prepared> {
    let bytes = detours.len() * SLOT_BYTES;
    let page = map_near(detours.first()?.function, bytes)?;
    let (mut code, mut jumps, mut originals) = (Vec::new(), Vec::new(), Vec::new());
    for &Detour { function, note } in detours {
        // SAFETY: the caller vouches for the function.
        let start = unsafe { start_of(function) };
        let moved = &start[..prologue_length(start)?];
        let (entry, original) = (page + code.len(), page + code.len() + ENTRY_BYTES);
        // mov rax, note; movq xmm0, rax; mov rax, handler; jmp rax
        code.extend([0x48, 0xb8].iter().chain(&note.to_le_bytes()));
        code.extend([0x66, 0x48, 0x0f, 0x6e, 0xc0]);
        code.extend([0x48, 0xb8].iter().chain(&(handler as usize).to_le_bytes()));
        code.extend([0xff, 0xe0]);
        code.resize(original - page, 0);
        code.extend(moved);
        code.extend(jump(original + moved.len(), function + moved.len())?);
        code.resize(entry + SLOT_BYTES - page, 0);
        jumps.push((function, jump(function, entry)?));
        originals.push(original);
    }
    // SAFETY: the page is ours, and as large as the code.
    unsafe {
        (page as *mut u8).copy_from(code.as_ptr(), bytes);
        (mprotect(page, bytes, READ | RUN) == 0).then_some(Prepared { jumps, originals })
    }
}

impl Prepared {
    /// No thread may be in the start of any of the functions. False if the system forbids it.
    pub unsafe fn install(&self) -> bool {
        self.jumps.iter().all(|(function, jump)| {
            // SAFETY: these are the first bytes of a function, and no thread is in them.
            unsafe {
                let write = || (*function as *mut u8).copy_from(jump.as_ptr(), JUMP_BYTES);
                pages::while_unsealed(*function..function + JUMP_BYTES, READ | RUN, write)
            }
        })
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_prologue_is_moved() {
        for (start, length) in [
            (&[0x55, 0x48, 0x89, 0xe5, 0x41, 0x57, 0x41][..], Some(6)),
            (&[0xf3, 0x0f, 0x1e, 0xfa, 0x55, 0x48], Some(5)),
            // A load that is relative to the instruction, a jump, and a store through a register.
            (&[0x55, 0x48, 0x8b, 0x05, 0, 0, 0, 0], None),
            (&[0xe9, 0, 0, 0, 0], None),
            (&[0x55, 0x48, 0x89, 0x3d, 0, 0, 0, 0], None),
            (&[0x55], None),
        ] {
            assert_eq!(prologue_length(start), length, "{start:x?}");
        }
    }
}
