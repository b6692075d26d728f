//! Return addresses as offsets into their binaries. Naming them is slow, and left to the runner.

use std::{cell::RefCell, ffi::c_int, hash::Hasher, rc::Rc};

use crate::{
    plumbing::{forks, modules},
    wire::{
        Frame,
        hash::{QuickHasher, QuickMap},
    },
};

/// One PyTorch operation can be forty frames deep.
const DEPTH: usize = 128;
/// How many stacks a thread remembers at one depth, and at how many depths.
const MOST_REMEMBERED: usize = 256;
const STOP: c_int = 5;

/// A frame's return address, and its stack pointer at the call.
type Unwound = Vec<(usize, usize)>;

#[allow(improper_ctypes, reason = "the unwinder only hands the list back")]
unsafe extern "C" {
    safe fn _Unwind_Backtrace(
        visit: extern "C" fn(usize, &mut Unwound) -> c_int,
        frames: &mut Unwound,
    ) -> c_int;
    fn _Unwind_GetIP(frame: usize) -> usize;
    fn _Unwind_GetCFA(frame: usize) -> usize;
}

fn unwind() -> Unwound {
    extern "C" fn visit(frame: usize, frames: &mut Unwound) -> c_int {
        // SAFETY: the unwinder passes a frame that is valid during this call.
        frames.push(unsafe { (_Unwind_GetIP(frame), _Unwind_GetCFA(frame)) });
        if frames.len() < DEPTH { 0 } else { STOP }
    }
    let mut frames = Vec::new();
    // Before glibc 2.35, the unwinder takes the same lock as `modules::each`.
    let _postponed = forks::postpone();
    _Unwind_Backtrace(visit, &mut frames);
    frames.retain(|&(address, _)| address != 0);
    frames
}

pub fn frames() -> Vec<Frame> {
    let unwound = unwind();
    let mut frames = vec![None; unwound.len()];
    modules::each(|module| {
        for ((address, _), frame) in unwound.iter().zip(&mut frames) {
            // A return address may already belong to the next line.
            let call = *address as u64 - 1;
            if module.segment_at(call).is_some() && !module.is_the_shim() {
                *frame = Some(Frame::Native {
                    module: module.path(),
                    offset: call - module.bias,
                });
            }
        }
    });
    frames.into_iter().flatten().collect()
}

/// The paths of the binaries on the stack, innermost first.
pub fn libraries() -> Vec<String> {
    let path = |frame| match frame {
        Frame::Native { module, .. } => module,
        Frame::Source { file, .. } => file,
    };
    let mut paths = Vec::from_iter(frames().into_iter().map(path));
    paths.dedup();
    paths
}

/// A stack that has been unwound once.
struct Remembered {
    /// The stack pointer in [`fingerprint`].
    depth: usize,
    /// Where on the thread's stack each return address lies, and its value. Innermost first.
    slots: Vec<(usize, usize)>,
    fingerprint: u64,
}

impl Remembered {
    #[inline]
    fn is_current(&self, depth: usize) -> bool {
        let is_unchanged = |&(at, address): &(usize, usize)| {
            // SAFETY: the slot is on this thread's stack, above frames that have just been seen to match.
            unsafe { (at as *const usize).read_volatile() == address }
        };
        // In fours, since counting each would take as long as checking it.
        let (fours, rest) = self.slots.as_chunks::<4>();
        self.depth == depth
            && fours.iter().all(|four| four.iter().all(is_unchanged))
            && rest.iter().all(is_unchanged)
    }
}

#[derive(Default)]
struct Memory {
    by_depth: QuickMap<usize, Vec<Rc<Remembered>>>,
    /// Tried first, since a loop keeps coming back with it.
    last: Option<Rc<Remembered>>,
}

impl Memory {
    #[inline]
    fn recall(&mut self, depth: usize) -> Option<u64> {
        match &self.last {
            Some(last) if last.is_current(depth) => Some(last.fingerprint),
            _ => self.search(depth),
        }
    }

    #[inline(never)]
    fn search(&mut self, depth: usize) -> Option<u64> {
        let stacks = self.by_depth.get(&depth)?;
        let found = stacks.iter().rfind(|stack| stack.is_current(depth))?;
        Some(self.last.insert(found.clone()).fingerprint)
    }

    fn keep(&mut self, stack: Remembered) {
        let stacks = self.by_depth.get(&stack.depth).map_or(0, Vec::len);
        if stacks.max(self.by_depth.len()) > MOST_REMEMBERED {
            self.by_depth.clear();
        }
        self.by_depth
            .entry(stack.depth)
            .or_default()
            .push(stack.into());
    }
}

thread_local! {
    static REMEMBERED: RefCell<Memory> = RefCell::default();
}

/// Unwinding takes microseconds, so it is done once for each stack. Afterwards it is enough to see
/// that the same return addresses are in the same places: each of them fixes the size of the next
/// frame, and so the place of the next.
#[inline(never)]
pub fn fingerprint() -> u64 {
    let anchor = 0_usize;
    let depth = std::hint::black_box(&raw const anchor) as usize;
    let fingerprint = REMEMBERED
        .try_with(|memory| memory.try_borrow_mut().ok()?.recall(depth))
        .ok()
        .flatten()
        .unwrap_or_else(|| remember(depth));
    // Keeps this frame in place during `remember`, which a tail call would not.
    std::hint::black_box((fingerprint, &anchor)).0
}

#[cold]
#[inline(never)]
fn remember(depth: usize) -> u64 {
    let (mut hasher, mut slots, mut below) = (QuickHasher::default(), Some(Vec::new()), depth);
    for (address, top) in unwind().into_iter().filter(|&(_, top)| top > depth) {
        hasher.write_usize(address);
        // x86-64 has it at the top of the called frame, and AArch64 further down. After a signal
        // or a switch of stacks the frames are not adjacent, and the stack is not remembered.
        let is_adjacent = top > below && top - below < 1 << 20;
        let mut frame = (below..if is_adjacent { top } else { below })
            .step_by(size_of::<usize>())
            .rev();
        // SAFETY: the range is one frame of this thread's stack.
        let slot = frame.find(|&at| unsafe { (at as *const usize).read_volatile() } == address);
        slots = slots.zip(slot).map(|(mut slots, slot)| {
            slots.push((slot, address));
            slots
        });
        below = top;
    }
    let fingerprint = hasher.finish();
    let _ = REMEMBERED.try_with(|memory| {
        memory.try_borrow_mut().ok()?.keep(Remembered {
            depth,
            slots: slots?,
            fingerprint,
        });
        Some(())
    });
    fingerprint
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[inline(never)]
    fn helper() -> u64 {
        black_box(fingerprint())
    }

    #[test]
    fn two_lines_that_call_one_helper_keep_their_own_fingerprints() {
        let rounds =
            Vec::from_iter((0..black_box(3)).map(|_| [black_box(helper()), black_box(helper())]));
        assert_ne!(rounds[0][0], rounds[0][1]);
        assert_eq!(rounds[1], rounds[2]);
        assert!(
            REMEMBERED
                .with_borrow(|memory| (2..=4).contains(&memory.by_depth.values().flatten().count()))
        );
    }
}
