//! The journal: a queue in memory that one process shares with the runner.
//!
//! Tensors and pooled blocks come and go too fast for a message each, so the shim writes them here
//! and does not wait. The runner keeps the memory mapped, and so can read what a killed process
//! wrote last.

use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

const CAPACITY: u64 = 1 << 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Entry {
    Taken(Block),
    Freed {
        address: u64,
    },
    /// A live block was given to cuBLAS to work in.
    Workspace {
        address: u64,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Block {
    pub address: u64,
    pub bytes: u64,
    pub device: u8,
    /// True if it is from PyTorch's allocator, and false if it is straight from a driver's pool.
    pub is_tensor: bool,
    /// The fingerprint under which its stack was announced.
    pub stack: u64,
}

/// On a cache line of its own, so that the writer and the reader do not slow each other.
#[repr(C, align(64))]
struct Counter(AtomicU64);

/// All zeros is an empty journal. There must be one writer at a time, and one reader.
#[repr(C)]
pub struct Journal {
    written: Counter,
    read: Counter,
    /// How often the process could not tell the runner something. Counting needs no descriptor, so
    /// it cannot fail in the ways that a message can.
    losses: Counter,
    entries: [[AtomicU64; 4]; CAPACITY as usize],
}

const TAKEN: u64 = 1 << 8;
const TENSOR: u64 = 1 << 9;
const WORKSPACE: u64 = 1 << 10;

impl Journal {
    /// False if the journal is full.
    #[inline]
    #[cfg_attr(
        not(any(embedded, test)),
        allow(dead_code, reason = "only the shim writes")
    )]
    pub fn write(&self, entry: Entry) -> bool {
        let written = self.written.0.load(Relaxed);
        if written.wrapping_sub(self.read.0.load(Acquire)) >= CAPACITY {
            return false;
        }
        let words = match entry {
            Entry::Taken(Block {
                address,
                bytes,
                device,
                is_tensor,
                stack,
            }) => [
                TAKEN | (TENSOR * u64::from(is_tensor)) | u64::from(device),
                address,
                bytes,
                stack,
            ],
            Entry::Freed { address } => [0, address, 0, 0],
            Entry::Workspace { address } => [WORKSPACE, address, 0, 0],
        };
        for (slot, word) in self.entries[(written % CAPACITY) as usize]
            .iter()
            .zip(words)
        {
            slot.store(word, Relaxed);
        }
        self.written.0.store(written + 1, Release);
        true
    }

    /// Takes what had been written when it was called.
    pub fn drain(&self, mut visit: impl FnMut(Entry)) {
        let (read, written) = (self.read.0.load(Relaxed), self.written.0.load(Acquire));
        // A program that writes over memory at random may have changed the counters.
        if written.wrapping_sub(read) > CAPACITY {
            self.note_loss();
        } else {
            for index in read..written {
                let [kind, address, bytes, stack] = self.entries[(index % CAPACITY) as usize]
                    .each_ref()
                    .map(|slot| slot.load(Relaxed));
                visit(match kind {
                    0 => Entry::Freed { address },
                    WORKSPACE => Entry::Workspace { address },
                    _ => Entry::Taken(Block {
                        address,
                        bytes,
                        device: kind as u8,
                        is_tensor: kind & TENSOR != 0,
                        stack,
                    }),
                });
            }
        }
        self.read.0.store(written, Release);
    }

    pub fn note_loss(&self) {
        self.losses.0.fetch_add(1, Relaxed);
    }

    /// Whether anything was lost since this was last asked.
    pub fn take_losses(&self) -> bool {
        self.losses.0.swap(0, Relaxed) > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[allow(unsafe_code)]
    fn entries_come_out_in_order_and_a_full_journal_takes_no_more() {
        // SAFETY: all zeros is an empty journal.
        let journal = unsafe { Box::<Journal>::new_zeroed().assume_init() };
        let entry = |address: u64| match address % 4 {
            0 => Entry::Freed { address },
            3 => Entry::Workspace { address },
            kind => Entry::Taken(Block {
                address,
                bytes: u64::MAX,
                device: 63,
                is_tensor: kind == 1,
                stack: !address,
            }),
        };
        for count in [5, CAPACITY] {
            assert!((0..count).all(|address| journal.write(entry(address))));
            assert!(count < CAPACITY || !journal.write(entry(0)));
            let mut drained = Vec::new();
            journal.drain(|entry| drained.push(entry));
            assert_eq!(drained, Vec::from_iter((0..count).map(entry)));
        }
        assert!(!journal.take_losses());
    }
}
