//! The addresses of device memory. Shared with the simulated runtime, which keeps an image of them.

use std::{collections::BTreeMap, ops::Range};

/// Far from any that the host uses.
pub const ALL: Range<u64> = 1 << 44..2 << 44;

pub struct Addresses {
    next: u64,
    /// The end of each range that is in use, by its start.
    taken: BTreeMap<u64, u64>,
}

impl Addresses {
    pub fn new() -> Self {
        Self {
            next: ALL.start,
            taken: BTreeMap::new(),
        }
    }

    /// A range is used again only when all others have had their turn. `None` if there is no room.
    pub fn take(&mut self, bytes: u64) -> Option<u64> {
        let first_gap = |from: u64| {
            let mut start = from;
            for (&next, &end) in self.taken.range(from..) {
                if next - start >= bytes {
                    break;
                }
                start = end;
            }
            (ALL.end - start >= bytes).then_some(start)
        };
        let start = first_gap(self.next).or_else(|| first_gap(ALL.start))?;
        self.next = start + bytes;
        self.taken.insert(start, self.next);
        Some(start)
    }

    pub fn give_back(&mut self, address: u64) {
        self.taken.remove(&address);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_never_run_out_while_they_are_given_back() {
        let (mut addresses, third) = (Addresses::new(), (ALL.end - ALL.start) / 3);
        let kept = addresses.take(third).unwrap();
        for _ in 0..10 {
            let block = addresses.take(third).unwrap();
            assert!(block >= kept + third && block + third <= ALL.end);
            addresses.give_back(block);
        }
        assert_eq!(addresses.take(2 * third + 2), None);
    }
}
